"""Serve a preview session on loopback, under a secret path."""

import asyncio
import json
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import uvicorn
import vapoursynth as vs
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from vs_vsr.utils.errors import VsrError

from .requests import ImageQuery, RegionQuery, Variant
from .session import PreviewSession

LOOPBACK = "127.0.0.1"
STATIC_DIRECTORY = Path(__file__).with_name("static")
RESPONSE_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


def _send_json(value: object) -> Response:
    """ASCII escapes can hold a file name that is not valid Unicode."""
    return Response(json.dumps(value), media_type="application/json")


def _send_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        message = "; ".join(f"{item['loc'][0]}: {item['msg']}" for item in error.errors())
    else:
        message = str(error).strip().splitlines()[-1]
    return PlainTextResponse(message.encode(errors="backslashreplace"), 400)


async def _wait_for_disconnect(request: Request, cancellation: Event) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    cancellation.set()


class PreviewServer:
    def __init__(self, session: PreviewSession, listener: socket.socket) -> None:
        self._session, self._listener = session, listener
        self._executor = ThreadPoolExecutor(1, "vs-vsr preview")
        self._token, launch_token = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._is_launched = False
        origin = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        self.url = f"{origin}/{self._token}/"
        # Other users can read a browser's command line, so that gets a URL which works once.
        self.launch_url = f"{origin}/{launch_token}"
        routes = [
            Route("/description", lambda _: _send_json(session.describe())),
            Route("/snippets", self._send_snippets),
            Route("/source", self._send_source),
            Route("/result", self._send_result),
            Mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True)),
        ]
        app = Starlette(
            routes=[
                Route(f"/{launch_token}", self._launch),
                Mount(f"/{self._token}", routes=routes),
            ],
            middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])],
            exception_handlers=dict.fromkeys((VsrError, vs.Error, ValidationError), _send_error),
        )
        config = uvicorn.Config(
            app, log_config=None, access_log=False, headers=RESPONSE_HEADERS, ws="none"
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        with self._executor:
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    async def _launch(self, request: Request) -> Response:
        if self._is_launched:
            return PlainTextResponse("Open the URL that vs-vsr preview printed.", 404)
        self._is_launched = True
        return RedirectResponse(self.url)

    def _send_snippets(self, request: Request) -> Response:
        variant = Variant.model_validate(dict(request.query_params))
        return _send_json(self._session.format_snippets(variant))

    def _send_source(self, request: Request) -> Response:
        image = ImageQuery.model_validate(dict(request.query_params))
        return Response(self._session.render_source(image), media_type="image/png")

    async def _send_result(self, request: Request) -> Response:
        query, cancellation = dict(request.query_params), Event()
        variant, region = Variant.model_validate(query), RegionQuery.model_validate(query)
        arguments = variant, region, ImageQuery.model_validate(query), cancellation
        watcher = asyncio.create_task(_wait_for_disconnect(request, cancellation))
        try:
            future = self._executor.submit(self._session.render_result, *arguments)
            png, controls = await asyncio.wrap_future(future)
        finally:
            watcher.cancel()
        return Response(png, headers={"Vsr-Controls": json.dumps(controls)}, media_type="image/png")


def open_listener(port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise VsrError(
            f"cannot listen on port {port} ({error.strerror}); leave --port out"
        ) from None
