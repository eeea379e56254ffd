"""Languages are data: complete as shipped, and checked when users add their own."""

import json
import re
from pathlib import Path

import pytest

from agent_runtime.core import language
from agent_runtime.core.consent import Plain, Reader
from agent_runtime.core.errors import ConfigError
from agent_runtime.core.language import SHIPPED, Language, languages


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "mine.toml"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("code", SHIPPED)
def test_a_shipped_language_passes_the_checks_that_a_users_must(code):
    loaded = Language.load(Path(language.__file__).with_name("languages") / f"{code}.toml")
    assert loaded.messages.keys() == languages("en")[0].messages.keys()


@pytest.mark.parametrize("code", ["zh", "ko"])
def test_the_answers_that_a_language_asks_for_are_understood(code):
    chosen = languages(code)
    asked = chosen[0].say("summary", lines="") + chosen[0].say("offer_person")
    quoted = re.findall(r"[“'](\w+)[”']", asked)
    assert [Reader(chosen).plain(word) for word in quoted] == [Plain.YES, Plain.NO, Plain.PERSON]


def test_the_first_choice_speaks_and_every_shipped_language_is_read():
    assert [one.code for one in languages("KO")] == ["ko", "en", "zh"]
    assert [one.code for one in languages(["zh", "ko"])] == ["zh", "ko", "en"]
    assert languages(languages("zh")[0]) == languages("zh")


def test_braces_in_a_value_stay_text():
    assert languages()[0].say("ok", line="{reference}") == "Done: {reference}"


def test_a_file_extends_a_shipped_language(write):
    path = write("""
        extends = "en"
        messages.ok = "Sorted: {line}"
        words.yes = ["(aye|righto)( captain|)"]
        words.hedge = ["ok"]
    """)
    chosen = languages(str(path))
    assert chosen[0].say("ok", line="x") == "Sorted: x"
    assert chosen[0].say("pending", line="x") == "Under way: x"
    reader = Reader(chosen)
    assert reader.plain("Aye captain!") is reader.plain("yes") is Plain.YES
    assert reader.plain("ok") is None
    assert Reader(languages()).plain("aye") is None


def test_a_new_language_is_read_beside_the_others_and_a_no_in_any_wins(write):
    messages = "\n".join(f"{k} = {json.dumps(v)}" for k, v in languages()[0].messages.items())
    words = '[words]\nyes = ["tak", "no"]\nno = ["nie"]\n[actions]\nrefund = ["zwróć"]'
    chosen = languages(write(f'code = "pl"\n[messages]\n{messages}\n{words}'))
    reader = Reader(chosen)
    assert chosen[0].code == "pl"
    assert reader.agrees("Tak, ZWRÓĆ $40", "Refund $40.00")
    assert not reader.agrees("yes, nie", "Refund $40.00")
    assert reader.plain("no") is Plain.NO


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('messages.sumary = "x"', "Did you mean 'summary'?"),
        ('messages.summary = "Go ahead?"', "has no placeholder. It must have {lines}."),
        ('messages.ok = "{lines}"', "It must have {line}."),
        ('messages.ok = "{line.__class__}"', "It must have {line}."),
        ('messages.ok = "{line:d}"', "It must have {line}."),
        ('messages.ok = "{line"', "lone brace"),
        ('messages.declined = " "', "is empty"),
        ('words.yess = ["aye"]', "Did you mean 'yes'?"),
        ('words.yes = "aye"', "'words.yes'"),
        ('words.yes = [""]', "can be empty"),
        ('words.yes = ["aye|righto"]', "(this|that)"),
        ('words.yes = ["(a|(b|c))"]', "never nested"),
        (f'words.yes = ["{"(a|b)" * 40}"]', "fewer choices"),
    ],
)
def test_a_slip_in_a_language_file_is_named(write, text, complaint):
    with pytest.raises(ConfigError, match=r"mine\.toml") as raised:
        Language.load(write(f'extends = "en"\n{text}'))
    assert complaint in str(raised.value)


def test_a_language_that_is_incomplete_or_unknown_is_refused(write):
    with pytest.raises(ConfigError, match="lacks these messages: summary"):
        Language.load(write('words.yes = ["tak"]'))
    with pytest.raises(ConfigError, match="cannot extend 'fr'"):
        Language.load(write('extends = "fr"'))
    with pytest.raises(ConfigError, match="no language 'fr'"):
        languages("fr")
