"""A tool's `resource`, `confirm` and `receipt`: templates that are checked when declared."""

import re
from collections.abc import Collection, Mapping
from datetime import date, time
from decimal import Decimal
from string import Formatter
from types import SimpleNamespace
from typing import Any

from agent_runtime.core.errors import ConfigError

_DATE_PARTS = ("%-?[YyFDx]", "%-?[mbBFDx]", "%-?[deFDx]")


class Template:
    def __init__(self, text: str, offered: Collection[str], where: str) -> None:
        try:
            parts = [part[1:] for part in Formatter().parse(text)]
        except ValueError as error:
            raise ConfigError(f"The {where} is not a valid template: {error}.") from None
        fields = [field for field, _, _ in parts if field is not None]
        self.text = text
        self.names = {re.split(r"[.\[]", field)[0] for field in fields}
        self.reads_facts = "facts" in self.names
        self._whole = {field for field, spec, _ in parts if field and not spec}
        self._formatted = [
            (field, spec)
            for field, spec, conversion in parts
            if field and spec and not (conversion or "{" in spec)
        ]
        self._dotted_facts = any(field.startswith("facts.") for field in fields)
        if unknown := self.names - set(offered):
            raise ConfigError(
                f"The {where} names {{{min(unknown)}}}. It can name: {', '.join(offered)}."
            )

    def render(self, values: Mapping[str, Any]) -> str:
        if self._dotted_facts and isinstance(values["facts"], Mapping):
            values = {**values, "facts": SimpleNamespace(**values["facts"])}
        return self.text.format_map(values)

    def shown(self, args: Mapping[str, Any]) -> set[str]:
        """The arguments that it shows in full: not a part of them, cut or rounded."""
        shown = self._whole
        for name, spec in self._formatted:
            if name in args and _is_whole(args[name], spec):
                shown = shown | {name}
        return shown


def _is_whole(value: object, spec: str) -> bool:
    if isinstance(value, date | time):  # No format of a time is likely to have its zone.
        return type(value) is date and all(re.search(part, spec) for part in _DATE_PARTS)
    text = format(value, spec)
    if not isinstance(value, int | float | Decimal):
        return str(value) in text
    scale = 100 if spec.endswith("%") else 1
    try:
        return Decimal(re.sub("[, %]", "", text)) == Decimal(str(value)) * scale
    except ArithmeticError:
        return False
