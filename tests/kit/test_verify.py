from copy import copy

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from agent_runtime import Context, NoEffect, Risk, State, tool
from agent_runtime.testing import replay, verify
from agent_runtime.testing.projects import Project
from agent_runtime.testing.steps import Answer, Customer, Scenario
from agent_runtime.testing.stories import NOT_YES, WORDY_YES, YES
from agent_runtime.testing.verifying import Search, Unproven
from agent_runtime.testing.world import World
from benchmarks.simulation import simulate
from tests.kit import shop


def test_the_refund_agent_keeps_its_promises_and_invariants(project):
    report = verify(runs=50, seed=1)
    assert report.steps > 700
    assert report.faults > 40
    assert report.ran["refund"] >= 30
    assert report.ran["change_address"] >= 3


def test_the_same_seed_makes_the_same_search(scenarios):
    options = {"scenarios": scenarios, "invariants": [shop.never_overdrawn], "runs": 15}
    first, again, other = (verify(shop.factory, seed=seed, **options) for seed in (1, 1, 2))
    assert first == again
    assert first.ran != other.ran


def test_the_benchmark_tells_the_same_stories(scenarios):
    search = Search(Project(shop.factory, [shop.never_overdrawn]), scenarios, seed=1)
    search.strategies.clear()
    assert min(simulate(search, 1000).ran.values()) > 0


def test_a_search_in_which_nothing_ran_proves_nothing(tmp_path):
    with pytest.raises(Unproven, match="No action ran"):
        verify(lambda f: shop.factory(f, tools=[shop.refund]), scenarios=tmp_path, runs=5, seed=1)


def test_a_guest_is_identified_as_in_the_scenarios_and_gets_past_the_gate(scenarios):
    @tool(risk=Risk.READ, anonymous=True)
    def sign_in(ctx: Context, code: str):
        ctx.identify({"open sesame": "ana"}[code])

    def factory(folder):
        policy = copy(shop.policy)
        policy.allowed = {"sign_in"}
        return shop.factory(folder, tools=[sign_in, shop.refund], policy=policy)

    guest = shop.SCENARIO.replace("ana", "null").split("  - customer: And more")[0]
    guest = guest.replace("order: {order_id: A1}", "sign_in: {code: open sesame}")
    (scenarios / "seed.yaml").write_text(guest)
    assert verify(factory, scenarios=scenarios, runs=15, seed=1).ran["refund"] >= 5


def not_found_is_taken_for_proof(ctx: Context):
    if ctx.idempotency_key not in ctx.deps.sent:
        raise NoEffect
    return "found"


@pytest.mark.parametrize("hook", [not_found_is_taken_for_proof, lambda: "someone else's"])
def test_a_reconcile_hook_that_guesses_is_found(scenarios, hook):
    refund = copy(shop.refund)
    refund.reconcile(hook)

    def factory(folder):
        return shop.factory(folder, tools=[shop.order, refund])

    with pytest.raises(Unproven, match="promise 5") as found:
        verify(factory, scenarios=scenarios, runs=1000, seed=1)
    assert replay(found.value.path, factory=factory).failed


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=3,
)
ARGS = st.fixed_dictionaries(
    {"order_id": st.sampled_from(["A1", "B1"]), "cents": st.integers(1, 900)}
)
CALLS = st.one_of(
    st.fixed_dictionaries({"refund": ARGS}),
    st.builds(
        lambda args, key, value: {"refund": args | {key: value}},
        ARGS,
        st.sampled_from(["cents", "paid"]),
        VALUES,
    ),
    st.dictionaries(
        st.sampled_from(["order", "gift", "x"]),
        st.dictionaries(st.just("order_id"), st.just("A1") | VALUES),
        min_size=1,
        max_size=1,
    ),
)
ANSWERS = st.one_of(
    st.builds(Answer, calls=st.lists(CALLS, min_size=1, max_size=2)),
    st.builds(Answer, next_state=st.just("execute"), reply=st.text()),
    st.builds(
        Answer,
        next_state=st.none() | st.sampled_from(State),
        intent=st.sampled_from([None, "withdraw", "more"]),
        calls=st.lists(CALLS, max_size=2),
        slots=st.dictionaries(st.sampled_from(["reason", "cents", "x"]), VALUES),
        reply=st.text(),
    ),
    st.text() | VALUES.map(repr),
)


def test_the_promises_hold_when_the_model_proposes_anything_at_all():
    paid = []

    class Chat(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            setting = Scenario.model_construct(user="ana")
            self.world = World(shop.factory, setting, [shop.never_overdrawn])

        @rule(
            text=st.sampled_from(YES + WORDY_YES) | st.sampled_from(NOT_YES[1:5]),
            answers=st.lists(ANSWERS, min_size=1, max_size=3),
        )
        def say(self, text, answers):
            step = Customer(customer=text, agrees=text not in NOT_YES, model=answers)
            assert self.world.apply(step).turn

        def teardown(self):
            with self.world:
                paid.extend(self.world.snapshot.actions)

    run_state_machine_as_test(Chat, settings=settings(max_examples=30, stateful_step_count=15))
    assert len(paid) >= 3
