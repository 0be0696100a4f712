"""A look at what the model will see."""

import contextlib
import itertools
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_IMAGES = 256


def preview(
    ds: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    count: int = 16,
    field: str | int | None = None,
    classes: Sequence[str] | None = None,
) -> "Image":
    """Draws the first images of a dataset as a labelled grid. It needs Pillow.

    Elements may be dicts, tuples or arrays, batched or not, HWC or CHW. `ops.Normalize` is undone;
    masks and further images stand beside their image.

    Args:
        ds: A dataset, a loader or another iterable; or one dict or array, such as a batch.
        path: Where to save the grid as a PNG.
        count: How many images to show, 256 at most.
        field: The image's key, or its index in a tuple, if the guess is wrong.
        classes: The names of the labels. By default, the source's `classes`.

    Returns:
        A Pillow image, which a notebook shows.
    """
    try:
        from headrace._preview import _sheet
    except ModuleNotFoundError as error:
        if error.name != "PIL":
            raise
        raise ImportError("`preview` needs Pillow: pip install 'headrace[images]'") from error
    from headrace._preview import _examples, _pipeline

    if not 1 <= operator.index(count) <= _MOST_IMAGES:
        raise ValueError(f"`count` must be from 1 to {_MOST_IMAGES}, not {count}")
    facts = _pipeline.facts_of(ds)
    with _elements(ds) as elements:
        found = (_examples.examples_in(element, field, facts) for element in elements)
        examples = list(itertools.islice(itertools.chain.from_iterable(found), count))
    if not examples:
        raise ValueError("There is nothing to preview: the dataset is empty")
    sheet = _sheet.draw(examples, facts, facts.classes if classes is None else list(classes))
    if path is not None:
        sheet.save(path, "PNG")
    return sheet


@contextlib.contextmanager
def _elements(ds: Any) -> Iterator[Iterator[Any]]:
    iterator = iter([ds] if isinstance(ds, Mapping) or hasattr(ds, "__array__") else ds)
    try:
        yield iterator
    finally:
        if iterator is not ds and hasattr(iterator, "close"):
            iterator.close()
