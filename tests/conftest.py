import pytest
from hypothesis import HealthCheck, settings

from tests.world import World

pytest_plugins = ["pytester", "tests.servers"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
async def make_world():
    worlds = []

    def make(*args, **options):
        worlds.append(World(*args, **options))
        return worlds[-1]

    yield make
    for each in worlds:
        await each.close()


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture
def stored_world(make_world, store_url):
    """The same world on each store."""
    return make_world(store_url)
