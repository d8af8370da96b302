"""A small live model to start from, and a service of it: in this process, or as a real server."""

import contextlib
import copy
import functools
import http.client
import json
import os
import re
import subprocess
import sys

from fastapi.testclient import TestClient

from olp._service.app import make_app
from olp._service.folder import Folder
from olp._service.service import Service
from tests.live.common import new_model, payments

N_PAST = 2000


@functools.cache
def _story():
    X, y, known = payments(3200, 32)
    model = new_model()
    model.replay(X[:N_PAST], y[:N_PAST], known[:N_PAST], ids=[f"old-{k}" for k in range(N_PAST)])
    return model, X[N_PAST:].astype({"time": str}).to_dict("records"), y[N_PAST:].tolist()


def start_model():
    return copy.copy(_story()[0])


def event(k):
    return dict(_story()[1][k])


def score(k, **more):
    return {"id": f"p-{k}", "event": event(k), **more}


def traffic(start, stop):
    """Routes and messages. A fraud is reported 40 payments late."""
    for k in range(start, stop):
        yield "score", score(k)
        if k >= 40 and _story()[2][k - 40]:
            yield "label", {"id": f"p-{k - 40}", "label": True}


def tell(model, route, message):
    """What a plain LiveModel answers."""
    if route == "score":
        answer = {"probability": model.observe(message["event"], message["id"]).item()}
    else:
        answer = {"status": model.label(message["id"], message["label"], message.get("at"))}
    return {"id": message["id"], **answer}


class Client(TestClient):
    def send_json(self, route, message, status=200):
        response = self.post(f"/{route}", json=message)
        assert response.status_code == status, response.text
        return response.json()

    def send_all(self, requests):
        return [self.send_json(*request) for request in requests]


@contextlib.contextmanager
def serving(folder, model=None, token=None, every=60, keep=None):
    """It stops as SIGTERM would stop it, with a checkpoint."""
    with Folder(folder, model) as opened:
        app = make_app(Service(opened), token, every, keep)
        with Client(app, "http://localhost") as client:
            yield client


class Server:
    """``olp serve``, in a process of its own."""

    def __init__(self, *words, **variables):
        command = [sys.executable, "-m", "olp._command.main", "serve", *words, "--port", "0"]
        environment = os.environ | variables
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)
        said = ""
        for line in self.process.stderr:
            if found := re.search(r"at http://.*:(\d+)", said := said + line):
                self.port = int(found[1])
                return
        raise AssertionError(said)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.communicate()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120))


def ask(connection, route, message=None):
    """The status and the answer."""
    method, body = ("GET", None) if message is None else ("POST", json.dumps(message))
    connection.request(method, f"/{route}", body, {"content-type": "application/json"})
    response = connection.getresponse()
    return response.status, json.loads(response.read())
