"""``olp serve``: check the flags, open the folder, and serve until stopped."""

import importlib.util
import os

from olp._command.arguments import Flags, UsageError
from olp._command.console import warn
from olp._live.inputs import read_duration


def check_extra() -> None:
    if not all(map(importlib.util.find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
        raise ValueError('The service needs FastAPI. In olp\'s folder: pip install ".[serve]"')


def run(flags: Flags) -> None:
    check_extra()
    from olp._service import app
    from olp._service.folder import Folder
    from olp._service.service import Service

    every, token = _seconds(flags, "checkpoint_every"), os.environ.get(app.TOKEN)
    keep = _seconds(flags, "keep") if "keep" in flags else None
    with (
        app.listen(flags["host"], flags["port"], token) as listener,
        Folder(flags["folder"], flags.get("model")) as folder,
    ):
        service = Service(folder)
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        warn(f"Serving the {type(service.desk.model).__name__} of {folder.path} at {address}")
        app.serve(app.make_app(service, token, every, keep), listener)


def _seconds(flags: Flags, name: str) -> float:
    try:
        return read_duration(flags[name])
    except ValueError:
        flag = name.replace("_", "-")
        raise UsageError(
            f"--{flag} takes a duration such as 30s, 5min or 90d, and not {flags[name]!r}."
        ) from None
