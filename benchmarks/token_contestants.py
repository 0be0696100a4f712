"""Each library's pipelines for language models."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import token_inputs
from contestants import CORES
from token_inputs import ROW_LENGTH
from workload import Start

BINS = 32
BATCH = 8


def _documents(grain: Any, paths: list[str], epochs: int | None) -> Any:
    source = grain.sources.ArrayRecordDataSource(paths)
    return grain.MapDataset.source(source).shuffle(seed=42).repeat(epochs)


def _packed(grain: Any, examples: Any) -> Any:
    return grain.experimental.FirstFitPackIterDataset(
        examples, length_struct={"tokens": ROW_LENGTH}, num_packing_bins=BINS
    ).batch(BATCH)


def _in_grain(paths: list[str], epochs: int | None, parse: Callable[[bytes], Any]) -> Any:
    import grain

    examples = _documents(grain, paths, epochs).map(parse)
    return _packed(grain, examples.to_iter_dataset(grain.ReadOptions(0, 0)))


def _tuned_grain(paths: list[str], epochs: int | None, parse: Callable[[bytes], Any]) -> Start:
    import grain

    options = grain.MultiprocessingOptions(CORES, per_worker_buffer_size=4)
    return lambda: iter(_in_grain(paths, epochs, parse).mp_prefetch(options))


def _features(record: bytes) -> Any:
    from example_message import Example

    return Example.FromString(record).features.feature


def parse_tokens(record: bytes) -> dict[str, np.ndarray]:
    return {"tokens": np.asarray(_features(record)["tokens"].int64_list.value, np.int32)}


def _stored_in_headrace(paths: list[str]) -> Any:
    import headrace as grain
    from headrace import ops

    parse = ops.ParseExample({"tokens": ops.Feature("int32", (None,))})
    return _packed(grain, _documents(grain, paths, None).map(parse).to_iter_dataset())


def headrace_packed(paths: list[str]) -> Start:
    import headrace  # noqa: F401 (its import is not part of the time to the first batch)

    return lambda: iter(_stored_in_headrace(paths))


def grain_packed(paths: list[str]) -> Start:
    return _tuned_grain(paths, None, parse_tokens)


def restoring(paths: list[str], library: str, step: int) -> Start:
    """Restores a state, and takes a batch, again and again."""
    is_ours = library == "headrace"
    dataset = _stored_in_headrace(paths) if is_ours else _in_grain(paths, None, parse_tokens)

    def start() -> Iterator[Any]:
        iterator = iter(dataset)
        rng = np.random.default_rng(0)
        while True:
            # A row takes 2.5 documents or so. Many places are tried, since groups differ.
            state = {
                "parent": {"next_index": (step - 1) * BATCH * 5 // 2 + int(rng.integers(1000))},
                "next_row": BATCH,
                "counter": step * BATCH,
            }
            iterator.set_state(state)
            yield next(iterator)

    return start


def headrace_text(files: list[str], library: str | None = None) -> Start:
    import headrace as grain
    from headrace import ops

    *paths, model = files
    parse = ops.ParseExample({"text": ops.Feature(bytes)})
    tokenize = ops.Tokenize("text", model, to="tokens", max_length=ROW_LENGTH, library=library)

    def start() -> Iterator[Any]:
        examples = _documents(grain, paths, 1).map(parse).map(tokenize)
        return iter(_packed(grain, examples.to_iter_dataset()))

    return start


@functools.cache
def _encoder(model: str) -> Callable[[bytes], np.ndarray]:
    if model.endswith(".json"):
        encode = token_inputs.bpe_tokenizer(model).encode
        return lambda text: np.from_dlpack(encode(text.decode()).ids_dlpack).astype(np.int32)
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_file=model).EncodeAsNumpy


def tokenize_record(model: str, record: bytes) -> dict[str, np.ndarray]:
    return {"tokens": _encoder(model)(_features(record)["text"].bytes_list.value[0])[:ROW_LENGTH]}


def grain_text(files: list[str]) -> Start:
    return _tuned_grain(files[:-1], 1, functools.partial(tokenize_record, files[-1]))


def tokenizer_alone(files: list[str], library: str) -> Start:
    """The package's own call for a batch, on all cores, on texts that are already in memory."""
    package: Any = __import__(library)
    texts = token_inputs.documents()
    if library == "sentencepiece":
        processor = package.SentencePieceProcessor(model_file=files[-1])
        encode = functools.partial(processor.EncodeAsNumpy, num_threads=CORES)
    elif library == "tokenizers":
        encode = token_inputs.bpe_tokenizer(files[-1]).encode_batch
    else:
        encode = package.Tokenizer(files[-1]).encode_batch
    size = 256 * CORES
    return lambda: (encode(texts[begin : begin + size]) for begin in range(0, len(texts), size))
