"""TensorFlow Datasets' split strings, such as `train[:10%]+test`."""

import re
from collections.abc import Iterator, Mapping, Sequence

ShardLengths = Mapping[str, Sequence[int]]

_TERM = re.compile(r"([\w-]+)(?:\[([^\[\]]+)\])?")
_BOUND = re.compile(r"(?:(-?[0-9_.]+)(%|shard)?)?")


def record_ranges(split: str, splits: ShardLengths) -> Iterator[tuple[str, range]]:
    """The splits that a string names, in its order, each with the records that it takes."""
    if not isinstance(split, str):
        raise TypeError(f"`split` must be a string such as 'train[:10%]', not {split!r}")
    for term in (term.strip() for term in split.split("+")):
        parts = _TERM.fullmatch(term)
        if parts is None:
            raise _malformed(term)
        name, selector = parts.groups()
        if name == "all":
            if selector:
                raise ValueError(f"The split 'all' cannot be sliced, as in {term!r}")
            yield from ((each, range(sum(lengths))) for each, lengths in splits.items())
        elif name not in splits:
            raise ValueError(f"There is no split {name!r}; the dataset has {list(splits)}")
        else:
            yield name, _select(term, selector, splits[name])


def _malformed(term: str) -> ValueError:
    return ValueError(
        f"{term!r} is no split. These are: 'train', 'train[:100]', 'train[10%:-5%]', "
        "'train[3shard]', 'train+test', 'all'"
    )


def _bounds(term: str, selector: str) -> tuple[str, list[float | None]]:
    """The unit, and both bounds."""
    matches = [match for bound in selector.split(":") if (match := _BOUND.fullmatch(bound))]
    if len(matches) != selector.count(":") + 1 or len(matches) > 2 or selector == ":":
        raise _malformed(term)
    unit = matches[0][2] or matches[-1][2] or ""
    number = float if unit == "%" else int
    try:
        bounds = [None if match[1] is None else number(match[1]) for match in matches]
    except ValueError:
        raise _malformed(term) from None
    if len(bounds) == 2:
        return unit, bounds
    if unit != "shard" or bounds[0] is None:
        raise _malformed(term)
    return unit, [bounds[0], bounds[0] + 1]


def _select(term: str, selector: str | None, lengths: Sequence[int]) -> range:
    count = sum(lengths)
    unit, (first, last) = _bounds(term, selector) if selector else ("", [None, None])
    if unit == "shard" and last is not None and last <= 0:
        last += len(lengths)  # As in TFDS, `[:0shard]` is every shard.

    def record_at(bound: float) -> int:
        if unit == "shard":
            return sum(lengths[: int(bound)])
        if abs(bound) > (100 if unit == "%" else count):
            raise ValueError(f"{term!r} reaches beyond the split, which has {count} records")
        record = round(bound * count / 100) if unit == "%" else int(bound)
        return record + count if record < 0 else record

    return range(record_at(first or 0), count if last is None else record_at(last))
