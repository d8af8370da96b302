"""The memory limit, checked before anything is allocated."""

MAX_BYTES = 8 * 2**30


def check_size(n_bytes: float, what: str, way_out: str) -> None:
    """Refuse an allocation above the limit, saying what needed it and what to do instead."""
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB of memory, above olp's limit of "
            f"{MAX_BYTES / 2**30:g} GiB. {way_out}"
        )
