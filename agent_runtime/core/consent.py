"""The runtime's own reading of a customer's reply. It needs no model, and trusts none."""

from collections.abc import Sequence
from enum import StrEnum

from agent_runtime.core.language import Language


class Plain(StrEnum):
    YES = "yes"
    NO = "no"
    WITHDRAW = "withdraw"
    PERSON = "person"


_PLAIN = {
    "yes": Plain.YES,
    "yes please": Plain.YES,
    "no": Plain.NO,
    "never mind": Plain.WITHDRAW,
    "person": Plain.PERSON,
}


class Reader:
    def __init__(self, languages: Sequence[Language]) -> None:
        self._languages = tuple(languages)

    def plain(self, text: str) -> Plain | None:
        return _PLAIN.get(text.lower().replace(",", "").strip(" .!"))

    def agrees(self, text: str, summary: str) -> bool:
        return self.plain(text) is Plain.YES

    def refuses(self, text: str) -> bool:
        return self.plain(text) in (Plain.NO, Plain.WITHDRAW)
