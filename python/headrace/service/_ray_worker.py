"""A worker, as an actor of Ray's."""

from __future__ import annotations

import dataclasses
import os

from headrace import _native
from headrace.service._link import Json
from headrace.service._secret import VARIABLE
from headrace.service._worker import Worker


@dataclasses.dataclass(frozen=True)
class Setup:
    dispatcher: str
    is_local: bool
    processes: int
    window: int
    plaintext: bool
    secret: str = dataclasses.field(repr=False)
    pem: bytes = dataclasses.field(repr=False)  # The certificate and its key, if any.


class RayWorker:
    """The secret is a method's argument, since Ray keeps a constructor's, and shows variables."""

    def start(self, setup: Setup) -> Json:
        import ray

        os.environ[VARIABLE] = setup.secret
        os.environ.setdefault("HEADRACE_THREADS", str(setup.processes))  # Not all of the node's.
        with open(
            _native.anonymous_file(), "wb", buffering=0
        ) as pem:  # The key stays off the disk.
            pem.write(setup.pem)
            self._worker = Worker(
                setup.dispatcher,
                processes=setup.processes,
                host="127.0.0.1" if setup.is_local else ray.util.get_node_ip_address(),
                tls_cert=f"/proc/self/fd/{pem.fileno()}" if setup.pem else None,
                plaintext=setup.plaintext,
                window=setup.window,
            )
        return self.status()

    def status(self) -> Json:
        return self._worker._status()

    def drain(self) -> None:
        self._worker.drain()
