"""The share of recorded replies that count as consent, given a model that agrees to everything.

    python benchmarks/consent.py REPLIES.jsonl [--list accepted|refused]

Each line of the file is {"shown": what the agent asked, "reply": what the customer answered}.
"""

import argparse
import json
from pathlib import Path

from agent_runtime.core.consent import Plain, Reader
from agent_runtime.core.language import languages

UNRELATED = "Refund $40.00 on order A1001"


def load(path: Path) -> list[dict[str, str]]:
    lines = path.read_text(encoding="utf-8-sig").split("\n")
    return [json.loads(line) for line in lines if line.strip()]


def accepted(pairs: list[dict[str, str]], summary: str | None = None) -> list[bool]:
    """Judge each reply against `summary`, or else against what was shown, as a one-line plan."""
    reader = Reader(languages())
    return [reader.agrees(p["reply"], summary or " ".join(p["shown"].split())) for p in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("replies", type=Path, help="a JSON Lines file of shown and reply")
    parser.add_argument("--list", choices=["accepted", "refused"], help="print these replies")
    parser.add_argument("--summary", default=UNRELATED, help="the terse summary to try as well")
    args = parser.parse_args()
    pairs = load(args.replies)
    reader = Reader(languages())
    results = {
        "plain yes": [reader.plain(pair["reply"]) is Plain.YES for pair in pairs],
        "shown": accepted(pairs),
        "terse": accepted(pairs, args.summary),
    }
    if args.list:
        for index, pair in enumerate(pairs):
            wanted = args.list == "accepted"
            if under := [name for name in ("shown", "terse") if results[name][index] == wanted]:
                print(f"{index + 1:4} {'+'.join(under):11} {pair['reply']!r}")
    for name, verdicts in results.items():
        print(f"{name:9} {sum(verdicts):4} of {len(pairs)}  {sum(verdicts) / len(pairs):.1%}")


if __name__ == "__main__":
    main()
