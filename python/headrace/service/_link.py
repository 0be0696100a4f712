"""A connection between two parties that have proved to each other that they hold the secret.

The server opens with `_GREETING` and a nonce, and TLS starts if it says so. The client answers with
its nonce and proof, then the server with its proof. A proof is an HMAC of both nonces and of the
server's certificate, so nobody in the middle can put in another certificate, or none. Until then
only runs of a fixed length are read. Frames follow, the first of which are JSON.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import hmac
import json
import os
import pathlib
import re
import socket
import ssl
import struct
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

import headrace
from headrace import _native
from headrace._workers._channel import closed_in_forks
from headrace._workers._frames import Frame, aligned, parts_of
from headrace.service._pipes import Pipe, TlsPipe
from headrace.service._secret import VARIABLE, Refused, Secret

Json = dict[str, Any]

HANDSHAKE_SECONDS = 10.0
MOST_JSON_BYTES = 8 << 20

_MAGIC, _VERSION = b"headrace", 1
_NONCE_BYTES = _PROOF_BYTES = 32
_GREETING = struct.Struct(f"!8sB?{_NONCE_BYTES}s")  # Magic, version, whether TLS follows, nonce.
_HEADER = struct.Struct("!QQ")  # The sizes of a frame and of its head. An empty one is a heartbeat.
_PADDING = memoryview(bytes(aligned(1)))


class TooLarge(ValueError):
    def __init__(self, size: int, limit: int) -> None:
        super().__init__(
            f"A message of {size:,} bytes is beyond the service's limit of {limit:,}. The pickled "
            "pipeline must fit, and each element; see the dispatcher's --max-message."
        )


def split_address(address: str) -> tuple[str, int]:
    if not isinstance(address, str):
        raise TypeError(f"An address is a string, HOST:PORT, not {address!r}")
    match = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:/\s]+)):([0-9]{1,5})", address)
    if match is not None and 0 < (port := int(match[3])) < 1 << 16:
        with contextlib.suppress(UnicodeError):
            return (match[1] or match[2]).encode("idna").decode(), port
    raise ValueError(f"An address is HOST:PORT, not {address!r}")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@functools.cache
def build() -> str:
    """Names all that has to be equal for pickles and code to cross."""
    digest = hashlib.sha256()
    for file in sorted(pathlib.Path(headrace.__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return (
        f"Headrace {headrace.__version__} ({digest.hexdigest()[:8]}) on Python "
        f"{sys.version_info[0]}.{sys.version_info[1]} with NumPy {np.__version__.split('.')[0]}"
    )


def describe(error: BaseException) -> str:
    """Why a connection has failed."""
    if isinstance(error, BlockingIOError | TimeoutError):
        return "it has fallen silent"
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]


class Link:
    """Any thread may send, and one may receive. A failure is an OSError."""

    def __init__(self, connection: socket.socket) -> None:
        self.most_bytes = MOST_JSON_BYTES
        self.socket = connection
        self._pipe = Pipe(connection)
        self._sending = threading.Lock()
        closed_in_forks.add(connection)
        connection.setblocking(True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.set_patience(HANDSHAKE_SECONDS)

    def set_patience(self, seconds: float) -> None:
        """The peer has failed if no byte moves for this long."""
        limit = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, limit)

    def hang_up(self) -> None:
        """Ends every wait on it."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Only once no thread receives from it."""
        self.hang_up()
        with self._sending:
            self.socket.close()

    def prove_as_client(self, secret: Secret, peer: str, authority: str | None) -> None:
        magic, version, has_tls, their_nonce = _GREETING.unpack(self._pipe.read(_GREETING.size))
        if (magic, version) != (_MAGIC, _VERSION):
            raise Refused(f"{peer} is not this version of Headrace's service.")
        certificate = b""
        if has_tls:
            try:
                self._pipe = TlsPipe(self.socket, _client_context(authority), is_server=False)
            except ssl.SSLCertVerificationError as error:
                raise Refused(f"{authority} does not vouch for {peer}: {error}") from None
            certificate = self._pipe.peer_certificate()
        elif authority:
            raise Refused(f"{peer} has no TLS, which HEADRACE_TLS_CA asks for.")
        nonce = os.urandom(_NONCE_BYTES)
        session = their_nonce + nonce + certificate
        self._pipe.write([nonce, _proof(secret, b"client", session)])
        if not hmac.compare_digest(
            self._pipe.read(_PROOF_BYTES), _proof(secret, b"server", session)
        ):
            raise Refused(f"{peer} has another secret than this process; see {VARIABLE}.")

    def prove_as_server(self, secret: Secret, tls: Tls | None) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        self._pipe.write([_GREETING.pack(_MAGIC, _VERSION, tls is not None, nonce)])
        if tls is not None:
            self._pipe = TlsPipe(self.socket, tls.context, is_server=True)
        session = nonce + self._pipe.read(_NONCE_BYTES) + (tls.certificate if tls else b"")
        if not hmac.compare_digest(
            self._pipe.read(_PROOF_BYTES), _proof(secret, b"client", session)
        ):
            self._pipe.write([bytes(_PROOF_BYTES)])
            raise Refused("it does not have the secret")
        self._pipe.write([_proof(secret, b"server", session)])

    def send(self, message: Any, buffers: Sequence[Any] = ()) -> None:
        parts = parts_of(message, buffers)
        padded: list[Any] = []
        for part in parts:
            padded += (part, _PADDING[: aligned(len(part)) - len(part)])
        self._write(len(parts[0]), padded)

    def send_frame(self, frame: Frame) -> None:
        self._write(frame.head_size, [frame.body.data])

    def send_heartbeat(self) -> None:
        self._write(0, [])

    def send_json(self, message: Json) -> None:
        text = json.dumps(message).encode()
        self._write(len(text), [text])

    def _write(self, head_size: int, parts: list[Any]) -> None:
        if (size := sum(map(len, parts))) > self.most_bytes:
            raise TooLarge(size, self.most_bytes)
        with self._sending:
            try:
                self._pipe.write([_HEADER.pack(size, head_size), *parts])
            except BaseException:
                self.hang_up()  # The peer would take the next frame for the rest of this one.
                raise

    def receive_frame(self) -> Frame:
        size = 0
        while size == 0:
            size, head_size = _HEADER.unpack(self._pipe.read(_HEADER.size))
        if size > self.most_bytes:
            raise ConnectionAbortedError(str(TooLarge(size, self.most_bytes)))
        body = _native.aligned_bytes(size)
        self._pipe.read_into(body.data)
        return Frame(head_size, body)

    def receive(self) -> tuple[Any, list[Any]]:
        return self.receive_frame().unpack()

    def receive_json(self) -> Json:
        try:
            message = json.loads(self.receive_frame().body.tobytes())
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            raise ConnectionAbortedError("it has sent a malformed message")
        return message

    def ask(self, message: Json) -> Json:
        self.send_json(message)
        return self.receive_json()


def _proof(secret: Secret, side: bytes, session: bytes) -> bytes:
    return hmac.digest(os.fsencode(secret.text()), side + session, "sha256")


class Tls:
    """A server's certificate and key, from PEM files."""

    def __init__(self, certificate: str | os.PathLike[str], key: str | os.PathLike[str] | None):
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.minimum_version = ssl.TLSVersion.TLSv1_3
        text = pathlib.Path(certificate).read_text("ascii", "replace")
        first = re.search(f"{ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", text, re.DOTALL)
        if first is None:
            raise ValueError(f"{certificate} holds no certificate in PEM form.")
        try:
            self.context.load_cert_chain(certificate, key, password=b"")
        except OSError as error:
            raise ValueError(
                f"{key or certificate} holds no unencrypted key for that certificate: {error}"
            ) from None
        self.certificate = ssl.PEM_cert_to_DER_cert(first[0])


def _client_context(authority: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # The proofs vouch for the certificate, whatever it names.
    if not authority:
        context.verify_mode = ssl.CERT_NONE
        return context
    try:
        context.load_verify_locations(authority)
    except OSError as error:
        raise Refused(f"HEADRACE_TLS_CA names no certificates: {authority}: {error}") from None
    return context


class Dialer:
    """Connects with the credentials of the environment as it is now."""

    def __init__(self) -> None:
        self.secret = Secret()
        self._authority = os.environ.get("HEADRACE_TLS_CA")

    def dial(
        self, address: str, hello: Json, patience: float = HANDSHAKE_SECONDS
    ) -> tuple[Link, Json]:
        """The link, and the server's answer to `hello`."""
        link = Link(socket.create_connection(split_address(address), patience))
        try:
            link.set_patience(patience)
            link.prove_as_client(self.secret, address, self._authority)
            answer = link.ask({**hello, "build": build()})
            if "refusal" in answer:
                raise Refused(f"{address} refuses this process: {answer['refusal']}")
        except BaseException:
            link.close()
            raise
        return link, answer
