"""A measured run as the model's costs."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from headrace._doctor import graph
from headrace._doctor.model import Cost, Model
from headrace._doctor.roles import Role
from headrace._doctor.trial import COUNTERS, Run, Stage, Usage

# With less of a step's time than this in any resource, the stages are not what limits the rate.
_LEAST_EXPLAINED = 0.4
# These only take over what other processes made.
_RECEIVERS = ("worker process", "distribute", "map(received)", "relaxed", "shard")
# Each call of these takes one element of the stage before.
_CALLS = ("map(", "random_map(", "map_with_index(", "filter(")
# A function that is quicker than the GIL's sampling gets at least this share of its time with it.
_LEAST_SAMPLED = 0.5


def source_names(roles: Sequence[Role]) -> frozenset[str]:
    return frozenset(role.name for role in roles if role.is_source)


def _without_lead(usage: Usage) -> Usage:
    """Native stages run ahead of a Python function. Only what it has taken of them counts."""
    usage, stages = dict(usage), list(usage)
    for place, (before, stage) in enumerate(itertools.pairwise(stages), 1):
        earlier = [each for each in stages[:place] if each.is_in_workers == stage.is_in_workers]
        is_call = stage.runs_python and stage.name.startswith(_CALLS) and before in earlier
        # After a filter, a stage that only reorders counts the holes too.
        if not is_call or stage.depth or before.depth or any(usage[s]["skips"] for s in earlier):
            continue
        taken, made = usage[stage]["elements"] + usage[stage]["skips"], usage[before]["elements"]
        for each in earlier if taken and made else ():
            scaled = {name: usage[each][name] * taken / made for name in COUNTERS}
            usage[each] = collections.Counter({**usage[each], **scaled})
    return usage


class Profile:
    """Without an element to go by, a step counts as one second."""

    def __init__(self, run: Run, roles: Sequence[Role], cores: int) -> None:
        self._rate = run.rate or 1.0
        self._usage = _without_lead(run.usage)
        self._roles = {role.name: role for role in roles}
        self._sources = source_names(roles)
        self._processes = max(1, *(role.processes for role in roles))
        self._cores = cores
        remote_cores = 0
        if any(graph.is_served(role.node) for role in roles):
            away = sum(each["cpu_seconds"] for s, each in run.usage.items() if s.is_in_workers)
            remote_cores = self._processes = self._cores = max(1, math.ceil(away))
        # The process's own figure is whole. The stages' miss what is held between quick calls.
        here = [each for stage, each in run.usage.items() if not stage.is_in_workers]
        sampled = sum(each["_gil_seconds"] + each["_export_seconds"] for each in here)
        self._gil_scale = min(max(1, run.gil_held / (sampled or 1)), 1 / _LEAST_SAMPLED)
        self.model = Model([self._cost(stage) for stage in run.usage], cores, remote_cores)
        self.cores_busy = sum(usage["cpu_seconds"] for usage in run.usage.values())
        queued = sum(usage["_core_wait_seconds"] for usage in run.usage.values())
        # The seconds that the stages queued for a core, for each that they ran.
        self.crowding = queued / self.cores_busy if self.cores_busy else 0.0
        explained = self.model.step_seconds() * (1 + self.crowding) * self._rate
        self.is_explained = explained >= _LEAST_EXPLAINED

    def _cost(self, stage: Stage) -> Cost:
        usage, role = self._usage[stage], self._roles.get(stage.name)
        cpu, queued = usage["cpu_seconds"], usage["_core_wait_seconds"]
        wait = usage["wall_seconds"] - cpu - queued - usage["_gil_wait_seconds"]
        # Less the time that it held the GIL without a core, which is the machine's doing.
        held = usage["_gil_seconds"] * (cpu / (cpu + queued) if cpu else 1)
        held *= 1 if stage.is_in_workers else self._gil_scale
        is_receiver = role is None and stage.name.startswith(_RECEIVERS)
        is_receiver |= stage.name == "to_iter_dataset"
        processes = self._processes if stage.is_in_workers else 0
        is_pooled = stage.is_pooled or "Tokenize" in stage.name
        if is_pooled and not stage.runs_python:
            threads = max(1, self._cores // max(1, processes))
        else:
            threads = (role.threads if role and is_pooled else 1) * int(usage["copies"])
        return Cost(
            stage.name,
            cpu=(cpu + usage["_export_seconds"]) / self._rate,
            gil=(held + usage["_export_seconds"]) / self._rate,
            # What is left of the wall time is mostly error, unless it is much.
            wait=0.0 if is_receiver or wait < (cpu + queued) / 5 else wait / self._rate,
            runs_python=stage.runs_python,
            is_source=stage.name in self._sources,
            is_pooled=is_pooled,
            is_movable=stage.is_pooled or (role.is_movable if role else False),
            threads=threads,
            processes=processes,
        )

    def predict(self, model: Model, rate: float) -> float:
        """The rate under another model, given the one that was measured under this."""
        gain = self.model.step_seconds() / max(model.step_seconds(), 1e-12)
        return rate * (gain if self.is_explained else min(1.0, gain))

    def gil_share(self) -> float:
        """Of the time, for which the busiest GIL was held."""
        return self.model.gil_seconds() * self._rate

    def has_called(self, name: str) -> bool:
        """Whether a call of the stage has ended."""
        return any(each["wall_seconds"] for s, each in self._usage.items() if s.name == name)

    def inline_seconds(self) -> float:
        """What a step spends in stages that run on the consumer's thread."""
        return sum(
            cost.cpu + cost.wait
            for cost in self.model.costs
            if cost.runs_python and not cost.processes
            if cost.name in self._roles and self._roles[cost.name].is_inline
        )

    def output_bytes(self) -> float:
        """Of a step."""
        sizes = [usage["bytes"] for usage in self._usage.values() if usage["bytes"]]
        return sizes[-1] / self._rate if sizes else 0.0

    def records_read(self, source: str) -> float:
        """In a step."""
        counts = (usage["elements"] for stage, usage in self._usage.items() if stage.name == source)
        return sum(counts) / self._rate

    def without(self, names: set[str]) -> Model:
        costs = [cost for cost in self.model.costs if cost.name not in names]
        return dataclasses.replace(self.model, costs=costs)

    def rows(self) -> list[dict[str, Any]]:
        total = sum(cost.time for cost in self.model.costs)
        return [
            {
                "name": stage.name,
                "depth": stage.depth,
                "runs_python": stage.runs_python,
                "share": cost.time / total if total else 0.0,
                "cpu_seconds": cost.cpu,
                "wait_seconds": cost.wait,
                "elements": usage["elements"] / self._rate,
                "bytes": usage["bytes"] / self._rate,
                "bytes_per_element": usage["bytes"] / usage["elements"] if usage["elements"] else 0,
            }
            for (stage, usage), cost in zip(self._usage.items(), self.model.costs, strict=True)
        ]
