"""What the name of a setting says about its value."""

from enum import Enum, auto
from functools import lru_cache

from coldsnap.evidence.redaction.shapes import Pattern


class Secrecy(Enum):
    NONE = auto()
    POSSIBLE = auto()  # Only a value that looks random is taken for a secret.
    CERTAIN = auto()


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = Pattern(r"[A-Z]?[a-z]++|[A-Z]+(?![a-z])|[^\x00-\x7f]++")
PASSWORDS = ("password", "passwords", "passwd", "passphrase", "passcode")
_SECRETS = (*PASSWORDS, "secret", "token", "authorization")
_KINDS_OF_KEY = word_set(
    "api access secret private signing encryption master license client account auth app "
    "ssh service subscription admin deploy shared consumer hmac jwt aes role"
)
_LOGINS = word_set("db smtp mail admin user root redis mysql pg ftp proxy")
_SHORT_FORMS = word_set("pass pwd pw auth credential credentials creds")
# DB_PASSWORD_PROD and SECRET_KEY_BASE are still the thing itself.
_VARIANTS = word_set(
    "prod production staging stage dev test live local ci old new backup admin root db ro rw "
    "value base b data v"
)
# password_file and token_url are about it.
_ATTRIBUTES = word_set(
    "file path dir url uri endpoint name id ids arn ref env var type kind limit count length size "
    "ttl timeout expiry at hash digest sha fingerprint checksum header field prefix format policy "
    "algorithm method mode version pattern regex class provider encoding model"
)
_OTHER_TOKENS = word_set(
    "max min num per first last next prev current page continuation cancel cancellation stop start "
    "end eos bos pad unk sep cls mask design"
)
_OTHER_KEYS = word_set(
    "cache sort primary foreign partition public pub idempotency object row hash group lookup "
    "unique workspace host routing project issue commit"
)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.compiled.findall(name)]


@lru_cache(maxsize=1024)
def secrecy_of(name: str) -> Secrecy:
    """Judge `DB_PASSWORD`, `apiKey`, `--auth-token` or `spring.datasource.password`."""
    words = words_of(name)
    while len(words) > 1 and words[-1] in _VARIANTS:
        words.pop()
    if not words or words[-1] in _ATTRIBUTES:
        return Secrecy.NONE
    last, qualifier = words[-1], words[-2] if len(words) > 1 else ""
    if last == "key" and qualifier in _OTHER_KEYS:
        return Secrecy.NONE
    if last in ("token", "pass") and qualifier in _OTHER_TOKENS:
        return Secrecy.POSSIBLE
    if last.endswith(_SECRETS):
        return Secrecy.CERTAIN
    stem, found, plural = last.rpartition("key")
    if found and plural in ("", "s") and (stem or qualifier) in _KINDS_OF_KEY:
        return Secrecy.CERTAIN
    if last in ("pass", "pwd", "pw") and qualifier and (name.isupper() or qualifier in _LOGINS):
        return Secrecy.CERTAIN
    if last.endswith(("pass", "pwd")) and last.removesuffix("pass").removesuffix("pwd") in _LOGINS:
        return Secrecy.CERTAIN
    if last in ("key", "secrets") or last in _SHORT_FORMS:
        return Secrecy.POSSIBLE
    named = any(word.endswith((*_SECRETS, "apikey")) for word in words)
    return Secrecy.POSSIBLE if named or "api key" in " ".join(words) else Secrecy.NONE
