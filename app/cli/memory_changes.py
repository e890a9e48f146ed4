"""`undo`, and the subcommands of `memory` that change it."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import BinaryIO, Protocol, get_args

import anyio
import click

from coldsnap.cli import output
from coldsnap.cli.config import UsageError, argument, flag
from coldsnap.cli.memory import OpenMemory, RecordOptions, find_record, opened
from coldsnap.cli.options import (
    BudgetOptions,
    JsonOptions,
    MemoryOptions,
    connect_from,
    directory,
    one_of,
)
from coldsnap.cli.review_output import receipt_json, show_changes
from coldsnap.cli.sessions import complete
from coldsnap.consolidation.results import receipt_of
from coldsnap.journal.changes import inverted
from coldsnap.journal.review import Review
from coldsnap.memory import GLOBAL, Forgotten, LogEntry, RecordNotFound
from coldsnap.memory.blocks import skipped_advice
from coldsnap.memory.render import ADD_HINT, SEARCH_HINT
from coldsnap.ports import (
    BackendError,
    ColdsnapError,
    Limits,
    MemoryRecord,
    SessionPersistence,
    SessionRefused,
    UnreadableRecord,
    Workspace,
)
from coldsnap.ports.limits import limit_exceeded
from coldsnap.ports.memory import RecordType
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.processes import quote
from coldsnap.system.terminal import DEFAULT_EDITOR

_TYPES = click.Choice(get_args(RecordType))


class ScopeOptions(MemoryOptions):
    is_global: bool = flag("--global", help="in every Workspace's memory")


class AddOptions(ScopeOptions):
    text: str = argument("TEXT")
    name: str | None = flag(metavar="NAME", help="such as use-tabs  [default: made from the text]")
    description: str | None = flag(metavar="LINE", help="a summary")
    type: RecordType = flag(type=_TYPES, default="feedback")


async def add(options: AddOptions) -> int:
    """A TEXT of - is read from stdin."""
    text = await _text(options.text, options.limits)
    async with opened(options, create=True, changes=True) as memory:
        workspace = GLOBAL if options.is_global else memory.workspace
        with _usage():
            entry = await memory.manager.add(
                workspace,
                text,
                name=options.name,
                description=options.description,
                type=options.type,
            )
        _show(entry)
        await _warn_if_missing(options.cwd)
        return memory.status


class EditOptions(RecordOptions):
    text: str | None = flag(help="the new content, or - to read it from stdin")
    description: str | None = flag(metavar="LINE", help="a summary")
    type: RecordType | None = flag(type=_TYPES)


async def edit(options: EditOptions) -> int:
    async with opened(options, changes=True) as memory, AsyncExitStack() as stack:
        workspace, found = await find_record(memory, options)
        old = found.record
        text, description, type = (
            options.text and await _text(options.text, options.limits),
            options.description,
            options.type,
        )
        if (text, description, type) == (None, None, None):
            new = await stack.enter_async_context(_edited(old, options.limits))
            text, type = new.content, new.type
            description = None if new.description == old.description else new.description
        with _usage():
            entry = await memory.manager.edit(
                workspace,
                old.name,
                content=text,
                description=description,
                type=type,
                expected=old,
            )
        if entry:
            _show(entry)
        else:
            output.note(f"{old.name} is unchanged.")
        return memory.status


@asynccontextmanager
async def _edited(record: MemoryRecord, limits: Limits) -> AsyncIterator[MemoryRecord]:
    """The record as it was saved. If that or the block fails, the user's file is kept and named."""
    from coldsnap.adapters.markdown.rendering import render_record  # Imports yaml.

    command, before = _editor(), render_record(record, None, limits)
    descriptor, name = tempfile.mkstemp(prefix=f"{record.name[:64]}-", suffix=".md")
    os.close(descriptor)
    file, stored = anyio.Path(name), False
    try:
        await file.write_bytes(before)
        # Through a shell, as Git runs it: the variable may hold arguments.
        line = f"{command} {quote(name)}"
        ended = await anyio.run_process(line, stdout=None, stderr=None, check=False)
        if ended.returncode:
            raise EditorFailed(f"{command} ended with status {ended.returncode}; nothing changed")
        yield _parsed(record, await run_blocking(_saved, name, limits), limits)
        stored = True
    finally:
        with anyio.CancelScope(shield=True):
            if stored or not await file.exists() or await _holds(file, before):
                await file.unlink(missing_ok=True)
            else:
                output.note(f"Your text is kept in {name}")


async def _holds(file: anyio.Path, data: bytes) -> bool:
    return (await file.stat()).st_size == len(data) and await file.read_bytes() == data


class EditorFailed(ColdsnapError):
    code = "editor-failed"


def _editor() -> str:
    if command := os.environ.get("VISUAL") or os.environ.get("EDITOR"):
        return command
    if sys.stdin and sys.stdin.isatty():
        return DEFAULT_EDITOR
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


async def remove(options: RecordOptions) -> int:
    async with opened(options, changes=True) as memory:
        workspace, _ = await find_record(memory, options)
        _show(await memory.manager.remove(workspace, options.name))
        return memory.status


class RenameOptions(RecordOptions):
    name: str = argument("NAME")  # Again, since a subclass's arguments come first.
    new_name: str = argument("NEW_NAME")


async def rename(options: RenameOptions) -> int:
    async with opened(options, changes=True) as memory:
        workspace, _ = await find_record(memory, options)
        with _usage():
            entry = await memory.manager.rename(workspace, options.name, options.new_name)
        output.say(f"{options.name} is now {options.new_name}.")
        _show_state(entry)
        return memory.status


class PinOptions(BudgetOptions, RecordOptions):
    pass


async def pin(options: PinOptions) -> int:
    async with opened(options, changes=True) as memory:
        manager, budget = memory.manager, options.max_memory_bytes
        await manager.pin((await find_record(memory, options))[0], options.name)
        output.say(f"pinned  {options.name}", "green")
        rendered = await manager.render(
            memory.workspace, max_bytes=budget, search_hint=SEARCH_HINT, add_hint=ADD_HINT
        )
        pinned = {e.record.name for e in (await manager.read(memory.workspace)).records if e.pinned}
        if names := sorted(pinned.intersection(rendered.left_out)):
            output.note(
                f"warning: the pinned records pass --max-memory-bytes, so agents get only the name "
                f"of {', '.join(names)}. Raise that, or unpin or shorten a record."
            )
        return memory.status


async def unpin(options: RecordOptions) -> int:
    async with opened(options, changes=True) as memory:
        await memory.manager.unpin((await find_record(memory, options))[0], options.name)
        output.say(f"unpinned  {options.name}", "green")
        return memory.status


class PromoteOptions(MemoryOptions):
    name: str = argument("NAME")


async def promote(options: PromoteOptions) -> int:
    async with opened(options, changes=True) as memory:
        entries = await memory.manager.promote(memory.workspace, options.name)
        output.say(f"{options.name} is now in every Workspace's memory.")
        for entry in entries:
            _show_state(entry)
        if len(entries) > 1:
            output.note("To take it back, undo both of these.")
        return memory.status


class MoveOptions(MemoryOptions):
    old: str = argument("OLD_DIR", type=directory)
    new: str = argument("NEW_DIR", type=directory)


async def move(options: MoveOptions) -> int:
    async with opened(options, changes=True) as memory:
        moved = await memory.manager.move(options.old, options.new)
        if moved.old.id == moved.new.id:
            output.say(f"{options.new} has a memory of its own again.")
        else:
            output.say(f"Moved {output.counted(len(moved.records), 'record')} to {options.new}.")
        for name, new_name in moved.renamed.items():
            output.say(f"Both had a record named {name}; the moved one is now {new_name}.")
        memory.manager.notices.warn(*skipped_advice(moved.skipped))
        await _warn_if_missing(options.new)
        return memory.status


async def _warn_if_missing(place: str) -> None:
    """Probably a typing error, but a shared store may serve other machines."""
    if not await anyio.Path(place).is_dir():
        output.note(f"warning: there is no directory {place} on this machine.")


def _show(entry: LogEntry) -> None:
    show_changes(entry.changes)
    _show_state(entry)


def _show_state(entry: LogEntry) -> None:
    output.say(f"{entry.state}  {entry.id}{'  (global)' * (entry.workspace == GLOBAL)}", "green")


async def _text(argument: str, limits: Limits) -> str:
    if argument != "-":
        return argument
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("a text of - is read from a pipe or a file, and stdin is neither")
    data = await run_blocking(_record_in, sys.stdin.buffer, limits, "the text on stdin")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise UsageError("stdin is not UTF-8 text; save it as UTF-8") from None


def _record_in(file: BinaryIO, limits: Limits, subject: str) -> bytes:
    data = bytearray()
    while chunk := file.read(1 << 16):  # Not read(limit), which would set that much aside.
        data += chunk
        if len(data) > limits.max_record_bytes:
            raise limit_exceeded(limits, "max_record_bytes", subject)
    return bytes(data)


def _saved(name: str, limits: Limits) -> bytes:
    with open(name, "rb") as file:
        return _record_in(file, limits, "the edited file")


@contextmanager
def _usage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None


class AcceptOptions(MemoryOptions):
    review_id: str = argument("ID")
    names: tuple[str, ...] = argument("[NAME]...", required=False)


async def accept(options: AcceptOptions) -> int:
    """ID is the review's, or any unique start of it. Without a NAME, all of its changes."""
    async with opened(options, changes=True) as memory:
        review_id = complete(options.review_id, await memory.manager.entry_ids(), "change")
        _show(await memory.manager.accept(review_id, options.names or None))
        return memory.status


class UndoOptions(JsonOptions, MemoryOptions):
    review_id: str = argument("ID")


async def undo(options: UndoOptions) -> int:
    """ID is from `coldsnap memory log`, or any unique start of one."""
    async with opened(options, changes=True) as memory:
        entry_id = complete(options.review_id, await memory.manager.entry_ids(), "change")
        before = await memory.manager.entry(entry_id)
        entry = await memory.manager.undo(entry_id)
        if options.json:
            output.print_json(await _receipt(memory, entry))
        elif before.state == "undone":
            output.say(f"{entry.id} was already undone.")
        else:
            show_changes(inverted(entry.changes))
            output.say(f"undone  {entry.id}", "green")
        return memory.status


async def _receipt(memory: OpenMemory, entry: LogEntry) -> dict[str, object]:
    if isinstance(review := await memory.manager.journal.get(entry.id), Review):
        return receipt_json(receipt_of(review))
    return {"reviewId": entry.id, "sessionId": None, "state": entry.state, "attempt": 1}


class _Forget(Protocol):
    def __call__(self, *, dry_run: bool) -> Awaitable[Forgotten]: ...


class ForgetOptions(ScopeOptions):
    session: str | None = flag(metavar="ID", help="all that was learned from this Session")
    record: str | None = flag(metavar="NAME", help="every version of this record")
    all: bool = flag(help="the Workspace's records and history")
    yes: bool = flag("--yes", "-y", help="erase without asking")


async def forget(options: ForgetOptions) -> int:
    one_of(
        {f"--{name}": name in options.given for name in ("session", "record", "all")}, required=True
    )
    if not (options.yes or (sys.stdin and sys.stdin.isatty())):
        raise UsageError("there is no terminal to ask on: pass --yes to erase for good")
    async with AsyncExitStack() as stack:
        sessions = None
        if options.record is None:  # So that the very turns are barred, whatever their dates.
            with suppress(BackendError):
                connecting = connect_from(options, find=True)
                sessions = (await stack.enter_async_context(connecting)).sessions
        memory = await stack.enter_async_context(opened(options, changes=True, sessions=sessions))
        subject, erase = await _choose(memory, options, sessions)
        planned = await erase(dry_run=True)
        if not options.yes and not await _confirmed(subject, planned):
            output.note("Nothing was forgotten.")
            return output.REFUSED
        for line in _effects(await erase(dry_run=False)):
            output.say(line)
        output.say(f"forgotten  {subject}", "green")
    output.note("The agent's own log, and your backups, are as they were.")
    return memory.status


async def _choose(
    memory: OpenMemory, options: ForgetOptions, sessions: SessionPersistence | None
) -> tuple[str, _Forget]:
    manager, workspace = memory.manager, GLOBAL if options.is_global else memory.workspace
    if options.all:
        own = f"all memory of {memory.moved_to or memory.cwd}"
        subject = "all global memory" if options.is_global else own
        return subject, partial(manager.forget_all, workspace)
    if options.session is not None:
        session_id, workspace = await _session(memory, sessions, options.session)
        return f"Session {session_id}", partial(manager.forget_session, workspace, session_id)
    assert options.record is not None
    try:
        await manager.forget_record(workspace, options.record, dry_run=True)
    except RecordNotFound as missing:
        try:
            await manager.forget_record(workspace := GLOBAL, options.record, dry_run=True)
        except RecordNotFound:
            raise missing from None
    subject = f"{'global ' * (workspace == GLOBAL)}record {options.record}"
    return subject, partial(manager.forget_record, workspace, options.record)


async def _session(
    memory: OpenMemory, sessions: SessionPersistence | None, text: str
) -> tuple[str, Workspace]:
    """The sources are asked too: a Session that was never reviewed may be the one that is meant."""
    reviewed = await memory.manager.sessions()
    cwds: dict[str, str | None] = {}
    if sessions and text not in reviewed:
        with suppress(BackendError):
            cwds = {each.header.id: each.header.cwd for each in await sessions.list_snapshots()}
    session_id = complete(text, [*reviewed, *cwds], "Session")
    if session_id in reviewed:
        return session_id, reviewed[session_id]
    if session_id not in cwds:
        unknown = SessionRefused("not-found", session_id)
        unknown.add_note("`coldsnap memory log` names the Session of each change.")
        raise unknown
    return session_id, await memory.manager.resolve(cwds[session_id] or memory.cwd)


def _effects(forgotten: Forgotten) -> list[str]:
    kinds = {
        "remove": forgotten.removed,
        "put back to its earlier version:": forgotten.restored,
        "erase the later versions of": forgotten.later,
        "delete the copy": forgotten.files,
    }
    return [f"{verb} {name}" for verb, names in kinds.items() for name in names]


async def _confirmed(subject: str, planned: Forgotten) -> bool:
    for line in _effects(planned):
        output.note(line)
    output.note(f"This erases {subject}, with its history. It cannot be undone.")
    return await output.confirm("Forget it?")
