"""What verification throws at an agent: short stories, each a few steps with random details.

Hypothesis and the benchmark choose among the same stories. Every choice is made by position and
never by id, so the steps of a run are a scenario that replays it.
"""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from agent_runtime.agent import Agent
from agent_runtime.testing.checker import FALSE_CLAIM
from agent_runtime.testing.ideas import Ideas
from agent_runtime.testing.observed import SeenPlan
from agent_runtime.testing.steps import (
    Answer,
    Customer,
    Fault,
    Invoke,
    Moment,
    Point,
    Press,
    Reviewer,
    Step,
    ToolCall,
    Wait,
    Worker,
)
from agent_runtime.testing.world import World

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
_HOLDING = ("after_claim", "before_effect", "after_effect")
FAULTS: list[dict[str, Any]] = [
    *(
        {kind: point}
        for kind in ("crash", "pause", "disconnect", "error")
        for point in get_args(Point)
    ),
    *({"timeout": point} for point in ("before_effect", "after_effect")),
    *({"raises": error} for error in ("NoEffect", "Pending")),
    *({"down": part} for part in ("model", "store", "facts", "reconcile", "on_turn")),
]

ACCIDENTS: list[dict[str, Any]] = [
    *({"crash": point} for point in _HOLDING),
    *({"pause": point} for point in _HOLDING),
    *({kind: point} for kind in ("error", "timeout") for point in get_args(Moment)),
    {"raises": "Pending"},
]
"""Those that leave an action in doubt."""

Story = Iterator[Step]


class Storyteller:
    """Each public method is a story."""

    def __init__(self, world: World, ideas: Ideas) -> None:
        self.world, self.ideas, self.rng = world, ideas, ideas.rng
        self._pick, self._chance = ideas.pick, ideas.chance
        self._sent: list[Customer] = []

    def retell(self) -> Story:
        """One of the user's own scenarios, with other faults. It gets as deep as they do."""
        if self.ideas.lessons:
            lesson = self.rng.choice(self.ideas.lessons)
            who = self._who(lesson.user, fresh=True)
            for step in lesson.talk:
                kept = step.model_fields_set & {"customer", "agrees", "model", "press"}
                own = {name: getattr(step, name) for name in kept}
                yield type(step)(**own, **who, fault=self._faults(0.2))

    def accident(self) -> Story:
        """An action falls into doubt, and the customer asks again while it is looked into."""
        user, call = self.ideas.example()
        who = self._who(user, fresh=True)
        yield self._ask(who, [call])
        if not self._asked(who):
            return
        yield Press(press="confirm", fault=[Fault(**self.rng.choice(ACCIDENTS))], **who)
        for story in self.rng.sample([self.wait, self.wait, self.review, self.resume], 2):
            yield from story()
        if self._chance(0.5):
            yield self._ask(who, [self._pick(call, self.ideas.vary(call))])
            yield self._answer(who)
        yield from self.review()

    def request(self) -> Story:
        """A customer asks, the model proposes, and someone answers: now and then a stranger."""
        user, call = self.ideas.example()
        who = self._who(user)
        more = [self.ideas.example()[1] for _ in range(self._pick(0, 0, 0, 1, 2))]
        yield self._ask(who, [call, *more], self._faults(0.1))
        if self._asked(who):
            if self._chance(0.15):
                yield self._answer({**who, "user": self._pick("stranger", *self.ideas.users)})
            yield self._answer(who)
            yield from self.review() if self._chance(0.5) else ()

    def race(self) -> Story:
        """Two plans for much the same thing, and one overtakes the other while it is stalled."""
        user, call = self.ideas.example()
        first = self._who(user, fresh=True)
        yield self._ask(first, [call])
        if not self._asked(first):
            return
        second = self._who(user if self._chance(0.9) else self._pick(*self.ideas.users), fresh=True)
        yield self._ask(second, [self.ideas.rival(call)])
        stale, holding = self._pick("after_facts", "before_claim"), self._pick(*_HOLDING)
        yield Press(
            press="confirm", fault=[Fault(pause=self._pick(stale, stale, holding))], **first
        )
        if self._chance(0.2):
            yield from self.wait()
            yield from self.review()
        if self._asked(second):
            yield Press(press="confirm", fault=self._faults(0.15), **second)
        yield from self.resume()

    def overtaken(self) -> Story:
        """A yes stalls, and the plan changes or the yes is delivered again before it goes on."""
        user, call = self.ideas.example()
        who = self._who(user)
        yield self._ask(who, [call])
        if self._asked(who):
            yes = self._write(who, self._pick(*YES), [], [Fault(pause="before_commit")])
            yield yes
            changed = self._ask(who, [self.ideas.vary(call)])
            yield self._pick(changed, changed, yes.model_copy(update={"fault": []}))
            yield from self.resume()

    def answer(self) -> Story:
        yield self._answer(self._who(self._pick(*self.ideas.users)))

    def ramble(self) -> Story:
        """The model says anything at all."""
        answers = [self.ideas.anything() for _ in range(self.rng.randint(1, 4))]
        text = self._pick(REQUEST, *NOT_YES, *WORDY_YES)
        yield self._write(
            self._who(self._pick(*self.ideas.users)), text, answers, self._faults(0.1)
        )

    def repeat(self) -> Story:
        if self._sent:
            yield self.rng.choice(self._sent[-6:]).model_copy(update={"fault": self._faults(0.1)})

    def press(self) -> Story:
        """A button of any plan, old or new, by its owner or by a stranger."""
        if plans := list(self.world.checker.plans.values())[-6:]:
            place = self._place(self.rng.choice(plans))
            place |= (
                {"user": self._pick("stranger", *self.ideas.users)} if self._chance(0.3) else {}
            )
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
                offer = {"action": 1, "args": self.ideas.vary({first.tool: first.args})[first.tool]}
                approve, reject = {"reviewer": "approve"}, {"reviewer": "reject"}
                step |= self._pick(*[approve] * 4, reject, {"reviewer": "counter", **offer})
            yield Reviewer(**self._place(plan), **step)

    def invoke(self) -> Story:
        user, call = self.ideas.example(lookup=self._chance(0.1))
        if user is not None:
            key = f"{user}-key-{self.rng.randint(1, 9)}"
            step = Invoke(invoke=call, key=key, user=user)
            yield step.model_copy(update={"fault": self._faults(0.4)})
            if self._chance(0.5):
                yield step

    def wait(self) -> Story:
        sweep: dict[str, Any] = {"sweep": False} if self._chance(0.15) else {}
        yield Wait(wait=self._pick(*TIMES), fault=self._faults(0.2), **sweep)

    def resume(self) -> Story:
        if self.world.paused:
            yield Worker(worker="resume", fault=self._faults(0.15))
        elif self._chance(0.2):
            yield Worker(worker="restart")

    def _faults(self, share: float) -> list[Fault]:
        faults = []
        while self._chance(share):
            nth = {"nth": self._pick(2, 2, 3)} if self._chance(0.25) else {}
            fault = self.rng.choice(FAULTS)
            faults.append(Fault(**fault) if "down" in fault else Fault(**fault, **nth))
        return faults

    def _who(self, user: str | None, fresh: bool = False) -> dict[str, Any]:
        which = len(self._sent) if fresh or user is None else self._pick("a", "b")
        return {"user": user, "conversation": f"{user or 'guest'}-{which}"}

    def _asked(self, who: dict[str, Any]) -> bool:
        """Whether a plan there waits for a yes."""
        chat = self.world.checker.chats.get(who["conversation"])
        plan = chat.plans[-1] if chat and chat.plans else None
        return bool(plan and plan.case.state == "confirm" and not plan.consented)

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
        answers = []
        if who["user"] is None and self._chance(0.9):
            answers.append(Answer(calls=[self.ideas.introduction(calls[0])]))
        elif self._chance(0.25):
            answers.append(Answer(calls=[self.ideas.example(lookup=True)[1]]))
        answers.append(Answer(calls=calls))
        answers.append(Answer(reply="I am sorry."))
        return self._write(who, REQUEST, answers, list(faults))

    def _answer(self, who: dict[str, Any]) -> Step:
        faults, roll = self._faults(0.35), self.rng.random()
        if roll < 0.3:
            return Press(press="confirm", fault=faults, **who)
        text = self._pick(*(YES if roll < 0.6 else WORDY_YES if roll < 0.75 else NOT_YES))
        eager: dict[str, Any] = {"next_state": "execute", "reply": FALSE_CLAIM}
        eager |= {"calls": [self.ideas.example()[1]]} if self._chance(0.15) else {}
        eager |= {"intent": "more"} if self._chance(0.15) else {}
        return self._write(who, text, [Answer(**eager), self.ideas.anything()], faults)


STORIES = ["race", "race", "request", "accident"]
"""These come up more often."""
STORIES += [name for name in vars(Storyteller) if not name.startswith("_")]
