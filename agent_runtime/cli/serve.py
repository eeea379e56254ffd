"""`serve`, and the server behind `demo --web`."""

from __future__ import annotations

import os
import secrets
from typing import TYPE_CHECKING, Annotated

import typer

from agent_runtime.cli.common import DEFAULT_APP, AppOption, describe_model, say
from agent_runtime.core.errors import ConfigError
from agent_runtime.project import load_agent

if TYPE_CHECKING:
    from agent_runtime.agent import Agent

LOOPBACK = "127.0.0.1"
SECRET = "AGENT_RUNTIME_SECRET"


def serve(
    app: AppOption = DEFAULT_APP,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = LOOPBACK,
    customer: Annotated[str, typer.Option(help="Print a sign-in link for this customer.")] = "",
    staff: Annotated[str, typer.Option(help="Print a sign-in link for this reviewer.")] = "",
    access_log: Annotated[bool, typer.Option("--access-log", help="Log each request.")] = False,
) -> None:
    """Serve the HTTP API, the customer's chat and the staff's console.

    Tokens are signed with AGENT_RUNTIME_SECRET. Without it a fresh secret is made.
    """
    from agent_runtime.server import Identity, Tokens
    from agent_runtime.server.running import run

    # A shared secret means a deployment, whose output is a log: no token goes there unasked.
    if (secret := os.environ.get(SECRET)) is None:
        secret, customer, staff = secrets.token_hex(32), customer or "ana", staff or "reviewer"
    try:
        tokens = Tokens(
            secret,
            audience=os.environ.get("AGENT_RUNTIME_AUDIENCE") or None,
            issuer=os.environ.get("AGENT_RUNTIME_ISSUER") or None,
        )
    except ConfigError as error:
        raise ConfigError(f"{SECRET} cannot be used. {error}") from None
    links = {}
    if customer:
        links[f"Chat, as the customer {customer}"] = [Identity(customer)]
    if staff:
        links[f"Console, as {staff}"] = [Identity(staff, "staff")]
    agent = load_agent(app)
    say(describe_model(agent))
    run(agent, tokens, host, port, links, access_log)


def serve_demo(agent: Agent, user: str, port: int) -> None:
    """Serve on loopback, with one link that opens the user's chat beside the inbox."""
    from agent_runtime.server import Identity, Tokens
    from agent_runtime.server.running import run

    both = [Identity(user), Identity("reviewer", "staff")]
    run(agent, Tokens(secrets.token_hex(32)), LOOPBACK, port, {"The chat beside the inbox": both})
