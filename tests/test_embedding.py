"""Slots, checks, `on_turn`, sign-ins and closing, as a host application really uses them."""

import asyncio
from datetime import date, timedelta
from typing import Annotated

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    computed_field,
    create_model,
)

from agent_runtime import AgentError, ConfigError, Forbidden, Policy, Risk, Settings, escalate, tool
from tests.world import call, propose, raising, refund


def mask(plan):
    for action in plan.actions if plan else ():
        action.args["payee"]["iban"] = "****"


@pytest.mark.parametrize(
    "hook",
    [{"on_turn": lambda turn: mask(turn.plan)}, {"checks": [lambda _, record: mask(record.plan)]}],
)
async def test_a_hook_that_masks_an_account_does_not_change_what_is_paid(make_world, hook):
    @tool(risk=Risk.IRREVERSIBLE, resource="{user}", confirm=lambda cents: f"Pay {cents}")
    def pay(payee: dict[str, str], cents: int):
        return payee["iban"]

    policy = Policy(version="1")
    policy.rule(pay)(lambda call: escalate("Always"))
    world = make_world(tools=[pay], policy=policy, **hook)
    plan = (await world.agreed(call("pay", payee={"iban": "DE89"}, cents=900))).plan
    await world.agent.counter(plan.id, {"cents": 500}, reviewer="staff")
    await world.say("How long will it take?", {"next_state": "confirm", "reply": "A day."})
    assert (await world.say("yes")).plan.actions[0].result == "DE89"


async def test_on_turn_is_offered_the_whole_turn_again_whatever_it_did_to_it(make_world):
    offered = []

    def spoil(turn):
        offered.append(turn.reply)
        turn.messages.pop().author = "assistant"
        if len(offered) == 1:
            raise ConnectionError

    world = make_world(on_turn=spoil)
    plan = (await world.agreed(refund(60_000))).plan
    receipt = (await world.agent.approve(plan.id, reviewer="staff")).reply
    await world.agent.sweep()
    assert offered == [receipt, receipt] == [(await world.agent.status(plan.id)).reply] * 2


def test_a_check_must_be_a_function(make_world):
    with pytest.raises(ConfigError, match="checks"):
        make_world(checks=["no promises"])


class Totals(BaseModel):
    model_config = ConfigDict(validate_default=True)
    total: int

    @computed_field
    def doubled(self) -> int:
        return 2 * self.total


def day_first(text):
    return date(*map(int, reversed(text.split("/"))))


@pytest.mark.parametrize(
    ("kind", "given", "kept"),
    [
        (Annotated[str, AfterValidator(str.upper)], "a1", "A1"),
        (Annotated[int, Field(serialization_alias="other")], 5, 5),
        (Annotated[int, Field(validation_alias=AliasChoices("first", "one"))], 5, 5),
        (Annotated[SecretStr, Field(min_length=12)], "DE8937040044", "**********"),
        (Annotated[int, PlainSerializer(lambda cents: f"${cents}")], 5, "$5"),
        (Annotated[date, BeforeValidator(day_first)], "02/01/2027", "2027-01-02"),
    ],
)
async def test_slots_fill_up_over_turns_whatever_their_model(make_world, kind, given, kept):
    world = make_world(slots=create_model("Slots", __base__=Totals, first=(kind, ...)))
    await world.say("One thing", {"slots": {"first": given}, "reply": "Go on."})
    turn = await world.say("Another", {"slots": {"total": 9}, "reply": "Thanks."})
    assert turn.slots == {"first": kept, "total": 9}


def test_slots_without_a_schema_are_refused_when_the_agent_is_built(make_world):
    config = ConfigDict(arbitrary_types_allowed=True)
    with pytest.raises(ConfigError, match="slots"):
        make_world(slots=create_model("Slots", __config__=config, lock=(asyncio.Lock, ...)))


@pytest.mark.parametrize("stirred_by", ["the sweep", "a reviewer", "the user"])
async def test_a_lapsed_sign_in_does_not_come_back(world, stirred_by):
    sign_in = tool(risk=Risk.READ, anonymous=True)(lambda ctx: ctx.identify("ana"))
    world.policy.allowed |= {sign_in.name}
    agent = world.agent = world.worker(tools=[*world.tools, sign_in])
    answers = {"calls": [call(sign_in.name)]}, propose(refund(60_000))
    plan = (await world.say("Refund it", *answers, user=None)).plan
    await agent.confirm(plan.id, user=None)
    world.wait(days=8 if stirred_by == "the sweep" else 2)
    if stirred_by == "a reviewer":
        await agent.approve(plan.id, reviewer="staff")
    elif stirred_by == "the user":
        await world.say("Any news?", {"reply": "Not yet."})
    await agent.sweep()
    with pytest.raises(Forbidden):
        await agent.transcript("chat", user=None)


async def test_a_waiting_erasure_spares_a_hand_off(world):
    world.after = raising(TimeoutError())
    [action] = (await world.agreed()).plan.actions
    assert not await world.agent.erase("ana")
    await world.say("person")
    assert not await world.agent.erase("ana")
    await world.agent.resolve(action.id, applied=True, reviewer="staff")
    await world.agent.sweep()
    assert [item.kind for item in await world.agent.inbox()] == ["handoff"]
    await world.agent.release("chat", reviewer="staff")
    await world.agent.sweep()
    assert await world.agent.transcript("chat", user="ana") == []


@pytest.mark.parametrize("timeout", [0.01, 30])
async def test_pruning_leaves_what_a_late_result_may_contradict(make_world, timeout):
    policy = Policy(version="1", allow=["refund", "get_order"])
    world, landing = make_world(refund_options={"timeout": timeout}, policy=policy), asyncio.Event()
    sent = asyncio.Event()
    world.before = lambda ctx: sent.set() or landing.wait()
    plan = await world.plan()
    [action], paying = plan.actions, asyncio.create_task(world.agent.confirm(plan.id, user="ana"))
    await (paying if timeout < 1 else sent.wait())
    world.wait(minutes=2)
    await world.agent.resolve(action.id, applied=False, reviewer="staff")
    world.wait(minutes=2)
    assert await world.agent.prune(timedelta(minutes=1)) == 0
    landing.set()
    await paying
    await world.agent.close()
    assert [item.kind for item in await world.agent.inbox()] == ["contradiction"]


def test_starting_without_a_loop_says_what_to_do(make_world):
    with pytest.raises(ConfigError, match="sweep_sync"):
        make_world().agent.start()


async def test_close_sync_does_not_wait_for_the_loop_that_it_blocks(world):
    world.agent.start()
    with pytest.raises(AgentError, match="await agent"):
        world.agent.close_sync()


async def test_an_agent_entered_while_it_closes_sweeps_and_lets_the_closing_end(make_world):
    told = asyncio.Event()

    async def on_turn(turn):
        told.set()

    world = make_world(settings=Settings(sweep_every=timedelta(milliseconds=5)), on_turn=on_turn)
    await world.plan()
    world.agent.start()
    closing = asyncio.create_task(world.agent.close())
    await asyncio.sleep(0)
    async with asyncio.timeout(30), world.agent:
        await closing
        world.wait(days=2)
        await told.wait()
    assert [entry.detail["outcome"] for entry in await world.entries("move")][-1] == "expired"
