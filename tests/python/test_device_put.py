import gc
import json

import grain
import jax
import numpy as np
import pytest

import headrace
from headrace import ops
from headrace.experimental import device_put
from support import assert_same, block_size, run_script, wait_until, write_array_record


def noisy(library):
    ds = library.MapDataset.range(23).seed(3).shuffle().to_iter_dataset()
    ds = ds.map(lambda i: {"x": np.full(3, i, np.float32), "id": i}).batch(4)
    ds = library.experimental.device_put(ds, jax.devices()[0])
    return ds.random_map(lambda batch, rng: {**batch, "noise": rng.integers(10**9)})


@pytest.mark.parametrize("slots", [0, 1, 3, 64])
def test_elements_seeds_and_states_are_those_of_grain(slots):
    with block_size(slots):
        ours, theirs = iter(noisy(headrace)), iter(noisy(grain))
    states, batches = [], []
    for expected in theirs:
        batch = next(ours)
        assert isinstance(batch["x"], jax.Array)
        assert_same(jax.device_get(batch), jax.device_get(expected))
        assert ours.get_state() == theirs.get_state()
        states.append(json.dumps(theirs.get_state()))
        batches.append(jax.device_get(expected))
    assert len(batches) == 6
    for taken, state in enumerate(states, 1):
        ours.set_state(json.loads(state))
        assert_same(jax.device_get(list(ours)), batches[taken:])


@pytest.fixture(params=["native", "python"])
def rows(request, tmp_path):
    """Batch b holds 16 rows of 1,024 floats, and row r is all r."""
    items = (np.full(1024, row, np.float32).tobytes() for row in range(1600))
    path = write_array_record(tmp_path / "rows", items)
    ds = headrace.MapDataset.source(headrace.sources.ArrayRecordDataSource(path))
    if request.param == "native":
        return ds.map(ops.DecodeRaw(None, "float32")).to_iter_dataset().batch(16)
    return ds.map(lambda raw: np.frombuffer(raw, np.float32)).to_iter_dataset().batch(16)


def test_jax_borrows_the_batches(rows):
    addresses = []
    watched = rows.map(lambda batch: addresses.append(batch.ctypes.data) or batch)
    borrowed = [batch.unsafe_buffer_pointer() for batch in device_put(watched, jax.devices()[0])]
    assert borrowed == addresses
    assert len(borrowed) == 100


def test_a_buffer_is_not_reused_while_jax_holds_it(rows):
    kept = {}
    for number, batch in enumerate(device_put(rows, None)):
        if number % 7 == 0:
            kept[number] = batch
    gc.collect()
    for batch in rows:  # These come from the same pool.
        batch[:] = -1
    assert len(kept) == 15
    for number, batch in kept.items():
        expected = np.arange(16 * number, 16 * number + 16, dtype=np.float32)
        assert_same(np.asarray(batch), np.repeat(expected[:, None], 1024, axis=1))


def test_it_works_ahead_of_the_consumer():
    made = []
    ds = headrace.MapDataset.range(100).to_iter_dataset().map(lambda i: made.append(i) or i)
    iterator = iter(device_put(ds, None, cpu_buffer_size=3, device_buffer_size=2))
    assert next(iterator) == 0
    wait_until(lambda: len(made) >= 6)
    assert iterator.get_state() == {"next_index": 1}
    assert len(made) <= 8


def test_an_element_that_jax_refuses_raises_in_its_turn():
    iterator = iter(device_put(headrace.MapDataset.source([1, "two", 3]).to_iter_dataset(), None))
    assert next(iterator) == 1
    with pytest.raises(TypeError, match="two"):
        next(iterator)
    assert next(iterator) == 3


def test_a_negative_buffer_size_is_refused():
    with pytest.raises(ValueError, match="greater than or equal to 0"):
        device_put(headrace.MapDataset.range(3).to_iter_dataset(), None, device_buffer_size=-1)


def test_shardings_and_an_exit_in_mid_stream():
    result = run_script(
        """
        import jax, numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        import headrace
        from headrace.experimental import device_put

        mesh = Mesh(jax.devices(), ["data"])
        by_rows, whole = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in (["data"], []))
        ds = headrace.MapDataset.range(64).repeat().to_iter_dataset()
        ds = ds.map(lambda i: {"x": np.full(256, i, np.float32), "y": np.int32(i)}).batch(8)

        addresses = []
        watched = ds.map(lambda batch: addresses.append(batch["x"].ctypes.data) or batch)
        x = next(iter(device_put(watched, by_rows)))["x"]
        assert x.sharding == by_rows and len(x.addressable_shards) == 4
        for i, shard in enumerate(x.addressable_shards):
            assert np.asarray(shard.data)[:, 0].tolist() == [2 * i, 2 * i + 1]
            assert shard.data.unsafe_buffer_pointer() == addresses[0] + i * 2 * 256 * 4

        assert next(iter(device_put(ds, jax.devices()[2])))["y"].devices() == {jax.devices()[2]}

        iterator = iter(device_put(ds, {"x": by_rows, "y": whole}))
        batch = next(iterator)
        assert (batch["x"].sharding, batch["y"].sharding) == (by_rows, whole)
        assert batch["y"].tolist() == list(range(8))
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=4",
    )
    assert result.stderr == ""
