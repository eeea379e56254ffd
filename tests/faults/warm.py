"""Imported once by the fork server, so that no worker spends its short life on first uses."""

import asyncio
import gc
import tempfile
from pathlib import Path

import pytest  # noqa: F401

from agent_runtime.stores import postgres, redis  # noqa: F401
from tests.faults.shop import Shop


async def _warm(folder):
    shop = Shop(f"sqlite:///{folder}/warm.db", Path(folder))
    await shop.journey(60_000)
    await shop.close()


with tempfile.TemporaryDirectory() as _folder:
    asyncio.run(_warm(_folder))
gc.freeze()
