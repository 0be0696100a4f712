"""Joins a client's connection to a process of its own, on a worker."""

from __future__ import annotations

import contextlib
import select
import threading

from headrace._errors import unskippable
from headrace._workers._failures import pack_error
from headrace._workers._pool import PATIENCE_SECONDS
from headrace._workers._protocol import Connection, Reply
from headrace.service._link import Link, TooLarge, describe
from headrace.service._messages import Ended, Leaving, Terms
from headrace.service._server import spawn


def report_failure(link: Link, error: Exception) -> None:
    """Ends the client's job."""
    link.send(Reply(None, failure=pack_error(unskippable(error))))


def relay(link: Link, process: Connection, terms: Terms, draining: threading.Event) -> None:
    """Returns when either has gone. Replies go from shared memory to the socket unopened."""
    client_has_gone = threading.Event()
    troubles: list[OSError] = []
    requests = spawn("requests", _pass_requests, link, process, troubles, client_has_gone)
    blameless: str | None = "has stopped answering"
    try:
        is_frozen = _pass_replies(link, process, terms, draining)
        if troubles:
            blameless = f"could not be given a request: {describe(troubles[0])}"
        elif not is_frozen:
            blameless = None
    finally:
        process.hang_up()
        how = process.finish(0.0 if blameless else PATIENCE_SECONDS)
        if not client_has_gone.is_set():
            with contextlib.suppress(OSError):
                link.send(Ended(blameless or how, by_itself=not blameless))
            # Closing with requests unread would reset the connection, and take that along.
            client_has_gone.wait(terms.beat)
        link.hang_up()
        requests.join()


def _pass_requests(
    link: Link, process: Connection, troubles: list[OSError], client_has_gone: threading.Event
) -> None:
    try:
        while True:
            message, buffers = link.receive()
            try:
                process.send(message, buffers)
            except OSError as error:  # As when no descriptor is free. No answer would ever come.
                troubles[:] = troubles or [error]
                process.hang_up()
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
