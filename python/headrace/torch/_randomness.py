"""The states of random generators, in forms that pass through JSON."""

import base64
import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


def _encoded(array: Any) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _decoded(text: str, dtype: type) -> Any:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype).copy()


def state_of(generator: torch.Generator) -> str:
    return _encoded(generator.get_state().numpy())


def set_state(generator: torch.Generator, state: str) -> None:
    generator.set_state(torch.from_numpy(_decoded(state, np.uint8)))


def global_state() -> dict[str, Any]:
    """Of the global generators of PyTorch, Python and NumPy."""
    version, words, gauss = random.getstate()
    name, key, *rest = np.random.get_state()
    return {
        "torch": state_of(torch.default_generator),
        "python": [version, _encoded(np.array(words, np.uint32)), gauss],
        "numpy": [name, _encoded(key), *rest],
    }


def set_global_state(state: dict[str, Any]) -> None:
    set_state(torch.default_generator, state["torch"])
    version, words, gauss = state["python"]
    random.setstate((version, tuple(_decoded(words, np.uint32).tolist()), gauss))
    name, key, *rest = state["numpy"]
    np.random.set_state((name, _decoded(key, np.uint32), *rest))


@contextlib.contextmanager
def replaying(state: dict[str, Any]) -> Iterator[None]:
    """Lets the block draw what was once drawn from `state`, unseen by the rest of the program."""
    present = global_state()
    try:
        set_global_state(state)
        yield
    finally:
        set_global_state(present)


def seed_worker(base_seed: int, worker: int) -> None:
    """With the seeds that PyTorch gives its workers."""
    random.seed(base_seed + worker)
    torch.manual_seed(base_seed + worker)
    high, low = divmod(base_seed, 2**32)
    np.random.seed(np.random.SeedSequence([worker, low, high, 0]).generate_state(4))
