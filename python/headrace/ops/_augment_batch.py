"""Augmentations that may follow `Normalize`: they take floats too."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from headrace.ops import _augment_rules as rules
from headrace.ops._operator import RandomFieldOperator, WithMasks, freeze


@dataclasses.dataclass(frozen=True)
class RandomErasing(RandomFieldOperator):
    """With probability `p`, overwrites a rectangle with `value`, or with noise if it is "random".

    `scale` is the range of its share of the area, and `ratio` that of its height to its width.
    """

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: rules.Numbers | str = 0
    layout: str = dataclasses.field(default="HWC", kw_only=True)

    def _normalize(self) -> None:
        super()._normalize()
        if not isinstance(self.value, str):
            freeze(self, value=rules.fill_values("value", self.value))
        elif self.value != "random":
            raise ValueError(f"`value` must be numbers or 'random', not {self.value!r}")
        freeze(
            self,
            p=rules.number("p", self.p, 0, 1),
            scale=rules.interval("scale", self.scale, 0, 1),
            ratio=rules.interval("ratio", self.ratio, 1 / rules.LARGEST),
        )

    def _arguments(self) -> dict[str, Any]:
        return {
            "p": self.p,
            "scale": self.scale,
            "ratio": self.ratio,
            "value": None if isinstance(self.value, str) else rules.as_list(self.value),
            "layout": self.layout,
        }


@dataclasses.dataclass(frozen=True)
class _BatchMixer(RandomFieldOperator):
    labels: str = "label"
    _: dataclasses.KW_ONLY
    alpha: float = 1.0
    num_classes: int | None = None

    def _normalize(self) -> None:
        super()._normalize()
        if not isinstance(self.labels, str):
            raise TypeError(f"`labels` must be a key, not {self.labels!r}")
        freeze(self, alpha=rules.number("alpha", self.alpha, 1 / rules.LARGEST))
        if self.num_classes is not None:
            freeze(self, num_classes=rules.integer("num_classes", self.num_classes, 1, sys.maxsize))

    def _keys_read(self) -> Sequence[str]:
        return [*super()._keys_read(), self.labels]

    def _common_arguments(self) -> dict[str, Any]:
        own = {"labels": self.labels, "alpha": self.alpha, "num_classes": self.num_classes}
        return super()._common_arguments() | own


@dataclasses.dataclass(frozen=True)
class MixUp(_BatchMixer):
    """Blends each image of a batch with the one before it, by a weight from Beta(alpha, alpha).

    `labels` are integers below `num_classes`, or vectors. They become blended float32 vectors.
    """

    def _arguments(self) -> dict[str, Any]:
        return {}


@dataclasses.dataclass(frozen=True)
class CutMix(_BatchMixer, WithMasks):
    """Pastes into each image of a batch a rectangle of the one before it.

    The labels are blended as by `MixUp`, in the proportion of the areas.
    """

    layout: str = dataclasses.field(default="HWC", kw_only=True)

    def _arguments(self) -> dict[str, Any]:
        return {"layout": self.layout}
