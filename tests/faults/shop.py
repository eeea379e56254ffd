"""The test shop with its ledger on disk, where it outlasts a process, and a tap on every await."""

import asyncio
import json
import re
from datetime import timedelta

from agent_runtime import Settings
from agent_runtime.stores.urls import open_store
from agent_runtime.testing import FunctionModel
from tests.world import World, propose, refund

QUICK = Settings(retry=timedelta(milliseconds=50))


class Lines:
    """A list in a file, which any number of processes append to."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def append(self, item):
        with self.path.open("a") as file:
            file.write(json.dumps(item) + "\n")

    def __iter__(self):
        return map(json.loads, self.path.read_text().splitlines())


class Tapped:
    """A real store that awaits `tap("before commit")`, `tap("after read")` and so on."""

    def __init__(self, store, tap):
        self.store, self.tap, self.close = store, tap, store.close

    def __getattr__(self, name):
        async def call(*args, **options):
            await self.tap(f"before {name}")
            result = await getattr(self.store, name)(*args, **options)
            await self.tap(f"after {name}")
            return result

        return call


class Pause:
    """A hook that holds its first `count` callers until `go` is set, and then raises `error`."""

    def __init__(self, count=1, error=None):
        self.left, self.error = count, error
        self.reached, self.go = asyncio.Event(), asyncio.Event()

    async def __call__(self, *_):
        if self.left:
            self.left -= 1
            if not self.left:
                self.reached.set()
            await self.go.wait()
            if self.error:
                raise self.error
        return "receipt"


async def until(condition):
    """Wait for work that goes on in the background."""
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.005)


class Shop(World):
    """The customer `name` has a conversation of that name, and three orders of $1,000.

    The model proposes what the message names ("Refund 4000 on ana-1"), so it has no state.
    Payments pass `before` and `after`, and reconciling looks for the key in the ledger.
    """

    def __init__(self, url, folder, name="ana", **options):
        self.name, self.tap, self.model_calls = name, None, 0
        store = Tapped(open_store(url) if isinstance(url, str) else url, self.at)
        super().__init__(store, model=FunctionModel(self._think), on_turn=self._push, **options)
        self.orders = {f"{name}-{number}": [name, 100_000] for number in (1, 2, 3)}
        self.paid, self.told = Lines(folder / f"{name}.paid"), Lines(folder / f"{name}.told")
        self.before = lambda _: self.at("before payment")
        self.after = lambda _: self.at("after payment")
        self.loading = lambda _: self.at("after facts")
        self.found = self.look_up

    async def at(self, point):
        if self.tap:
            await self.tap(point)

    async def _think(self, request):
        self.model_calls += 1
        await self.at("in model")
        named = re.findall(r"(\d+) on ([\w-]+)", request.messages[-1].text)
        if not named:
            return {"reply": "What can I do for you?"}
        return propose(*(refund(int(cents), order) for cents, order in named))

    async def _push(self, turn):
        await self.at("before push")
        self.told.append(turn.reply)

    async def look_up(self, ctx):
        return "found" if ctx.idempotency_key in self.keys else None

    @property
    def keys(self):
        return [key for _, _, key in self.paid]

    def request(self, *amounts, order=None):
        """Each amount is on the next order, unless one is given."""
        parts = (f"{cents} on {self.name}-{order or n}" for n, cents in enumerate(amounts, 1))
        return f"Refund {', '.join(parts)}"

    async def send(self, text, chat=None, id=None, agent=None):
        return await (agent or self.agent).step(
            chat or self.name, text, user=self.name, message_id=id
        )

    async def ask(self, *amounts, order=None, **how):
        return await self.send(self.request(*amounts, order=order), **how)

    async def press(self, turn, agent=None):
        return await (agent or self.agent).confirm(turn.plan.id, user=self.name)

    async def agree(self, *amounts, **how):
        return await self.press(await self.ask(*amounts, **how))

    async def approve(self, turn, agent=None, **options):
        return await (agent or self.agent).approve(turn.plan.id, reviewer="staff", **options)

    async def rule(self, turn, applied, action=0):
        id = turn.plan.actions[action].id
        return await self.agent.resolve(id, applied=applied, reviewer="staff")

    async def status(self, turn):
        return await self.agent.status(turn.plan.id)

    async def inbox(self):
        return [item.kind for item in await self.agent.inbox() if item.user == self.name]

    async def journey(self, *amounts):
        """Ask, say yes and approve. Doing it again is what a client that heard nothing does."""
        await self.ask(*amounts, id="ask")
        turn = await self.send("yes", id="yes")
        if turn.waiting_for == "staff":
            turn = await self.approve(turn)
        return turn

    async def finish(self):
        """Wait for work whose caller has gone, as a shutdown does, and keep the connections."""
        close, self.store.close = self.store.close, lambda: asyncio.sleep(0)
        await self.close()
        self.store.close = close

    async def at_rest(self):
        """Let the sweep work, and hold every conversation against the ledger."""
        for _ in range(3):
            self.wait(minutes=2)
            await self.agent.sweep()
        return await self.check()

    async def check(self):
        """Nothing is paid twice, every agreed plan is finished or in the inbox, and what its
        customer was last told is true. Returns those plans' turns."""
        assert len(set(self.keys)) == len(self.keys)
        inbox = {item.reference for item in await self.agent.inbox()}
        turns = []
        for listing in await self.agent.conversations(user=self.name):
            assert (await self.agent.audit(listing.conversation)).ok
            entries = await self.agent.journal(listing.conversation)
            for case in dict.fromkeys(entry.case for entry in entries if entry.kind == "consent"):
                turn = await self.agent.status(case)
                assert turn.state in ("done", "failed") or case in inbox
                said = [e for e in entries if e.case == case and e.kind == "message"]
                assert said[-1].payload["text"] == turn.messages[-1].text
                self._check_receipt(turn)
                turns.append(turn)
        assert set(self.keys) <= {action.id for turn in turns for action in turn.plan.actions}
        return turns

    def _check_receipt(self, turn):
        lines = turn.messages[-1].text.splitlines()
        for action, line in zip(turn.plan.actions, lines, strict=False):
            word, _, what = line.partition(": ")
            assert what == "Refund {cents} cents on {order_id}".format(**action.args)
            if action.status == "unknown":
                assert word in ("Not confirmed yet, and may have gone through", "Under way")
            elif action.id in self.keys:
                assert (action.status, word) == ("ok", "Done")
            else:
                assert action.status != "ok" and word in ("Not done", "Not started yet")
        assert len(lines) > len(turn.plan.actions)
