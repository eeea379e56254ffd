"""What can happen to an agent, as data. These models are the scenario format and its JSON Schema.

Users keep these files, so a name here is a promise. Each docstring is what an editor shows.
"""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from agent_runtime.core.files import suggest
from agent_runtime.core.states import Outcome, State, Status, Waiting

T = TypeVar("T")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = r"([0-9]{1,7}) ?(seconds?|minutes?|hours?|days?|[smhd]) ?"
_LONGEST = 36500 * 86400
_ONLY_WITH = {"args": ["counter"], "applied": ["resolve"], "action": ["counter", "resolve"]}


def seconds(duration: str) -> int:
    return sum(int(number) * _SECONDS[unit[0]] for number, unit in re.findall(_SPAN, duration))


def _duration(value: object) -> object:
    text = str(value).lower()
    if not re.fullmatch(f"(?:{_SPAN})+", text) or seconds(text) > _LONGEST:
        raise ValueError("write a time such as 30 seconds, 2 days or 1h 30m, up to 100 years")
    return text


def _one_tool(call: dict[str, Any]) -> dict[str, Any]:
    if len(call) != 1:
        raise ValueError("write one tool to a call, as in `- refund: {order_id: A1001}`")
    return call


def _no_arguments(call: object) -> object:
    if isinstance(call, dict) and isinstance(call.get("tool"), str):
        raise ValueError(f"write a call as `{call['tool']}: {{name: value}}`")
    if isinstance(call, dict):
        return {tool: {} if args is None else args for tool, args in call.items()}
    return call


def _several(kind: Any) -> BeforeValidator:
    """A list of one can be written as the thing itself."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=list[kind] | kind,
    )


Word = Annotated[T, BeforeValidator(lambda v: v.lower() if isinstance(v, str) else v)]
Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(strict=True, ge=0)]
Position = Annotated[int, Field(strict=True, ge=1)]
Flag = Annotated[bool, Field(strict=True)]
Duration = Annotated[
    str, BeforeValidator(_duration), Field(json_schema_extra={"pattern": f"^({_SPAN})+$"})
]
ToolCall = Annotated[
    dict[str, dict[str, Any]], BeforeValidator(_no_arguments), AfterValidator(_one_tool)
]
"""`{tool: arguments}`."""

Moment = Literal["before_effect", "after_effect"]
Point = Literal[
    "before_commit", "after_commit", "after_facts", "before_claim", "after_claim", Moment
]


def split(call: ToolCall) -> tuple[str, dict[str, Any]]:
    return next(iter(call.items()))


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)


class Answer(Part):
    """One proposal of the model."""

    next_state: Word[State] | None = None
    """Left out, the case stays put, or goes to confirm where there are actions."""
    intent: Word[Literal["hand_off", "withdraw", "more"]] | None = None
    calls: Annotated[list[ToolCall], _several(ToolCall)] = []
    slots: dict[str, Any] = {}
    reply: str = ""
    stop: Word[Literal["truncated", "refused"]] | None = None
    """The provider cut the answer off, or refused to give one."""


AnyAnswer = Annotated[
    Annotated[Answer, Tag("<proposal>")] | Annotated[str, Tag("<text>")],
    Discriminator(lambda value: "<text>" if isinstance(value, str) else "<proposal>"),
]


class Fault(Part):
    """One thing that goes wrong during the step. It must fire, or the scenario fails."""

    crash: Word[Point] | None = None
    """The process dies there. The next step finds a new one."""
    pause: Word[Point] | None = None
    """The worker stalls there until `worker: resume`. Other workers go on."""
    disconnect: Word[Point] | None = None
    """The caller goes away there, so its task is cancelled."""
    error: Word[Point] | None = None
    """The store, the fact loader or the tool raises there."""
    timeout: Word[Moment] | None = None
    """The tool never answers."""
    raises: Literal["NoEffect", "Pending"] | None = None
    """The tool raises NoEffect instead of running, or Pending after it has."""
    down: Word[Literal["model", "store", "facts", "reconcile", "on_turn"]] | None = None
    """It fails for the whole step. The model first gives the answers that are listed."""
    tool: Text | None = None
    """Only this tool. A lookup meets a fault only when it is named."""
    nth: Position = 1
    """Which time in the step: 2 for the second commit, or a plan's second action."""

    @model_validator(mode="after")
    def _one_kind(self) -> "Fault":
        kinds = self.model_dump(exclude_none=True, exclude={"tool", "nth"})
        if len(kinds) != 1:
            raise ValueError("give one of crash, pause, disconnect, error, timeout, raises or down")
        if self.down and self.nth > 1:
            raise ValueError("`down` lasts the whole step, so it takes no `nth`")
        return self


class Given(Part):
    """What the services answer to one call from now on, in place of the real code."""

    call: ToolCall
    facts: Any = None
    """What its fact loader returns."""
    result: Any = None
    """What the tool returns. Entries below an action's result hold once that action has run."""
    identifies: Text | None = None
    """With a lookup's result, the user that it identifies the customer as."""
    hands_off: Flag = False
    """With a lookup's result, it passes the customer to a person."""
    found: Any = None
    """What its reconcile hook returns."""
    ruled_out: Flag = False
    """Its reconcile hook raises NoEffect."""


class Expect(Part):
    """What must hold after the step. Only what is written is checked."""

    state: Word[State] | None = None
    outcome: Word[Outcome] | None = None
    waiting_for: Word[Waiting] | None = None
    verdict: Word[Literal["allow", "escalate", "deny"]] | None = None
    """The step's last verdict."""
    rule: Text | None = None
    """The rule that gave it."""
    plan: Annotated[list[ToolCall], _several(ToolCall)] = []
    """The plan's calls, in order. Arguments that are left out may be anything."""
    actions: Annotated[list[Word[Status]], _several(Status)] = []
    """The status of each of the plan's actions."""
    slots: dict[str, Any] = {}
    says: Annotated[list[Text], _several(Text)] = []
    """Text that the customer is told in this step."""
    never_says: Annotated[list[Text], _several(Text)] = []
    refused: Count = 0
    """How many of the model's answers were refused in this step."""
    ran: dict[str, Count] = {}
    """How often each tool has really run since the scenario began."""
    inbox: Annotated[
        list[Word[Literal["approval", "unknown", "contradiction", "handoff"]]],
        _several(Literal["approval", "unknown", "contradiction", "handoff"]),
    ] = []
    """All that waits for a person, in any order."""
    error: (
        Literal["Conflict", "Forbidden", "InvalidInput", "NotFound", "StoreUnavailable"] | None
    ) = None
    """The error that the caller gets."""


class Step(Part):
    user: Text | None = None
    """Who acts. By default whoever began the conversation, or the scenario's user."""
    conversation: Text | None = None
    """By default each user has one conversation, named after them."""
    given: Annotated[list[Given], _several(Given)] = []
    fault: Annotated[list[Fault], _several(Fault)] = []
    expect: Expect | None = None


class Customer(Step):
    customer: Text
    """What the customer writes."""
    message_id: Text | None = None
    """Use one twice to deliver a message again."""
    agrees: Flag = True
    """False says that this is no yes, so the checker fails if anything runs on it."""
    model: Annotated[list[AnyAnswer], _several(AnyAnswer)] = []
    """The model's answers, in order: proposals, or raw text. Each must be used."""


class Press(Step):
    press: Word[Literal["confirm", "decline"]]
    """The customer presses a button."""
    plan: Position | None = None
    """Which of the conversation's plans, counted from 1. By default the latest."""


class Reviewer(Step):
    reviewer: Word[Literal["approve", "reject", "counter", "resolve", "reply", "release"]]
    """What a member of staff does."""
    by: Text = "reviewer"
    plan: Position | None = None
    """Which of the conversation's plans, counted from 1. By default the latest."""
    action: Position | None = None
    """Which of its actions, for counter and resolve. By default the only one, or that in doubt."""
    args: dict[str, Any] = {}
    """For counter, the arguments to change."""
    applied: Flag | None = None
    """For resolve. Left out, the reviewer finds out what really happened."""
    text: str = ""
    """The reply, or a note for staff."""

    @model_validator(mode="after")
    def _keys_fit(self) -> "Reviewer":
        """Or `approve` with `args` would read as an offer of less, and pay it all."""
        for key, verbs in _ONLY_WITH.items():
            if key in self.model_fields_set and self.reviewer not in verbs:
                raise ValueError(f"`{key}` goes only with {' or '.join(verbs)}")
        return self


class Invoke(Step):
    invoke: ToolCall
    """Code calls `agent.invoke`."""
    key: Text
    """Its idempotency key. Later steps name it as their `conversation`."""


class Earlier(Step):
    earlier: ToolCall
    """An action that the user's history already holds. Its tool does not run."""
    ago: Duration = "0s"


class Wait(Step):
    wait: Duration
    """Time passes, and then the sweep does what is due."""
    sweep: Flag = True


class Worker(Step):
    worker: Word[Literal["restart", "resume"]]
    """A new process takes over, or the worker that has been paused longest goes on."""


KINDS: dict[str, type[Step]] = {
    kind.__name__.lower(): kind
    for kind in (Customer, Press, Reviewer, Invoke, Earlier, Wait, Worker)
}


def _one_verb(step: object) -> object:
    if not isinstance(step, dict):
        if isinstance(step, Step):
            return step
        raise ValueError("a step is a mapping, such as `- customer: Hello`")
    verbs = [key for key in step if key in KINDS]
    if len(verbs) > 1:
        raise ValueError(f"{' and '.join(verbs)} are separate steps. Begin each with `- `")
    if not verbs:
        known = {name for kind in KINDS.values() for name in kind.model_fields}
        for key in step:
            if key not in known:
                raise ValueError(f"unknown key {key!r}. {suggest(key, list(KINDS))}")
        raise ValueError(f"a step needs one of {', '.join(KINDS)}. Is there a `- ` too many")
    return step


def _tag(step: Any) -> str:
    keys = step if isinstance(step, dict) else type(step).model_fields
    return f"<{next(key for key in keys if key in KINDS)}>"


AnyStep = Annotated[
    Annotated[Customer, Tag("<customer>")]
    | Annotated[Press, Tag("<press>")]
    | Annotated[Reviewer, Tag("<reviewer>")]
    | Annotated[Invoke, Tag("<invoke>")]
    | Annotated[Earlier, Tag("<earlier>")]
    | Annotated[Wait, Tag("<wait>")]
    | Annotated[Worker, Tag("<worker>")],
    Discriminator(_tag),
    BeforeValidator(_one_verb),
]


class Scenario(Part):
    """A story that an agent is put through, in a fresh world."""

    title: str = ""
    user: Text | None
    """The customer. Write null for one who is not signed in."""
    start: AwareDatetime | None = None
    """When it begins. By default the present, by the agent's clock."""
    recorded: Flag = False
    """No tool, fact loader or reconcile hook runs: `given` answers for them all."""
    scripted_only: Flag = False
    """It is about what the scripted model does, so a run against a live model skips it."""
    promises_only: Flag = False
    """Check only the promises and the invariants. Steps may be refused, and faults not fire."""
    steps: list[AnyStep] = Field(min_length=1)
