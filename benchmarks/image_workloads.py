"""The workloads on JPEGs: their contestants and targets."""

import functools
from collections.abc import Callable
from typing import Any

import image_checks
import image_contestants
import image_inputs
from image_contestants import Recipe
from workload import Contestant, Start, Target, Workload

_LIBRARIES: dict[str, tuple[str, Callable[..., Start]]] = {
    "Headrace": ("array_record", image_contestants.headrace),
    "tf.data": ("tfrecord", image_contestants.tf_data),
    "DALI": ("tfrecord", image_contestants.dali),
    "Grain, tuned": ("array_record", image_contestants.grain_with_opencv),
}
_PEERS = list(_LIBRARIES)[1:]


def _contestants(recipe: Recipe, suffix: str = "") -> dict[str, Contestant]:
    kind = "large-photos" if recipe.large else "photos"
    return {
        name + suffix: Contestant(f"{kind}.{container}", functools.partial(prepare, recipe=recipe))
        for name, (container, prepare) in _LIBRARIES.items()
        if not (recipe.scaled and name == "DALI")  # Its decoder cannot scale.
    }


def _images_in(batch: Any) -> int:
    return len(batch["label"])


_TRAINING = Recipe(training=True)

WORKLOADS = {
    "images": Workload(
        {
            **_contestants(_TRAINING),
            "Headrace, image folder": Contestant(
                "photos.folder", functools.partial(image_contestants.headrace, recipe=_TRAINING)
            ),
        },
        [Target("Headrace", peer, 1.8, in_less_memory=True) for peer in _PEERS],
        _images_in,
        image_checks.check_training,
        files=image_inputs.prepare,
    ),
    "images-eval": Workload(
        _contestants(Recipe()),
        [Target("Headrace", peer, 1, in_less_memory=True) for peer in _PEERS],
        _images_in,
        image_checks.check_evaluation,
        files=image_inputs.prepare,
    ),
    "images-large": Workload(
        _contestants(Recipe(large=True))
        | _contestants(Recipe(large=True, scaled=True), ", at 1/8"),
        [Target("Headrace", peer, 1, in_less_memory=True) for peer in _PEERS]
        + [Target("Headrace, at 1/8", f"{peer}, at 1/8", 1) for peer in _PEERS if peer != "DALI"],
        _images_in,
        image_checks.check_evaluation,
        files=image_inputs.prepare,
    ),
}
