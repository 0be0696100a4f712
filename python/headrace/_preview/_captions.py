"""Labels as text."""

import dataclasses
from typing import Any

import numpy as np

_MOST_NAMES = 3


@dataclasses.dataclass(frozen=True)
class Caption:
    text: str = ""  # A soft label has a line for each class.
    shares: dict[int, float] = dataclasses.field(default_factory=dict)  # By class.


def _one_line(value: Any) -> str:
    return " ".join(str(value)[:200].split())


def _name(label: int, classes: list[Any]) -> str:
    return _one_line(classes[label]) if 0 <= label < len(classes) else str(label)


def _of_value(value: Any, classes: list[Any]) -> Caption:
    if isinstance(value, int) and not isinstance(value, bool):
        return Caption(_name(value, classes), {value: 1})
    if isinstance(value, bytes):
        return Caption(_one_line(value[:200].decode(errors="replace")))
    return Caption(f"{value:.4g}" if isinstance(value, float) else _one_line(value))


def _of_weights(weights: np.ndarray, classes: list[Any]) -> Caption | None:
    """For one-hot, multi-hot, smoothed and mixed labels."""
    if not (weights.min() >= 0 and weights.max() <= 1):
        return None
    if np.isin(weights, (0, 1)).all():
        labels = np.flatnonzero(weights).tolist()
        text = ", ".join(_name(label, classes) for label in labels)
        return Caption(text or "none", {label: 1 / len(labels) for label in labels})
    if abs(weights.sum() - 1) > 0.02:
        return None
    order = np.argsort(-weights, kind="stable")[:_MOST_NAMES].tolist()
    smoothing = weights.min() if (weights == weights.min()).sum() > 1 else 0
    labels = order[:1] + [label for label in order[1:] if weights[label] - smoothing >= 0.005]
    text = "\n".join(f"{weights[label]:.0%} {_name(label, classes)}" for label in labels)
    return Caption(text, {label: float(weights[label]) for label in labels})


def caption_of(label: np.ndarray | None, classes: list[Any]) -> Caption:
    if label is None or label.size == 0:
        return Caption()
    if label.size == 1:
        return _of_value(label.item(), classes)
    may_be_weights = "float" in label.dtype.name or (
        label.dtype.kind in "biu" and len(classes) in (0, len(label))
    )
    if may_be_weights and (caption := _of_weights(label.astype(np.float64), classes)):
        return caption
    return Caption(", ".join(_of_value(value, classes).text for value in label[:20].tolist()))
