"""The policy, off the event loop and under a deadline, so that a slow one never delays the guard."""

import threading
from concurrent.futures import Future

from coolward.policies.policy import Policy, ask
from coolward.site.decision import PolicyFailure, Proposal
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot


class Proposer:
    def __init__(self, site: Site, policy: Policy) -> None:
        self._policy = policy
        self._allowed_s = site.control_period_s / 2
        self._answer: Future[Proposal | PolicyFailure] = Future()
        self._thread: threading.Thread | None = None
        self._deadline_s: float | None = None

    def ask(self, time_s: float, snapshot: Snapshot) -> None:
        self._deadline_s = time_s + self._allowed_s
        self._answer = Future()
        answer = self._answer
        if self._thread and self._thread.is_alive():
            answer.set_result(PolicyFailure("it is still working on an earlier period"))
            return
        # A daemon thread, so that a policy that never returns cannot hold up the exit.
        self._thread = threading.Thread(
            target=lambda: answer.set_result(ask(self._policy, time_s, snapshot)), daemon=True
        )
        self._thread.start()

    def collect(self, time_s: float) -> Proposal | PolicyFailure | None:
        """The outcome of the last `ask`, once."""
        if self._deadline_s is None or not (self._answer.done() or time_s >= self._deadline_s):
            return None
        self._deadline_s = None
        if self._answer.done():
            return self._answer.result()
        self.interrupt()
        return PolicyFailure(f"it gave no answer within {self._allowed_s:g} s")

    def interrupt(self) -> None:
        if self._thread and self._thread.is_alive() and (interrupt := getattr(self._policy, "interrupt", None)):
            interrupt()
            self._thread.join(0.01)
