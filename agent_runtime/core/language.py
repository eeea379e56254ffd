"""A language: what the runtime says in it, and the words by which it reads a reply.

Both are data, in one TOML file a language. A file is checked in full when it is loaded, so
`say` cannot fail on a missing message or placeholder in front of a customer.
"""

import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from string import Formatter
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from agent_runtime.core.errors import ConfigError
from agent_runtime.core.files import load_toml, suggest

SHIPPED = ("en", "zh", "ko")
MAX_PHRASES = 50_000
MAX_PATTERN_LENGTH = 400


def _choices(pattern: str) -> list[list[str]]:
    parts = re.split(r"\(([^()]*)\)", pattern)
    return [part.split("|") if index % 2 else [part] for index, part in enumerate(parts)]


def _spell(pattern: str) -> Iterator[str]:
    return map("".join, product(*_choices(pattern)))


def _check_pattern(pattern: str) -> str:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise ValueError(f"longer than {MAX_PATTERN_LENGTH} characters. Split it")
    choices = _choices(pattern)
    if any(mark in fixed for (fixed,) in choices[::2] for mark in "(|)"):
        raise ValueError(f"cannot read {pattern!r}. Write choices as (this|that), never nested")
    if all(any(not option.strip() for option in options) for options in choices):
        raise ValueError(f"{pattern!r} can be empty. Give it a word that is always there")
    return pattern


_Patterns = list[Annotated[str, AfterValidator(_check_pattern)]]


class _Table(BaseModel):
    model_config = ConfigDict(defer_build=True)  # Importing stays quick.


class _Words(_Table):
    """The roles of words, as en.toml explains them. A phrase with two roles keeps the first."""

    withdraw: _Patterns = []
    no: _Patterns = []
    person: _Patterns = []
    refusal: _Patterns = []
    hedge: _Patterns = []
    regret: _Patterns = []
    aside_word: _Patterns = []
    synonyms: _Patterns = []
    detail: _Patterns = []
    also: _Patterns = []
    wish: _Patterns = []
    aside: _Patterns = []
    remark: _Patterns = []
    every: _Patterns = []
    single: _Patterns = []
    source: _Patterns = []
    target: _Patterns = []
    joiner: _Patterns = []
    link: _Patterns = []
    article: _Patterns = []
    thing: _Patterns = []
    item: _Patterns = []
    filler: _Patterns = []
    courtesy: _Patterns = []
    okay: _Patterns = []
    yes: _Patterns = []


class _Actions(_Table):
    book: _Patterns = []
    cancel: _Patterns = []
    change: _Patterns = []
    downgrade: _Patterns = []
    exchange: _Patterns = []
    pay: _Patterns = []
    refund: _Patterns = []
    send_back: _Patterns = []
    upgrade: _Patterns = []


ACTIONS = tuple(_Actions.model_fields)


class _File(_Table):
    code: str | None = None
    extends: str | None = None
    messages: dict[str, str] = {}
    words: _Words = Field(default_factory=_Words)
    actions: _Actions = Field(default_factory=_Actions)

    def patterns(self) -> dict[str, list[str]]:
        return {**dict(self.words), **dict(self.actions)}


@dataclass(frozen=True, eq=False)
class Language:
    """Get one from `Language.load` or `languages`."""

    code: str
    messages: Mapping[str, str] = field(repr=False)
    patterns: Mapping[str, Sequence[str]] = field(repr=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Language":
        """Read a new language or, if the file says `extends`, changes to a shipped one."""
        file = load_toml(_File, path)
        patterns = file.patterns()
        for key, message in file.messages.items():
            _check_message(path, key, message)
        spelled = (math.prod(map(len, _choices(p))) for role in patterns.values() for p in role)
        if sum(spelled) > MAX_PHRASES:
            raise ConfigError(f"{path} spells over {MAX_PHRASES:,} phrases. Use fewer choices.")
        if file.extends is None:
            if missing := [key for key in _shipped("en").messages if key not in file.messages]:
                raise ConfigError(
                    f"{path} lacks these messages: {', '.join(missing)}. Add them, or start "
                    'the file with extends = "en" to keep the English ones.'
                )
            if not (file.words.yes and file.words.no):
                raise ConfigError(f"{path}: list the words for 'yes' and 'no' under [words].")
            return cls(file.code or Path(path).stem, file.messages, patterns)
        if (code := file.extends.lower()) not in SHIPPED:
            raise ConfigError(f"{path}: cannot extend {code!r}. {suggest(code, SHIPPED)}")
        base = _shipped(code)
        return cls(
            file.code or code,
            {**base.messages, **file.messages},
            {role: [*base.patterns[role], *added] for role, added in patterns.items()},
        )

    def say(self, key: str, /, **values: object) -> str:
        """One of the runtime's messages. Braces in a value stay as they are."""
        return self.messages[key].format_map(values)

    def phrases(self, role: str) -> Iterator[str]:
        """Every phrase with this role, or for this action, with its choices spelled out."""
        for pattern in self.patterns[role]:
            yield from _spell(pattern)


Choice = str | os.PathLike[str] | Language


def languages(choice: Choice | Sequence[Choice] = "en") -> tuple[Language, ...]:
    """The chosen languages, then the shipped ones. The first speaks, and all are read."""
    choices = choice if isinstance(choice, Sequence) and not isinstance(choice, str) else [choice]
    return tuple(dict.fromkeys(map(_language, [*choices, *SHIPPED])))


def _language(choice: Choice) -> Language:
    if isinstance(choice, Language):
        return choice
    if isinstance(choice, str) and choice.lower() in SHIPPED:
        return _shipped(choice.lower())
    if isinstance(choice, os.PathLike) or (isinstance(choice, str) and Path(choice).suffix):
        return Language.load(choice)
    raise ConfigError(
        f"There is no language {choice!r}. Use one of {', '.join(SHIPPED)}, "
        "or the path of a .toml language file."
    )


@cache
def _shipped(code: str) -> Language:
    file = load_toml(_File, Path(__file__).with_name("languages") / f"{code}.toml")
    return Language(code, file.messages, file.patterns())


def _placeholders(message: str) -> set[str]:
    return {
        f"{{{name}{f'!{conversion}' if conversion else ''}{f':{spec}' if spec else ''}}}"
        for _, name, spec, conversion in Formatter().parse(message)
        if name is not None
    }


def _check_message(path: str | os.PathLike[str], key: str, message: str) -> None:
    english = _shipped("en").messages
    if key not in english:
        raise ConfigError(f"{path}: unknown message {key!r}. {suggest(key, list(english))}")
    where = f"{path}: the message {key!r}"
    if not message.strip():
        raise ConfigError(f"{where} is empty. Write what the customer should read.")
    try:
        found = _placeholders(message)
    except ValueError:
        raise ConfigError(f"{where} has a lone brace. Close it, or double it to show it.") from None
    # One too few is as bad as one too many: a summary without {lines} would hide the plan.
    if found != (needed := _placeholders(english[key])):
        has, needs = (", ".join(sorted(names)) or "no placeholder" for names in (found, needed))
        raise ConfigError(f"{where} has {has}. It must have {needs}.")


# Chinese and Korean are read a character at a time, since spaces do not divide their words.
SYLLABLES = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
CURRENCIES = "$€£¥₩₹"
_LETTER = rf"[^\W{SYLLABLES}]"
_TOKEN = re.compile(rf"[{CURRENCIES}]?\d+(?:[.,:/-]\d+)*{_LETTER}*|#?{_LETTER}+|\.{{2,}}|\S|\n")
_NUMBER = re.compile(rf"[{CURRENCIES}]?(?:\d+|\d{{1,3}}(?:,\d{{3}})+)(?:\.\d\d)?")
_IGNORED = re.compile(r"[\u00ad\u200b-\u200f\u2060\ufe0f\ufeff]|(?<=\w)['‘’ʼ`](?=\w)")
PAUSES = frozenset(",.!;:-–—~。、\n")
_BRACKETED = re.compile(r"\((\w[^()]*)(?<=\w)\)")
_QUOTED = re.compile(r"""(?<=\w )["“'‘](\w[^"“”'‘’]*)["”'’]""")
_JOINING = re.compile(r"_|(?<=[a-z])-(?=[a-z])")
_SYLLABLE = re.compile(f"[{SYLLABLES}]")
_PIECE = 256


class Word(NamedTuple):
    """A listed phrase or a lone token. The role of a word for an action is that action."""

    role: str
    text: str


def tokens(text: str) -> list[str]:
    """Words, numbers and marks, with letter case, width and invisible characters evened out."""
    if not text.isascii():
        # Normalising takes quadratic time on a long run of accents, so it gets short pieces.
        pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in pieces)
    text = _QUOTED.sub(r"\1", _BRACKETED.sub(r" \1 ", _IGNORED.sub("", text)))
    return _TOKEN.findall(_JOINING.sub(" ", text.casefold()).strip())


def _unlisted(token: str) -> Word:
    if token in PAUSES:
        return Word("pause", token)
    if token == "?":
        return Word("question", token)
    if _NUMBER.fullmatch(token):
        return Word("detail", token.replace(",", "").removesuffix(".00"))
    # A lone syllable is no word, so it can neither repeat the plan nor pass in a remark.
    if not token[-1].isalnum() or _SYLLABLE.match(token):
        return Word("symbol", token)
    if not token.isalpha():
        return Word("detail", token.removeprefix("#"))
    # "Adding" repeats "add", and "closing" repeats "close".
    return Word("unknown", token.removesuffix("ing").removesuffix("e") if token[4:] else token)


class Lexicon:
    """The words of several languages together."""

    def __init__(self, languages: Sequence[Language]) -> None:
        self.words: dict[tuple[str, ...], Word] = {}
        # The first role wins, so a refusal in one language beats a yes in another.
        for role in (*_Words.model_fields, *ACTIONS):
            for pattern in (p for language in languages for p in language.patterns[role]):
                for key in (tuple(tokens(phrase)) for phrase in _spell(pattern)):
                    word = ("detail", pattern) if role == "synonyms" else (role, " ".join(key))
                    self.words.setdefault(key, Word(*word))
        self._beginnings = {key[: end + 1] for key in self.words for end in range(len(key))}

    def read(self, text: str) -> list[Word]:
        """Divide a text into the longest listed phrases, and the tokens between them."""
        found = tuple(tokens(text))
        # A mark that opens a message can strike it out or negate it: "~~yes~~", "!yes".
        words = [Word("symbol", found[0])] if found and found[0] in PAUSES else []
        start = 0
        while start < len(found):
            word, after = None, start + 1
            for end in range(start + 1, len(found) + 1):
                if (phrase := found[start:end]) not in self._beginnings:
                    break
                if phrase in self.words:
                    word, after = self.words[phrase], end
            words.append(word or _unlisted(found[start]))
            start = after
        return words
