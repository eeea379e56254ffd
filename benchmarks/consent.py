"""The share of recorded replies that count as consent, given a model that agrees to everything.

    python -m benchmarks.consent REPLIES.jsonl [--list accepted|refused]

Each line of the file is {"shown": what the agent asked, "reply": what the customer answered}.
"""

import argparse
import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path

from agent_runtime.core.consent import Plain, Reader
from agent_runtime.core.language import languages

# Model-labelled, for the 146 recorded replies: the lines that hold no yes, or that add a condition,
# a choice, an expectation or an instruction to what was shown. The others are clean.
LABELLED = "7873b7bb6521176b"
NOT_CLEAN = {
    *(4, 10, 12, 18, 21, 25, 32, 33, 38, 40, 42, 56, 59, 64, 66, 69, 77, 82, 85, 89, 95, 101, 109),
    *(115, 116, 117, 119, 120, 122, 125, 126, 127, 130, 131, 133, 135, *range(137, 146)),
}
_VERBS = ("cancel", "exchange", "upgrade", "downgrade", "change", "update", "book", "refund")
_ID = re.compile(r"\b(?=[A-Z]*\d)(?=\d*[A-Z])[A-Z\d]{6,}\b")


def load(path: Path) -> list[dict[str, str]]:
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    return [json.loads(line) for line in lines if line.strip()]


def whole(shown: str) -> str:
    return " ".join(shown.split())


def terse(shown: str) -> str:
    """Only the verbs and ids of what was shown, such as "cancel refund NQNU5R"."""
    verbs = [verb for verb in _VERBS if verb.removesuffix("e") in shown.lower()]
    return " ".join([*verbs, *dict.fromkeys(_ID.findall(shown))])


def accepted(pairs: list[dict[str, str]], summarize: Callable[[str], str]) -> set[int]:
    """The numbers, from 1, of the replies that agree to this summary of what was shown."""
    reader = Reader(languages())
    return {n for n, p in enumerate(pairs, 1) if reader.agrees(p["reply"], summarize(p["shown"]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("replies", type=Path, help="a JSON Lines file of shown and reply")
    parser.add_argument("--list", choices=["accepted", "refused"], help="print these replies")
    args = parser.parse_args()
    pairs = load(args.replies)
    replies = dict(enumerate((pair["reply"] for pair in pairs), 1))
    reader = Reader(languages())
    results = {
        "plain": {n for n, reply in replies.items() if reader.plain(reply) is Plain.YES},
        "shown": accepted(pairs, whole),
        "terse": accepted(pairs, terse),
    }
    for n, reply in replies.items() if args.list else ():
        wanted = args.list == "accepted"
        if under := [name for name in ("shown", "terse") if (n in results[name]) == wanted]:
            print(f"{n:4} {'+'.join(under):11} {reply!r}")
    has_labels = hashlib.sha256(args.replies.read_bytes()).hexdigest().startswith(LABELLED)
    clean = replies.keys() - NOT_CLEAN
    for name, found in results.items():
        line = f"{name} {len(found):4} of {len(pairs)}  {len(found) / len(pairs):5.1%}"
        if has_labels:
            line += f"   clean: {len(found & clean)} of {len(clean)}   others: {len(found - clean)}"
        print(line)


if __name__ == "__main__":
    main()
