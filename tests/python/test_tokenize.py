"""`Tokenize` against the makers' packages, and in every place of a pipeline."""

import functools
import itertools
import json
import os
import pickle
import sys
import threading

import numpy as np
import psutil
import pytest
import sentencepiece
import tiktoken
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace
from headrace import ops, records
from headrace.experimental import (
    FirstFitPackIterDataset,
    InterleaveIterDataset,
    LimitIterDataset,
    ThreadPrefetchIterDataset,
)
from headrace.ops import _tokenizers
from operator_support import assert_gives_everywhere
from support import assert_same, block_size, run_script, write_array_record

WORDS = ["the", "mill", "wheel", "turns", "when", "water", "runs", "down", "345", "É", "水"]
CORPUS = [" ".join(np.random.default_rng(i).choice(WORDS, 3 + i % 40)) for i in range(200)]
TEXTS = [*CORPUS[:3], "", " ", "Don't  stop\r\n\tnow\0 ", "🌊 naïve", "a<|endoftext|>b </s> [SEP]"]
PARSE = ops.ParseExample({"text": ops.Feature(bytes)})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("model") / "tiny"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_prefix=prefix, vocab_size=32, minloglevel=2
    )
    return f"{prefix}.model"


@pytest.fixture(scope="module")
def encode(model):
    return sentencepiece.SentencePieceProcessor(model_file=model).encode


@functools.cache
def from_hub(repository, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, name)
    except OSError as error:
        pytest.skip(f"The hub is out of reach: {error}")


def stored(path, texts):
    write_array_record(path, [records.encode_example({"text": text}) for text in texts])
    return headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(path)).map(PARSE)


def int32(rows):
    return [np.array(row, np.int32) for row in rows]


def assert_ids(operator, texts, expected):
    """One at a time, and in one block."""
    assert_same(list(map(operator, texts)), int32(expected))
    with block_size(64):
        assert_same(list(headrace.MapDataset.source(texts).map(operator)), int32(expected))


def test_sentencepiece_gives_its_ids_everywhere(model, encode):
    elements = [{"a": text, "b": text.encode(), "n": 1} for text in TEXTS]
    ids = int32(encode(TEXTS, add_bos=True, add_eos=True))
    operator = ops.Tokenize(["a", "b"], model, add_bos=True, add_eos=True, to=["a", "c"])
    expected = [e | {"a": row, "c": row} for e, row in zip(elements, ids, strict=True)]
    assert_gives_everywhere([operator], elements, expected)


@pytest.mark.parametrize("name", ["maxtext-default.model", "sentencepiece-test.model"])
def test_real_models_on_web_documents(shared_data, name):
    path = shared_data / "tokenizers" / name
    source = headrace.sources.ArrayRecordDataSource(f"{shared_data}/c4/c4-train.array_record@8")
    parsed = headrace.MapDataset.source(source).map(ops.ParseExample())
    texts = [element["text"][0].decode() for element in parsed]
    expected = sentencepiece.SentencePieceProcessor(model_file=str(path)).encode(texts)
    assert_same([e["text"] for e in parsed.map(ops.Tokenize("text", path))], int32(expected))


@pytest.mark.parametrize(
    ("repository", "bos", "eos"),
    [
        ("openai-community/gpt2", 50256, 50256),
        ("google-t5/t5-small", None, 1),
        ("google-bert/bert-base-uncased", 101, 102),
    ],
)
def test_models_of_the_hub_give_their_ids(repository, bos, eos):
    path = from_hub(repository, "tokenizer.json")
    library = tokenizers.Tokenizer.from_file(path).compile()
    expected = [library.encode(text, add_special_tokens=False).ids for text in TEXTS]
    assert eos in expected[-1]
    assert_ids(ops.Tokenize(None, path), TEXTS, expected)
    if "t5" in repository:
        original = sentencepiece.SentencePieceProcessor(from_hub(repository, "spiece.model"))
        expected[-1] = original.encode(TEXTS[-1])
    else:
        as_text = library.encode(TEXTS[-1], add_special_tokens=False, encode_special_tokens=True)
        expected[-1] = as_text.ids
    assert eos not in expected[-1]
    from_hub(repository, "tokenizer_config.json")  # A cache may hold the model without it.
    marked = ops.Tokenize(
        None, f"hf:{repository}", add_bos=bool(bos), add_eos=True, parse_special_tokens=False
    )
    assert_ids(marked, TEXTS, [[*([bos] if bos else []), *row, eos] for row in expected])


@pytest.mark.parametrize("parse", [False, True])
def test_gigatoken_runs_on_request(tmp_path, parse):
    pytest.importorskip("gigatoken")
    with open(from_hub("openai-community/gpt2", "tokenizer.json"), "rb") as file:
        described = json.load(file)
    added = described["added_tokens"]
    added.append(added[0] | {"id": 50257, "content": "[SEP]"})
    added.append(added[0] | {"id": 50258, "content": "Don't", "special": False})
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(described))
    made = functools.partial(ops.Tokenize, None, path, add_eos=True, parse_special_tokens=parse)
    operator = made(library="gigatoken")
    assert_ids(operator, TEXTS, list(map(made(), TEXTS)))
    assert "gigatoken" in headrace.MapDataset.source(TEXTS).map(operator).explain()


def test_a_tokenizer_json_neither_cuts_nor_pads_and_its_settings_name_the_marks(tmp_path):
    vocabulary = {word: i for i, word in enumerate(["?", "a", "b", "</s>", "<stop>"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["</s>", "<stop>"])
    tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(2), tokenizers.Padding()
    (tmp_path / "tokenizer.json").write_text(tokenizer.to_str(), "utf-8-sig")
    assert_ids(ops.Tokenize(None, tmp_path, add_eos=True), ["a b a", "b"], [[1, 2, 1, 3], [2, 3]])
    described = json.loads(tokenizer.to_str()) | {"role_to_token": {"eos_token": "b"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(described))
    assert_ids(ops.Tokenize(None, tmp_path, add_eos=True), ["a"], [[1, 2]])
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": {"content": "<stop>"}}')
    assert_ids(
        ops.Tokenize(None, tmp_path, add_eos=True, add_bos=True, bos_id=9), ["a"], [[9, 1, 4]]
    )
    with pytest.raises(ValueError, match="names no BOS token; give one as bos_id"):
        ops.Tokenize(None, tmp_path, add_bos=True)


@pytest.fixture(scope="module")
def encoding():
    """Registered here, since tiktoken would download its own."""
    from tiktoken_ext.openai_public import r50k_pat_str

    pieces = [*(bytes([byte]) for byte in range(256)), b"  ", b" a", b"ab", b"\n\n", b"'s", b"<|"]
    made = tiktoken.Encoding(
        "tiny",
        pat_str=r50k_pat_str,
        mergeable_ranks={piece: rank for rank, piece in enumerate(pieces)},
        special_tokens={"<|endoftext|>": 300, "<|other|>": 301},
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiktoken.registry.ENCODINGS, "tiny", made)
        yield made


PARTS = [" ", "\n", "a", "b", "'s", "é", "<|", "endoftext|>", "<|endoftext|>", "<|other|>"]


@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=6).map("".join), min_size=1, max_size=6))
def test_tiktoken_encodes_each_text_of_a_block_apart(encoding, texts):
    expected = [[*encoding.encode_ordinary(text), 300] for text in texts]
    assert_ids(ops.Tokenize(None, "tiktoken:tiny", add_eos=True), texts, expected)
    expected = [encoding.encode(text, allowed_special="all") for text in texts]
    assert_ids(ops.Tokenize(None, "tiktoken:tiny", parse_special_tokens=True), texts, expected)


@settings(max_examples=30)
@given(st.booleans(), st.booleans(), st.integers(1, 12))
def test_max_length_cuts_the_marked_ids_and_is_counted(model, encode, add_bos, add_eos, length):
    whole = encode(TEXTS, add_bos=add_bos, add_eos=add_eos)
    operator = ops.Tokenize(None, model, add_bos=add_bos, add_eos=add_eos, max_length=length)
    iterator = iter(headrace.MapDataset.source(TEXTS).map(operator))
    assert_same(list(iterator), int32(row[:length] for row in whole))
    stage = next(stage for stage in iterator.stats().stages if stage.name == "Tokenize()")
    assert stage.counts["truncated"] == {"": sum(len(row[length:]) for row in whole)}


def streams(source, operator):
    """Places for the operator that all give one stream, with the states of its input."""
    limited = LimitIterDataset(source.to_iter_dataset(), 1000)
    in_python = source.to_iter_dataset().map(dict)
    parents = [
        limited,
        in_python,
        ThreadPrefetchIterDataset(in_python, prefetch_buffer_size=4),
        InterleaveIterDataset(headrace.MapDataset.source([source]), cycle_length=1),
        source.map(dict),
    ]
    return [(parent, parent.map(operator)) for parent in parents]


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_on_a_stream_the_states_are_the_parents(tmp_path, model, encode, slots):
    texts = CORPUS[:14]
    expected = int32(encode(texts))
    for parent, dataset in streams(stored(tmp_path / "data", texts), ops.Tokenize("text", model)):
        with block_size(slots):
            plain, iterator, restored = iter(parent), iter(dataset), iter(dataset)
        for place in range(len(texts) + 1):
            assert iterator.get_state() == plain.get_state()
            restored.set_state(json.loads(json.dumps(iterator.get_state())))
            assert_same([element["text"] for element in restored], expected[place:])
            next(plain, None), next(iterator, None)
        assert iterator.get_state() == plain.get_state()


@pytest.mark.parametrize("slots", [0, 3, 64])
def test_a_bad_text_fails_alone_and_names_its_record(tmp_path, model, encode, slots):
    source = stored(tmp_path / "data", [*CORPUS[:20], b"caf\xe9", *CORPUS[20:30]])
    operator = ops.Tokenize("text", model)
    for dataset in (source.map(operator), streams(source, operator)[0][1]):
        with block_size(slots):
            iterator = iter(dataset)
        before = list(itertools.islice(iterator, 20))
        with pytest.raises(headrace.DataError, match="not valid UTF-8") as caught:
            next(iterator)
        assert (caught.value.path, caught.value.record) == (str(tmp_path / "data"), 20)
        assert_same([e["text"] for e in [*before, *iterator]], int32(encode(CORPUS[:30])))
    with pytest.raises(TypeError, match="expected one text, not an array of str"):
        operator({"text": ["one", "two"]})


def with_encoder(monkeypatch, model, around):
    """An operator whose calls of the library go through `around(encode, texts)`."""
    operator = ops.Tokenize("text", model)
    real = _tokenizers.load(operator._model)
    wrapped = _tokenizers.Encoder(functools.partial(around, real.encode), True, real.marks)
    monkeypatch.setattr(_tokenizers, "load", lambda _: wrapped)
    return operator


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("place", [None, 0, 2, 3, 4])
def test_the_library_gets_blocks_from_several_threads_at_once(tmp_path, monkeypatch, model, place):
    sizes, meeting, have_met = [], threading.Barrier(2, timeout=30), threading.Event()
    calls = itertools.count()

    def around(encode, texts):
        sizes.append(len(texts))
        if next(calls) in (2, 3):
            meeting.wait()
            have_met.set()
        return encode(texts)

    operator = with_encoder(monkeypatch, model, around)
    source = stored(tmp_path / "data", CORPUS).repeat(5)
    dataset = source.map(operator) if place is None else streams(source, operator)[place][1]
    assert len(list(dataset)) == 1000
    assert have_met.is_set()
    assert sum(sizes) == 1000
    assert place not in (None, 0) or len(sizes) < 200  # Elsewhere Python may be the slower side.


def test_an_error_of_the_library_reaches_only_its_element(tmp_path, monkeypatch, model):
    def around(encode, texts):
        if b"odd" in texts:
            raise LookupError("no such piece")
        if b"huge" in texts:
            raise MemoryError
        return encode(texts)

    source = stored(tmp_path / "data", [*CORPUS[:9], "odd", *CORPUS[:9], "huge"])
    dataset = source.map(with_encoder(monkeypatch, model, around))
    with pytest.raises(LookupError, match="no such piece"):
        list(dataset)
    iterator = iter(dataset.skip_errors())
    assert len(list(itertools.islice(iterator, 18))) == 18
    with pytest.raises(MemoryError):
        next(iterator)


def test_workers_over_native_stages_are_threads(tmp_path, model):
    tokens = stored(tmp_path / "data", CORPUS).map(ops.Tokenize("text", model)).to_iter_dataset()
    chunks = tokens.flat_map(ops.Chunk("text", 16))
    rows = FirstFitPackIterDataset(chunks, length_struct={"text": 16}, num_packing_bins=4)
    dataset = rows.batch(2).mp_prefetch(headrace.MultiprocessingOptions(2))
    before, iterator = psutil.Process().children(), iter(dataset)
    next(iterator)
    assert set(psutil.Process().children()) <= set(before)
    assert "Python" not in dataset.explain()
    assert f"sentencepiece {sentencepiece.__version__}" in dataset.explain()


def test_a_pickle_needs_no_file_but_the_same_version(tmp_path, monkeypatch, model, encode):
    os.link(model, tmp_path / "copy")
    operator = ops.Tokenize(None, tmp_path / "copy")
    pickled = pickle.dumps(operator)
    (tmp_path / "copy").unlink()
    assert pickle.loads(pickled) == operator
    in_workers = headrace.MapDataset.source(TEXTS).map(operator).distribute(processes=1)
    assert_same(list(in_workers), int32(encode(TEXTS)))
    monkeypatch.setattr(sentencepiece, "__version__", "0.1.0")
    with pytest.raises(ValueError, match=r"made with sentencepiece .*, but 0\.1\.0 is installed"):
        pickle.loads(pickled)


@pytest.mark.parametrize("content", [b"", b"no model", b'{"model": 1}', b"{"])
def test_what_is_no_model_is_refused_at_once(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ValueError, match=r"cannot load .*file"):
        ops.Tokenize(None, tmp_path / "file")


def test_wrong_arguments_are_named(tmp_path, monkeypatch, model):
    with pytest.raises(FileNotFoundError):
        ops.Tokenize(None, tmp_path / "missing.model")
    with pytest.raises(ValueError, match="runs on sentencepiece, not on 'tiktoken'"):
        ops.Tokenize(None, model, library="tiktoken")
    with pytest.raises(ValueError, match="SentencePiece never finds its special tokens"):
        ops.Tokenize(None, model, parse_special_tokens=True)
    with pytest.raises(ValueError, match="max_length must be positive"):
        ops.Tokenize(None, model, max_length=0)
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(ImportError, match="pip install sentencepiece"):
        ops.Tokenize(None, model)


def test_forking_dropping_and_leaving_in_mid_stream_are_quiet(tmp_path, model):
    stored(tmp_path / "data", [text * 50 for text in CORPUS])
    code = """
        import os, sys, warnings
        import headrace
        from headrace import ops

        warnings.simplefilter("ignore", DeprecationWarning)  # Of forking with threads.
        source = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(sys.argv[1]))
        parsed = source.map(ops.ParseExample()).repeat()
        tokenize = ops.Tokenize("text", sys.argv[2])
        stream = headrace.IterDataset.mix([parsed.to_iter_dataset()]).map(tokenize)
        for _ in range(30):
            next(iter(stream))
        iterators = [iter(parsed.map(tokenize)), iter(stream)]
        firsts = [next(iterator)["text"].tolist() for iterator in iterators]
        if os.fork() == 0:
            os._exit(next(iter(stream))["text"].tolist() != firsts[0])
        assert os.wait()[1] == 0
        for iterator in iterators:
            for _ in range(300):
                next(iterator)
        assert len(os.listdir("/proc/self/task")) < 20
    """
    result = run_script(code, tmp_path / "data", model, HEADRACE_THREADS="2", OMP_NUM_THREADS="1")
    assert result.stderr == ""
