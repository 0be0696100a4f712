"""Moves elements to JAX's devices ahead of the training step."""

import functools
from typing import Any

from headrace._dataset import IterDataset
from headrace._streams import ThreadPrefetchIterDataset


def device_put(
    ds: IterDataset[Any],
    device: Any,
    *,
    cpu_buffer_size: int = 4,
    device_buffer_size: int = 2,
) -> IterDataset[Any]:
    """The elements of `ds` as JAX arrays, transferred on a thread. The state is that of `ds`.

    Args:
        ds: Its elements are arrays, or pytrees of them.
        device: A device, a sharding, a pytree of these, or None, as for `jax.device_put`.
        cpu_buffer_size: How many elements wait in the host's memory.
        device_buffer_size: How many wait on the devices.
    """
    import jax

    # Three stages, as in Grain: the seeds derived downstream depend on their number.
    on_host = ThreadPrefetchIterDataset(ds, prefetch_buffer_size=cpu_buffer_size)
    on_device = on_host.map(functools.partial(jax.device_put, device=device))
    return ThreadPrefetchIterDataset(on_device, prefetch_buffer_size=device_buffer_size)
