"""Replay a service's log into a new model, without some labels or without somebody's events."""

from collections.abc import Callable, Sequence

from pydantic_core import from_json

from olp._service.desks import Desk, cell_of, desk_for, load
from olp._service.folder import CHECKPOINT, START, Folder
from olp._tables.values import is_absent


def rebuild(
    folder: Folder,
    spans: Sequence[tuple[float, float]] = (),
    values: Sequence[tuple[str, str]] = (),
) -> tuple[int, int]:
    """Skip the labels that arrived in the spans, and erase the events with these columns' values.

    Returns how many of each. If it is cut short, the log is either as it was or as was asked.
    """
    log, start, model = folder.log, folder.start_position(), load(folder.path / START)
    desk = desk_for(model)(model, log)
    n_skipped, erased = 0, set[str]()
    for span in spans:
        n_skipped += _at_least_one(log.skip_labels(*span), "No label arrived in that span")
    for column, value in values:
        found = log.ids_where(_has_value(desk, column, value))
        _at_least_one(len(found), f"No event in the log has {column}={value}")
        erased.update(found)
    log.erase(erased)
    log.drop_models(after=start)
    log.commit()
    (folder.path / CHECKPOINT).unlink(missing_ok=True)
    if erased:
        log.scrub()
    end = log.end()
    folder.draft(folder.replayed(START, start, end), CHECKPOINT, end)()
    return n_skipped, len(erased)


def _at_least_one(count: int, fault: str) -> int:
    if not count:
        raise ValueError(f"{fault}, so nothing was changed.")
    return count


def _has_value(desk: Desk, column: str, value: str) -> Callable[[str], bool]:
    read = desk.reading_of(column)
    meant = read(value)

    def is_meant(body: str) -> bool:
        cell = cell_of(from_json(body), column)[1]
        return not is_absent(cell) and bool(read(cell) == meant)

    return is_meant
