"""The body of a request, and how it changes for a server that does not take it."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from coldsnap.adapters._openai_refusals import Refusal
from coldsnap.ports.model import ModelRequest

Habit = Literal["no-tool-choice", "max-completion-tokens", "no-reasoning", "alternating-roles"]

_OURS = ("model", "messages", "tools", "stream")
_SIGNS: dict[Habit, re.Pattern[str]] = {
    "no-reasoning": re.compile(r"(?is)\A(?=.*reasoning[_ .]effort)(?=.*(?:tools|none))"),
    "no-tool-choice": re.compile(r"(?i)tool[_ -]?choice"),
    # Not a complaint about the value: a server may ignore the other field, and so the limit.
    "max-completion-tokens": re.compile(
        r"(?is)\A(?=.*max_tokens)(?=.*(?:unsupported|not supported|not permitted|instead))"
    ),
    "alternating-roles": re.compile(r"(?i)must alternate|(?:successive|consecutive) user"),
}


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
        self, request: ModelRequest, habits: frozenset[Habit], limit: int | None = None
    ) -> bytes:
        # Every server obeys max_tokens or refuses it. Some ignore its successor in silence.
        limit_field = "max_completion_tokens" if "max-completion-tokens" in habits else "max_tokens"
        fields = {
            "tool_choice": None if "no-tool-choice" in habits else "required",
            "reasoning_effort": "none" if "no-reasoning" in habits else None,
            limit_field: limit or self._limit,
            **self._extra,
            "model": self._model,
            "messages": _messages(request, alternating="alternating-roles" in habits),
            "tools": [{"type": "function", "function": request.tool.model_dump()}],
        }
        body = {name: value for name, value in fields.items() if value is not None}
        return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")

    def changed_by(self, habit: Habit, request: ModelRequest, habits: frozenset[Habit]) -> bool:
        return self.write(request, habits | {habit}) != self.write(request, habits)


def habits_shown_by(refusal: Refusal) -> list[Habit]:
    # llama.cpp reports a template's complaint as 500, and OpenRouter a lack of providers as 404.
    if refusal.status not in (200, 400, 404, 422, 500) or refusal.cause == "context-too-small":
        return []
    return [habit for habit, sign in _SIGNS.items() if sign.search(refusal.text)]


def _messages(request: ModelRequest, *, alternating: bool) -> list[dict[str, str]]:
    """A rejected call is quoted, never replayed: servers want its reasoning or signature too."""
    messages = [("system", request.instructions), ("user", request.data)]
    if correction := request.correction:
        if alternating:
            messages += [("assistant", correction.arguments), ("user", correction.problem)]
        else:
            call = f"You called {request.tool.name} with:\n{correction.arguments}"
            messages += [("user", f"{call}\n\n{correction.problem}")]
    return [{"role": role, "content": content} for role, content in messages]
