"""`agent-runtime serve` as real processes."""

import asyncio
import os
import re
import sys
from asyncio.subprocess import PIPE, STDOUT
from pathlib import Path

import pytest

from agent_runtime import ConfigError
from agent_runtime.cli.serve import serve
from agent_runtime.server.running import listen
from tests.server.serving import SECRET, STREAM, client, events, until

ROOT = Path(__file__).parents[2]
MESSAGES = "/api/conversations/chat/messages"
MAIN = "from agent_runtime.cli import main; main()"

# A payment is written to a file, and takes as long as the file `hold` exists.
PROJECT = """
import asyncio, os, pathlib
from agent_runtime.testing import FunctionModel
from tests.world import World, propose, refund

async def pay(ctx):
    with open("paid", "a") as paid:
        print(ctx.idempotency_key, file=paid)
    while pathlib.Path("hold").exists():
        await asyncio.sleep(0.01)

def answer(request):
    heard = [m.text for m in request.messages if m.role == "user" and not m.note]
    return propose(refund(int(heard[-1]))) if heard[-1].isdigit() else {"reply": " ".join(heard)}

world = World(os.environ["STORE"], model=FunctionModel(answer), clock=None, on_turn=None)
world.after, agent = pay, world.agent
"""


@pytest.fixture
async def start(tmp_path):
    (tmp_path / "app.py").write_text(PROJECT)
    started = []

    async def start(*arguments, code=MAIN, **environment):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AGENT_")}
        environment = {"PYTHONPATH": str(ROOT), "STORE": "sqlite:///agent.db", **environment}
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", code, *arguments),
            cwd=tmp_path,
            env=inherited | environment,
            stdout=PIPE,
            stderr=STDOUT,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def printed(process, pattern):
    seen = ""
    while not (found := re.search(pattern, seen)):
        seen += (line := (await process.stdout.readline()).decode())
        assert line, seen
    return found[1]


def address(process):
    return printed(process, r"Serving on (http://127\.0\.0\.1:\d+)")


async def test_two_processes_on_one_postgresql_take_turns(start, postgres, tmp_path):
    shared = {"STORE": postgres.start().fresh_url(), "AGENT_RUNTIME_SECRET": SECRET}
    servers = [await start("serve", "--port=0", **shared) for _ in range(2)]
    urls = [await address(server) for server in servers]
    async with client(urls[0], "ana") as one, client(urls[1], "ana") as two:
        for ana, text in ((one, "a"), (two, "b"), (one, "c")):
            turn = (await ana.post(MESSAGES, json={"text": text})).json()
        assert turn["reply"] == "a b c"
        plan = (await two.post(MESSAGES, json={"text": "60000"})).json()["plan"]["id"]
        assert (await one.post(f"/api/plans/{plan}/confirm")).json()["waiting_for"] == "staff"
        async with (
            one.stream("GET", "/api/conversations/chat/events") as feed,
            client(urls[1], "staff-1") as staff,
        ):
            [item] = (await staff.get("/api/staff/inbox")).json()
            await staff.post(f"/api/staff/plans/{plan}/approve", json={"seen": item["token"]})
            async for name, data, _ in events(feed):
                if name == "turn" and data["outcome"] == "completed":
                    break
        assert (await one.post(f"/api/plans/{plan}/confirm")).json()["outcome"] == "completed"
    assert (tmp_path / "paid").read_text().split() == [f"{plan}-1"]
    for server in servers:
        server.terminate()
    for server in servers:
        assert await server.stdout.read() == b""  # No token, and no complaint.


async def test_sigterm_ends_feeds_and_lets_actions_finish(start, tmp_path, make_world):
    server = await start("serve", "--port=0", AGENT_RUNTIME_SECRET=SECRET)
    (tmp_path / "hold").touch()
    paid = tmp_path / "paid"

    async def paying(count):
        return paid.exists() and len(paid.read_text().split()) == count

    async with client(await address(server), "ana") as ana:
        await ana.post(MESSAGES, json={"text": "4000"})
        yes = asyncio.ensure_future(ana.post(MESSAGES, json={"text": "yes"}, headers=STREAM))
        await until(lambda: paying(1))
        yes.cancel()  # Now no request waits for the action, and only the agent can.
        async with ana.stream("GET", "/api/conversations/chat/events") as feed:
            server.terminate()
            await feed.aread()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(server.wait(), 1)
    (tmp_path / "hold").unlink()
    assert (await server.communicate())[0] == b""
    turn = await make_world(f"sqlite:///{tmp_path}/agent.db").agent.latest("chat")
    assert turn.outcome == "completed" and await paying(1)


async def test_the_printed_links_sign_in_and_no_token_reaches_the_log(start):
    server = await start("serve", "--port=0", "--access-log")
    async with client(await address(server), follow_redirects=True) as browser:
        for home in ("/chat", "/console"):
            token = await printed(server, r"/sign-in#(\S+)")
            headers = {"Sec-Fetch-Site": "same-origin"}
            page = await browser.post("/sign-in", data={"token": token}, headers=headers)
            assert (page.status_code, page.url.path) == (200, home)
    server.terminate()
    log = (await server.communicate())[0].decode()
    assert "POST /sign-in" in log and "eyJ" not in log


async def test_the_demo_link_opens_both_sides(start):
    server = await start("demo", "--web", "--port=0")
    async with client(await address(server), follow_redirects=True) as browser:
        page = await browser.post("/sign-in", data={"token": await printed(server, r"#(\S+)")})
        assert (page.status_code, page.url.path) == (200, "/side-by-side")
        assert (await browser.get("/chat")).status_code == 200


async def test_a_missing_extra_gives_the_command_that_installs_it(start):
    process = await start("serve", code=f"import sys; sys.modules['fastapi'] = None; {MAIN}")
    [line] = (await process.communicate())[0].decode().splitlines()
    assert process.returncode == 2 and "pip install 'controlled-agent-runtime[server]'" in line


def test_an_empty_secret_is_not_taken_for_none(monkeypatch):
    monkeypatch.setenv("AGENT_RUNTIME_SECRET", "")
    with pytest.raises(ConfigError, match=r"AGENT_RUNTIME_SECRET.*openssl rand"):
        serve(app="missing:agent")


def test_a_port_in_use_says_so():
    with listen("127.0.0.1", 0) as taken, pytest.raises(ConfigError, match="another --port"):
        listen(*taken.getsockname())
