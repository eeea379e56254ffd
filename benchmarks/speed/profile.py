"""Where a conversation's time goes, by sampling the running line on a timer."""

import signal
from collections import Counter

from benchmarks.speed.ours import Ours
from benchmarks.speed.workload import Shop, converse

# A sample belongs to the innermost frame that one of these matches.
AREAS = {
    "the store": ("agent_runtime/stores/",),
    "records and the journal": ("ledger.py", "filing.py", "journal.py", "core/records.py"),
    "the gate, three times": ("agent_runtime/gate/", "runtime/looks.py"),
    "prompts and proposals": ("/models/", "deliberation.py", "vetting.py", "prompt.py"),
    "the claim and the result": ("claims.py", "executor.py", "evidence.py", "runtime/tasks.py"),
    "messages and consent": ("chat.py", "answers.py", "cases.py", "consent.py", "queue.py"),
    "the stand-in model and shop": ("testing/models.py", "speed/ours.py"),
}


async def profile(places, scale):
    runtime, samples = Ours(Shop(), "memory://"), Counter()

    def sample(_, frame):
        while frame:
            for area, files in AREAS.items():
                if any(file in frame.f_code.co_filename for file in files):
                    samples[area] += 1
                    return
            frame = frame.f_back
        samples["the event loop and the rest"] += 1

    await converse(runtime, 50)
    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    await converse(runtime, 10_000 // scale)
    signal.setitimer(signal.ITIMER_PROF, 0)
    return {f"{area}, %": 100 * n / samples.total() for area, n in samples.most_common()}
