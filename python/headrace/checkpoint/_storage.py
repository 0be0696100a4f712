"""The files of an iterator's checkpoint, for both of Orbax's APIs.

Files are reached only through the path object that Orbax gives, which may stand for a bucket.
"""

import asyncio
import json
import pathlib
import re
import warnings
from collections.abc import Awaitable
from typing import Any

from headrace import _lanes, _reweighting
from headrace._dataset import IterDataset
from headrace._elastic import ElasticIterator
from headrace._iterator import DatasetIterator
from headrace.checkpoint import _description


def save(iterator: Any, directory: Any) -> None:
    _write(_files_of(iterator), directory)


def save_later(iterator: Any, directory: Any) -> Awaitable[None]:
    """Takes the state now. The result writes it, once Orbax has created `directory`."""
    files = _files_of(iterator)

    async def write() -> None:
        await asyncio.to_thread(_write, files, await directory.await_creation())

    return write()


def restore(iterator: Any, directory: Any) -> None:
    directory, host = _as_path(directory), _this_host()
    path = directory / f"process_{host}"
    if isinstance(iterator, ElasticIterator) and not path.exists():
        _restore_elastic(iterator, directory, _other_hosts(directory))
        return
    if (lanes := _lanes.lane_numbers(iterator)) is not None and not path.exists():
        _restore_lanes(iterator, lanes, directory, _other_hosts(directory))
        return
    _warn_of_changes(iterator, directory, [host])
    if not isinstance(iterator, DatasetIterator):
        iterator.set_state(_read(path))  # A DataLoader's iterator takes the JSON itself.
    elif mixtures := _saved_mixtures(directory, host):
        _reweighting.restore(iterator, _read_json(path), mixtures)
    else:
        iterator.set_state(_read_json(path))


def _saved_mixtures(directory: Any, host: str) -> Any:
    path = directory / f"pipeline_{host}"
    try:
        return _description.mixtures_in(path.read_text()) if path.exists() else None
    except UnicodeDecodeError:  # `_warn_of_changes` has said so.
        return None


def load_later(iterator: Any, directory: Any) -> Awaitable[None]:
    return asyncio.to_thread(restore, iterator, directory)


def _this_host() -> str:
    """How the names of this process's files end."""
    try:
        import jax
    except ImportError:
        return "0-of-1.json"
    return f"{jax.process_index()}-of-{jax.process_count()}.json"


def _as_path(directory: Any) -> Any:
    return pathlib.Path(directory) if isinstance(directory, str) else directory


def _has_shard_states(iterator: Any) -> bool:
    return isinstance(iterator, ElasticIterator) and isinstance(iterator._dataset, IterDataset)


def _files_of(iterator: Any) -> dict[str, str]:
    host, state = _this_host(), iterator.get_state()
    # Grain takes every file that matches process_*-of-*.json for a state.
    files = {f"pipeline_{host}": _description.describe(iterator)}
    if _has_shard_states(iterator):
        for number, shard in iterator.get_shard_states().items():
            files[f"shard_state_{number}.json"] = json.dumps(shard, indent=4)
    text = state.decode() if isinstance(state, bytes) else json.dumps(state, indent=4)
    return files | {f"process_{host}": text}


def _write(files: dict[str, str], directory: Any) -> None:
    for name, text in files.items():
        (_as_path(directory) / name).write_text(text)


def _read(path: Any) -> bytes:
    if not path.exists():
        others = sorted(other.name for other in path.parent.glob("process_*-of-*.json"))
        hint = f" The checkpoint has {others[0]}, from another number of processes."
        is_resized = others and others[0].split("-of-")[-1] != path.name.split("-of-")[-1]
        raise ValueError(f"File {path} does not exist.{hint if is_resized else ''}")
    return path.read_text().encode()


def _read_json(path: Any) -> Any:
    try:
        return json.loads(_read(path))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"File {path} is not JSON: {error}") from error


def _other_hosts(directory: Any) -> list[str]:
    """How the names end in a checkpoint of another number of processes."""
    hosts = [path.name.removeprefix("process_") for path in directory.glob("process_*-of-*.json")]
    count = _this_host().split("-of-")[1]
    if not hosts or any(host.endswith(f"-of-{count}") for host in hosts):
        raise ValueError(f"File {directory / f'process_{_this_host()}'} does not exist.")
    return sorted(hosts)


def _restore_lanes(iterator: Any, lanes: range, directory: Any, hosts: list[str]) -> None:
    states = [_read_json(directory / f"process_{host}") for host in hosts]
    try:
        state = _lanes.share_of(states, lanes)
    except ValueError as error:
        raise ValueError(f"Cannot resume from {directory} on these hosts: {error}") from error
    _warn_of_changes(iterator, directory, hosts, lanes)
    iterator.set_state(state)


def _restore_elastic(iterator: ElasticIterator, directory: Any, hosts: list[str]) -> None:
    # Each host describes the whole dataset.
    _warn_of_changes(iterator, directory, hosts[:1])
    if not _has_shard_states(iterator):
        iterator.set_state(_read_json(directory / f"process_{hosts[0]}"))
        return
    shard, states = iterator.shard_options, {}
    for path in directory.glob("shard_state_*.json"):
        match = re.fullmatch(r"shard_state_(\d+)\.json", path.name)
        if match and int(match[1]) % shard.shard_count == shard.shard_index:
            states[int(match[1])] = _read_json(path)
    iterator.set_shard_states(states)


def _warn_of_changes(
    iterator: Any, directory: Any, hosts: list[str], lanes: range | None = None
) -> None:
    paths = [directory / f"pipeline_{host}" for host in hosts]
    if not all(path.exists() for path in paths):
        return
    try:
        changes = _description.changes([path.read_text() for path in paths], iterator, lanes)
    except ValueError as error:
        damaged = paths[0] if len(paths) == 1 else f"a description in {directory}"
        message = f"The pipeline is not compared with {damaged}, which is damaged: {error}"
    else:
        if not changes:
            return
        message = (
            f"The pipeline is not the one that was saved in {directory}: {'; '.join(changes)}. "
            "Going on from its state may repeat or skip records."
        )
    warnings.warn(message, stacklevel=2)
