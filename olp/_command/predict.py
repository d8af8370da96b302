"""``olp predict``: a row of results for each row of a file, as CSV, JSON Lines or Parquet."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa

from olp._base.files import FileKind, check_output, writing, writing_text
from olp._base.types import Array
from olp._base.wording import note
from olp._command.arguments import ALERT_GOALS, Flags
from olp._command.choices import ChoiceFeed, best_items
from olp._command.console import warn
from olp._command.feed import FileRows, cut_chunk
from olp._command.scoring import Scoring
from olp._readers.base import Chunk
from olp._readers.opening import is_pipe
from olp._tables.arrays import Column, distinct, values_of
from olp._tables.values import PLAIN_NUMBER, canonical, written

# Takes the ids of some rows, and their results; or those of one row, and its error.
Write: TypeAlias = Callable[[dict[str, Column], dict[str, Array] | str], None]

_MANY_ALERTS = 30  # so that chance seldom halves or doubles their number
_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_OWN_COLUMNS = re.compile(r"\b(score,probability|reason_1,share_1|component_0|item,rank,score)\b")


def run(flags: Flags) -> None:
    path = flags.get("output", "-")
    if path != "-":
        check_output(
            path,
            FileKind("a file of scores", lambda file: _has_scores(file, flags.get("id", []))),
            [flags["file"], flags["model"]],
        )
    scoring, n_alerts, n_faults = Scoring(flags, labelled=False), 0, 0
    with scoring.reading() as chunks:
        writer = _WRITERS.get(path.lower().rpartition(".")[2], _csv)
        if isinstance(feed := scoring.feed, ChoiceFeed) and ("top" in flags or not feed.has_items):
            _recommend(scoring, chunks, functools.partial(writer, path))
            return
        scoring.task.check_asked(flags)
        names = scoring.task.result_names() + ["alert"] * bool(flags.keys() & ALERT_GOALS)
        n_reasons = flags.get("reasons", 0)
        names += [f"{part}_{k + 1}" for k in range(n_reasons) for part in ("reason", "share")]
        ids = {f"input_{name}" if name in names else name: name for name in scoring.feed.ids}
        with writer(path, list(ids), names) as write:
            for chunk in chunks:
                for part, results in _scored(scoring, chunk, scoring.results):
                    write({name: _ids(part, own) for name, own in ids.items()}, results)
                    if isinstance(results, str):
                        warn(f"olp: error: {results}")
                        n_faults += 1
                    else:
                        n_alerts += int(np.sum(results.get("alert", 0)))
    if "alert_rate" in flags:
        _check_alert_rate(flags["alert_rate"], n_alerts, scoring.n_rows)
    if n_faults:
        raise ValueError(f"{n_faults:,} of {scoring.n_rows + n_faults:,} rows could not be scored.")


def _recommend(scoring: Scoring, chunks: Iterator[Chunk], writer: Callable[..., Any]) -> None:
    """For a file of users: the best items for each row."""
    flags, model, n_faults = scoring.flags, scoring.model, 0
    scoring.task.check_asked({name: flags[name] for name in flags if name != "reasons"})
    names = ["rank", "score", *["reason"] * ("reasons" in flags)]
    copied = {f"input_{n}" if n in ("user", "item", *names) else n: n for n in scoring.feed.ids}
    copied = {"user": str(model.user)} | {n: own for n, own in copied.items() if own != model.user}
    are_whole = all(type(item) is int and abs(item) < 2**63 for item in model.items_)
    best = functools.partial(best_items, model, flags)
    with writer([*copied, "item"], names) as write:
        for chunk in chunks:
            for part, results in _scored(scoring, chunk, best):
                ids = {name: _ids(part, own) for name, own in copied.items()}
                if isinstance(results, str):
                    ids["item"] = pa.nulls(1, pa.int64() if are_whole else pa.string())
                    warn(f"olp: error: {results}")
                    n_faults += 1
                else:
                    rows, items = results.pop("row"), results.pop("item").tolist()
                    ids = {name: column.take(rows) for name, column in ids.items()}
                    ids["item"] = pa.array(items if are_whole else list(map(written, items)))
                write(ids, results)
    if n_faults:
        raise ValueError(f"{n_faults:,} of {scoring.n_rows + n_faults:,} rows could not be scored.")


def _scored(
    scoring: Scoring, chunk: Chunk, score: Callable[[FileRows], dict[str, Array]]
) -> Iterator[tuple[Chunk, dict[str, Array] | str]]:
    """The rows with their results. A pipe may be a service, so there a bad row gets its error."""
    n_rows = len(chunk.cells)
    if chunk.fault:
        yield chunk, chunk.fault
    if not n_rows:
        return
    try:
        rows = scoring.feed.rows(chunk)
        results = score(rows)
    except ValueError as error:
        if not is_pipe(scoring.flags["file"]):
            raise
        if n_rows == 1:
            yield chunk, " ".join(str(error).split())
            return
        for half in np.array_split(np.arange(n_rows), 2):
            yield from _scored(scoring, cut_chunk(chunk, half), score)
        return
    yield chunk, results
    scoring.count(rows)


def _ids(chunk: Chunk, name: str) -> Column:
    column = chunk.cells[name] if len(chunk.cells) else pa.nulls(1)
    is_label = chunk.features is not None and column.type == "double"  # as LIBSVM rows have them
    return pa.array(map(canonical, values_of(column)), pa.string()) if is_label else column


def _check_alert_rate(goal: float, n_alerts: int, n_rows: int) -> None:
    expected = goal * n_rows
    if max(expected, n_alerts) >= _MANY_ALERTS and not expected / 2 <= n_alerts <= 2 * expected:
        note(
            f"{n_alerts:,} of {n_rows:,} rows are flagged, where --alert-rate asked for about "
            f"{expected:,.0f}. They score unlike the last training rows. For an exact share, take "
            "the highest scores"
        )


def _has_scores(file: BinaryIO, ids: list[str]) -> bool:
    """A table of data may have a score too, so beside one alone only these ids may stand."""
    line = file.readline(2**20).decode(errors="replace").strip()
    names = re.findall(r'"([^"]*)": ', line) if line.startswith("{") else line.split(",")
    if line.startswith("PAR1"):
        from pyarrow import parquet

        names = parquet.read_schema(file).names
    others = set(map(canonical, names)) - {*map(canonical, ids), "score", "preference", "error"}
    return bool(_OWN_COLUMNS.search(",".join(names)) or (names and not others))


@contextlib.contextmanager
def _csv(path: str, id_names: list[str], names: list[str]) -> Iterator[Write]:
    # It waits for the first rows, so that a fault in those precedes any output.
    header = ",".join([*map(_as_text, id_names), *names]) + "\n"

    def write(ids: dict[str, Column], results: dict[str, Array] | str) -> None:
        nonlocal header
        columns: list[Iterable[str]] = list(map(_id_cells, ids.values()))
        if isinstance(results, str):
            columns += [[_as_text(f"error: {results}")]] + [[""]] * (len(names) - 1)
        else:
            columns += [map(_speller(name), column.tolist()) for name, column in results.items()]
        file.write(header + "\n".join(map(",".join, zip(*columns, strict=True))) + "\n")
        file.flush()
        header = ""

    with writing_text(path) as file:
        yield write
        file.write(header)


def _speller(name: str) -> Callable[..., str]:
    return {"reason": _as_text, "share": "{:.4g}".format}.get(name.partition("_")[0], repr)


def _id_cells(column: Column) -> Iterable[str]:
    codes, values = distinct(column)
    texts = (str(value).lower() if isinstance(value, bool) else written(value) for value in values)
    return np.array(list(map(_as_text, texts)), dtype=object)[codes]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; after an apostrophe it won't."""
    formula = cell[:1] in ("\t", "\r") or cell.lstrip()[:1] in ("=", "+", "-", "@")
    cell = f"'{cell}" if formula and not PLAIN_NUMBER.fullmatch(cell.strip()) else cell
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


@contextlib.contextmanager
def _json_lines(path: str, id_names: list[str], names: list[str]) -> Iterator[Write]:
    def write(ids: dict[str, Column], results: dict[str, Array] | str) -> None:
        columns = {name: [x if x == x else None for x in values_of(ids[name])] for name in ids}
        if isinstance(results, str):
            columns["error"] = [results]
        else:
            columns |= {name: column.tolist() for name, column in results.items()}
        for row in zip(*columns.values(), strict=True):
            file.write(json.dumps(dict(zip(columns, row, strict=True)), default=written) + "\n")
        file.flush()

    with writing_text(path) as file:
        yield write


@contextlib.contextmanager
def _parquet(path: str, id_names: list[str], names: list[str]) -> Iterator[Write]:
    from pyarrow import parquet

    writer = None
    kinds = {"reason": pa.string(), "alert": pa.int8(), "rank": pa.int64()}
    fields = [(name, kinds.get(name.partition("_")[0], pa.float64())) for name in names]

    def write(ids: dict[str, Column], results: dict[str, Array] | str) -> None:
        nonlocal writer
        if isinstance(results, str):  # whose message goes to stderr
            results = dict.fromkeys(names, pa.nulls(1))
        if writer is None:
            own = [(n, pa.string() if ids[n].type == pa.null() else ids[n].type) for n in ids]
            schema = pa.schema(own + fields)
            writer = stack.enter_context(parquet.ParquetWriter(file, schema))
        writer.write_table(pa.table(ids | results).cast(writer.schema))

    with writing(path) as file, contextlib.ExitStack() as stack:
        yield write
        if writer is None:
            write(dict.fromkeys(id_names, pa.nulls(0)), dict.fromkeys(names, pa.nulls(0)))


_WRITERS = {"parquet": _parquet, "jsonl": _json_lines, "ndjson": _json_lines}
