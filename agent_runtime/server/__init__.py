"""An agent over HTTP: a JSON API, a customer chat and a console for staff."""

from importlib.util import find_spec

from agent_runtime.core.errors import ConfigError

_NEEDED = ("fastapi", "jinja2", "jwt", "python_multipart", "sse_starlette", "uvicorn")
if not all(map(find_spec, _NEEDED)):
    raise ConfigError(
        "Serving needs the `server` extra. "
        "Install it with: pip install 'controlled-agent-runtime[server]'"
    )

from agent_runtime.server.app import create_app  # noqa: E402
from agent_runtime.server.bodies import CustomerTurn  # noqa: E402
from agent_runtime.server.identity import Identity, Tokens  # noqa: E402
from agent_runtime.server.limits import Limits  # noqa: E402
from agent_runtime.server.problems import answer_error  # noqa: E402

__all__ = ["CustomerTurn", "Identity", "Limits", "Tokens", "answer_error", "create_app"]
