"""Which part of the data a host reads."""

import dataclasses

__all__ = ["NoSharding", "ShardByJaxProcess", "ShardOptions"]


@dataclasses.dataclass(frozen=True)
class ShardOptions:
    """Host `shard_index` of `shard_count`. With `drop_remainder`, all get the same amount."""

    shard_index: int
    shard_count: int
    drop_remainder: bool = False

    def __post_init__(self) -> None:
        if self.shard_count <= 0:
            raise ValueError(f"shard_count must be positive, but got {self.shard_count}.")
        if not 0 <= self.shard_index < self.shard_count:
            raise ValueError(
                f"shard_index must be in [0, {self.shard_count}), but got {self.shard_index}."
            )


class NoSharding(ShardOptions):
    """All of the data."""

    def __init__(self) -> None:
        super().__init__(0, 1)


class ShardByJaxProcess(ShardOptions):
    """A shard for each JAX process; without JAX, all of the data."""

    def __init__(self, drop_remainder: bool = False) -> None:
        try:
            import jax
        except ImportError:
            super().__init__(0, 1, drop_remainder)
        else:
            super().__init__(jax.process_index(), jax.process_count(), drop_remainder)
