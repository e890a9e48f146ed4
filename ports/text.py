"""Rules for text that several layers share."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot carry, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def end_with_one_newline(text: str) -> str:
    """Drop trailing line breaks and add one LF. Inner CRs stay."""
    return text.rstrip("\r\n") + "\n"


def length_prefix(data: bytes) -> bytes:
    """The 4-byte big-endian length that keeps hashed fields from running together."""
    return len(data).to_bytes(4, "big")
