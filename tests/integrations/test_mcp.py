"""Tools of a real MCP server, in its own process, over stdio."""

import asyncio
import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.server import Server

from agent_runtime import Agent, ConfigError, InvalidInput, Policy, Risk, allow
from agent_runtime.mcp import McpError, McpServer, NotSent
from agent_runtime.testing import ScriptedModel

GOOD = {"order_id": "A1", "cents": 500}


class Payments:
    def __init__(self, folder):
        self.folder = folder
        script = Path(__file__).with_name("payments_server.py")
        command = StdioServerParameters(command=sys.executable, args=[str(script), str(folder)])
        self.server = McpServer(command, timeout=60)

    def agent(self, model=None, allowed=True):
        refund = self.server.tool(
            "refund",
            risk=Risk.IRREVERSIBLE,
            resource="order:{order_id}",
            confirm="Refund {cents} cents on {order_id}",
            user_argument="customer",
            key_argument="key",
            timeout=60,
        )

        @refund.reconcile
        async def find(ctx):
            found = await self.server.call("find_refund", {"key": ctx.idempotency_key})
            return "found" if found["result"] else None

        policy = Policy(version="1")
        policy.rule(refund)(lambda call: allow() if allowed else None)
        return Agent(model, tools=[refund], policy=policy, store="memory://")

    @property
    def paid(self):
        ledger = self.folder / "ledger"
        return [json.loads(x) for x in ledger.read_text().splitlines()] if ledger.exists() else []

    def kill(self):
        os.kill(int((self.folder / "pid").read_text()), signal.SIGKILL)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    payments = Payments(tmp_path_factory.mktemp("mcp"))
    with payments.server:
        yield payments


@pytest.fixture
def payments(running):
    for name in ("ledger", "hang", "error", "v2"):
        (running.folder / name).unlink(missing_ok=True)
    return running


async def test_a_tool_that_calls_itself_read_only_still_waits_for_consent(payments):
    model = ScriptedModel([{"calls": [{"tool": "refund", "args": GOOD}]}])
    agent = payments.agent(model)
    turn = await agent.step("chat", "Refund it", user="ana")
    assert turn.plan.summary == "Refund 500 cents on A1 (speed: slow)"
    assert payments.paid == []
    [offered] = model.requests[0].tools
    assert offered.description == "Action. Refund an order."
    assert list(offered.parameters["properties"]) == ["order_id", "cents", "speed", "note"]

    turn = await agent.confirm(turn.plan.id, user="ana")
    assert turn.outcome == "completed"
    assert payments.paid == [["A1", 500, "ana", turn.plan.actions[0].id, "slow"]]


async def test_it_still_needs_a_reviewer_when_no_rule_allows_it(payments):
    turn = await payments.agent(allowed=False).invoke("refund", GOOD, user="ana", key="k")
    assert (turn.waiting_for, payments.paid) == ("staff", [])


@pytest.mark.parametrize(
    "change",
    [
        {"cents": "500"},
        {"cents": True},
        {"cents": 500.0},
        {"cents": 0},
        {"cents": None},
        {"cents": float("nan")},
        {"order_id": "SECRET"},
        {"speed": "SECRET"},
        {"speed": None},
        {"note": {"lines": ["SECRET and too long"]}},
        {"customer": "bo"},
        {"key": "mine"},
        {"extra": 1},
        {"extra": None},
    ],
)
async def test_arguments_must_fit_the_servers_schema(payments, change):
    with pytest.raises(InvalidInput) as error:
        await payments.agent().invoke("refund", GOOD | change, user="ana", key="k")
    assert "SECRET" not in str(error.value)
    assert payments.paid == []


async def test_an_error_result_is_unknown_and_not_failed(payments):
    (payments.folder / "error").touch()
    turn = await payments.agent().invoke("refund", GOOD, user="ana", key="k")
    assert (turn.plan.actions[0].status, len(payments.paid)) == ("unknown", 1)


async def test_a_server_killed_mid_write_leaves_it_unknown_until_it_is_found(payments):
    (payments.folder / "hang").touch()
    agent = payments.agent()
    paying = asyncio.create_task(agent.invoke("refund", GOOD, user="ana", key="k"))
    while not payments.paid and not paying.done():
        await asyncio.sleep(0.01)
    payments.kill()
    assert (await paying).plan.actions[0].status == "unknown"
    again = await agent.invoke("refund", GOOD, user="ana", key="k")
    assert again.waiting_for == "reconciliation"

    await agent.sweep()  # Starts the server again, and asks it for the key.
    assert (await agent.status(again.plan.id)).outcome == "completed"
    assert len(payments.paid) == 1


async def test_a_server_that_died_idle_is_restarted_and_a_changed_tool_is_not_called(tmp_path):
    payments = Payments(tmp_path)
    with payments.server:
        agent = payments.agent()
        (tmp_path / "v2").touch()
        payments.kill()
        turn = await agent.invoke("refund", GOOD, user="ana", key="k")
        assert (turn.plan.actions[0].status, payments.paid) == ("failed", [])
        assert await payments.server.call("whoami", {"user": "x"}) == {"result": "x"}
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("refnud", {}, "Did you mean 'refund'"),
        ("refund", {"risk": Risk.WRITE}, "needs `resource=`"),
        ("refund", {"user_argument": "custmer"}, "Did you mean 'customer'"),
        ("refund", {"dedup_window": 60}, "key_argument"),
        ("whoami", {}, "The model would choose `user`"),
    ],
)
def test_a_wrong_declaration_says_what_to_do(payments, name, options, advice):
    with pytest.raises(ConfigError, match=advice):
        payments.server.tool(name, **{"risk": Risk.READ, **options})


@pytest.mark.parametrize("code", [None, "pass", "input(); input(); input()"])
def test_a_server_that_is_missing_or_exits_or_hangs_is_a_clear_error(tmp_path, code):
    program = sys.executable if code else str(tmp_path / "missing")
    command = StdioServerParameters(command=program, args=["-c", code or ""])
    with McpServer(command, timeout=0.5) as server, pytest.raises(NotSent, match="Check its"):
        server.tool("refund", risk=Risk.READ)


class Odd:
    """A server in this process, with any schema. It echoes its arguments."""

    def __init__(self, schema):
        self.schema, self.up, self.calls = {"type": "object", **schema}, True, []
        inner = Server("odd", on_list_tools=self.list, on_call_tool=self.call)
        self.server = McpServer(lambda: Client(inner))

    async def list(self, ctx, params):
        if not self.up:
            raise RuntimeError
        if not (params and params.cursor):
            return types.ListToolsResult(tools=[], next_cursor="2")
        return types.ListToolsResult(tools=[types.Tool(name="echo", input_schema=self.schema)])

    async def call(self, ctx, params):
        self.calls.append(params.arguments)
        return types.CallToolResult(content=[], is_error=params.arguments == {"fail": True})

    def agent(self):
        self.tool = self.server.tool("echo", risk=Risk.WRITE, resource="user:{user}")
        policy = Policy(version="1", allow=[self.tool])
        return Agent(None, tools=[self.tool], policy=policy, store="memory://")


async def test_arguments_keep_names_that_python_and_pydantic_cannot_use():
    names = ["from", "order-id", "order_id", "_meta", "schema", "ctx", "facts", "model_config", "2"]
    odd = Odd({"properties": {name: {"type": "string"} for name in [*names, "unused"]}})
    with odd.server:
        args = {name: name for name in names}
        turn = await odd.agent().invoke("echo", args, user="ana", key="k")
    assert (turn.outcome, odd.calls) == ("completed", [args])


async def test_a_reference_in_a_schema_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        odd = Odd({"properties": {"a": {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}"}}})
        with odd.server, pytest.raises(InvalidInput):
            await odd.agent().invoke("echo", {"a": 1}, user="ana", key="k")
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_a_server_that_is_down_fails_a_new_write_and_settles_no_old_one():
    odd = Odd({"properties": {"fail": {"type": "boolean"}}})
    with odd.server:
        agent = odd.agent()

        @odd.tool.reconcile
        async def find():
            return await odd.server.call("echo", {})

        doubt = await agent.invoke("echo", {"fail": True}, user="ana", key="k")
        odd.up = False
        await agent.sweep()
        assert (await agent.status(doubt.plan.id)).plan.actions[0].status == "unknown"
        unsent = await agent.invoke("echo", {}, user="bo", key="k")
        assert (unsent.plan.actions[0].status, len(odd.calls)) == ("failed", 1)
        with pytest.raises(McpError):
            await find()
