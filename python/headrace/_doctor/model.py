"""From the stages' costs to the time of a step: arithmetic only.

A pipeline is as slow as its busiest resource. Those are the cores, each process's GIL, and each
crew, which is the threads that run one kind of stage.
"""

import collections
import dataclasses
import enum
from collections.abc import Sequence

# A crew's threads look busy too while they queue for a core or the GIL, so those come first.
_CREW_DOUBT = 0.7
_NETWORK_BYTES_PER_SECOND = 1.25e9
_RECEIVING_SECONDS = 25e-6  # The least that a consumer spends on an element from another process.


class Limit(enum.StrEnum):
    STORAGE = "storage"
    CPU = "cpu"
    GIL = "gil"
    WAITING = "waiting"
    SERIAL = "serial"
    UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True)
class Cost:
    """The seconds that one stage takes for each step, and where it runs."""

    name: str
    cpu: float
    gil: float = 0.0  # The part of `cpu` in which it holds the GIL.
    wait: float = 0.0
    runs_python: bool = False
    is_source: bool = False
    is_pooled: bool = True  # Before `to_iter_dataset`, rather than in order.
    is_movable: bool = True  # `distribute` would run it in the workers.
    threads: int = 1  # In each process.
    processes: int = 0  # Zero in the consumer's own.

    @property
    def width(self) -> int:
        return self.threads * max(1, self.processes)

    @property
    def time(self) -> float:
        """Waits that overlap count once."""
        return self.cpu + self.wait / self.width


_RECEIVING = Cost("receiving", 0.0, wait=_RECEIVING_SECONDS, is_pooled=False)


@dataclasses.dataclass(frozen=True)
class Model:
    costs: Sequence[Cost]
    cores: int
    remote_cores: int = 0  # Those of the service's workers, which then run the workers' stages.

    def _loads(self) -> dict[tuple[object, ...], dict[int, float]]:
        """For each resource, the seconds of it that each stage takes in a step."""
        loads: dict[tuple[object, ...], dict[int, float]] = collections.defaultdict(dict)
        for place, cost in enumerate(self.costs):
            is_away = cost.processes > 0
            is_remote = is_away and self.remote_cores > 0
            cores = self.remote_cores if is_remote else self.cores
            loads[Limit.CPU, is_remote][place] = cost.cpu / cores
            loads[Limit.GIL, is_away][place] = cost.gil / max(1, cost.processes)
            crew = (Limit.SERIAL, is_away, cost.runs_python, cost.is_pooled)
            # More cores are more threads for native work, but not for its waits.
            on_all_cores = cost.is_pooled and not cost.runs_python
            working = cost.cpu / (cores if on_all_cores else cost.width)
            loads[crew][place] = working + cost.wait / cost.width
        return loads

    def step_seconds(self) -> float:
        return max((sum(load.values()) for load in self._loads().values()), default=0.0)

    def gil_seconds(self) -> float:
        """For how long in a step the busiest GIL is held."""
        held = (sum(load.values()) for key, load in self._loads().items() if key[0] is Limit.GIL)
        return max(held, default=0.0)

    def bottleneck(self) -> tuple[Cost | None, Limit]:
        if self.step_seconds() <= 0:
            return None, Limit.UNKNOWN
        loads = self._loads()

        def weight(key: tuple[object, ...]) -> tuple[float, bool]:
            doubt = _CREW_DOUBT if key[0] is Limit.SERIAL else 1
            return sum(loads[key].values()) * doubt, key[0] is Limit.CPU

        busiest = max(loads, key=weight)
        cost = self.costs[max(loads[busiest], key=loads[busiest].__getitem__)]
        if busiest[0] is not Limit.SERIAL:
            return cost, Limit(str(busiest[0]))
        if cost.wait > cost.cpu:
            return cost, Limit.STORAGE if cost.is_source else Limit.WAITING
        return cost, Limit.GIL if cost.gil > cost.cpu / 2 else Limit.SERIAL

    def with_cores(self, cores: int) -> "Model":
        return dataclasses.replace(self, cores=cores)

    def with_threads(self, threads: int) -> "Model":
        """With `ReadOptions(num_threads=threads)`."""
        costs = [
            dataclasses.replace(cost, threads=threads)
            if cost.runs_python and cost.is_pooled
            else cost
            for cost in self.costs
        ]
        return dataclasses.replace(self, costs=costs)

    def with_processes(self, processes: int, as_lanes: bool = False) -> "Model":
        """With `distribute(processes=...)` at the end, or else with that many whole copies."""

        def moved(cost: Cost) -> Cost:
            if not (cost.is_movable or cost.processes or as_lanes):
                return cost
            # The processes divide the native threads among them.
            is_shared = cost.is_pooled and not cost.runs_python
            threads = max(1, cost.width // processes) if is_shared else cost.threads
            return dataclasses.replace(cost, processes=processes, threads=threads)

        return dataclasses.replace(self, costs=[*map(moved, self.costs), _RECEIVING])

    def with_workers(self, workers: int, bytes_sent: float) -> "Model":
        """With that many service workers, each with this machine's cores."""
        cores = workers * self.cores
        wait = bytes_sent / _NETWORK_BYTES_PER_SECOND
        network = Cost("network", 0.0, wait=wait, is_pooled=False)
        return Model([*self.with_processes(cores).costs, network], self.cores, cores)


@dataclasses.dataclass(frozen=True)
class Stall:
    """The shares of the trainer's time."""

    step_seconds: float
    compute: float
    prepare: float
    fetch: float

    @property
    def stalls(self) -> bool:
        return self.compute < 0.98


def stall(step: float, rate: float, cached_rate: float | None, inline: float = 0.0) -> Stall:
    """Compares steps with the input as it is, with it in memory, and with none.

    `inline` is the time of the stages on the trainer's own thread, which no step overlaps.
    """
    period = max(step + inline, 1 / rate)
    cached = min(period, max(step + inline, 1 / cached_rate)) if cached_rate else period
    return Stall(step, step / period, (cached - step) / period, (period - cached) / period)


def blended(hit_rate: float, miss_rate: float, hits: float) -> float:
    """The rate when a share `hits` of the elements comes at one rate, and the rest at another."""
    return 1 / (hits / hit_rate + (1 - hits) / miss_rate)
