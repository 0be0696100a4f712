"""MaxText's own input pipeline gives the same under `headrace run` as under Grain."""

import importlib.util
import json
import os
import pathlib
import socket
import struct
import subprocess
import sys
import types
from multiprocessing.connection import Connection

import numpy as np
import pytest

from headrace import records
from support import assert_same, write_array_record

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("maxtext") is None, reason="MaxText is not installed"
)

HERE = pathlib.Path(__file__).parent
LIBRARIES = {"grain": [], "headrace": [sys.executable, "-m", "headrace", "run"]}
SHARDS = 4
TO_THE_END = 10_000


def documents(seed, count):
    rng = np.random.default_rng(seed)
    letters = list("abcdefghijklmnoé中")
    words = ["".join(rng.choice(letters, rng.integers(1, 6))) for _ in range(200)]
    return [" ".join(rng.choice(words, rng.integers(1, 24))) for _ in range(count)]


def write_megatron(prefix, ids):
    sizes = np.array([len(x) for x in ids], np.int32)
    offsets = 4 * (np.cumsum(sizes, dtype=np.int64) - sizes)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 4, len(ids), len(ids) + 1)
    index = [header, sizes, offsets, np.arange(len(ids) + 1, dtype=np.int64)]
    prefix.with_suffix(".idx").write_bytes(b"".join(index))
    prefix.with_suffix(".bin").write_bytes(b"".join(ids))


def write_shard(folder, shard):
    import pyarrow
    import pyarrow.parquet

    texts = documents(shard, 40 + 3 * shard)
    examples = [
        records.encode_example({"text": text.encode(), "good": b"abc", "bad": text[::-1].encode()})
        for text in texts
    ]
    write_array_record(folder / f"text.arrayrecord-{shard}", examples)
    with records.TFRecordWriter(folder / f"text.tfrecord-{shard}") as writer:
        for example in examples:
            writer.write(example)
    table = pyarrow.table({"text": texts, "unused": range(len(texts))})
    pyarrow.parquet.write_table(table, folder / f"text.parquet-{shard}", row_group_size=16)
    ids = [np.frombuffer(text.encode()[:48], np.uint8).astype(np.int32) for text in texts]
    write_array_record(
        folder / f"ids.arrayrecord-{shard}", [records.encode_example({"text": x}) for x in ids]
    )
    write_megatron(folder / f"megatron-{shard}", ids)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    import sentencepiece

    folder = tmp_path_factory.mktemp("maxtext")
    for shard in range(SHARDS):
        write_shard(folder, shard)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(documents(0, 300)),
        model_prefix=folder / "tokenizer",
        vocab_size=100,
        pad_id=0,
        unk_id=3,
        num_threads=1,
        minloglevel=2,
    )
    for name, weights in MIXTURES.items():
        mixture = {
            source: {"path": str(folder / f"text.arrayrecord-{SOURCES[source]}"), "weight": weight}
            for source, weight in weights.items()
        }
        (folder / f"{name}.json").write_text(json.dumps(mixture))
    return folder


class Pair:
    """A process under each library. They serve all tests, as importing MaxText takes seconds."""

    def __init__(self, data):
        self._data = data
        self._connections, self._processes = {}, []
        for library, prefix in LIBRARIES.items():
            ours, theirs = socket.socketpair()
            command = [*prefix, sys.executable, HERE / "maxtext_runner.py"]
            (data / library).mkdir()
            path = os.pathsep.join([str(HERE.parents[1] / "benchmarks"), *sys.path])
            environment = os.environ | {"PYTHONPATH": path}
            with theirs:
                self._processes.append(
                    subprocess.Popen(command, stdin=theirs, cwd=data / library, env=environment)
                )
            self._connections[library] = Connection(ours.detach())

    def call_each(self, method, arguments):
        connections = {library: self._connections[library] for library in arguments}
        for library, connection in connections.items():
            connection.send((method, arguments[library]))
        replies = {}
        for library, connection in connections.items():
            assert connection.poll(300), f"{library} hangs in {method}"
            replies[library] = connection.recv()
        for library, (_, error) in replies.items():
            assert error is None, f"Under {library}: {error}"
        return {library: result for library, (result, _) in replies.items()}

    def same(self, method, *arguments):
        results = self.call_each(method, dict.fromkeys(LIBRARIES, arguments))
        if method == "state":
            assert results["headrace"] == results["grain"]
        else:
            assert_same(results["headrace"], results["grain"])
        return results["grain"]

    def start(self, host=0, hosts=1, for_evaluation=False, files=None, mixture=None, **changes):
        kind = changes.get("grain_file_type", "arrayrecord")
        files = (files or "@/text." + kind + "-*").replace("@", str(self._data))
        settings = {
            "batch_size": 4,
            "max_target_length": 48,
            "tokenizer_path": str(self._data / "tokenizer.model"),
            "grain_train_files": files,
            "grain_eval_files": files,
            "grain_train_mixture_config_path": mixture and str(self._data / f"{mixture}.json"),
            "grain_shuffle_buffer_size": 10,
            "grain_worker_count": 0,
            "grain_worker_count_eval": 0,
        }
        self.same("start", settings | changes, host, hosts, for_evaluation)

    def save(self, folder):
        self.call_each("save", {library: [folder / library] for library in LIBRARIES})

    def restore_from_the_other(self, folder):
        self.call_each("restore", {"grain": [folder / "headrace"], "headrace": [folder / "grain"]})

    def close(self):
        for connection, process in zip(self._connections.values(), self._processes, strict=True):
            with connection:
                if process.poll() is None:
                    connection.send(None)
                try:
                    process.wait(60)
                finally:
                    process.kill()


@pytest.fixture(scope="module")
def processes(data):
    pair = Pair(data)
    yield pair
    pair.close()


@pytest.fixture
def pair(processes):
    yield processes
    processes.same("close")


SOURCES = {"web": "[01]", "code": "2", "books": "3"}
MIXTURES = {"first": {"web": 3, "code": 1}, "second": {"web": 1, "code": 2, "books": 1}}
LISTED = "@/text.arrayrecord-[01],0.6;@/text.arrayrecord-2,0.3;@/text.arrayrecord-3,0.1"
ELASTIC = {"grain_use_elastic_iterator": True, "packing": False}
TFRECORD, PARQUET = ({"grain_file_type": kind} for kind in ("tfrecord", "parquet"))

SETUPS = {
    "first fit": {"num_epoch": 2},
    "first fit, few segments": {"max_segments_per_seq": 2},
    "best fit": {"grain_packing_type": "best_fit"},
    "concat then split": {"grain_packing_type": "concat_then_split", "add_bos": False},
    "concat then split, with BOS": {"grain_packing_type": "concat_then_split"},
    "chunks": {"use_truncation": False, "max_target_length": 16},
    "padding": {"packing": False},
    "stored ids": {"files": "@/ids.arrayrecord-*", "tokenize_train_data": False},
    "index in memory": {"grain_index_storage_option": "in_memory"},
    "evaluation": {"for_evaluation": True, "host": 1, "hosts": 2},
    "host 2 of 3": {"host": 2, "hosts": 3, "num_epoch": 2},
    "two hosts in one": {"expansion_factor_real_data": 0.5},
    "listed mixture": {"files": LISTED, "num_epoch": 2},
    "named mixture": {"mixture": "second", "num_epoch": 3, "host": 1, "hosts": 2},
    "TFRecord": TFRECORD | {"num_epoch": 2, "grain_num_threads": 3},
    "TFRecord, host 1 of 2": TFRECORD | {"host": 1, "hosts": 2},
    "TFRecord, more hosts than files": TFRECORD | {"host": 5, "hosts": 6, "num_epoch": 4},
    "Parquet": PARQUET | {"grain_packing_type": "best_fit"},
    "Parquet, more hosts than files": PARQUET | {"host": 4, "hosts": 8, "num_epoch": 4},
    "Megatron": {"grain_file_type": "mmap", "files": "@/megatron-0", "num_epoch": 2},
    "Megatron, blended": {
        "grain_file_type": "mmap_npy",
        "files": "index-1|@/megatron-1,0.7;index-2|@/megatron-2,0.3",
        "steps": 12,
    },
    "preferences": {
        "use_dpo": True,
        "train_data_columns": ["text", "good", "bad"],
        "dpo": types.SimpleNamespace(max_prompt_length=20),
    },
    "elastic": ELASTIC | {"host": 1, "hosts": 2},
}


def test_each_process_has_its_own_library(pair):
    assert pair.call_each("library", dict.fromkeys(LIBRARIES, ())) == {x: x for x in LIBRARIES}


def rest_after_saving(pair, setup, folder):
    pair.start(**setup)
    assert len(pair.same("take", 3)) == 3
    pair.same("state")
    pair.save(folder)
    rest = pair.same("take", TO_THE_END)
    assert 3 < len(rest) < TO_THE_END
    return rest


@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_batches_states_and_checkpoints_are_those_of_grain(setup, pair, tmp_path):
    rest = rest_after_saving(pair, setup, tmp_path)
    pair.start(**setup)
    pair.restore_from_the_other(tmp_path)
    resumed = pair.call_each("take", dict.fromkeys(LIBRARIES, (TO_THE_END,)))
    assert_same(resumed["headrace"], rest)
    # After JSON, Grain's concat-then-split loses an example at some positions.
    if setup.get("grain_packing_type") != "concat_then_split":
        assert_same(resumed["grain"], rest)


def test_workers_give_the_batches_and_states_of_grain(pair, tmp_path):
    setup = {"files": LISTED, "num_epoch": 2, "grain_worker_count": 2}
    rest = rest_after_saving(pair, setup, tmp_path)
    # The states are equal, so Grain is spared the seconds that it takes to start its workers anew.
    pair.call_each("restore", {"headrace": [tmp_path / "grain"]})
    assert_same(pair.call_each("take", {"headrace": [TO_THE_END]}), {"headrace": rest})


def test_a_named_mixture_changes_at_a_checkpoint(pair, tmp_path):
    pair.start(mixture="first")
    pair.same("take", 5)
    pair.save(tmp_path)
    pair.start(mixture="second")
    pair.restore_from_the_other(tmp_path)
    assert len(pair.same("take", TO_THE_END)) > 3


def test_new_weights_wait_for_the_document_that_was_cut(pair, tmp_path):
    def next_row():
        ((batch,),) = pair.call_each("take", {"headrace": [1]})["headrace"]
        return batch["inputs"][0]

    pair.start(mixture="first", grain_packing_type="concat_then_split")
    pair.same("take", 5)
    pair.save(tmp_path)
    expected = next_row()
    pair.start(mixture="second", grain_packing_type="concat_then_split")
    pair.call_each("restore", {"headrace": [tmp_path / "headrace"]})
    assert_same(next_row(), expected)


def test_elastic_mode_changes_its_hosts(pair, tmp_path):
    pair.start(**ELASTIC)
    pair.same("take", 3)
    pair.save(tmp_path)
    ((whole,),) = pair.same("take", 1)
    pair.start(host=1, hosts=2, **ELASTIC)
    pair.restore_from_the_other(tmp_path)
    ((half,),) = pair.same("take", 1)
    assert_same(half["inputs"], whole["inputs"][1::2])
