"""Samplers, shard options and records, against Grain's."""

import pickle

import grain.python as grain
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace
from headrace import samplers, sharding


def shards():
    triples = st.integers(1, 4).flatmap(
        lambda count: st.tuples(st.integers(0, count - 1), st.just(count), st.booleans())
    )
    return st.none() | triples


def options(module, shard):
    return module.NoSharding() if shard is None else module.ShardOptions(*shard)


def assert_same_sampler(ours, theirs):
    assert (repr(ours), len(ours)) == (repr(theirs), len(theirs))
    for index in range(min(len(ours), 30)):
        one, other = ours[index], theirs[index]
        assert (one.index, one.record_key) == (other.index, other.record_key)
        assert (one.rng and one.rng.random()) == (other.rng and other.rng.random())


@given(
    st.integers(4, 20) | st.just(10**10),
    shards(),
    st.booleans(),
    st.none() | st.integers(1, 3),
    st.sampled_from([0, 7, 2**32 - 1]),
)
def test_index_sampler_is_grains(count, shard, shuffle, epochs, seed):
    assert_same_sampler(
        samplers.IndexSampler(count, options(sharding, shard), shuffle, epochs, seed),
        grain.IndexSampler(count, options(grain, shard), shuffle, epochs, seed),
    )


@given(st.integers(1, 20), shards(), st.sampled_from([None, 0, 2**64 - 2]))
def test_sequential_sampler_is_grains(count, shard, seed):
    assert_same_sampler(
        samplers.SequentialSampler(count, options(sharding, shard), seed),
        grain.SequentialSampler(count, options(grain, shard), seed),
    )


def test_a_sampler_iterates_to_its_end_and_pickles():
    sampler = pickle.loads(
        pickle.dumps(samplers.IndexSampler(10, shuffle=True, num_epochs=1, seed=42))
    )
    assert [each.record_key for each in sampler] == [8, 6, 7, 9, 0, 5, 1, 2, 4, 3]
    with pytest.raises(IndexError):
        sampler[-1]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"num_records": 0}, ValueError, "num_records"),
        ({"num_epochs": 0}, ValueError, "num_epochs"),
        ({"shuffle": True}, ValueError, "requires a seed"),
        ({"seed": -1}, ValueError, "32-bit"),
        ({"seed": 2**32}, ValueError, "32-bit"),
        ({"shuffle": True, "seed": 1.5}, TypeError, "float"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, cause):
    with pytest.raises(error, match=cause):
        samplers.IndexSampler(**{"num_records": 5, **arguments})


def test_one_jax_process_reads_everything():
    assert repr(sharding.ShardByJaxProcess(True)) == repr(grain.ShardByJaxProcess(True))


def test_metadata_loses_its_key_in_a_copy():
    metadata = headrace.RecordMetadata(3, 4)
    assert metadata.remove_record_key() == headrace.RecordMetadata(3)
    assert str(metadata) == str(grain.RecordMetadata(3, 4))
