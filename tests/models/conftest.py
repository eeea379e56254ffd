import os

import pytest

from tests.models.loopback import MODELS, Loopback


@pytest.fixture
def server():
    with Loopback() as loopback:
        yield loopback
    for error in loopback.rejected:
        raise error


@pytest.fixture(params=MODELS)
def provider(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def heard(request):
    """A listener for streamed text, or None for an answer that comes whole."""
    return Heard() if request.param else None


class Heard:
    def __init__(self):
        self.pieces = []

    async def __call__(self, text):
        self.pieces.append(text)

    @property
    def text(self):
        since = len(self.pieces) - [*self.pieces[::-1], None].index(None)
        return "".join(self.pieces[since:])


@pytest.fixture(autouse=True)
def _no_real_accounts(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "DEEPSEEK_")):
            monkeypatch.delenv(name)
