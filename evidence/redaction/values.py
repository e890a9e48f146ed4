"""Whether what follows a secret's name is a secret, or a reference, a setting or code."""

from coldsnap.evidence.redaction.names import PASSWORDS, Secrecy, secrecy_of, word_set, words_of
from coldsnap.evidence.redaction.shapes import Pattern, is_placeholder, looks_random

_SETTINGS = word_set(
    "true false yes no on off null nil none undefined str string bytes int bool boolean number any "
    "object secretstr required optional enabled disabled unset empty missing invalid expired "
    "redacted always never passed failed short-lived long-lived read write inherit"
)
_PATH = Pattern(
    r"(?:~|\.{1,2}+|\$\w++|/[\w.-]++)/[\w./-]*+|[A-Z]:\\[\w.\\-]*+|[\w./-]+\.(?:pem|key|json)"
)
_DIGEST = Pattern(r"[0-9a-f-]++")
_IDENTIFIER = Pattern(r"[A-Za-z_.]++")
_EXPRESSION = Pattern(
    r"""(?x)
    (?: [A-Za-z_]\w*+ (?: \??\. | :: | -> ) )*+ [A-Za-z_]++ !? (?: [0-9]{2}[a-z]*+ )?
    (?: (?: \( [^)]*+ \) | \[ [^\]]*+ \] | < [A-Za-z,\ ]++ > ) (?!\w) | [(\[] (?: ["'\r\n] | \Z ) )
  | (?: self|this|os|process|env|config|cfg|settings|args|options|opts|req|request|var|secrets ) \.
  | [(\[{] (?: [\s"'({\[)}\]] | \Z | [a-z_]++ [ ,.:(] )
  | !(?: vault|secret|env|ENV|Ref|Sub|GetAtt ) \  | f["']
    """
)
# Summer(2024) and Pass(word)! read as calls, but no code has such a number or such an ending.
_BRACKETED_PASSWORD = Pattern(
    r"""(?x) [\w!@#$%]++ [(\[] (?: (?!1024|2048|4096|8192) [0-9]{4,}+ [)\]] (?![.(\[])
                          | \w++ [)\]] [!@#$%]++ \w*+ \Z )"""
)
_WORD_AND_NUMBER = Pattern(r"[A-Z][a-z]++[(\[][0-9]++[)\]]")
_SIZED = ("String", "Varchar", "Char", "Text", "Bytes", "Binary", "Column", "Field", "Random")
_SHELL_WORD = Pattern(r"[A-Za-z0-9]*+[(\[<][\w!@#%*+-]++[)\]>][\w!@#%*+.-]*+")
_ANNOTATION = Pattern(r"(?:\w++\.)*+_?[A-Z]\w*+(?: [|=] |\)|,[\r\n]|, \w++:)")
_TERM = Pattern(
    r"(?i)\A(?:(?:base|sha|aes|rsa|utf|[hre]s|ed|md|argon|oauth|pbkdf|pkcs|rfc|wpa|tls|fido)"
    r"[#-]?[0-9]++(?:id)?|[0-9]++(?=-))(?=-|\Z)"
)
WORD_WITH_DIGIT = Pattern(r"(?=[A-Za-z!@#$%]++[0-9])[A-Za-z0-9!@#$%]{6,}+(?![_=(/-])")
_SURELY_SECRET = Pattern(r"passw|secret|api.?key|\Atoken_")
_MADE_UP = word_set("my our super very top a the test dev fake dummy example")


def is_secret(name: str, value: str, secrecy: Secrecy) -> bool:
    """Judge a literal value, quoted or not."""
    if secrecy is Secrecy.POSSIBLE and not _could_be_secret(name.lower(), value):
        return False
    if is_placeholder(value) or value.lower() in _SETTINGS:
        return False
    if _PATH.fits(value) and (value[0] in "~.$" or not looks_random(value)):
        return False
    if name.lower().endswith("token"):  # A count, or a lexer's "(".
        return len(value) >= (6 if value.replace(".", "").isdigit() else 3)
    return True


def _could_be_secret(name: str, value: str) -> bool:
    if name in ("pass", "pwd", "pw", "credential", "credentials", "creds"):
        return len(value) >= 6 and any(map(str.isdigit, value)) and not value.isdigit()
    if name == "key" and (len(value) < 20 or _DIGEST.fits(value)):
        return False
    if _SURELY_SECRET.compiled.search(name) and WORD_WITH_DIGIT.fits(value):
        return not _TERM.fits(value)
    if len(value) < 8 or " " in value or ("." in value and _IDENTIFIER.fits(value)):
        return False
    return looks_random(value)


def has_marks(word: str) -> bool:
    """Whether a word holds what no word of prose does."""
    word = _TERM.compiled.sub("term", word)
    letters = word.replace("-", "").replace("_", "").replace("'", "").replace("/", "")
    return not letters.rstrip("!?").isalpha() or looks_random(word)


def names_a_secret(value: str) -> bool:
    """Whether a value is itself a name such as `db_password` or `OPENAI_API_KEY`."""
    return (
        _IDENTIFIER.fits(value)
        and secrecy_of(value) is not Secrecy.NONE
        and words_of(value)[0] not in _MADE_UP
        and not looks_random(value)
    )


def _only_looks_like_a_call(name: str, joint: str, value: str, ahead: str) -> bool:
    if joint == "=" and name.isupper() and _SHELL_WORD.fits(value):
        return not ahead.startswith((",", ")"), len(value))
    if not name.lower().endswith((*PASSWORDS, "pass", "pwd", "pw", "secret")):
        return False
    if _WORD_AND_NUMBER.fits(value) and joint != " = " and not value.startswith(_SIZED):
        return True
    return _BRACKETED_PASSWORD.compiled.match(value) is not None


def is_code(name: str, joint: str, value: str, ahead: str) -> bool:
    """Whether an unquoted value is an expression. `ahead` is the text from its start on."""
    if _EXPRESSION.compiled.match(ahead):
        return not _only_looks_like_a_call(name, joint, value, ahead)
    if joint == ": " and _ANNOTATION.compiled.match(ahead):
        return secrecy_of(value) is not Secrecy.NONE or ahead.startswith((" | ", " = "), len(value))
    if not _IDENTIFIER.fits(value) or looks_random(value):
        return False
    if joint.startswith(("']", '"]')) or name.startswith(("self.", "this.")):
        return True
    if joint != ": " and value == name.rpartition(".")[2].lstrip("_"):
        return True
    if joint == "=" and name.isupper():  # Shell, where a bare word is a string.
        return False
    listed = ahead.startswith((",", ")", "}"), len(value)) or joint[:1] in "\"'"
    spaced = joint == " = " and words_of(value)[-1:] == words_of(name)[-1:]
    return (listed or spaced or "." in value) and len(words_of(value)) > 1 and names_a_secret(value)
