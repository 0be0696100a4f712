"""A process on a worker, as a client sees it."""

from __future__ import annotations

import queue
from collections.abc import Callable, Sequence
from typing import Any

from headrace._errors import unskippable
from headrace._workers._failures import pack_error
from headrace._workers._pool import Seat
from headrace._workers._protocol import Reply
from headrace.service._link import Dialer, Json, Link, TooLarge, describe
from headrace.service._messages import Ended, Terms
from headrace.service._secret import Refused
from headrace.service._server import spawn


class RemoteSeat(Seat):
    """Its own `Outlet`. It has threads, so that a frozen worker holds up nothing else.

    Args:
        deliver: Gets the seat with each message and its buffers. The last is an `Ended`.
    """

    def __init__(
        self, worker: str, address: str, deliver: Callable[[RemoteSeat, Any, Sequence[Any]], None]
    ) -> None:
        super().__init__(f"the worker at {address}")
        self.outlet = self
        self.worker = worker
        self.has_started = self.is_leaving = False
        self.has_come_back = False  # Its worker had hung up on the job before.
        self.was_hung_up_on = False  # Without a word, as by a worker that dies.
        self._address = address
        self._deliver = deliver
        self._outgoing: queue.SimpleQueue[tuple[Any, Sequence[Any]] | None] = queue.SimpleQueue()
        self._link: Link | None = None

    def connect(self, dialer: Dialer, hello: Json, patience: float) -> None:
        spawn("receive", self._run, dialer, hello, patience)

    def send(self, message: Any, buffers: Sequence[Any] = ()) -> None:
        self._outgoing.put((message, buffers))

    def hang_up(self) -> None:
        self._outgoing.put(None)
        if (link := self._link) is not None:
            link.hang_up()

    def _run(self, dialer: Dialer, hello: Json, patience: float) -> None:
        ending = Ended("has failed", False)
        try:
            self._link, answer = dialer.dial(self._address, hello, patience)
            ending = self._receive_all(self._link, Terms(**answer))
        except OSError as error:
            verb = "cannot be reached" if self._link is None else "is lost"
            why = str(error) if isinstance(error, Refused) else describe(error)
            ending = Ended(f"{verb}: {why}", False)
            self.was_hung_up_on = isinstance(error, ConnectionResetError)
        except Exception as error:
            self._fail(error)
        finally:
            self.hang_up()
            if self._link is not None:
                self._link.close()
            self._deliver(self, ending, ())

    def _receive_all(self, link: Link, terms: Terms) -> Ended:
        terms.apply_to(link)
        spawn("send", self._send_all, link, terms.beat)
        while True:
            message, buffers = link.receive()
            if isinstance(message, Ended):
                return Ended(f"has lost a process, which {message.how}", message.by_itself)
            self._deliver(self, message, buffers)
            del message, buffers

    def _send_all(self, link: Link, beat: float) -> None:
        try:
            while self._send_next(link, beat):
                pass
        except TooLarge as error:
            self._fail(error)
        except OSError:
            pass
        finally:
            link.hang_up()

    def _send_next(self, link: Link, beat: float) -> bool:
        try:
            outgoing = self._outgoing.get(timeout=beat)
        except queue.Empty:
            link.send_heartbeat()
            return True
        if outgoing is not None:
            link.send(*outgoing)
        return outgoing is not None

    def _fail(self, error: Exception) -> None:
        failure = pack_error(unskippable(error))
        self._deliver(self, Reply(None, failure=failure), ())
