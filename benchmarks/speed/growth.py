"""What must stay flat: a long conversation, a store with many cases, a worker's memory."""

import asyncio
import resource
import sqlite3
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from multiprocessing import get_context
from pathlib import Path

from agent_runtime.testing.backtest import backtest
from benchmarks.speed.ours import Ours
from benchmarks.speed.race import rates
from benchmarks.speed.workload import LINES, Shop, converse


def peak_mb():
    """Of this process. Linux's `ru_maxrss` would include the parent's from before the exec."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def _run(work, *args):
    return asyncio.run(work(*args))


def alone(work, *args):
    """In a fresh process, so that its memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(_run, work, *args).result()


def path_of(url):
    return Path(url.removeprefix("sqlite:///"))


async def _crowd(name, url, size):
    if name == "ours":
        runtime = Ours(Shop(latency=0.2), url)
    else:
        from benchmarks.speed.peers import Burr

        runtime = Burr(Shop(latency=0.2), url, asynchronous=True)
    await runtime.open()
    await converse(runtime, 1)
    started = time.perf_counter()
    await converse(runtime, size, at_once=size)
    seconds = time.perf_counter() - started
    await runtime.close()
    return seconds, peak_mb()


async def crowd(places, scale):
    found = {}
    for kind in ("sqlite", "postgresql"):
        runs = {"ours": [], "Burr": []}
        for name in [*runs] * 3:
            runs[name].append(alone(_crowd, name, places.fresh(kind), 1_000 // scale))
        (ours, megabytes), (burr, _) = (sorted(each)[1] for each in runs.values())
        found |= {
            f"{kind}: our seconds": ours,
            f"{kind}: Burr's seconds": burr,
            f"{kind}: our share of Burr's time": ours / burr,
            f"{kind}: our peak MB": megabytes,
        }
    return found


async def long_conversation(places, scale):
    url, turns = places.fresh("sqlite"), 10_000 // scale
    runtime = Ours(Shop(), url)

    async def chat(conversation, numbers):
        started = time.perf_counter()
        for number in numbers:
            await runtime.say(
                conversation, f"Thanks. And what about question {number}?", f"m{number}"
            )
        return time.perf_counter() - started

    await chat("long", range(turns))
    await runtime.close()
    stored = path_of(url).stat().st_size
    await chat("short", range(200))
    early = late = 0
    for start in range(0, 140, 7):  # Whole cycles of the history's window, turn about.
        early += await chat("short", range(200 + start, 207 + start))
        late += await chat("long", range(turns + start, turns + start + 7))
    await runtime.close()
    return {f"turn {turns:,} against turn 200": late / early, "bytes stored a turn": stored / turns}


def _multiply(path, copies):
    """Copy the finished conversation `seed`, its case and its last link, under other keys."""
    numbers = f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies})"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("PRAGMA cache_size = -1000000")
        db.execute(
            f"""INSERT INTO agent_runtime_records {numbers}
            SELECT substr(key, 1, instr(key, ':')) || lower(hex(randomblob(10))), version, due,
                inbox, recent - i, list || i, score, body
            FROM n, (SELECT * FROM agent_runtime_records
                WHERE key = 'conversation:seed' OR (key LIKE 'case:%' AND body LIKE '%"seed"%')
                LIMIT 2)"""
        )
        db.execute(
            f"""INSERT INTO agent_runtime_journal {numbers}
            SELECT 'copy' || i, seq, envelope, payload, hash FROM n,
                (SELECT * FROM agent_runtime_journal WHERE journal = 'seed'
                ORDER BY seq DESC LIMIT 1)"""
        )


async def many_cases(places, scale):
    works, runtimes = {}, []
    for size in (1_000, 1_000_000 // scale):
        url = places.fresh("sqlite")
        runtime = Ours(Shop(), url)
        for number, line in enumerate(LINES):
            await runtime.say("seed", line.format(order="seed"), f"m{number}")
        for number in range(20):
            await runtime.say(f"waiting{number}", "person", "m")
        await runtime.close()
        _multiply(path_of(url), size)
        agent = runtime.agent

        async def sweep(times, agent=agent):
            """Each finds one plan that has expired."""
            later = agent.replace(clock=lambda: datetime.now(UTC) + timedelta(days=2))
            for _ in range(times):
                chat = f"expiring{time.perf_counter_ns()}"
                for line in LINES[:2]:
                    await agent.step(chat, line.format(order=chat), user=chat)
                if await later.sweep() != 1:
                    raise AssertionError("The sweep did not find the expired plan")

        works["a conversation", len(runtimes)] = lambda n, r=runtime: converse(r, n)
        works["a plan, expired by the sweep", len(runtimes)] = sweep
        works["an idle sweep", len(runtimes)] = lambda n, a=agent: repeat(a.sweep, n)
        works["the inbox", len(runtimes)] = lambda n, a=agent: repeat(a.inbox, n)
        runtimes.append(runtime)
    found = await rates(works)
    for runtime in runtimes:
        await runtime.close()
    path_of(url).unlink()
    return {f"{name}, against 1,000": found[name, 0] / found[name, 1] for name, _ in found}


async def repeat(call, times):
    for _ in range(times):
        await call()


async def _work_long(url, conversations):
    runtime = Ours(Shop(), url)
    peaks = []
    for _ in range(10):  # In parts, or the shop's count of payments would be what grows.
        await converse(runtime, conversations // 10, at_once=64)
        peaks.append(peak_mb())
    await runtime.close()
    return peaks[0], peaks[-1]


async def _read_all(url):
    agent = Ours(Shop(), url).agent
    await agent.sweep()
    before, started = peak_mb(), time.perf_counter()
    await backtest(agent, agent.policy)
    backtested, entries, after = time.perf_counter(), 0, None
    while page := await agent.conversations(limit=500, after=after):
        for each in page:
            result = await agent.audit(each.conversation)
            if not result.ok:
                raise AssertionError(result.problem)
            entries += result.entries
        after = page[-1].cursor
    await agent.close()
    return {
        "entries": entries,
        "backtest, seconds": backtested - started,
        "verifying every chain, seconds": time.perf_counter() - backtested,
        "MB that those two add": peak_mb() - before,
    }


async def million_entries(places, scale):
    url, conversations = places.fresh("sqlite"), 50_000 // scale
    early, late = alone(_work_long, url, conversations)
    return {
        f"a worker's peak MB after {conversations // 10:,} conversations": early,
        f"a worker's peak MB after {conversations:,}": late,
        "bytes stored a refund conversation": path_of(url).stat().st_size / conversations,
    } | alone(_read_all, url)
