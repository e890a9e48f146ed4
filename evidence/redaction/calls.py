"""String literals that code hands to a function as a secret."""

import re

from coldsnap.evidence.redaction.names import Secrecy, secrecy_of, word_set, words_of
from coldsnap.evidence.redaction.shapes import Shape, Span
from coldsnap.evidence.redaction.values import is_secret, names_a_secret

_LITERAL = (
    r"""[bru@]?(?P<quote>\\?["'`])(?P<body>(?:(?!(?P=quote))(?:\\.|[^\\\n])){1,500}+)"""
    r"(?:(?P=quote)|\Z)"
)
_OPEN = r"\(\s{0,80}+"
_NEXT = r",\s{0,80}+"
# getSecret("name") and askPassword("Prompt") are given no secret.
_TAKES_ONE = word_set("set with use change update check verify validate hash encode encrypt")


def _literal(match: re.Match[str], name: str) -> Span | None:
    value = match["body"]
    a_name = names_a_secret(value) and len(words_of(value)) > 1
    secret = not a_name and "${" not in value and is_secret(name, value, Secrecy.CERTAIN)
    return match.span("body") if secret else None


def _if_setter(match: re.Match[str]) -> Span | None:
    name = match["name"]
    if secrecy_of(name) is not Secrecy.CERTAIN:
        return None
    words = words_of(name)
    # A builder's method. Parsers have .token("if"), and prompts .password("Your password").
    builds = (
        match.string.endswith(".", 0, match.start())
        and words[0] in ("password", "api", "client", "secret", "access", "auth", "bearer")
        and " " not in match["body"]
    )
    return _literal(match, name) if builds or words[0] in _TAKES_ONE else None


def _if_named(match: re.Match[str]) -> Span | None:
    named = secrecy_of(match["name"]) is Secrecy.CERTAIN and " " not in match["body"]
    return _literal(match, match["name"]) if named else None


CALLS = (
    Shape(  # setPassword("...")
        "pass pw secret token key",
        rf"(?<!\w)(?P<name>\w{{5,60}}+){_OPEN}{_LITERAL}",
        _if_setter,
    ),
    Shape(  # setProperty("password", "...")
        "pass secret token key",
        rf"\b(?:[Ss]et|[Pp]ut|Add|header)\w{{0,20}}+{_OPEN}"
        rf"""\\?["'](?P<name>[\w.-]{{3,60}}+)\\?["']{_NEXT}{_LITERAL}""",
        _if_named,
    ),
    Shape(  # login("ann", "...")
        "login auth credential",
        r"(?:\blogin|[Bb]asic_?[Aa]uth|DigestAuth|\bauth ?= ?|PasswordAuthentication"
        rf"""|(?:Network|Password|Plain)Credentials?){_OPEN}[^\s,()]{{1,100}}+{_NEXT}{_LITERAL}""",
        lambda match: _literal(match, "password"),
    ),
)
