"""Values that are secret because of the name they are given, in shell, JSON, YAML, code or prose.

A value is judged by its first `_PEEK` characters, and read to its end only to be replaced. So
the search can go on inside a value that was let through, and still be linear.
"""

import re
from collections.abc import Iterator

from coldsnap.evidence.redaction.languages import (
    FOREIGN_NAME,
    IS,
    OF,
    PARTICLE,
    SETTINGS,
    english_name,
)
from coldsnap.evidence.redaction.names import PASSWORDS, Secrecy, secrecy_of, word_set
from coldsnap.evidence.redaction.shapes import REDACTED, Pattern, Span, looks_random
from coldsnap.evidence.redaction.values import (
    WORD_WITH_DIGIT,
    has_marks,
    is_code,
    is_secret,
    names_a_secret,
)

ASSIGNMENT_HINTS = tuple(word_set("pass pw secret token key auth cred"))

_PEEK = 200
_SPACE = r"[ \t\xa0\u202f\u3000\u200e\u200f]"
_SIGN_OR_VERB = rf"""
    (?P<close> \\{{0,3}}+["'] \]? | [`*]{{1,2}}+ | [\u300d\u3011] )? {_SPACE}*+
    (?: :[ ]?[A-Za-z]{{3,9}}+(?:[ ]\|[ ]None)?[ ](?==[ ]) )?           # An annotation.
    (?P<sign> := | => | \?= | =(?![=~]) | :(?!:|//) | [\uff1a\uff1d] )
    (?: \*\* (?: (?=\s) | (?<=\uff1a\*\*) ) )? {_SPACE}*+
    (?(close) (?: \r?\n [ \t]*+ (?=") )? )
    (?: (?<=:[ ]) (?: &[a-z_-]{{1,40}}+ | !![a-z]{{3,6}}+ ) [ ]++ )?    # A YAML anchor or tag.
  | (?P<tag> > ) (?= [^<>\n]{{1,200}}+ </ )
  | (?P<verb> [ ] (?: is | was | (?P<copula> {IS} ) ) (?:[ ]?:)? (?: [ ]++ | (?=[\r\n]) )
      | [ ]? (?P<particle> {PARTICLE} ) [:\uff1a\u3001]? {_SPACE}*+ )
"""
_PAIR = r"""(?P<pair> ["']? ,? \s{1,80}+ ["']? value ["']? (?: : | =(?=") ) [ ]*+ )"""
_ASSIGNMENT = Pattern(
    rf"""(?x)
    (?P<name> (?<![\w.-]) (?: (?P<dashes> -- ) | (?i:(?:api|access|secret|private)\ (?=key)) )?
        [\w.-]++ )
    (?: {_PAIR} | {_SIGN_OR_VERB}
      | (?(dashes) (?P<flag> [ ]++ ) (?=[^\s-]) | (?!) )
      | (?i: (?<=password) | (?<=secret) | (?<=token) | (?<=key) )
        (?P<gap> (?: [ ]for[ ] (?:the[ ])? [\w.-]{{1,40}}+ (?: [ ]is | : ) | [ ]++ \| )? [ ]++ )
    )
    """
)
_FOREIGN_ASSIGNMENT = Pattern(
    rf"""(?x)
    (?P<name> {FOREIGN_NAME} )
    (?: [_-] (?i: db|bd|admin|root|prod|[0-9] ) )?
    (?P<owner> [ ] (?:{OF}) (?: [ ] (?u:[\w.'-]){{1,30}}+ ){{1,5}}?
      | [ ] (?u:\w){{2,20}}+ (?=:) )?
    (?: {_PAIR} | {_SIGN_OR_VERB}
      | (?(owner) (?!) | (?P<gap> (?: [ ]++ \| )? {_SPACE}++ | (?<=[\u3040-\u9fff]) ) )
    )
    """
)
_QUOTED = Pattern(
    r"""(?x) [bru]? (?:
        (?P<triple> \"\"\" | ''' ) (?P<long> (?: (?!(?P=triple)) (?s:.) )*+ )
      | (?P<slashes> \\{1,3}+ ) " (?P<escaped> (?: (?!(?P=slashes)") (?:\\\\\\.|.) )*+ )
      | " (?P<double> (?: [^"\\\n]++ | \\. )*+ )
      | ' (?P<single> (?: [^'\\\n]++ | \\. | '' )*+ )
      | ` (?P<ticked> [^`\n]*+ )
      | [“„] (?P<curly> [^“”\n]*+ )
      | [\u300c\u300e] (?P<cornered> [^\u300d\u300f\n]*+ )
      | \xab [ \xa0]?+ (?P<angled> (?: (?![ \xa0]?\xbb) . )*+ )
      | \[ \s{0,80}+ " (?P<listed> (?: [^"\\\n]++ | \\. | ",\s{0,80}+" )*+ )
    )"""
)
# A mark ends a bare value only where it reads as syntax, since passwords hold marks too.
_BARE = Pattern(
    r"""(?x)
    (?: [^\s"'`,;&\\\xa0\u060c\u0964\u0e00-\u0e7f\u2026\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]++
      | [,;&] (?! [\w.-]{1,40}+[=:] | [\s"'&] | \Z ) | ["'`] (?=\w) | \\ (?!["']) .?
    )++
    | [\uff10-\uff19\uff21-\uff3a\uff41-\uff5a] [\uff01\uff03-\uff06\uff10-\uff19\uff20-\uff5a]*+
    | [\u3040-\u9fff\uac00-\ud7af] [^\s"'`\u3000-\u303f\uff00-\uffef]*+
    """
)
_BLOCK_SCALAR = Pattern(
    r"[|>][+-]?[ \t]*+\r?\n(?P<indent>[ \t]++)(?P<body>[^\r\n]*+(?:[\r\n]++(?P=indent)[^\r\n]*+)*+)"
)
# A word that has its line to itself, perhaps listed, quoted or fenced.
_LINE_BELOW = Pattern(
    r"""(?x) (?: \r?\n [ \t]*+ ){1,3}+ (?: ```\w{0,20}+ \r?\n [ \t]*+ )? (?: [->][ ] )?
    ["'`]? (?P<body> [^\s"'`:]++ ) ["'`]? [ \t]*+ (?= [\r\n] | \Z )"""
)
_STATEMENT_OR_FILE = Pattern(r"[\w.]++[-+|]?=[^=]|[a-z_][\w.]*+\(|[\w./-]+\.[a-z]{2,4}\Z")
_REST_OF_SCALAR = Pattern(r"(?: ++[^\s#:=]++)++(?=[ \t]*+(?:[\r\n#]|\Z))")
_SCHEME = Pattern(r"(?i:bearer|basic|token|digest|negotiate|apikey|bot)(?: ++|\Z)")
_KEY_OF_A_LINE = Pattern(r"(?:\A|\n)(?P<indent>[ \t]*+(?:- )?)\Z")
_PARTS_OF_A_COMMAND = word_set("flag flags option options argument arguments prompt header scheme")
_NEXT_WORD = Pattern(r",? \w")
_MORE_WORDS = Pattern(r"[ \xa0]++(?u:[\w(])")
_DIGIT_OR_MARK = Pattern(r"(?u:\d)|[!@#$%&*+^](?!\Z)")
_AMOUNT = Pattern(r"[~<>]?[0-9.,_]++[A-Za-z]{0,6}+")
_KANA_OR_HANGUL = Pattern(r"[\u3040-\u30ff\uac00-\ud7af]")
_BLOB = Pattern(r"[\w+/-]{20,}+(?![.(]\w)")
# As people make passwords. Prose has smaller numbers, or goes on after them.
_WORDS_AND_NUMBER = Pattern(
    r"""(?x) (?P<words> (?: (?u:[^\W\d_]){2,20}+ [ ] ){1,3} | [\u3040-\u9fff\uac00-\ud7af]{1,8}+ )
    (?: [0-9]{3,12}+ [!?#$%&*]*+ | [0-9]{1,2}+ [#$&*]++ )
    (?= [ \t]*+ (?: [\r\n\u3001\u3002\uff0c] | [.,;] (?!\S) | \Z ) )"""
)
_COUNT_OF_CHARACTERS = Pattern(r"[0-9]{1,2}+[\u3400-\u9fff\uac00-\ud7af]")
_SQL_STRING = Pattern(r"'[^\s']++'")

_PROSE = word_set(
    "a an the this that these those it its is are was in at to from for of by with and or not if "
    "see use ask set get put run read keep kept must should can never always only same we you i "
    "our your please do don't what which where when how one each await new lambda "
    "expires lives comes goes needs minimum maximum"
)


def assigned_secrets(text: str) -> Iterator[Span]:
    """The span of each secret value, in order."""
    search, position = _ASSIGNMENT.compiled.search, 0
    while assignment := search(text, position):
        position = assignment.end("name")  # What looked like an annotation may be the next name.
        name = assignment["name"]
        if text.endswith("://", 0, assignment.start()):  # A URL's user, whose password is gone.
            continue
        secrecy = secrecy_of(name[-_PEEK:])
        if secrecy is not Secrecy.NONE and (span := _secret_value(assignment, secrecy)):
            yield span
            position = span[1]


def foreign_secrets(text: str) -> Iterator[Span]:
    """The same for names in other languages."""
    search, position = _FOREIGN_ASSIGNMENT.compiled.search, 0
    while assignment := search(text, position):
        position = assignment.end("name")
        name = english_name(assignment)
        if name and (span := _secret_value(assignment, secrecy_of(name))):
            yield span
            position = span[1]


def _is_password(name: str) -> bool:
    return name.lower().endswith(PASSWORDS)


def _is_foreign(assignment: re.Match[str]) -> bool:
    return "owner" in assignment.re.groupindex


def _name(assignment: re.Match[str]) -> str:
    return (
        english_name(assignment) or "" if _is_foreign(assignment) else assignment["name"][-_PEEK:]
    )


def _secret_value(assignment: re.Match[str], secrecy: Secrecy) -> Span | None:
    text, start, name = assignment.string, assignment.end(), _name(assignment)
    if assignment["tag"]:
        end = text.index("<", start)
        return (start, end) if is_secret(name, text[start:end].strip(), secrecy) else None
    gap = assignment["gap"] is not None
    if (
        (assignment["verb"] or gap)
        and secrecy is not Secrecy.CERTAIN
        and not _is_foreign(assignment)
    ):
        return None
    if gap and not _follows_without_a_sign(name, text[start : start + _PEEK]):
        return None
    if quoted := _QUOTED.compiled.match(text, start, start + _PEEK):
        return _quoted_secret(assignment, quoted, secrecy)
    if secrecy is Secrecy.CERTAIN and (block := _BLOCK_SCALAR.compiled.match(text, start)):
        return block.span("body")
    if below := _LINE_BELOW.compiled.match(text, start):
        value = below["body"][:_PEEK]
        meant = _belongs_to_the_line_above(assignment, value)
        return below.span("body") if meant and is_secret(name, value, secrecy) else None
    if assignment["sign"] and _is_password(name):
        if _COUNT_OF_CHARACTERS.compiled.match(text, start):
            return None
        if (phrase := _WORDS_AND_NUMBER.compiled.match(text, start)) and _is_a_name(
            phrase["words"]
        ):
            return phrase.span()
    return _bare_secret(assignment, secrecy)


def _belongs_to_the_line_above(assignment: re.Match[str], value: str) -> bool:
    name = _name(assignment)
    if not has_marks(value) or is_code(name, ": ", value, value):
        return False
    indented = assignment.string.startswith(("\n ", "\n\t", "\r\n ", "\r\n\t"), assignment.end())
    if indented and _key_of_a_line(assignment):
        return True
    # Unlike in YAML, the next line may be about something else, so the value has to stand out.
    announced = assignment["sign"] in (":", "\uff1a") or bool(assignment["verb"])
    other = len(value) < 6 or _STATEMENT_OR_FILE.compiled.match(value)
    return announced and not other and _stands_out(name, value)


def _is_a_name(words: str) -> bool:
    """Capitalized, or in a script without capitals: not `changed 2024`, and not `RFC 2898`."""
    return words.istitle() or words.lower() == words.upper()


def _follows_without_a_sign(name: str, ahead: str) -> bool:
    """As in .netrc, SQL or a Dockerfile. It is mostly prose, so the value has to stand out."""
    if not _is_password(name):
        blob = _BLOB.compiled.match(ahead)
        return blob is not None and looks_random(blob[0])
    if name.isupper() and _SQL_STRING.compiled.match(ahead):
        return True
    return WORD_WITH_DIGIT.compiled.match(ahead.lstrip("\"'`")) is not None


def _after_scheme(name: str, text: str, start: int, end: int) -> int:
    scheme = _SCHEME.compiled.match(text, start, end)
    return scheme.end() if scheme and ("auth" in name.lower() or scheme[0] == "Bearer ") else start


def _quoted_secret(
    assignment: re.Match[str], quoted: re.Match[str], secrecy: Secrecy
) -> Span | None:
    text, name = assignment.string, _name(assignment)
    start, end = quoted.span(quoted.lastgroup or 0)
    start = _after_scheme(name, text, start, end)
    value = text[start:end]
    # In input("Password: ") and `TOKEN=` the quote closes a string and opens none.
    if value[:1] in (" ", ")", ",", ".") and not assignment["close"]:
        before = text[max(0, assignment.start() - _PEEK) : assignment.start()].rpartition("\n")[2]
        if quoted["ticked"] or before.count(text[start - 1]) % 2:
            return None
    if quoted["ticked"] and _is_inline_code(assignment, value):
        return None
    if not is_secret(name, value, secrecy):
        return None
    if _is_foreign(assignment) and _is_quoted_foreign_word(assignment, value):
        return None
    joined = assignment["copula"] or (assignment["particle"] and not _is_password(name))
    if joined and not _is_foreign(assignment) and not _stands_out(name, value):
        return None
    whole = _QUOTED.compiled.match(text, quoted.start()) or quoted
    return start, max(end, whole.end(whole.lastgroup or 0))


def _is_inline_code(assignment: re.Match[str], value: str) -> bool:
    if assignment["verb"] and not has_marks(value):
        return True
    return ("_" in value and names_a_secret(value)) or is_code("", ":", value, value)


def _bare_secret(assignment: re.Match[str], secrecy: Secrecy) -> Span | None:
    text, name = assignment.string, _name(assignment)
    start = _after_scheme(name, text, assignment.end(), assignment.end() + _PEEK)
    bare = _BARE.compiled.match(text, start, start + _PEEK)
    if bare is None:
        return None
    value = _without_closers(bare[0])
    end = start + len(value)
    # So long a word is data under any secret's name, and judging it piecemeal would be slow.
    unbroken = len(bare[0]) > _PEEK - 4 and bool(value)
    if not (unbroken or is_secret(name, value, secrecy)) or _is_prose(assignment, value, end):
        return None
    joint = text[assignment.end("name") : assignment.end()]
    if is_code(name, joint, value, text[start : start + _PEEK]):
        return None
    if whole := _BARE.compiled.match(text, start):
        end = max(end, start + len(_without_closers(whole[0])))
    # A plain YAML scalar runs on to the end of its line.
    line = _key_of_a_line(assignment)
    runs_on = (
        line
        and not _is_foreign(assignment)
        and (line["indent"] or value.isalpha())
        and secrecy is Secrecy.CERTAIN
    )
    if runs_on and (rest := _REST_OF_SCALAR.compiled.match(text, end)):
        return start, rest.end()
    return start, end


def _without_closers(value: str) -> str:
    """Drop the end of the sentence or bracket that the value stands in."""
    closers = "".join(close for open_, close in ("()", "[]", "{}", "<>") if open_ not in value)
    kept = value.rstrip(".,:" + closers)
    return REDACTED if kept.startswith(REDACTED) and not kept[len(REDACTED) :].strip("]") else kept


def _key_of_a_line(assignment: re.Match[str]) -> re.Match[str] | None:
    if assignment["sign"] != ":" or assignment["name"].istitle():
        return None
    start = assignment.start()
    return _KEY_OF_A_LINE.compiled.search(assignment.string[max(0, start - 80) : start])


def _is_prose(assignment: re.Match[str], value: str, end: int) -> bool:
    sign, name = assignment["sign"], _name(assignment)
    if sign != "=" and _KANA_OR_HANGUL.compiled.match(value):
        return True
    if sign is None and not assignment["pair"]:  # "token is", "--token"
        if name.startswith("--") and assignment["flag"] and _is_password(name):
            return value.lower() in _PROSE or value in _PARTS_OF_A_COMMAND
        if (assignment["copula"] or assignment["particle"]) and not _stands_out(name, value):
            return True
        return len(value) < 6 or not value.isascii() or not has_marks(value)
    if sign == "=" and assignment.string[assignment.end() - 1] == "=":
        return False
    if sign in (":", "\uff1a") and "\u3040" <= value[0] < "\uff00":
        return True
    foreign = _is_foreign(assignment) or "\xa0" in assignment[0]
    if foreign and sign != "=" and _is_foreign_word(assignment, value, end):
        return True
    after_scheme = end - len(value) > assignment.end()
    if after_scheme and value in _PARTS_OF_A_COMMAND:
        return True
    if has_marks(value) or not _NEXT_WORD.compiled.match(assignment.string, end):
        return False
    if value.lower() in _PROSE or value.endswith(("ed", "ing", "ly")):
        return True
    ordinary_word = name.lower() in ("token", "secret", "authorization") and len(value) <= 10
    return ordinary_word and not after_scheme and not _key_of_a_line(assignment)


def _stands_out(name: str, value: str) -> bool:
    """Without a list of a language's words, only a digit or a mark tells a secret from them."""
    if value.lower() == "1password" or not has_marks(value):
        return False
    if not _is_password(name) and (len(value) < 6 or _AMOUNT.fits(value)):
        return False
    return bool(_DIGIT_OR_MARK.compiled.search(value)) or looks_random(value)


def _is_foreign_word(assignment: re.Match[str], value: str, end: int) -> bool:
    """A plain word is a password only if it stands alone, right after the name."""
    name = _name(assignment)
    goes_on = _MORE_WORDS.compiled.match(assignment.string, end) is not None
    if _stands_out(name, value):
        return (goes_on or bool(assignment["owner"])) and len(value) < 6  # "8 Zeichen"
    return (
        goes_on or bool(assignment["owner"]) or not _is_password(name) or value.lower() in SETTINGS
    )


def _is_quoted_foreign_word(assignment: re.Match[str], value: str) -> bool:
    name = _name(assignment)
    doubtful = assignment["owner"] or (name != "password" and not value.isascii())
    return value.lower() in SETTINGS or (bool(doubtful) and not _stands_out(name, value))
