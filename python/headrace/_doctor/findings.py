"""Measurements as sentences and curves."""

from collections.abc import Iterator
from typing import Any

from headrace._doctor.model import Limit, Stall
from headrace._doctor.profile import Profile
from headrace._doctor.report import duration, figure
from headrace._doctor.trial import Run

_WHY = {
    Limit.STORAGE: "which waits for its storage",
    Limit.CPU: "and the cores are the limit",
    Limit.GIL: "which holds the GIL",
    Limit.WAITING: "which waits rather than computes",
    Limit.SERIAL: "which runs on one thread",
    Limit.UNKNOWN: "though most of the time passes outside the stages",
}


def summary(run: Run, stall: Stall | None, culprit: str | None, limit: Limit) -> Iterator[str]:
    if run.rate is None:
        yield "The dataset is empty." if run.passes else "No element came in the time allowed."
    else:
        first = f"the first after {duration(run.first_seconds or 0)}"
        yield f"The pipeline makes {figure(run.rate)} elements a second, {first}."
    if stall is not None:
        trainer = f"A trainer that takes {duration(stall.step_seconds)} a step"
        if stall.stalls:
            yield (
                f"{trainer} will stall for {1 - stall.compute:.0%} of the time: "
                f"{stall.fetch:.0%} in fetching, and {stall.prepare:.0%} in preparing."
            )
        else:
            yield f"{trainer} will not stall."
    if culprit is not None:
        is_stuck = run.rate is None and limit is Limit.UNKNOWN
        why = "which is still in its first call" if is_stuck else _WHY[limit]
        yield f"The bottleneck is {culprit}, {why}."
    if limit not in (Limit.GIL, Limit.UNKNOWN):
        yield "The GIL is not the limit."


def predictions(profile: Profile, rate: float, process_yield: float) -> Iterator[dict[str, Any]]:
    model, size = profile.model, profile.output_bytes()
    scales = [model.cores * factor for factor in (1, 2, 4, 8)]
    curves = {
        "cores": {cores: model.with_cores(cores) for cores in scales},
        # Each brings a core with it, once this machine's are used up.
        "processes": {
            count: model.with_processes(count).with_cores(max(count, model.cores))
            for count in (2, 4, 8, 16)
            if any(cost.runs_python and cost.is_movable for cost in model.costs)
            if not model.remote_cores
        },
        "workers": {count: model.with_workers(count, size) for count in (1, 2, 4, 8)},
    }
    for resource, curve in curves.items():
        start = rate if resource == "cores" else rate * process_yield
        for amount, changed in curve.items():
            yield {"resource": resource, "amount": amount, "rate": profile.predict(changed, start)}


def notes(run: Run, profile: Profile) -> Iterator[str]:
    if run.rate is None:
        if not run.passes:
            yield "Allow more time with `seconds=` or `--seconds`."
        return
    if run.passes > 1:
        yield f"The dataset ended {run.passes:,} times. The rate includes beginning it again."
    elif not run.is_steady:
        yield f"The figures are rough, as they rest on {run.elements:,} of the elements."
    if not profile.is_explained:
        yield (
            "Starting up or handing elements over takes most of the time, so more hardware is not "
            "predicted to help. Larger batches may."
        )
    if profile.model.remote_cores:
        yield (
            f"The service kept about {profile.model.remote_cores} cores busy for this job. On its "
            "workers, waits for a core or the GIL count as other waits do."
        )
    queued = profile.crowding * profile.cores_busy
    if queued > 0.2 and profile.cores_busy < 0.7 * profile.model.cores:
        yield "Other programs were using the cores, so the rates are lower than they could be."
