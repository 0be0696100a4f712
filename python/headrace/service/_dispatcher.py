"""The dispatcher. No data and no code pass through it."""

from __future__ import annotations

import dataclasses
import math
import operator
import socket
import threading
from collections.abc import Callable
from typing import Any, Self

from headrace import _native
from headrace.service._link import Dialer, Json, Link, build, join_address
from headrace.service._messages import Terms
from headrace.service._roster import JobRecord, Roster
from headrace.service._secret import Secret
from headrace.service._server import Path, Server, log

_LEAST_MESSAGE_LIMIT = 16 << 20  # Replies of several elements stay well below this.


def byte_size(name: str, size: int | str, least: int = 1) -> int:
    count = _native.parse_byte_size(size) if isinstance(size, str) else operator.index(size)
    if count < least:
        raise ValueError(f"{name} must be at least {least:,} bytes, but got {size}.")
    return count


class Dispatcher:
    """Tells jobs where the workers are. It runs on threads of this process until it is closed.

    The secret is `HEADRACE_TOKEN`, or else a private file, which it makes if there is none.

    Args:
        port: With 0, any that is free.
        host: Where it listens. Beyond loopback it needs `tls_cert` or `plaintext`.
        tls_cert: A PEM file with the certificate.
        tls_key: A PEM file with its key, unless that is in the same file.
        plaintext: Allows other machines without TLS.
        lost_after: The seconds of silence after which any party gives another up.
        max_message: The limit on a pickled pipeline and on an element.
    """

    def __init__(
        self,
        port: int = 0,
        *,
        host: str = "127.0.0.1",
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
        plaintext: bool = False,
        lost_after: float = Terms.lost_after,
        max_message: int | str = Terms.max_message,
    ) -> None:
        if not 0.01 <= lost_after < math.inf:
            raise ValueError(f"lost_after must be at least 0.01 seconds, but got {lost_after}.")
        limit = byte_size("max_message", max_message, _LEAST_MESSAGE_LIMIT)
        self._terms = Terms(float(lost_after), limit)
        self._lock = threading.Lock()
        self._roster = Roster()
        self._speakers: dict[str, Link] = {}  # The latest link of each worker and job.
        secret = Secret()
        secret.make_unless_there()
        self._server = Server(host, port, tls_cert, tls_key, plaintext)
        self._host = socket.gethostname() if self._server.is_everywhere else host
        roles = {"worker": self._serve_worker, "job": self._serve_job, "status": self._serve_status}
        self._server.start(secret, roles)

    @property
    def address(self) -> str:
        """`HOST:PORT`, for `Worker` and `distribute`."""
        return join_address(self._host, self._server.port)

    def close(self) -> None:
        """Stops it. Jobs go on with the workers that they have."""
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _status(self) -> Json:
        with self._lock:
            return {"version": 1, "build": build(), **self._roster.status()}

    def _serve_status(self, link: Link, hello: Json) -> None:
        link.send_json(self._status())

    def _serve_worker(self, link: Link, hello: Json) -> None:
        def answer(report: Json) -> Json:
            if report["id"] not in self._roster.workers:
                log.info("The worker at %s has joined.", report["address"])
            self._roster.workers[report["id"]] = report
            return {}

        self._converse(link, self._roster.workers, answer)

    def _serve_job(self, link: Link, hello: Json) -> None:
        def answer(report: Json) -> Json:
            record = self._roster.jobs.setdefault(report["id"], JobRecord(report))
            record.update(report, self._terms.beat)
            return self._roster.answer(report)

        self._converse(link, self._roster.jobs, answer)

    def _converse(
        self, link: Link, records: dict[str, Any], answer: Callable[[Json], Json]
    ) -> None:
        """A party is known for as long as it reports."""
        link.set_patience(self._terms.lost_after)
        report = link.ask(dataclasses.asdict(self._terms))
        name = report["id"]
        try:
            while True:
                with self._lock:
                    self._speakers[name] = link
                    reply = answer(report)
                report = link.ask(reply)
        finally:
            with self._lock:
                if self._speakers.get(name) is link:
                    del self._speakers[name]
                    records.pop(name, None)


def fetch_status(address: str) -> Json:
    """The dispatcher's jobs and workers, and the wanted count of those. Raises an OSError."""
    link, status = Dialer().dial(address, {"role": "status"})
    link.close()
    return status
