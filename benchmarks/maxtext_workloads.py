"""MaxText's input pipeline, unedited, under Grain and under Headrace. Rates are in token slots."""

import collections
import functools
import itertools
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import inputs
import maxtext_setup
from workload import Contestant, Start, Target, Workload

DOCUMENTS = 8000
LENGTH = 2048
TEXT, IDS = "maxtext-text.array_record", "maxtext-ids.array_record"


def _tokenizer_path() -> str:
    return str(maxtext_setup.package_folder() / "assets" / "tokenizers" / "tokenizer.default")


def _texts() -> Iterator[str]:
    """Passages of Python's manual, about as long as web pages."""
    words = " ".join(topics.values()).split()
    rng = np.random.default_rng(0)
    for number in range(DOCUMENTS):
        start, length = rng.integers(len(words) - 5000), int(rng.lognormal(5.4, 1))
        yield " ".join([str(number), *words[start : start + length]])


def _token_ids() -> Iterator[list[int]]:
    import sentencepiece

    tokenizer = sentencepiece.SentencePieceProcessor(_tokenizer_path())
    for text in _texts():
        yield [tokenizer.bos_id(), *tokenizer.encode(text), tokenizer.eos_id()][:LENGTH]


def _files(name: str) -> list[str]:
    from headrace import records

    values = map(str.encode, _texts()) if name == TEXT else map(np.array, _token_ids())
    return inputs.prepare(name, lambda: (records.encode_example({"text": x}) for x in values))


def _prepare(paths: list[str], library: str, data: str, workers: int) -> Start:
    if library == "Headrace":
        import headrace

        headrace.install_as_grain()
    maxtext = maxtext_setup.load(inputs.FOLDER / "maxtext")
    config = maxtext_setup.configuration(
        batch_size=8,
        max_target_length=LENGTH,
        num_epoch=None,
        tokenizer_path=_tokenizer_path(),
        tokenize_train_data=data == TEXT,
        grain_train_files=paths[0].replace("-00000-of-", "-*-of-"),
        grain_worker_count=workers,
    )

    def start() -> Iterator[Any]:
        # `iter` would start MaxText's iterator over.
        return iter(
            maxtext_setup.iterator(maxtext.make_grain_train_iterator, config).__next__, None
        )

    return start


def _check(batches: Iterator[Any], data: str) -> None:
    seen: collections.Counter[tuple[int, ...]] = collections.Counter()
    for batch in itertools.islice(batches, 50):
        ids, segments = np.asarray(batch["inputs"]), np.asarray(batch["inputs_segmentation"])
        if not np.array_equal(np.asarray(batch["targets"])[:, :-1], ids[:, 1:]):
            raise AssertionError("The targets are not the shifted inputs")
        for row, labels in zip(ids, segments, strict=True):
            seen.update(tuple(row[labels == n + 1].tolist()) for n in range(labels.max()))
    if not seen or not seen <= collections.Counter(map(tuple, _token_ids())):
        raise AssertionError("A document is wrong, or repeated")


def _workload(data: str) -> Workload:
    setups = {"no workers": 0, "1 worker (default)": 1, "2 workers": 2}
    return Workload(
        {
            f"{library}, {setup}": Contestant(
                data, functools.partial(_prepare, library=library, data=data, workers=workers)
            )
            for setup, workers in setups.items()
            for library in ("Headrace", "Grain")
        },
        [Target(f"Headrace, {setup}", f"Grain, {setup}", 1) for setup in setups],
        lambda batch: int(batch["inputs"].size),
        _check,
        files=_files,
    )


WORKLOADS = {"maxtext": _workload(TEXT), "maxtext-ids": _workload(IDS)}
