"""Errors as problem+json, or as a page for a browser. Neither repeats what was sent."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from traceback import format_tb

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from agent_runtime.core.errors import (
    AgentError,
    Conflict,
    Forbidden,
    InvalidInput,
    NotFound,
    StoreError,
)
from agent_runtime.server.access import admitted
from agent_runtime.server.rendering import render

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger("agent_runtime.server")

_MISUSE = {InvalidInput: 422, NotFound: 404, Forbidden: 403, Conflict: 409}


@dataclass
class Problem:
    """RFC 9457."""

    status: int
    title: str
    detail: str


def _explain(request: Request, error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))[:80]}: {e['msg']}." for e in error.errors()[:5])
        return 422, " ".join(faults)
    who = admitted(request)
    if isinstance(error, NotFound | Forbidden) and not (who and who.role == "staff"):
        return 404, "You have no such conversation or plan. Check the id."
    for kind, status in _MISUSE.items():
        if isinstance(error, kind):
            return status, str(error)
    if isinstance(error, AgentError):
        log.error("A request failed: %s", error)
    else:  # Its text may hold a customer's.
        where = "".join(format_tb(error.__traceback__))
        log.error("A request failed with %s.\n%s", type(error).__name__, where)
    if isinstance(error, StoreError):
        return 503, "The store did not answer. Send the same request again shortly."
    return 500, "The service failed. Its log says where."


def problem_of(request: Request, error: Exception) -> Problem:
    status, detail = _explain(request, error)
    return Problem(status, HTTPStatus(status).phrase, detail)


async def answer_error(request: Request, error: Exception) -> Response:
    """An exception handler for `AgentError`. What is someone else's looks as if it were missing."""
    problem = problem_of(request, error)
    return Response(json.dumps(vars(problem)), problem.status, _headers(error), MEDIA_TYPE)


async def answer(request: Request, error: Exception) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return await answer_error(request, error)
    problem = problem_of(request, error)
    page = render(request, "problem.html", problem=problem, status=problem.status)
    page.headers.update(_headers(error))
    return page


def _headers(error: Exception) -> Mapping[str, str]:
    return getattr(error, "headers", None) or {}
