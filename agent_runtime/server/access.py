"""The door that every data route stands behind: origin, identity, role and rate."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import HTTPException, Request, Security
from fastapi.security import HTTPBearer

from agent_runtime.agent import Agent
from agent_runtime.core.errors import ConfigError
from agent_runtime.core.values import expect
from agent_runtime.gate.hooks import call
from agent_runtime.server.identity import ROLES, Identity, Role, Tokens
from agent_runtime.server.limits import Feeds, Limits, Rate

Identify = Callable[[Request], Identity | Awaitable[Identity | None] | None]

COOKIES: dict[Role, str] = {role: f"agent_runtime_{role}" for role in ROLES}
"""One for each role, so that one browser can hold both."""

_ADMITTED = "agent_runtime.identity"


class Service:
    """What the routes of one app share."""

    def __init__(self, agent: Agent, auth: Tokens | Identify, limits: Limits) -> None:
        expect("`agent`", agent, Agent, "an Agent (call the function that builds it)")
        expect("`limits`", limits, Limits, "a Limits")
        if not (isinstance(auth, Tokens) or callable(auth)):
            raise ConfigError("`auth` is `Tokens(secret)`, or a function that takes the request.")
        self.agent, self.auth, self.limits = agent, auth, limits
        self.requests = Rate("requests", limits.requests_per_minute)
        self.messages = Rate("messages", limits.messages_per_minute)
        self.feeds = Feeds(limits.open_feeds)

    async def identify(self, request: Request, role: Role, bearer: str | None) -> Identity | None:
        if not isinstance(self.auth, Tokens):
            who = await call(self.auth, request)
            if who is None or isinstance(who, Identity):
                return who
            raise ConfigError("The `auth` function must return an `Identity` or None.")
        cookies = request.cookies
        token = bearer or cookies.get(COOKIES[role])
        # The other role's cookie only ever turns a 401 into a 403.
        token = token or next(filter(None, map(cookies.get, COOKIES.values())), None)
        return self.auth.verify(token) if token else None


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def agent_of(request: Request) -> Agent:
    return service_of(request).agent


def admitted(request: Request) -> Identity | None:
    return request.scope.get(_ADMITTED)


def root_of(request: Request) -> str:
    """The prefix that the app is mounted under."""
    return str(request.scope.get("root_path", "")).rstrip("/")


def check_origin(request: Request) -> None:
    """Against CSRF: a write that a browser may have sent must show that our own page sent it."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        ours = site == "same-origin"
    elif origin := headers.get("origin"):  # Browsers send the first only to HTTPS and loopback.
        ours = origin.partition("://")[2] == headers.get("host")
    else:  # A program, or a browser so old that its forms send neither. No form can send JSON.
        kind = headers.get("content-type", "").partition(";")[0]
        ours = "cookie" not in headers or kind == "application/json"
    if not ours:
        raise HTTPException(
            403,
            "This did not come from the service's own pages. From a program, send a bearer token, "
            "or `Content-Type: application/json` and no `Origin`.",
        )


def unauthorized() -> HTTPException:
    detail = "The credentials are missing, invalid or expired. Sign in again."
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


class Admit(HTTPBearer):
    """A dependency that gives the user's id, if they have the role."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="token", bearerFormat="JWT", auto_error=False)
        self.role = role

    async def __call__(self, request: Request) -> str:  # type: ignore[override]
        service, bearer = service_of(request), await super().__call__(request)
        # Another site cannot make a browser send a bearer token.
        if request.method != "GET" and not bearer:
            check_origin(request)
        who = await service.identify(request, self.role, bearer.credentials if bearer else None)
        if who is None:
            raise unauthorized()
        service.requests.spend(who)
        if who.role != self.role:
            raise HTTPException(403, f"This needs a {self.role} sign-in.")
        request.scope[_ADMITTED] = who
        return who.user


Customer = Annotated[str, Security(Admit("customer"))]
Staff = Annotated[str, Security(Admit("staff"))]
