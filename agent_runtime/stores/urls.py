"""From a URL to a store. A driver is imported only when named, and no error repeats the URL."""

from importlib.util import find_spec
from urllib.parse import parse_qsl, urlencode

from agent_runtime.core.errors import ConfigError
from agent_runtime.stores.base import Store

TIMEOUT = 10.0
"""Seconds to wait for a server's answer or for a file's lock, unless the URL has `?timeout=`."""


def open_store(url: str) -> Store:
    """The store that `url` names. Nothing is opened until its first call."""
    scheme, separator, rest = url.strip().partition("://")
    scheme = scheme.lower() if separator else ""
    place, _, query = rest.partition("?")
    options = dict(parse_qsl(query, keep_blank_values=True))
    timeout = _seconds(options.pop("timeout", TIMEOUT))

    if scheme == "memory":
        from agent_runtime.stores.memory import MemoryStore

        return MemoryStore()
    if scheme == "sqlite":
        from agent_runtime.stores.sqlite import SQLiteStore

        if options:
            raise ConfigError("A SQLite URL takes one option, `timeout`. Remove the others.")
        return SQLiteStore(f"sqlite://{place}", timeout)
    if scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        _require("psycopg", extra="postgres")
        from agent_runtime.stores.postgres import PostgresStore

        return PostgresStore(_server_url("postgresql", place, options), timeout)
    if scheme in ("redis", "rediss"):
        _require("redis", extra="redis")
        from agent_runtime.stores.redis import RedisStore

        prefix = options.pop("prefix", "agent_runtime")
        durability = options.pop("durability", "checked")
        if durability not in ("checked", "unchecked"):
            raise ConfigError("`durability` in a Redis URL is `checked` or `unchecked`.")
        url = _server_url(scheme, place, options)
        return RedisStore(url, timeout, prefix=prefix, checked=durability == "checked")
    raise ConfigError(
        "The store's URL must look like sqlite:///agent.db, postgresql://user@host/database, "
        "redis://host, rediss://host or memory://."
    )


def _seconds(text: str | float) -> float:
    try:
        if 0 < float(text) <= 3600:
            return float(text)
    except ValueError:
        pass
    raise ConfigError("`timeout` in a store's URL is in seconds: above 0 and at most 3600.")


def _server_url(scheme: str, place: str, options: dict[str, str]) -> str:
    # A stray delimiter would turn part of the password into a host name, which errors show.
    login = place.rpartition("@")[0]
    if set(login) & set("@/#") or any("@" in name for name in options):
        raise ConfigError(
            "The store's URL has an @, /, ? or # in its user name or password. "
            "Write these as %40, %2F, %3F and %23."
        )
    return f"{scheme}://{place}?{urlencode(options)}".removesuffix("?")


def _require(driver: str, *, extra: str) -> None:
    if find_spec(driver) is None:
        raise ConfigError(
            f"This store needs the `{driver}` package. "
            f"Install it with: pip install 'controlled-agent-runtime[{extra}]'"
        )
