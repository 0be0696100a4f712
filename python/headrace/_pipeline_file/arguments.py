"""From nodes to the arguments of a function, whose signature says what a bare word means."""

import contextlib
import dataclasses
import fractions
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from headrace import _storage
from headrace._errors import DataError
from headrace._pipeline_file.nodes import Given, Node

Reader = Callable[[Node], Any]
Parameter = inspect.Parameter

_INTEGER = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"[-+]?[0-9]+/[1-9][0-9]*")
_WORDS = {"true": True, "false": False}
_WORDS_FOR_FLOATS = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_SWITCHES = _WORDS | {"yes": True, "no": False, "on": True, "off": False}

# A column may well be called 2024, or `no`.
_NAMES = {
    *("field", "to", "masks", "keys", "mapping", "columns", "names", "labels", "segment_ids"),
    *("stratify", "groups", "stop_words", "remove_characters", "missing", "split", "delimiter"),
}
_NAMES |= {"extensions", "meta_features", "bos_features", "shuffle_bins_group_by_feature"}
_PATHS = {"paths", "path", "root", "directory", "tokenizer"}


def _each(node: Node, scalar: Reader) -> Any:
    if isinstance(node.content, Given):
        return node.content.value
    if isinstance(node.content, list):
        return [_each(member, scalar) for member in node.content]
    if isinstance(node.content, dict):
        return {key: _each(member, scalar) for key, member in node.content.items()}
    return None if node.is_null else scalar(node)


def _scalar(node: Node) -> Any:
    """By YAML 1.2, where 1e-3 is a number, 010 is ten and `no` is a word. 1/255 is a number too."""
    word = node.content
    if not node.is_plain:
        return word
    with located(node):
        if _INTEGER.fullmatch(word) or _HEXADECIMAL.fullmatch(word):
            return int(word, 16 if "x" in word else 10)
        if _FLOAT.fullmatch(word) or word.lower() in _WORDS_FOR_FLOATS:
            return float(_WORDS_FOR_FLOATS.get(word.lower(), word))
        if _FRACTION.fullmatch(word):
            return float(fractions.Fraction(word))
    return _WORDS.get(word.lower(), word)


def value(node: Node) -> Any:
    return _each(node, _scalar)


def text(node: Node) -> Any:
    return _each(node, lambda each: each.content)


def _names(node: Node) -> Any:
    """In a list even `null` is a word, as in `missing: [NA, NULL]`."""
    if isinstance(node.content, list):
        return [each.content if each.is_null else text(each) for each in node.content]
    return text(node)


def _number(node: Node) -> Any:
    """In quotes too, as a variable from the caller's own command line is."""
    if isinstance(number := _scalar(dataclasses.replace(node, is_plain=True)), str | bool):
        node.fail(f"expected a number, not the text {node.content!r}")
    return number


def _switch(node: Node) -> bool:
    if (word := node.content.lower()) not in _SWITCHES:
        node.fail(f"expected true or false, not {node.content!r}")
    return _SWITCHES[word]


def _path(node: Node) -> str:
    name = os.path.expanduser(node.content)
    if node.is_callers or _storage.is_url(name) or name.startswith(("hf:", "tiktoken:")):
        return str(name)
    return str(os.path.join(os.path.dirname(node.file), name))


def _path_if_text(node: Node) -> Any:
    return _path(node) if isinstance(word := _scalar(node), str) else word


def _reader_for(parameter: Parameter, is_ours: bool) -> Reader:
    """In the user's own code, `split` or `root` may well be a number."""
    if parameter.name in _NAMES and is_ours:
        return _names
    if parameter.name in _PATHS:
        return lambda node: _each(node, _path if is_ours else _path_if_text)
    annotation = getattr(parameter.annotation, "__name__", None) or str(parameter.annotation)
    words = set(re.findall(r"\w+", annotation)) - {"None", "collections", "abc"}
    if words == {"bool"}:
        return lambda node: _each(node, _switch)
    if words & {"int", "float"} and words <= {"int", "float", "Sequence", "Iterable"}:
        return lambda node: _each(node, _number)
    return text if words == {"str"} else value


def bind(
    name: str,
    function: Callable[..., Any],
    node: Node,
    readers: Mapping[str, Reader],
    skip: int = 0,
) -> tuple[list[Any], dict[str, Any]]:
    """A mapping gives the arguments by name, and anything else is the first.

    Args:
        name: For messages.
        function: What will take them.
        node: The arguments.
        readers: For the parameters that take more than plain data.
        skip: The leading parameters that the caller fills.
    """
    with located(node, name):
        listed = list(inspect.signature(function).parameters.values())[skip:]
    is_ours = str(getattr(function, "__module__", "")).startswith("headrace.")
    parameters = {each.name: each for each in listed if each.kind is not Parameter.VAR_KEYWORD}
    if isinstance(node.content, dict) or node.is_null:
        takes_any = len(parameters) < len(listed)
        nodes = node.as_mapping(name, None if takes_any else list(parameters))
    elif parameters:
        nodes = {next(iter(parameters)): node}
    else:
        node.fail(f"{name} takes no arguments")
    positional, keywords = [], {}
    for key, each in nodes.items():
        parameter = parameters.get(key, Parameter("other", Parameter.KEYWORD_ONLY))
        argument = (readers.get(key) or _reader_for(parameter, is_ours))(each)
        if parameter.kind is Parameter.VAR_POSITIONAL:
            positional = argument if isinstance(argument, list) else [argument]
        else:
            keywords[key] = argument
    for key, parameter in parameters.items():
        is_needed = (
            parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_POSITIONAL
        )
        if is_needed and key not in nodes:
            node.fail(f"{name} needs {key!r}")
    return positional, keywords


@contextlib.contextmanager
def located(node: Node, name: str = "") -> Iterator[None]:
    """Gives the errors of what it builds the file and line."""
    where = f"{node.place}: {name}" if name else node.place
    try:
        yield
    except (DataError, OSError, ImportError) as error:
        error.add_note(f"From {where}")
        raise
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ValueError(f"{where}: {error}") from error
