"""The same confirmation, approval or sweep in several processes, all from the same reading."""

import asyncio

import pytest

from tests.faults.processes import Worker, durable, forks
from tests.faults.shop import Pause
from tests.world import raising

WORKERS = 4

JOBS = {
    "button": lambda shop, turn: shop.press(turn),
    "words": lambda shop, turn: shop.send("yes", id="yes"),
    "approval": lambda shop, turn: shop.approve(turn),
}


async def race(shop, job, turn, barrier):
    async def tap(point):
        if point == "before commit":  # Each has decided to pay, and none has committed.
            shop.tap = None
            barrier.wait(60)

    shop.tap = tap
    return await JOBS[job](shop, turn)


async def waiting_for(shop, job):
    amount = 60_000 if job == "approval" else 4000
    return amount, await (shop.agree(amount) if job == "approval" else shop.ask(amount))


@durable
@pytest.mark.parametrize("job", JOBS)
async def test_one_decision_in_several_processes_pays_once(shop, store_url, tmp_path, job):
    amount, turn = await waiting_for(shop, job)
    barrier = forks.Barrier(WORKERS)
    workers = [Worker(race, store_url, tmp_path, job, turn, barrier) for _ in range(WORKERS)]
    turns = [worker.result() for worker in workers]
    assert shop.amounts == [amount]
    assert {each.plan.id for each in turns} == {turn.plan.id}
    assert {"done"} <= {each.state for each in turns} <= {"execute", "done"}
    assert [each.state for each in await shop.check()] == ["done"]


@pytest.mark.parametrize("job", JOBS)
async def test_one_decision_many_times_in_one_process_pays_once(shop, job):
    amount, turn = await waiting_for(shop, job)
    shop.tap = lambda _: asyncio.sleep(0)
    await asyncio.gather(*(JOBS[job](shop, turn) for _ in range(8)))
    assert shop.amounts == [amount]
    assert [each.state for each in await shop.check()] == ["done"]


async def test_sweeps_that_take_up_one_plan_together_pay_once(shop):
    turn = await shop.ask(4000)
    shop.loading = raising(ConnectionError())
    await shop.press(turn)
    shop.loading = pause = Pause(WORKERS)
    shop.wait(minutes=1)
    sweeps = asyncio.gather(*(shop.worker().sweep() for _ in range(WORKERS)))
    await pause.reached.wait()
    pause.go.set()
    await sweeps
    [turn] = await shop.at_rest()
    assert (turn.state, shop.amounts, list(shop.told)[-1]) == ("done", [4000], turn.reply)
