"""Telling from a count of tokens that a server cut the prompt, without having its tokenizer.

Ollama keeps as many tokens as its context holds, or half as many and two or three more, and says
nothing. So a cut shows as a count that is too low for the text, and is mostly a round number.
"""

import re
from collections import deque
from typing import Literal

from coldsnap.ports._internal.text import shared_start
from coldsnap.ports.model import ModelRequest, Usage

Verdict = Literal["whole", "cut", "unsure"]

# Scripts without spaces, and Korean. The tokenizers that suit them best need over half a token
# for a character.
_DENSE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_TOKENS_PER_DENSE = 0.45
# Tokenizers split text about like this first, and make at least one token of each piece.
_PIECE = re.compile(r"[^\w\n]?[^\W\d_]{1,16}+|\d{1,3}+|(?:[^\w\s]|_){1,128}+")
# A count that is not round proves a cut only if it is below this share of the least to expect.
_MARGIN = 0.55


def least_tokens(text: str) -> float:
    rest, dense = _DENSE.subn("", text)
    # Gateways that have no tokenizer report a quarter of the length.
    return min(_PIECE.subn("", rest)[1], len(rest) / 4) + dense * _TOKENS_PER_DENSE


def _is_near(count: int, step: int) -> bool:
    return count >= step - 1 and (count + 1) % step <= 5


def _is_usual_context(count: int) -> bool:
    return _is_near(count, max(512, 1 << ((count + 1).bit_length() - 1)))


def _is_round(count: int) -> bool:
    return _is_near(count, 512) or (count > 1000 and _is_near(count, 500))


def context_after_cut(count: int) -> int | None:
    if not _is_round(count):
        return None
    return 2 * (count - count % 4) if count % 4 in (2, 3) and _is_round(count - 2) else count


def filled_context(usage: Usage) -> int | None:
    """The context's size, if a reply that was stopped seems to have run into its end."""
    total = usage.input_tokens + usage.output_tokens
    return total if usage.input_tokens and _is_round(total) else None


class CountJudge:
    """Remembers the last prompts, as some servers count only what their cache did not hold."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=8)
        # A smaller part may still be cut, by too little to show but for the very same count.
        self._suspect: deque[int] = deque(maxlen=8)

    def judge(self, request: ModelRequest, count: int, cached: int) -> Verdict:
        """Takes time in step with the request. The tool is left out, as templates may drop it."""
        text = request.data
        if request.correction:
            text += request.correction.arguments + request.correction.problem
        verdict = self._verdict(request.instructions, text, count, cached)
        if verdict == "whole" and count in self._suspect and not cached:
            return "unsure"
        if verdict == "whole":
            self._recent.append(text)
        else:
            self._suspect.append(count)
        return verdict

    def _verdict(self, instructions: str, text: str, count: int, cached: int) -> Verdict:
        if count <= 1000 and not _is_round(count):  # None, a stand-in, or a repeated prompt's.
            return "whole"
        least = least_tokens(text)
        if _is_round(count) and cached <= count and count < least + least_tokens(instructions):
            return "cut"
        if count + cached < least * _MARGIN and not self._fits_what_is_new(text, count):
            return "cut"
        if count + cached < least and count < least_tokens(self._new_part(text)):
            return "unsure"
        most = len((instructions + text).encode(errors="replace")) / 2
        return "unsure" if 2000 < count < most and _is_usual_context(count) else "whole"

    def _new_part(self, text: str) -> str:
        shared = (shared_start(text, each) for each in tuple(self._recent))
        return text[max(shared, default=0) :]

    def _fits_what_is_new(self, text: str, count: int) -> bool:
        new = self._new_part(text)
        return least_tokens(new) * _MARGIN <= count <= len(new.encode(errors="replace")) / 2
