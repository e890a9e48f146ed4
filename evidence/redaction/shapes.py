"""Credentials that their own shape gives away.

Every pattern must stay linear: a repeat is possessive or bounded, and a run that a failed match
scanned is not scanned again from inside. So a pattern takes a whole candidate, and a function
then judges it.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

REDACTED = "[REDACTED]"

Span = tuple[int, int]
Finder = Callable[[str], Iterator[Span]]
Judge = Callable[[re.Match[str]], Span | None]


class Pattern:
    """A regular expression that is compiled when first used, as `coldsnap list` needs few."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def compiled(self) -> re.Pattern[str]:
        return re.compile(self._source, re.ASCII)

    def fits(self, text: str) -> bool:
        return self.compiled.fullmatch(text) is not None


_ALPHANUMERICS = Pattern(r"[A-Za-z0-9]{6,}+")
_WORDS = Pattern(r"(?:[A-Z]{2,}+|[a-z]{2,}+|[A-Z][a-z]++)(?:[A-Z][a-z]{2,}+)*+[0-9]{0,4}+|[0-9]++")
_PLACEHOLDER = Pattern(
    r"""(?x) \[REDACTED\] | [*.…•_\ -]*+ | (?i: your[_\ -][a-z_\ -]++ ) | < [A-Za-z_\ .-]*+ >?
    | \$ (?: [A-Z_][A-Z0-9_]*+ | [0-9] | env:\w++ | [a-z_]{0,40} (?:pass|token|secret|key) \w*+ )
    | (?: \$[{(] | \{\{ ) .* | [#%]? \{ [A-Za-z_.]*+ (?:![rs])? \} | %\w++% | % (?:\(\w++\))? s
    """
)


def looks_random(text: str) -> bool:
    """Whether some run of letters and digits reads as neither words nor a number."""
    return any(
        not _WORDS.fits(run) or (len(run) >= 16 and not run.isalpha()) or _one_long_word(run)
        for run in _ALPHANUMERICS.compiled.findall(text)
    )


def _one_long_word(run: str) -> bool:
    return len(run) >= 16 and (run.islower() or run.isupper()) and not run.endswith(("ion", "ies"))


def is_placeholder(value: str) -> bool:
    """Whether a value only stands for a secret: `$TOKEN`, `{{ key }}`, `<password>`, `***`."""
    return _PLACEHOLDER.fits(value)


def _is_cut_off(match: re.Match[str]) -> bool:
    return match.string[match.end() : match.end() + 4] in ("", "…", "...")


def _always(match: re.Match[str]) -> Span | None:
    return match.span()


def _unless_placeholder(match: re.Match[str]) -> Span | None:
    return None if is_placeholder(match["body"]) else match.span("body")


def _unless_a_name(match: re.Match[str]) -> Span | None:
    """After a prefix that only tokens have, all but something like `ghp_token` is one."""
    body = match["body"]
    plain = body.islower() and not any(map(str.isdigit, body)) and not looks_random(body)
    return None if plain else match.span()


def _if_random(match: re.Match[str]) -> Span | None:
    """After a prefix that names have too, as `hf_hub_download` does, the rest must be random."""
    body = match["body"]
    long_enough = len(body) >= 16 or _is_cut_off(match)
    return match.span() if long_enough and looks_random(body) else None


def _if_generic_key(match: re.Match[str]) -> Span | None:
    body = match["body"]
    numbered = len(body) >= 8 and body.isalnum() and body[-4:].isdigit() and not body.isdigit()
    return match.span() if numbered or looks_random(body) else None


def _if_sk_key(match: re.Match[str]) -> Span | None:
    body = match["body"]
    kind, hyphen, _ = body.partition("-")
    if kind in ("ssh", "ecdsa"):  # OpenSSH key types.
        return None
    if hyphen and kind in ("ant", "proj", "svcacct", "admin", "or", "live", "test"):
        return match.span()
    if len(body) < 8 and not _is_cut_off(match):
        return None
    words = body.replace("-", "").isalpha() and body.islower() and (hyphen or len(body) < 8)
    return None if words and not looks_random(body) else match.span()


def _if_jwt(match: re.Match[str]) -> Span | None:
    # The prefixes are {"alg", {"typ" and {"kid": a token cut off in its first part.
    token = match[0]
    return match.span() if "." in token or token[:7] in ("eyJhbGc", "eyJ0eXA", "eyJraWQ") else None


_PLAIN_WORDS = Pattern(r"[A-Za-z]++(?:[_/-][A-Za-z]++)?")
_SAID_OF_BEARER = Pattern(r"[A-Za-z]{1,9}|.*(?:ions?|als|ed|ing|ly|ments?|style|access.tokens?)")


def _if_bearer_value(match: re.Match[str]) -> Span | None:
    body = match["body"]
    if is_placeholder(body) or len(body) < 6:
        return None
    prose = _PLAIN_WORDS.fits(body) and (match[0][0] == "b" or _SAID_OF_BEARER.fits(body))
    return None if prose and not looks_random(body) else match.span("body")


_PORT = Pattern(r"(?:[0-9]{1,5}+|(?i:port))(?:[^\w@!$%^&*+=~-]|\Z)")


def _url_password(match: re.Match[str]) -> Span | None:
    rest, start = match["body"], match.start("body")
    # People paste passwords that hold a raw @ or /, so the host begins after the last @ that
    # comes before the path.
    first = rest.find("@")
    path = rest.find("/", max(first, 0))
    if _PORT.compiled.match(rest) and (first < 0 or rest.lstrip("0123456789")[:1] in "/?#,"):
        return None
    if first >= 0:
        length = rest.rfind("@", 0, len(rest) if path < 0 else path)
    elif path < 0 and _is_cut_off(match):
        length = len(rest)
    else:
        return None
    return None if is_placeholder(rest[:length].rstrip(".")) else (start, start + length)


def _url_token(match: re.Match[str]) -> Span | None:
    return match.span("body") if looks_random(match["body"]) else None


class Shape:
    """One kind of credential. Wherever it occurs, the lower-cased text holds one of `hints`."""

    def __init__(self, hints: str, pattern: str, judge: Judge = _always) -> None:
        self.hints = tuple(hints.split())
        self._pattern = Pattern(pattern)
        self._judge = judge

    def find(self, text: str) -> Iterator[Span]:
        return filter(None, map(self._judge, self._pattern.compiled.finditer(text)))


# Not inside a word, though it may follow an escape such as \n or %20.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"


def _prefixed(prefixes: str, judge: Judge, body: str = r"[\w-]{4,}+") -> Shape:
    choice = "|".join(map(re.escape, prefixes.split()))
    return Shape(prefixes.lower(), rf"(?=(?:{choice})){_START}(?:{choice})(?P<body>{body})", judge)


def _password_option(commands: str, option: str, *, verb: str = "", reach: int = 200) -> Shape:
    """The value of an `option` within `reach` characters after one of the commands."""
    command = commands.replace(" ", "|")
    return Shape(
        commands,
        rf"\b(?:{command})\w{{0,5}}+ {verb}(?:(?!{command})[^\n|;&]){{0,{reach}}}?(?<= )"
        rf"{option}[\"']?(?P<body>[^\s\"'`]++)",
        _unless_placeholder,
    )


_KEY_LABEL = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_KEY_GAP = r"(?:[\s>]|\\[nr])*+"
_PRIVATE_KEY = (
    rf"-{{4,5}} ?BEGIN {_KEY_LABEL}(?:(?:[^-]++|-(?!-{{3,4}} ?(?:BEGIN|END) ))*+"
    rf"-{{4,5}} ?END {_KEY_LABEL}"
    # Without its last line, the block is whatever still reads as one.
    rf"|(?:{_KEY_GAP}(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*+"
    r"|[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]++(?=[\r\n\\…]|\.\.\.|\Z)))*+)"
)
_DOTTED = r"[\w-]{4,}+(?:\.[\w-]++)*+"

SHAPES = (
    Shape("----", _PRIVATE_KEY),
    _prefixed(
        "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- glptt- "
        "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp-1- "
        "sk_live_ sk_test_ rk_live_ rk_test_ whsec_ shpat_ shpss_ sq0atp- sq0csp- "
        "GOCSPX- AIza pypi-Ag dckr_pat_ dop_v1_ lin_api_ AGE-SECRET-KEY-",
        _unless_a_name,
    ),
    _prefixed(
        "hf_ npm_ gsk_ r8_ ntn_ sbp_ glsa_ xai- pplx- nvapi- tvly- ATATT sk_ csk- pcsk_ lsv2_ "
        "figd_ sntrys_ sntryu_ sb_secret_ rubygems_ tskey- PMAK- dp.pt. dp.st. 1//0",
        _if_random,
    ),
    _prefixed("SG. ya29. hvs.", _if_random, _DOTTED),
    _prefixed("dapi", _always, r"[0-9a-f]{32}(?!\w)"),
    Shape(  # An AWS secret has no prefix, but often follows its id.
        "akia asia",
        r"A[KS]IA[A-Z0-9]{16}[\s,:/|]{1,4}+(?P<body>[A-Za-z0-9+/]{40})(?![\w+/])",
        _unless_placeholder,
    ),
    _prefixed("AKIA", _always, r"[A-Z0-9]{4,}+"),
    _prefixed("ASIA", _if_random, r"[A-Z0-9]{6,}+"),
    _prefixed("LTAI AKID", _if_random, r"[A-Za-z0-9]{8,}+"),
    _prefixed("sk-", _if_sk_key),
    Shape(
        "key- token-",
        rf"(?=key-|token-){_START}(?:(?<![_-])|(?<=api-))(?:key|token)-(?P<body>[\w-]{{8,}}+)",
        _if_generic_key,
    ),
    _prefixed("eyJ", _if_jwt, _DOTTED),
    Shape(
        "hooks.slack.com /api/webhooks/",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<body>[\w/-]++)",
        _unless_placeholder,
    ),
    Shape(":aa", rf"(?:{_START}|(?<=/bot))[0-9]{{8,10}}+:AA[\w-]{{30,}}+"),  # Telegram.
    Shape(
        "bearer",
        rf"{_START}(?i:bearer)[ \t]++(?P<body>[\w~+/-]++(?:\.[\w~+/-]++)*+=*+)",
        _if_bearer_value,
    ),
    Shape(
        "://",
        r"://(?<!docker://)(?<!file://)[^\s:/?#\[\"'<>]*+:(?P<body>(?:[^\s:\"<>`]++|:(?!//))++)",
        _url_password,
    ),
    Shape("://", r"://(?P<body>[\w-]{20,}+)@", _url_token),
    Shape(
        "sig= signature=",
        r"[?&](?:sig|(?:X-Amz-|X-Goog-)?Signature)=(?P<body>[\w%+/=-]{16,}+)",
        _unless_placeholder,
    ),
    Shape(
        "cookie:",
        r"(?i:cookie): *+(?P<body>[\w.-]++=[^\s;\"'`]++(?:; ?[\w.-]++=[^\s;\"'`]++)*+)",
        _unless_placeholder,
    ),
    Shape(
        "curl",
        r"\bcurl (?:(?!curl )[^\n]){0,200}?(?<= )(?:-u|--user)[ =]?[\"']?[^\s:]{0,100}+:"
        r"(?P<body>[^\s\"'`]++)",
        _unless_placeholder,
    ),
    _password_option("mysql mariadb", "-p"),
    _password_option("sshpass", "-p ?", reach=0),
    _password_option("redis-cli", "-a "),
    _password_option("docker podman", "-p ", verb="login "),
    Shape("identified", r"(?i:identified by) '(?P<body>[^'\n]++)'", _unless_placeholder),
    Shape(  # As in define("DB_PASSWORD", "...") and a default for getenv.
        "password secret token api_key",
        r"\([\"'][A-Z0-9_]{0,60}(?:PASSWORD|SECRET|TOKEN|(?:API|SECRET)_KEY)[\"'], ?"
        r"[\"'](?![A-Z_]++[\"'])(?P<body>[^\s\"']++)[\"']\)",
        _unless_placeholder,
    ),
)
