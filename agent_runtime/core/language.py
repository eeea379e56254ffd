"""A language: what the runtime says in it, and the words by which it reads a reply.

Both are data, in one TOML file a language. A file is checked in full when it is loaded, so
`say` cannot fail on a missing message or placeholder in front of a customer.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from agent_runtime.core.files import load_toml

SHIPPED = ("en", "zh", "ko")


class _File(BaseModel):
    code: str | None = None
    extends: str | None = None
    messages: dict[str, str] = {}
    words: dict[str, list[str]] = {}


@dataclass(frozen=True, eq=False)
class Language:
    code: str
    messages: Mapping[str, str] = field(repr=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Language":
        file = load_toml(_File, path)
        return cls(file.code or Path(path).stem, {**_shipped("en").messages, **file.messages})

    def say(self, key: str, /, **values: object) -> str:
        return self.messages[key].format_map(values)


Choice = str | os.PathLike[str] | Language


@cache
def _shipped(code: str) -> Language:
    return Language(code, load_toml(_File, Path(__file__).parent / "languages/en.toml").messages)


def languages(choice: Choice | Sequence[Choice] = "en") -> tuple[Language, ...]:
    choices = [choice] if isinstance(choice, str | os.PathLike | Language) else choice
    chosen = [
        c if isinstance(c, Language) else _shipped(c) if c in SHIPPED else Language.load(c)
        for c in choices
    ]
    return tuple(dict.fromkeys([*chosen, *map(_shipped, SHIPPED)]))
