"""Signing in and out, and the customer's chat page.

A sign-in link holds its token after the `#`, which a browser sends to no server. The page posts it
here, and from then on it lives in a cookie that scripts cannot read.
"""

import secrets
import time
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from agent_runtime.core.records import INVOKED
from agent_runtime.server.access import (
    COOKIES,
    Customer,
    Staff,
    agent_of,
    check_origin,
    root_of,
    service_of,
    unauthorized,
)
from agent_runtime.server.identity import Role, Tokens
from agent_runtime.server.rendering import link, render

HOMES = {
    frozenset({"customer"}): "/chat",
    frozenset({"staff"}): "/console",
    frozenset({"customer", "staff"}): "/side-by-side",
}

router = APIRouter(include_in_schema=False)


def _tokens(request: Request) -> Tokens:
    if isinstance(auth := service_of(request).auth, Tokens):
        return auth
    raise HTTPException(404, "Sign in through the site that hosts this service.")


@router.get("/")
async def home(request: Request) -> Response:
    who = await service_of(request).identify(request, "staff", None)
    return RedirectResponse(link(request, HOMES[frozenset({who.role})] if who else "/sign-in"), 303)


@router.get("/sign-in")
async def sign_in_page(request: Request) -> Response:
    _tokens(request)
    return render(request, "sign_in.html")


@router.post("/sign-in")
async def sign_in(request: Request, token: Annotated[str, Form()]) -> Response:
    """Takes one token or, joined by a comma, one for each role."""
    check_origin(request)
    by_role: dict[str, tuple[str, str]] = {}
    for each in token.strip().split(",", 1):
        if not (who := _tokens(request).verify(each)):
            raise unauthorized()
        by_role[who.role] = COOKIES[who.role], each
    response = RedirectResponse(link(request, HOMES[frozenset(by_role)]), 303)
    path, secure = root_of(request) or "/", request.scope["scheme"] == "https"
    for cookie, value in by_role.values():
        response.set_cookie(cookie, value, path=path, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
async def sign_out(request: Request, role: Annotated[Role, Form()]) -> Response:
    check_origin(request)
    response = RedirectResponse(link(request, "/sign-in"), 303)
    response.delete_cookie(COOKIES[role], path=root_of(request) or "/")
    return response


@router.get("/chat")
async def chat_page(request: Request, user: Customer, conversation: str = "") -> Response:
    # These ids sort by time, so that the first page of a user's list holds their latest.
    fresh = f"web-{int(time.time()):x}-{secrets.token_hex(6)}"
    if conversation:
        return render(request, "chat.html", conversation=conversation, fresh=fresh)
    own = await agent_of(request).conversations(user=user)
    chats = [each for each in own if not each.conversation.startswith(INVOKED)]
    latest = max(chats, key=lambda each: each.updated).conversation if chats else fresh
    return RedirectResponse(link(request, "/chat", conversation=latest), 303)


@router.get("/side-by-side")
async def side_by_side(request: Request, reviewer: Staff) -> Response:
    """The chat beside the inbox, for trying an agent out from both ends."""
    return render(request, "side_by_side.html")
