"""Durable stores under several processes, forks and exits."""

import asyncio
import gc
import os
import subprocess
import sys
import threading

import pytest

from agent_runtime.stores.base import Stored
from agent_runtime.stores.urls import open_store
from tests.stores.samples import counted, eventually, put

# A process of its own, because a test runner's threads make a fork unsafe.
FORKS = """
import asyncio, os, sys
from agent_runtime.stores.urls import open_store
from tests.stores.samples import count_up

store = open_store(sys.argv[1])

def race(workers):
    gate, opener = os.pipe()
    children = []
    for n in range(workers):
        if (child := os.fork()) == 0:
            os.close(opener)
            os.read(gate, 1)
            asyncio.run(count_up(store, 10, ("a", "b") if n % 2 else ("b", "a")))
            sys.exit()
        children.append(child)
    os.close(opener)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * workers

race(4)  # On an empty database.
asyncio.run(count_up(store, 1))
race(2)  # With the parent's connections open.
asyncio.run(count_up(store, 1))
"""

ORPHAN = """
import asyncio, os, sys
from agent_runtime.stores.urls import open_store
from tests.stores.samples import count_up

store = open_store(sys.argv[1])
asyncio.run(count_up(store, 1))
(used, tell_used), (closed, tell_closed) = os.pipe(), os.pipe()
if os.fork() == 0:
    store = open_store(sys.argv[1])
    asyncio.run(count_up(store, 1))
    os.write(tell_used, b".")
    os.read(closed, 1)
    asyncio.run(count_up(store, 1))
    os._exit(0)
os.read(used, 1)
asyncio.run(store.close())
os.write(tell_closed, b".")
os.wait()
"""


def run(script, url):
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    command = [sys.executable, "-c", script, url]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


async def test_workers_start_together_race_and_exit_without_closing(durable_url, opened):
    run(FORKS, durable_url)
    assert await counted(opened(durable_url)) == 62


async def test_a_forked_childs_commits_outlive_its_parents_connection(tmp_path, opened):
    url = f"sqlite:///{tmp_path}/store.db"
    run(ORPHAN, url)
    assert await counted(opened(url)) == 3


def test_finished_loops_and_dropped_stores_leave_no_connections(proxy):
    store = open_store(proxy.url)
    for version in range(10):
        assert asyncio.run(store.commit(put("a", version)))
    eventually(lambda: proxy.connections <= 1)
    del store
    eventually(lambda: proxy.connections == 0)


async def test_closing_releases_connections(proxy):
    store = open_store(proxy.url)
    await asyncio.gather(store.commit(put("a")), store.read(["a"]))
    assert proxy.connections
    await store.close()
    await asyncio.to_thread(eventually, lambda: proxy.connections == 0)


@pytest.mark.parametrize("closed", [True, False])
def test_a_closed_or_dropped_sqlite_store_leaves_no_thread(tmp_path, closed):
    before = set(threading.enumerate())
    store = open_store(f"sqlite:///{tmp_path}/store.db")
    assert asyncio.run(store.commit(put("a")))
    assert asyncio.run(store.read(["a"])) == [Stored(1, "{}")]
    [thread] = set(threading.enumerate()) - before
    if closed:
        asyncio.run(store.close())
    else:
        del store
        gc.collect()
    eventually(lambda: not thread.is_alive())
