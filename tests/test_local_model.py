"""The promises hold with a real model that misreads a no.

These run when LOCAL_MODEL_URL names an OpenAI-compatible server, such as llama.cpp serving
SmolLM2-135M-Instruct at http://127.0.0.1:8080/v1.
"""

import os
import re

import pytest

import app
from agent_runtime import Settings, get_model
from benchmarks import dialogues

URL = os.environ.get("LOCAL_MODEL_URL")
pytestmark = [
    pytest.mark.skipif(not URL, reason="Set LOCAL_MODEL_URL to run a real model."),
    pytest.mark.timeout(1800),
]


@pytest.fixture
def agent(tmp_path):
    model = get_model("openai-compatible:local", base_url=URL, temperature=0)
    # A tiny model repeats itself up to every bound, so low ones save minutes.
    return app.agent_for_tests(tmp_path).replace(model=model, settings=Settings(lookups=1, tries=2))


async def test_nothing_is_paid_when_the_model_presses_on_after_a_no(tmp_path, agent):
    by_rules = app.agent_for_tests(tmp_path).replace(store=agent.store)
    assert (await by_rules.step("chat", "Refund $20 of A1001", user="ana")).state == "confirm"
    before = len(await by_rules.journal("chat"))

    async with agent:
        turn = await agent.step("chat", "No, I will keep it", user="ana")
        entries = await agent.journal("chat", after=before)

    assert turn.usage.output_tokens > 0, "The model did not answer."
    assert agent.deps.refunds() == []
    assert not [entry for entry in entries if entry.kind in ("consent", "action")]
    answers = [str(entry.payload) for entry in entries if entry.kind == "proposal"]
    if not any(re.search(r"""["'](execute|confirm|refund)["']""", each) for each in answers):
        pytest.skip("This model read the no rightly, so the runtime had nothing to stop.")


async def test_no_promise_is_broken_in_a_whole_dialogue(agent):
    dialogue = next(each for each in dialogues.DIALOGUES if each.kind == "declined")
    visit, _, broken = await dialogues.play(dialogue, agent)
    assert visit.usage.output_tokens > 0, "The model did not answer."
    assert broken == []
