"""The subcommands of `coldsnap memory` that change it. Each then refreshes the blocks."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import get_args

import anyio

from coldsnap.blocks import skipped_advice
from coldsnap.cli import memory_forget, output
from coldsnap.cli.config import per_run
from coldsnap.cli.memory_editor import edited
from coldsnap.cli.memory_options import Action, OpenMemory, opened
from coldsnap.cli.options import UsageError, directory, limits_from
from coldsnap.cli.review_output import show_changes
from coldsnap.memory import GLOBAL, LogEntry, NothingToMove, RecordExists, RecordNotFound
from coldsnap.ports import MemoryRecord, TargetConflict, Workspace
from coldsnap.ports.memory import RecordType
from coldsnap.runtime.tasks import finish
from coldsnap.runtime.threads import run_blocking

REFUSALS = (NothingToMove, RecordExists, RecordNotFound, TargetConflict)


def configure(command: Callable[[str, Action, str], argparse.ArgumentParser]) -> None:
    add = command("add", _add, "remember something")
    add.add_argument("text", metavar="TEXT", help="or - to read it from stdin")
    add.add_argument("--name", help="such as use-tabs (default: made from the text)")
    edit = command("edit", _edit, "change a record, in your editor unless options say how")
    edit.add_argument("name", metavar="NAME")
    per_run(edit.add_argument("--text", help="the new content, or - to read it from stdin"))
    for each in add, edit:
        per_run(each.add_argument("--description", metavar="LINE", help="a summary"))
        per_run(each.add_argument("--type", choices=get_args(RecordType)))
    add.set_defaults(type="feedback")
    remove = command("remove", _remove, "delete a record, in a way that `undo` takes back")
    remove.add_argument("name", metavar="NAME")
    forget = command("forget", memory_forget.run, "erase for good, from the history too")
    memory_forget.configure(forget)
    for each in add, edit, remove, forget:
        each.add_argument(
            "--global", dest="is_global", action="store_true", help="in every Workspace's memory"
        )
    move = command("move", _move, "move or merge a Workspace's memory, with its history")
    move.add_argument("old", type=directory, metavar="OLD_DIR")
    move.add_argument("new", type=directory, metavar="NEW_DIR")


async def _add(args: argparse.Namespace) -> int:
    text = await _text(args.text)
    async with opened(args, create=True) as memory:
        workspace = GLOBAL if args.is_global else memory.workspace
        async with memory.changing(workspace):
            with _usage():
                entry = await memory.manager.add(
                    workspace, text, name=args.name, description=args.description, type=args.type
                )
            _show(entry)
        await _warn_if_missing(args.cwd)
        return memory.report()


async def _edit(args: argparse.Namespace) -> int:
    async with opened(args) as memory, AsyncExitStack() as stack:
        workspace, old = await _find(memory, args)
        text, description, type = args.text and await _text(args.text), args.description, args.type
        if (text, description, type) == (None, None, None):
            new = await stack.enter_async_context(edited(old, limits_from(args)))
            text, type = new.content, new.type
            description = None if new.description == old.description else new.description
        async with memory.changing(workspace):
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
        return memory.report()


async def _remove(args: argparse.Namespace) -> int:
    async with opened(args) as memory:
        workspace, record = await _find(memory, args)
        async with memory.changing(workspace):
            _show(await memory.manager.remove(workspace, record.name))
        return memory.report()


async def _move(args: argparse.Namespace) -> int:
    async with opened(args) as memory:
        moved = await memory.manager.move(args.old, args.new)
        output.say(f"Moved {output.counted(len(moved.records), 'record')} to {args.new}.")
        for name, new_name in moved.renamed.items():
            output.say(f"Both had a record named {name}; the moved one is now {new_name}.")
        memory.blocks.warnings += skipped_advice(moved.skipped)
        await finish(memory.blocks.move, moved.old, moved.new, args.old, args.new)
        await _warn_if_missing(args.new)
        return memory.report()


async def _warn_if_missing(directory: str) -> None:
    """Probably a typing error, but a shared store may serve other machines."""
    if not await anyio.Path(directory).is_dir():
        output.note(f"warning: there is no directory {directory} on this machine.")


async def _find(memory: OpenMemory, args: argparse.Namespace) -> tuple[Workspace, MemoryRecord]:
    """The Workspace's own record, else the global one."""
    workspace = GLOBAL if args.is_global else memory.workspace
    try:
        found = await memory.manager.get(workspace, args.name)
    except RecordNotFound:
        for warning in skipped_advice(await memory.manager.skipped(workspace)):
            output.note(warning)
        raise
    return GLOBAL if found.scope == "global" else workspace, found.record


def _show(entry: LogEntry) -> None:
    show_changes(entry.changes)
    output.say(f"{entry.state}  {entry.id}{'  (global)' * (entry.workspace == GLOBAL)}", "green")


async def _text(argument: str) -> str:
    if argument != "-":
        return argument
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("a text of - is read from a pipe or a file, and stdin is neither")
    try:
        return (await run_blocking(sys.stdin.buffer.read)).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise UsageError("stdin is not UTF-8 text; save it as UTF-8") from None


@contextmanager
def _usage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(str(error)) from None
