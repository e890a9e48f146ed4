"""From a response's body to the tool's arguments. They are only unwrapped here, never mended."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from coldsnap.ports.model import ModelTool, Usage

_THOUGHT = "think|thinking|thought|reasoning"
_THOUGHT_START = re.compile(rf"(?i)\s*+[<\[](?:{_THOUGHT})[>\]]")
_THOUGHT_END = re.compile(rf"(?i)[<\[]/(?:{_THOUGHT})[>\]]")
# JSON in mid-sentence is being talked about, and may be quoted from the conversation.
_JSON_START = re.compile(
    r"""(?imx) (?: ^ | ```\w{0,20}+ | <[^<>\s]{1,40}+> | \[ (?: TOOL_\w{1,20}+ | ARGS ) \]
      | (?P<introduced> \A [^{\n]{0,200} : ) ) [ \t]*+
    (?= (?: \[ \s{0,80}+ )? \{ \s{0,80}+ ["'] | "\{ )"""
)


class _Tags(NamedTuple):
    """How a model writes a call: with tags for each parameter, or around one JSON object."""

    opening: str
    parameter: str
    closing: str


_TAGS = (
    _Tags(  # Qwen and Llama
        "<function={name}>",
        r"<parameter=(\w++)>((?:[^<]++|<(?!/?parameter[=>]))*+)</parameter>",
        "</function>",
    ),
    _Tags(  # GLM
        r"<tool_call>\s*+{name}(?![\w.-])",
        r"<arg_key>(\w++)</arg_key>\s*+<arg_value>((?:[^<]++|<(?!/?arg_value>))*+)</arg_value>",
        "</tool_call>",
    ),
)


@dataclass(frozen=True)
class Completion:
    """`cached_tokens` came from the server's cache. `text` is what it said besides thinking."""

    arguments: str | None
    text: str
    finish: object
    usage: Usage
    cached_tokens: int


def read_completion(body: str, tool: ModelTool) -> Completion | None:
    """None unless it is a chat completion."""
    try:
        completion = json.loads(body)
        choice = completion["choices"][0]
        message = choice["message"]
        functions = [call.get("function") or {} for call in message.get("tool_calls") or ()]
        functions = functions or [message.get("function_call") or {}]
        given = [each.get("arguments") for each in functions if _is_call_of(tool, each)]
        text = _without_thoughts(_text_of(message))
        given = given or list(_calls_in(text, tool))
        arguments = _joined(given)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    error = completion.get("error") or choice.get("error")
    if choice.get("finish_reason") == "error" or (error and arguments is None):
        return None
    usage = completion.get("usage")
    return Completion(
        arguments=arguments,
        text=text,
        finish=choice.get("finish_reason"),
        usage=_usage(usage),
        cached_tokens=_count(usage, "prompt_tokens_details", "cached_tokens")
        or _count(usage, "prompt_cache_hit_tokens")
        or _count(usage, "cache_read_input_tokens")
        or _count(completion, "timings", "cache_n"),
    )


def arguments_in(text: str, tool: ModelTool) -> str | None:
    """Of a model that answers in text."""
    try:
        return _joined(_calls_in(_without_thoughts(text), tool))
    except RecursionError:
        return None


def _joined(given: Iterable[object]) -> str | None:
    calls = list(dict.fromkeys(map(_encoded, given)))
    return f"[{','.join(calls)}]" if len(calls) > 1 else next(iter(calls), None)


def usage_in(body: str) -> Usage:
    """Of a body that is no completion, but may have been paid for."""
    try:
        return _usage(json.loads(body)["usage"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return Usage()


def _usage(usage: object) -> Usage:
    return Usage(
        input_tokens=_count(usage, "prompt_tokens"),
        output_tokens=_count(usage, "completion_tokens"),
    )


def _count(value: object, *path: str) -> int:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if type(value) is int and 0 <= value < 1 << 40 else 0


def _encoded(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def _is_call_of(tool: ModelTool, call: dict[str, Any]) -> bool:
    """Templates leak their namespace and special tokens into the name."""
    return str(call.get("name")).removeprefix("functions.").partition("<|")[0] == tool.name


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):  # Mistral's reasoning models answer in blocks.
        return "".join(block["text"] for block in content if block.get("type") == "text")
    return _encoded(content)


def _without_thoughts(text: str) -> str:
    """Some templates open the thought themselves, so that only its end is in the reply."""
    end = _THOUGHT_END.search(text)
    if _THOUGHT_START.match(text):
        return _without_thoughts(text[end.end() :]) if end else ""
    if end and not _is_in_json(text, end.start()):
        text = text[end.end() :]
    return text.strip()


def _is_in_json(text: str, position: int) -> bool:
    return any(start < position < end for start, end, _ in _json_values(text))


def _json_values(text: str) -> Iterator[tuple[int, int, object]]:
    """With their spans. The first that is malformed comes as None with no length, and is last."""
    position = 0
    while found := _JSON_START.search(text, position):
        try:
            value, position = json.JSONDecoder().raw_decode(text, found.end())
        except ValueError:
            if found["introduced"]:
                position = found.end()
                continue
            yield found.end(), found.end(), None
            return
        if not (found["introduced"] and text[position:].strip()):
            yield found.end(), position, value


def _calls_in(text: str, tool: ModelTool) -> Iterator[object]:
    """The arguments of each call that the model wrote out and the server did not recognize."""
    if tagged := _tagged_calls(text, tool):
        yield from tagged
        return
    fields = tool.parameters.get("properties", {})
    for start, _, value in _json_values(text):
        if value is None and any(field in text[start:] for field in fields):
            yield text[start:]  # To be refused, and so corrected.
        value = _decoded(value) if isinstance(value, str) else value
        for each in value if isinstance(value, list) else [value]:
            if not isinstance(each, dict):
                continue
            call = each["function"] if isinstance(each.get("function"), dict) else each
            if _is_call_of(tool, call):
                yield call.get("arguments", call.get("parameters"))
            elif not each.keys().isdisjoint(fields):
                yield each


def _tagged_calls(text: str, tool: ModelTool) -> list[object]:
    """The first call decides which tags count. Those of another model are text."""
    name = re.escape(tool.name)
    splits = {tags: re.split(tags.opening.format(name=name), text) for tags in _TAGS}
    tags = min(splits, key=lambda each: len(splits[each][0]))
    before, *calls = splits[tags]
    if not calls or _is_in_json(text, len(before)):
        return []
    return [
        {key: _decoded(value) for key, value in re.findall(tags.parameter, call)}
        or call.partition(tags.closing)[0].strip()
        for call in calls
    ]


def _decoded(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text.strip()
