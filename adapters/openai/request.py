"""The body of a request, what a server's refusal of it means, and how it then changes.

Few servers have a code for a refusal, so its wording decides.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from coldsnap.ports.model import FailureCause, ModelRequest

_MOST_READ = 4000
_TOO_LONG = re.compile(
    r"""(?ix) context[ _-]?(?:length|size|window|limit) | \bn_ctx\b | max_model_len
    | (?:prompt|input|request|messages?)(?:[ ]is|[ ]are)?[ _]too[ _](?:long|large)
    | maximum[ ](?:prompt|model|input)[ ]length | token[ ]count\b.{0,40}[ ]exceeds
    | reduce[ ]the[ ]length | model[ ]token[ ]limit | range[ ]of[ ]input[ ]length
    | `inputs`[ ](?:tokens|must[ ]have) | prompt[ ]exceeds | input[ ]length.{0,40}[ ]exceeds
    """
)
_CONTEXT = re.compile(
    r"""(?ix) (?:
        n_ctx\W{1,4} | context[ ](?:length|size|window)[ ](?:is[ ]|of[ ])?(?:only[ ])?\(?
      | (?:prompt|model)[ ]length[ ](?:is|of)[ ] | tokens[ ]allowed[ ]\( | tokens[ ]>[ ]
      | model[ ]with[ ] | limit(?::|[ ]of)?[ ]
    ) (\d{1,3}(?:,\d{3}){1,2}|\d{3,9})\b"""
)
_NO_QUOTA = re.compile(
    r"""(?ix) quota | rate[ _-]?limit | too[ ]many[ ]requests | overloaded | resource_exhausted
    | usage[ ]limit | insufficient[ _](?:balance|credit|funds) | credit[ ]balance
    | (?:no|of|enough)[ ]credits? | 余额不足 | 额度
    """
)
_BAD_KEY = re.compile(
    r"""(?ix) (?:invalid|incorrect|valid|missing)[ _](?:x-)?api[ _-]?key
    | api[ _-]?key[ _](?:is[ ])?(?:not[ ]valid|invalid|expired) | unauthori[sz]ed
    | authentication[ _](?:error|fail)
    """
)

ServerQuirk = Literal[
    "no-tool-choice", "max-completion-tokens", "no-reasoning", "alternating-roles"
]

_OURS = ("model", "messages", "tools", "stream")
_SIGNS: dict[ServerQuirk, re.Pattern[str]] = {
    "no-reasoning": re.compile(r"(?is)\A(?=.*reasoning[_ .]effort)(?=.*(?:tools|none))"),
    "no-tool-choice": re.compile(r"(?i)tool[_ -]?choice"),
    # Not a complaint about the value: a server may ignore the other field, and so the limit.
    "max-completion-tokens": re.compile(
        r"(?is)\A(?=.*max_tokens)(?=.*(?:unsupported|not supported|not permitted|instead))"
    ),
    "alternating-roles": re.compile(r"(?i)must alternate|(?:successive|consecutive) user"),
}


@dataclass(frozen=True)
class ServerRefusal:
    """`said` is the message for a person. `text` is the body, with its codes and field names."""

    status: int
    said: str
    text: str

    @classmethod
    def read(cls, status: int, body: str) -> "ServerRefusal":
        said: object = body
        with suppress(ValueError, RecursionError):
            said = json.loads(body)
            said = said[0] if isinstance(said, list) and said else said  # Gemini's is in a list.
            for key in "error", "message":
                if isinstance(said, dict) and said.get(key):
                    code = said.get("code")
                    if status == 200 and isinstance(code, int) and 400 <= code < 600:
                        status = code  # A gateway had sent its own status already.
                    said = said[key]
        message = str(said)
        return cls(status, message, f"{message[:_MOST_READ]} {body[:_MOST_READ]}")

    @property
    def cause(self) -> FailureCause:
        status, text = self.status, self.text
        if status == 429:  # One that is larger than a minute's allowance would never pass.
            return "context-too-small" if "request too large" in text.lower() else "rate-limited"
        if status in (408, 504, 524):
            return "timed-out"
        if status == 413 or (status not in (401, 402, 403) and _TOO_LONG.search(text)):
            return "context-too-small"
        if status in (402, 529) or _NO_QUOTA.search(text):
            return "rate-limited"
        if status in (401, 403) or _BAD_KEY.search(text):
            return "key-refused"
        return "no-usable-reply" if status in (200, 400, 422) else "unreachable"

    @property
    def context_tokens(self) -> int | None:
        found = _CONTEXT.search(self.text) if self.cause == "context-too-small" else None
        return int(found[1].replace(",", "")) if found else None

    @property
    def may_pass(self) -> bool:
        """Whether the server is only busy, and did no work."""
        lasting = self.cause == "context-too-small" or "insufficient_quota" in self.text
        return self.status in (429, 503, 529) and not lasting


class Bodies:
    """Writes requests for one model. The caller's `extra` fields win, and None removes one."""

    def __init__(
        self, model: str, max_output_tokens: int | None, extra: Mapping[str, Any] | None
    ) -> None:
        if not isinstance(extra, Mapping | None):
            raise ValueError("the extra body must be a JSON object")
        try:
            self._extra: dict[str, Any] = json.loads(json.dumps(dict(extra or {}), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ValueError(f"the extra body is not JSON: {error}") from None
        if taken := [name for name in _OURS if self._extra.get(name, False) is not False]:
            raise ValueError(f"the extra body cannot set {', '.join(taken)}")
        self._model, self._limit = model, max_output_tokens

    def write(
        self, request: ModelRequest, quirks: frozenset[ServerQuirk], limit: int | None = None
    ) -> bytes:
        # Every server obeys max_tokens or refuses it. Some ignore its successor in silence.
        limit_field = "max_completion_tokens" if "max-completion-tokens" in quirks else "max_tokens"
        fields = {
            "tool_choice": None if "no-tool-choice" in quirks else "required",
            "reasoning_effort": "none" if "no-reasoning" in quirks else None,
            limit_field: limit or self._limit,
            **self._extra,
            "model": self._model,
            "messages": chat_messages(request, alternating="alternating-roles" in quirks),
            "tools": [{"type": "function", "function": request.tool.model_dump()}],
        }
        body = {name: value for name, value in fields.items() if value is not None}
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")

    def changed_by(
        self, quirk: ServerQuirk, request: ModelRequest, quirks: frozenset[ServerQuirk]
    ) -> bool:
        return self.write(request, quirks | {quirk}) != self.write(request, quirks)


def quirks_shown_by(refusal: ServerRefusal) -> list[ServerQuirk]:
    # llama.cpp reports a template's complaint as 500, and OpenRouter a lack of providers as 404.
    if refusal.status not in (200, 400, 404, 422, 500) or refusal.cause == "context-too-small":
        return []
    return [quirk for quirk, sign in _SIGNS.items() if sign.search(refusal.text)]


def chat_messages(request: ModelRequest, *, alternating: bool) -> list[dict[str, str]]:
    """A rejected call is quoted, never replayed: servers want its reasoning or signature too."""
    messages = [("system", request.instructions), ("user", request.data)]
    if correction := request.correction:
        if alternating:
            messages += [("assistant", correction.arguments), ("user", correction.problem)]
        else:
            call = f"You called {request.tool.name} with:\n{correction.arguments}"
            messages += [("user", f"{call}\n\n{correction.problem}")]
    return [{"role": role, "content": content} for role, content in messages]
