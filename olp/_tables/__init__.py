"""From any file or frame to rows: readers, column kinds and what a cell means."""
