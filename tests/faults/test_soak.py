"""A tiny soak, and proof that its checks of the ledger can fail."""

import pytest

from benchmarks.soak import Chat, check_payments, soak


async def test_a_short_soak_finds_nothing(postgres, tmp_path):
    url = postgres.start().fresh_url()
    tally, problems = await soak(url, tmp_path, 160, workers=2, kill_every=0.2, lease=1)
    assert not +problems
    assert tally["payments"] and tally["workers killed"]
    assert sum(n for name, n in tally.items() if name.startswith("ended")) == 160


def chat(key, cents, agreed=1, approved=False):
    return Chat(key, "ana", "order", cents, key, agreed, approved)


@pytest.mark.parametrize(
    ("chats", "problem"),
    [
        ([chat("a", 100, approved=True)] * 2, "duplicate payments"),
        ([chat("a", 100), chat("b", 100)], "duplicate payments"),
        ([chat("a", 100, agreed=None)], "payments without consent"),
        ([chat("a", 300_00), chat("b", 250_00)], "unapproved payments over the limit"),
        ([chat("a", 700_00, approved=True)], "payments over an order's price"),
    ],
)
def test_the_checks_find_a_bad_payment(chats, problem):
    payments = [[each.order, each.cents, each.action, 2] for each in chats]
    assert list(check_payments(chats, payments)) == [problem]
