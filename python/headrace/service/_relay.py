"""Joins a client's connection to a process of its own, on a worker."""

from __future__ import annotations

import contextlib
import select
import threading

from headrace._errors import unskippable
from headrace._workers._failures import pack_error
from headrace._workers._pool import PATIENCE_SECONDS
from headrace._workers._protocol import Connection, Reply
from headrace.service._link import Link, TooLarge
from headrace.service._messages import Ended, Leaving, Terms
from headrace.service._server import spawn


def report_failure(link: Link, error: Exception) -> None:
    """Ends the client's job."""
    link.send(Reply(None, failure=pack_error(unskippable(error))))


def relay(link: Link, process: Connection, terms: Terms, draining: threading.Event) -> None:
    """Returns when either has gone. Replies go from shared memory to the socket unopened."""
    client_has_gone = threading.Event()
    requests = spawn("requests", _pass_requests, link, process, client_has_gone)
    patience = 0.0
    try:
        is_frozen = _pass_replies(link, process, terms, draining)
        patience = 0.0 if is_frozen else PATIENCE_SECONDS
    finally:
        process.hang_up()
        how = process.finish(patience)
        if not client_has_gone.is_set():
            with contextlib.suppress(OSError):
                link.send(Ended(how, True) if patience else Ended("has stopped answering", False))
            # Closing with requests unread would reset the connection, and take that along.
            client_has_gone.wait(terms.beat)
        link.hang_up()
        requests.join()


def _pass_requests(link: Link, process: Connection, client_has_gone: threading.Event) -> None:
    try:
        while True:
            message, buffers = link.receive()
            with contextlib.suppress(OSError):  # The process has ended, as the other thread sees.
                process.send(message, buffers)
            del buffers
    except OSError:
        pass
    finally:
        client_has_gone.set()
        link.hang_up()
        process.hang_up()


def _pass_replies(link: Link, process: Connection, terms: Terms, draining: threading.Event) -> bool:
    """Whether the process is frozen, rather than gone."""
    poller = select.poll()
    poller.register(process, select.POLLIN)
    has_warned = False
    while True:
        if draining.is_set() and not has_warned:
            link.send(Leaving())
            has_warned = True
        if poller.poll(terms.beat * 1000):
            try:
                link.send_frame(process.receive_frame())
            except EOFError:
                return False
            except TooLarge as error:
                report_failure(link, error)
        elif not process.is_alive():
            return False
        elif process.stopped_seconds() > terms.lost_after:
            return True
        else:
            link.send_heartbeat()
