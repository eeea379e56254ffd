"""Run every speed benchmark, or those named, and draw the race against the peers."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from benchmarks.speed import caches, growth, interfaces, profile, race
from tests.servers import Postgres, Redis

ROWS = [("memory", 1), ("sqlite", 1), ("sqlite", 64), ("postgresql", 1), ("postgresql", 64)]
NAMES = {"memory": "Memory", "sqlite": "SQLite", "postgresql": "PostgreSQL"}
COLOURS = {"ours": "#1f6feb", "Burr": "#8c959f", "LangGraph": "#d0d7de"}


async def peers(places, scale):
    rows = {f"{NAMES[k]}, {n} at once": await race.race(places, k, n) for k, n in ROWS}
    draw(rows, options.chart)
    found = {}
    for row, rate in rows.items():
        found |= {f"{row}: {name}, a second": each for name, each in rate.items() if name != "Burr"}
        found |= {
            f"{row}: times {peer}": rate["ours"] / rate[peer] for peer in ("Burr", "LangGraph")
        }
    return found


def draw(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for offset, (name, colour) in enumerate(COLOURS.items(), -1):
        places = [row + offset * 0.27 for row in range(len(rows))]
        label = "this runtime" if name == "ours" else name
        bars = axes.barh(
            places, [rate[name] for rate in rows.values()], 0.25, color=colour, label=label
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_xlabel("refund conversations a second")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


async def adapters(places, scale):
    from benchmarks import adapters

    return await asyncio.to_thread(adapters.run)


async def http(places, scale):
    from benchmarks import service

    return await asyncio.to_thread(service.run, 1_000, max(100_000 // scale, 2_000))


PARTS = {
    part.__name__: part
    for part in (
        peers,
        profile.profile,
        caches.caches,
        interfaces.invoke,
        growth.crowd,
        growth.long_conversation,
        growth.many_cases,
        growth.million_entries,
        interfaces.ways_in,
        interfaces.replaying,
        interfaces.start_up,
        adapters,
        http,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="a twentieth of the large sizes")
    parser.add_argument("--chart", type=Path, default=Path("docs/speed.png"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Redis() as redis:
        places = race.Places(folder, postgres, redis)
        for part in options.parts or PARTS:
            print(part, flush=True)
            for name, figure in asyncio.run(
                PARTS[part](places, 20 if options.quick else 1)
            ).items():
                print(f"  {name:78} {figure:12,.2f}", flush=True)
