"""Nobody reads or changes what is not theirs, by any route."""

import re
import time
from datetime import timedelta

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from fastapi import FastAPI

from agent_runtime import ConfigError
from agent_runtime.server import Identity, Limits, Tokens, create_app
from agent_runtime.server.app import ROUTERS
from tests.server.serving import OWN_PAGE, SECRET, TOKENS, direct, token
from tests.world import refund

OPEN = {"GET /", "GET /sign-in", "POST /sign-in", "POST /sign-out"}
GUARDED = sorted(
    {f"{method} {route.path}" for r in ROUTERS for route in r.routes for method in route.methods}
    - OPEN
)
BODIES = {
    "messages": {"text": "Hello"},
    "reply": {"text": "Hello"},
    "approve": {"seen": "token"},
    "reject": {},
    "counter": {"args": {"cents": 1}},
    "resolve": {"applied": True},
}


def for_staff(route):
    return bool(re.search("staff|console|side-by-side", route))


@pytest.fixture
async def plan(world):
    return (await world.agreed(refund(60_000))).plan.id


async def attempt(client, route, plan, conversation="chat", **options):
    method, path = route.replace(":path", "").split()
    path = path.format(conversation=conversation, plan_id=plan, action_id=f"{plan}-1")
    if path == "/console/decide":
        options["data"] = {"decision": "reject", "id": plan}
    elif method == "POST":
        options["json"] = BODIES.get(path.rpartition("/")[2])
    return await client.request(method, path, params={"conversation": conversation}, **options)


@pytest.mark.parametrize("route", GUARDED)
async def test_a_route_refuses_strangers_the_other_role_and_other_sites(world, app, plan, route):
    right, wrong = ("staff-1", "ana") if for_staff(route) else ("ana", "staff-1")
    before = await world.agent.journal("chat")
    cookie = {
        "Cookie": f"agent_runtime_staff={token(wrong)}; agent_runtime_customer={token(wrong)}"
    }
    refusals = [
        (401, await attempt(direct(app), route, plan)),
        (401, await attempt(direct(app), route, plan, headers={"Authorization": "Bearer x.y.z"})),
        (403, await attempt(direct(app, wrong), route, plan)),
        (403, await attempt(direct(app), route, plan, headers=cookie | OWN_PAGE)),
    ]
    if route.startswith("POST"):
        browser = direct(app)
        await browser.post("/sign-in", data={"token": token(right)})
        for sender in (
            {"Content-Type": "text/plain"},  # An old browser's form names no origin.
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "http://other.example"},
            {"Origin": "null"},
        ):
            refusals.append((403, await attempt(browser, route, plan, headers=sender)))
    for status, response in refusals:
        assert response.headers["content-type"] == "application/problem+json"
        assert response.status_code == response.json()["status"] == status
    assert await world.agent.journal("chat") == before


@pytest.mark.parametrize("route", [r for r in GUARDED if "{" in r and not for_staff(r)])
async def test_what_is_another_customers_looks_missing(world, app, plan, route):
    bo, before = direct(app, "bo"), await world.agent.journal("chat")
    theirs = await attempt(bo, route, plan)
    assert theirs.status_code == 404
    if route != "POST /api/conversations/{conversation:path}/messages":  # That would start one.
        assert (await attempt(bo, route, "missing-1", "missing")).json() == theirs.json()
    assert (await attempt(bo, route, f"{plan}9")).json() == theirs.json()
    assert await world.agent.journal("chat") == before


async def test_a_customer_lists_only_their_own(app, ana, plan):
    bo = direct(app, "bo")
    assert (await bo.get("/api/conversations", params={"user": "ana"})).json() == []
    assert "conversation=web-" in (await bo.get("/chat")).headers["location"]
    assert [each["conversation"] for each in (await ana.get("/api/conversations")).json()] == [
        "chat"
    ]
    assert (await ana.get("/chat")).headers["location"] == "/chat?conversation=chat"


async def test_a_body_cannot_name_the_user(ana):
    sent = await ana.post("/api/conversations/c/messages", json={"text": "Hi", "user": "bo"})
    assert sent.status_code == 422


async def test_staff_cannot_approve_their_own_request(world, app):
    plan = await world.plan(refund(60_000))
    await world.agent.confirm(plan.id, user="ana")
    [item] = await world.agent.inbox()
    answer = await direct(app).post(
        f"/api/staff/plans/{plan.id}/approve",
        json={"seen": item.token},
        headers={"Authorization": f"Bearer {TOKENS.issue('ana', 'staff')}"},
    )
    assert (answer.status_code, world.paid) == (403, [])


@pytest.mark.parametrize("sender", [OWN_PAGE, {"Origin": "http://service"}])
async def test_one_browser_holds_both_roles_and_signs_out_of_one(world, app, sender):
    plan, browser = await world.plan(), direct(app)
    for user in ("ana", "staff-1"):
        signed = await browser.post("/sign-in", data={"token": token(user)}, headers=sender)
        assert "HttpOnly" in signed.headers["set-cookie"]
    await browser.post(f"/api/plans/{plan.id}/confirm", headers=sender)
    assert world.amounts == [4000]
    assert (await browser.get("/console")).status_code == 200
    await browser.post("/sign-out", data={"role": "staff"}, headers=sender)
    assert (await browser.get("/console")).status_code == 403
    assert (await browser.get("/api/conversations")).status_code == 200


async def test_signing_in_needs_a_good_token_and_our_own_page(app):
    elsewhere = {"Sec-Fetch-Site": "cross-site"}
    forged = await direct(app).post("/sign-in", data={"token": token("bo")}, headers=elsewhere)
    wrong = await direct(app).post("/sign-in", data={"token": "é.y.z"})
    assert (forged.status_code, wrong.status_code) == (403, 401)
    assert not forged.cookies and not wrong.cookies


def signed(key=SECRET, algorithm="HS256", **changes):
    claims = {"sub": "ana", "exp": time.time() + 600, "aud": "shop", "iss": "login", **changes}
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)


@pytest.mark.parametrize(
    "fault",
    [
        {"exp": None},
        {"exp": 1},
        {"sub": None},
        {"sub": " "},
        {"sub": 7},
        {"aud": None},
        {"aud": "other"},
        {"iss": None},
        {"iss": "other"},
        {"key": SECRET + "!"},
        {"algorithm": "HS512"},
        {"algorithm": "none", "key": None},
    ],
    ids=str,
)
def test_a_token_with_one_fault_is_nobody(fault):
    tokens = Tokens(SECRET, audience="shop", issuer="login")
    assert tokens.verify(signed()) == Identity("ana")
    assert tokens.verify(signed(**fault)) is None


def test_only_the_whole_role_makes_staff():
    tokens = Tokens(SECRET, audience="shop", role_claim="groups", staff_role="support")
    claims = ["support", ["sales", "support"], "not-support", {"support": False}, None]
    roles = [tokens.verify(signed(groups=each)).role for each in claims]
    assert roles == ["staff", "staff", "customer", "customer", "customer"]
    assert tokens.verify(tokens.issue("x", "staff")) == Identity("x", "staff")
    assert tokens.verify(tokens.issue("x", lifetime=timedelta(seconds=-1))) is None


def test_a_public_key_verifies_and_is_never_taken_for_a_secret():
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    tokens = Tokens(pem, algorithms=["ES256"], audience="shop")
    assert tokens.verify(signed(key, "ES256")) == Identity("ana")
    with pytest.raises(ConfigError, match="does not fit"):
        Tokens(pem)


@pytest.mark.parametrize(
    "key, algorithms", [("short", ["HS256"]), (SECRET, ["none"]), (SECRET, [])]
)
def test_a_weak_setup_is_refused(key, algorithms):
    with pytest.raises(ConfigError):
        Tokens(key, algorithms=algorithms)


async def test_a_host_mounts_it_and_says_who_is_who(world):
    def identify(request):
        name = request.cookies.get("session")
        return Identity(name, "staff" if name == "lead" else "customer") if name else None

    host = FastAPI()
    host.mount("/help", create_app(world.agent, auth=identify))
    plan, browser = await world.plan(), direct(host)
    assert (await browser.get("/help/console")).status_code == 401
    assert (await browser.get("/help/sign-in")).status_code == 404
    browser.cookies["session"] = "ana"
    assert (await browser.post(f"/help/api/plans/{plan.id}/confirm")).status_code == 403
    await browser.post(f"/help/api/plans/{plan.id}/confirm", headers=OWN_PAGE)
    assert world.amounts == [4000]
    browser.cookies["session"] = "lead"
    assert (await browser.get("/help/")).headers["location"] == "/help/console"
    page = await browser.get("/help/console/conversations")
    for link in set(re.findall('(?:href|src|action)="(/[^"]*)"', page.text)):
        assert link.startswith("/help/")
        assert (await browser.get(link.replace("&amp;", "&"))).status_code == 200


async def test_a_program_with_a_stray_cookie_is_let_in_and_a_form_is_not(world):
    program = direct(create_app(world.agent, auth=lambda request: Identity("ana")))
    program.cookies["_ga"] = "1"
    confirm = f"/api/plans/{(await world.plan()).id}/confirm"
    for headers in (
        {},
        {"Content-Type": "text/plain; application/json"},
        {"Content-Type": "application/json", "Origin": "http://elsewhere"},
    ):
        assert (await program.post(confirm, headers=headers)).status_code == 403
    assert world.paid == []
    await program.post(confirm, json={})
    assert world.amounts == [4000]


async def test_a_mistake_in_the_setup_is_the_servers(world):
    with pytest.raises(ConfigError, match="call the function"):
        create_app(lambda: world.agent, auth=TOKENS)
    with pytest.raises(ConfigError, match="not NoneType"):
        Tokens(None)
    app = create_app(world.agent, auth=lambda request: Identity(5))
    assert (await direct(app).get("/api/conversations")).status_code == 500


async def test_each_user_has_a_rate_of_their_own(world):
    limits = Limits(requests_per_minute=3, messages_per_minute=1)
    app = create_app(world.agent, auth=TOKENS, limits=limits)
    ana, path = direct(app, "ana"), "/api/conversations/c/messages"
    answers = [await ana.post(path, json={"text": "Hi"}) for _ in range(2)]
    answers += [await ana.get(path) for _ in range(2)]
    assert [each.status_code for each in answers] == [200, 429, 200, 429]
    assert 0 < int(answers[1].headers["retry-after"]) <= 61
    assert len(world.model.requests) == 1
    assert (await direct(app, "bo").get("/api/conversations")).status_code == 200
    app.state.service.requests._ends = 0
    assert (await ana.get(path)).status_code == 200


async def test_a_body_past_the_limit_is_refused_unread(ana):
    chunks = 0

    async def endless():
        nonlocal chunks
        while True:
            chunks += 1
            yield b" " * 64 * 1024

    for content in (b" " * (Limits.body_bytes + 1), endless()):
        headers = {"Content-Type": "application/json"}
        answer = await ana.post("/api/conversations/c/messages", content=content, headers=headers)
        assert answer.status_code == answer.json()["status"] == 413
    assert chunks == 9


async def test_every_answer_carries_the_policy_and_nothing_loads_from_elsewhere(app, staff):
    for path in ("/console", "/static/chat.js", "/missing", "/health"):
        headers = (await staff.get(path)).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["cache-control"] == ("no-cache" if "static" in path else "no-store")
    assert (await staff.get("/docs")).status_code == 404
