"""The body of a request, what a server's refusal of it means, and how it then changes.

A refusal's code and status decide first. Its wording comes last, since it can quote anything.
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
_FILTERED = re.compile(
    r"""(?ix) content[ _](?:management[ ]|filtering[ ])?policy | content[ ]exists[ ]risk
    | (?:input|prompt|content|request)[ ](?:was|has[ ]been)[ ]flagged | inappropriate[ ]content
    | limited[ ]access[ ]to[ ]this[ ]content
    """
)
# Ollama and llama.cpp go on to quote what the model wrote.
_UNPARSED = re.compile(
    r"""(?ix) error[ ]parsing[ ]tool[ ]call | (?:tool[ ]call|xml)[ ](?:parsing[ ]failed|syntax)
    | failed[ ]to[ ]parse[ ](?:tool[ ]call|input[ ]at[ ]pos)
    """
)
_CODES: dict[str, FailureCause] = {
    "content_filter": "content-refused",
    "content_policy_violation": "content-refused",
    "data_inspection_failed": "content-refused",
    "invalid_prompt": "content-refused",
    "responsibleaipolicyviolation": "content-refused",
    "context_length_exceeded": "context-too-small",
    "exceed_context_size_error": "context-too-small",
    "insufficient_quota": "rate-limited",
    "invalid_api_key": "key-refused",
    "model_not_found": "unreachable",
    "output_parse_failed": "no-usable-reply",
    "tool_use_failed": "no-usable-reply",
}
_STATUSES: dict[int, FailureCause] = {
    401: "key-refused",
    402: "rate-limited",
    404: "unreachable",
    408: "timed-out",
    413: "context-too-small",
    429: "rate-limited",
    504: "timed-out",
    524: "timed-out",
    529: "rate-limited",
}
# The fields in which servers give back the request, or the model's words.
_ECHOES = ("failed_generation", "flagged_input", "input")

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
    """`said` is the message for a person. `text` is the body, less what it is known to quote.

    `coded` is the cause that the error's code names.
    """

    status: int
    said: str
    text: str
    coded: FailureCause | None

    @classmethod
    def read(cls, status: int, body: str) -> "ServerRefusal":
        said: object = body
        causes: list[FailureCause] = []

        def without_echoes(fields: dict[str, Any]) -> dict[str, Any]:
            codes = (str(fields.get(key)).lower() for key in ("code", "type"))
            causes.extend(_CODES[code] for code in codes if code in _CODES)
            if "flagged_input" in fields:  # OpenRouter's code is only the status again.
                causes.append("content-refused")
            return {key: value for key, value in fields.items() if key not in _ECHOES}

        with suppress(ValueError, RecursionError):
            said = json.loads(body, object_hook=without_echoes)
            body = json.dumps(said, ensure_ascii=False)
            said = said[0] if isinstance(said, list) and said else said  # Gemini's is in a list.
            for key in "error", "message":
                if isinstance(said, dict) and said.get(key):
                    code = said.get("code")
                    if status == 200 and isinstance(code, int) and 400 <= code < 600:
                        status = code  # A gateway had sent its own status already.
                    said = said[key]
        message = str(said)
        text = f"{message[:_MOST_READ]} {body[:_MOST_READ]}"
        if unparsed := _UNPARSED.search(text):
            text = text[: unparsed.end()]
            causes.append("no-usable-reply")
        return cls(status, message, text, next(iter(causes), None))

    @property
    def cause(self) -> FailureCause:
        status, text = self.status, self.text
        if status == 429 and "request too large" in text.lower():
            return "context-too-small"  # It is over a minute's allowance, so would never pass.
        if known := self.coded or _STATUSES.get(status):
            return known
        if _FILTERED.search(text):
            return "content-refused"
        if status != 403 and _TOO_LONG.search(text):
            return "context-too-small"
        if _NO_QUOTA.search(text):
            return "rate-limited"
        if status == 403 or _BAD_KEY.search(text):
            return "key-refused"
        if status in (400, 422):
            return "request-refused"
        return "no-usable-reply" if status == 200 else "unreachable"

    @property
    def is_about_the_reply(self) -> bool:
        """The model answered, and the server could not parse that."""
        return self.coded == "no-usable-reply"

    @property
    def is_about_a_shared_context(self) -> bool:
        """llama.cpp's slots ran out of room together. A prompt that is too long alone gets 400."""
        exceeded = "context size has been exceeded" in self.text.lower()
        return exceeded and self.cause == "context-too-small"

    @property
    def context_tokens(self) -> int | None:
        found = _CONTEXT.search(self.text) if self.cause == "context-too-small" else None
        return int(found[1].replace(",", "")) if found else None

    @property
    def may_pass(self) -> bool:
        """Whether the server is only busy, and did no work."""
        lasting = self.cause in ("context-too-small", "content-refused")
        lasting |= "insufficient_quota" in self.text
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
    if refusal.coded or refusal.cause in ("context-too-small", "content-refused"):
        return []
    # llama.cpp reports a template's complaint as 500, and OpenRouter a lack of providers as 404.
    if refusal.status not in (200, 400, 404, 422, 500):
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
