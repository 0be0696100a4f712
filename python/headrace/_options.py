"""Options of datasets."""

import dataclasses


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
