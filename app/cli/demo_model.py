"""The demo's `Model`. It is no language model: a few rules pick sentences out of the evidence."""

import json
import re
from collections.abc import Mapping
from typing import Any

import anyio

from coldsnap.ports.model import ModelReply, ModelRequest

_KINDS = {
    "reference": re.compile(r"https?://"),
    "feedback": re.compile(r"\b(?:always|never|from now on|before each)\b", re.IGNORECASE),
    "project": re.compile(r"\bwe (?:use|deploy|decided|support)\b", re.IGNORECASE),
}
_FILLER = re.compile(
    "always|never|from|now|before|after|each|every|the|and|for|our|are|not|that|with|use|keep|run"
    "|forget|about|rule|decided|https?|example|com"
)


class RuleModel:
    """Keeps each sentence of the user's that states a rule, a decision or a link.

    A sentence that shares two keywords with a record replaces it, or, if it starts with
    "Forget", deletes it. Each answer takes `seconds`, which leaves time to cancel.
    """

    def __init__(self, seconds: float = 0) -> None:
        self.seconds = seconds

    async def complete(self, request: ModelRequest) -> ModelReply:
        await anyio.sleep(self.seconds)
        data = json.loads(request.data)
        stored = {record["name"]: record["content"] for record in data["workspaceRecords"]}
        changes: dict[str, dict[str, Any]] = {}
        for turn in data["turns"]:
            evidence = [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}]
            for sentence in re.split(r"(?<=[.!?])\s+", " ".join(turn["user"])):
                if found := _change_for(sentence, stored):
                    name, change = found
                    changes[name] = change | {"evidence": evidence}
        outcome = "changes" if changes else "no-change"
        return ModelReply(
            arguments=json.dumps({"outcome": outcome, "changes": [*changes.values()]})
        )


def _change_for(sentence: str, stored: Mapping[str, str]) -> tuple[str, dict[str, Any]] | None:
    words = _keywords(sentence)
    known = next((name for name in stored if len({*words} & {*_keywords(stored[name])}) > 1), None)
    if sentence.lower().startswith("forget"):
        return (known, {"action": "delete", "name": known}) if known else None
    kind = next((kind for kind, pattern in _KINDS.items() if pattern.search(sentence)), None)
    if kind is None or len(words) < 2:
        return None
    name = known or "-".join(words[:3])
    description = f"About {name.replace('-', ' ')}"
    record = {"name": name, "description": description, "type": kind, "content": sentence}
    return name, {"action": "put", "record": record}


def _keywords(text: str) -> list[str]:
    words = re.findall("[a-z0-9]{3,30}", text.lower())
    return [word for word in dict.fromkeys(words) if not _FILLER.fullmatch(word)]
