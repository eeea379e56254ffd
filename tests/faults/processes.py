"""Real worker processes, forked from a server that has done the imports."""

import asyncio
import multiprocessing
import os
import signal

import pytest

from tests.faults.shop import Shop

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["tests.faults.warm", __name__])

durable = pytest.mark.parametrize("store_url", ["sqlite", "postgresql", "redis"], indirect=True)


class Worker:
    """Runs `await job(shop, *args)` in a new process, over the same store and ledger."""

    def __init__(self, job, url, folder, *args, name="ana"):
        self._result, theirs = forks.Pipe(duplex=False)
        self.process = forks.Process(
            target=_work, args=(theirs, job, (url, folder, name), args), daemon=True
        )
        self.process.start()
        theirs.close()

    def result(self):
        """What the job returned, or None if it was killed."""
        try:
            result = self._result.recv()
        except EOFError:
            result = None
        self.process.join()
        assert self.process.exitcode in (0, -signal.SIGKILL)
        return result


def _work(pipe, job, where, args):
    async def main():
        shop = Shop(*where)
        pipe.send(await job(shop, *args))
        await shop.close()

    asyncio.run(main())


def die():
    os.kill(os.getpid(), signal.SIGKILL)
