"""Schemathesis, from /openapi.json: no request gets a 500, or an answer that is not documented."""

import asyncio
from collections import Counter

import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from agent_runtime.server import Limits, create_app
from tests.server.serving import TOKENS, bearer, serving
from tests.world import raising, refund

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
EXAMPLES = 30


async def test_no_generated_request_breaks_the_service(world):
    world.after = raising(TimeoutError())
    doubted = await world.agreed(chat="doubt")
    waiting = await world.agreed(refund(60_000, "A2"))
    await world.say("person", chat="handed-off")
    # Random ids would get no further than a 404.
    real = {
        "conversation": "handed-off",
        "plan_id": waiting.plan.id,
        "action_id": doubted.plan.actions[0].id,
    }
    statuses = Counter()

    def probe(operation):
        cases = st.one_of([operation.as_strategy(mode) for mode in schemathesis.GenerationMode])
        credentials = bearer("staff-1" if "/staff/" in operation.path else "ana")

        @settings(max_examples=EXAMPLES)
        @given(cases, st.booleans())
        def send(case, exists):
            if exists and not operation.path.endswith("/events"):  # A feed would not end.
                case.path_parameters = {name: real[name] for name in case.path_parameters}
            statuses[case.call_and_validate(headers=credentials, checks=CHECKS).status_code] += 1

        send()

    def probe_all(url):
        operations = schemathesis.openapi.from_url(f"{url}/openapi.json").get_all_operations()
        # Backwards, so that the staff's decisions come before the customer withdraws.
        for operation in reversed(list(operations)):
            probe(operation.ok())

    limits = Limits(requests_per_minute=10**6, messages_per_minute=10**6)
    async with serving(create_app(world.agent, auth=TOKENS, limits=limits)) as url:
        await asyncio.to_thread(probe_all, url)
    assert {200, 401, 404, 409, 422} <= set(statuses)
