"""Options of datasets."""

import dataclasses
import enum
from typing import Any


@dataclasses.dataclass(slots=True)
class ReadOptions:
    """How Python code before `to_iter_dataset` runs. Native stages need no options.

    With a zero in either field, that code runs on the consumer's thread, and only on demand.

    Attributes:
        num_threads: The most threads in it at once. More than one are used only if that is faster.
        prefetch_buffer_size: The most elements that it makes ahead of the consumer.
    """

    num_threads: int = 16
    prefetch_buffer_size: int = 500

    def __post_init__(self) -> None:
        for name in ("num_threads", "prefetch_buffer_size"):
            if (value := getattr(self, name)) < 0:
                raise ValueError(f"{name} must be non-negative, got {value}")


@dataclasses.dataclass(slots=True)
class MultiprocessingOptions:
    """The workers of `mp_prefetch`.

    Attributes:
        num_workers: How many lanes the stream is cut into, which can affect its order.
        per_worker_buffer_size: How many elements each makes ahead, at least.
        enable_profiling: Accepted for Grain's sake.
    """

    num_workers: int = 0
    per_worker_buffer_size: int = 1
    enable_profiling: bool = False


class ExecutionTrackingMode(enum.Enum):
    """Accepted for Grain's sake: `stats()` is always on."""

    DISABLED = enum.auto()
    STAGE_TIMING = enum.auto()


@dataclasses.dataclass(frozen=True, init=False)
class DatasetOptions:
    """The options of `WithOptionsIterDataset`, which are all given by keyword.

    Attributes:
        filter_warn_threshold_ratio: Log if a stage drops this share of 1,000 elements.
        filter_raise_threshold_ratio: Raise a ValueError if it drops this share.
        execution_tracking_mode: Accepted for Grain's sake.
        min_shm_size: Accepted for Grain's sake.
    """

    filter_warn_threshold_ratio: float | None = 0.9
    filter_raise_threshold_ratio: float | None = None
    execution_tracking_mode: ExecutionTrackingMode = ExecutionTrackingMode.DISABLED
    min_shm_size: int = 0

    def __init__(self, **options: Any) -> None:
        if unknown := options.keys() - self.__dataclass_fields__.keys():
            raise TypeError(f"DatasetOptions has no option {unknown.pop()!r}")
        vars(self).update(options)  # Only those that were given, which `merge` relies on.

    def merge(self, other: "DatasetOptions | None") -> "DatasetOptions":
        """These options, with `other`'s for those that were not given."""
        return DatasetOptions(**({} if other is None else vars(other)) | vars(self))
