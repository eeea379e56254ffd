"""What the SQLite store says to a connection. Which thread says it, and when, is the store's."""

import contextlib
import sqlite3
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from agent_runtime.core.errors import StoreError
from agent_runtime.stores.base import Commit, Stored, Write
from agent_runtime.stores.formats import check_format
from agent_runtime.stores.lists import SHARED
from agent_runtime.stores.tables import Statements, formats, journal, parameter, places, records


def _insert(*given: str) -> sqlite.Insert:
    """The columns that are not given become null."""
    values = {name: parameter(number) for number, name in enumerate(("key", "body", *given), 1)}
    return sqlite.insert(records).values(version=1, **values)


def _upsert(*given: str) -> sqlite.Insert:
    insert = _insert(*given)
    changes = {column.name: column for column in list(insert.excluded)[2:]}
    return insert.on_conflict_do_update(
        index_elements=["key"], set_={"version": records.c.version + 1, **changes}
    )


SQL = Statements(sqlite.dialect())
_by_key, _by_journal = records.c.key == parameter(1), journal.c.journal == parameter(1)
READ = SQL.text(sa.select(records.c.version, records.c.body).where(_by_key))
READ_TWO = " UNION ALL ".join(
    f"SELECT {place}, version, body FROM {records.name} WHERE key = ?" for place in (0, 1)
)
VERSION = SQL.text(sa.select(records.c.version).where(_by_key))
PUT_UNLISTED = SQL.text(_upsert())
PUT = SQL.text(_upsert(*SHARED, "list", "score"))
ADD = SQL.text(_insert(*SHARED, "list", "score").on_conflict_do_nothing())
# Setting a column rewrites its index, even to the same value. A record's own list seldom changes.
REPLACE = SQL.text(
    records.update()
    .where(_by_key, records.c.version == parameter(8))
    .where(records.c.list.is_(parameter(6)), records.c.score.is_(parameter(7)))
    .values(version=records.c.version + 1, body=parameter(2))
    .values({name: parameter(number) for number, name in enumerate(SHARED, 3)})
)
DELETE = SQL.text(records.delete().where(_by_key))
APPEND = SQL.text(journal.insert().values({c: parameter(n) for n, c in enumerate(journal.c, 1)}))
REMOVE = {
    "payloads": SQL.text(journal.update().where(_by_journal).values(payload=sa.null())),
    "rows": SQL.text(journal.delete().where(_by_journal)),
}
FENCE = "agent_runtime_moved_"
MOVED = "this store has moved to PostgreSQL, so give the agent that URL"


def prepare(db: sqlite3.Connection) -> None:
    def is_empty() -> bool:
        return not select("SELECT 1 FROM sqlite_master WHERE name = ?", [formats.name], db)

    db.execute("PRAGMA page_size = 2048")  # A commit logs some ten pages, for a few rows.
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the drive's cache.
    db.execute("PRAGMA secure_delete = ON")  # Erased text must not linger in free pages.
    db.execute("PRAGMA wal_autocheckpoint = 6000")  # 12 MB. Most pages in the log are repeats.
    if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise StoreError("This file system cannot hold a SQLite log. Use a local disk.")
    if is_empty():
        db.execute("BEGIN IMMEDIATE")
        if is_empty():
            for statement in SQL.create:
                db.execute(statement)
        db.commit()
    check_format(db.execute(SQL.format).fetchone()[0])
    if fences(db):
        raise StoreError(f"Nothing was done: {MOVED}.")


def fences(db: sqlite3.Connection) -> list[str]:
    """The names of the triggers that a move has left."""
    named = select("SELECT name FROM sqlite_master WHERE name GLOB ?", [f"{FENCE}*"], db)
    return [name for (name,) in named]


def select(statement: str, values: Sequence[object], db: sqlite3.Connection) -> list[Any]:
    return db.execute(statement, values).fetchall()


def read(keys: Sequence[str], db: sqlite3.Connection) -> list[Stored | None]:
    if len(keys) == 2:  # The usual read. One statement is a snapshot without a transaction.
        pair: list[Stored | None] = [None, None]
        for place, version, body in db.execute(READ_TWO, keys):
            pair[place] = Stored(version, body)
        return pair
    if len(keys) > 1:
        db.execute("BEGIN")
    try:
        found = [db.execute(READ, (key,)).fetchone() for key in keys]
    finally:
        db.rollback()
    return [row and Stored(*row) for row in found]


def begin(db: sqlite3.Connection, commits: list[Commit]) -> list[bool]:
    db.execute("BEGIN IMMEDIATE")
    try:
        return [_apply(db, commit) for commit in commits]
    except BaseException:
        db.rollback()
        raise


def end(db: sqlite3.Connection) -> None:
    try:
        db.execute("COMMIT")  # `commit()` would parse it anew each time.
    except BaseException:
        db.rollback()
        raise


def transact(commits: list[Commit], db: sqlite3.Connection) -> list[bool]:
    applied = begin(db, commits)
    end(db)
    if any(commit.remove for commit in commits):
        _empty_log(db)
    return applied


def _empty_log(db: sqlite3.Connection) -> None:
    """Removed text stays in the file and its log until a checkpoint. Readers can put that off."""
    with contextlib.suppress(sqlite3.Error):  # The commit stands, whatever happens here.
        db.execute("PRAGMA busy_timeout = 250")
        try:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            db.execute("PRAGMA busy_timeout = 0")


def _apply(db: sqlite3.Connection, commit: Commit) -> bool:
    first, *others = commit.writes
    for write in others:
        if not _holds(db, write):
            return False
    written = _write_at_once(db, first)
    if not (written or _holds(db, first)):
        return False
    for write in others if written else commit.writes:
        if write.body is None:
            db.execute(DELETE, (write.key,))
        elif write.lists:
            db.execute(PUT, (write.key, write.body, *places(write.lists)))
        else:
            db.execute(PUT_UNLISTED, (write.key, write.body))
    if commit.remove:
        db.execute(REMOVE[commit.remove], (commit.journal,))
    for row in commit.rows:
        db.execute(APPEND, (commit.journal, row.seq, row.envelope, row.payload, row.hash))
    return True


def _holds(db: sqlite3.Connection, write: Write) -> bool:
    if write.expect is None:
        return True
    version: int = (db.execute(VERSION, (write.key,)).fetchone() or (0,))[0]
    return version == write.expect


def _write_at_once(db: sqlite3.Connection, write: Write) -> bool:
    """Check and write in one statement, where that can be done. False has changed nothing."""
    if write.expect is None or write.body is None:
        return False
    values = write.key, write.body, *places(write.lists)
    found = (
        db.execute(REPLACE, (*values, write.expect)) if write.expect else db.execute(ADD, values)
    )
    return found.rowcount == 1
