"""The second of three actions fails, escalates or is unknown. The receipt says just that."""

import pytest

from agent_runtime import NoEffect, Pending, escalate
from tests.world import raising

ACTIONS = ["Refund 4000 cents on ana-1", "Refund 3000 cents on ana-2", "Refund 2000 cents on ana-3"]
DOUBT = "Not confirmed yet, and may have gone through"


def second(error):
    async def hook(ctx):
        if ctx.facts.id == "ana-2":
            raise error

    return hook


def reads(turn, *words):
    expected = [f"{word}: {line}" for word, line in zip(words, ACTIONS, strict=True)]
    assert turn.reply.splitlines()[:3] == expected


async def ends(shop, paid, *words):
    [turn] = await shop.at_rest()
    reads(turn, *words)
    assert (shop.amounts, await shop.inbox()) == (paid, [])
    assert turn.state == ("done" if len(paid) == 3 else "failed")
    return turn


async def test_it_fails(shop):
    shop.before = second(NoEffect("The card is closed"))
    turn = await shop.agree(4000, 3000, 2000)
    assert [action.status for action in turn.plan.actions] == ["ok", "failed", "skipped"]
    assert turn.reply == (await ends(shop, [4000], "Done", "Not done", "Not done")).reply


@pytest.mark.parametrize("decision", ["approve", "reject", "expire"])
async def test_it_escalates(shop, decision):
    @shop.policy.rule("refund")
    def flagged(call):
        return escalate("Flagged") if shop.amounts and call.facts.id == "ana-2" else None

    turn = await shop.agree(4000, 3000, 2000)
    reads(turn, "Done", "Not started yet", "Not started yet")
    await shop.at_rest()
    assert (turn.state, shop.amounts, await shop.inbox()) == ("execute", [4000], ["approval"])
    if decision == "expire":
        shop.wait(days=7)
    else:
        await getattr(shop.agent, decision)(turn.plan.id, reviewer="staff")
    if decision == "approve":
        turn = await ends(shop, [4000, 3000, 2000], "Done", "Done", "Done")
    else:
        turn = await ends(shop, [4000], "Done", "Not done", "Not done")
    assert list(shop.told)[-1] == turn.reply


@pytest.mark.parametrize(("error", "word"), [(TimeoutError(), DOUBT), (Pending(), "Under way")])
async def test_it_is_unknown_and_then_found(shop, error, word):
    shop.after = second(error)
    reads(await shop.agree(4000, 3000, 2000), "Done", word, "Not started yet")
    assert (shop.amounts, await shop.inbox()) == ([4000, 3000], ["unknown"])
    turn = await ends(shop, [4000, 3000, 2000], "Done", "Done", "Done")
    assert list(shop.told) == [turn.reply]


@pytest.mark.parametrize("by", ["hook", "reviewer"])
async def test_it_is_unknown_and_then_disproved(shop, by):
    shop.before = second(TimeoutError())
    turn = await shop.agree(4000, 3000, 2000)
    reads((await shop.at_rest())[0], "Done", DOUBT, "Not started yet")
    if by == "hook":
        shop.found = raising(NoEffect())
    else:
        await shop.rule(turn, applied=False, action=1)
    turn = await ends(shop, [4000], "Done", "Not done", "Not done")
    assert list(shop.told) == [turn.reply]


async def test_it_is_settled_only_after_the_rest_has_expired(shop):
    shop.after, shop.found = second(TimeoutError()), None
    turn = await shop.agree(4000, 3000, 2000)
    shop.wait(days=3)
    await shop.rule(turn, applied=True, action=1)
    assert (await ends(shop, [4000, 3000], "Done", "Done", "Not done")).outcome == "expired"
