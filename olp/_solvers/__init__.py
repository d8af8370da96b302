"""What the solvers of all families share: their interface, blocks, calibration and merging."""
