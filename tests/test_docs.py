"""Every page's Python runs, in order, in an empty folder. A block with a title is a file there."""

import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import agent_runtime
from agent_runtime import Agent, Settings
from agent_runtime.core.states import diagram

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
RUN = """
import ast, asyncio, inspect, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if inspect.iscoroutine(result := eval(code, globals())):
    asyncio.run(result)
"""


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in text_of(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    text, program = text_of(page), ""
    for block in BLOCK.finditer(text):
        language, title, body = block.groups()
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(body, encoding="utf-8")
        elif language == "python":  # Padded, so that a traceback gives the page's own line.
            program += "\n" * (text.count("\n", 0, block.start(3)) - program.count("\n")) + body
    command = [sys.executable, "-X", "utf8", "-c", RUN, str(page)]
    ran = subprocess.run(
        command, input=program, cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text_of(page))
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_shows_the_real_table_and_lists_every_page():
    readme = text_of(ROOT / "README.md")
    assert diagram() in readme
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_reference_has_every_name_call_and_setting():
    reference = text_of(ROOT / "docs/reference.md")
    calls = [name for name in vars(Agent) if name[0] != "_" and not name.endswith("_sync")]
    names = [*agent_runtime.__all__, *calls, *(setting.name for setting in fields(Settings))]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []
