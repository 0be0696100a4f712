"""Runs MaxText's pipelines at the request of test_maxtext.py, whose socket is standard input."""

import contextlib
import itertools
import json
import os
import pathlib
import traceback
import types
from multiprocessing.connection import Connection


class Runner:
    def __init__(self, folder):
        import maxtext_setup

        self._setup = maxtext_setup
        self._maxtext = maxtext_setup.load(folder)
        self._iterator = None

    def library(self):
        import grain

        return grain.MapDataset.__module__.split(".")[0]

    def start(self, settings, host=0, hosts=1, for_evaluation=False):
        self.close()
        self._config = self._setup.configuration(**settings)
        purpose = "eval" if for_evaluation else "train"
        make = getattr(self._maxtext, f"make_grain_{purpose}_iterator")
        self._iterator = self._setup.iterator(make, self._config, host, hosts)

    def _loaders(self):
        """There are several when one host stands in for several of an earlier run."""
        return self._iterator if isinstance(self._iterator, list) else [self._iterator]

    def take(self, steps):
        import jax

        # `iter` would start MaxText's iterator over.
        batches = zip(*(iter(each.__next__, None) for each in self._loaders()), strict=False)
        return jax.device_get(list(itertools.islice(batches, steps)))

    def state(self):
        return json.loads(json.dumps([each.local_iterator.get_state() for each in self._loaders()]))

    def save(self, folder):
        from maxtext.common import grain_utility
        from orbax.checkpoint import v1

        item = grain_utility.for_save(1, self._iterator, self._config.expansion_factor_real_data)
        v1.save_checkpointables(folder / "1", {"iter": item})

    def restore(self, folder):
        from maxtext.common import grain_utility
        from orbax.checkpoint import v1

        manager = types.SimpleNamespace(directory=folder)
        factor = self._config.expansion_factor_real_data
        item = grain_utility.for_restore(manager, 1, self._iterator, factor)
        v1.load_checkpointables(folder / "1", {"iter": item})

    def close(self):
        if self._iterator is not None:
            loaders, self._iterator = self._loaders(), None
            for loader in loaders:
                # Under Grain this fails once the iterator is closed, unless it has one parent.
                with contextlib.suppress(AssertionError):
                    loader.close()


def serve(connection, runner):
    while request := connection.recv():
        method, arguments = request
        try:
            connection.send((getattr(runner, method)(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


if __name__ == "__main__":
    serve(Connection(os.dup(0)), Runner(pathlib.Path.cwd()))
