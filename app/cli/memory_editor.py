"""A record in the user's editor."""

import os
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from coldsnap.cli import output
from coldsnap.cli.options import UsageError
from coldsnap.ports import ColdsnapError, Limits, MemoryRecord, UnreadableRecord


@asynccontextmanager
async def edited(record: MemoryRecord, limits: Limits) -> AsyncIterator[MemoryRecord]:
    """The record as it was saved. If that or the block fails, the user's file is kept and named."""
    from coldsnap.adapters.markdown.rendering import render_record  # Imports yaml.

    command, before = _editor(), render_record(record, None, limits)
    descriptor, name = tempfile.mkstemp(prefix=f"{record.name[:64]}-", suffix=".md")
    os.close(descriptor)
    file, stored = anyio.Path(name), False
    try:
        await file.write_bytes(before)
        # Through a shell, as Git runs it: the variable may hold arguments.
        line = f"{command} {shlex.quote(name)}"
        ended = await anyio.run_process(line, stdout=None, stderr=None, check=False)
        if ended.returncode:
            raise EditorFailed(f"{command} ended with status {ended.returncode}; nothing changed")
        yield _parsed(record, await file.read_bytes(), limits)
        stored = True
    finally:
        with anyio.CancelScope(shield=True):
            if stored or not await file.exists() or await file.read_bytes() == before:
                await file.unlink(missing_ok=True)
            else:
                output.note(f"Your text is kept in {name}")


class EditorFailed(ColdsnapError):
    code = "editor-failed"


def _editor() -> str:
    if command := os.environ.get("VISUAL") or os.environ.get("EDITOR"):
        return command
    if sys.stdin and sys.stdin.isatty():
        return "vi"
    raise UsageError("there is no editor to open: set $EDITOR, or pass --text")


def _parsed(old: MemoryRecord, data: bytes, limits: Limits) -> MemoryRecord:
    from coldsnap.adapters.markdown.records import decode, parse_record

    text = decode(data).removeprefix("\ufeff")
    if not text.strip():
        raise UsageError("the file is empty, so nothing changed; `memory remove` deletes a record")
    if not text.lstrip().startswith("---"):  # Everything was replaced, by the content alone.
        return old.model_copy(update={"content": text.replace("\r\n", "\n")})
    try:
        return parse_record(old.name, data, limits).record
    except UnreadableRecord as error:
        raise UnreadableRecord(f"{old.name} was not changed: {error}") from None
