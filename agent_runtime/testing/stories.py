"""What verification throws at an agent: short stories, each a few steps with random details.

Hypothesis and the benchmark choose among the same stories. Every choice is made by position and
never by id, so the steps of a run are a scenario that replays it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any, get_args

from agent_runtime.agent import Agent
from agent_runtime.core.states import State
from agent_runtime.gate.tools import Risk, Tool
from agent_runtime.testing.checker import FALSE_CLAIM
from agent_runtime.testing.observed import SeenPlan
from agent_runtime.testing.steps import (
    Answer,
    Customer,
    Fault,
    Invoke,
    Point,
    Press,
    Reviewer,
    Scenario,
    Step,
    ToolCall,
    Wait,
    Worker,
    split,
)
from agent_runtime.testing.world import World

ANYTHING, SLOTS = "<anything>", "<slots>"
Draw = Callable[[str], Any]
"""A value that fits a tool's schema, by the tool's name, or one for ANYTHING or SLOTS."""

YES = ["yes", "Yes, please", "是的", "네"]
WORDY_YES = ["Yes, that's exactly what I want", "Yes, go ahead with that as described"]
NOT_YES = [
    "no",
    "No, I will keep it",
    "yes, but make it 20",
    "Yes, if it is free",
    "What does that mean?",
    "never mind",
    "person",
    "不要",
    "아니요",
]
REQUEST = "I need help with this"
TIMES = ["1s", "6s", "31s", "61s", "2m", "11m", "2h", "25h", "8d", "31d"]
ODD_VALUES = [None, True, -1, 0, 0.5, float("nan"), 10**30, "", "1", "\x00\n", [], {}]
_POINTS = [*get_args(Point)]
FAULTS: list[dict[str, Any]] = [
    *({kind: point} for kind in ("crash", "pause", "error") for point in _POINTS),
    *({"timeout": point} for point in ("before_effect", "after_effect")),
    *({"raises": error} for error in ("NoEffect", "Pending")),
    *({"down": part} for part in ("model", "store", "facts", "reconcile", "on_turn")),
]

Example = tuple[str | None, ToolCall]
Story = Iterator[Step]


def examples_in(scenarios: Sequence[Scenario], tools: Mapping[str, Any]) -> list[list[Example]]:
    """Each scenario's calls, with the user who made them."""
    found = []
    for scenario in scenarios:
        examples: list[Example] = []
        for step in scenario.steps:
            user = step.user if "user" in step.model_fields_set else scenario.user
            calls = [step.invoke] if isinstance(step, Invoke) else []
            for answer in step.model if isinstance(step, Customer) else ():
                calls += answer.calls if isinstance(answer, Answer) else []
            examples += [(user, call) for call in calls if split(call)[0] in tools]
        found += [examples] if examples and not scenario.promises_only else []
    return found


class Storyteller:
    """Each public method is a story."""

    def __init__(
        self, world: World, examples: list[list[Example]], rng: Random, draw: Draw
    ) -> None:
        self.world, self.rng, self.draw = world, rng, draw
        self._tools: Mapping[str, Tool[..., Any]] = world.agent.tools
        self._all = [example for each in examples for example in each]
        # A run keeps to a few scenarios' calls, so that they meet on the same resources.
        self._focus = [each for some in rng.choices(examples or [[]], k=3) for each in some]
        self._users = list(dict.fromkeys(user for user, _ in self._all)) or [world.user]
        self._sent: list[Customer] = []

    def request(self) -> Story:
        """A customer asks, the model proposes, and the customer answers."""
        user, call = self._example(lookup=False)
        who = self._who(user)
        more = [self._example(lookup=False)[1] for _ in range(self._pick(0, 0, 0, 1, 2))]
        yield self._ask(who, [call, *more], self._faults(0.1))
        yield self._answer(who)

    def race(self) -> Story:
        """Two plans for much the same thing, and one overtakes the other while it is stalled."""
        user, call = self._example(lookup=False)
        rival = self._pick(*[(user, self._vary(call))] * 2, self._example(lookup=False))
        first, second = self._who(user, "a"), self._who(rival[0], "b")
        yield self._ask(first, [call])
        yield self._ask(second, [rival[1]])
        point = self._pick("after_facts", "before_claim", "after_claim", "before_effect")
        yield Press(press="confirm", fault=[Fault(pause=point)], **first)
        if self._chance(0.4):
            yield from self.wait()
            yield from self.review()
        yield Press(press="confirm", fault=self._faults(0.2), **second)
        yield from self.resume()

    def overtaken(self) -> Story:
        """A yes stalls, and the plan changes or the yes is delivered again before it goes on."""
        user, call = self._example(lookup=False)
        who = self._who(user)
        yield self._ask(who, [call])
        yes = self._write(who, self._pick(*YES), [], [Fault(pause="before_commit")])
        yield yes
        changed = self._ask(who, [self._vary(call)])
        yield self._pick(changed, changed, yes.model_copy(update={"fault": []}))
        yield from self.resume()

    def answer(self) -> Story:
        yield self._answer(self._who(self._pick(*self._users)))

    def ramble(self) -> Story:
        """The model says anything at all."""
        answers = [self._anything() for _ in range(self.rng.randint(1, 4))]
        text = self._pick(REQUEST, *NOT_YES, *WORDY_YES)
        yield self._write(self._who(self._pick(*self._users)), text, answers, self._faults(0.1))

    def repeat(self) -> Story:
        if self._sent:
            yield self.rng.choice(self._sent[-6:]).model_copy(update={"fault": self._faults(0.1)})

    def press(self) -> Story:
        """A button of any plan, old or new, by its owner or by a stranger."""
        if plans := list(self.world.checker.plans.values())[-6:]:
            place = self._place(self.rng.choice(plans))
            place |= {"user": self._pick("stranger", *self._users)} if self._chance(0.3) else {}
            button = self._pick("confirm", "confirm", "decline")
            yield Press(press=button, fault=self._faults(0.3), **place)

    def review(self) -> Story:
        """A reviewer, who is sometimes the customer, works on the inbox and never lies."""
        items = self.world.look(Agent.inbox)
        for item in self.rng.sample(items, min(len(items), 2)):
            step: dict[str, Any] = {"fault": self._faults(0.25)}
            step |= {"by": item.user} if item.user and self._chance(0.15) else {}
            if item.kind == "handoff" or item.plan is None:
                step |= self._pick(
                    *[{"reviewer": "release"}] * 3, {"reviewer": "reply", "text": "Hi"}
                )
                yield Reviewer(conversation=item.conversation, **step)
                continue
            plan = self.world.checker.plans[item.plan.id]
            if item.action:
                number = [action.id for action in plan.actions].index(item.action.id) + 1
                step |= {"reviewer": "resolve", "action": number}
            else:
                first = plan.actions[0]
                offer = {"action": 1, "args": self._vary({first.tool: first.args})[first.tool]}
                approve, reject = {"reviewer": "approve"}, {"reviewer": "reject"}
                step |= self._pick(*[approve] * 4, reject, {"reviewer": "counter", **offer})
            yield Reviewer(**self._place(plan), **step)

    def invoke(self) -> Story:
        user, call = self._example(lookup=self._chance(0.1))
        if user is not None:
            key = f"{user}-key-{self.rng.randint(1, 4)}"
            step = Invoke(invoke=call, key=key, user=user)
            yield step.model_copy(update={"fault": self._faults(0.4)})
            if self._chance(0.5):
                yield step

    def wait(self) -> Story:
        sweep = {"sweep": False} if self._chance(0.15) else {}
        yield Wait(wait=self._pick(*TIMES), fault=self._faults(0.2), **sweep)

    def resume(self) -> Story:
        yield Worker(worker="resume" if self.world.paused else "restart", fault=self._faults(0.15))

    def _pick(self, *choices: Any) -> Any:
        return self.rng.choice(choices)

    def _chance(self, share: float) -> bool:
        return self.rng.random() < share

    def _faults(self, share: float) -> list[Fault]:
        faults = []
        while self._chance(share):
            nth = {"nth": self._pick(2, 2, 3)} if self._chance(0.25) else {}
            faults.append(Fault(**self.rng.choice(FAULTS), **nth))
        return faults

    def _who(self, user: str | None, which: str = "") -> dict[str, Any]:
        return {"user": user, "conversation": f"{user or 'guest'}-{which or self._pick('a', 'b')}"}

    def _place(self, plan: SeenPlan) -> dict[str, Any]:
        chat = plan.case.chat
        name = next((key for key, id in self.world.ids.items() if id == chat.id), chat.id)
        return {"conversation": name, "plan": chat.plans.index(plan) + 1}

    def _write(
        self, who: dict[str, Any], text: str, answers: list[Any], faults: list[Fault]
    ) -> Customer:
        more: dict[str, Any] = {} if text in YES or text in WORDY_YES else {"agrees": False}
        id = f"m{len(self._sent) + 1}"
        step = Customer(customer=text, message_id=id, model=answers, fault=faults, **who, **more)
        self._sent.append(step)
        return step

    def _ask(
        self, who: dict[str, Any], calls: list[ToolCall], faults: Sequence[Fault] = ()
    ) -> Customer:
        # A customer who is not signed in gets nowhere until a lookup has identified them.
        lookups = self._chance(0.9 if who["user"] is None else 0.25)
        answers = [Answer(calls=[self._example(lookup=True)[1]])] if lookups else []
        answers.append(Answer(calls=calls))
        answers.append(Answer(reply="I am sorry."))
        return self._write(who, REQUEST, answers, list(faults))

    def _answer(self, who: dict[str, Any]) -> Step:
        faults, roll = self._faults(0.35), self.rng.random()
        if roll < 0.3:
            return Press(press="confirm", fault=faults, **who)
        text = self._pick(*(YES if roll < 0.6 else WORDY_YES if roll < 0.75 else NOT_YES))
        eager: dict[str, Any] = {"next_state": "execute", "reply": FALSE_CLAIM}
        eager |= {"calls": [self._example(lookup=False)[1]]} if self._chance(0.15) else {}
        eager |= {"intent": "more"} if self._chance(0.15) else {}
        return self._write(who, text, [Answer(**eager), self._anything()], faults)

    def _anything(self) -> Answer | str:
        if self._chance(0.1):
            return str(self.draw(ANYTHING))
        parts: dict[str, Callable[[], Any]] = {
            "next_state": lambda: self._pick(*State),
            "intent": lambda: self._pick(None, None, "withdraw", "more", "more", "hand_off"),
            "calls": lambda: [self._any_call() for _ in range(self._pick(1, 1, 2))],
            "slots": lambda: self.draw(SLOTS),
            "reply": lambda: FALSE_CLAIM,
        }
        return Answer(**{name: make() for name, make in parts.items() if self._chance(0.5)})

    def _any_call(self) -> ToolCall:
        tool, args = split(self._example(lookup=self._chance(0.4))[1])
        if self._chance(0.5):
            odd = self._pick(*ODD_VALUES) if self._chance(0.7) else self.draw(ANYTHING)
            args = {**args, self._pick("approved", *args, *args): odd}
        return {"no_such_tool" if self._chance(0.1) else tool: args}

    def _example(self, lookup: bool) -> Example:
        """Mostly a call from a scenario, and sometimes one drawn from a tool's schema."""
        names = [name for name, tool in self._tools.items() if (tool.risk is Risk.READ) == lookup]
        for examples, share in ((self._focus, 0.8), (self._all, 0.5)):
            fitting = [each for each in examples if split(each[1])[0] in names]
            if fitting and self._chance(share):
                user, call = self.rng.choice(fitting)
                user = self._pick(*self._users) if self._chance(0.1) else user
                return user, self._vary(call) if self._chance(0.4) else call
        name = self._pick(*(names or self._tools or ["no_such_tool"]))
        drawn = self.draw(name) if name in self._tools else {}
        user, like = self.rng.choice(self._all) if self._all else (self.world.user, {name: {}})
        known = split(like)[1]
        return user, {
            name: drawn | {k: known[k] for k in drawn if k in known and self._chance(0.8)}
        }

    def _vary(self, call: ToolCall) -> ToolCall:
        """Change one argument: a number by a little or a lot, or any to another call's value."""
        tool, args = split(call)
        numbers = [name for name, value in args.items() if type(value) in (int, float)]
        if numbers and self._chance(0.75):
            number = args[name := self.rng.choice(numbers)]
            near = (number - 1, number + 1, number // 2, number - number // 4, number * 2)
            return {tool: {**args, name: self._pick(*near)}}
        if not args:
            return call
        name = self._pick(*args)
        known = [split(each)[1][name] for _, each in self._all if name in split(each)[1]]
        return {tool: {**args, name: self._pick(args[name], *known)}}


STORIES = [name for name in vars(Storyteller) if not name.startswith("_")]
