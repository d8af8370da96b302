"""The routes, and who may use them."""

import asyncio
import functools
import gc
import hmac
import ipaddress
import re
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

import olp
from olp._service.messages import MAX_BODY_BYTES, Parser, Refusal
from olp._service.meters import Meters
from olp._service.service import Service

TOKEN = "OLP_TOKEN"
_DRAIN_SECONDS = 10
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Bound before the model is loaded, so that a wrong address is refused at once."""
    if not token and not _is_loopback(host):
        raise ValueError(
            f"Other machines could reach --host {host!r}. Set a secret in the environment variable "
            f"{TOKEN}, and have clients send the header 'Authorization: Bearer <secret>'."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", error)
        raise ValueError(f"Cannot listen there: {cause}. Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C, which let the open requests finish."""
    quiet: dict[str, Any] = {"log_level": "warning", "access_log": False, "proxy_headers": False}
    config = uvicorn.Config(app, ws="none", timeout_graceful_shutdown=_DRAIN_SECONDS, **quiet)
    # Looking through the libraries' objects for garbage would stall requests for 0.1 s at a time.
    gc.freeze()
    gc.set_threshold(20_000)
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has stopped
        uvicorn.Server(config).run([listener])


def make_app(service: Service, token: str | None, every: float, keep: float | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        stop = asyncio.Event()
        housekeeping = asyncio.create_task(service.keep_house(stop, every, keep))
        yield
        stop.set()
        await housekeeping

    # FastAPI's own pages of documentation would load scripts from the web.
    app = FastAPI(
        title="olp", version=olp.__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )
    app.add_middleware(Gate, token=token)
    app.add_exception_handler(Refusal, _on_refusal)
    app.add_exception_handler(HTTPException, _on_wrong_route)
    meters = Meters()
    service.desk.label_lags = meters.label_lags.observe
    for name, parser in service.desk.routes.items():
        body = {"required": True, "content": {"application/json": {"schema": parser.schema()}}}
        app.router.add_api_route(
            f"/{name}",
            _endpoint(service, name, parser, meters),
            methods=["POST"],
            route_class_override=PlainRoute,
            name=name,
            description=getattr(service.desk, name).__doc__,
            openapi_extra={"requestBody": body},
        )

    @app.get("/health")
    async def health() -> Response:
        """How many distinct ids the log has events for, and labels."""
        return _json(await service.run(lambda desk: desk.health()))

    @app.get("/metrics")
    async def metrics() -> Response:
        """Prometheus's text format."""
        return Response(meters.text(service.desk), media_type=meters.media_type)

    @app.get("/report")
    async def report() -> Response:
        """A page on how well the model does."""
        page = await service.run(lambda desk: desk.page())
        return Response(page, 200, {"content-security-policy": _PAGE_POLICY}, "text/html")

    return app


class PlainRoute(APIRoute):
    """Hands the request to its endpoint as it is, and so spares FastAPI's own parsing."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        return self.endpoint


def _endpoint(
    service: Service, name: str, parser: Parser[Any], meters: Meters
) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        began, is_list = time.perf_counter(), True
        try:
            messages, is_list = parser.parse(await _body(request))
            answers = await service.answer(name, messages)
        except Refusal as refusal:
            refusal.row = refusal.row if is_list else None
            meters.count_refusal(name, refusal.status)
            raise
        meters.count(name, len(messages), time.perf_counter() - began)
        return _json(answers if is_list else answers[0])

    return endpoint


async def _body(request: Request) -> bytes:
    # A page can send a form to any address, but not JSON.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Refusal(415, "Send the header 'Content-Type: application/json'.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise Refusal(413, f"A body may have {MAX_BODY_BYTES >> 20} MiB. Send less.")
    except ClientDisconnect:
        raise Refusal(400, "The body was cut off.") from None
    return bytes(body)


class Gate:
    """Lets in the holders of the token or, without one, this machine's programs. Never a page."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(dict(scope["headers"])) if scope["type"] == "http" else None
        await (self._app if refusal is None else _refused(refusal))(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> Refusal | None:
        # A browser says "none" for an address that the user typed.
        if b"origin" in headers or headers.get(b"sec-fetch-site", b"none") != b"none":
            return Refusal(403, "Requests from web pages are refused.")
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given, self._token):
                return Refusal(401, "Send the header 'Authorization: Bearer <token>'.")
        elif not _names_loopback(headers.get(b"host", b"localhost")):
            # A page may point its own name at this machine, and so pass for a local one.
            return Refusal(403, f"Without {TOKEN}, the Host header must be localhost or 127.0.0.1.")
        return None


@functools.lru_cache(16)
def _names_loopback(header: bytes) -> bool:
    return _is_loopback(re.sub(r":\d+$", "", header.decode("latin-1")).strip("[]"))


def _is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")


def _refused(refusal: Refusal) -> Response:
    headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(refusal.status)
    return _json(refusal.content(), refusal.status, headers)


async def _on_refusal(request: Request, refusal: Any) -> Response:
    return _refused(refusal)


async def _on_wrong_route(request: Request, error: Any) -> Response:
    paths = request.app.openapi()["paths"]
    routes = ", ".join(f"{method.upper()} {path}" for path in paths for method in paths[path])
    refusal = Refusal(error.status_code, f"With this model, the routes are {routes}.")
    return _json(refusal.content(), refusal.status, error.headers)
