"""The runs that the doctor makes, and how it divides its time among them."""

import contextlib
import dataclasses
import math
import mmap
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from headrace import _watching
from headrace._cli.survey import size_text
from headrace._doctor import findings, graph, machine, model, remedies, samples, trial
from headrace._doctor.model import Limit
from headrace._doctor.profile import Profile, source_names
from headrace._doctor.remedies import HEADROOM, WORTHWHILE_GAIN, Case, Remedy
from headrace._doctor.report import Advice, Report, figure
from headrace._doctor.roles import Role, cores_for, roles_in
from headrace._doctor.subject import Kind, dataset_of
from headrace._doctor.trial import Run
from headrace._lowering import ancestry
from headrace._map_datasets import SourceMapDataset
from headrace._tracing import trace
from headrace.sources._records import RecordDataSource

# Shares of the whole time. A run's share counts from its first element.
_MAIN_RUN = 0.25
_MAIN_LIMIT = 0.9
_SHORT_RUN = 0.1
_SAMPLING = 0.03
_SHORT_LIMIT = 0.22
_TRIAL = 0.3
_TRIAL_LIMIT = 0.45  # Worker processes take a while to start.
_SHORTEST_RUN = 0.05


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    """For users' functions that draw from the global generators."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _is_in_memory(node: Any) -> bool:
    if not isinstance(node, SourceMapDataset) or isinstance(node._source, RecordDataSource):
        return False
    return not node._runs_user_code() and not isinstance(node._source, np.memmap)


def _room_in(cache: Any) -> float:
    """The bytes that it may keep. None stands for a cache without arguments."""
    if cache is not None and (cache._limit or cache._directory):
        return cache._limit or math.inf
    return machine.memory_bytes() / 2


@dataclasses.dataclass(frozen=True)
class _Cached:
    """The epochs after the first, in a pipeline with a cache."""

    run: Run  # With nothing but hits.
    rate: float  # With the misses too.
    size: float
    room: float


class _Examination:
    def __init__(self, given: Any, step_time: float | None, seconds: float) -> None:
        self._end = time.perf_counter() + seconds
        self.ds, self._kind = dataset_of(given)
        self._step_time = step_time
        self._seconds = seconds
        self._cores = cores_for(self.ds)
        self._opened = self.ds  # With the inputs of every interleave in sight.
        self._roles = list(roles_in(self.ds, self._cores))
        self._needs_this_thread = False
        sources = [role.node for role in self._roles if role.is_source]
        # A user's MapDataset stands for a source, whatever lies before it.
        nodes = [*graph.nodes_of(self.ds), *(node for each in sources for node in ancestry(each))]
        self._has_cache = any(map(graph.is_cache, nodes))
        self._process_yield = 1.0  # What worker processes made, of the rate worked out for them.
        self.notes: list[str] = []

    def _left(self) -> float:
        return self._end - time.perf_counter()

    def _measure(self, build: Callable[[], Any], share: float, limit: float) -> Run:
        return trial.measure(
            lambda: graph.isolated(build()),
            share * self._seconds,
            min(limit * self._seconds, self._left()),
            source_names(self._roles),
            self._needs_this_thread,
        )

    def _try(self, what: str, build: Callable[[], Any], share: float, limit: float) -> Run | None:
        """A variant of the pipeline may fail where the user's own does not."""
        has_time = self._left() >= _SHORTEST_RUN * self._seconds
        try:
            if has_time and (run := self._measure(build, share, limit)).is_steady:
                return run
        except Exception as error:
            self.notes.append(f"Trying {what} raised {type(error).__name__}: {error}")
            raise _TrialError from error
        self.notes.append(f"There was too little time to try {what}.")
        return None

    def _as_given(self) -> Run:
        try:
            return self._measure(lambda: self.ds, _MAIN_RUN, _MAIN_LIMIT)
        except Exception:
            if not any(role.is_inline and role.node._runs_user_code() for role in self._roles):
                raise
        # It would run on the trainer's thread, and some code, such as SQLite's, insists on that.
        self._needs_this_thread = True
        return self._measure(lambda: self.ds, _MAIN_RUN, _MAIN_LIMIT)

    def _profile(self, run: Run) -> Profile:
        if run.rate and any(graph.hides_inputs(role.node) for role in self._roles):
            opened, roles = graph.opened(self.ds), self._roles
            self._roles, inside = list(roles_in(opened, self._cores)), None
            with contextlib.suppress(_TrialError):
                inside = self._try(
                    "the interleave's inputs", lambda: opened, _SHORT_RUN, _SHORT_LIMIT
                )
            if inside is None:
                self._roles = roles
            else:
                self._opened, run = opened, inside
                self.notes.append("The stages are those of the interleave's first inputs.")
        return Profile(run, self._roles, self._cores)

    def _from_memory(
        self, what: str, cuts: Sequence[Role], sampler: samples.Sampler, share: float = _SHORT_RUN
    ) -> tuple[Run, float] | None:
        """A run with all that they make in memory, and the bytes which that would take."""
        sizes = []

        def build() -> Any:
            nodes = [cut.node for cut in cuts]
            ds, size = samples.replaced(self._opened, nodes, sampler, _SAMPLING * self._seconds)
            sizes.append(size)
            return ds

        with contextlib.suppress(_TrialError):
            if run := self._try(what, build, share, share + _SHORT_LIMIT - _SHORT_RUN):
                return run, sizes[0]
        return None

    def _fetching(self) -> list[Role]:
        return [role for role in self._roles if role.is_source and not _is_in_memory(role.node)]

    def _input(self, profile: Profile, rate: float) -> tuple[dict[str, Any], float]:
        """The rates cold and cached, and the one to expect in the long run."""
        if not (sources := self._fetching()):
            basis = "The sources are in memory already."
            return {"cold_rate": rate, "cached_rate": rate, "basis": basis}, rate
        found = self._from_memory("input from memory", sources, samples.fetched)
        # Two runs differ by chance too, but the sources cannot cost more than their own time.
        most = 1.1 * profile.predict(profile.without({role.name for role in sources}), rate)
        cached_rate = found and max(rate, min(found[0].rate or 0, most))
        cold, lasting, basis = self._cold(sources, profile, rate)
        return {"cold_rate": cold, "cached_rate": cached_rate, "basis": basis}, lasting

    def _cold(self, sources: list[Role], profile: Profile, rate: float) -> tuple[float, float, str]:
        as_found = "Cold is the source as it was found, with whatever it had cached."
        readers = [getattr(role.node, "_source", None) for role in sources]
        ours = [each for each in readers if isinstance(each, RecordDataSource)]
        files = machine.Files.sample([path for each in ours for path in each.paths])
        records = sum(map(profile.records_read, {type(each).__name__ for each in ours}))
        if files is None or not records or self._left() < _SHORTEST_RUN * self._seconds:
            return rate, rate, as_found
        record_bytes = files.total_bytes / sum(map(len, ours))
        is_shuffled = any(stage["name"] == "shuffle" for stage in profile.rows())
        misses = 1 - machine.memory_bytes() / files.total_bytes
        # Where the files fit, a page is read once for all its records.
        read_bytes = record_bytes if misses > 0 else max(record_bytes, mmap.PAGESIZE)
        read_bytes = read_bytes if is_shuffled else math.inf
        speed = files.uncached_bytes_per_second(read_bytes, _SAMPLING * self._seconds)
        if speed is None:
            return rate, rate, as_found
        cold = speed / (records * record_bytes)
        basis = "Cold is estimated from reads that bypass the page cache. The files take "
        basis += size_text(files.total_bytes)
        if misses <= 0:
            return min(rate, cold), rate, f"{basis} and fit in it, so only the first epoch is cold."
        basis += f", so at least {misses:.0%} of each epoch is cold."
        return min(rate, cold), min(rate, cold / misses), basis

    def _tried(self, remedy: Remedy) -> Iterator[Advice]:
        advice = remedy.advice
        with contextlib.suppress(_TrialError):
            run = self._try(f"`{advice.code}`", lambda: remedy.apply(self.ds), _TRIAL, _TRIAL_LIMIT)
            rate = run and run.rate
            if rate and "distribute(" in advice.code:
                self._process_yield = min(1.0, rate / advice.rate)
            yield dataclasses.replace(advice, rate=rate, tried=True) if rate else advice

    def _with_cache(self, places: Sequence[Role], rate: float, room: float) -> _Cached | None:
        share = min(_MAIN_RUN, 0.6 * self._left() / self._seconds)  # It is the last run.
        if not places or not (found := self._from_memory("a cache", places, samples.cached, share)):
            return None
        run, size = found
        if not run.rate or not 0 < size < math.inf:
            return None
        later = model.blended(max(run.rate, rate), rate, min(1.0, room / size))
        return _Cached(run, later, size, room)

    def _own_caches(self, rate: float) -> _Cached | None:
        """The last cache of each branch makes those before it idle."""
        caches = [role for role in self._roles if graph.is_cache(role.node)]
        upstream = {id(n) for role in caches for n in graph.nodes_of(role.node._parent)}
        caches = [role for role in caches if id(role.node) not in upstream]
        # Each worker has a cache of its own, which a sample cannot stand for.
        if any(role.processes for role in caches):
            return None
        with _watching.closely():
            return self._with_cache(caches, rate, sum(_room_in(role.node) for role in caches))

    def _later_epochs(self, cached: _Cached | None) -> str:
        first = "That is the first epoch, since the doctor leaves the pipeline's cache alone."
        if cached is None:
            return first
        later = f"Later epochs make about {figure(cached.rate)} elements a second"
        if self._step_time:
            stalls = model.stall(self._step_time, cached.rate, None).stalls
            later += ", and stall the trainer too" if stalls else ", and do not stall the trainer"
        if cached.size > cached.room:
            return f"{first} {later}: the cache holds {cached.room / cached.size:.0%} of the data."
        culprit, _ = Profile(cached.run, self._roles, self._cores).model.bottleneck()
        return f"{first} {later}." + (
            f" Their costliest stage is {culprit.name}." if culprit else ""
        )

    def _advice(self, case: Case) -> list[Advice]:
        found = [each for remedy in case.remedies() for each in self._tried(remedy)]
        gains = [each for each in found if each.rate >= WORTHWHILE_GAIN * case.rate]
        self.notes += (
            f"`{each.code}` was tried, and made only {figure(each.rate)} elements a second."
            for each in found
            if each not in gains
        )
        return gains

    def _treat(self, case: Case) -> tuple[list[Advice], _Cached | None]:
        is_slow = case.rate * HEADROOM < case.enough
        advice = self._advice(case) if is_slow else []
        elsewhere = list(case.service_advice()) if is_slow and not advice else []
        if self._has_cache:
            cached = self._own_caches(case.rate)
            suffices = cached and cached.rate * HEADROOM >= case.enough
            return advice + ([] if suffices else elsewhere), cached
        places = case.cache_places()
        if cached := self._with_cache(places, case.rate, _room_in(None)):
            most = case.most_with_cache(places[0])
            cached = dataclasses.replace(cached, rate=min(cached.rate, most))
        if cached and is_slow and cached.rate >= WORTHWHILE_GAIN * case.rate:
            advice += case.cache_advice(places, cached.rate, cached.size, cached.room)
        return advice + elsewhere, cached

    def findings(self) -> dict[str, Any]:
        if any(graph.joins_others(role.node) for role in self._roles):
            self.notes.append("It read the whole stream as a job of its own, to disturb no other.")
        with _watching.closely():  # It slows a quick pipeline, so advice is tried without it.
            run = self._as_given()
            profile = self._profile(run)
        culprit, limit = profile.model.bottleneck()
        name = culprit.name if culprit and (run.rate or not run.passes) else None
        stuck = [role.name for role in self._roles if role.code in run.stuck_in]
        if stuck and not run.passes and not profile.has_called(stuck[0]):
            name, limit = stuck[0], Limit.UNKNOWN
        is_slight = run.rate and not profile.is_explained and culprit and not culprit.wait
        limit = Limit.UNKNOWN if is_slight or not name else limit

        rates: dict[str, Any] = {"cold_rate": None, "cached_rate": None, "basis": ""}
        stall, cached, advice, predictions = None, None, [], []
        if run.rate is not None:
            rates, lasting = self._input(profile, run.rate)
            step, inline = self._step_time, profile.inline_seconds()
            stall = model.stall(step, lasting, rates["cached_rate"], inline) if step else None
            if step and stall and stall.stalls and run.rate * (step + inline) > WORTHWHILE_GAIN:
                is_dataset = self._kind is Kind.DATASET
                advice += [remedies.prefetch_advice(run.rate, inline)] if is_dataset else []
            if culprit is not None:
                enough = HEADROOM / step if step else math.inf
                case = (self.ds, self._kind, self._roles, profile, run.rate, enough, culprit, limit)
                treatment, cached = self._treat(Case(*case))
                advice = treatment + advice
                of_sources = rates["cached_rate"] if culprit.is_source else None
                if best := cached.rate if cached else of_sources:
                    predictions.append({"resource": "cache", "amount": 1, "rate": best})
            predictions[:0] = findings.predictions(profile, run.rate, self._process_yield)

        summary = list(findings.summary(run, stall, name, limit))
        if stall and not stall.stalls and rates["cold_rate"] * stall.step_seconds < 0.9:
            summary.append("It may stall in a first epoch, while the files come from the disk.")
        if self._has_cache and run.rate:
            summary.append(self._later_epochs(cached))
        held = min(1.0, profile.gil_share())
        return {
            "summary": summary,
            "rate": run.rate,
            "first_element_seconds": run.first_seconds,
            "cores": self._cores,
            "cores_busy": profile.cores_busy,
            "bottleneck": name,
            "limit": limit.value,
            "gil": {"is_limit": limit is Limit.GIL, "held": held},
            "input": rates,
            "stall": stall
            and dataclasses.asdict(stall)
            | {"ideal_rate": 1 / stall.step_seconds, "stalls": stall.stalls},
            "stages": profile.rows(),
            "predictions": predictions,
            "advice": list(map(dataclasses.asdict, advice)),
            "notes": [*findings.notes(run, profile), *self.notes],
        }


class _TrialError(Exception):
    """A variant of the pipeline failed, and the notes say how."""


def examine(given: Any, step_time: float | None, seconds: float, storage: bool) -> Report:
    examination = _Examination(given, step_time, seconds)
    with _random_state_kept():
        found = examination.findings()
        cuts = None
        if storage:
            from headrace._doctor.storing import compare_cuts

            cuts = compare_cuts(graph.isolated(examination.ds), seconds)
    return Report({**found, "storage": cuts})


def write_trace(given: Any, path: os.PathLike[str], seconds: float, limit: float) -> None:
    """Of the pipeline as it is, without the variants that an examination runs."""
    ds = graph.isolated(dataset_of(given)[0])
    with trace(path):
        trial.measure(lambda: ds, seconds, limit, on_this_thread=True)
