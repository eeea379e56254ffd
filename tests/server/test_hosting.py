"""The service, and its parts, inside someone else's app."""

import asyncio
from datetime import timedelta

from fastapi import FastAPI

from agent_runtime import AgentError, Settings
from agent_runtime.server import CustomerTurn, answer_error, create_app
from tests.server.serving import TOKENS, direct, until
from tests.world import raising, returning

QUICK = Settings(sweep_every=timedelta(milliseconds=10))


def mounted(agent):
    host = FastAPI()
    host.mount("/help", create_app(agent, auth=TOKENS))
    return direct(host, "ana")


async def test_a_mounted_service_sweeps_without_a_lifespan(world):
    world.after, world.found = raising(TimeoutError()), returning("receipt")
    plan, ana = await world.plan(), mounted(world.worker(settings=QUICK))
    turn = (await ana.post(f"/help/api/plans/{plan.id}/confirm")).json()
    assert turn["waiting_for"] == "reconciliation"
    world.wait(hours=1)

    async def outcome():
        return (await world.agent.status(plan.id)).outcome

    assert (await until(outcome), world.amounts) == ("completed", [4000])


async def test_a_host_that_enters_the_agent_leaves_nothing_running(world):
    agent, before = world.worker(settings=QUICK), asyncio.all_tasks()
    ana = mounted(agent)
    async with agent:
        assert (await ana.get("/help/health")).status_code == 200
    await ana.get("/help/health")
    assert asyncio.all_tasks() == before


async def test_an_own_route_hides_results_and_what_is_anothers(world):
    host = FastAPI(exception_handlers={AgentError: answer_error})

    @host.post("/{user}/{plan}", response_model=CustomerTurn)
    async def confirm(user: str, plan: str):
        return await world.agent.confirm(plan, user=user)

    world.after = returning("for staff")
    plan, http = await world.plan(), direct(host)
    theirs, missing = await http.post(f"/bo/{plan.id}"), await http.post("/bo/missing-1")
    assert (theirs.status_code, theirs.json()) == (404, missing.json())
    done = await http.post(f"/ana/{plan.id}")
    assert done.json()["reply"] and "usage" not in done.json() and "for staff" not in done.text
