"""The tables and queries that SQLite and PostgreSQL share, in SQLAlchemy Core.

Statements are compiled once and run on the driver. A record has a column for its score on each
shared list, and a partial index makes each list, so a record on none costs no index entry.
"""

from collections.abc import Mapping
from hashlib import sha256
from math import inf
from typing import Any

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from agent_runtime.stores.base import DUE, FORMAT, INBOX, RECENT
from agent_runtime.stores.lists import SHARED, own_list

# Compared as UTF-8 bytes, whatever the database's locale.
_Name = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

metadata = sa.MetaData()
formats = sa.Table("agent_runtime_format", metadata, sa.Column("format", sa.Integer))
records = sa.Table(
    "agent_runtime_records",
    metadata,
    sa.Column("key", _Name, primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False),
    *(sa.Column(name, sa.Double) for name in SHARED),
    sa.Column("list", _Name),
    sa.Column("score", sa.Double),
    sa.Column("body", sa.Text, nullable=False),
    implicit_returning=False,
)
journal = sa.Table(
    "agent_runtime_journal",
    metadata,
    sa.Column("journal", _Name, primary_key=True),
    sa.Column("seq", sa.BigInteger, primary_key=True),
    sa.Column("envelope", sa.Text, nullable=False),
    sa.Column("payload", sa.Text),
    sa.Column("hash", sa.Text, nullable=False),
    implicit_returning=False,
)


def _list_index(name: str, *more: str) -> sa.Index:
    on_list = records.c[name].is_not(None)
    columns = (records.c[column] for column in (name, *more, "key"))
    return sa.Index(
        f"agent_runtime_{name}", *columns, sqlite_where=on_list, postgresql_where=on_list
    )


_indexes = [*map(_list_index, SHARED), _list_index("list", "score")]


def parameter(number: int) -> sa.ColumnElement[Any]:
    return sa.literal_column(f"${number}")


def places(lists: Mapping[str, float]) -> tuple[float | str | None, ...]:
    """A record's columns from `due` to `score`."""
    if not lists:
        return None, None, None, None, None
    own = own_list(lists)
    listed = (None, None) if own is None else (_short(own), lists[own])
    return lists.get(DUE), lists.get(INBOX), lists.get(RECENT), *listed


def _short(name: str) -> str:
    # A PostgreSQL index entry holds 2,704 bytes, and a key may need 2,400 of them.
    return name if len(name) <= 60 else sha256(name.encode()).hexdigest()


class Statements:
    """The SQL text for one dialect."""

    def __init__(self, dialect: sa.Dialect) -> None:
        self._dialect = dialect
        self.create = [
            *(self.text(CreateTable(table)) for table in metadata.sorted_tables),
            *(self.text(CreateIndex(index)) for index in _indexes),
            self.text(formats.insert().values(format=FORMAT)),
        ]
        self.format = self.text(sa.select(sa.func.max(formats.c.format)))
        self.rows = self.text(
            sa.select(*list(journal.c)[1:])
            .where(journal.c.journal == parameter(1), journal.c.seq > parameter(2))
            .order_by(journal.c.seq)
            .limit(parameter(3))
        )
        self.scans = {
            (column, reverse): self.text(_scan(column, reverse))
            for column in (*SHARED, "score")
            for reverse in (False, True)
        }

    def text(self, statement: sa.ClauseElement) -> str:
        text = str(statement.compile(dialect=self._dialect, compile_kwargs={"literal_binds": True}))
        return text.replace("$", "?") if self._dialect.name == "sqlite" else text

    def scan(
        self,
        name: str,
        limit: int,
        after: tuple[float, str] | None,
        until: float | None,
        reverse: bool,
    ) -> tuple[str, tuple[float | str, ...]]:
        """The statement and the parameters for `Store.scan`."""
        first, last = (inf, -inf) if reverse else (-inf, inf)
        bounds = (*(after or (first, "")), last if until is None else until)
        if name in SHARED:
            return self.scans[name, reverse], (*bounds, limit)
        return self.scans["score", reverse], (*bounds, _short(name), limit)


def _scan(column: str, reverse: bool) -> sa.ClauseElement:
    score, key = records.c[column], records.c.key
    place, after = sa.tuple_(score, key), sa.tuple_(parameter(1), parameter(2))
    query = sa.select(score, key, records.c.body)
    if reverse:
        query = query.where(place < after, score >= parameter(3)).order_by(score.desc(), key.desc())
    else:
        query = query.where(place > after, score <= parameter(3)).order_by(score, key)
    if column in SHARED:
        return query.limit(parameter(4))
    return query.where(records.c.list == parameter(4)).limit(parameter(5))
