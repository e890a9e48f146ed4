"""The commands that read memory: `memory`, some of its subcommands, and `mcp`."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from heapq import merge
from importlib.util import find_spec
from typing import TYPE_CHECKING

from coldsnap.cli import output
from coldsnap.cli.config import argument, flag
from coldsnap.cli.options import (
    BudgetOptions,
    JsonOptions,
    MemoryOptions,
    Refused,
    ScopeOptions,
    count,
    open_memory_from,
    path,
)
from coldsnap.memory import (
    GLOBAL,
    Found,
    LogEntry,
    MemoryManager,
    NothingToMove,
    NothingToUndo,
    RecordExists,
    RecordNotFound,
    ReviewNotFound,
    UndoConflict,
)
from coldsnap.memory.blocks import (
    block_at,
    left_out_advice,
    moved_advice,
    skipped_advice,
    stranded_advice,
)
from coldsnap.memory.reading import promotion_advice
from coldsnap.memory.render import ADD_HINT, SEARCH_HINT
from coldsnap.memory.results import record_json
from coldsnap.ports import SessionPersistence, TargetConflict, Workspace
from coldsnap.ports._internal.dates import to_time
from coldsnap.ports._internal.text import visible
from coldsnap.ports.errors import MissingExtra
from coldsnap.runtime.threads import run_blocking

if TYPE_CHECKING:
    from coldsnap.history import SessionHistory

_REFUSALS = (
    NothingToMove,
    NothingToUndo,
    RecordExists,
    RecordNotFound,
    ReviewNotFound,
    TargetConflict,
    UndoConflict,
)


@dataclass(frozen=True)
class OpenMemory:
    """The store that the options name, and the Workspace of `--cwd`, which may have moved."""

    manager: MemoryManager
    cwd: str
    workspace: Workspace
    moved_to: str | None = None

    @property
    def status(self) -> int:
        return output.FAILED if self.manager.notices.failed else output.DONE


@asynccontextmanager
async def opened(
    options: MemoryOptions,
    *,
    create: bool = False,
    changes: bool = False,
    sessions: SessionPersistence | None = None,
) -> AsyncIterator[OpenMemory]:
    """Afterwards it says what happened along the way, as to the blocks."""
    async with open_memory_from(options, create=create) as (store, reviews):
        manager = MemoryManager(store, reviews, global_memory=True, sessions=sessions)
        try:
            workspace = await manager.resolve(options.cwd)
            if changes:  # It may be a worktree or a subfolder, where the manager would not look.
                await manager.blocks.adopt(workspace, options.cwd)
            if moved_to := await manager.moved_to(options.cwd, workspace):
                output.note(moved_advice(await manager.router.directory_of(options.cwd), moved_to))
            yield OpenMemory(manager, options.cwd, workspace, moved_to)
        except _REFUSALS as refusal:
            raise Refused(refusal) from None
        finally:
            for notice in manager.notices.take():
                output.note(notice)


class ShowOptions(BudgetOptions, MemoryOptions):
    query: str | None = flag(help="over the budget, keep what bears on this")
    into: tuple[str, ...] = flag(
        type=path,
        metavar="FILE",
        help="keep the memory in one marked block of this file; may be repeated",
    )


async def show(options: ShowOptions) -> int:
    async with opened(options) as memory:
        manager, workspace, budget = memory.manager, memory.workspace, options.max_memory_bytes
        if options.into:
            blocks = [
                block_at(file, workspace, max_bytes=budget, query=options.query)
                for file in options.into
            ]
            await _note_state(memory, skipped=False)
            written = await manager.blocks.write(blocks, options.cwd)
            if written == len(blocks) and not manager.notices.has_notes:
                for file in options.into:
                    manager.notices.note(f"{file} is up to date.")
            return memory.status
        rendered = await manager.render(
            workspace,
            query=options.query,
            max_bytes=budget,
            search_hint=SEARCH_HINT,
            add_hint=ADD_HINT,
        )
        sys.stdout.buffer.write(rendered.text.encode())
        if rendered.left_out:
            output.note(left_out_advice(rendered))
        await _note_state(memory)
    return output.DONE


async def _note_state(memory: OpenMemory, *, skipped: bool = True) -> bool:
    """Whether the Workspace has records. Names skipped files, and where missing memory may be."""
    read = await memory.manager.read(memory.workspace)
    for warning in skipped_advice(read.skipped if skipped else ()):
        output.note(warning)
    for each in read.records:
        if each.everywhere:
            output.note(promotion_advice(each.record.name))
    if read.skipped or any(each.scope == "workspace" for each in read.records):
        return True
    output.note(f"The Workspace of {memory.cwd} has no memory{' of its own' * bool(read.records)}.")
    if stranded := sum(info.stranded for info in await memory.manager.workspaces()):
        output.note(
            f"The memory of {output.counted(stranded, 'Workspace')} is stranded, as after a "
            "rename: see `coldsnap memory workspaces` and `coldsnap memory move`."
        )
    return False


class ReportOptions(JsonOptions, MemoryOptions):
    pass


class SearchOptions(ReportOptions):
    words: tuple[str, ...] = argument("QUERY...")
    limit: int = flag(type=count, default="10", metavar="N", help="the most records to print")


async def search(options: SearchOptions) -> int:
    async with opened(options) as memory:
        hits = await memory.manager.search(memory.workspace, " ".join(options.words), options.limit)
        if options.json:
            output.print_json({"records": [record_json(hit) for hit in hits]})
        else:
            for hit in hits:
                _show_hit(hit)
        if await _note_state(memory) and not (hits or options.json):
            output.note("No record matches.")
    return output.DONE


def _show_hit(hit: Found) -> None:
    record = hit.record
    facts = [
        record.type,
        hit.scope == "global" and "global",
        hit.kind == "observed" and "observed",
        hit.pinned and "pinned",
        hit.date and f"{hit.date:%Y-%m-%d}",
    ]
    output.say(f"{record.name} ({', '.join(fact for fact in facts if fact)})", "bold")
    for text in dict.fromkeys([record.description, record.content.rstrip("\n")]):
        for line in visible(text.expandtabs(4)).split("\n"):
            output.say(f"  {line}".rstrip())
    if source := hit.session_id or next(reversed(hit.sessions), None):
        output.say(f"  from Session {source}", "dim")
    output.say()


class RecordOptions(MemoryOptions):
    name: str = argument("NAME")
    is_global: bool = flag("--global", help="in every Workspace's memory")


async def find_record(memory: OpenMemory, options: RecordOptions) -> tuple[Workspace, Found]:
    """The Workspace's own record, else the global one."""
    workspace = GLOBAL if options.is_global else memory.workspace
    try:
        found = await memory.manager.get(workspace, options.name)
    except RecordNotFound:
        for warning in skipped_advice(await memory.manager.skipped(workspace)):
            output.note(warning)
        raise
    return GLOBAL if found.scope == "global" else workspace, found


class ShowRecordOptions(JsonOptions, RecordOptions):
    pass


async def show_record(options: ShowRecordOptions) -> int:
    async with opened(options) as memory:
        workspace, found = await find_record(memory, options)
        versions = await memory.manager.versions(workspace, options.name)
    if options.json:
        listed = [each.model_dump(by_alias=True) for each in versions]
        output.print_json(record_json(found) | {"versions": listed})
        return output.DONE
    from coldsnap.cli.review_output import show_changes  # It loads all of consolidation.

    _show_hit(found)
    if found.repeats:
        output.say(f"You have said it again {output.counted(found.repeats, 'time')}.")
    if len(found.sessions) > 1:
        output.say(f"It was learned from the Sessions {', '.join(found.sessions)}.")
    if found.everywhere:
        output.say(promotion_advice(options.name))
    for entry in versions:
        _show_origin(entry)
        show_changes(entry.changes)
    return output.DONE


async def log(options: ReportOptions) -> int:
    async with opened(options) as memory:
        logs = await memory.manager.log(memory.workspace), await memory.manager.log(GLOBAL)
    # Not sorted: each log is in the order of its changes, whatever the clock did.
    entries = list(merge(*logs, key=_time_of, reverse=True))
    if options.json:
        output.print_json({"entries": [_entry_json(entry) for entry in entries]})
    elif not entries:
        output.note(f"The memory of {options.cwd} has no history.")
    else:
        for entry in entries:
            _show_entry(entry)
    return output.DONE


def _time_of(entry: LogEntry) -> int:
    return to_time(entry.date) if entry.date else 0


def _entry_json(entry: LogEntry) -> dict[str, object]:
    return {
        "id": entry.id,
        "date": entry.date,
        "state": entry.state,
        "sessionId": entry.session_id,
        "changes": [{"name": each.name, "action": each.action} for each in entry.changes],
    }


def _show_entry(entry: LogEntry) -> None:
    _show_origin(entry)
    for change in entry.changes:
        output.say(f"  {change.action} {change.name}")


def _show_origin(entry: LogEntry) -> None:
    output.say(f"{entry.state}  {entry.id}", "green" if entry.state == "committed" else "yellow")
    origins = {
        "review": f"Session {entry.session_id}",
        "edit": "by hand",
        "tidy": "a tidying",
        "forget": "a forgetting",
    }
    origin = origins[entry.kind]
    output.say(f"  {entry.date}  {origin}{'  (global)' * (entry.workspace == GLOBAL)}", "dim")


async def workspaces(options: ReportOptions) -> int:
    async with opened(options) as memory:
        infos = await memory.manager.workspaces()
    if options.json:
        listed = [
            info.workspace.model_dump(include={"id", "name"})
            | info.model_dump(include={"directory", "records", "stranded"})
            for info in infos
        ]
        output.print_json({"workspaces": listed})
    elif not infos:
        output.note("The store has no Workspace.")
    else:
        rows = [
            [
                (info.workspace.name, None),
                (f"{info.records:,}", None),
                (info.directory or "unknown", "yellow" if info.stranded else None),
            ]
            for info in infos
        ]
        output.table(["WORKSPACE", "RECORDS", "DIRECTORY"], rows)
    for info in infos:
        if info.stranded:
            output.note(stranded_advice(info))
    return output.DONE


class McpOptions(BudgetOptions, ScopeOptions, MemoryOptions):
    tools_only: bool = flag(
        help="leave the memory out of the instructions, as when a hook gives it"
    )


async def serve_mcp(options: McpOptions) -> int:
    if find_spec("mcp") is None:
        raise MissingExtra("mcp")
    from coldsnap.mcp.server import add_history, build_server, serve_stdio

    @asynccontextmanager
    async def history() -> AsyncIterator[tuple["SessionHistory", Workspace]]:
        """A server lives for days, and what is excluded meanwhile must not wait for its end."""
        from coldsnap.cli.history import opened

        now = await run_blocking(options.reread)
        async with opened(now, now, find=False) as (history, workspace, _):
            yield history, workspace

    async with opened(options) as memory:
        budget = None if options.tools_only else options.max_memory_bytes
        server = await build_server(memory.manager, options.cwd, max_bytes=budget)
        add_history(server, history)
        # The SDK reads stdin in a thread that no cancellation ends, and we have no write to finish.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        await serve_stdio(server)
    return output.DONE
