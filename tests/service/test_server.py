"""The real server on loopback: kills, many clients at once, a full disk, and the guide."""

import http.client
import random
import re
import resource
import shlex
import shutil
import signal
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

import olp
from olp._command import demo_data
from olp._command.main import main
from tests.live.common import same_state
from tests.pages import fenced, reads_alike
from tests.service.common import Server, ask, event, score, start_model, tell, traffic

pytestmark = pytest.mark.slow


def test_after_a_kill_at_any_moment_it_answers_as_python_does(folder, model_file):
    model, requests, answers, rng = start_model(), list(traffic(0, 500)), [], random.Random(0)
    expected = [tell(model, *request) for request in requests]
    in_doubt = set()
    for n_before_kill in (10, 100, 200, None):
        # Checkpoints follow one another, so that most kills land in one.
        server = Server(folder, "--model", model_file, "--checkpoint-every", "0.01s")
        with server, server.connect() as connection, suppress(OSError, http.client.HTTPException):
            for k, request in enumerate(requests[len(answers) :]):
                if k == n_before_kill:
                    threading.Timer(rng.uniform(0, 0.02), server.process.kill).start()
                status, answer = ask(connection, *request)
                assert status == 200
                answers.append(answer)
            server.process.terminate()
            assert server.process.wait() == 0
        in_doubt.add(len(answers))
    for k in in_doubt - {len(requests)}:  # a label that was logged just before the kill
        if answers[k].get("status") == "repeated":
            answers[k]["status"] = "recorded"
    assert len(in_doubt) > 2
    assert answers == expected
    assert same_state(olp.load(folder / "checkpoint.olp"), model)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_many_clients_lose_no_answer(stop, folder, model_file):
    answers = {}

    def send(first):
        with server.connect() as connection, suppress(OSError, http.client.HTTPException):
            for k in range(first % 8, 1200, 8):  # two clients send each event
                status, answer = ask(connection, "score", score(k))
                assert status == 200 and answers.setdefault(k, answer) == answer
                if k % 50 == 0:  # which must not fail the requests that come with it
                    bad = {"id": "bad", "event": event(k) | {"amount": "much"}}
                    assert ask(connection, "score", bad)[0] == 422
                if len(answers) >= 600:
                    server.process.send_signal(stop)
                    return

    with Server(folder, "--model", model_file) as server, ThreadPoolExecutor(16) as clients:
        list(clients.map(send, range(16)))
        status = server.process.wait()
    with closing(sqlite3.connect(folder / "log.sqlite")) as log:
        order = [int(key[2:]) for (key,) in log.execute("select id from entries order by position")]
    assert len(order) == len(set(order)) >= 600
    model = start_model()
    expected = {k: tell(model, "score", score(k)) for k in order}
    assert answers.items() <= expected.items()
    if stop == signal.SIGTERM:
        assert status == 0
        assert same_state(olp.load(folder / "checkpoint.olp"), model)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_gives_503_and_then_it_goes_on(folder, model_file):
    model = start_model()
    server = Server(folder, "--model", model_file, "--checkpoint-every", "0.05s")
    with server, server.connect() as connection:

        def allow(n_bytes):
            limits = n_bytes, resource.RLIM_INFINITY
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)

        def send(requests):
            for request in requests:
                assert ask(connection, *request) == (200, tell(model, *request))

        send(traffic(0, 50))
        allow(0)
        for request in [("score", score(900)), ("label", {"id": "p-3", "label": True})] * 2:
            assert ask(connection, *request)[0] == 503
        assert ask(connection, "health")[0] == 503
        allow(resource.RLIM_INFINITY)
        send(traffic(50, 100))
        assert ask(connection, "health")[1]["events"] == 100
        server.process.terminate()
        assert server.process.wait() == 0
    assert same_state(olp.load(folder / "checkpoint.olp"), model)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_guide_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    demo_data.write_log()
    wrong, server = [], None
    with ExitStack() as running:
        for block, shown in fenced(Path(__file__).parents[2] / "docs/guides/serve.md", "sh"):
            for command in re.split(r"\n(?=\S)", block.strip()):
                program, *words = shlex.split(command)
                if program == "curl":
                    words = [word.replace(":8000", f":{server.port}") for word in words]
                    print(subprocess.check_output(["curl", "--noproxy", "*", *words], text=True))
                elif words[0] == "serve":
                    server = running.enter_context(Server(*words[1:]))
                else:
                    running.close()
                    assert main(words) == 0
            printed = capsys.readouterr().out
            if shown and not reads_alike(shown, printed):
                wrong.append(f"It shows:\n{shown}but prints:\n{printed}")
    assert not wrong, "\n".join(wrong)
