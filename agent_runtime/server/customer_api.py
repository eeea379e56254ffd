"""The customer's routes. The user is always the one who signed in, and the agent checks owners."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from itertools import count
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from pydantic_core import to_json
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.background import BackgroundTask

from agent_runtime.core.errors import AgentError
from agent_runtime.core.turns import Delta, Event, Progress, Reset, Said, Turn
from agent_runtime.runtime.views import Listing
from agent_runtime.server.access import Customer, agent_of, service_of
from agent_runtime.server.bodies import (
    LAST_SEQ,
    After,
    Cursor,
    CustomerTurn,
    Limit,
    Text,
    Transcript,
)
from agent_runtime.server.identity import Identity
from agent_runtime.server.problems import problem_of
from agent_runtime.server.reading import present_turn

T = TypeVar("T")

STREAM = "text/event-stream"
POLL_SECONDS = 0.5
PATIENCE_SECONDS = 20
"""For a reader who has stopped reading, and at shutdown for a reply that is being written."""

_EVENTS = {Delta: "delta", Progress: "progress", Reset: "reset"}
_STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {STREAM: {}}}}

router = APIRouter(prefix="/api", tags=["customer"])


def _sse(name: str, data: object, id: str | None = None) -> ServerSentEvent:
    return ServerSentEvent(to_json(data).decode(), event=name, id=id)


def _of_turn(event: Event | Turn) -> ServerSentEvent:
    if isinstance(event, Turn):
        return _sse("done", CustomerTurn.model_validate(event))
    return _sse(_EVENTS[type(event)], event)


async def _while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancel the work if the client leaves. Once the body is read, that is all it can send."""
    task, gone = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(408, "The client left before the answer.")
        return task.result()
    finally:
        task.cancel()
        gone.cancel()


@router.post(
    "/conversations/{conversation:path}/messages", response_model=CustomerTurn, responses=_STREAMS
)
async def send_message(
    request: Request,
    user: Customer,
    conversation: str,
    body: Text,
    idempotency_key: Annotated[str | None, Header(description="The message id.")] = None,
) -> Turn | Response:
    """With `Accept: text/event-stream`: `delta`, `progress` and `reset` events, then `done`."""
    service = service_of(request)
    service.messages.spend(Identity(user))
    if STREAM not in request.headers.get("accept", ""):
        step = service.agent.step(conversation, body.text, user=user, message_id=idempotency_key)
        return await _while_connected(request, step)
    events = service.agent.stream(conversation, body.text, user=user, message_id=idempotency_key)
    # Awaited before the status is sent, so that a refusal is an ordinary error.
    first = await _while_connected(request, anext(events))

    async def relay() -> AsyncIterator[ServerSentEvent]:
        async with aclosing(events):
            yield _of_turn(first)
            try:
                async for event in events:
                    yield _of_turn(event)
            except Exception as error:
                yield _sse("problem", problem_of(request, error))

    async def close() -> None:  # For a client that left before `relay` began.
        await events.aclose()

    return EventSourceResponse(
        relay(),
        background=BackgroundTask(close),
        send_timeout=PATIENCE_SECONDS,
        shutdown_grace_period=PATIENCE_SECONDS,
    )


@router.get("/conversations/{conversation:path}/messages", response_model=Transcript)
async def read_transcript(
    request: Request, user: Customer, conversation: str, after: After = 0
) -> dict[str, object]:
    """What was said, and the present turn."""
    agent = agent_of(request)
    said = await agent.transcript(conversation, user=user, after=after)
    return {"messages": said, "turn": await present_turn(agent, conversation)}


async def _hold_feed(request: Request, user: Customer) -> AsyncIterator[str]:
    with service_of(request).feeds.hold(user):
        yield user


@router.get("/conversations/{conversation:path}/events", response_class=EventSourceResponse)
async def follow(
    request: Request,
    user: Annotated[str, Depends(_hold_feed)],
    conversation: str,
    after: Annotated[int, Query(ge=0, le=LAST_SEQ)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=LAST_SEQ)] = None,
) -> Response:
    """A `message` event for each message, with its `seq` as id, and then the present `turn`."""
    service = service_of(request)
    agent, start = service.agent, after if last_event_id is None else last_event_id
    ends = time.monotonic() + service.limits.feed_seconds

    async def feed(said: list[Said], seq: int) -> AsyncIterator[ServerSentEvent]:
        try:
            for poll in count():
                for message in said:
                    seq = message.seq
                    yield _sse("message", message, str(seq))
                if (said or not poll) and (turn := await present_turn(agent, conversation)):
                    yield _sse("turn", CustomerTurn.model_validate(turn))
                if time.monotonic() > ends:
                    return
                # The store is the only channel, so it does not matter which process wrote.
                await asyncio.sleep(POLL_SECONDS)
                said = await agent.transcript(conversation, user=user, after=seq)
        except AgentError as error:
            yield _sse("problem", problem_of(request, error))

    missed = await agent.transcript(conversation, user=user, after=start)
    return EventSourceResponse(feed(missed, start), send_timeout=PATIENCE_SECONDS)


@router.get("/conversations")
async def list_own_conversations(
    request: Request, user: Customer, limit: Limit = 50, after: Cursor = None
) -> list[Listing]:
    return await agent_of(request).conversations(user=user, limit=limit, after=after)


@router.post("/plans/{plan_id}/confirm", response_model=CustomerTurn)
async def confirm(request: Request, user: Customer, plan_id: str) -> Turn:
    return await agent_of(request).confirm(plan_id, user=user)


@router.post("/plans/{plan_id}/decline", response_model=CustomerTurn)
async def decline(request: Request, user: Customer, plan_id: str) -> Turn:
    """Say no, or withdraw a yes while no action has started."""
    return await agent_of(request).decline(plan_id, user=user)
