"""A real server in the test's own event loop, and the reading of its event streams."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager

import httpx
import uvicorn

from agent_runtime.server import Tokens
from agent_runtime.server.running import listen

SECRET = "a secret that only these tests use, long enough for HS512 as well."
TOKENS = Tokens(SECRET)
STREAM = {"Accept": "text/event-stream"}
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}

# Given to each client, which would otherwise spend 20 ms loading certificates that it never uses.
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def token(user):
    return TOKENS.issue(user, "staff" if user.startswith("staff") else "customer")


def bearer(user):
    return {"Authorization": f"Bearer {token(user)}"}


def client(url, user=None, **options):
    headers = bearer(user) if user else {}
    return httpx.AsyncClient(
        base_url=url,
        headers=headers,
        timeout=30,
        trust_env=False,
        verify=_NO_CERTIFICATES,
        **options,
    )


def direct(app, user=None):
    """A client that calls the app with no socket between them. It cannot read a feed."""
    return client("http://service", user, transport=httpx.ASGITransport(app))


@asynccontextmanager
async def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with listen("127.0.0.1", 0) as listener:
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


async def events(response):
    """Each event as its name, its data and its id."""
    assert response.status_code == 200, await response.aread()
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, fields[name] = line.partition(": ")
        elif "event" in fields:
            yield fields["event"], json.loads(fields["data"]), fields.get("id")
            fields = {}


async def until(holds):
    async with asyncio.timeout(30):
        while not (found := await holds()):
            await asyncio.sleep(0.01)
    return found
