"""Seeds and random generators, derived as Grain derives them."""

from typing import Any

import numpy as np


def seeds_upstream(dataset: Any) -> list[tuple[int, int]]:
    """Each nearest `.seed()` with its distance from `dataset`, in Grain's breadth-first order.

    Sorting gives that order, in which a stage that adds no depth has no place either.
    """
    found: list[tuple[int, int]] = []
    pending = [(dataset, 0)]
    while pending:
        node, depth = pending.pop()
        if (seed := getattr(node, "_seed_rng_seed", None)) is not None:
            found.append((seed, depth))
        elif not getattr(node, "_hides_seeds", False):
            # A snapshot has these in place of parents.
            found += [(each, depth + at) for each, at in getattr(node, "_seeds_upstream", ())]
            step = getattr(node, "_seed_depth", 1)
            pending += [(each, depth + step) for each in reversed(getattr(node, "_parents", ()))]
    return sorted(found, key=lambda pair: pair[1])


def derive_seed(dataset: Any) -> int | None:
    entropy = [number for pair in seeds_upstream(dataset) for number in pair]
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
