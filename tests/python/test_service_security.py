"""Who may talk to the service, and how much they may say."""

import contextlib
import logging
import os
import pickle
import shutil
import socket
import struct
import subprocess
import threading

import numpy as np
import pytest

import headrace
from headrace.service import Dispatcher, Worker, _link, _server
from headrace.service._dispatcher import fetch_status
from headrace.service._link import Dialer, Link, Tls, split_address
from headrace.service._pipes import Pipe, TlsPipe
from service_support import SECRET, secret, service  # noqa: F401
from support import assert_same
from worker_support import numbers, workers_on_threads


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two self-signed ones, as options."""
    if shutil.which("openssl") is None:
        pytest.skip("the openssl command is missing")
    found = []
    for name in ("one", "other"):
        certificate, key = (tmp_path_factory.mktemp(name) / file for file in ("cert", "key"))
        command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -days 1".split()
        subprocess.run([*command, "-out", certificate, "-keyout", key], check=True)
        found.append({"tls_cert": certificate, "tls_key": key})
    return found


def connect(address):
    return socket.create_connection(split_address(address), 30)


def read_to_the_end(connection):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(4096):
            data += more
    return data


def worker_of(address):
    return fetch_status(address)["workers"][0]["address"]


def test_another_secret_is_refused_and_never_logged(monkeypatch, caplog):
    with caplog.at_level(logging.DEBUG), service() as address:
        worker = worker_of(address)
        monkeypatch.setenv("HEADRACE_TOKEN", "a wrong guess")
        for attempt in (
            lambda: list(numbers(3).distribute(address).skip_errors(max_fraction=1)),
            lambda: Worker(address),
            lambda: fetch_status(address),
            lambda: Dialer().dial(worker, {"role": "seat"}),
        ):
            with pytest.raises(PermissionError, match="another secret"):
                attempt()
    assert "Refused a peer" in caplog.text
    assert SECRET not in caplog.text and "a wrong guess" not in caplog.text


def test_nothing_is_unpickled_before_the_proof(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    head = pickle.dumps((Touch(), []))
    frame = struct.pack("!QQ", len(head), len(head)) + head
    with service() as address:
        for target in (address, worker_of(address)):
            for data in (frame, bytes(64) + frame, b"GET / HTTP/1.1\r\n\r\n" * 9):
                with connect(target) as stranger:
                    stranger.sendall(data)
                    assert SECRET.encode() not in read_to_the_end(stranger)
        assert list(numbers(3).distribute(address)) == [0, 1, 2]
    assert not (tmp_path / "unpickled").exists()


@contextlib.contextmanager
def listener(serve):
    """Yields the address of a server for one peer."""

    def run():
        with contextlib.suppress(OSError), server.accept()[0] as connection:
            serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=run, daemon=True)).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"
        thread.join()


def test_a_server_has_to_prove_itself_too():
    def echo_the_proof(connection):
        connection.sendall(_link._GREETING.pack(b"headrace", 1, False, bytes(32)))
        connection.sendall(Pipe(connection).read(64)[32:])

    for serve, text in (
        (echo_the_proof, "another secret"),
        (lambda connection: connection.sendall(b"SSH-2.0" * 9), "not this version"),
    ):
        with listener(serve) as address, pytest.raises(PermissionError, match=text):
            next(iter(numbers(3).distribute(address)))


def test_silent_strangers_do_not_keep_others_out(monkeypatch):
    monkeypatch.setattr(_server, "_MOST_STRANGERS", 4)
    with service() as address, contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(connect(address)) for _ in range(8)]
        assert len(read_to_the_end(strangers[0])) <= _link._GREETING.size
        assert list(numbers(3).distribute(address)) == [0, 1, 2]


def test_the_dispatcher_makes_a_private_file(monkeypatch, tmp_path):
    monkeypatch.delenv("HEADRACE_TOKEN")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    file = tmp_path / "headrace" / "token"
    with service() as address:
        text = file.read_text()
        assert file.stat().st_mode & 0o777 == 0o600 and len(text) > 40
        assert os.listdir(file.parent) == ["token"]
        assert list(numbers(3).distribute(address, share="name")) == [0, 1, 2]
        with Dispatcher():
            assert file.read_text() == text
        file.chmod(0o640)
        with pytest.raises(PermissionError, match="chmod 600"):
            fetch_status(address)
        file.unlink()
        with pytest.raises(PermissionError, match="Set HEADRACE_TOKEN"):
            next(iter(numbers(3).distribute(address)))
        monkeypatch.setenv("HEADRACE_TOKEN", text)  # With its line end.
        assert fetch_status(address)["workers"]


def test_beyond_loopback_it_needs_tls_or_plaintext(certificates):
    with Dispatcher() as dispatcher:
        assert dispatcher.address.startswith("127.0.0.1:")
        for host in ("0.0.0.0", ""):
            with pytest.raises(ValueError, match="--plaintext"):
                Dispatcher(host=host)
            with pytest.raises(ValueError, match="--plaintext"):
                Worker(dispatcher.address, host=host)
        with workers_on_threads():
            for options in ({"plaintext": True}, certificates[0]):
                with Worker(dispatcher.address, host="0.0.0.0", **options) as worker:
                    assert worker.address.startswith("127.0.0.1:")
            for advertised, start in (("localhost", "localhost:"), ("::1", "[::1]:")):
                with Worker(dispatcher.address, advertise=advertised) as worker:
                    assert worker.address.startswith(start)


def test_bad_tls_files(certificates):
    one, other = certificates
    for options, text in (
        ({**one, "tls_key": other["tls_key"]}, "no unencrypted key"),
        ({"tls_cert": one["tls_key"]}, "no certificate"),
        ({"tls_key": one["tls_key"]}, "needs its certificate"),
        ({**one, "plaintext": True}, "either"),
    ):
        with pytest.raises(ValueError, match=text):
            Dispatcher(**options)


def test_tls(certificates, monkeypatch):
    one, other = certificates
    table = np.arange(2**18)
    ds = headrace.MapDataset.range(12).map(lambda x: table[: 3**x] + x)
    with (
        workers_on_threads(),
        Dispatcher(**one) as dispatcher,
        Dispatcher() as plain,
        Worker(dispatcher.address, processes=1, **one),
    ):
        assert_same(list(ds.distribute(dispatcher.address)), list(ds))
        monkeypatch.setenv("HEADRACE_TLS_CA", str(one["tls_cert"]))
        assert_same(list(ds.distribute(dispatcher.address, share="name")), list(ds))
        with pytest.raises(PermissionError, match="no TLS"):
            fetch_status(plain.address)
        monkeypatch.setenv("HEADRACE_TLS_CA", str(other["tls_cert"]))
        with pytest.raises(PermissionError, match="does not vouch"):
            fetch_status(dispatcher.address)


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_proxy_that_changes_or_drops_the_certificate_is_refused(certificates, has_tls):
    one, other = certificates
    answers = []

    def proxy(connection):
        with contextlib.closing(Link(connect(dispatcher.address))) as link:
            magic, version, _, nonce = _link._GREETING.unpack(link._pipe.read(_link._GREETING.size))
            inner = TlsPipe(link.socket, _link._client_context(None), is_server=False)
            connection.sendall(_link._GREETING.pack(magic, version, has_tls, nonce))
            context = Tls(*other.values()).context
            outer = TlsPipe(connection, context, is_server=True) if has_tls else Pipe(connection)
            inner.write([outer.read(64)])
            answers.append(inner.read(32))
            outer.write(answers)

    with (
        Dispatcher(**one) as dispatcher,
        listener(proxy) as address,
        pytest.raises(PermissionError),
    ):
        fetch_status(address)
    assert answers == [bytes(32)]


def test_another_build_is_refused(monkeypatch):
    with service() as address:
        with pytest.raises(PermissionError, match="where a worker's was given"):
            next(iter(numbers(3).distribute(worker_of(address))))
        monkeypatch.setattr(_link, "build", lambda: "an older build")
        for attempt in (lambda: Worker(address), lambda: list(numbers(3).distribute(address))):
            with pytest.raises(PermissionError, match=r"runs Headrace .* not an older build"):
                attempt()
        assert fetch_status(address)["workers"]


@pytest.mark.parametrize("share", [None, "name"])
def test_messages_are_limited(share):
    with (
        workers_on_threads(),
        Dispatcher(max_message="16MiB") as dispatcher,
        Worker(dispatcher.address, processes=1),
    ):
        for ds in (numbers(2).map(lambda _: bytes(17 << 20)), numbers(2).map(bytes(17 << 20).find)):
            with pytest.raises(ValueError, match="--max-message"):
                next(iter(ds.distribute(dispatcher.address, share=share)))
        assert list(numbers(3).distribute(dispatcher.address)) == [0, 1, 2]


def test_a_frame_that_claims_too_much_or_is_malformed_ends_its_connection():
    with service() as address:
        for target, role, data in (
            (address, "job", struct.pack("!QQ", 9 << 20, 0)),
            (address, "job", struct.pack("!QQ", 3, 3) + b"[[["),
            (address, "worker", struct.pack("!QQ", 11, 11) + b'{"id": "x"}'),
            (worker_of(address), "seat", struct.pack("!QQ", 1 << 60, 0)),
        ):
            link, _ = Dialer().dial(target, {"role": role})
            with contextlib.closing(link), pytest.raises(ConnectionError):
                link.socket.sendall(data)
                link.receive_frame()
        assert list(numbers(3).distribute(address)) == [0, 1, 2]
