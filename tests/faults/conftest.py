import pytest

from agent_runtime.runtime import ledger
from tests.faults.shop import Shop


@pytest.fixture
async def make_shop(store_url, tmp_path):
    shops = []

    def make(name="ana", url=store_url, **options):
        shops.append(Shop(url, tmp_path, name, **options))
        return shops[-1]

    yield make
    for each in shops:
        await each.close()


@pytest.fixture
def shop(make_shop):
    return make_shop()


@pytest.fixture
def impatient(monkeypatch):
    """The runtime sends a commit again as often as ever, without the seconds in between."""
    monkeypatch.setattr(ledger, "RESEND_PAUSES", [0.001] * len(ledger.RESEND_PAUSES))
