"""From a record file's bytes to a MemoryRecord, as its author meant it."""

import codecs
import json
import re
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from coldsnap.adapters.markdown.frontmatter import Node, Scalar, parse_yaml
from coldsnap.ports.errors import UnreadableRecord
from coldsnap.ports.limits import Limits
from coldsnap.ports.memory import MemoryRecord

_OPENING = re.compile(r"[\ufeff \t\r\n]*---[ \t]*(\r*\n|\r)")
_CLOSING = re.compile(r"^---[ \t]*\r?(?:\n|\Z)(?:\r?\n)?", re.MULTILINE)
_LINE_BREAK = re.compile(r"\r\n?|\n")
_DESCRIPTION = re.compile(r"^(description:[ \t]+)([^\s#].*(?:\n[ \t]+\S.*)*)", re.MULTILINE)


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
