"""`$name` and `${name}`."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from headrace._pipeline_file.nodes import MOST_BYTES, Given, Node, suggestion

_USE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([^}]*)\})")


class Variables:
    """The file's declarations, of which each may use those before it."""

    def __init__(self, declared: Mapping[str, Node], given: Mapping[str, Any], file: str) -> None:
        for name in given:
            if name not in declared:
                raise ValueError(f"{file} has no variable {name!r}. {suggestion(name, declared)}")
        self._values: dict[str, Node] = {}
        self._characters = 0
        for name, default in declared.items():
            if name in given:
                self._values[name] = _from_caller(given[name], default)
            elif default.is_plain and default.content == "":
                default.fail(f"the variable {name!r} has no default, so it needs a value")
            else:
                self._values[name] = self.filled_in(default)

    def filled_in(self, node: Node) -> Node:
        """A value goes in as data: it is not parsed as YAML, nor searched for variables."""
        if isinstance(node.content, list):
            return node.holding(list(map(self.filled_in, node.content)))
        if isinstance(node.content, dict):
            return node.holding({key: self.filled_in(each) for key, each in node.content.items()})
        first = _USE.match(node.content)
        leader = self._value_of(first, node) if first and not first[1] else None
        if first and leader and first[0] == node.content:
            return dataclasses.replace(leader, file=node.file, line=node.line)
        text = _USE.sub(lambda use: use[1] or self._text_of(use, node), node.content)
        if text == node.content:
            return node
        return Node(text, node.file, node.line, is_callers=bool(leader and leader.is_callers))

    def _value_of(self, use: re.Match[str], node: Node) -> Node:
        if (name := use[2] or use[3]) not in self._values:
            node.fail(
                f"no variable {name!r} is declared above. {suggestion(name, self._values)} "
                "For a dollar sign, write $$."
            )
        return self._values[name]

    def _text_of(self, use: re.Match[str], node: Node) -> str:
        content = self._value_of(use, node).content
        if isinstance(content, Given) and isinstance(content.value, int | float):
            content = str(content.value)
        if not isinstance(content, str):
            node.fail(f"{use[0]} is neither text nor a number, so it cannot stand within text")
        self._characters += len(content)
        if self._characters > 4 * MOST_BYTES:
            node.fail(f"variables may add {4 * MOST_BYTES // 2**20} MiB of text to a pipeline file")
        return content


def _from_caller(value: Any, declaration: Node) -> Node:
    if isinstance(value, Node):  # From the command line.
        if isinstance(value.content, list):
            value = value.holding([_from_caller(each, declaration) for each in value.content])
        return dataclasses.replace(value, is_callers=True)
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    content = value if isinstance(value, str) else Given(value)
    return Node(content, declaration.file, declaration.line, is_callers=True)
