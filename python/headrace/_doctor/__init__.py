"""`headrace.doctor`: what limits a pipeline, and what to do about it."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace._doctor.report import Report


def _seconds(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if not 1e-9 <= float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, but got {value}.")
    return float(value)


def doctor(
    ds: Any, *, step_time: float | None = None, seconds: float = 10.0, storage: bool = False
) -> Report:
    """Runs a dataset or DataLoader for a while, and reports what limits its rate.

    Args:
        ds: It is left as it was, though its functions are called as in training.
        step_time: The seconds that the trainer spends on each element, to tell whether it stalls.
        seconds: About how long the examination takes at most.
        storage: Whether to compare the places where the data could be stored, for as long again.
    """
    from headrace._doctor.examination import examine

    step_time = None if step_time is None else _seconds("step_time", step_time)
    return examine(ds, step_time, _seconds("seconds", seconds), storage)
