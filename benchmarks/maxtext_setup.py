"""Starts MaxText's own input pipeline, without the packages that only its models need.

It runs on whatever `import grain` gives. The tests use this too.
"""

import importlib.util
import os
import pathlib
import sys
import types
from typing import Any

# MaxText imports these, but a pipeline with a SentencePiece model never calls them.
_UNUSED = (
    "PIL",
    "ml_collections",
    "pathwaysutils",
    "pathwaysutils.elastic",
    "tiktoken",
    "tiktoken.load",
    "transformers",
)
_STAND_IN = """\
def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return type(name, (), {"Manager": object})
"""


def package_folder() -> pathlib.Path:
    spec = importlib.util.find_spec("maxtext")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("MaxText is not installed; `./dev bench` installs it.")
    return pathlib.Path(spec.origin).parent


def load(folder: pathlib.Path) -> Any:
    """Imports the pipeline. The stand-ins are files in `folder`, so that workers find them too."""
    for name in _UNUSED:
        package = folder.joinpath(*name.split("."))
        package.mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text(_STAND_IN)
    (folder / "tensorflow.py").write_text("raise ImportError('It is optional, and slow to load.')")
    sys.path.insert(0, str(folder))
    os.environ["DECOUPLE_GCLOUD"] = "TRUE"  # MaxText's own switch for running without a cloud.

    from absl import flags
    from maxtext.input_pipeline import grain_data_processing, multihost_dataloading

    flags.FLAGS.mark_as_parsed()
    # On closing an iterator, this would kill every orphaned Python worker on the machine.
    assert hasattr(multihost_dataloading, "_cleanup_orphaned_multiprocessing_processes")
    multihost_dataloading._cleanup_orphaned_multiprocessing_processes = lambda: None
    return grain_data_processing


def configuration(batch_size: int, **changes: Any) -> types.SimpleNamespace:
    """MaxText's defaults, with some changes."""
    import yaml

    text = (package_folder() / "configs" / "base.yml").read_text()
    settings = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    settings |= {
        "global_batch_size_to_load": batch_size,
        "global_batch_size_to_load_eval": batch_size,
        "dpo": None,
    }
    if unknown := changes.keys() - settings.keys():
        raise KeyError(f"MaxText has no setting {unknown.pop()}")
    return types.SimpleNamespace(**settings | changes)


def iterator(make: Any, config: types.SimpleNamespace, host: int = 0, hosts: int = 1) -> Any:
    """`make` is MaxText's function for training or for evaluation. Gives batches of JAX arrays."""
    import jax

    # MaxText takes the place of its own process, number 0, in this list for its shard.
    processes = [(place - host) % hosts for place in range(hosts)]
    return make(config, jax.sharding.Mesh(jax.devices()[:1], ["data"]), processes)
