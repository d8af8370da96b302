"""``olp rebuild``: replay a stopped service's log, perhaps without some of it."""

from datetime import UTC, datetime

from olp._command.arguments import Flags, UsageError
from olp._command.serve import check_extra


def run(flags: Flags) -> None:
    check_extra()
    from olp._service.folder import CHECKPOINT, Folder
    from olp._service.rebuild import rebuild

    spans = [(_seconds(start), _seconds(stop)) for start, stop in flags.get("skip_labels", ())]
    values = list(map(_column_and_value, flags.get("forget", ())))
    with Folder(flags["folder"]) as folder:
        n_skipped, n_erased = rebuild(folder, spans, values)
    if spans:
        print(f"Labels left out: {n_skipped:,}")
    if values:
        print(f"Events erased, with their labels: {n_erased:,}")
    print(f"Rebuilt {folder.path / CHECKPOINT} from the log.")


def _seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(
            f"{text!r} is not a time such as 2025-06-30 or 2025-06-30T14:00."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _column_and_value(text: str) -> tuple[str, str]:
    column, _, value = text.partition("=")
    if not (column and value):
        raise UsageError(f"--forget takes COLUMN=VALUE, such as card=c17, and not {text!r}.")
    return column, value
