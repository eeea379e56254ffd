import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from agent_runtime import ConfigError
from agent_runtime.testing import files
from agent_runtime.testing.steps import Answer, Customer, Scenario
from tests.kit.conftest import ROOT

GOOD = "user: ana\nsteps:\n  - customer: 네 yes\n    expect: {state: done}\n"
SHIPPED = files.find([ROOT / "scenarios"])


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "s.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return files.read(path).scenario

    return read


def step(text):
    return f"user: ana\nsteps:\n  - {text}\n"


@pytest.mark.parametrize("word", ["yes", "no", "on", "off", "y", "2027-01-01", "12:30"])
def test_what_customers_say_stays_text(read, word):
    assert read(GOOD.replace("네 yes", word)).steps[0].customer == word


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.replace("\n", "  \n\n").encode(),
        GOOD.replace("done", "DONE").encode(),
        f"---\n{GOOD.strip()}".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == read(GOOD)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (step("custmer: hi"), ":3: unknown key 'custmer'. Did you mean 'customer'?"),
        (step("customer: hi\n    expcet: {}"), ":4: unknown key 'expcet'. Did you mean 'expect'?"),
        (step("customer: hi\n    state: done"), ":4: unknown key 'state'. Indent it under"),
        (step("wait: 1h\n    expect:\n      outcom: x"), ":5: unknown key 'outcom'. Did you mean"),
        (step("wait: 1h\n    expect: {state: don}"), "cannot be 'don'. Did you mean 'done'?"),
        (step("customer: hi\n    model:\n      - refund: {}"), "A tool goes under `calls`."),
        (step("customer: hi\n    model: {calls: {tool: a, args: {}}}"), "write a call as `a: "),
        (step("wait: 1h\n    fault: {crash: after_efect}"), "Did you mean 'after_effect'?"),
        (step("wait: 1h\n    fault: {nth: 2}"), ":4: 'fault': give one of crash"),
        (step("reviewer: approve\n    args: {cents: 1}"), ":3: `args` goes only with counter."),
        (step("wait: 10"), ":3: 'wait': write a time such as"),
        (step("wait: 3 months"), ":3: 'wait': write a time such as"),
        (step("customer: 12345"), ":3: 'customer' must be text. Put it in quotes."),
        (step("customer:"), ":3: 'customer' is empty."),
        (step("customer: Refund order #W123"), ":3: YAML drops what follows"),
        (step("invoke: {move: {to: 1 Elm St, Leeds}}"), ":3: 'Leeds' has no value"),
        (step("customer: a\n    customer: b"), ":4: 'customer' is there twice"),
        (step("customer: a\n    press: confirm"), "customer and press are separate steps"),
        (step("expect: {state: done}"), ":3: a step needs one of"),
        (step("wait: 1h\n    expect: {ran: {refund: true}}"), "must be a whole number"),
        (f"start: 2027-01-04\n{GOOD}", ":1: 'start' needs a time and its zone, as in 2027"),
        (f"{GOOD}\n---\n{GOOD}", "expected a single document in the stream, but found another"),
        (step("customer: a: b"), ":3: this is not valid YAML"),
        (step("customer: !!python/name:os.system ''"), ":3: that value cannot be read"),
        (step("customer: hi"), ":2: it expects nothing"),
        (step("customer: hi\n    expect: {}"), ":2: it expects nothing"),
        ("steps:\n  - customer: hi", ":1: 'user' is missing"),
        ("user: ana\nsteps:\n\t- customer: hi", ":3: this is not valid YAML"),
        (f"{GOOD}---\n{GOOD}", "one scenario a file"),
        ("", ":1: it is empty"),
        ("- a\n- b", ":1: the file must be a mapping"),
        (step("customer: café").encode("cp1252"), ":3: invalid continuation byte. Save it as UTF"),
        (step("customer: a\0"), ":3: special characters are not allowed"),
    ],
)
def test_a_slip_is_told_with_its_line(read, content, error):
    with pytest.raises(ConfigError, match=r"s\.yaml") as raised:
        read(content)
    assert error in str(raised.value)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        pytest.param(
            "a0: &a0 [x]\n"
            + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 30)),
            "expands to too much",
            id="aliases",
        ),
        pytest.param("a: &a [*a]", "expands to too much", id="cycle"),
        pytest.param("[" * 500_000, "nested more than", id="deep"),
        pytest.param("- " * 400_000, "nested more than", id="deep block"),
        pytest.param("#" * 1_000_001, "larger than", id="huge"),
        pytest.param("a: " + "9" * 10_000, "cannot be read", id="long number"),
    ],
)
def test_a_file_past_a_limit_is_refused(read, content, error):
    with pytest.raises(ConfigError, match=error):
        read(content)


def test_anchors_and_merges_work_within_the_limit(read):
    steps = "&ask {customer: hi, expect: {state: collect}}\n  - {<<: *ask, user: bo}"
    first, second = read(step(steps)).steps
    assert second == first.model_copy(update={"user": "bo"})


def test_any_text_survives_being_written(read):
    texts = [
        "yes",
        "1",
        "0o7",
        "null",
        "~",
        "a #b",
        "a, b",
        "a: b",
        "\0\n\x85",
        " 네\t",
        "\ufeff😀",
        "=",
    ]
    texts += ["<<", "?", "- a", "2027-01-01", "a\u2028b", "\x7f", "1_000", "", "a\n #b", "a?", ":a"]
    answers = [Answer(calls=[{"t": {text: text}}], reply=text) for text in texts]
    steps = [
        Customer(customer=text or "x", model=[*answers[n : n + 1], text])
        for n, text in enumerate(texts)
    ]
    scenario = Scenario(user=None, promises_only=True, steps=steps)
    assert read(files.render(scenario)) == scenario


def test_the_published_schema_is_current_and_takes_every_shipped_scenario():
    published = (ROOT / "scenarios" / files.SCHEMA_FILE).read_text()
    assert published == files.json_schema(), "Run: agent-runtime replay --schema"
    validator = jsonschema.Draft202012Validator(json.loads(published))
    assert len(SHIPPED) >= 25
    for path in SHIPPED:
        validator.validate(YAML(typ="safe", pure=True).load(path))
    assert not validator.is_valid({"user": "ana", "steps": [{"custmer": "hi"}]})
