"""The check of the stored format that each durable store makes as it connects."""

from agent_runtime.core.errors import StoreError
from agent_runtime.stores.base import FORMAT


def check_format(found: object) -> None:
    if not str(found).isdecimal():
        raise StoreError("The store's format number cannot be read. Restore it from a backup.")
    if int(str(found)) > FORMAT:
        raise StoreError(
            f"The store has format {found}, and this release reads up to format {FORMAT}. "
            "Upgrade controlled-agent-runtime."
        )
