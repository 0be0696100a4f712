"""Frames between two parties, and requests on their way to a worker's process."""

import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace
from headrace import _native
from headrace.service._link import Link
from service_support import secret, service  # noqa: F401


def test_nothing_follows_a_frame_that_was_cut_short():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ours = Link(socket.create_connection(server.getsockname()))
        theirs = Link(server.accept()[0])
    ours.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 64 << 10)
    ours.set_patience(0.05)
    with pytest.raises(BlockingIOError):
        ours.send("first", [np.ones(4 << 20, np.uint8)])
    ours.set_patience(1)
    with ThreadPoolExecutor() as threads:
        second = threads.submit(ours.send, "second", [np.zeros(4 << 20, np.uint8)])
        with pytest.raises(ConnectionResetError):
            theirs.receive()
        assert isinstance(second.exception(), BrokenPipeError)
    ours.close()
    theirs.close()


def test_a_request_that_cannot_reach_its_process_is_made_again(monkeypatch, caplog):
    table, anonymous_file, failures = np.arange(10_000), _native.anonymous_file, [errno.EMFILE]

    def fail_once():
        if failures:
            number = failures.pop()
            raise OSError(number, os.strerror(number))
        return anonymous_file()

    with service(workers=1, processes=1) as address:
        assert list(headrace.MapDataset.range(1).distribute(address)) == [0]
        monkeypatch.setattr(_native, "anonymous_file", fail_once)
        ds = headrace.MapDataset.range(3).map(lambda x: table[-1 - x])
        assert list(ds.distribute(address)) == [9999, 9998, 9997]
    assert "could not be given a request: too many open files" in caplog.text
