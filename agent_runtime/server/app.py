"""The routes as one ASGI app, and what holds for every request to it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import TypeAdapter
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_runtime.agent import Agent
from agent_runtime.server import console, customer_api, pages, problems, staff_api
from agent_runtime.server.access import Identify, Service
from agent_runtime.server.bodies import Health
from agent_runtime.server.identity import Tokens
from agent_runtime.server.limits import Limits

ROUTERS = (customer_api.router, staff_api.router, console.router, pages.router)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; frame-src 'self'; frame-ancestors 'self'; form-action 'self'; "
        "base-uri 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Sets the headers above, and gives every failure its proper answer."""

    def __init__(self, app: ASGIApp, body_bytes: int) -> None:
        self.app, self.body_bytes = app, body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, started = Request(scope), False

        async def send_guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                headers.update(HEADERS)
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        try:
            # Starlette counts the bytes, but would answer a declared length in plain text.
            if int(request.headers.get("content-length", 0)) > self.body_bytes:
                raise HTTPException(413, f"The limit is {self.body_bytes} bytes. Send less.")
            await self.app(scope, receive, send_guarded)
        except Exception as error:
            response = await problems.answer(request, error)
            if not started:
                await response(scope, receive, send_guarded)


class Starter:
    """Starts the sweep with the first request, since a mounted app's lifespan never runs."""

    def __init__(self, app: ASGIApp, agent: Agent) -> None:
        self.app, self.agent, self.started = app, agent, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self.started and scope["type"] == "http":
            self.started = True
            Context().run(self.agent.start)  # Or the sweep would keep this request's trace.
        await self.app(scope, receive, send)


def create_app(agent: Agent, *, auth: Tokens | Identify, limits: Limits | None = None) -> FastAPI:
    """The API, the chat and the console. `auth` says who sent a request.

    A host that mounts it enters `async with agent` to have shutdown wait for running actions.
    """
    service = Service(agent, auth, limits or Limits())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with agent:
            yield

    schema = {"schema": TypeAdapter(problems.Problem).json_schema()}
    failure: dict[str, Any] = {"description": "A problem", "content": {problems.MEDIA_TYPE: schema}}
    app = FastAPI(
        title="Controlled agent runtime",
        version=version("controlled-agent-runtime"),
        lifespan=lifespan,
        docs_url=None,  # Both pages load from a CDN.
        redoc_url=None,
        responses={"4XX": failure, "5XX": failure},
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), problems.answer),
        telemetry={"logs": False},  # They would hold what was sent.
    )
    app.state.service = service
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=service.limits.body_bytes)
    app.add_middleware(Guard, body_bytes=service.limits.body_bytes)
    app.add_middleware(Starter, agent=agent)
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("agent_runtime.server", "static")]))

    @app.get("/health")
    async def health() -> Health:
        """Whether the store answers."""
        await agent.store.read(["health"])
        return Health()

    return app
