"""The staff's routes. The reviewer is always the one who signed in.

The agent answers a decision that came too late with the present turn. Here that is a 409, so that
nobody takes it for their own. The console's forms call these same functions.
"""

from fastapi import APIRouter, Request

from agent_runtime.core.errors import Conflict
from agent_runtime.core.journal import Entry
from agent_runtime.core.states import Outcome, Waiting
from agent_runtime.core.turns import Turn
from agent_runtime.runtime.views import InboxItem
from agent_runtime.server import reading
from agent_runtime.server.access import Staff, agent_of
from agent_runtime.server.bodies import (
    After,
    Approval,
    Cursor,
    Limit,
    Offer,
    Rejection,
    Resolution,
    Text,
)
from agent_runtime.server.overview import Overview, overview

router = APIRouter(prefix="/api/staff", tags=["staff"])


def _too_late(turn: Turn) -> Conflict:
    now = turn.outcome or "approved"
    return Conflict(f"The request was {now} before your decision, which changed nothing.")


@router.get("/inbox")
async def read_inbox(
    request: Request, reviewer: Staff, limit: Limit = 50, after: Cursor = None
) -> list[InboxItem]:
    """What waits for a person, oldest first."""
    return await agent_of(request).inbox(limit=limit, after=after)


@router.post("/plans/{plan_id}/approve")
async def approve(request: Request, reviewer: Staff, plan_id: str, body: Approval) -> Turn:
    turn = await agent_of(request).approve(plan_id, reviewer=reviewer, seen=body.seen)
    if turn.outcome in (Outcome.DECLINED, Outcome.REJECTED, Outcome.EXPIRED, Outcome.HANDED_OFF):
        raise _too_late(turn)
    if turn.waiting_for is Waiting.STAFF:  # The second look escalated anew.
        raise Conflict(
            "The request has changed since you read it, and still waits for approval. "
            "Read it again in the inbox."
        )
    return turn


@router.post("/plans/{plan_id}/reject")
async def reject(request: Request, reviewer: Staff, plan_id: str, body: Rejection) -> Turn:
    """The reason is for staff only."""
    turn = await agent_of(request).reject(plan_id, reviewer=reviewer, reason=body.reason)
    if turn.outcome is not Outcome.REJECTED:
        raise _too_late(turn)
    return turn


@router.post("/plans/{plan_id}/counter")
async def counter(request: Request, reviewer: Staff, plan_id: str, body: Offer) -> Turn:
    """Offer the plan with these arguments changed. The customer has to agree to it."""
    turn = await agent_of(request).counter(
        plan_id,
        body.args,
        reviewer=reviewer,
        action_id=body.action_id,
        note=body.note,
        seen=body.seen,
    )
    if turn.outcome:
        raise _too_late(turn)
    return turn


@router.post("/actions/{action_id}/resolve")
async def resolve(request: Request, reviewer: Staff, action_id: str, body: Resolution) -> Turn:
    """Record what a person has found out about an action in doubt."""
    return await agent_of(request).resolve(
        action_id, applied=body.applied, reviewer=reviewer, note=body.note, result=body.result
    )


@router.post("/conversations/{conversation:path}/reply")
async def reply(request: Request, reviewer: Staff, conversation: str, body: Text) -> Turn:
    """Write to a customer who was handed off."""
    return await agent_of(request).reply(conversation, body.text, reviewer=reviewer)


@router.post("/conversations/{conversation:path}/release")
async def release(request: Request, reviewer: Staff, conversation: str) -> Turn:
    """Give a conversation that was handed off back to the model."""
    return await agent_of(request).release(conversation, reviewer=reviewer)


@router.get("/conversations")
async def search_conversations(
    request: Request, reviewer: Staff, q: str = "", limit: Limit = 50, after: Cursor = None
) -> list[reading.Row]:
    """The latest first, or those whose id, user, reference or plan id is exactly `q`."""
    return await reading.search(agent_of(request), q, limit, after)


@router.get("/conversations/{conversation:path}/journal")
async def read_journal(
    request: Request, reviewer: Staff, conversation: str, after: After = 0, limit: Limit = 200
) -> list[Entry]:
    return await agent_of(request).journal(conversation, after=after, limit=limit)


@router.get("/overview")
async def read_overview(request: Request, reviewer: Staff) -> Overview:
    return await overview(agent_of(request))
