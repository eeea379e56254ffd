"""Where a conversation's parts are stored: their keys, and the lists that its record is on."""

from agent_runtime.core.records import CaseFile, Conversation, Seen, dump
from agent_runtime.stores.base import DUE, INBOX, RECENT, Write

RECENT_IDS = 8


def conversation_key(conversation: str) -> str:
    return f"conversation:{conversation}"


def case_key(case: str) -> str:
    return f"case:{case}"


def message_key(conversation: str, message_id: str) -> str:
    return f"message:{conversation}\t{message_id}"  # No id holds a tab.


def conversations_of(user: str) -> str:
    return f"conversations:{user}"


def file_away(record: Conversation, writes: dict[str, Write], at_once: bool) -> None:
    """Keep the record small: what no longer changes gets a record of its own, among `writes`.

    A case waits for the next commit unless `at_once`, since most conversations have no next.
    """
    filed, record.settled = [record.settled] if record.settled else [], None
    for case in record.cases.copy():
        if case.settled:
            record.cases.remove(case)
            # Only a case with a plan is sure to have a file already, which leads here.
            if at_once or record.settled or not case.plans:
                filed.append(case)
            else:
                record.settled = case
    for case in filed:
        key = case_key(case.id)
        writes[key] = Write(key, None, dump(CaseFile(record.id, case)))
    while len(record.taken) > RECENT_IDS:
        oldest = next(iter(record.taken))
        key = message_key(record.id, oldest)
        writes[key] = Write(key, None, dump(Seen(record.taken.pop(oldest))))


def lists_of(record: Conversation, now: float) -> dict[str, float]:
    """The lists that it is on, so that the sweep and the inbox never read the rest."""
    lists = {RECENT: record.updated}
    due: list[float] = []
    waiting: list[float] = []
    for notice in record.outbox:
        due.append(notice.due)
    for case in record.cases:
        due += case.due()
        for _, since, _ in case.needs_person():
            waiting.append(since)
    if record.erasing and record.erasable:
        due.append(now)
    if due:
        lists[DUE] = min(due)
    if waiting:
        lists[INBOX] = min(waiting)
    if record.user is not None:
        lists[conversations_of(record.user)] = 0
    return lists
