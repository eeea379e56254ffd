"""The Stripe tool in the example agent: the real SDK, a proxy that drops replies, `localstripe`."""

import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import requests
import stripe

import app
from tests.proxy import Proxy
from tools.orders import get_order
from tools.stripe_refund import KEY, connect, refund_tool

API_KEY = "sk_test_12345"


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        fd = listening.fileno()
        command = [sys.executable, "-m", "tests.faults.fake_stripe", str(fd)]
        process = subprocess.Popen(command, pass_fds=[fd], cwd=Path(__file__).parent.parent)
        address = f"http://127.0.0.1:{listening.getsockname()[1]}"
    yield address
    process.kill()
    process.wait()


class Account:
    """ana's order A1001 of $49.99, paid through Stripe."""

    def __init__(self, url, proxy, folder):
        self.url, self.proxy, self.now = url, proxy, datetime(2027, 1, 1, tzinfo=UTC)
        requests.delete(f"{url}/_config/data").raise_for_status()
        self.script(requests=[], errors=[], status=None)
        self.stripe = connect(API_KEY, url).v1
        card = {"number": "4242424242424242", "exp_month": 12, "exp_year": 2040, "cvc": "123"}
        method = self.stripe.payment_methods.create({"type": "card", "card": card})
        payment = {"amount": 49_99, "currency": "usd", "payment_method": method.id}
        self.payment = self.stripe.payment_intents.create({**payment, "confirm": True}).id
        tool = refund_tool(connect(API_KEY, proxy.url), {"A1001": self.payment}.__getitem__)
        example = app.agent_for_tests(folder)
        self.agent = example.replace(tools=[get_order, tool], clock=lambda: self.now)

    def script(self, **changes):
        return requests.post(f"{self.url}/_config/test", json=changes).json()

    def fail(self, *errors, method="POST"):
        self.script(errors=[{"method": method, "status": s, "type": t} for s, t in errors])

    def sent(self):
        return [each["headers"] for each in self.script()["requests"] if each["method"] == "POST"]

    def refunds(self):
        return self.stripe.refunds.list({"payment_intent": self.payment, "limit": 1000}).data

    def refund_by_hand(self, cents):
        self.stripe.refunds.create({"payment_intent": self.payment, "amount": cents})

    async def refund(self, cents=10_00, key="first", user="ana"):
        args = {"order_id": "a1001", "cents": cents}
        return await self.agent.invoke("refund", args, user=user, key=key)

    async def swept(self, turn):
        self.now += timedelta(minutes=5)
        await self.agent.sweep()
        return await self.agent.status(turn.plan.id)


@pytest.fixture
async def account(url, tmp_path):
    with Proxy(url) as proxy:
        account = Account(url, proxy, tmp_path)
        yield account
        await account.agent.close()


async def test_a_refund_carries_the_actions_id_and_no_telemetry(account):
    turn = await account.agent.step("chat", "Refund A1001", user="ana")
    [action] = (await account.agent.confirm(turn.plan.id, user="ana")).plan.actions
    [refund], [headers] = account.refunds(), account.sent()
    assert (action.status, action.result, refund.amount) == ("ok", refund.id, 49_99)
    assert headers["Idempotency-Key"] == refund.metadata[KEY] == action.id
    assert "telemetry" not in str(headers).lower()


async def test_a_lost_reply_is_found_and_not_paid_again(account):
    account.proxy.drop_next_reply(to=b"POST /v1/refunds")
    turn = await account.refund()
    assert turn.waiting_for == "reconciliation"
    assert (await account.refund(key="again")).outcome == "denied"
    turn = await account.swept(turn)
    [refund] = account.refunds()
    assert (turn.state, turn.plan.actions[0].result, len(account.sent())) == ("done", refund.id, 1)


def test_the_sdks_own_retry_would_have_sent_that_twice(account, monkeypatch):
    monkeypatch.setattr(stripe.HTTPClient, "INITIAL_DELAY", 0)
    account.proxy.drop_next_reply(to=b"POST /v1/refunds")
    refunds = connect(API_KEY, account.proxy.url).v1.refunds
    refunds.create({"payment_intent": account.payment, "amount": 1}, {"max_network_retries": 2})
    assert len(account.refunds()) == 2


async def test_reconciling_reads_past_the_first_page(account):
    for _ in range(100):
        account.refund_by_hand(1)
    account.proxy.drop_next_reply(to=b"POST /v1/refunds")
    turn = await account.refund()
    # Refunds of one second are listed oldest first, and later ones before them.
    while any(KEY in each.metadata for each in account.refunds()[:100]):
        for _ in range(50):
            account.refund_by_hand(1)
    account.script(requests=[])
    assert (await account.swept(turn)).state == "done"
    assert account.sent() == []


@pytest.mark.parametrize(
    ("status", "kind", "expected"),
    [
        (400, "invalid_request_error", "failed"),
        (401, "invalid_request_error", "failed"),
        (402, "card_error", "failed"),
        (403, "invalid_request_error", "failed"),
        (404, "invalid_request_error", "failed"),
        (429, "invalid_request_error", "failed"),
        (400, "idempotency_error", "unknown"),
        (409, "idempotency_error", "unknown"),
        (424, "api_error", "unknown"),
        (500, "api_error", "unknown"),
        (503, "api_error", "unknown"),
    ],
)
async def test_only_a_refusal_is_a_failure(account, status, kind, expected):
    account.fail((status, kind))
    [action] = (await account.refund()).plan.actions
    assert (action.status, len(account.sent()), account.refunds()) == (expected, 1, [])


@pytest.mark.parametrize("reply", ["arrives", "is lost"])
@pytest.mark.parametrize(
    ("status", "told", "later", "outcome"),
    [
        ("pending", "Under way", "succeeded", "completed"),
        ("pending", "Under way", "failed", "failed"),
        ("requires_action", "Under way", "canceled", "failed"),
        ("failed", "Not done", "failed", "failed"),
        ("canceled", "Not done", "canceled", "failed"),
    ],
)
async def test_a_refunds_status_is_followed_to_its_end(
    account, reply, status, told, later, outcome
):
    account.script(status=status)
    if reply == "is lost":
        account.proxy.drop_next_reply(to=b"POST /v1/refunds")
    turn = await account.swept(await account.refund())
    assert turn.reply.startswith(f"{told}: Refund $10.00")
    account.script(status=later)
    assert ((await account.swept(turn)).outcome, len(account.sent())) == (outcome, 1)


async def test_a_status_that_the_tool_does_not_know_is_unknown(account):
    account.script(status="on_hold")
    assert "may have gone through" in (await account.refund()).reply


async def test_a_request_that_stripe_did_not_run_is_sent_again_under_the_same_key(account):
    account.fail((503, "api_error"), (429, "invalid_request_error"))
    turn = await account.swept(await account.refund())
    assert turn.waiting_for == "reconciliation"  # The 429 says nothing about the first send.
    assert (await account.swept(turn)).state == "done"
    assert [each["Idempotency-Key"] for each in account.sent()] == [turn.plan.actions[0].id] * 3
    assert len(account.refunds()) == 1


async def test_a_lookup_that_stripe_refuses_proves_nothing(account):
    account.proxy.drop_next_reply(to=b"POST /v1/refunds")
    turn = await account.refund()
    account.fail(*[(401, "invalid_request_error")] * 2, method="GET")
    assert (await account.swept(turn)).waiting_for == "reconciliation"
    assert ((await account.swept(turn)).state, len(account.refunds())) == ("done", 1)


async def test_refunds_made_elsewhere_count_and_other_customers_are_refused(account):
    assert (await account.refund(user="bo")).outcome == "denied"
    assert account.script()["requests"] == []
    account.refund_by_hand(45_00)
    assert "Only $4.99 is left" in (await account.refund()).reply
    assert len(account.refunds()) == 1
