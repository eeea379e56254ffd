"""What the commands share: their options, and output in which other people's text stays text."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from pydantic_core import from_json, to_json

from agent_runtime.core.errors import ConfigError, InvalidInput
from agent_runtime.project import load_agent
from agent_runtime.stores.base import Server
from agent_runtime.stores.memory import MemoryStore

if TYPE_CHECKING:
    from agent_runtime.agent import Agent

T = TypeVar("T")

DEFAULT_APP = "app:agent"
AppOption = Annotated[
    str, typer.Option("--app", metavar="MODULE:NAME", help="The agent, or file.py:name.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

# Controls move the cursor, direction marks reorder a line, and half a character cannot be printed.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)


def inert(text: object) -> str:
    """The text with whatever a terminal would obey spelled out, as in \\u001b."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


def indented(label: str, text: str) -> str:
    """Later lines stand under the first, so that none can pass for a line of someone else's."""
    return label + text.replace("\n", "\n" + " " * len(label))


def say(text: object = "", style: str = "", *, err: bool = False) -> None:
    """Print text as it is: no markup, no wrapping. `style` is Rich's, and only for a terminal."""
    stream = sys.stderr if err else sys.stdout
    if not (style and stream.isatty()):
        print(inert(text), file=stream, flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    Console(file=stream).print(Text(inert(text), style), soft_wrap=True)


def print_json(value: object) -> None:
    """One value on one line. Dataclasses, enums and times are taken as they are."""
    narrow = sys.stdout.encoding.lower() != "utf-8"
    print(inert(to_json(value, fallback=str, ensure_ascii=narrow).decode()))


def read_json(what: str, text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        raise InvalidInput(f"{what} must be JSON, in single quotes: {error}.") from None


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Only the last column wraps, so that ids can be copied."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells = [[Text(inert("" if cell is None else cell)) for cell in row] for row in rows]
    for column in columns:
        table.add_column(Text(column), overflow="fold", no_wrap=column != columns[-1])
    for row in cells:
        table.add_row(*row)
    console = Console()
    fixed = sum(
        max([len(column), *(row[index].cell_len for row in cells)]) + 2
        for index, column in enumerate(columns[:-1])
    )
    console.width = max(console.width, fixed + 40) if console.is_terminal else fixed + 120
    console.print(table)


def stored_agent(spec: str) -> Agent:
    """The agent, if its store exists. A new, empty one would report that all is well."""
    agent = load_agent(spec)
    if isinstance(agent.store, MemoryStore):
        raise ConfigError("This agent's store is memory://, which no other process can read.")
    if isinstance(agent.store, Server):
        agent.store.must_exist = True
    path: Path | None = getattr(agent.store, "path", None)
    if path and not path.exists():
        raise ConfigError(
            f"There is no store at {path}. Run this in the folder and with the settings that the "
            "agent runs with, or start a conversation with `agent-runtime chat`."
        )
    return agent


def run(agent: Agent, work: Callable[[], Awaitable[T]]) -> T:
    """Do the work and close the agent, with no sweep in the background."""

    async def main() -> T:
        try:
            return await work()
        finally:
            await agent.close()

    return asyncio.run(main())


def describe_model(agent: Agent) -> str:
    """A sentence for the start of a chat or a server."""
    if agent.model is None or agent.model.name.startswith("test:"):
        return "No language model is running: a Python function stands in for one."
    return f"The model is {agent.model.name}."
