"""The tie between a worker or a job and the dispatcher."""

from __future__ import annotations

import threading
from collections.abc import Callable

from headrace.service._link import Dialer, Json, Link
from headrace.service._messages import Terms
from headrace.service._server import spawn

_FIRST_RETRY_SECONDS = 0.05


class Reporter:
    """Sends a whole report at each beat, so a dispatcher that has restarted misses nothing.

    Args:
        report: Makes one, given the address by which this machine reaches the dispatcher.
        heed: Takes each answer, or the error of an attempt that has failed.
    """

    def __init__(
        self,
        address: str,
        role: str,
        dialer: Dialer,
        report: Callable[[str], Json],
        heed: Callable[[Json | OSError], None],
    ) -> None:
        self.terms = Terms()
        self._address, self._role, self._dialer = address, role, dialer
        self._report, self._heed = report, heed
        self._is_due = threading.Event()
        self._is_closed = False
        self._link: Link | None = None
        self._pause = _FIRST_RETRY_SECONDS

    def start(self) -> None:
        spawn("report", self._run)

    def report_now(self) -> None:
        self._is_due.set()

    def close(self) -> None:
        self._is_closed = True
        self._is_due.set()
        if (link := self._link) is not None:
            link.hang_up()

    def _run(self) -> None:
        while not self._is_closed:
            try:
                self._converse()
            except OSError as error:
                if not self._is_closed:
                    self._heed(error)
                    self._rest(is_eager=True)

    def _converse(self) -> None:
        link, terms = self._dialer.dial(self._address, {"role": self._role}, self.terms.lost_after)
        self._link, self.terms, self._pause = link, Terms(**terms), _FIRST_RETRY_SECONDS
        try:
            link.set_patience(self.terms.lost_after)
            while not self._is_closed:
                answer = link.ask(self._report(link.socket.getsockname()[0]))
                self._heed(answer)
                self._rest(is_eager=answer.get("workers") == 0)
        finally:
            link.close()

    def _rest(self, is_eager: bool) -> None:
        if self._is_due.wait(min(self._pause, self.terms.beat) if is_eager else self.terms.beat):
            self._is_due.clear()
        self._pause = min(2 * self._pause, self.terms.beat) if is_eager else _FIRST_RETRY_SECONDS
