"""Moving a SQLite store to PostgreSQL, whole.

The file takes no more commits afterwards. Two live copies could each run the same waiting plan.
"""

import asyncio
import sqlite3
from contextlib import closing

from agent_runtime.core.errors import ConfigError, StoreError
from agent_runtime.stores.base import Store
from agent_runtime.stores.sqlite import SQLiteStore
from agent_runtime.stores.tables import journal, records
from agent_runtime.stores.urls import open_store

_FENCE = f"""
    CREATE TRIGGER IF NOT EXISTS agent_runtime_moved_{{0}} BEFORE {{0}} ON {records.name}
    BEGIN SELECT RAISE(ABORT, 'this store has moved to PostgreSQL, so give the agent that URL'); END
"""


async def move_store(source: Store, url: str) -> int:
    """Returns how many records were moved. If it fails, it can be run again."""
    target = open_store(url)
    conninfo: str | None = getattr(target, "conninfo", None)
    if not isinstance(source, SQLiteStore) or conninfo is None:
        raise ConfigError("Only a SQLite store can be moved, and only to a postgresql:// URL.")
    for store in (source, target):
        await store.read(["format"])  # Checks each one's format, and creates the new tables.
        await store.close()
    return await asyncio.to_thread(_move, source, conninfo)


def _move(source: SQLiteStore, conninfo: str) -> int:
    import psycopg

    try:
        with (
            psycopg.connect(conninfo) as new,
            closing(sqlite3.connect(source.path, timeout=30, isolation_level=None)) as old,
        ):
            new.execute(f"SET LOCAL synchronous_commit = on; LOCK TABLE {records.name}")
            if new.execute(f"SELECT 1 FROM {records.name} LIMIT 1").fetchone():
                raise ConfigError("That PostgreSQL store is in use already. Name an empty one.")
            old.execute("PRAGMA synchronous = FULL")
            old.execute("BEGIN IMMEDIATE")
            for change in ("INSERT", "DELETE"):  # Every write is an insert, or an upsert.
                old.execute(_FENCE.format(change))
            for table in (journal, records):
                columns = ", ".join(table.c.keys())
                with new.cursor().copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
                    for row in old.execute(f"SELECT {columns} FROM {table.name}"):
                        copy.write_row(row)
            moved: int = old.execute(f"SELECT count(*) FROM {records.name}").fetchone()[0]
            old.commit()  # The fence first: a crash here leaves no store live, and never two.
    except (sqlite3.Error, psycopg.Error) as error:
        reason = str(error).partition("\n")[0]
        raise StoreError(f"The move failed, and can be run again: {reason}.") from None
    return moved
