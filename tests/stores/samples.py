"""Short ways to write the commits that these tests send."""

import time

from agent_runtime.stores.base import Commit, Row, Write


def row(seq, payload="secret"):
    return Row(seq, f'{{"seq":{seq}}}', payload, f"hash{seq}")


def put(key, expect=0, body="{}", **lists):
    """One write, and the row that goes with its new version in the journal of the same name."""
    return Commit(key, [Write(key, expect, body, lists)], [row(expect + 1)])


async def count_up(store, times, keys=("a", "b")):
    """Add one to every key together, `times` times, starting again on each conflict."""
    while times:
        found = await store.read(keys)
        [count] = {int(record.body) if record else 0 for record in found}
        writes = [Write(key, count, str(count + 1)) for key in keys]
        times -= await store.commit(Commit("counts", writes, [row(count + 1)]))


async def counted(store):
    [a, b] = await store.read(["a", "b"])
    assert a == b
    assert [row.seq for row in await store.rows("counts", 0, 10_000)] == [*range(1, a.version + 1)]
    return int(a.body)


def eventually(holds):
    deadline = time.monotonic() + 20
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)
