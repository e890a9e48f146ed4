"""An agent's own program as a `Model`. The program signs itself in: we never see a credential."""

import json
import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import anyio

from coldsnap.adapters.openai.request import ServerRefusal
from coldsnap.ports.model import FailureCause, ModelError, ModelReply, ModelRequest, Usage
from coldsnap.runtime.tasks import clean_up
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.process_tree import Exit, run_program
from coldsnap.system.processes import command_of, find_program

_LONGEST_QUOTE = 400
_UNKNOWN_FLAG = re.compile(
    r"(?m)^error: (?:unknown option|unexpected argument|unrecognized subcommand)"
)
# A program sends the file that `@path` or `$skill` names. Inside JSON, these mean the same.
_NO_MENTIONS = str.maketrans({"@": r"\u0040", "$": r"\u0024"})
_ESCAPES = r"In the user message, \u0040 and \u0024 are JSON for the at sign and the dollar sign."


class ProgramModel(ABC):
    """Runs the program once for each request, in an empty folder.

    Args:
        model: As the program calls it. By default the program chooses.
        timeout: Seconds for one call, the program's own retries included.
    """

    program: ClassVar[str]
    sign_in: ClassVar[str]
    """The command with which a person signs in."""
    variables: ClassVar[Mapping[str, str | None]] = {}
    """Changes to the environment. None removes one."""

    def __init__(self, *, model: str | None = None, timeout: float = 120.0) -> None:
        if model is not None and not (model.strip() and model.isprintable()):
            raise ValueError("the model's name must be printable text that is not blank")
        if not timeout > 0:
            raise ValueError(f"the timeout must be more than 0 seconds, not {timeout!r}")
        self._model, self._timeout = model, timeout

    @classmethod
    def find(cls) -> str | None:
        """The program's path, if it is on the PATH. Blocks."""
        return find_program(cls.program)

    @property
    def identity(self) -> str:
        return f"{self._model or 'the default model'} via {self.program}"

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Cancelling kills the program, and all that it has started."""
        try:
            folder = await run_blocking(lambda: tempfile.TemporaryDirectory(prefix="coldsnap-"))
            try:
                with anyio.move_on_after(self._timeout):
                    return await self._ask(request, Path(folder.name))
            finally:
                await clean_up(run_blocking, folder.cleanup)
        except OSError as error:
            raise ModelError(f"`{self.program}` could not be run: {error}") from error
        late = f"`{self.program}` did not answer within {self._timeout:g} s"
        raise ModelError(f"{late}; raise --timeout", cause="timed-out", billed=True)

    @abstractmethod
    async def _ask(self, request: ModelRequest, folder: Path) -> ModelReply: ...

    async def _run(self, folder: Path, *arguments: str, stdin: str = "") -> Exit:
        if (path := await run_blocking(self.find)) is None:
            raise ModelError(f"`{self.program}` is not on the PATH")
        variables = {**os.environ, "COLDSNAP_API_KEY": None, **self.variables}
        env = {name: value for name, value in variables.items() if value is not None}
        command = [*await run_blocking(command_of, path), *arguments]
        ended = await run_program(command, stdin=stdin, cwd=str(folder), env=env)
        # Never tried again without the flag: each one keeps something from the model.
        if ended.status and (found := _UNKNOWN_FLAG.search(ended.stderr)):
            raise self._failure(ended.stderr[found.start() :].splitlines()[0], "program-too-old")
        return ended

    def _failure(self, said: str, cause: FailureCause, usage: Usage | None = None) -> ModelError:
        return ModelError(
            f"`{self.program}` said: {' '.join(said[:_LONGEST_QUOTE].split()) or 'nothing'}"
            + (f"; sign in with `{self.sign_in}`" if cause == "not-signed-in" else ""),
            cause=cause,
            billed=cause == "timed-out" or usage not in (None, Usage()),
            usage=usage,
        )

    def _refused(self, status: int, said: str, usage: Usage | None = None) -> ModelError:
        """For what the program's server answered. `status` is 0 if that is not known."""
        refusal = ServerRefusal.read(status, said)
        cause = "not-signed-in" if refusal.cause == "key-refused" else refusal.cause
        error = self._failure(refusal.said, cause, usage)
        error.context_tokens = refusal.context_tokens
        return error

    def _crashed(self, ended: Exit) -> ModelError:
        said = (ended.stderr.strip() or ended.stdout.strip())[-_LONGEST_QUOTE:]
        message = f"`{self.program}` ended with status {ended.status} and no answer"
        return ModelError(f"{message}: {' '.join(said.split()) or 'it said nothing'}")


async def write_instructions(request: ModelRequest, how_to_answer: str, folder: Path) -> Path:
    path = folder / "instructions.txt"
    text = f"{request.instructions}\n\n{_ESCAPES}\n\n{how_to_answer}"
    await run_blocking(path.write_text, text, "utf-8")
    return path


def prompt_of(request: ModelRequest) -> str:
    """All that is untrusted is inside JSON, where the program finds no command and no mention."""
    prompt = request.data
    if request.correction:
        rejected = json.dumps(request.correction.model_dump(), ensure_ascii=False)
        prompt += f"\n\nYour last answer, and what was wrong with it:\n{rejected}"
    return prompt.translate(_NO_MENTIONS)
