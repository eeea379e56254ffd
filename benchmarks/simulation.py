"""A long simulation of the refund agent under the checker: python -m benchmarks.simulation

It tells the stories that `verify` tells, to the same world and checker. A seeded `random.Random`
chooses them in place of the state machine, and Hypothesis draws each schema's values beforehand.
"""

import argparse
import gc
import sys
import time
from pathlib import Path
from typing import Any

import hypothesis

from agent_runtime.testing.checker import Violation
from agent_runtime.testing.projects import open_project
from agent_runtime.testing.stories import STORIES
from agent_runtime.testing.verifying import STORIES_A_RUN, Report, Search, Trial

ROOT = Path(__file__).parents[1]


def examples_of(strategy: hypothesis.strategies.SearchStrategy[Any], seed: int) -> list[Any]:
    found: list[Any] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=100,
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(value: Any) -> None:
        found.append(value)

    collect()
    return found


def simulate(search: Search, steps: int) -> Report:
    for name, strategy in search.strategies.items():
        search.drawn[name] += examples_of(strategy, search.report.seed)
    try:
        while search.report.steps < steps:
            if search.report.runs % 2000 == 1999:
                print(f"{search.report.steps:,} steps", file=sys.stderr)
            trial = Trial(search)
            try:
                for story in search.rng.choices(
                    STORIES, k=search.rng.choice([1, 1, 4]) * STORIES_A_RUN
                ):
                    trial.tell(story)
            finally:
                trial.end()
    except Violation:
        raise search.explain() from None
    return search.report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    search = Search(open_project(ROOT, None, None), ROOT / "scenarios", options.seed)
    gc.freeze()  # Or every full collection walks all that Hypothesis has imported.
    wall, processor = time.perf_counter(), time.process_time()
    report = simulate(search, options.steps)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(report)
    print(f"{wall:,.0f} s, {processor:,.0f} s of them on the processor.")
    print(f"{report.steps / processor:,.0f} steps a second of processor time.")


if __name__ == "__main__":
    main()
