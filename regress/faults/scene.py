"""One round: requests side by side, and the moment among them at which a fault strikes."""

import random
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass

from harness import DEADLINE, SANITIZER_REPORT
from ledger import Harm, Ledger
from rig import Rig
from violation import Violation

Trace = Callable[[str], None]


@dataclass
class Answer:
    status: int
    output: bytes
    error: str


class Scene:
    def __init__(self, rig: Rig, ledger: Ledger, seed: str, trace: Trace) -> None:
        self.rig, self.ledger, self.trace = rig, ledger, trace
        self.chance = random.Random(seed)
        self.start = time.monotonic()
        self.harm = Harm()
        self.node = "a"  # the one to strike
        self.clients: list[subprocess.Popen[bytes]] = []
        self.work: list[Callable[[], None]] = []
        self.running: list[futures.Future[None]] = []

        # The fault is timed by one request: as that is made, its kind is known.
        self.cue, self.cue_answered = threading.Event(), threading.Event()
        self.cued_kind = ""
        self.has_struck = False
        self.requests_met = 0

    def request(self, through: str, *args: object, data: bytes = b"") -> Answer:
        shown = " ".join(str(word).partition("\n")[0][:40] for word in args)
        self.trace(f"{through}> {shown}")
        self.clients.append(client := self.rig[through].spawn(*args))
        try:
            output, error = client.communicate(data, timeout=2 * DEADLINE)
        except subprocess.TimeoutExpired:
            raise Violation("hung", f"{shown} has no answer after {2 * DEADLINE:g} s") from None
        answer = Answer(client.returncode, output, error.decode(errors="replace").strip())
        self.trace(f"{through}< {shown}: {answer.status} {answer.error}")
        if SANITIZER_REPORT.search(answer.error):
            raise Violation("crashed", answer.error)
        return answer

    def begin(self, latest: float = 1.3) -> None:
        """Start the work, and return when it is time to strike.

        That is at any point of the cued request, or as soon as it is answered.
        """
        share = self.chance.uniform(0, latest)
        self.start_work()
        self.cue.wait()
        cued, usual = time.monotonic(), self.rig.durations[self.cued_kind]
        if self.cue_answered.wait(share * usual):
            self.rig.durations[self.cued_kind] = (usual + time.monotonic() - cued) / 2
        elif share > 0.8:
            self.rig.durations[self.cued_kind] *= 1.5
        self.has_struck = True
        self.requests_met = len(self.waiting_clients())

    def start_work(self) -> None:
        pool = futures.ThreadPoolExecutor(len(self.work) + 1)
        self.running = [pool.submit(work) for work in self.work]
        pool.shutdown(wait=False)

    def waiting_clients(self) -> "list[subprocess.Popen[bytes]]":
        return [client for client in list(self.clients) if client.returncode is None]

    def is_over(self, within: float = 0) -> bool:
        return not futures.wait(self.running, within).not_done

    def finish(self) -> None:
        for work in self.running:
            work.result()
