"""`headrace dispatcher` and `headrace worker`. They run until SIGTERM or Ctrl-C."""

from __future__ import annotations

import argparse
import contextlib
import functools
import logging
import resource
import signal
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

_SECRET = "The secret is HEADRACE_TOKEN, or else the private file that the dispatcher makes."


def _add_listening(parser: argparse.ArgumentParser, port: int) -> None:
    parser.epilog = _SECRET
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="where to listen (default: %(default)s)")
    add("--port", type=int, default=port, help="0 is any free one (default: %(default)s)")
    add("--tls-cert", metavar="FILE", help="a certificate in PEM form, which turns TLS on")
    add("--tls-key", metavar="FILE", help="its key, unless that is in the same file")
    add("--plaintext", action="store_true", help="listen beyond loopback without TLS")
    add("--metrics-port", type=int, metavar="PORT", help="serve /metrics, /healthz and /readyz")
    add("--metrics-host", metavar="HOST", help="where those listen (default: 127.0.0.1)")


def add_dispatcher(parser: argparse.ArgumentParser) -> None:
    _add_listening(parser, 5050)
    parser.add_argument(
        "--lost-after",
        type=float,
        metavar="SECONDS",
        help="the silence after which a worker or job is given up (default: 10)",
    )
    parser.add_argument(
        "--max-message",
        metavar="SIZE",
        help="the limit on a pickled pipeline and on an element (default: 2GiB)",
    )
    parser.set_defaults(action=_dispatcher, parser=parser)


def add_worker(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dispatcher", required=True, metavar="HOST:PORT", help="the dispatcher's address")
    _add_listening(parser, 0)
    add("--advertise", metavar="HOST[:PORT]", help="how jobs reach this worker, if not evident")
    add("--processes", type=int, help="for each job (default: one for each core)")
    add("--window", metavar="SIZE", help="what it keeps of shared streams (default: 512MiB)")
    add(
        "--drain-timeout",
        type=float,
        default=20.0,
        metavar="SECONDS",
        help="how long tasks in hand may take after SIGTERM (default: 20)",
    )
    parser.set_defaults(action=_worker, parser=parser)


class _Terminated(BaseException):
    pass


def _terminate(*_: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise _Terminated


def _start(kind: Callable[..., T], arguments: argparse.Namespace, *names: str) -> T:
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    with contextlib.suppress(ValueError, OSError):  # Each peer takes a descriptor.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if arguments.metrics_host is not None and arguments.metrics_port is None:
        arguments.parser.error("--metrics-host needs --metrics-port")
    return _make(kind, arguments, "host", "port", *names)


def _make(kind: Callable[..., T], arguments: argparse.Namespace, *names: str) -> T:
    names += ("tls_cert", "tls_key", "plaintext")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    try:
        return kind(**given)
    except (OSError, ValueError) as error:
        arguments.parser.exit(1, f"{arguments.parser.prog}: {error}\n")
        raise


def _monitor(
    arguments: argparse.Namespace,
    status: Callable[[], Any],
    metrics: Callable[[Any], Iterable[str]],
) -> contextlib.AbstractContextManager[Any]:
    from headrace.service._monitor import Monitor

    if arguments.metrics_port is None:
        return contextlib.nullcontext()
    host = "127.0.0.1" if arguments.metrics_host is None else arguments.metrics_host
    kind = functools.partial(Monitor, status, metrics, host=host, port=arguments.metrics_port)
    monitor = _make(kind, arguments)
    logging.getLogger("headrace").info("Metrics and probes are at %s", monitor.url)
    return monitor


def _serve_until_terminated(line: str) -> None:
    with contextlib.suppress(_Terminated):
        signal.signal(signal.SIGTERM, _terminate)
        print(line, flush=True)
        while True:
            time.sleep(0.2)  # A signal that another thread has caught does not end a wait.


def _dispatcher(arguments: argparse.Namespace) -> int:
    from headrace.service import Dispatcher
    from headrace.service._monitor import dispatcher_metrics

    with (
        _start(Dispatcher, arguments, "lost_after", "max_message") as dispatcher,
        _monitor(arguments, dispatcher._status, dispatcher_metrics),
    ):
        _serve_until_terminated(f"The dispatcher listens at {dispatcher.address}")
    return 0


def _worker(arguments: argparse.Namespace) -> int:
    from headrace.service import Worker
    from headrace.service._monitor import worker_metrics

    arguments.address = arguments.dispatcher
    with (
        _start(Worker, arguments, "address", "processes", "advertise", "window") as worker,
        _monitor(arguments, worker._status, worker_metrics),
    ):
        _serve_until_terminated(f"The worker listens at {worker.address}")
        worker.drain(arguments.drain_timeout)
    return 0
