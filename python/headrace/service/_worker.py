"""A worker of the service. No job's code runs in its own process."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterator
from typing import Self

from headrace import _native
from headrace._built_in import positive
from headrace.service._dispatcher import byte_size
from headrace.service._hubs import Hubs
from headrace.service._link import Dialer, Json, Link, describe, join_address, split_address
from headrace.service._messages import Leaving, Terms
from headrace.service._processes import Processes
from headrace.service._relay import relay
from headrace.service._reporter import Reporter
from headrace.service._secret import Refused
from headrace.service._server import Path, Server, log

_POLL_SECONDS = 0.1


class Worker:
    """Runs the tasks of a dispatcher's jobs until it is closed. It outlasts the dispatcher.

    Args:
        address: The dispatcher's. If it does not answer yet, the worker keeps trying.
        processes: How many each job may use here; by default one for each core.
        host: Where it listens. Beyond loopback it needs `tls_cert` or `plaintext`.
        port: With 0, any that is free.
        advertise: The `HOST` or `HOST:PORT` by which jobs reach it, if that is not evident.
        tls_cert: A PEM file with the certificate.
        tls_key: A PEM file with its key, unless that is in the same file.
        plaintext: Allows other machines without TLS.
        window: The bytes that it keeps of the streams which several consumers read.

    Raises:
        PermissionError: The dispatcher has another secret, or is another build.
    """

    def __init__(
        self,
        address: str,
        *,
        processes: int | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        advertise: str | None = None,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
        plaintext: bool = False,
        window: int | str = "512MiB",
    ) -> None:
        split_address(address)
        cores, _ = _native.limits_of(_native.Resources(None, None))
        self._count = cores if processes is None else positive("processes", processes)
        window = byte_size("window", window)
        self._advertised = _place_of(advertise) if advertise else None
        self._dispatcher, self._host = address, host
        self._id = os.urandom(8).hex()
        self._draining = threading.Event()
        self._changed = threading.Condition()
        self._connections = 0
        self._has_tried = self._is_registered = self._is_closed = False
        self._trouble: OSError | None = None
        dialer = Dialer()
        self._reporter = Reporter(address, "worker", dialer, self._report, self._heed)
        self._processes = Processes(self._count, address, dialer.secret)
        self._hubs = Hubs(self._processes, window, self._reporter.report_now)
        self._server = Server(host, port, tls_cert, tls_key, plaintext)
        self._address = self._address_from("127.0.0.1")
        try:
            self._server.start(dialer.secret, {"seat": self._serve_seat, "hub": self._serve_hub})
            self._reporter.start()
            with self._changed:
                while not self._has_tried:
                    self._changed.wait(_POLL_SECONDS)
            if isinstance(self._trouble, Refused):
                raise self._trouble
        except BaseException:
            self.close()
            raise

    @property
    def address(self) -> str:
        """The `HOST:PORT` by which jobs reach it."""
        return self._address

    def drain(self, timeout: float = 20.0) -> None:
        """Takes no more tasks, and closes once those in hand are done, or after `timeout`."""
        self._draining.set()
        self._reporter.report_now()
        with self._changed:
            self._changed.wait_for(lambda: not self._connections, timeout)
        self.close()

    def close(self) -> None:
        """Stops it at once. Its tasks are run again elsewhere."""
        self._is_closed = True
        self._reporter.close()
        self._hubs.close()
        self._server.close()
        self._processes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _status(self) -> Json:
        return {
            "id": self._id,
            "address": self._address,
            "processes": self._count,
            "registered": self._is_registered and not self._is_closed,
            "draining": self._draining.is_set(),
            "connections": self._connections,
            "hubs": self._hubs.keys(),
            "window_bytes": self._hubs.size(),
        }

    def _address_from(self, own_host: str) -> str:
        host, port = self._advertised or (own_host if self._server.is_everywhere else self._host, 0)
        return join_address(host, port or self._server.port)

    def _report(self, own_host: str) -> Json:
        self._processes.name = self._address = self._address_from(own_host)
        return self._status()

    def _heed(self, answer: Json | OSError) -> None:
        trouble = answer if isinstance(answer, OSError) else None
        is_news = type(trouble) is not type(self._trouble)
        if trouble is not None and is_news and (self._has_tried or type(trouble) is not Refused):
            log.warning(
                "The worker cannot reach the dispatcher at %s, and keeps trying: %s",
                self._dispatcher,
                describe(trouble),
            )
        with self._changed:
            self._has_tried, self._is_registered, self._trouble = True, trouble is None, trouble
            self._changed.notify_all()
        if trouble is None and not self._draining.is_set():
            self._processes.keep_spare()

    @contextlib.contextmanager
    def _session(self, link: Link) -> Iterator[Terms]:
        terms = self._reporter.terms
        link.send_json(dataclasses.asdict(terms))
        terms.apply_to(link)
        if self._draining.is_set():
            link.send(Leaving())
            while True:
                link.receive_frame()  # Raises when the client hangs up.
        with self._changed:
            self._connections += 1
        try:
            yield terms
        finally:
            with self._changed:
                self._connections -= 1
                self._changed.notify_all()

    def _serve_seat(self, link: Link, hello: Json) -> None:
        with self._session(link) as terms:
            relay(link, self._processes.take(), terms, self._draining)

    def _serve_hub(self, link: Link, hello: Json) -> None:
        with self._session(link) as terms:
            self._hubs.serve(link, hello, terms, self._draining)


def _place_of(advertised: str) -> tuple[str, int]:
    """Without a port, that is 0."""
    if advertised.count(":") == 1 or "]:" in advertised:
        return split_address(advertised)
    return split_address(join_address(advertised.strip("[]"), 1))[0], 0
