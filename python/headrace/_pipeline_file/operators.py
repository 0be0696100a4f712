"""The operators that a pipeline file names: our own, and those that it may import."""

import dataclasses
import pkgutil
from collections.abc import Sequence
from typing import Any

from headrace import ops
from headrace._pipeline_file import arguments
from headrace._pipeline_file.nodes import Node, suggestion
from headrace.ops._fitted import FittedOperator

# `ParseTfds` needs the source, and so is made with the other stages.
NAMES = [name for name in ops.__all__ if name not in ("Feature", "ParseTfds")]


def name_and_arguments(node: Node, what: str) -> tuple[str, Node]:
    """Of `name`, or `name: arguments`."""
    if isinstance(node.content, str) and not node.is_null:
        return node.content, dataclasses.replace(node, content="", is_plain=True)
    if not isinstance(node.content, dict) or not node.content:
        node.fail(f"{what} is a name, or a name and its arguments, as in `batch: 32`")
    (name, given), *others = node.content.items()
    if others:
        others[0][1].fail(
            f"{others[0][0]!r} stands beside {name!r}, but {what} has one name. "
            "Indent an argument further, or put `- ` before a stage."
        )
    return name, given


def built_in(name: str, node: Node) -> Any:
    if name not in NAMES:
        node.fail(f"there is no operator {name!r}. {suggestion(name, NAMES)}")
    make = getattr(ops, name)
    if isinstance(make, type) and issubclass(make, FittedOperator):
        node.fail(
            f"{name} has to be fitted, which a pipeline file does not do. In Python, run "
            f'`ops.{name}(...).fit(train).save("{name.lower()}.fitted")`; '
            f"here, write `load: {name.lower()}.fitted`."
        )
    readers = {"transforms": _choices if name == "Choose" else _nested}
    if name in ("ParseExample", "ParseSequenceExample"):
        readers = dict.fromkeys(("features", "context", "sequences"), _features)
    positional, keywords = arguments.bind(name, make, node, readers)
    with arguments.located(node, name):
        return make(*positional, **keywords)


def _nested(node: Node) -> Any:
    if isinstance(node.content, list):
        return list(map(_nested, node.content))
    return None if node.is_null else built_in(*name_and_arguments(node, "an operator"))


def _choices(node: Node) -> Any:
    """`Choose` may key its operators by a field's value."""
    if not isinstance(node.content, dict):
        return _nested(node)
    return {
        arguments.value(dataclasses.replace(each, content=key, is_plain=True)): _nested(each)
        for key, each in node.content.items()
    }


def _features(node: Node) -> dict[str, ops.Feature] | None:
    features = {}
    for key, each in node.as_mapping("the features").items():
        _, keywords = arguments.bind(f"the feature {key!r}", ops.Feature, each, {})
        with arguments.located(each, f"the feature {key!r}"):
            features[key] = ops.Feature(**keywords)
    return features or None


def imported(node: Node, allowed: Sequence[str]) -> Any:
    """`module:name` is used as it is; `module:name: arguments` is what calling it returns."""
    name, given = name_and_arguments(node, "what to import")
    if ":" not in name:
        hint = f"write `- {name}` as a stage of its own" if name in NAMES else "write `module:name`"
        node.fail(f"{name!r} names nothing to import; {hint}")
    if name not in allowed:
        node.fail(
            f"this would import and run {name!r}. If you trust it, name it in `allow`, "
            "or with --allow on the command line."
        )
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{node.place}: cannot import {name!r}: {error}") from error
    if isinstance(node.content, str) and not isinstance(found, type):
        return found
    positional, keywords = arguments.bind(name, found, given, {})
    with arguments.located(given, name):
        return found(*positional, **keywords)
