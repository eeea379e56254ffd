"""What a conversation in memory asks of the processor, by Valgrind's cache simulation."""

import asyncio
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.ours import Ours
from benchmarks.speed.workload import Shop, converse

CONVERSATIONS = 200
KILOBYTES = (512, 1024)


async def caches(places, scale):
    if not shutil.which("valgrind"):
        print("  Left out: it needs Valgrind.")
        return {}
    found = {}
    for name in ("ours", "Burr"):
        for size in KILOBYTES:
            events = _count(name, size, Path(places.folder, "callgrind.out"))
            found[f"{name}: million instructions"] = events["Ir"] / 1e6
            misses = events["ILmr"] + events["DLmr"] + events["DLmw"]
            found[f"{name}: misses in a {size} kB cache"] = misses
    return found


def _count(name, kilobytes, out):
    valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--cache-sim=yes"]
    sizes = ["--I1=32768,8,64", "--D1=32768,8,64", f"--LL={kilobytes * 1024},8,64"]
    program = [sys.executable, "-m", __name__, name]
    command = [*valgrind, *sizes, f"--callgrind-out-file={out}", *program]
    subprocess.run(command, check=True, capture_output=True)
    lines = dict(line.split(": ", 1) for line in out.read_text().splitlines() if ": " in line)
    totals = [int(total) / CONVERSATIONS for total in lines["totals"].split()]
    return dict(zip(lines["events"].split(), totals, strict=True))


async def _be_counted(name):
    from benchmarks.speed.peers import Burr

    runtime = (Ours if name == "ours" else Burr)(Shop(), "memory://")
    await runtime.open()
    await converse(runtime, 30)
    gc.collect()
    gc.freeze()
    subprocess.run(["callgrind_control", "--instr=on", str(os.getpid())], check=True)
    await converse(runtime, CONVERSATIONS)
    os._exit(0)  # Or shutting down would be counted too.


if __name__ == "__main__":
    asyncio.run(_be_counted(sys.argv[1]))
