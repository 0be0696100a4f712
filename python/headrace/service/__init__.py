"""The data service: `ds.distribute(address)` gives the same batches from other machines.

A `Dispatcher` tells each job where the workers are. A job then talks to them directly, and each
`Worker` runs its code in processes that serve no other job.
"""

from headrace.service import ray
from headrace.service._dispatcher import Dispatcher
from headrace.service._worker import Worker

__all__ = ["Dispatcher", "Worker", "ray"]
