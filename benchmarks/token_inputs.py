"""The language benchmarks' files, made once from Debian's linux-doc-6.1."""

import functools
import io
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

import inputs

TEXT_BYTES = 20_000_000
ROW_LENGTH = 2048

_SOURCES = pathlib.Path("/usr/share/doc/linux-doc-6.1/html/_sources")
_SHARED_MODEL = pathlib.Path(__file__).parents[2] / "shared/data/tokenizers/maxtext-default.model"


@functools.cache
def documents() -> list[str]:
    """Runs of whole paragraphs, of about 700 tokens on average. None comes twice."""
    if not _SOURCES.is_dir():
        raise SystemExit("This workload needs Debian's package linux-doc-6.1")
    rng = np.random.default_rng(0)
    found: dict[str, None] = {}
    total, text, wanted = 0, "", 2000.0
    for path in sorted(_SOURCES.rglob("*.txt")):
        for paragraph in re.split(r"(?<=\n\n)", path.read_text("utf-8")):
            text += paragraph
            if len(text) < wanted:
                continue
            total += 0 if text in found else len(text.encode())
            found[text] = None
            if total >= TEXT_BYTES:
                return list(found)
            text, wanted = "", rng.lognormal(7.4, 0.7)
    return list(found)


def sentencepiece_model() -> str:
    trained = inputs.FOLDER / "linux-doc.model"
    if _SHARED_MODEL.exists():
        return str(_SHARED_MODEL)
    if not trained.exists():
        import sentencepiece

        print("Training a SentencePiece model", flush=True)
        lines = (line for text in documents()[::4] for line in text.splitlines())
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=model, vocab_size=16_000, minloglevel=2
        )
        inputs.FOLDER.mkdir(parents=True, exist_ok=True)
        trained.write_bytes(model.getvalue())
    return str(trained)


def bpe_model() -> str:
    import huggingface_hub

    return str(huggingface_hub.hf_hub_download("openai-community/gpt2", "tokenizer.json"))


def bpe_tokenizer(path: str) -> Any:
    import tokenizers

    return tokenizers.Tokenizer.from_file(path).compile()


def tokens(data: str) -> list[np.ndarray]:
    """What the library itself makes of each document, cut to a row."""
    if data == "bpe":
        rows = [each.ids for each in bpe_tokenizer(bpe_model()).encode_batch(documents())]
    else:
        import sentencepiece

        processor = sentencepiece.SentencePieceProcessor(model_file=sentencepiece_model())
        rows = processor.encode(documents())
    return [np.array(row[:ROW_LENGTH], np.int32) for row in rows]


def _examples(key: str, values: Any) -> Iterator[bytes]:
    from headrace import records

    return (records.encode_example({key: value}) for value in values)


def prepare(data: str) -> list[str]:
    """For text, the tokenizer's file comes last."""
    if data == "tokens":
        return inputs.prepare("tokens.array_record", lambda: _examples("tokens", tokens(data)))
    paths = inputs.prepare("text.array_record", lambda: _examples("text", documents()))
    return [*paths, bpe_model() if data == "bpe" else sentencepiece_model()]
