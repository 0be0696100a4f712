"""Between NumPy's arrays and PyTorch's tensors, without copying."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_convert
from torch.utils.data._utils.pin_memory import pin_memory

_SCALARS = (bool, int, float, str, bytes, np.generic)


def _map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) is dict:
        return {key: _map_leaves(function, value) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(_map_leaves(function, item) for item in tree)
    return function(tree)


def _adopt_bfloat16(leaf: Any) -> Any:
    """PyTorch does not know NumPy's, which comes from ml_dtypes."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "V" and leaf.dtype.name == "bfloat16":
        return torch.from_numpy(leaf.view(np.int16)).view(torch.bfloat16)
    return leaf


def convert(element: Any) -> Any:
    return default_convert(_map_leaves(_adopt_bfloat16, element))


def stacks_alike(sample: Any) -> bool:
    """Whether `as_collated` can make PyTorch's batch of the engine's batch of such samples."""
    if type(sample) is dict:
        return all(map(stacks_alike, sample.values()))
    if isinstance(sample, np.ndarray):
        return sample.dtype.kind not in "SUO"
    return isinstance(sample, _SCALARS)


def as_collated(sample: Any, batch: Any) -> Any:
    """PyTorch keeps the samples' order of keys, which the engine sorts, and lists strings."""
    if isinstance(batch, dict):
        fields = sample if isinstance(sample, dict) else {}
        keys = [key for key in fields | batch if key in batch]
        return {key: as_collated(fields.get(key), batch[key]) for key in keys}
    if isinstance(batch, np.ndarray) and batch.dtype.kind in "SUO":
        return batch.tolist()
    return convert(batch)


class _TensorInTransit:
    """Is unpickled as a tensor. Unlike a tensor's, an array's bytes go through shared memory."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._array = tensor.numpy()
        self.nbytes = self._array.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self._array,)


def _arrived(array: Any) -> torch.Tensor:
    return torch.from_numpy(array)


def _packed(leaf: Any) -> Any:
    if type(leaf) is not torch.Tensor or vars(leaf):
        return leaf
    try:
        return _TensorInTransit(leaf)
    except (TypeError, RuntimeError):  # Sparse, say, or of a type that NumPy lacks.
        return leaf


def for_transit(batch: Any) -> Any:
    return _map_leaves(_packed, batch)


def pinner() -> Callable[[Any], Any] | None:
    """A function that pins a batch from any thread; None, and a warning, if there is no GPU."""
    if not torch.cuda.is_available():
        warnings.warn("pin_memory is set, but there is no GPU: nothing is pinned.", stacklevel=4)
        return None
    return functools.partial(_pin, torch.cuda.current_device())


def _pin(device: int, batch: Any) -> Any:
    with torch.cuda.device(device):  # A new thread would otherwise open a context on GPU 0.
        return pin_memory(batch)
