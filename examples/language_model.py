"""Feeds a language model: tokenise, chunk, mix by weight, pack, shift and batch, all natively.

    python examples/language_model.py --tokenizer hf:openai-community/gpt2 web.jsonl:3 books.txt:1

A source is a path or pattern, and perhaps a weight. Text files hold a document on each line, and
JSON Lines under the key "text". ArrayRecord files hold Examples whose "tokens" are already ids.
"""

import argparse
import itertools
import json
import re
from typing import Any

import numpy as np

import headrace
from headrace import ops, sources
from headrace.experimental import FirstFitPackIterDataset

IGNORED = -1  # The target where there is nothing to predict.


def documents(pattern: str, tokenizer: str | None) -> headrace.MapDataset[Any]:
    """Dicts with the ids of one document under "inputs"."""
    if "array_record" in pattern:
        stored = headrace.MapDataset.source(sources.ArrayRecordDataSource(pattern))
        parse = ops.ParseExample({"tokens": ops.Feature("int32", (None,))})
        return stored.map(parse).map(ops.Rename({"tokens": "inputs"}))
    if tokenizer is None:
        raise SystemExit(f"{pattern} holds text, so it needs --tokenizer")
    is_json = re.search(r"\.(nd)?jsonl?\b", pattern) is not None  # C4's end in .json.gz.
    source: Any = (
        sources.JsonlDataSource(pattern, ["text"])
        if is_json
        else sources.TextLineDataSource(pattern)
    )
    tokenize = ops.Tokenize("text" if is_json else None, tokenizer, add_eos=True, to="inputs")
    return headrace.MapDataset.source(source).map(tokenize).map(ops.Select("inputs"))


def pipeline(
    weights: dict[str, float], tokenizer: str | None, length: int, batch_size: int
) -> headrace.IterDataset[Any]:
    chunks: dict[str, headrace.IterDataset[Any]] = {
        pattern: documents(pattern, tokenizer)
        .shuffle(seed=42)
        .repeat()
        .to_iter_dataset()
        .flat_map(ops.Chunk("inputs", length))
        for pattern in weights
    }
    rows = FirstFitPackIterDataset(
        headrace.IterDataset.mix(chunks, weights),
        length_struct={"inputs": length},
        num_packing_bins=4 * batch_size,
    )
    shift = ops.ShiftLeft("inputs", to="targets", fill=IGNORED, segment_ids="inputs_segment_ids")
    return rows.map(shift).batch(batch_size)


def weighted(source: str) -> tuple[str, float]:
    match = re.fullmatch(r"(.+):(\d*\.?\d+)", source)
    return (match[1], float(match[2])) if match else (source, 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sources", nargs="+", type=weighted, metavar="PATH[:WEIGHT]")
    parser.add_argument("--tokenizer", help="a model's path, hf:NAME or tiktoken:NAME")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    dataset = pipeline(dict(options.sources), options.tokenizer, options.length, options.batch_size)
    print(dataset.explain(), end="\n\n")

    batches = iter(dataset)
    predicted = 0
    for batch in itertools.islice(batches, options.steps):
        predicted += int(np.sum(batch["targets"] != IGNORED))  # A training step goes here.
    print(batches.stats())
    print(f"\n{options.steps} steps had {predicted:,} tokens to predict.")

    resumed = iter(dataset)
    resumed.set_state(json.loads(json.dumps(batches.get_state())))
    agrees = np.array_equal(next(resumed)["targets"], next(batches)["targets"])
    print("A restored iterator goes on with the same batch:", "yes" if agrees else "NO")


if __name__ == "__main__":
    main()
