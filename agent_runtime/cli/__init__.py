"""The `agent-runtime` command: its list of commands, and the one place where errors are shown."""

import typer

from agent_runtime.cli.common import say
from agent_runtime.core.errors import AgentError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def main() -> None:
    try:
        app(prog_name="agent-runtime")
    except AgentError as error:
        say(f"Error: {error}", "red", err=True)
        raise SystemExit(2) from None
