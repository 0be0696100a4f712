"""The handler for Orbax's classic API."""

from typing import Any

from headrace.checkpoint import _storage


def _iterator_in(item: Any, args: Any) -> Any:
    iterator = getattr(args, "item", None) if item is None else item
    if not hasattr(iterator, "get_state"):
        raise TypeError(
            "The handler needs an iterator, such as `iter(dataset)`, as `item` or `args.item`, "
            f"but got {type(iterator).__name__}."
        )
    return iterator


class CheckpointHandler:
    """Saves and restores the iterator of a dataset or a DataLoader, in a file for each process."""

    # Orbax writes the class's name into checkpoints, so it must not depend on a private module.
    __module__ = "headrace.checkpoint"

    def save(self, directory: Any, item: Any = None, args: Any = None) -> None:
        """Writes the iterator's state, and a description of its pipeline."""
        _storage.save(_iterator_in(item, args), directory)

    def restore(self, directory: Any, item: Any = None, args: Any = None) -> Any:
        """Sets the iterator's state, starts its prefetch, and returns it.

        Warns if the pipeline's seeds, lengths or batch size are not those that were saved.
        """
        iterator = _iterator_in(item, args)
        _storage.restore(iterator, directory)
        iterator.start_prefetch()
        return iterator

    def structure(self, directory: Any) -> Any:
        """None: an iterator has no structure for Orbax."""
        return None

    def metadata(self, directory: Any) -> Any:
        """None: an iterator has no metadata for Orbax."""
        return None

    def finalize(self, directory: Any) -> None:
        """Nothing is left to do after `save`."""

    def close(self) -> None:
        """The handler holds nothing."""

    @classmethod
    def typestr(cls) -> str:
        """The name under which Orbax registers the class."""
        return f"{cls.__module__}.{cls.__qualname__}"
