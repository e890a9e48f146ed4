"""Records from what people write: a note, or a page of free Markdown. No I/O."""

import re
import unicodedata
from collections.abc import Container
from itertools import count

from pydantic import ValidationError

from coldsnap.journal.marks import digest
from coldsnap.ports.memory import MemoryRecord, is_record_name

_LONGEST_DESCRIPTION = 120
_READ_FOR_A_NAME = 16_384
_SECTION = re.compile(r"^(?=## )", re.MULTILINE)
_HEADING = re.compile(r"^#{1,6} .*$", re.MULTILINE)


def checked_record(**fields: str) -> MemoryRecord:
    """Raises a ValueError of one line."""
    try:
        return MemoryRecord.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[-1]
        why = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise ValueError(f"a record's {fault['loc'][0]} {why}") from None


def name_for(text: str, taken: Container[str]) -> str:
    """From its first words, or from a digest if none is in Latin letters."""
    from coldsnap.evidence.redaction import redact  # Only who names a record pays for its patterns.

    # A name is never redacted, wherever it goes.
    text = redact(text[:_READ_FOR_A_NAME]).replace("[REDACTED]", " ")
    plain = unicodedata.normalize("NFKD", text[:500]).encode("ascii", "ignore").decode()
    stem = "-".join(re.findall("[a-z0-9]+", plain.lower())[:5])[:48].rstrip("-")
    if not is_record_name(stem):
        stem = f"note-{digest(text)[:6]}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def description_for(text: str) -> str:
    line = next(iter(text.strip().splitlines()), "").strip()
    return line if len(line) <= _LONGEST_DESCRIPTION else f"{line[: _LONGEST_DESCRIPTION - 3]}..."


def sections_of(page: str, taken: set[str]) -> list[MemoryRecord]:
    """One record for each `##` section that has more than headings."""
    records: list[MemoryRecord] = []
    for section in _SECTION.split(re.sub("\r\n?", "\n", page)):
        if _HEADING.sub("", section).strip():
            heading = _HEADING.match(section)
            title = description_for(heading[0].lstrip("#") if heading else "") or "Notes"
            name = name_for(f"global {title}", taken | {record.name for record in records})
            content = section[heading.end() if heading else 0 :].strip("\n")
            records.append(
                MemoryRecord(name=name, description=title, type="feedback", content=content)
            )
    return records
