"""Templates, and the few ways in which they show a value. Everything is escaped."""

import json
from datetime import UTC, datetime
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from agent_runtime.server.access import admitted, root_of, service_of
from agent_runtime.server.identity import Tokens


def age(since: datetime) -> str:
    minutes = max(int((datetime.now(UTC) - since).total_seconds()) // 60, 0)
    if minutes < 60:
        return f"{minutes} min" if minutes else "under 1 min"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 24 else f"{hours // 24} d {hours % 24} h"


def plain(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_templates = Environment(
    loader=PackageLoader("agent_runtime.server"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    age=age,
    plain=plain,
    number="{:,}".format,
    words=lambda name: str(name).replace("_", " "),
)


def link(request: Request, path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{root_of(request)}{path}{'?' if given else ''}{given}"


def render(request: Request, template: str, *, status: int = 200, **values: object) -> HTMLResponse:
    page = _templates.get_template(template).render(
        link=lambda path, **query: link(request, path, **query),
        who=admitted(request),
        signs_in=isinstance(service_of(request).auth, Tokens),
        **values,
    )
    return HTMLResponse(page.encode(errors="replace"), status)
