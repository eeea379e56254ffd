import pytest

from agent_runtime.server import create_app
from tests.server.serving import TOKENS, direct, serving


@pytest.fixture
def app(world):
    return create_app(world.agent, auth=TOKENS)


@pytest.fixture
def ana(app):
    return direct(app, "ana")


@pytest.fixture
def staff(app):
    return direct(app, "staff-1")


@pytest.fixture
async def url(app):
    async with serving(app) as address:
        yield address
