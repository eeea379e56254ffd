"""Conversations a second on each store, the contestants taking turns to share the noise."""

import gc
import statistics
import time
from itertools import count

from benchmarks.speed.ours import Ours
from benchmarks.speed.workload import Shop, converse

ROUNDS = 7
SECONDS = 0.4


class Places:
    """Hands out an empty store of each kind."""

    def __init__(self, folder, postgres=None, redis=None):
        self.folder, self.postgres, self.redis, self.files = folder, postgres, redis, count()

    def fresh(self, kind):
        if kind == "sqlite":
            return f"sqlite:///{self.folder}/{next(self.files)}.db"
        if kind == "postgresql":
            return self.postgres.fresh_database_url()
        return self.redis.fresh_url() if kind == "redis" else "memory://"


async def rates(contestants, least=1):
    """The median rate of each `work(n)`, over rounds that each take about the same time."""

    async def rate(work, size):
        gc.collect()
        gc.freeze()  # Or each would pay for scanning what the others have stored.
        started = time.perf_counter()
        await work(size)
        return size / (time.perf_counter() - started)

    sizes = {}
    for name, work in contestants.items():
        await work(least)
        sizes[name] = max(int(await rate(work, max(least, 10)) * SECONDS), least)
    seen = {name: [] for name in contestants}
    for _ in range(ROUNDS):
        for name, work in contestants.items():
            seen[name].append(await rate(work, sizes[name]))
    return {name: statistics.median(each) for name, each in seen.items()}


async def race(places, kind, at_once):
    from benchmarks.speed.peers import Burr, LangGraph

    runtimes = {
        "ours": Ours(Shop(), places.fresh(kind)),
        "Burr sync": Burr(Shop(), places.fresh(kind)),
        "Burr async": Burr(Shop(), places.fresh(kind), asynchronous=True),
        "LangGraph": LangGraph(Shop(), places.fresh(kind)),
    }
    if kind == "postgresql":
        runtimes["ours on Redis"] = Ours(Shop(), places.fresh("redis"))
    for runtime in runtimes.values():
        await runtime.open()
    try:
        works = {name: lambda n, r=r: converse(r, n, at_once) for name, r in runtimes.items()}
        found = await rates(works, least=at_once)
    finally:
        for runtime in runtimes.values():
            await runtime.close()
    return found | {"Burr": max(found["Burr sync"], found["Burr async"])}
