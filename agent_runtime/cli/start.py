"""The first two commands: try the refund agent, and copy it to make your own."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, cast

import typer

from agent_runtime.cli.chat import POLL, Terminal
from agent_runtime.cli.common import describe_model, say
from agent_runtime.cli.serve import serve_demo
from agent_runtime.cli.staff import item_id, print_inbox
from agent_runtime.core.errors import InvalidInput
from agent_runtime.project import example_folder, load

if TYPE_CHECKING:
    from agent_runtime.agent import Agent
    from agent_runtime.runtime.views import InboxItem

CUSTOMER, REVIEWER = "ana", "reviewer"
RECONCILE_AFTER = timedelta(seconds=2)
LONGEST_WAIT = 15

SOURCES = {"tools": "*.py", "policies": "*.py *.toml", "scenarios": "*.yaml *.py *.json"}
GITIGNORE = b"*.db\n*.db-*\n.env\n__pycache__/\n.hypothesis/\n"

GUIDE = """\
You are ana, a customer of a small shop. No real money moves. Things to try:
  Refund order A1001, it arrived broken    a small refund; answer yes
  Refund order A1005                       the payment times out; answer yes, then /wait
  Refund order A1002                       needs a reviewer; answer yes, then /approve or /reject
  Refund order A1003                       over the limit
  Refund order B2001                       someone else's order
  Send order A1004 to 5 Oak Avenue         a change of address
As staff: /inbox /approve /reject /release. /refunds lists what was really paid. /help /quit"""


def demo(
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:NAME", help="Without one, fixed rules stand in.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(help="Where that model is served.")] = None,
    language: Annotated[str, typer.Option(help="en, zh or ko.")] = "en",
    web: Annotated[bool, typer.Option("--web", help="In a browser, beside the inbox.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="For --web.")] = 8000,
) -> None:
    """Try the refund agent, in a temporary folder."""
    if base_url and not model:
        raise InvalidInput("--base-url needs a model, as in --model openai-compatible:NAME.")
    build = cast("Callable[..., Agent]", load("app:build", example_folder()))
    with TemporaryDirectory(prefix="agent-runtime-demo-") as folder:
        agent = build(Path(folder), model=model, base_url=base_url, language=language)
        quicker = replace(agent.settings, retry=RECONCILE_AFTER)
        agent = agent.replace(settings=quicker)
        say(describe_model(agent), "yellow")
        if web:
            serve_demo(agent, CUSTOMER, port)
        else:
            say(GUIDE)
            Demo(agent, "demo", CUSTOMER).run()


class Demo(Terminal):
    """A chat in which you are also the staff."""

    async def take(self, line: str) -> None:
        agent = self.agent
        match line.lower():
            case "/help":
                say(GUIDE)
            case "/inbox":
                print_inbox(await agent.inbox())
            case "/approve":
                item = await self._oldest("approval")
                await agent.approve(item_id(item), reviewer=REVIEWER, seen=item.token)
            case "/reject":
                await agent.reject(item_id(await self._oldest("approval")), reviewer=REVIEWER)
            case "/release":
                await agent.release(item_id(await self._oldest("handoff")), reviewer=REVIEWER)
            case "/wait":
                await self._wait()
            case "/refunds":
                paid = [f"{r.order_id}: {r.cents} cents, key {r.key}" for r in agent.deps.refunds()]
                say("\n".join([f"Refunds in the shop's own table: {len(paid)}", *paid]))
            case unknown if unknown.startswith("/"):
                raise InvalidInput("There is no such command. /help lists them.")
            case _:
                await super().take(line)

    async def _oldest(self, kind: str) -> InboxItem:
        for item in await self.agent.inbox():
            if item.kind == kind:
                return item
        raise InvalidInput(f"No {kind} is waiting. /inbox shows what is.")

    async def _wait(self) -> None:
        """Until the sweep in the background has settled what is in doubt."""
        for _ in range(int(LONGEST_WAIT / POLL)):
            if not any(item.kind == "unknown" for item in await self.agent.inbox()):
                return
            await asyncio.sleep(POLL)


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the refund agent into a folder, for you to edit. Overwrites nothing."""
    source = example_folder()
    files = {folder / path.relative_to(source): path.read_bytes() for path in _sources(source)}
    if taken := [str(path) for path in files if path.exists() or path.is_symlink()]:
        more = f" and {len(taken) - 1} more" if taken[1:] else ""
        raise InvalidInput(f"{taken[0]}{more} would be overwritten. Choose another folder.")
    ignore = folder / ".gitignore"
    if not (ignore.exists() or ignore.is_symlink()):
        files[ignore] = GITIGNORE
    try:
        for parent in sorted({path.parent for path in files}):
            parent.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            with path.open("xb") as file:
                file.write(content)
    except OSError as error:
        raise InvalidInput(f"Cannot write {error.filename}: {error.strerror}.") from None
    say(f"Wrote {len(files)} files. Start at {folder / 'app.py'}. In that folder, try:")
    say("  agent-runtime chat --user ana\n  agent-runtime replay scenarios\n  agent-runtime serve")


def _sources(example: Path) -> Iterator[Path]:
    """Named by kind, so that a checkout's caches and databases stay behind."""
    yield example / "app.py"
    for name, patterns in SOURCES.items():
        for pattern in patterns.split():
            for path in sorted((example / name).rglob(pattern)):
                if not any(part.startswith(".") for part in path.relative_to(example).parts):
                    yield path
