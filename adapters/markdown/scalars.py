"""Text as a YAML value, quoted and folded as the dsh-memory plugin does it.

The plugin's crash recovery writes each record again and expects the same bytes.
"""

import json
import re

_NULL_BOOLEAN_OR_NUMBER = re.compile(
    r"~|[Nn]ull|NULL|[Tt]rue|TRUE|[Ff]alse|FALSE|0o[0-7]+|0x[0-9a-fA-F]+|\.(?:nan|NaN|NAN)"
    r"|[-+]?(?:\.(?:inf|Inf|INF)|(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
)
_SYNTAX = re.compile(r"""\A[ \t,\[\]{}#&*!>'"%@`|]|\A[-?](?:[ \t]|\Z)|:[ \t]|[ \t]#|[ \t:]\Z""")
# Controls, and what some YAML readers take for a line break or refuse. Escaped, all agree.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_SHORT_ESCAPES = {"0000": r"\0", "0007": r"\a", "000b": r"\v", "001b": r"\e"}
_ESCAPE = re.compile(r"\\(?:u(00..)|.)")

_LONGEST_UNFOLDED = 79
_FIRST_LINE = 67


def double_quoted(text: str) -> str:
    """One line that means `text` wherever a value may stand."""
    escaped = _ESCAPE.sub(_shorten, json.dumps(text, ensure_ascii=False))
    return _UNPRINTABLE.sub(lambda char: f"\\u{ord(char[0]):04x}", escaped)


def _shorten(escape: re.Match[str]) -> str:
    if not (code := escape[1]):
        return escape[0]
    return _SHORT_ESCAPES.get(code, f"\\x{code[2:]}")


def quoted_if_needed(text: str) -> str:
    """`text`, which has no line break, as the value of a key in a block mapping."""
    if _UNPRINTABLE.search(text):
        return double_quoted(text)
    if not _SYNTAX.search(text) and not _NULL_BOOLEAN_OR_NUMBER.fullmatch(text):
        return text
    return f"'{text}'" if '"' in text and "'" not in text else double_quoted(text)


def folded(value: str) -> str:
    """Break the description's value at lone spaces, which a reader turns back into spaces.

    Unlike the plugin, this never cuts a long word in double quotes: that can split an emoji.
    """
    if _utf16_length(value) <= _LONGEST_UNFOLDED:
        return value
    first, *words = re.split(r"(?<![ \t]) (?![ \t])", value)
    pieces, position, limit = [first], _utf16_length(first), _FIRST_LINE
    for word in words:
        end = position + 1 + _utf16_length(word)
        if end > limit:
            pieces.append("\n  ")
            limit = position + _LONGEST_UNFOLDED
        else:
            pieces.append(" ")
        pieces.append(word)
        position = end
    return "".join(pieces)


def _utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
