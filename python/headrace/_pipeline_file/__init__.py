"""Pipelines as YAML files."""

import os
from collections.abc import Collection, Mapping
from typing import Any


def load_pipeline(
    path: str | os.PathLike[str],
    *,
    variables: Mapping[str, Any] | None = None,
    allow: Collection[str] = (),
) -> Any:
    """The dataset that a pipeline file describes. No code runs but what `allow` names.

    Args:
        path: The YAML file. Relative paths in it start from its folder.
        variables: Values for its variables, in place of their defaults.
        allow: The functions and classes that it may import, each as `"module:name"`.
    """
    from headrace._pipeline_file import pipelines

    allowed = [allow] if isinstance(allow, str) else list(allow)
    return pipelines.load(os.fspath(path), variables or {}, allowed)
