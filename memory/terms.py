"""Text to the terms that search compares, for any script and for identifiers."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

from snowballstemmer import stemmer  # type: ignore[import-untyped]

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
_HANGUL = "\uac00-\ud7a3"
# These put no space between words, or none before a word's particles.
_UNSPACED = f"{_HAN}{_HANGUL}\u3040-\u30ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_RUN = re.compile(f"([{_UNSPACED}]+)")
_MEANINGFUL_ALONE = re.compile(f"[{_HAN}{_HANGUL}]")
_WORD = re.compile(r"[^ .+#-]+(?:[.-][^ .+#-]+)*(?:(?:\+\+|#)(?![^ .]))?")
_HUMP = re.compile(r"_|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STEMMERS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
# Unicode does not take these apart, but people type them so.
_PLAIN = {"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"}


class _Folding(dict[int, str]):
    """For `str.translate`: accents go, and what cannot be in a word becomes a space."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        base = unicodedata.normalize("NFD", character)[0]
        category = unicodedata.category(character)
        if "\u0300" <= character <= "\u036f" or "\ufe00" <= character <= "\ufe0f":
            folded = ""
        elif category[0] not in "LMN" and character not in "_.+#-":
            folded = " "
        else:  # After Latin and Greek, a mark makes another letter.
            folded = _PLAIN.get(base.lower(), base) if base < "\u0400" else character
        self[code] = folded
        return folded


_FOLDING = _Folding()


def terms(text: str) -> list[str]:
    """Stems of words, an identifier whole and in parts, and pairs of unspaced characters."""
    folded = unicodedata.normalize("NFKC", text).translate(_FOLDING)
    found: list[str] = []
    for position, piece in enumerate(_RUN.split(folded)):
        if position % 2:
            found += _pairs(piece)
        else:
            for word in _WORD.findall(piece):
                found += _of_word(word)
    return found


def is_inside_a_word(text: str, position: int) -> bool:
    """A script without spaces does not show where its words end, so there it never is."""
    around = text[max(position - 1, 0) : position + 1]
    return len(around) == 2 and around.isalnum() and not _RUN.search(around)


def _pairs(run: str) -> list[str]:
    letters: list[str] = []
    for character in run:
        if letters and unicodedata.category(character)[0] == "M":
            letters[-1] += character
        else:
            letters.append(character)
    pairs = [first + second for first, second in pairwise(letters)]
    return pairs + _MEANINGFUL_ALONE.findall(run) if pairs else letters


@lru_cache(maxsize=1 << 15)
def _of_word(word: str) -> tuple[str, ...]:
    """`DATABASE_URL`, `databaseUrl` and `database-url` all give the same terms."""
    if len(parts := re.split("[.-]", word)) == 1:
        parts = [part for part in _HUMP.split(word) if part]
        found = [_stem(part) for part in parts]
    else:
        found = [term for part in parts for term in _of_word(part)]
    if len(parts) > 1:
        found.append(_stem(word.replace("_", "").replace("-", "")))
    return tuple(filter(None, found))


def _stem(word: str) -> str:
    if not word:
        return word
    script = unicodedata.name(word[0], "").partition(" ")[0]
    # A stemmer is cheap to make, and must not be shared between threads.
    stem: str = stemmer(_STEMMERS.get(script, "english")).stemWord(word.casefold())
    return stem


FUNCTION_WORDS = frozenset(
    terms(
        "a an the this that these those some any and or but if as than then so not no "
        "i me my we us our you your he him his she her it its they them their "
        "am is are was were be been do does did has have had would could should will can "
        "of to in on at by for from with about into there "
        "what which who whom whose when where why how s t"
    )
)
