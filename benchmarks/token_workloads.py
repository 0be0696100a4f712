"""The workloads of language models: their contestants, what a right answer is, and the targets."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import token_contestants as contestants
import token_inputs
from workload import Contestant, Start, Target, Workload


def _entries(data: str, entries: dict[str, Callable[[list[str]], Start]]) -> dict[str, Contestant]:
    return {name: Contestant(data, prepare) for name, prepare in entries.items()}


def _alone(library: str) -> Callable[[list[str]], Start]:
    return functools.partial(contestants.tokenizer_alone, library=library)


def _documents_in(batch: Any) -> Iterator[bytes]:
    """Of a batch of packed rows, or of what a tokenizer returns."""
    if not isinstance(batch, dict):
        for row in batch:
            ids = np.asarray(row.ids if hasattr(row, "ids_dlpack") else row, np.int32)
            yield ids[: token_inputs.ROW_LENGTH].tobytes()
        return
    fields = (batch["tokens"], batch["tokens_segment_ids"], batch["tokens_positions"])
    for tokens, segments, positions in zip(*fields, strict=True):
        for segment in range(1, segments.max() + 1):
            places = np.flatnonzero(segments == segment)
            if not np.array_equal(positions[places], np.arange(len(places))):
                raise AssertionError("The positions of a segment are wrong")
            yield tokens[places].tobytes()


def _seen_and_expected(
    batches: Iterator[Any], data: str, most: Callable[[int], int | None]
) -> tuple[collections.Counter[bytes], collections.Counter[bytes]]:
    expected = collections.Counter(row.tobytes() for row in token_inputs.tokens(data))
    documents = itertools.chain.from_iterable(map(_documents_in, batches))
    return collections.Counter(itertools.islice(documents, most(expected.total()))), expected


def _check_pass(batches: Iterator[Any], data: str) -> None:
    seen, expected = _seen_and_expected(batches, data, lambda _: None)
    if seen != expected:
        raise AssertionError("The pass does not hold the library's ids for each document once")


def _check_epoch(batches: Iterator[Any], data: str) -> None:
    # Open rows, and several workers, blur the end of the epoch.
    seen, expected = _seen_and_expected(batches, data, lambda count: count * 3 // 2)
    if not expected <= seen <= expected + expected:
        raise AssertionError("The first epoch does not hold each document once")


def _check_some(batches: Iterator[Any], data: str) -> None:
    seen, expected = _seen_and_expected(batches, data, lambda _: 500)
    if not seen.keys() <= expected.keys():
        raise AssertionError("A segment is none of the documents")


def _tokens_in(batch: Any) -> int:
    """Without the padding, so that a pipeline can be set beside a tokenizer."""
    if isinstance(batch, dict):
        return int(np.count_nonzero(batch["tokens_segment_ids"]))
    return sum(map(len, batch)) if isinstance(batch, list) else len(batch.layout.content)


def _on_text(data: str, others: dict[str, Callable[[list[str]], Start]]) -> Workload:
    entries = {"Headrace": contestants.headrace_text, "Grain, tuned": contestants.grain_text}
    return Workload(
        _entries(data, {**entries, **others}),
        [Target("Headrace", "Grain, tuned", 3)],
        _tokens_in,
        _check_pass,
        files=token_inputs.prepare,
        is_one_pass=True,
    )


WORKLOADS = {
    "packed": Workload(
        _entries(
            "tokens",
            {"Headrace": contestants.headrace_packed, "Grain, tuned": contestants.grain_packed},
        ),
        [Target("Headrace", "Grain, tuned", 25)],
        lambda batch: int(batch["tokens"].size),
        _check_epoch,
        files=token_inputs.prepare,
    ),
    "packed-restore": Workload(
        _entries(
            "tokens",
            {
                f"{library.title()}, step {name}": functools.partial(
                    contestants.restoring, library=library, step=step
                )
                for library in ("headrace", "grain")
                for name, step in (("1", 1), ("10^9", 10**9))
            },
        ),
        [Target("Headrace, step 10^9", "Headrace, step 1", 0.9)],
        lambda _: 1,
        _check_some,
        files=token_inputs.prepare,
    ),
    "text": _on_text("text", {"SentencePiece alone": _alone("sentencepiece")}),
    "text-bpe": _on_text(
        "bpe",
        {
            "Headrace, gigatoken": functools.partial(
                contestants.headrace_text, library="gigatoken"
            ),
            "tokenizers alone": _alone("tokenizers"),
            "gigatoken alone": _alone("gigatoken"),
        },
    ),
}
