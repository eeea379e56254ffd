"""The staff's pages, and the forms on them."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic_core import from_json

from agent_runtime.core.errors import Conflict, Forbidden, InvalidInput, NotFound
from agent_runtime.core.turns import Turn
from agent_runtime.server import diagram, overview, reading, staff_api
from agent_runtime.server.access import Staff, agent_of
from agent_runtime.server.bodies import LAST_SEQ, Approval, Offer, Rejection, Resolution, Text
from agent_runtime.server.problems import Problem, problem_of
from agent_runtime.server.rendering import link, render

INBOX_PAGE, LIST_PAGE, TIMELINE_PAGE = 20, 25, 100

Decision = Literal["approve", "reject", "counter", "applied", "not_applied", "reply", "release"]

router = APIRouter(prefix="/console", include_in_schema=False)


async def _inbox(
    request: Request,
    after: str | None,
    done: tuple[Decision, Turn] | None = None,
    problem: Problem | None = None,
) -> Response:
    agent = agent_of(request)
    items = await agent.inbox(limit=INBOX_PAGE, after=after)
    words = await asyncio.gather(*(reading.words(agent, item) for item in items))
    full = len({item.conversation for item in items}) == INBOX_PAGE
    return render(
        request,
        "inbox.html",
        status=problem.status if problem else 200,
        cards=list(zip(items, words, strict=True)),
        after=after,
        next=items[-1].cursor if full else None,
        done=done,
        problem=problem,
    )


@router.get("")
async def inbox_page(
    request: Request,
    reviewer: Staff,
    after: str | None = None,
    done: Decision | None = None,
    case: str = "",
) -> Response:
    """What came of a decision is read from the record, so that a link cannot make it up."""
    turn = await reading.found(agent_of(request).status(case)) if done else None
    return await _inbox(request, after, (done, turn) if done and turn else None)


@router.post("/decide")
async def decide(
    request: Request,
    reviewer: Staff,
    decision: Annotated[Decision, Form()],
    id: Annotated[str, Form()],
    after: str | None = None,
) -> Response:
    form = {name: str(value) for name, value in (await request.form()).items()}
    try:
        turn = await _decide(request, reviewer, decision, id, form)
    except (Conflict, Forbidden, InvalidInput, NotFound) as error:
        return await _inbox(request, after, problem=problem_of(request, error))
    target = link(request, "/console", after=after, done=decision, case=turn.reference)
    return RedirectResponse(target, 303)


async def _decide(
    request: Request, reviewer: str, decision: Decision, id: str, form: dict[str, str]
) -> Turn:
    text, about = form.get("text", "").replace("\r\n", "\n").strip(), (request, reviewer, id)
    match decision:
        case "approve":
            return await staff_api.approve(*about, Approval(seen=form.get("seen", "")))
        case "reject":
            return await staff_api.reject(*about, Rejection(reason=text))
        case "counter":
            offer = Offer(
                args=_changes(form),
                action_id=form.get("action_id"),
                note=text,
                seen=form.get("seen"),
            )
            return await staff_api.counter(*about, offer)
        case "applied" | "not_applied":
            found = Resolution(applied=decision == "applied", note=text)
            return await staff_api.resolve(*about, found)
        case "reply":
            return await staff_api.reply(*about, Text(text=text))
        case "release":
            return await staff_api.release(*about)


def _changes(form: dict[str, str]) -> dict[str, Any]:
    """The arguments that were edited. Each has `text:NAME` or `json:NAME`, and `was:NAME`."""
    changes: dict[str, Any] = {}
    for field, typed in form.items():
        kind, _, name = field.partition(":")
        if name and kind in ("text", "json") and typed != form.get(f"was:{name}"):
            try:
                changes[name] = typed.replace("\r\n", "\n") if kind == "text" else from_json(typed)
            except ValueError:
                raise InvalidInput(
                    f'Write `{name}` as JSON: a number such as 2500, true, or "text" in quotes.'
                ) from None
    if not changes:
        raise InvalidInput("The offer is the same as the request. Change a value, or approve it.")
    return changes


@router.get("/conversations")
async def list_page(
    request: Request, reviewer: Staff, q: str = "", after: str | None = None
) -> Response:
    rows = await reading.search(agent_of(request), q, LIST_PAGE, after)
    full = sum(row.cursor is not None for row in rows) == LIST_PAGE
    next = rows[-1].cursor if full else None
    return render(request, "conversations.html", rows=rows, q=q, after=after, next=next)


@router.get("/timeline")
async def timeline_page(
    request: Request,
    reviewer: Staff,
    conversation: str,
    case: str | None = None,
    after: Annotated[int | None, Query(ge=0, le=LAST_SEQ)] = None,
) -> Response:
    """A page of the journal: the last, or that on which `case` begins."""
    agent = agent_of(request)
    entries = last_page = await agent.journal(conversation, after=-TIMELINE_PAGE)
    if after is None and case and all(entry.case != case for entry in entries):
        tail = await reading.tail_with(agent, conversation, case)
        after = next((entry.seq - 1 for entry in tail if entry.case == case), None)
    if after is not None:
        entries = await agent.journal(conversation, after=after, limit=TIMELINE_PAGE)
    cases = list(dict.fromkeys(entry.case for entry in entries if entry.case))
    if case not in cases:
        case = cases[-1] if cases else None
    return render(
        request,
        "timeline.html",
        conversation=conversation,
        turn=await reading.present_turn(agent, conversation),
        entries=entries,
        total=last_page[-1].seq if last_page else 0,
        page=TIMELINE_PAGE,
        cases=cases,
        case=case,
        path=[entry for entry in entries if case and entry.case == case],
        diagram=diagram,
    )


@router.get("/overview")
async def overview_page(request: Request, reviewer: Staff) -> Response:
    totals = await overview.overview(agent_of(request))
    return render(request, "overview.html", totals=totals, depth=overview.ENTRIES)
