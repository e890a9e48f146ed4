"""What a server's refusal means. Few have a code for it, so its wording decides."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from coldsnap.ports.model import FailureCause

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


@dataclass(frozen=True)
class Refusal:
    """`said` is the message for a person. `text` is the body, with its codes and field names."""

    status: int
    said: str
    text: str

    @classmethod
    def read(cls, status: int, body: str) -> "Refusal":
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
