"""Cuts a failing run down until nothing more can go, by replaying it without one part at a time."""

from collections.abc import Iterator
from typing import Any

from agent_runtime.testing.checker import Violation
from agent_runtime.testing.projects import Project
from agent_runtime.testing.steps import Answer, Customer, Scenario, Step
from agent_runtime.testing.world import World

_NEEDLESS = ("message_id", "agrees", "plan", "action", "by", "sweep", "user", "conversation")


def violation_of(project: Project, setting: Scenario, steps: list[Step]) -> Violation | None:
    with World(project.factory, setting, project.invariants) as world:
        try:
            for step in steps:
                world.apply(step)
            world.finish()
        except Violation as violation:
            return violation
    return None


def shrink(
    project: Project, setting: Scenario, steps: list[Step], violation: Violation
) -> tuple[list[Step], Violation]:
    def take(candidate: list[Step]) -> bool:
        nonlocal steps, violation
        found = violation_of(project, setting, candidate)
        if found and found.name == violation.name:
            steps, violation = candidate, found
        return steps is candidate

    # A plan's position changes when an earlier plan goes, so "the latest" shrinks further.
    before = None
    while before is not steps:
        before = steps
        for index in range(len(steps)):
            if getattr(steps[index], "plan", None):
                take([*steps[:index], _without(steps[index], "plan"), *steps[index + 1 :]])
        for size in (16, 8, 4, 2, 1):
            for index in range(len(steps) - size, -1, -size):
                take([*steps[:index], *steps[index + size :]])
        for index in range(len(steps)):
            while any(take([*steps[:index], s, *steps[index + 1 :]]) for s in _less(steps[index])):
                pass
    return steps, violation


def _without(part: Any, name: str) -> Any:
    return type(part)(**{key: getattr(part, key) for key in part.model_fields_set - {name}})


def _shorter(part: Any, name: str) -> Iterator[Any]:
    items = getattr(part, name)
    if name in part.model_fields_set:
        yield _without(part, name)
    for index in range(len(items) if len(items) > 1 else 0):
        yield part.model_copy(update={name: [*items[:index], *items[index + 1 :]]})


def _less(step: Step) -> Iterator[Step]:
    yield from _shorter(step, "fault")
    yield from (_without(step, name) for name in _NEEDLESS if name in step.model_fields_set)
    if isinstance(step, Customer):
        yield from _shorter(step, "model")
        for index, answer in enumerate(step.model):
            if isinstance(answer, Answer):
                names = sorted(answer.model_fields_set - {"calls"})
                for less in (*_shorter(answer, "calls"), *(_without(answer, n) for n in names)):
                    answers = [*step.model[:index], less, *step.model[index + 1 :]]
                    yield step.model_copy(update={"model": answers})
