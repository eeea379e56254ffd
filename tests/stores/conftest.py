import pytest

from agent_runtime.stores.urls import open_store
from tests.proxy import Proxy
from tests.servers import empty_store_url


@pytest.fixture
async def opened():
    """`open_store`, with each store closed after the test."""
    stores = []

    def open_one(url):
        stores.append(open_store(url))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


@pytest.fixture
def store(store_url, opened):
    return opened(store_url)


@pytest.fixture(params=["postgresql", "redis"])
def proxy(request):
    with Proxy(empty_store_url(request)) as proxy:
        yield proxy
