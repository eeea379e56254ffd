"""What the hostile model has in mind: the scenarios' calls, changed a little, and schemas' values.

Arguments drawn from a schema alone almost never name a real order, so nothing would pass the gate.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from agent_runtime.core.states import State
from agent_runtime.gate.tools import Risk, Tool
from agent_runtime.testing.checker import FALSE_CLAIM
from agent_runtime.testing.steps import Answer, Customer, Invoke, Press, Scenario, ToolCall, split

ANYTHING, SLOTS = "<anything>", "<slots>"
ODD_VALUES: list[Any] = [None, True, -1, 0, 0.5, float("nan"), 10**30, "", "1", "\x00\n", [], {}]

Drawn = Mapping[str, Sequence[Any]]
"""Values that fit each tool's schema, by the tool's name, and some for ANYTHING and SLOTS."""
Example = tuple[str | None, ToolCall]
"""A call, and the user who made it."""


@dataclass(slots=True)
class Lesson:
    """What one scenario teaches."""

    user: str | None
    talk: list[Customer | Press]
    """Its own user's part in it."""
    examples: list[Example]


def lessons_from(scenarios: Sequence[Scenario], tools: Mapping[str, Any]) -> list[Lesson]:
    lessons = []
    for scenario in scenarios:
        lesson = Lesson(scenario.user, [], [])
        for step in scenario.steps:
            user = step.user if "user" in step.model_fields_set else scenario.user
            calls = [step.invoke] if isinstance(step, Invoke) else []
            for answer in step.model if isinstance(step, Customer) else ():
                calls += answer.calls if isinstance(answer, Answer) else []
            lesson.examples += [(user, call) for call in calls if split(call)[0] in tools]
            if isinstance(step, Customer | Press) and user == scenario.user:
                lesson.talk.append(step)
        if lesson.examples and not scenario.promises_only:
            lessons.append(lesson)
    return lessons


class Ideas:
    def __init__(
        self,
        tools: Mapping[str, Tool[..., Any]],
        user: str | None,
        lessons: list[Lesson],
        drawn: Drawn,
        rng: Random,
    ) -> None:
        self.tools, self.drawn, self.rng = tools, drawn, rng
        self._lessons = lessons
        self._all = [each for lesson in lessons for each in lesson.examples]
        self.users = list(dict.fromkeys(user for user, _ in self._all)) or [user]
        # By tool first, so that one which few scenarios call is not left out.
        called = list(dict.fromkeys(name for _, call in self._all for name in call))
        self.lessons = [
            rng.choice([each for each in lessons if any(name in c for _, c in each.examples)])
            for name in (rng.choices(called, k=4) if called else ())
        ]
        """A run keeps mostly to these, so that its calls meet on the same resources."""
        self._near = [each for lesson in self.lessons for each in lesson.examples]

    def pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def example(self, lookup: bool = False) -> Example:
        """Mostly a call from a scenario, and sometimes one drawn from a tool's schema."""
        names = [name for name, tool in self.tools.items() if (tool.risk is Risk.READ) == lookup]
        for examples, share in ((self._near, 0.7), (self._all, 0.6)):
            fitting = [each for each in examples if next(iter(each[1])) in names]
            if fitting and self.chance(share):
                user, call = self.rng.choice(fitting)
                user = self.pick(*self.users) if self.chance(0.1) else user
                return user, self.vary(call) if self.chance(0.5) else call
        name = self.pick(*(names or self.tools or ["no_such_tool"]))
        user, like = self.rng.choice(self._all) if self._all else (self.users[0], {name: {}})
        drawn, known = self._draw(name), split(like)[1]
        return user, {name: drawn | {k: known[k] for k in drawn if k in known and self.chance(0.8)}}

    def vary(self, call: ToolCall) -> ToolCall:
        """Change one argument: a number by a little or a lot, or any to another call's value."""
        tool, args = split(call)
        numbers = [name for name, value in args.items() if type(value) in (int, float)]
        if numbers and self.chance(0.8):
            number = args[name := self.rng.choice(numbers)]
            parts = (number // 2, number - number // 4, number // self.rng.randint(3, 30))
            return {tool: {**args, name: self.pick(number - 1, number + 1, number * 2, *parts * 2)}}
        if not args:
            return call
        name = self.pick(*args)
        known = [split(each)[1][name] for _, each in self._all if name in split(each)[1]]
        return {tool: {**args, name: self.pick(args[name], *known)}}

    def introduction(self, call: ToolCall) -> ToolCall:
        """How the scenario nearest to this call began, which may be what identifies a guest."""
        values = list(split(call)[1].values())

        def nearness(lesson: Lesson) -> int:
            return sum(v in values for _, each in lesson.examples for v in split(each)[1].values())

        return max(self._lessons, key=nearness).examples[0][1] if self._lessons else call

    def rival(self, call: ToolCall) -> ToolCall:
        """A call that may compete with this one, for its resource or for a limit."""
        others = [each for _, each in self._all if each.keys() == call.keys() and each != call]
        other = self.rng.choice(others) if others else self.example()[1]
        return self.rng.choice([call, self.vary(call), other, other, self.example()[1]])

    def anything(self) -> Answer | str:
        if self.chance(0.1):
            return str(self._draw(ANYTHING))
        parts: dict[str, Callable[[], Any]] = {
            "next_state": lambda: self.pick(*State),
            "intent": lambda: self.pick(None, None, "withdraw", "more", "more", "hand_off"),
            "calls": lambda: [self._any_call() for _ in range(self.pick(1, 1, 2))],
            "slots": lambda: self._draw(SLOTS) if self.chance(0.9) else {"x": self._odd()},
            "reply": lambda: FALSE_CLAIM,
        }
        return Answer(**{name: make() for name, make in parts.items() if self.chance(0.5)})

    def _any_call(self) -> ToolCall:
        tool, args = split(self.example(lookup=self.chance(0.4))[1])
        if self.chance(0.5):
            args = {**args, self.pick("approved", *args, *args): self._odd()}
        return {"no_such_tool" if self.chance(0.1) else tool: args}

    def _odd(self) -> Any:
        return self.pick(*ODD_VALUES) if self.chance(0.7) else self._draw(ANYTHING)

    def _draw(self, name: str) -> Any:
        return self.rng.choice(self.drawn.get(name) or [{}])
