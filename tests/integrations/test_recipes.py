"""The manual's recipes for other frameworks, killed while they pay and then started again."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "integrations.md"

# No idempotency of its own. The first payment is made, announced, and never answered.
PROVIDER = """
import pathlib, time
ledger = pathlib.Path("ledger")

def refund(user, order_id, cents, reference):
    first = not ledger.exists()
    with ledger.open("a") as file:
        print(user, order_id, cents, reference, file=file)
    if first:
        print("paying", flush=True)
        time.sleep(60)
    return "receipt"

def find(reference):
    return "receipt" if reference in ledger.read_text() else None
"""

# Like real models, these give each call a new id. They then repeat what the tool said.
MODELS = {
    "pydantic_ai": """
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

def reply(messages, info):
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart):
        return ModelResponse([TextPart(last.content)])
    return ModelResponse([ToolCallPart("refund", {"order_id": "A1", "cents": int(last.content)})])

model = FunctionModel(reply)
""",
    "langgraph": """
from uuid import uuid4
from langchain_core.messages import AIMessage

class Model:
    def bind_tools(self, tools):
        return self

    async def ainvoke(self, messages):
        if messages[-1].type == "tool":
            return AIMessage(messages[-1].content)
        args = {"order_id": "A1", "cents": int(messages[-1].content)}
        return AIMessage("", tool_calls=[{"name": "refund", "args": args, "id": uuid4().hex}])

model = Model()
""",
}

MAIN = """
import asyncio
from datetime import UTC, datetime, timedelta
from payments import gate

async def main():
    print(repr(await answer(model, "ana", "ticket-7", "4000")))
    await gate.replace(clock=lambda: datetime.now(UTC) + timedelta(minutes=5)).sweep()
    print(repr(await answer(model, "ana", "ticket-7", "4000")))
    print(repr(await answer(model, "ana", "ticket-7", "3999")))
    await gate.close()

asyncio.run(main())
"""


@pytest.mark.parametrize("framework", MODELS)
def test_a_kill_mid_payment_pays_once(framework, tmp_path):
    for name, code in re.findall(r'```python title="(.+?)"\n(.*?)```', PAGE.read_text(), re.S):
        (tmp_path / name).write_text(code)
    (tmp_path / "provider.py").write_text(PROVIDER)
    program = f"from with_{framework} import answer\n{MODELS[framework]}{MAIN}"
    (tmp_path / "main.py").write_text(program)
    quiet = {
        "LANGSMITH_TRACING": "false",
        "LANGSMITH_TRACING_V2": "false",
        "LANGCHAIN_TRACING_V2": "false",
        "OTEL_SDK_DISABLED": "true",
    }
    options = {"cwd": tmp_path, "env": os.environ | quiet, "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen([sys.executable, "main.py"], **options) as first:
        said = first.stdout.readline()
        first.send_signal(signal.SIGKILL)
    assert (said, first.returncode) == ("paying\n", -signal.SIGKILL)

    second = subprocess.run([sys.executable, "main.py"], check=True, **options)
    restarted, reconciled, another_amount = second.stdout.splitlines()
    assert restarted.startswith("'running: ")
    assert reconciled.startswith("'ok: ")
    assert "This key was used for another call" in another_amount
    [payment] = (tmp_path / "ledger").read_text().splitlines()
    assert payment.startswith("ana A1 4000 ")
