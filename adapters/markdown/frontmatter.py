"""YAML 1.2 read as text. No value is typed, no tag is run and no alias is expanded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import yaml

from coldsnap.ports.errors import UnreadableRecord
from coldsnap.ports.limits import Limits, limit_exceeded

# Ordinary text to the plugin's YAML 1.2; line breaks or forbidden to PyYAML's 1.1.
_MISREAD = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LONG_ESCAPE = re.compile(r"\\U([0-9a-fA-F]{8})")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LIBYAML_DEPTH = 1000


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
