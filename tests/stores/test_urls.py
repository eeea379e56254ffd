import subprocess
import sys
import traceback

import pytest

from agent_runtime.core.errors import ConfigError
from agent_runtime.stores.urls import open_store
from tests.stores.samples import put


@pytest.mark.parametrize(
    "url",
    [
        "",
        "agent.db",
        "mysql://user:hunter2@127.0.0.1/db",
        "user:hunter2@127.0.0.1",
        "sqlite://",
        "sqlite:///",
        "sqlite://agent.db",
        "sqlite:///:memory:",
        "sqlite:///agent.db?mode=ro",
        "sqlite:///agent.db?timeout=0",
        "sqlite:///agent.db?timeout=nan",
        "redis://:hunter2@127.0.0.1?durability=off",
        "redis://:hunter2@127.0.0.1/zero",
        *(
            f"{scheme}://{rest}"
            for scheme in ("postgresql", "redis")
            for rest in (
                "user:hunter2@127.0.0.1:port/0",
                "user:hunter2@127.0.0.1/0?colour=red",
                "user:hunter2/0",
                "user:a@hunter2@127.0.0.1/0",
                "user:1/hunter2@127.0.0.1/0",
                "user:1#hunter2@127.0.0.1/0",
                "user:1?hunter2@127.0.0.1/0",
                "user:1?a=hunter2@127.0.0.1/0",
            )
        ),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="URL") as raised:
        open_store(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("memory://", "MemoryStore"),
        (" SQLite:///agent.db\r\n", "SQLiteStore"),
        ("postgres://user:p%40ss@127.0.0.1/db?sslmode=require&timeout=3", "PostgresStore"),
        ("postgresql+psycopg:///db?host=/a/folder&user=ana@shop", "PostgresStore"),
        ("rediss://127.0.0.1?ssl_ca_certs=ca.pem&prefix=shop", "RedisStore"),
    ],
)
def test_opening_touches_nothing(url, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert type(open_store(url)).__name__ == kind
    assert list(tmp_path.iterdir()) == []


async def test_a_relative_path_is_fixed_when_the_store_is_opened(tmp_path, monkeypatch, opened):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    store = opened("sqlite:///退款 store.db")
    monkeypatch.chdir(tmp_path / "elsewhere")
    await store.commit(put("a"))
    assert (tmp_path / "退款 store.db").exists()


@pytest.mark.parametrize(("driver", "extra"), [("psycopg", "postgres"), ("redis", "redis")])
def test_a_missing_driver_names_its_extra(driver, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(ConfigError, match=rf"pip install 'controlled-agent-runtime\[{extra}\]'"):
        open_store(f"{extra}://127.0.0.1/0")


def test_the_memory_store_loads_no_driver():
    script = """
import sys
from agent_runtime.stores.urls import open_store
open_store("memory://")
assert not {"sqlalchemy", "psycopg", "redis", "sqlite3"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
