"""Stand-ins for a model. Their answers become text, and pass the same checks as a real model's."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from inspect import isawaitable
from typing import Any

from pydantic_core import to_json

from agent_runtime.core.errors import ModelError
from agent_runtime.models.base import OnText, Request, Response

Answer = Mapping[str, Any] | str | Response | Exception
"""A proposal, raw text, a whole response, or an exception to raise."""


class FunctionModel:
    """Answers with what `function(request)` returns. It may be async."""

    name = "test:function"

    def __init__(self, function: Callable[[Request], Any]) -> None:
        self.function = function

    async def generate(self, request: Request, on_text: OnText | None = None) -> Response:
        # A copy, since the runtime goes on appending to the one it sent.
        messages = list(request.messages)
        answer = self.function(
            Request(request.system, messages, request.tools, request.schema, request.max_tokens)
        )
        response = _response(await answer if isawaitable(answer) else answer)
        if on_text:
            for piece in re.findall(r"\s*\S+|\s+", response.text):
                await on_text(piece)
        return response


class ScriptedModel(FunctionModel):
    """Gives its answers in order. When they run out, it is a model that is down."""

    name = "test:scripted"

    def __init__(self, answers: Iterable[Answer] = ()) -> None:
        super().__init__(self._next)
        self.answers = deque(answers)
        """Those not yet given."""
        self.requests: list[Request] = []

    def _next(self, request: Request) -> Answer:
        self.requests.append(request)
        if not self.answers:
            raise ModelError(f"The script has no answer for call {len(self.requests)}.")
        return self.answers.popleft()


def _response(answer: Answer) -> Response:
    if isinstance(answer, Exception):
        raise answer
    if isinstance(answer, Response):
        return answer
    if isinstance(answer, dict) and "reply" in answer:
        answer = dict(answer)
        answer["reply"] = answer.pop("reply")  # Last, as the schema has it.
    if isinstance(answer, str):
        return Response(answer)
    try:
        return Response(to_json(answer, fallback=str).decode())
    except ValueError:  # Lone surrogates, or very deep nesting: a model can send both.
        return Response(json.dumps(answer, default=str, ensure_ascii=False))
