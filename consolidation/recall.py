"""Memory as text for an agent's prompt."""

import re
from collections.abc import Iterable

from coldsnap.ports.memory import MemoryRecord

DEFAULT_MAX_BYTES = 16 * 1024
MIN_BYTES = 512

_HEADING = (
    "# Project memory\n\n"
    "Notes from earlier conversations in this project. They may be out of date: "
    "what the user says now, and what the code shows, come first.\n"
)
_PRIORITY = {"feedback": 0, "project": 1, "reference": 2}
# Terminal controls, and the invisible marks that reorder or hide text from a reader.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")


def visible(text: str) -> str:
    """The text with each control character but LF and tab written as an escape."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def render_memory(records: Iterable[MemoryRecord], *, max_bytes: int = DEFAULT_MAX_BYTES) -> str:
    """Markdown of at most `max_bytes` in UTF-8, or "" if there are no records.

    Feedback comes first, then project facts, then references. No record is cut: those that do
    not fit are counted in a last line, and named there as far as room allows.
    """
    if max_bytes < MIN_BYTES:
        raise ValueError(f"max_bytes must be {MIN_BYTES} or more, not {max_bytes!r}")
    sections = {
        record.name: visible(
            f"\n## {record.name} ({record.type})\n\n{record.description}\n\n{record.content}"
        )
        for record in sorted(records, key=lambda record: (_PRIORITY[record.type], record.name))
    }
    if not sections:
        return ""
    if _size(whole := _HEADING + "".join(sections.values())) <= max_bytes:
        return whole

    kept, left_out = [_HEADING], []
    for_notice = max(128, max_bytes // 16)
    room = max_bytes - _size(_HEADING)
    for name, section in sections.items():
        if _size(section) <= room - for_notice:
            kept.append(section)
            room -= _size(section)
        else:
            left_out.append(name)
    notice = f"\n{len(left_out)} more left out for lack of room"
    for position, name in enumerate(left_out):
        mention = f"{', ' if position else ': '}{name}"
        if len(notice) + len(mention) + len(", ...\n") > room:
            notice += ", ..." if position else ""
            break
        notice += mention
    return "".join([*kept, notice, "\n"])


def _size(text: str) -> int:
    return len(text.encode())
