"""From a record file's bytes to a MemoryRecord, as its author meant it.

Its frontmatter is YAML 1.2 read as text. No value is typed, no tag is run and no alias is expanded.
"""

import codecs
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import yaml
from pydantic import ValidationError

from coldsnap.ports.errors import UnreadableRecord
from coldsnap.ports.limits import Limits, limit_exceeded
from coldsnap.ports.memory import MemoryRecord

# Ordinary text to the plugin's YAML 1.2; line breaks or forbidden to PyYAML's 1.1.
_MISREAD = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LONG_ESCAPE = re.compile(r"\\U([0-9a-fA-F]{8})")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LIBYAML_DEPTH = 1000

_OPENING = re.compile(r"[\ufeff \t\r\n]*---[ \t]*(\r*\n|\r)")
_CLOSING = re.compile(r"^---[ \t]*\r?(?:\n|\Z)(?:\r?\n)?", re.MULTILINE)
_LINE_BREAK = re.compile(r"\r\n?|\n")
_DESCRIPTION = re.compile(r"^(description:[ \t]+)([^\s#].*(?:\n[ \t]+\S.*)*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Scalar:
    """A value's text, and where in the source it is written, with its anchor if it has one."""

    text: str
    start: int
    end: int
    anchor: str | None


# Of a list, nothing is needed but that it is one.
Node = Scalar | dict[str, "Node"] | None


def parse_yaml(source: str, limits: Limits, *, first_line: int) -> Node:
    """Raises UnreadableRecord, or LimitExceeded past `max_depth`."""
    masks = _stand_ins(source)
    # libyaml is faster and knows tabs, but rejects the surrogate pairs that JSON writers escape.
    use_libyaml = yaml.__with_libyaml__ and not _SURROGATE_ESCAPE.search(source)
    loader = yaml.CBaseLoader if use_libyaml else yaml.BaseLoader
    try:
        events = yaml.parse(source.translate(masks) if masks else source, loader)
        return _build(events, {mask: char for char, mask in masks.items()}, limits)
    except yaml.MarkedYAMLError as error:
        # libyaml scans ahead of its events, so it can meet its own cap before we meet ours.
        if "nesting depth" in str(error.problem) and limits.max_depth < _LIBYAML_DEPTH:
            raise limit_exceeded(limits, "max_depth", "its frontmatter") from None
        where = f" at line {error.problem_mark.line + first_line}" if error.problem_mark else ""
        raise UnreadableRecord(
            f"its frontmatter is not YAML{where}: {error.problem}; "
            "indent with spaces, and quote a value that has punctuation"
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise UnreadableRecord(f"its frontmatter is not YAML: {error}") from None


def _stand_ins(source: str) -> dict[int, int]:
    """For each character that PyYAML would misread, one that the source cannot yield."""
    if not (misread := set(_MISREAD.findall(source))):
        return {}
    taken = set(map(ord, source)) | {int(code, 16) for code in _LONG_ESCAPE.findall(source)}
    free = (code for code in range(0x10FFFD, 0xFFFF, -1) if code not in taken)
    return dict(zip(map(ord, misread), free, strict=False))


def _build(events: Iterable[yaml.Event], unmask: dict[int, int], limits: Limits) -> Node:
    anchors: dict[str | None, Node] = {}
    documents: list[Node] = []
    unfinished: list[tuple[str | None, list[Node]]] = [(None, documents)]
    for event in events:
        node: Node
        if isinstance(event, yaml.CollectionStartEvent):
            if len(unfinished) > limits.max_depth:
                raise limit_exceeded(limits, "max_depth", "its frontmatter")
            unfinished.append((event.anchor, []))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, members = unfinished.pop()
            node = _mapping(members) if isinstance(event, yaml.MappingEndEvent) else None
            anchors[anchor] = node
        elif isinstance(event, yaml.ScalarEvent):
            node = Scalar(_text(event.value, unmask), *_span(event), event.anchor)
            anchors[event.anchor] = node
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise UnreadableRecord(f"*{event.anchor} refers to no anchor; put it in quotes")
            node = anchors[event.anchor]
            if isinstance(node, Scalar):
                start, end = _span(event)
                node = replace(node, start=start, end=end, anchor=None)
        else:
            continue
        unfinished[-1][1].append(node)
    return documents[0] if len(documents) == 1 else None


def _span(event: yaml.Event) -> tuple[int, int]:
    assert event.start_mark is not None
    assert event.end_mark is not None
    return event.start_mark.index, event.end_mark.index


def _text(value: str, unmask: dict[int, int]) -> str:
    if value.isascii():
        return value
    return value.translate(unmask).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mapping(members: list[Node]) -> dict[str, Node]:
    mapping: dict[str, Node] = {}
    for key, value in zip(members[::2], members[1::2], strict=True):
        if isinstance(key, Scalar):
            if key.text in mapping:
                raise UnreadableRecord(f"its frontmatter has the key {key.text[:60]!r} twice")
            mapping[key.text] = value
    return mapping


@dataclass(frozen=True, slots=True)
class RecordFile:
    """A record with the file it came from. The scalars point into `frontmatter`."""

    record: MemoryRecord
    data: bytes
    frontmatter: str
    name: Scalar
    description: Scalar
    type: Scalar

    @property
    def text(self) -> str:
        return decode(self.data)


def decode(data: bytes) -> str:
    """UTF-8, or UTF-16 with a byte order mark. Raises UnreadableRecord."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableRecord(f"line {line} is not UTF-8; save the file as UTF-8") from None


def parse_record(name: str | None, data: bytes, limits: Limits) -> RecordFile:
    """Read `<name>.md`, or a record of any name. Raises UnreadableRecord or LimitExceeded."""
    frontmatter, first_line, content = _split(decode(data))
    frontmatter, fields = _parse_as_meant(frontmatter, first_line, limits)
    stated_name = (stated := _scalar(fields, "name")).text
    description, kind = _scalar(fields, "description"), _scalar(fields, "metadata", "type")
    if name not in (None, stated_name):
        raise UnreadableRecord(f"its name is {stated_name[:60]!r}, but its file's is {name!r}")
    try:
        record = MemoryRecord.model_validate(
            {
                "name": stated_name,
                "description": _one_line(description.text),
                "type": kind.text.strip().lower(),
                "content": content,
            }
        )
    except ValidationError as error:
        raise UnreadableRecord(f"its {first_fault(error)}") from None
    return RecordFile(record, data, frontmatter, stated, description, kind)


def _parse_as_meant(frontmatter: str, first_line: int, limits: Limits) -> tuple[str, Node]:
    """A description that YAML cannot read as text, such as `Rule: tabs`, is put in quotes."""

    def quoted(found: re.Match[str]) -> str:
        value = json.dumps(_one_line(found[2].rstrip()), ensure_ascii=False)
        return found[1] + value + "\n" * found[2].count("\n")  # Later lines keep their numbers.

    with suppress(UnreadableRecord):
        fields = parse_yaml(frontmatter, limits, first_line=first_line)
        _scalar(fields, "description")
        return frontmatter, fields
    frontmatter = _DESCRIPTION.sub(quoted, frontmatter, count=1)
    return frontmatter, parse_yaml(frontmatter, limits, first_line=first_line)


def first_fault(error: ValidationError) -> str:
    """Such as "content must not be blank"."""
    fault = error.errors()[0]
    return f"{fault['loc'][0]} {fault['msg'].removeprefix('Value error, ').removeprefix('Input ')}"


def _split(text: str) -> tuple[str, int, str]:
    """The frontmatter, the number of its first line, and the content."""
    if not (opening := _OPENING.match(text)):
        raise UnreadableRecord("it does not begin with frontmatter: a line of ---")
    rest = text[opening.end() :]
    # The first line shows the editor's line ending. In an LF file, a CR is part of the text.
    if (line_ending := opening[1]) != "\n":
        rest = rest.replace(line_ending[-2:], "\n")
    if not (closing := _CLOSING.search(rest)):
        raise UnreadableRecord("its frontmatter does not end with a line of ---")
    first_line = len(_LINE_BREAK.findall(opening[0])) + 1
    return rest[: closing.start()].replace("\r\n", "\n"), first_line, rest[closing.end() :]


def _scalar(node: Node, *path: str) -> Scalar:
    for key in path:
        if not isinstance(node, dict) or key not in node:
            raise UnreadableRecord(f"its frontmatter has no {'.'.join(path)}")
        node = node[key]
    if not isinstance(node, Scalar):
        raise UnreadableRecord(f"its {'.'.join(path)} is a list or a mapping; put it in quotes")
    return node


def _one_line(description: str) -> str:
    """A block scalar has line breaks that its author did not mean as part of the text."""
    lines = _LINE_BREAK.split(description)
    return description if len(lines) == 1 else " ".join(filter(None, map(str.strip, lines)))
