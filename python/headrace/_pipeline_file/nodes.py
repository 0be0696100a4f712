"""A YAML document as a tree that knows its lines, and has not yet decided what its words mean."""

import dataclasses
import difflib
from collections.abc import Collection, Iterator
from typing import Any, NoReturn

import yaml

MOST_BYTES = 4 * 2**20
DEEPEST = 64
MOST_NODES = 200_000  # With each alias and variable written out.


@dataclasses.dataclass(frozen=True)
class Node:
    """`content` is a str, a list of nodes, a dict of str to nodes, or else a `Given`.

    Attributes:
        is_plain: Whether a str had no quotes, and so may be a number.
        is_callers: Whether it came from the caller, whose relative paths are not the file's.
        size: The nodes in it.
        depth: The levels of them.
    """

    content: Any
    file: str
    line: int
    is_plain: bool = False
    is_callers: bool = False
    size: int = 1
    depth: int = 1

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def is_null(self) -> bool:
        return self.is_plain and self.content in ("", "~", "null", "Null", "NULL")

    def fail(self, cause: str) -> NoReturn:
        raise ValueError(f"{self.place}: {cause}")

    def holding(self, content: list["Node"] | dict[str, "Node"]) -> "Node":
        members = list(content.values()) if isinstance(content, dict) else content
        size = 1 + sum(member.size for member in members)
        depth = 1 + max((member.depth for member in members), default=0)
        if size > MOST_NODES:
            self.fail(f"a pipeline file may hold {MOST_NODES:,} values, counting each repetition")
        if depth > DEEPEST:
            self.fail(f"a pipeline file may nest {DEEPEST} deep")
        return dataclasses.replace(self, content=content, size=size, depth=depth)

    def as_list(self, what: str) -> list["Node"]:
        if not (self.is_null or isinstance(self.content, list)):
            self.fail(f"{what} must be a list, with `- ` before each item")
        return [] if self.is_null else list(self.content)

    def as_mapping(self, what: str, keys: Collection[str] | None = None) -> dict[str, "Node"]:
        if not (self.is_null or isinstance(self.content, dict)):
            self.fail(f"{what} must be a mapping, with a `key: value` for each entry")
        entries: dict[str, Node] = {} if self.is_null else dict(self.content)
        for key, value in entries.items():
            if keys is not None and key not in keys:
                value.fail(f"{what} has no {key!r}. {suggestion(key, keys)}")
        return entries


@dataclasses.dataclass(frozen=True)
class Given:
    """A Python value from the caller."""

    value: Any


def suggestion(name: str, known: Collection[str]) -> str:
    simplified = {each.lower().replace("_", ""): each for each in known}
    wanted = name.lower().replace("_", "")
    close = difflib.get_close_matches(wanted, simplified, 1)
    close = close or sorted((each for each in simplified if wanted and wanted in each), key=len)
    if close:
        return f"Did you mean {simplified[close[0]]!r}?"
    if len(known) > 20:
        return "The manual's page on pipeline files lists them."
    return f"The choices are {', '.join(known)}." if known else "There are none."


def read(path: str) -> Node:
    with open(path, "rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"{path}: a pipeline file may have {MOST_BYTES // 2**20} MiB")
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return parse(content.decode(encoding), path)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8; save the file as that") from None


def parse(text: str, file: str) -> Node:
    try:
        events = yaml.parse(text, yaml.BaseLoader)
        starts = (event for event in events if isinstance(event, yaml.NodeEvent))
        documents = [_Composer(events, file).compose(start, 1) for start in starts]
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"{file}, line {line}: YAML forbids {chr(error.character)!r}") from None
    except yaml.MarkedYAMLError as error:
        raise ValueError(_syntax_message(error, text, file)) from None
    documents = [document for document in documents if not document.is_null]
    if len(documents) > 1:
        documents[1].fail("a second YAML document begins, but a file holds one pipeline")
    return documents[0] if documents else Node("", file, 1, is_plain=True)


def _syntax_message(error: yaml.MarkedYAMLError, text: str, file: str) -> str:
    mark, began = error.problem_mark, error.context_mark
    message = f"{file}, line {mark.line + 1 if mark else 1}: {error.problem}"
    if began and mark and began.line != mark.line:
        message += f" ({error.context} from line {began.line + 1})"
    if "'\\t'" in message:
        return f"{message}. YAML is indented with spaces, not tabs."
    if mark and (at := text.find("\N{NO-BREAK SPACE}", 0, mark.index)) >= 0:
        line = text.count("\n", 0, at) + 1
        return f"{message}. Line {line} has a no-break space, which YAML does not take for a space."
    if "but got '{'" in message:
        return f"{message}. Within brackets, write $name, or put ${{name}} in quotes."
    return message


class _Composer:
    def __init__(self, events: Iterator[Any], file: str) -> None:
        self._events = events
        self._file = file
        self._anchors: dict[str, Node] = {}

    def compose(self, event: Any, depth: int) -> Node:
        node = Node("", self._file, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                node.fail(f"no anchor is named {event.anchor!r}; put a pattern with * in quotes")
            return self._anchors[event.anchor]
        if event.tag is not None:
            node.fail(f"a pipeline file takes no tags, such as {event.tag}")
        if depth > DEEPEST:
            node.fail(f"a pipeline file may nest {DEEPEST} deep")
        if isinstance(event, yaml.ScalarEvent):
            node = dataclasses.replace(node, content=event.value, is_plain=not event.style)
        else:
            members = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                members.append(self.compose(inner, depth + 1))
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            node = node.holding(_entries(members) if is_mapping else members)
        if event.anchor is not None:
            self._anchors[event.anchor] = node
        return node


def _entries(members: list[Node]) -> dict[str, Node]:
    """Each value takes the line of its key, which is where a reader looks."""
    entries: dict[str, Node] = {}
    for key, value in zip(members[::2], members[1::2], strict=True):
        if not isinstance(key.content, str):
            key.fail("a key must be a name")
        if key.content in entries:
            key.fail(f"{key.content!r} is given twice, first on line {entries[key.content].line}")
        entries[key.content] = dataclasses.replace(value, line=key.line)
    if merged := entries.pop("<<", None):
        for each in merged.content if isinstance(merged.content, list) else [merged]:
            entries = each.as_mapping("what `<<` merges") | entries
    return entries
