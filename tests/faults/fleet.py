"""Worker processes that each serve one agent, and a client that repeats a call that was cut off."""

import asyncio
import pickle
import random
import socket
from contextlib import suppress
from itertools import count

from tests.faults.processes import forks


def send(writer, message):
    data = pickle.dumps(message)
    writer.write(len(data).to_bytes(4) + data)


async def received(reader):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            size = int.from_bytes(await reader.readexactly(4))
            yield pickle.loads(await reader.readexactly(size))


def serve(line, build, *options):
    """A worker: it answers calls of the agent's methods, and sweeps."""

    async def answer(agent, writer, number, method, args, kwargs):
        try:
            result = await getattr(agent, method)(*args, **kwargs)
        except Exception as error:
            result = error
        send(writer, (number, result))

    async def main():
        reader, writer = await asyncio.open_connection(sock=line)
        async with build(*options) as agent, asyncio.TaskGroup() as calls:
            async for request in received(reader):
                calls.create_task(answer(agent, writer, *request))

    asyncio.run(main())


class Fleet:
    """Workers behind a load balancer. One that is killed is replaced."""

    def __init__(self, tally, build, *options):
        self.tally, self.options = tally, (build, *options)
        self.live, self.killed, self.numbers = {}, set(), count()

    async def keep_one(self):
        while True:
            ours, theirs = socket.socketpair()
            process = forks.Process(target=serve, args=(theirs, *self.options), daemon=True)
            process.start()
            theirs.close()
            reader, writer = await asyncio.open_connection(sock=ours)
            waiting = {}
            self.live[process] = writer, waiting
            try:
                async for number, result in received(reader):
                    waiting.pop(number).set_result(result)
            finally:
                del self.live[process]
                process.kill()
                process.join()
                writer.close()
            if process not in self.killed:
                raise RuntimeError("A worker died without being killed.")
            self.killed.remove(process)
            self.tally["workers killed"] += 1
            for answer in waiting.values():
                answer.set_result(None)

    async def kill_at_random(self, every):
        while True:
            await asyncio.sleep(random.uniform(0, 2 * every))
            if self.live:
                process = random.choice(list(self.live))
                process.kill()
                self.killed.add(process)

    async def call(self, method, *args, **kwargs):
        while True:
            if self.live:
                writer, waiting = random.choice(list(self.live.values()))
                number = next(self.numbers)
                answer = waiting[number] = asyncio.get_running_loop().create_future()
                if not writer.is_closing():
                    send(writer, (number, method, args, kwargs))
                if isinstance(result := await asyncio.shield(answer), Exception):
                    raise result
                if result is not None:
                    return result
                self.tally["calls cut off and repeated"] += 1
            await asyncio.sleep(0.01)
