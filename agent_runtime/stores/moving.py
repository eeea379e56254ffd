"""Moving a SQLite store to PostgreSQL, whole.

The file cannot be used afterwards. Two live copies could each run the same waiting plan.
"""

import asyncio
import sqlite3
from contextlib import closing

from agent_runtime.core.errors import ConfigError, StoreError
from agent_runtime.core.values import digest
from agent_runtime.stores.base import Store
from agent_runtime.stores.formats import check_format
from agent_runtime.stores.sqlite import SQLiteStore
from agent_runtime.stores.sqlite_sql import FENCE, MOVED, SQL, fences
from agent_runtime.stores.tables import journal, records
from agent_runtime.stores.urls import open_store

_FENCE = f"""
    CREATE TRIGGER IF NOT EXISTS {{name}} BEFORE {{change}} ON {records.name}
    BEGIN SELECT RAISE(ABORT, '{MOVED}'); END
"""


async def move_store(source: Store, url: str) -> int:
    """Returns how many records were moved. If it fails, it can be run again with this URL."""
    target = open_store(url)
    conninfo: str | None = getattr(target, "conninfo", None)
    if not isinstance(source, SQLiteStore) or conninfo is None:
        raise ConfigError("Only a SQLite store can be moved, and only to a postgresql:// URL.")
    await source.close()
    await target.read(["format"])  # Checks its format, or creates its tables.
    await target.close()
    return await asyncio.to_thread(_move, source, conninfo)


def _move(source: SQLiteStore, conninfo: str) -> int:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    # The fence's name says where the store went, so that it can go nowhere else.
    given = conninfo_to_dict(conninfo)
    place = (str(given.get(part, "")) for part in ("host", "port", "dbname", "options"))
    fence = f"{FENCE}{digest(*place)}_"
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
            check_format(old.execute(SQL.format).fetchone()[0])
            if not all(name.startswith(fence) for name in fences(old)):
                raise ConfigError("This store has moved to another URL already. Use that one.")
            for change in ("INSERT", "UPDATE", "DELETE"):
                old.execute(_FENCE.format(name=fence + change, change=change))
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
