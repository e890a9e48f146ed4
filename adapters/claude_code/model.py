"""Claude Code's own program as the model: `claude --print`, with all else switched off."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import msgspec

from coldsnap.adapters.homes.program import ProgramModel, prompt_of, write_instructions
from coldsnap.adapters.openai.reply import arguments_in
from coldsnap.ports.model import ModelError, ModelReply, ModelRequest, Usage

_FLAGS = (
    "--print",
    "--safe-mode",  # No hook, plugin or memory. `--bare` would drop the sign-in too.
    *("--tools", ""),
    "--strict-mcp-config",
    "--disable-slash-commands",
    "--no-session-persistence",
    # Or each run deletes the Sessions of over 30 days, which may be waiting for their review.
    *("--settings", '{"cleanupPeriodDays": 36500}'),
    *("--max-turns", "3"),
    *("--output-format", "json"),
)
_USAGE_LIMIT = re.compile(
    r"(?i)(?:hit|reached) your [\w' -]{0,40}limit|limit reached|out of (?:extra )?usage"
    r"|credit balance"
)


class _Tokens(msgspec.Struct):
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0

    @property
    def usage(self) -> Usage:
        cached = self.cache_creation_input_tokens + self.cache_read_input_tokens
        return Usage(input_tokens=self.input_tokens + cached, output_tokens=self.output_tokens)


class _Result(msgspec.Struct):
    is_error: bool
    subtype: str = ""
    result: str = ""
    errors: list[str] = []
    structured_output: object = None
    stop_reason: str | None = None
    api_error: str | None = None
    api_error_status: int | None = None
    usage: _Tokens = msgspec.field(default_factory=_Tokens)


class ClaudeCodeModel(ProgramModel):
    """The model's only tool is the one that takes its answer."""

    program = "claude"
    sign_in = "claude auth login"
    variables: ClassVar[Mapping[str, str | None]] = {
        "CLAUDE_CODE_MAX_RETRIES": "2",  # Its ten would turn each cause into a timeout.
        # A run that a hook started is no part of that Session, or of its editor.
        "CLAUDECODE": None,
        "CLAUDE_CODE_ENTRYPOINT": None,
        "CLAUDE_CODE_SSE_PORT": None,
        "CLAUDE_PROJECT_DIR": None,
    }

    async def _ask(self, request: ModelRequest, folder: Path) -> ModelReply:
        how = f"Here the tool {request.tool.name} is called StructuredOutput."
        ended = await self._run(
            folder,
            *_FLAGS,
            *("--system-prompt-file", str(await write_instructions(request, how, folder))),
            *("--json-schema", json.dumps(request.tool.parameters)),
            *([f"--model={self._model}"] if self._model else []),
            stdin=prompt_of(request),
        )
        try:
            printed = json.loads(ended.stdout)
            # With the setting `verbose` it prints every message, and the result last.
            result = msgspec.convert(printed[-1] if isinstance(printed, list) else printed, _Result)
        except (ValueError, IndexError):
            raise self._crashed(ended) from None
        if result.is_error or result.stop_reason == "refusal":
            raise self._error_in(result)
        if result.structured_output is None:
            arguments = arguments_in(result.result, request.tool)
        else:
            arguments = json.dumps(result.structured_output, ensure_ascii=False)
        cut_off = result.stop_reason == "max_tokens"
        return ModelReply(arguments=arguments, cut_off=cut_off, usage=result.usage.usage)

    def _error_in(self, result: _Result) -> ModelError:
        said, usage = result.result or " ".join(result.errors), result.usage.usage
        if result.stop_reason == "refusal":
            return self._failure(said, "content-refused", usage)
        if result.subtype.startswith("error_max_"):  # Of turns, or of tries at the schema.
            return self._failure(said, "no-usable-reply", usage)
        if result.api_error == "no_credential" or "/login" in said:
            return self._failure(said, "not-signed-in", usage)
        if _USAGE_LIMIT.search(said):
            return self._failure(said, "usage-limit", usage)
        return self._refused(result.api_error_status or 0, said, usage)
