"""The `agent-runtime` command: its list of commands, and the one place where errors are shown.

The commands' modules import the runtime only as a command runs, so that `--help` is quick.
"""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from agent_runtime.cli import chat, policy, prove, record, serve, staff, start
from agent_runtime.cli.common import say
from agent_runtime.core.errors import AgentError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"agent-runtime {version('controlled-agent-runtime')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Put a language model in front of customers and money: it proposes, the runtime decides."""


for command in (
    start.demo,
    start.init,
    chat.chat,
    serve.serve,
    prove.replay,
    prove.record,
    prove.verify,
    staff.inbox,
    staff.approve,
    staff.reject,
    staff.counter,
    staff.resolve,
    staff.reply,
    staff.release,
    staff.sweep,
    record.conversations,
    record.show,
    record.erase,
    record.prune,
    record.move,
    record.graph,
):
    app.command()(command)
app.add_typer(record.audit, name="audit")
app.add_typer(policy.app, name="policy")


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # Customers write more than a terminal can show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="agent-runtime")
    except AgentError as error:
        say(f"Error: {error}", "red", err=True)
        raise SystemExit(2) from None
