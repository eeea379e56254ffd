"""Database servers on loopback, started by the tests and benchmarks that need them.

    with Postgres() as server:
        store = open_store(server.fresh_url())

Both servers sync to disk as in production. Where their programs are missing the fixtures skip,
or fail if REQUIRE_SERVERS=1.
"""

import contextlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


class MissingProgram(Exception):
    pass


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """One server process with its own temporary folder and port, which outlast a restart."""

    stop_signal = signal.SIGTERM
    user = None

    def __init__(self, parent=None):
        self.folder = Path(tempfile.mkdtemp(prefix="agent-runtime-", dir=parent))
        self.port = free_port()
        self.process = None
        self.numbers = itertools.count(1)
        if self.user:
            shutil.chown(self.folder, self.user)

    def start(self):
        if self.process:
            return self
        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, user=self.user, stdout=output, stderr=output
            )
        deadline = time.monotonic() + 60
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"The server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.01)
        return self

    def stop(self, kill=False):
        """Shut down cleanly, or with `kill` as in a crash. The data stays."""
        if self.process:
            self.process.send_signal(self.crash_signal if kill else self.stop_signal)
            self.process.wait()
            self.process = None

    def restart(self, kill=False):
        self.stop(kill)
        self.start()

    def remove(self):
        self.stop(kill=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.remove()
            raise

    def __exit__(self, *_):
        self.remove()


class Postgres(Server):
    stop_signal = signal.SIGINT
    # Every process ends at once with no checkpoint, and the next start recovers from the log.
    # SIGKILL would reach only the parent and leave its children holding the data.
    crash_signal = signal.SIGQUIT

    def __init__(self, *settings, parent=None):
        """`settings` are like "synchronous_commit=off"."""
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        initdb = debian[-1] if debian else shutil.which("initdb")
        if not initdb:
            raise MissingProgram("PostgreSQL is not installed: apt-get install postgresql")
        self.programs = Path(initdb).resolve().parent
        self.settings = settings
        self.user = "postgres" if os.geteuid() == 0 else None
        super().__init__(parent)

    def command(self):
        if not (self.folder / "data").exists():
            options = ["-Ddata", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync"]
            subprocess.run(
                [self.programs / "initdb", *options],
                cwd=self.folder,
                user=self.user,
                check=True,
                stdout=subprocess.DEVNULL,
            )
        settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", *self.settings]
        options = [f"--{setting}" for setting in [f"port={self.port}", *settings]]
        return [self.programs / "postgres", "-Ddata", *options]

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url(), autocommit=True, prepare_threshold=None)

    def answers(self):
        import psycopg

        with contextlib.suppress(psycopg.OperationalError), self.connect():
            return True
        return False

    def fresh_url(self):
        """An empty schema, which is made far sooner than a database."""
        name = f"store_{os.getpid()}_{next(self.numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def fresh_database_url(self):
        """An empty database, for a client that cannot take `options` in its URL."""
        name = f"store_{os.getpid()}_{next(self.numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Redis(Server):
    crash_signal = signal.SIGKILL

    def __init__(self, *settings, parent=None):
        """`settings` are like "appendfsync everysec"."""
        if not shutil.which("redis-server"):
            raise MissingProgram("Redis is not installed: apt-get install redis-server")
        self.settings = settings
        super().__init__(parent)

    def command(self):
        durable = ["appendonly yes", "appendfsync always", "maxmemory-policy noeviction", 'save ""']
        lines = ["bind 127.0.0.1", f"port {self.port}", *durable, *self.settings]
        (self.folder / "redis.conf").write_text("\n".join(lines))
        return ["redis-server", self.folder / "redis.conf"]

    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def connect(self):
        import redis

        return redis.Redis.from_url(self.url(), decode_responses=True)

    def answers(self):
        import redis

        with contextlib.suppress(redis.ConnectionError), self.connect() as client:
            return client.ping()
        return False

    def fresh_url(self):
        return f"{self.url()}?prefix=store_{os.getpid()}_{next(self.numbers)}"


def installed(kind, *settings, **options):
    """A server of this kind, not yet started. Without its programs the test skips or fails."""
    try:
        return kind(*settings, **options)
    except MissingProgram as missing:
        give_up = pytest.fail if os.environ.get("REQUIRE_SERVERS") == "1" else pytest.skip
        give_up(str(missing))


@pytest.fixture(scope="session")
def postgres():
    # Stores that tests leave open keep their connections until they are collected.
    # The table of locks grows with both settings, and is kept at its usual size.
    with installed(Postgres, "max_connections=300", "max_locks_per_transaction=22") as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with installed(Redis) as server:
        yield server


def empty_store_url(request):
    if request.param == "memory":
        return "memory://"
    if request.param == "sqlite":
        return f"sqlite:///{request.getfixturevalue('tmp_path')}/store.db"
    fixture = {"postgresql": "postgres", "redis": "redis_server"}[request.param]
    return request.getfixturevalue(fixture).start().fresh_url()


@pytest.fixture(params=["memory", "sqlite", "postgresql", "redis"])
def store_url(request):
    return empty_store_url(request)


@pytest.fixture(params=["sqlite", "postgresql", "redis"])
def durable_url(request):
    return empty_store_url(request)
