"""Grain's global options."""

from typing import Any

_DEFAULTS = {
    "py_debug_mode": False,
    "py_dataset_visualization_output_dir": None,
    "py_permanently_disable_stats": False,
    "py_relay_sigterm_to_main": False,
    "py_traceback_filtering": "auto",
    "tf_interleaved_shuffle": False,
    "tf_interleaved_shuffle_block_size": 10,
    "tf_interleaved_shuffle_parallel_blocks": 10,
    "tf_lookup_batch_size": 100,
    "tf_lookup_fast_warmup": False,
    "tf_lookup_num_parallel_calls": -1,
    "tf_optimized_sequential_read": False,
    "tf_prefetch_buffer_size": -1,
}


class _UnknownOption(ValueError, AttributeError):
    """Grain raises the first of these, and `hasattr` expects the second."""


class Config:
    """Keeps Grain's options, none of which has an effect: `stats()` and `explain()` always work."""

    def update(self, name: str, value: Any) -> None:
        """Sets an option, which can then be read as an attribute."""
        self.get_or_default(name)
        vars(self)[name] = value

    def get_or_default(self, name: str) -> Any:
        """The value of an option."""
        if name not in _DEFAULTS:
            raise _UnknownOption(f"Unrecognized config option: {name}")
        return vars(self).get(name, _DEFAULTS[name])

    def __getattr__(self, name: str) -> Any:
        return self.get_or_default(name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise ValueError(f"Set an option with `config.update({name!r}, value)`.")


config = Config()
