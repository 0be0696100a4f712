"""Help for those who write datasets of their own."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from headrace import _seeds


def _layout(state: Any) -> Any:
    """The keys and types. A list of one type may change its length."""
    if isinstance(state, dict):
        return {key: _layout(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        if all(isinstance(item, type(state[0])) for item in state):
            return type(state).__name__, [type(item).__name__ for item in state[:1]]
        return [_layout(item) for item in state]
    return str(state.dtype) if isinstance(state, np.ndarray) else type(state).__name__


def assert_equal_output_after_checkpoint(ds: Any) -> None:
    """Checks that a new iterator gives the exact rest from each state of a small, finite dataset.

    The states must also keep their keys and types throughout, as checkpoint libraries expect.
    """
    iterator = ds.__iter__()
    states, elements = [iterator.get_state()], []
    for element in iterator:
        elements.append(copy.deepcopy(element))
        states.append(iterator.get_state())
    if not elements:
        raise AssertionError("Dataset did not produce any elements.")
    for step, state in enumerate(states):
        np.testing.assert_equal(
            _layout(state), _layout(states[0]), f"The state changes its form at step {step}."
        )
    for step, state in enumerate(states[:-1]):
        restored = ds.__iter__()
        restored.set_state(state)
        np.testing.assert_equal(
            restored.get_state(), state, f"The state of step {step} changes as it is restored."
        )
        np.testing.assert_equal(
            list(restored), elements[step:], f"Other elements follow step {step}, from {state}."
        )


class RngPool:
    """Lends out the generators that `random_map` would use. Safe for any number of threads."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._idle: list[np.random.Generator] = []
        self._start = _seeds.rewindable_generator(seed)[2]

    def acquire_rng(self, index: int, *, op_seed: int = 0) -> np.random.Generator:
        """The generator for an index. Each `op_seed` gives a stream of its own."""
        try:
            rng = self._idle.pop()
        except IndexError:
            rng = np.random.Generator(np.random.Philox(self._seed))
        place = {**self._start["state"], "counter": [0, 0, op_seed, index]}
        rng.bit_generator.state = {**self._start, "state": place}
        return rng

    def release_rng(self, rng: np.random.Generator) -> None:
        """Hands a generator back for reuse."""
        self._idle.append(rng)

    def __reduce__(self) -> tuple[Any, ...]:
        return RngPool, (self._seed,)
