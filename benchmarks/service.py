"""``olp serve`` beside an empty FastAPI route, and a million events through it. It needs wrk."""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from fastapi import FastAPI

import olp
from benchmarks.harness import print_table
from olp._service import app

N_TRAINED, N_CONNECTIONS, N_TURNS, N_LONG = 400_000, 32, 3, 1_000_000

# Each event is the file's next line, under a new id. A second lap of the file is a year later.
# A fraud is reported 7,000 events after it was sent, in batches as large as the events'.
SCRIPT = """
local lines, frauds, size, first, n = {}, {}
function init(arguments)
  for line in io.lines(arguments[1]) do lines[#lines + 1] = line end
  size, first, n = tonumber(arguments[2]), tonumber(arguments[3]), tonumber(arguments[3])
end
function request()
  local messages, is_label = {}, frauds[size] and frauds[size] < n - 7000
  for k = 1, size do
    if is_label then
      messages[k] = '{"id":' .. table.remove(frauds, 1) .. ',"label":true}'
    else
      local year, line = 2018 + math.floor(n / #lines), lines[n % #lines + 1]
      messages[k] = '{"id":' .. n .. ',"event":{"time":"' .. year .. line:sub(2) .. '}'
      -- the first requests may wait long for their connections
      if line:sub(1, 1) == '1' and n >= first + 64 * size then frauds[#frauds + 1] = n end
      n = n + 1
    end
  end
  local body = size == 1 and messages[1] or '[' .. table.concat(messages, ',') .. ']'
  local headers = {['Content-Type'] = 'application/json'}
  return wrk.format('POST', is_label and '/label' or '/score', headers, body)
end
function done(summary, latency)
  assert(summary.errors.status == 0, 'some requests were refused')
  print('result', summary.requests / summary.duration * 1e6, latency:percentile(99), latency.max)
end
"""


class Load(NamedTuple):
    requests_a_second: float
    p99_ms: float
    longest_ms: float


def serve_nothing() -> None:
    """With the same server and settings."""
    empty = FastAPI()

    @empty.post("/score")
    @empty.post("/label")
    async def score() -> dict[str, float]:
        return {}

    listener = app.listen("127.0.0.1", 0, None)
    print(f"at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    app.serve(empty, listener)


@contextlib.contextmanager
def running(*words: object) -> Iterator[tuple[subprocess.Popen[str], str]]:
    command = [sys.executable, "-m", *map(str, words)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"http://\S+", line) for line in process.stderr)
            yield process, next(filter(None, found))[0]
        finally:
            process.kill()


def service(home: Path, folder: str, *flags: str) -> contextlib.AbstractContextManager:
    model = ("--model", home / "live.olp")
    return running("olp._command.main", "serve", home / folder, *model, "--port", 0, *flags)


def load(home: Path, address: str, size: int, seconds: int, first: int = 0) -> Load:
    options = f"-t 1 -c {N_CONNECTIONS} -d {seconds} --timeout 60 -s {home / 'load.lua'}".split()
    words = ["wrk", *options, address, "--", home / "events.txt", size, first]
    said = subprocess.check_output(list(map(str, words)), text=True)
    rate, p99, longest = map(float, said.split("result")[1].split())
    return Load(rate, p99 / 1000, longest / 1000)


def n_events(address: str) -> int:
    with urllib.request.urlopen(f"{address}/health") as answer:
        return json.load(answer)["events"]


def prepare(data: Path, home: Path) -> None:
    cards = pd.read_parquet(data / "streams" / "cards.parquet")
    y, past = cards.pop("label"), slice(N_TRAINED)
    live = olp.LiveModel(wait="7d", random_state=0)
    live.replay(cards[past], y[past])
    live.save(home / "live.olp")
    later = cards[N_TRAINED:].astype({"time": str}).to_json(orient="records", lines=True)
    lines = zip(y[N_TRAINED:], later.replace('{"time":"2018', "").splitlines(), strict=True)
    (home / "events.txt").write_text("".join(f"{label}{line}\n" for label, line in lines))
    (home / "load.lua").write_text(SCRIPT)


def throughput(home: Path, seconds: int) -> None:
    setups = {  # the flags, or None for the empty route, and the events in a request
        "an empty FastAPI route": (None, 1),
        "single events": ((), 1),
        "batches of 100": ((), 100),
    }
    runs: dict[str, list[Load]] = {name: [] for name in setups}
    for turn in range(N_TURNS):
        for k, (name, (flags, size)) in enumerate(setups.items()):
            empty = running("benchmarks.service", "--empty")
            with empty if flags is None else service(home, f"{turn}-{k}", *flags) as (_, address):
                n_warm = round(load(home, address, size, 1).requests_a_second * size * 1.2) + 9000
                runs[name].append(load(home, address, size, seconds, n_warm))
    rows, base = [], statistics.median(run[0] for run in runs["an empty FastAPI route"])
    for name, (_, size) in setups.items():
        rate = size * statistics.median(run.requests_a_second for run in runs[name])
        rows.append([name, f"{rate:,.0f}", rate / base])
    print_table(["", "events a second", "÷ the empty route"], rows, 2)


def checkpoints(home: Path) -> None:
    rows = []
    for name, every in {"none": "1h", "one, as by default": "1min"}.items():
        with service(home, every, "--checkpoint-every", every) as (_, address):
            rows.append([name, *load(home, address, 1, 65)[1:]])
    print_table(["checkpoints in 65 s of single events", "p99, ms", "longest, ms"], rows, 1)


def long_run(home: Path) -> None:
    with service(home, "long") as (process, address):
        first = 0
        while (n_sent := n_events(address)) < N_LONG:
            load(home, address, 100, 5, first)
            first += n_events(address) - n_sent + 100 * (N_CONNECTIONS + 2)  # past any cut off
        status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    size = sum(file.stat().st_size for file in (home / "long").glob("log.*"))
    rows = [["events", f"{n_sent:,}"], ["peak memory", f"{peak / 1e3:,.0f} MB"]]
    rows.append(["the log", f"{size / 1e6:,.0f} MB"])
    (home / "long" / "checkpoint.olp").unlink(missing_ok=True)
    for case in ("with no checkpoint", "after SIGTERM"):
        began = time.perf_counter()
        with service(home, "long") as (process, address):
            assert n_events(address) == n_sent
            rows.append([f"a restart {case}", f"{time.perf_counter() - began:.1f} s"])
            process.terminate()
            process.wait()
    print_table(["", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="see docs/benchmarks.md")
    parser.add_argument("--seconds", type=int, default=5, help="of each run")
    parser.add_argument("--empty", action="store_true", help="only serve the empty route")
    flags = parser.parse_args()
    if flags.empty:
        serve_nothing()
        return
    with tempfile.TemporaryDirectory(dir=".") as home:  # on a real disk, so that a commit costs
        prepare(flags.data, Path(home))
        throughput(Path(home), flags.seconds)
        checkpoints(Path(home))
        long_run(Path(home))


if __name__ == "__main__":
    main()
