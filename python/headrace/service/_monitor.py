"""Prometheus metrics and probes, over HTTP. It is read-only, and asks for no secret."""

from __future__ import annotations

import contextlib
import http.server
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

from headrace.service._link import HANDSHAKE_SECONDS, Json, Tls, join_address
from headrace.service._server import Path, listen, spawn

_MOST_REQUESTS = 32  # At once. Each takes a thread.


class _Metric(NamedTuple):
    name: str  # A counter's ends in `_total`.
    key: str
    meaning: str
    number_of: Callable[[Any], float] = float


_OF_POOL = [
    _Metric("wanted_workers", "wanted_workers", "The workers that would satisfy all jobs."),
    _Metric("workers", "workers", "The workers that report, draining ones included.", len),
    _Metric("jobs", "jobs", "The jobs that report.", len),
    _Metric("uptime_seconds", "uptime_seconds", "Since the dispatcher started."),
]
_OF_WORKER = [
    _Metric("worker_processes", "processes", "How many each job may use on the worker."),
    _Metric("worker_connections", "connections", "From jobs to the worker's processes and hubs."),
    _Metric("worker_draining", "draining", "1 if the worker takes no more tasks."),
    _Metric("worker_window_bytes", "window_bytes", "What the worker keeps of shared streams."),
]
_LOAD = _Metric("worker_load_ratio", "load", "The share of its processes' time spent on tasks.")
_REGISTERED = _Metric("worker_registered", "registered", "1 if the dispatcher answers the worker.")
_OF_JOB = [
    _Metric("job_processes", "processes", "Those that the job has."),
    _Metric("job_wanted_processes", "wanted_processes", "Those that the job could keep busy."),
    _Metric("job_elements_total", "elements", "Those that workers have sent to the job."),
    _Metric("job_bytes_total", "bytes", "The size of those elements."),
    _Metric("job_elements_per_second", "elements_per_second", "Over the last few reports."),
    _Metric("job_bytes_per_second", "bytes_per_second", "Over the last few reports."),
    _Metric("job_starved_ratio", "starved", "The share of its time in which the trainer waits."),
    _Metric("job_stalled", "stalled", "1 if the job has no way to progress.", bool),
]

_Row = tuple[dict[str, str], Json]  # Labels, and the record that has the values.


def dispatcher_metrics(status: Json) -> Iterator[str]:
    yield from _lines(_OF_POOL, [({}, status)])
    yield from _lines([*_OF_WORKER, _LOAD], list(map(_worker_row, status["workers"])))
    yield from _lines(_OF_JOB, list(map(_job_row, status["jobs"])))


def worker_metrics(status: Json) -> Iterator[str]:
    return _lines([*_OF_WORKER, _REGISTERED], [_worker_row(status)])


def _worker_row(worker: Json) -> _Row:
    return {"worker_id": worker["id"], "address": worker["address"]}, worker


def _job_row(job: Json) -> _Row:
    # Prometheus has a label `job` of its own.
    labels = {"job_id": job["id"], "client": job["client"], "share": job["share"] or ""}
    return labels | {"shard": "/".join(map(str, job["shard"] or ()))}, job


def _lines(metrics: list[_Metric], rows: list[_Row]) -> Iterator[str]:
    labelled = [(_braced(labels), record) for labels, record in rows]
    for name, key, meaning, number_of in metrics:
        yield f"# HELP headrace_{name} {meaning}"
        yield f"# TYPE headrace_{name} {'counter' if name.endswith('_total') else 'gauge'}"
        for labels, record in labelled:
            yield f"headrace_{name}{labels} {float(number_of(record[key]))}"


def _braced(labels: dict[str, str]) -> str:
    def quoted(text: str) -> str:
        text = text.encode(errors="backslashreplace").decode()
        return '"' + text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'

    pairs = ",".join(f"{name}={quoted(text)}" for name, text in labels.items())
    return pairs and f"{{{pairs}}}"


def _why_unready(status: Json) -> str | None:
    """A dispatcher's status has neither key."""
    if status.get("draining"):
        return "draining"
    return None if status.get("registered", True) else "the dispatcher does not answer"


class Monitor:
    """Serves /metrics, /healthz and /readyz, under the service's rules on where to listen."""

    def __init__(
        self,
        status: Callable[[], Json],
        metrics: Callable[[Json], Iterable[str]],
        *,
        port: int,
        host: str = "127.0.0.1",
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
        plaintext: bool = False,
    ) -> None:
        self._status, self._metrics = status, metrics
        self._tls = None if tls_cert is None else Tls(tls_cert, tls_key)
        self._socket = listen(host, port, is_protected=bool(self._tls or plaintext))
        place = join_address(*self._socket.getsockname()[:2])
        self.url = f"{'https' if self._tls else 'http'}://{place}"
        self._lock = threading.Lock()
        self._peers: dict[socket.socket, None] = {}
        self._closed = threading.Event()
        self._acceptor = spawn("monitor", self._accept_all)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._closed.set()
        _hang_up(self._socket)
        self._acceptor.join()
        self._socket.close()

    def answer(self, path: str) -> tuple[int, str]:
        if path not in ("/metrics", "/healthz", "/readyz"):
            return 404, "There are /metrics, /healthz and /readyz."
        status = self._status()  # It takes locks, so a deadlock fails every probe.
        if path == "/metrics":
            return 200, "\n".join(self._metrics(status))
        why = _why_unready(status) if path == "/readyz" else None
        return (503, why) if why else (200, "ok")

    def _accept_all(self) -> None:
        while not self._closed.is_set():
            try:
                self._admit(*self._socket.accept())
            except (OSError, RuntimeError):  # Closed, or no descriptor or thread is free.
                self._closed.wait(0.05)

    def _admit(self, peer: socket.socket, place: Any) -> None:
        peer.settimeout(HANDSHAKE_SECONDS)
        if self._tls:
            peer = self._tls.context.wrap_socket(peer, True, do_handshake_on_connect=False)
        with self._lock:
            spawn("request", self._serve, peer, place)
            self._peers[peer] = None
            if len(self._peers) > _MOST_REQUESTS:  # Idle peers must not keep a probe out.
                del self._peers[oldest := next(iter(self._peers))]
                _hang_up(oldest)

    def _serve(self, peer: socket.socket, place: Any) -> None:
        try:
            with contextlib.suppress(OSError):
                if isinstance(peer, ssl.SSLSocket):
                    peer.do_handshake()
                _Request(peer, place, self)  # type: ignore[arg-type]
        finally:
            with self._lock:
                self._peers.pop(peer, None)
                peer.close()


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # Beneath TLS, which a thread uses.


class _Request(http.server.BaseHTTPRequestHandler):
    server: Monitor  # type: ignore[assignment]

    def do_GET(self) -> None:
        code, text = self.server.answer(self.path.partition("?")[0])
        body = f"{text}\n".encode()
        self.send_response(code)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Probes would fill the log."""
