"""Seeds and random generators, derived as Grain derives them."""

import collections
from typing import Any

import numpy as np


def derive_seed(dataset: Any) -> int | None:
    """Mixes each nearest `.seed()` upstream with its distance from `dataset`."""
    entropy: list[int] = []
    queue = collections.deque([(dataset, 0)])
    while queue:
        node, depth = queue.popleft()
        if (seed := getattr(node, "_seed_rng_seed", None)) is not None:
            entropy += (seed, depth)
        elif not getattr(node, "_hides_seeds", False):
            step = getattr(node, "_seed_depth", 1)
            queue.extend((parent, depth + step) for parent in getattr(node, "_parents", ()))
    return int(np.random.SeedSequence(entropy).generate_state(1)[0]) if entropy else None


def rewindable_generator(seed: int) -> tuple[Any, ...]:
    """A generator, its bit generator, a state to give that, and the counter within the state.

    The state holds lists, which NumPy reads several times faster than its own arrays.
    """
    bits = np.random.Philox(seed)
    counter = [0, 0, 0, 0]
    state: dict[str, Any] = {**bits.state, "buffer": [0, 0, 0, 0]}
    state["state"] = {"counter": counter, "key": state["state"]["key"].tolist()}
    return np.random.Generator(bits), bits, state, counter
