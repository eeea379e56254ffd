"""SIGKILL before and after every commit and every payment, then a new worker and a sweep."""

from itertools import count

import pytest

from tests.faults.processes import Worker, die, durable
from tests.world import raising

pytestmark = durable

PLANS = {"plain": [4000], "approved": [60_000], "several": [4000, 3000, 2000]}


def kill_at(shop, moment, trail):
    moments = count()

    async def tap(point):
        if point.endswith(("commit", "payment", "push")) and next(moments) == moment:
            trail.write_text(point)
            die()

    shop.tap = tap


async def doomed_journey(shop, amounts, moment, trail):
    kill_at(shop, moment, trail)
    return await shop.journey(*amounts)


@pytest.mark.parametrize("plan", PLANS)
async def test_a_worker_killed_anywhere_pays_at_most_once(make_shop, store_url, tmp_path, plan):
    amounts, trail, points, unsent = PLANS[plan], tmp_path / "trail", [], 0
    for moment in count():
        name = f"customer{moment}"
        if Worker(doomed_journey, store_url, tmp_path, amounts, moment, trail, name=name).result():
            break
        points.append(trail.read_text())
        shop = make_shop(name)
        await shop.at_rest()  # The sweep alone leaves nothing hanging.
        turn = await shop.journey(*amounts)  # The client heard nothing, and tries again.
        if turn.waiting_for == "reconciliation":
            # Claimed and never sent. Nothing proves that, so a person has to say it.
            unsent += 1
            paid = [action.status for action in turn.plan.actions].index("unknown")
            assert (shop.amounts, await shop.inbox()) == (amounts[:paid], ["unknown"])
            turn = await shop.rule(turn, applied=False, action=paid)
            assert (turn.state, shop.amounts) == ("failed", amounts[:paid])
        else:
            assert (turn.state, shop.amounts) == ("done", amounts)
        assert len(await shop.at_rest()) == 1
        assert await shop.inbox() == []
        if plan == "approved":  # No customer was waiting on that call.
            assert list(shop.told)[-1] == turn.reply
        await shop.close()
    assert points.count("before payment") == points.count("after payment") == len(amounts)
    assert points.count("before commit") == points.count("after commit") > 2 * len(amounts)
    assert unsent == 2 * len(amounts)  # After each claim's commit, and just before each call.


async def doomed_sweep(shop, moment, trail):
    kill_at(shop, moment, trail)
    return await shop.at_rest()


async def test_a_sweep_killed_anywhere_is_finished_by_the_next(make_shop, store_url, tmp_path):
    trail, points = tmp_path / "trail", []
    for moment in count():
        shop = make_shop(f"customer{moment}")
        shop.after = raising(ConnectionError())
        await shop.agree(4000)
        if Worker(doomed_sweep, store_url, tmp_path, moment, trail, name=shop.name).result():
            break
        points.append(trail.read_text())
        [turn] = await shop.at_rest()
        assert (turn.state, shop.amounts, list(shop.told)[-1]) == ("done", [4000], turn.reply)
        await shop.close()
    assert set(points) == {"before commit", "after commit", "before push"}


async def die_after_paying(shop):
    async def after(ctx):
        die()

    shop.after = after
    await shop.journey(4000)


async def test_asking_again_before_the_dead_workers_lease_ends_pays_nothing(
    shop, store_url, tmp_path
):
    Worker(die_after_paying, store_url, tmp_path).result()
    turn = await shop.journey(4000)
    await shop.agent.sweep()
    assert (turn.state, turn.plan.actions[0].status) == ("execute", "running")
    assert "under way" in turn.reply
    [turn] = await shop.at_rest()
    assert (turn.state, shop.amounts, list(shop.told)[-1]) == ("done", [4000], turn.reply)


async def one_turn(shop, text):
    heard, think = [], shop.agent.model.function
    shop.agent.model.function = lambda request: heard.extend(request.messages) or think(request)
    return await shop.send(text), [message.text for message in heard]


async def test_a_conversation_goes_on_in_a_new_process_after_every_turn(shop, store_url, tmp_path):
    texts = ["Hello", shop.request(4000), shop.request(3000), "yes", shop.request(60_000), "yes"]
    results = [Worker(one_turn, store_url, tmp_path, text).result() for text in texts]
    turns = [turn for turn, _ in results]
    states = ["collect", "confirm", "confirm", "done", "confirm", "confirm"]
    assert [turn.state for turn in turns] == states
    assert set(texts[:5]) <= set(results[4][1])  # The fifth process's model saw it all.
    await shop.approve(turns[-1])
    assert shop.amounts == [3000, 60_000]
    assert [turn.state for turn in await shop.check()] == ["done", "done"]
