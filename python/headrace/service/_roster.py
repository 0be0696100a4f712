"""What the dispatcher knows, all of which the workers' and jobs' next reports would restore."""

from __future__ import annotations

import collections
import dataclasses
import hashlib
import heapq
import math
import time
from collections.abc import Iterator

from headrace.service._link import Json

# The pool is sized for its processes to be this busy.
_TARGET_USE = 0.8
# A starved job asks for at most this many times what it uses. The next reports show if that helped.
_MOST_GROWTH = 2.0
_SMOOTHING_BEATS = 5


@dataclasses.dataclass(eq=False)
class JobRecord:
    """`rates` has the growth per second of each of a report's `totals`, smoothed."""

    report: Json
    rates: dict[str, float] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0  # That the rates cover.

    def update(self, report: Json, beat: float) -> None:
        before, self.report = self.report, report
        seconds = report["seconds"] - before["seconds"]
        if seconds > 0:
            self.seconds = min(self.seconds, (_SMOOTHING_BEATS - 1) * beat) + seconds
            for name, total in report["totals"].items():
                rate = self.rates.get(name, 0.0)
                newest = (total - before["totals"][name]) / seconds
                self.rates[name] = rate + (newest - rate) * seconds / self.seconds

    def rate(self, name: str) -> float:
        return max(0.0, self.rates.get(name, 0.0))

    @property
    def starved(self) -> float:
        return min(1.0, self.rate("waited"))

    @property
    def wanted_processes(self) -> float:
        """A trainer that waits half of its time would take twice as much."""
        if self.report["key"] is not None:
            return 0.0  # The hub that it reads is a job too, and speaks for it.
        return self.rate("busy") / max(1 - self.starved, 1 / _MOST_GROWTH)


class Roster:
    """Not safe for threads."""

    def __init__(self) -> None:
        self.workers: dict[str, Json] = {}
        self.jobs: dict[str, JobRecord] = {}
        self._began = time.monotonic()

    def available(self) -> list[Json]:
        return [worker for worker in self.workers.values() if not worker["draining"]]

    def answer(self, job: Json) -> Json:
        """`seats` has a worker's identity and address for each further process that it may use."""
        workers = self.available()
        if job["key"] is None:
            seats = [[each["id"], each["address"]] for each in self._further_seats(job, workers)]
            return {"workers": len(workers), "seats": seats, "is_hosted": False}
        hosts = [worker for worker in workers if job["key"] in worker["hubs"]]
        # Every consumer is led to the same one, by any dispatcher that knows these workers.
        homes = heapq.nsmallest(1, hosts or workers, key=lambda w: _draw(job["key"], w["id"]))
        seats = [[home["id"], home["address"]] for home in homes]
        return {
            "workers": len(workers),
            "seats": seats,
            "is_hosted": bool(hosts),
            "namesake": self._namesake_of(job),
        }

    def _namesake_of(self, job: Json) -> str | None:
        """The client of a job that has the same `share` name, but another stream."""
        others = (each.report for each in self.jobs.values()) if job["share"] else ()
        found = (each for each in others if each["share"] == job["share"])
        return next((each["client"] for each in found if each["key"] != job["key"]), None)

    def _further_seats(self, job: Json, workers: list[Json]) -> Iterator[Json]:
        """First where the fewest are taken, for the worker's size; last where the job failed."""
        held: collections.Counter[str] = collections.Counter(job["seats"])
        free = [worker for worker in workers if held[worker["id"]] < worker["processes"]]
        if not free or (room := job["most_seats"] - held.total()) <= 0:
            return
        taken: collections.Counter[str] = collections.Counter()
        for record in self.jobs.values():
            taken.update(record.report["seats"])
        failed = job["failed_starts"]
        offers = (
            (
                failed.get(w["id"], 0),
                (taken[w["id"]] + more) / w["processes"],
                _draw(job["id"], w["id"]),
                place,
            )
            for place, w in enumerate(free)
            for more in range(w["processes"] - held[w["id"]])
        )
        yield from (free[place] for *_, place in heapq.nsmallest(room, offers))

    def wanted_workers(self) -> int:
        sizes = [worker["processes"] for worker in self.workers.values()] or [1]
        processes = sum(job.wanted_processes for job in self.jobs.values()) / _TARGET_USE
        return max(math.ceil(processes * len(sizes) / sum(sizes)), 1 if self.jobs else 0)

    def status(self) -> Json:
        busy: dict[str, float] = collections.defaultdict(float)
        for job in self.jobs.values():
            count = sum(job.report["seats"].values())
            for worker, seats in job.report["seats"].items():
                busy[worker] += job.rate("busy") * seats / count * (job.report["key"] is None)
        return {
            "uptime_seconds": time.monotonic() - self._began,
            "wanted_workers": self.wanted_workers(),
            "workers": [
                {
                    **{key: worker[key] for key in ("id", "address", "processes", "draining")},
                    "connections": worker["connections"],
                    "load": min(1.0, busy[worker["id"]] / worker["processes"]),
                    "window_bytes": worker["window_bytes"],
                }
                for worker in self.workers.values()
            ],
            "jobs": [
                {
                    **{key: job.report[key] for key in ("id", "client", "share", "shard")},
                    "processes": sum(job.report["seats"].values()),
                    "elements": job.report["totals"]["elements"],
                    "bytes": job.report["totals"]["bytes"],
                    "elements_per_second": job.rate("elements"),
                    "bytes_per_second": job.rate("bytes"),
                    "starved": job.starved,
                    "wanted_processes": job.wanted_processes,
                    "stalled": job.report["stalled"],
                }
                for job in self.jobs.values()
            ],
        }


def _draw(one: str, other: str) -> bytes:
    return hashlib.blake2b(f"{one} {other}".encode(), digest_size=8).digest()
