"""How durable stores encode a batch, and the check of the stored format as they connect."""

import json

from agent_runtime.core.errors import StoreError
from agent_runtime.stores.base import FORMAT

to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def check_format(found: object) -> None:
    if not str(found).isdecimal():
        raise StoreError("The store's format number cannot be read. Restore it from a backup.")
    if int(str(found)) > FORMAT:
        raise StoreError(
            f"The store has format {found}, and this release reads up to format {FORMAT}. "
            "Upgrade controlled-agent-runtime."
        )
