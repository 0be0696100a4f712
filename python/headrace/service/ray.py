"""Runs the data service's workers on Ray, as many as the trainers need."""

from __future__ import annotations

import atexit
import math
import operator
import os
import pathlib
import threading
from collections.abc import Mapping
from typing import Any, Self

from headrace._built_in import positive
from headrace.service._dispatcher import Dispatcher, byte_size
from headrace.service._fleet import Demand, Fleet
from headrace.service._link import join_address, split_address
from headrace.service._messages import Terms
from headrace.service._ray_worker import RayWorker, Setup
from headrace.service._secret import Secret
from headrace.service._server import Path, log, spawn

__all__ = ["Service", "start"]


class Service:
    """What `start` returns: a dispatcher in this process, and its workers on Ray."""

    def __init__(self, dispatcher: Dispatcher, address: str, fleet: Fleet, demand: Demand) -> None:
        self._dispatcher, self._address = dispatcher, address
        self._fleet, self._demand = fleet, demand
        self._closed = threading.Event()
        self._owner = os.getpid()
        self._scaler = spawn("scale", self._scale)
        atexit.register(self.close)  # Before Ray's own handler takes the connection away.

    @property
    def address(self) -> str:
        """The dispatcher's `HOST:PORT`, for `distribute` and `headrace status`."""
        return self._address

    def close(self) -> None:
        """Stops the workers and the dispatcher. Ray keeps running."""
        if os.getpid() == self._owner:
            atexit.unregister(self.close)
            self._closed.set()
            self._scaler.join()
            self._dispatcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _scale(self) -> None:
        while not self._closed.is_set() and self._fleet.is_connected():
            try:
                wanted = self._dispatcher._status()["wanted_workers"]
                self._fleet.resize(self._demand.count_for(wanted))
            except Exception:
                log.exception("Could not scale the workers on Ray, and will try again")
            self._closed.wait(self._dispatcher._terms.beat)
        self._fleet.close()


def start(
    min_workers: int,
    max_workers: int,
    *,
    processes: int = 1,
    scale_down_after: float = 60.0,
    actor_options: Mapping[str, Any] | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    plaintext: bool = False,
    window: int | str = "512MiB",
    lost_after: float = Terms.lost_after,
    max_message: int | str = Terms.max_message,
) -> Service:
    """Starts a dispatcher here, and keeps the wanted count of workers running as Ray actors.

    It calls `ray.init()` if that has not been done, and does not wait for the workers.

    Args:
        min_workers: So many run even without a job. It may be 0.
        max_workers: The most that take tasks at once.
        processes: How many each job may use on a worker, and the CPUs that a worker reserves.
        scale_down_after: The seconds for which fewer must be wanted before workers are drained.
        actor_options: Further options of the actors, such as `resources` or `runtime_env`.
        host: Where the dispatcher listens. On loopback, all workers run on this node.
        port: The dispatcher's; with 0, any that is free.
        tls_cert: As for `Dispatcher`. The workers get a copy.
        tls_key: Likewise.
        plaintext: Allows other machines without TLS.
        window: As for `Worker`.
        lost_after: As for `Dispatcher`.
        max_message: As for `Dispatcher`.
    """
    if not 0 <= operator.index(min_workers) <= positive("max_workers", max_workers):
        raise ValueError(
            f"min_workers must lie between 0 and max_workers ({max_workers}), not {min_workers}."
        )
    if not 0 <= scale_down_after <= math.inf:
        raise ValueError(f"scale_down_after must not be negative, but got {scale_down_after}.")
    processes, window = positive("processes", processes), byte_size("window", window)
    try:
        import ray
    except ImportError as error:
        raise ImportError("headrace.service.ray needs Ray: pip install ray") from error

    dispatcher = Dispatcher(
        port,
        host=host,
        tls_cert=tls_cert,
        tls_key=tls_key,
        plaintext=plaintext,
        lost_after=lost_after,
        max_message=max_message,
    )
    try:
        if not ray.is_initialized():
            ray.init()
        address, is_local = dispatcher.address, dispatcher._server.is_loopback
        if dispatcher._server.is_everywhere:  # Other nodes may not know this one's name.
            address = join_address(ray.util.get_node_ip_address(), split_address(address)[1])
        options = {"num_cpus": processes, **(_on_this_node() if is_local else {})}
        actors = ray.remote(RayWorker).options(**{**options, **(actor_options or {})})
        pem = b"\n".join(pathlib.Path(file).read_bytes() for file in (tls_cert, tls_key) if file)
        setup = Setup(address, is_local, processes, window, plaintext, Secret().text(), pem)
        demand = Demand(min_workers, max_workers, scale_down_after)
        return Service(dispatcher, address, Fleet(actors, setup, lost_after), demand)
    except BaseException:
        dispatcher.close()
        raise


def _on_this_node() -> dict[str, Any]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if sum(node["Alive"] for node in ray.nodes()) > 1:
        log.warning(
            "The service listens on loopback, so it uses one of Ray's nodes only. To use all, "
            'give `start` host="0.0.0.0" and a certificate.'
        )
    node = ray.get_runtime_context().get_node_id()
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
