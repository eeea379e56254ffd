"""One server process: its socket, its sign-in links and its orderly end."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

import uvicorn

from agent_runtime.agent import Agent
from agent_runtime.core.errors import ConfigError
from agent_runtime.server.app import create_app
from agent_runtime.server.customer_api import PATIENCE_SECONDS
from agent_runtime.server.identity import Identity, Tokens


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port."
        ) from None
    # asyncio sets this only on sockets of its own. Without it, small answers wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    agent: Agent,
    tokens: Tokens,
    host: str,
    port: int,
    links: Mapping[str, Sequence[Identity]],
    access_log: bool = False,
) -> None:
    """Serve until a signal. Then requests get some time, and running actions all they need."""
    agent.conversations_sync(limit=1)  # A store that is set up wrongly fails here, and clearly.
    config = uvicorn.Config(
        create_app(agent, auth=tokens),
        log_level="info" if access_log else "warning",
        server_header=False,
        timeout_graceful_shutdown=PATIENCE_SECONDS + 1,
    )
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        lines = [f"Serving on {address}. Press Ctrl+C to stop."]
        for label, people in links.items():
            signed = ",".join(tokens.issue(who.user, who.role) for who in people)
            lines.append(f"\n{label}:\n{address}/sign-in#{signed}")
        print(*lines, sep="\n", flush=True)
        uvicorn.Server(config).run([listener])
