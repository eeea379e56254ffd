"""Who is asking, and the signed tokens that say so."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

import jwt

from agent_runtime.core.errors import AgentError, ConfigError
from agent_runtime.core.values import check_id, expect

Role = Literal["customer", "staff"]
ROLES: tuple[Role, ...] = ("customer", "staff")

SHORTEST_SECRET = 32


@dataclass(frozen=True)
class Identity:
    user: str
    """The `user=` of a customer, or the `reviewer=` of staff."""
    role: Role = "customer"

    def __post_init__(self) -> None:
        expect("The user of an Identity", self.user, str, "a string")
        check_id("user", self.user)
        if self.role not in ROLES:
            raise ConfigError('A role is "customer" or "staff".')


@dataclass(frozen=True)
class Tokens:
    """Verifies JWTs. `sub` is the user, who is a customer unless the role claim says staff."""

    key: str = field(repr=False)
    """A shared secret, or a public key in PEM with its `algorithms`."""
    _: KW_ONLY
    algorithms: Sequence[str] = ("HS256",)
    audience: str | None = None
    issuer: str | None = None
    role_claim: str = "role"
    staff_role: str = "staff"

    def __post_init__(self) -> None:
        expect("The key of Tokens", self.key, str | bytes, "a secret or a public key")
        if len(self.key) < SHORTEST_SECRET:
            raise ConfigError(
                f"A secret of fewer than {SHORTEST_SECRET} characters can be guessed. "
                "Make one with: openssl rand -hex 32"
            )
        try:
            for name in self.algorithms or ["none"]:
                jwt.get_algorithm_by_name(name).prepare_key(self.key)
        except (jwt.PyJWTError, NotImplementedError, ValueError):
            raise ConfigError(
                'The key does not fit `algorithms`. Give a secret with ["HS256"], '
                'or a public key in PEM with, say, ["RS256"].'
            ) from None

    def issue(
        self, user: str, role: Role = "customer", *, lifetime: timedelta = timedelta(hours=12)
    ) -> str:
        if not self.algorithms[0].startswith("HS"):
            raise ConfigError("A public key cannot sign. Get the token from its issuer.")
        staff = Identity(user, role).role == "staff"
        claims = {
            "sub": user,
            "exp": datetime.now(UTC) + lifetime,
            "aud": self.audience,
            "iss": self.issuer,
            self.role_claim: self.staff_role if staff else None,
        }
        present = {name: value for name, value in claims.items() if value}
        return jwt.encode(present, self.key, self.algorithms[0])

    def verify(self, token: str) -> Identity | None:
        try:
            claims = jwt.decode(
                token,
                self.key,
                self.algorithms,
                options={"require": ["exp", "sub"]},
                audience=self.audience,
                issuer=self.issuer,
            )
            roles = claims.get(self.role_claim)
            staff = self.staff_role in (roles if isinstance(roles, list) else [roles])
            return Identity(claims["sub"], "staff" if staff else "customer")
        except (jwt.PyJWTError, AgentError, UnicodeError):
            return None
