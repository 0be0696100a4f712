"""A listening socket, with a thread for each peer."""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import math
import operator
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from headrace._workers._channel import closed_in_forks
from headrace.service._link import Json, Link, Tls, build, describe
from headrace.service._secret import Refused, Secret

Path = str | os.PathLike[str]

log = logging.getLogger("headrace")

_MOST_STRANGERS = 256  # Peers that have yet to prove themselves.
_SECONDS_BETWEEN_COMPLAINTS = 10.0


def spawn(name: str, body: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=body, args=arguments, name=f"headrace-{name}", daemon=True)
    thread.start()
    return thread


def listen(host: str, port: int, is_protected: bool) -> socket.socket:
    """Beyond loopback only if `is_protected`: by TLS, or by the user's word."""
    if not 0 <= operator.index(port) < 1 << 16:
        raise ValueError(f"port must lie between 0 and 65535, but got {port}.")
    found = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
    family, _, _, _, place = min(found, key=lambda each: each[0] != socket.AF_INET)
    number = ipaddress.ip_address(place[0])
    if not (number.is_loopback or is_protected):
        raise ValueError(
            f"Other machines can reach {number}, so it needs TLS (--tls-cert and --tls-key), "
            "or --plaintext if you trust the network."
        )
    listener = socket.create_server(
        place,
        family=family,
        backlog=socket.SOMAXCONN,
        dualstack_ipv6=family == socket.AF_INET6 and number.is_unspecified,
    )
    closed_in_forks.add(listener)
    return listener


class Server:
    def __init__(
        self, host: str, port: int, tls_cert: Path | None, tls_key: Path | None, plaintext: bool
    ) -> None:
        if tls_cert is None and tls_key is not None:
            raise ValueError("A TLS key needs its certificate.")
        if tls_cert is not None and plaintext:
            raise ValueError("Choose either TLS or plaintext.")
        self._tls = None if tls_cert is None else Tls(tls_cert, tls_key)
        self._socket = listen(host, port, is_protected=bool(self._tls or plaintext))
        number = ipaddress.ip_address(self._socket.getsockname()[0])
        self.is_everywhere = number.is_unspecified
        self.is_loopback = number.is_loopback
        self.port: int = self._socket.getsockname()[1]
        self._lock = threading.Lock()
        self._peers: dict[Link, threading.Thread] = {}
        self._strangers: dict[Link, None] = {}
        self._is_closed = False
        self._acceptor: threading.Thread | None = None
        self._last_complaint = -math.inf

    def start(self, secret: Secret, roles: Mapping[str, Callable[[Link, Json], None]]) -> None:
        """The function for a peer's role gets its link and its first message, and must answer."""
        self._secret, self._roles = secret, roles
        self._acceptor = spawn("listen", self._accept_all)

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._acceptor is not None:
            self._acceptor.join()
        self._socket.close()
        with self._lock:
            peers = dict(self._peers)
        for link in peers:
            link.hang_up()
        for thread in peers.values():
            thread.join()

    def _accept_all(self) -> None:
        while not self._is_closed:
            try:
                connection, (host, *_) = self._socket.accept()
                self._admit(Link(connection), host)
            except (OSError, RuntimeError) as error:  # No descriptor or no thread is free.
                if not self._is_closed:
                    self._complain(f"Could not accept a connection: {error}")
                    time.sleep(0.05)

    def _admit(self, link: Link, host: str) -> None:
        with self._lock:
            self._peers[link] = spawn("peer", self._serve, link, host)
            self._strangers[link] = None
            if len(self._strangers) > _MOST_STRANGERS:
                del self._strangers[oldest := next(iter(self._strangers))]
                oldest.hang_up()

    def _serve(self, link: Link, host: str) -> None:
        try:
            link.prove_as_server(self._secret, self._tls)
            with self._lock:
                self._strangers.pop(link, None)
            hello = link.receive_json()
            if refusal := self._refusal_of(hello):
                link.send_json({"refusal": refusal})
                raise Refused(refusal)
            self._roles[hello["role"]](link, hello)
        except Refused as error:
            self._complain(f"Refused a peer at {host}: {error}")
        except OSError as error:
            log.debug("Lost a peer at %s: %s", host, describe(error))
        except Exception:
            log.exception("Dropped a peer at %s", host)
        finally:
            link.close()
            with self._lock:
                del self._peers[link]
                self._strangers.pop(link, None)

    def _refusal_of(self, hello: Json) -> str | None:
        if hello.get("role") not in self._roles:
            return "a dispatcher's address is needed where a worker's was given, or the reverse."
        if hello.get("build") != build() and hello["role"] != "status":
            return f"the service runs {build()}, not {hello.get('build')}."
        return None

    def _complain(self, text: str) -> None:
        """A stranger must not be able to flood the log."""
        if time.monotonic() - self._last_complaint > _SECONDS_BETWEEN_COMPLAINTS:
            self._last_complaint = time.monotonic()
            log.warning("%s", text)
