"""A tool's `resource`, `confirm` and `receipt`: templates that are checked when declared."""

import re
from collections.abc import Collection, Mapping
from string import Formatter
from types import SimpleNamespace
from typing import Any

from agent_runtime.core.errors import ConfigError

_TRUNCATES = re.compile(r"\.\d+s?$")


class Template:
    def __init__(self, text: str, offered: Collection[str], where: str) -> None:
        try:
            parts = [part[1:3] for part in Formatter().parse(text)]
        except ValueError as error:
            raise ConfigError(f"The {where} is not a valid template: {error}.") from None
        fields = [field for field, _ in parts if field is not None]
        self.text = text
        self.names = {re.split(r"[.\[]", field)[0] for field in fields}
        self.whole = {field for field, spec in parts if field and not _TRUNCATES.search(spec or "")}
        """The names that it shows in full, not just a part of."""
        self._dotted_facts = any(field.startswith("facts.") for field in fields)
        if unknown := self.names - set(offered):
            raise ConfigError(
                f"The {where} names {{{min(unknown)}}}. It can name: {', '.join(offered)}."
            )

    def render(self, values: Mapping[str, Any]) -> str:
        if self._dotted_facts and isinstance(values["facts"], Mapping):
            values = {**values, "facts": SimpleNamespace(**values["facts"])}
        return self.text.format_map(values)
