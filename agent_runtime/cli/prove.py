"""The commands that prove an agent: `replay`, `record` and `verify`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_runtime.cli.common import DEFAULT_APP, AppOption, run, say, stored_agent
from agent_runtime.core.errors import ConfigError

FactoryOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:NAME",
        help="Builds the agent over fakes in a folder.  [default: app:agent_for_tests]",
    ),
]


def replay(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Files or folders.  [default: scenarios]")
    ] = None,
    factory: FactoryOption = None,
    model: Annotated[
        str | None, typer.Option(metavar="PROVIDER:NAME", help="Let a live model answer.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(help="Where that model is served.")] = None,
    repeat: Annotated[int, typer.Option(min=1, metavar="K", help="Runs of each scenario.")] = 1,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the files' JSON Schema.")] = False,
) -> None:
    """Run scenario files, each in a fresh world. Exits 1 on a mismatch, 2 on an unreadable file."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from agent_runtime.models.registry import as_model, get_model
    from agent_runtime.testing import files, replaying

    if schema:
        return say(files.json_schema().strip())
    live = as_model(get_model(model, base_url=base_url)) if model else None
    console, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Replaying", total=None)
        report = replaying.replay(
            *(paths or [Path("scenarios")]),
            factory=factory,
            model=live,
            repeat=repeat,
            on_run=lambda _, total: bar.update(task, total=total, advance=1),
        )
    for failed in report.failed:
        say(f"FAILED {failed.title}", "red")
        for problem in failed.problems:
            say(f"  {problem}")
    passed = len(report.runs) - len(report.failed)
    say(f"{passed} passed, {len(report.failed)} failed.", "red" if report.failed else "green")
    if live or repeat > 1:
        every = f", pass^{repeat} {report.pass_k:.0%}" if repeat > 1 else ""
        say(f"pass^1 {report.pass_1:.0%}{every}, over {len(report.runs) // repeat} scenarios.")
    if report.unreached:
        say("No scenario reached:\n  " + "\n  ".join(report.unreached), "yellow")
    else:
        say("Every transition and every rule was reached.")
    if junit:
        _write(junit, report.junit(), "wb")
    raise typer.Exit(1 if report.failed else 0)


def record(
    conversation: str,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file.  [default: standard output]")
    ] = None,
    app: AppOption = DEFAULT_APP,
) -> None:
    """Turn a stored conversation into a scenario. It holds the customer's words and data."""
    from agent_runtime.testing import recording

    agent = stored_agent(app)
    text = run(agent, lambda: recording.record(agent, conversation))
    if output is None:
        say(text.removesuffix("\n"))
    else:
        _write(output, text.encode(), "xb")
        say(f"Wrote {output}. It holds the customer's words and data: read it before you share it.")


def verify(
    scenarios: Annotated[
        Path, typer.Argument(help="Where calls are learnt from, and a failure is written.")
    ] = Path("scenarios"),
    factory: FactoryOption = None,
    runs: Annotated[int, typer.Option(min=1, help="About how many fresh worlds to try.")] = 300,
    seed: Annotated[int | None, typer.Option(help="Repeat an earlier search.")] = None,
) -> None:
    """Search for a way to break a promise or an invariant. Exits 1 if there is one."""
    from rich.console import Console

    from agent_runtime.testing import verifying

    try:
        with Console(stderr=True).status("Searching"):
            report = verifying.verify(factory, scenarios=scenarios, runs=runs, seed=seed)
    except verifying.Unproven as failure:
        say(failure, "red")
        raise typer.Exit(1) from None
    say(report, "green")


def _write(path: Path, content: bytes, mode: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, mode) as file:
            file.write(content)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
