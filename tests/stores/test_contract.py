"""What every store promises. A store of your own should pass this file."""

import asyncio
import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from agent_runtime.core.errors import StoreError
from agent_runtime.stores.base import DUE, INBOX, NEVER, RECENT, Commit, Listed, Row, Stored, Write
from agent_runtime.stores.urls import open_store
from tests.stores.samples import count_up, counted, put, row

AWKWARD = ["", " ", "NULL", 'a"b', "a\\", "{a,b}", "'; --", "%s $1 ?", "a\n\t\x01", "é", "Z", "z"]
AWKWARD += ["\uffff", "😀", "退款", "1", "01", "1.0"]


async def test_an_empty_store_holds_nothing(store):
    assert await store.read(["a", "b"]) == [None, None]
    assert await store.read([]) == []
    assert await store.rows("a", 0, 10) == []
    assert await store.scan(DUE, limit=10) == await store.scan("other", limit=10) == []


async def test_one_stale_version_applies_nothing(store):
    assert await store.commit(put("a", due=1.0))
    writes = [Write("new", 0, "x", {INBOX: 1.0}), Write("any", None, "x"), Write("a", 2, None)]
    assert await store.commit(Commit("a", writes, [row(2)], remove="rows")) is False
    assert await store.read(["new", "any", "a", "a"]) == [None, None, *[Stored(1, "{}")] * 2]
    assert await store.rows("a", 0, 10) == [row(1)]
    assert await store.scan(INBOX, limit=10) == []
    assert await store.scan(DUE, limit=10) == [Listed(1.0, "a", "{}")]


async def test_a_commit_sent_twice_applies_once(store):
    commit = Commit("a", [Write("a", 0, "x"), Write("b", None, "x")], [row(1)])
    assert await asyncio.gather(store.commit(commit), store.commit(commit)) == [True, False]
    assert await store.commit(commit) is False
    assert await store.read(["a", "b"]) == [Stored(1, "x")] * 2
    assert await store.rows("a", 0, 10) == [row(1)]


async def test_any_text_is_a_key_and_keys_sort_as_utf8(store):
    longest = ["".join(map(chr, random.Random(n).sample(range(2**16, 2**20), 600))) for n in (1, 2)]
    keys = [*AWKWARD, *longest]
    for name in [*AWKWARD[:6], longest[0][:60], longest[0], longest[0][:-1]]:
        writes = [Write(key, None, key, {name: 0.0, DUE: NEVER}) for key in keys]
        assert await store.commit(Commit(name, writes, [Row(1, name, name, name)]))
        assert [found.body for found in await store.read(keys)] == keys
        assert await store.rows(name, 0, 5) == [Row(1, name, name, name)]
        assert [found.key for found in await store.scan(name, limit=99)] == sorted(
            keys, key=str.encode
        )
    assert await store.scan(longest[0], limit=99) == []


async def test_scores_come_back_exactly(store):
    scores = [-1e9, -0.1, 0.0, 5e-324, 0.1 + 0.2, 1798883752.123456, 1798883752.1234562, NEVER]
    writes = [Write(str(-n), 0, "", {DUE: s, "own": s}) for n, s in enumerate(scores)]
    assert await store.commit(Commit("j", writes))
    for name in (DUE, "own"):
        assert [found.score for found in await store.scan(name, limit=99)] == scores
        assert len(await store.scan(name, limit=99, until=scores[5])) == 6


async def test_megabytes_come_back_unchanged(store):
    body = json.dumps({"text": '退款 "\\\0\n' * 150_000}, ensure_ascii=False)
    assert await store.commit(Commit("a", [Write("a", 0, body)], [row(1, body)]))
    assert await store.read(["a"]) == [Stored(1, body)]
    assert await store.rows("a", 0, 1) == [row(1, body)]


async def test_one_commit_can_hold_more_writes_than_a_server_has_locks(store):
    keys = [str(n) for n in range(30_000)]
    assert await store.commit(Commit("j", [Write(key, None, "") for key in keys]))
    assert await store.read(keys[::100]) == [Stored(1, "")] * 300


@pytest.mark.parametrize("reverse", [False, True])
async def test_paging_through_equal_scores_meets_each_record_once(store, reverse):
    keys = [f"{n:03}" for n in range(200)]
    await store.commit(Commit("j", [Write(key, 0, "", {INBOX: 0.0}) for key in keys]))
    seen, after = [], None
    while page := await store.scan(INBOX, limit=17, after=after, reverse=reverse):
        seen += [found.key for found in page]
        after = page[-1].score, page[-1].key
    assert seen == sorted(keys, reverse=reverse)


async def test_a_conflict_or_a_bad_commit_fails_alone(store):
    await store.commit(put("taken"))
    repeated_row = Commit("taken", [Write("bad", 0, "x")], [row(1)])
    two_lists = put("bad", one=1.0, other=1.0)
    commits = [put("a"), put("taken"), repeated_row, put("b"), two_lists, put("c")]
    answers = await asyncio.gather(*map(store.commit, commits), return_exceptions=True)
    kinds = [answer if isinstance(answer, bool) else type(answer) for answer in answers]
    assert kinds == [True, False, StoreError, True, StoreError, True]
    assert "secret" not in str(answers)
    assert await store.read(["a", "b", "c", "bad"]) == [*[Stored(1, "{}")] * 3, None]


async def test_callers_at_once_each_get_their_own_answer(store):
    async def converse(key):
        assert await store.commit(put(key, body=key, **{key: 1.0}))
        found = store.read([key]), store.rows(key, 0, 9), store.scan(key, limit=9)
        return await asyncio.gather(*found)

    keys = [f"k{n}" for n in range(150)]
    assert await asyncio.gather(*map(converse, keys)) == [
        [[Stored(1, key)], [row(1)], [Listed(1.0, key, key)]] for key in keys
    ]


async def test_a_cancelled_caller_harms_nobody(store):
    for steps in range(12):
        mine, theirs = f"mine{steps}", f"theirs{steps}"
        doomed = [
            asyncio.create_task(call) for call in (store.commit(put(mine)), store.read(["x"]))
        ]
        other = asyncio.create_task(store.commit(put(theirs)))
        for _ in range(steps):
            await asyncio.sleep(0)
        for task in doomed:
            task.cancel()
        assert await other
        await store.commit(put(mine))
        assert await store.read([mine, theirs]) == [Stored(1, "{}")] * 2
        assert await store.rows(mine, 0, 9) == [row(1)]


def test_a_loop_that_ends_in_mid_call_harms_no_later_loop(store_url):
    store = open_store(store_url)

    async def abandon(steps):
        await store.commit(put(f"warm{steps}"))
        task = asyncio.create_task(store.commit(put(f"k{steps}")))
        for _ in range(steps):
            await asyncio.sleep(0)
        return task

    async def finish(key):
        await store.commit(put(key))
        return await store.read([key]), await store.rows(key, 0, 9)

    for steps in range(5):
        asyncio.run(abandon(steps))
        assert asyncio.run(finish(f"k{steps}")) == ([Stored(1, "{}")], [row(1)])


def test_threads_with_their_own_loops_lose_no_update(store_url):
    store = open_store(store_url)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(count_up(store, 10)), range(4)))
    assert asyncio.run(counted(store)) == 40


async def test_a_closed_store_opens_again_and_closing_spares_calls_under_way(store):
    await store.close()
    assert await store.commit(put("a"))
    under_way = asyncio.create_task(store.commit(put("b")))
    for _ in range(2):
        await asyncio.sleep(0)
    await store.close()
    assert await under_way
    assert await store.read(["a", "b"]) == [Stored(1, "{}")] * 2


class Model:
    """The contract in its plainest form."""

    def __init__(self):
        self.records, self.rows = {}, []

    def version(self, key):
        return self.records.get(key, [0])[0]

    def commit(self, commit):
        if any(w.expect not in (None, self.version(w.key)) for w in commit.writes):
            return False
        for key, _, body, lists in map(astuple, commit.writes):
            self.records[key] = (self.version(key) + 1, body, lists)
            if body is None:
                del self.records[key]
        if commit.remove:
            self.rows = [replace(r, payload=None) for r in self.rows if commit.remove != "rows"]
        self.rows += commit.rows
        return True

    def scan(self, name, limit, after, until, reverse):
        found = [(on[name], key, body) for key, (_, body, on) in self.records.items() if name in on]
        if after is not None:
            found = [f for f in found if (f[:2] < after if reverse else f[:2] > after)]
        if until is not None:
            found = [f for f in found if (f[0] >= until if reverse else f[0] <= until)]
        return [Listed(*each) for each in sorted(found, reverse=reverse)[:limit]]


KEYS, LISTS = ["a", "ab", "B", "é"], [DUE, INBOX, RECENT, "x", "y"]
keys, scores = st.sampled_from(KEYS), st.sampled_from([0.0, -1.5, 1798883752.123456, NEVER])
places = st.dictionaries(st.sampled_from(LISTS), scores).filter(lambda on: {"x", "y"} - set(on))
# A write's `expect` is drawn as its distance from the true version.
writes = st.tuples(st.sampled_from([0, 0, 0, None, 1]), st.sampled_from(["1", "", None]), places)
steps = st.tuples(
    st.dictionaries(keys, writes, min_size=1),
    st.lists(st.sampled_from(["p", "", None]), max_size=3),
    st.sampled_from([None, None, "payloads", "rows"]),
    st.fixed_dictionaries(
        {
            "limit": st.sampled_from([9, 2, 0]),
            "after": st.none() | st.tuples(scores, keys),
            "until": st.none() | scores,
            "reverse": st.booleans(),
        }
    ),
)


def test_a_store_agrees_with_a_plain_model(store_url):
    store, numbers = open_store(store_url), itertools.count(1)

    async def compare(script):
        model = Model()
        await store.commit(Commit("j", [Write(key, None, None) for key in KEYS], remove="rows"))
        for changes, payloads, remove, bounds in script:
            writes = [
                Write(key, None if off is None else model.version(key) + off, body, lists)
                for key, (off, body, lists) in changes.items()
            ]
            commit = Commit("j", writes, [row(next(numbers), p) for p in payloads], remove)
            assert await store.commit(commit) == model.commit(commit)
            assert await store.read(KEYS) == [
                Stored(*model.records[key][:2]) if key in model.records else None for key in KEYS
            ]
            assert await store.rows("j", 0, 99) == model.rows
            if model.rows:
                assert await store.rows("j", model.rows[0].seq, 2) == model.rows[1:3]
            for name in LISTS:
                assert await store.scan(name, **bounds) == model.scan(name, **bounds)

    with asyncio.Runner() as runner:

        @settings(max_examples=40)
        @given(st.lists(steps, min_size=3, max_size=8))
        def agree(script):
            runner.run(compare(script))

        agree()
