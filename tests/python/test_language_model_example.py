"""Runs the example on a few made-up documents of each kind."""

import json
import re

import sentencepiece

from headrace import records
from support import write_array_record
from test_examples import run


def test_the_example_mixes_text_and_stored_tokens(tmp_path):
    lines = [f"the wheel turns {'and turns ' * i}" for i in range(30)]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=tmp_path / "tiny", vocab_size=18, minloglevel=2
    )
    (tmp_path / "a.txt").write_text("\n".join(lines))
    (tmp_path / "b.json").write_text("".join(json.dumps({"text": x}) + "\n" for x in lines))
    examples = [records.encode_example({"tokens": list(range(3, n))}) for n in range(5, 60)]
    write_array_record(tmp_path / "c.array_record", examples)
    sources = [tmp_path / name for name in ("a.txt:2", "b.json:0.5", "c.array_record")]
    options = ["--tokenizer", tmp_path / "tiny.model", "--length", 32, "--steps", 10]
    output = run("language_model.py", *sources, *options)
    predicted = re.search(r"10 steps had ([\d,]+) tokens", output)[1]
    assert 0.7 < int(predicted.replace(",", "")) / (10 * 8 * 32) < 1
    assert "Python" not in output
    assert "JsonlDataSource" in output
    assert "the same batch: yes" in output
