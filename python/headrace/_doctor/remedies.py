"""The changes that may help, each as a line for the user and as a pipeline to try."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace._cli.survey import size_text
from headrace._dataset import MapDataset
from headrace._doctor import graph
from headrace._doctor.model import Cost, Limit, Model
from headrace._doctor.profile import Profile
from headrace._doctor.report import Advice, duration
from headrace._doctor.roles import Role
from headrace._doctor.subject import Kind
from headrace._iter_datasets import PrefetchIterDataset
from headrace._map_datasets import BatchMapDataset
from headrace._options import MultiprocessingOptions, ReadOptions
from headrace._streams import ThreadLanesIterDataset
from headrace._workers._distribute import _Distributed

WORTHWHILE_GAIN = 1.15
HEADROOM = 1.2  # Advice aims at this much more than the trainer needs.
_IF_PURE = "The stream stays the same if your functions are pure: only their arguments count."
_THREADS = (16, 32, 64, 128)
_PROCESSES_THAT_WAIT = 8
_AT_THE_END = "at the end of the pipeline"
_REORDERS = "This changes the order of the elements and what is batched together, and checkpoints."
_COPIES = "Each process has a copy of the dataset, so an iterable one must shard itself."
_WORKERS_ARGUMENT = {Kind.LOADER: "worker_count", Kind.TORCH_LOADER: "num_workers"}
_IN_THE_LOADER = "among the DataLoader's arguments"


@dataclasses.dataclass(frozen=True)
class Remedy:
    advice: Advice  # With the model's rate.
    apply: Callable[[Any], Any]


@dataclasses.dataclass(frozen=True)
class Case:
    """A pipeline that has been measured, and is too slow."""

    ds: Any
    kind: Kind
    roles: Sequence[Role]
    profile: Profile
    rate: float
    enough: float  # A rate beyond which nothing is gained.
    culprit: Cost
    limit: Limit

    def remedies(self) -> list[Remedy]:
        found = self._threads() or self._processes()
        return [found] if found and found.advice.rate >= WORTHWHILE_GAIN * self.rate else []

    def _least(self, amounts: Sequence[int], model: Callable[[int], Model]) -> tuple[int, float]:
        """The smallest amount that gains about all there is to gain, and its rate."""
        rates = {amount: self.profile.predict(model(amount), self.rate) for amount in amounts}
        wanted = min(self.enough, 0.9 * max(rates.values()))
        return next((amount, rate) for amount, rate in rates.items() if rate >= wanted)

    def _threads(self) -> Remedy | None:
        culprit = self.culprit
        amounts = [amount for amount in _THREADS if amount > culprit.threads]
        waits = self.limit in (Limit.WAITING, Limit.STORAGE) and culprit.runs_python
        if not (waits and culprit.is_pooled and amounts) or self.kind is Kind.TORCH_LOADER:
            return None
        threads, rate = self._least(amounts, self.profile.model.with_threads)
        options = f"ReadOptions(num_threads={threads})"
        if self.kind is Kind.LOADER:
            code, where = f"read_options={options}", _IN_THE_LOADER
        else:
            readers = [r.node for r in self.roles if isinstance(r.node, PrefetchIterDataset)]
            nones = ", allow_nones=True" if any(each._allow_nones for each in readers) else ""
            code = f"from headrace import ReadOptions; ds = ds.to_iter_dataset({options}{nones})"
            where = (
                _AT_THE_END if isinstance(self.ds, MapDataset) else "in place of `to_iter_dataset`"
            )
        reason = f"{culprit.name} mostly waits, and more threads overlap more of its waits."
        caveat = "The stream stays the same if your code may run on several threads at once."
        advice = Advice(code, where, rate, False, reason, caveat)
        return Remedy(advice, lambda ds: graph.with_read_options(ds, ReadOptions(threads)))

    def _processes(self) -> Remedy | None:
        culprit, model = self.culprit, self.profile.model
        if model.remote_cores or (not culprit.runs_python and self.limit is not Limit.SERIAL):
            return None
        waits = self.limit in (Limit.WAITING, Limit.STORAGE)
        most = max(model.cores, _PROCESSES_THAT_WAIT if waits else 0)
        amounts = range(max(2, culprit.processes + 1), most + 1)
        has_workers = any(role.processes for role in self.roles)
        if not amounts or (has_workers and not culprit.processes):
            return None
        as_lanes = self.kind is Kind.LOADER or not (culprit.is_movable and culprit.runs_python)
        count, rate = self._least(amounts, lambda n: model.with_processes(n, as_lanes))
        code, where, caveat = self._spelling(count, as_lanes)
        reason = {
            Limit.GIL: "Each process has a GIL of its own.",
            Limit.SERIAL: f"{culprit.name} runs on one thread, and each lane has its own.",
        }.get(self.limit, f"More calls of {culprit.name} run at once.")

        def apply(ds: Any) -> Any:
            if has_workers:
                return _with_workers(ds, count)
            if as_lanes:
                return ds.mp_prefetch(MultiprocessingOptions(count))
            return ds.distribute(processes=count)

        return Remedy(Advice(code, where, rate, False, reason, caveat), apply)

    def _spelling(self, count: int, as_lanes: bool) -> tuple[str, str, str]:
        if self.kind is not Kind.DATASET:
            caveat = _REORDERS if self.kind is Kind.LOADER else _COPIES
            return f"{_WORKERS_ARGUMENT[self.kind]}={count}", _IN_THE_LOADER, caveat
        if any(isinstance(role.node, _Distributed) for role in self.roles):
            return f"processes={count}", "among the arguments of `distribute`", _IF_PURE
        if self.culprit.processes:
            return f"num_workers={count}", "in the options of `mp_prefetch`", _REORDERS
        if as_lanes:
            options = f"MultiprocessingOptions({count})"
            code = f"from headrace import MultiprocessingOptions; ds = ds.mp_prefetch({options})"
            return code, _AT_THE_END, _REORDERS
        return f"ds = ds.distribute(processes={count})", _AT_THE_END, _IF_PURE

    def _culprits_roles(self) -> list[str]:
        """Their names. A native stage may be several operators, fused."""
        name = self.culprit.name
        return [name] if self.culprit.runs_python else re.findall(r"\w+", name)

    def cache_places(self) -> list[Role]:
        """Right after the culprit, or else after the last stage that is the same in every epoch."""
        names = self._culprits_roles()
        steady = [
            role
            for role in self.roles
            if role.function is not None or role.is_source or role.name in names
            if _is_by_record(role.node)
        ]
        places = [role for role in steady if role.name in names] or steady
        if self.kind is not Kind.DATASET or any(role.processes for role in places):
            return []
        return [role for role in places if role.name == places[0].name]

    def most_with_cache(self, place: Role) -> float:
        """Two runs differ by chance too, but a culprit that follows the cache takes its time."""
        if place.name in self._culprits_roles():
            return math.inf
        alone = dataclasses.replace(self.profile.model, costs=[self.culprit])
        return self.profile.predict(alone, self.rate)

    def cache_advice(
        self, places: Sequence[Role], rate: float, size: float, room: float
    ) -> Iterator[Advice]:
        """Nothing where more than reordering is in a cache's way."""
        name, nodes = places[0].name, [n for place in places for n in graph.nodes_of(place.node)]
        where = f"right after {name}"
        caveats = [_IF_PURE] if any(node._runs_user_code() for node in nodes) else []
        if not all(_can_cache(place.node) for place in places):
            if any(len(node.parents) > 1 for node in nodes):
                return
            where += ", and move `shuffle` and `repeat` after it"
            caveats.append("Moving a stage changes the seeds that are derived from `seed`.")
        held = "them all" if size <= room else f"the {room / size:.0%} of them that fit"
        reason = (
            f"From the second epoch on, the results of {name} come from memory. They take about "
            f"{size_text(size)}, and a cache keeps {held}."
        )
        yield Advice("ds = ds.cache()", where, rate, True, reason, " ".join(caveats) or None)

    def service_advice(self) -> Iterator[Advice]:
        """For a machine whose cores are all in use."""
        if self.kind is not Kind.DATASET or self.limit is not Limit.CPU:
            return
        if any(role.processes for role in self.roles):
            return
        model, size = self.profile.model, self.profile.output_bytes()
        amounts = range(2, 5 if math.isinf(self.enough) else 65)
        count, rate = self._least(amounts, lambda n: model.with_workers(n, size))
        if rate >= WORTHWHILE_GAIN * self.rate:
            reason = (
                f"This machine's cores are all in use. The rate is for {count} workers like it."
            )
            if rate < self.enough / HEADROOM < math.inf:
                reason += " Further ones add little."
            runs_python = any(cost.runs_python for cost in model.costs)
            code, caveat = 'ds = ds.distribute("HOST:5050")', _IF_PURE if runs_python else None
            yield Advice(code, _AT_THE_END, rate, False, reason, caveat)


def prefetch_advice(rate: float, inline: float) -> Advice:
    return Advice(
        "from headrace.experimental import ThreadPrefetchIterDataset; "
        "ds = ThreadPrefetchIterDataset(ds, prefetch_buffer_size=2)",
        _AT_THE_END,
        rate,
        False,
        f"Python takes {duration(inline)} of each step on the trainer's own thread. The rate stays "
        "the same, but that work is then done during the step before.",
        "The stream stays the same if your code may run on another thread, two elements ahead.",
    )


def _is_by_record(ds: Any) -> bool:
    """Whether every epoch has the same elements, in whatever order."""
    for node in graph.nodes_of(ds):
        step = getattr(node, "_step", None)
        is_known = isinstance(node, MapDataset) and graph.is_ours(node)
        if not is_known or isinstance(node, BatchMapDataset):
            return False
        if step is not None and step.method not in ("map", "filter"):
            return False
    return True


def _can_cache(node: MapDataset[Any]) -> bool:
    try:
        node.cache()
    except ValueError:
        return False
    return True


def _with_workers(ds: Any, count: int) -> Any:
    def change(node: Any, clone: Any) -> Any:
        if isinstance(node, _Distributed):
            clone._placement = dataclasses.replace(clone._placement, processes=count)
        elif isinstance(node, ThreadLanesIterDataset):
            clone._lanes, clone._share = count, range(count)
        return clone

    return graph.rebuilt(ds, change)
