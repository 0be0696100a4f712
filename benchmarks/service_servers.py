"""The other processes of the service's workloads. Run as a script, it is a peer's server."""

import atexit
import contextlib
import math
import os
import pathlib
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Any

import numpy as np
import psutil


def pixels(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def _launch(*arguments: Any) -> subprocess.Popen[str]:
    """It runs until this process exits."""
    path = [str(pathlib.Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
    )
    atexit.register(process.send_signal, signal.SIGKILL)
    return process


def _address_of(server: subprocess.Popen[str]) -> str:
    assert server.stdout is not None
    if not (line := server.stdout.readline()):
        raise RuntimeError(f"A server has not started: {server.args!r}")
    return line.split()[-1]


def start_headrace(workers: int = 1, *options: str) -> str:
    os.environ["HEADRACE_TOKEN"] = secrets.token_urlsafe()
    address = _address_of(_launch("-m", "headrace", "dispatcher", "--port", 0))
    command = ("-m", "headrace", "worker", "--dispatcher", address, "--processes", 1, *options)
    for worker in [_launch(*command) for _ in range(workers)]:
        _address_of(worker)
    await_rest()  # Each goes on to start a spare process.
    return address


def await_rest() -> None:
    before = -math.inf
    while (now := cpu_seconds()) - before > 0.03:
        before = now
        time.sleep(0.3)


def start_peer(*arguments: Any) -> str:
    return _address_of(_launch(__file__, *arguments))


def cpu_seconds() -> float:
    """Of all the servers' processes, with those that have ended."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # Its parent has its time now.
            total += sum(process.cpu_times()[:4])
    return total


def _serve_tf_data() -> None:
    """These servers listen on every interface and ask for no secret, and have no option for it."""
    import tensorflow as tf

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.partition("://")[2]
    worker = service.WorkerServer(service.WorkerConfig(address))
    print(address, flush=True)
    worker.join()


def _serve_bytes(shape: tuple[int, ...]) -> None:
    """Sends each peer a count and the same pixels, over and over."""
    body = pixels(shape).reshape(-1).data

    def send_all(connection: socket.socket) -> None:
        with connection, contextlib.suppress(ConnectionError):
            for index in range(sys.maxsize):
                connection.sendall(index.to_bytes(8, "little"), socket.MSG_MORE)
                connection.sendall(body)

    with socket.create_server(("127.0.0.1", 0)) as server:
        print(f"127.0.0.1:{server.getsockname()[1]}", flush=True)
        while True:
            threading.Thread(target=send_all, args=[server.accept()[0]]).start()


if __name__ == "__main__":
    if sys.argv[1] == "tf.data":
        _serve_tf_data()
    else:
        _serve_bytes(tuple(map(int, sys.argv[2:])))
