"""The one rule about lists that every store applies: the shared three, and at most one other."""

from collections.abc import Mapping

from agent_runtime.core.errors import StoreError
from agent_runtime.stores.base import DUE, INBOX, RECENT

SHARED = (DUE, INBOX, RECENT)


def own_list(lists: Mapping[str, float]) -> str | None:
    """The name of the list, beside the shared ones, that a record is on."""
    own = None
    for name in lists:
        if name not in SHARED:
            if own is not None:
                raise StoreError(f"A record can be on at most one list beside {SHARED}.")
            own = name
    return own
