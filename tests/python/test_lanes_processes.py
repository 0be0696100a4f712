"""Lanes resume on other hosts in real processes, and through Orbax."""

import functools
import json
import pathlib
import socket
import subprocess

import jax
import pytest

from headrace.checkpoint import CheckpointHandler
from lanes_support import (
    joined,
    packed_batches,
    packed_global_batches,
    packed_lane,
    states_of,
    take_ids,
)
from support import script_command

HERE = pathlib.Path(__file__).parent


def run_hosts(hosts, code, *arguments):
    """Each prints JSON, and they run at once."""
    processes = [
        subprocess.Popen(
            script_command(code, host, hosts, *arguments), cwd=HERE, stdout=subprocess.PIPE
        )
        for host in range(hosts)
    ]
    try:
        return [json.loads(process.communicate(timeout=200)[0]) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_real_processes_resume_on_other_counts():
    code = """
        import json, sys
        from lanes_support import packed_batches, take_ids

        host, hosts, states = map(json.loads, sys.argv[1:])
        iterator = iter(packed_batches(host, hosts))
        if states:
            iterator.set_state(states)
        print(json.dumps([take_ids(iterator, 2), iterator.get_state()]))
    """
    states, batches = None, []
    for hosts in (2, 8, 1, 4):
        by_host, states = zip(*run_hosts(hosts, code, json.dumps(states)), strict=True)
        batches += joined(by_host)
    assert batches == packed_global_batches()[:8]


@pytest.fixture
def as_hosts(monkeypatch):
    def iterators(hosts, make=packed_batches):
        monkeypatch.setattr(jax, "process_count", lambda: hosts)
        for host in range(hosts):
            monkeypatch.setattr(jax, "process_index", lambda host=host: host)
            yield iter(make(host, hosts))

    return iterators


def save_after(steps, iterators, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for iterator in iterators:
        states_of([iterator], steps)
        CheckpointHandler().save(folder, iterator)


@pytest.mark.filterwarnings("error::UserWarning")
def test_real_jax_processes_resume_through_orbax(as_hosts, tmp_path):
    code = """
        import json, pathlib, sys
        import jax

        host, hosts, address, folder = *map(int, sys.argv[1:3]), *sys.argv[3:]
        jax.config.update("jax_cpu_collectives_implementation", None)
        jax.distributed.initialize(
            address, hosts, host, cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
        import orbax.checkpoint as ocp
        from absl import flags
        from headrace.checkpoint import CheckpointHandler, CheckpointSave
        from orbax.checkpoint import v1
        from lanes_support import packed_batches, take_ids

        # JAX's collectives would listen on more than the loopback interface.
        flags.FLAGS(["test", "--experimental_orbax_use_distributed_barrier"])
        iterator = iter(packed_batches(jax.process_index(), jax.process_count()))
        v1.load_checkpointables(pathlib.Path(folder, "one"), {"data": iterator})
        batches = take_ids(iterator, 2)
        checkpointer = ocp.Checkpointer(CheckpointHandler())
        checkpointer.save(pathlib.Path(folder, "two"), args=CheckpointSave(iterator))
        print(json.dumps(batches))
    """
    from orbax.checkpoint import v1

    iterator = iter(packed_batches(0, 1))
    batches = take_ids(iterator, 3)
    v1.save_checkpointables(tmp_path / "one", {"data": iterator})
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    batches += joined(run_hosts(2, code, address, tmp_path))
    saved = tmp_path / "two"
    batches += joined(take_ids(CheckpointHandler().restore(saved, it), 2) for it in as_hosts(8))
    assert batches == packed_global_batches()[:7]


def test_a_restore_on_other_hosts_warns_of_another_seed(as_hosts, tmp_path):
    save_after(1, as_hosts(4), tmp_path)
    reseeded = functools.partial(packed_batches, make_lane=functools.partial(packed_lane, seed=5))
    for iterator in as_hosts(2, reseeded):
        with pytest.warns(UserWarning, match=r": seeds changed \(shuffle from 0 to 5[^;]*$"):
            CheckpointHandler().restore(tmp_path, iterator)


def test_a_checkpoint_that_lacks_a_host_is_refused(as_hosts, tmp_path):
    save_after(1, as_hosts(4), tmp_path)
    (tmp_path / "process_2-of-4.json").unlink()
    with pytest.raises(ValueError, match=r"Cannot resume from .* lack the lanes \[2, 6\]"):
        CheckpointHandler().restore(tmp_path, next(as_hosts(2)))
