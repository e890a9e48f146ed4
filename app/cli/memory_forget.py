"""`coldsnap memory forget`"""

import argparse
import sys
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Protocol

from coldsnap.cli import output
from coldsnap.cli.ids import complete
from coldsnap.cli.memory_options import OpenMemory, opened
from coldsnap.cli.options import UsageError, connect_from
from coldsnap.memory import GLOBAL, Forgotten, RecordNotFound
from coldsnap.ports import BackendError, SessionRefused, SourceNotFound, Workspace


class _Forget(Protocol):
    def __call__(self, *, dry_run: bool) -> Awaitable[Forgotten]: ...


def configure(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--session", metavar="ID", help="all that was learned from this Session")
    what.add_argument("--record", metavar="NAME", help="every version of this record")
    what.add_argument("--all", action="store_true", help="the Workspace's records and history")
    parser.add_argument("--yes", "-y", action="store_true", help="erase without asking")


async def run(args: argparse.Namespace) -> int:
    if not (args.yes or (sys.stdin and sys.stdin.isatty())):
        raise UsageError("there is no terminal to ask on: pass --yes to erase for good")
    async with opened(args) as memory:
        try:
            subject, forget = await _choose(memory, args)
        except RecordNotFound:
            await memory.blocks.refresh()  # An earlier run may have been killed just before this.
            memory.report()
            raise
        planned = await forget(dry_run=True)
        if not args.yes and not await _confirmed(subject, planned):
            output.note("Nothing was forgotten.")
            return output.REFUSED
        async with memory.changing(*planned.workspaces, everywhere=True):
            for line in _effects(await forget(dry_run=False)):
                output.say(line)
            output.say(f"forgotten  {subject}", "green")
        status = memory.report()
    output.note("The agent's own log, and your backups, are as they were.")
    return status


async def _choose(memory: OpenMemory, args: argparse.Namespace) -> tuple[str, _Forget]:
    manager, workspace = memory.manager, GLOBAL if args.is_global else memory.workspace
    if args.all:
        subject = "all global memory" if args.is_global else f"all memory of {memory.cwd}"
        return subject, partial(manager.forget_all, workspace)
    if args.session is not None:
        session_id, workspace = await _session(memory, args)
        return f"Session {session_id}", partial(manager.forget_session, workspace, session_id)
    try:
        await manager.forget_record(workspace, args.record, dry_run=True)
    except RecordNotFound as missing:
        try:
            await manager.forget_record(workspace := GLOBAL, args.record, dry_run=True)
        except RecordNotFound:
            raise missing from None
    subject = f"{'global ' * (workspace == GLOBAL)}record {args.record}"
    return subject, partial(manager.forget_record, workspace, args.record)


async def _session(memory: OpenMemory, args: argparse.Namespace) -> tuple[str, Workspace]:
    """The sources are asked too: a Session that was never reviewed may be the one that is meant."""
    reviewed = await memory.manager.sessions()
    cwds: dict[str, str | None] = {}
    if args.session not in reviewed:
        with suppress(SourceNotFound, BackendError):
            async with connect_from(args, find=True) as connection:
                snapshots = await connection.sessions.list_snapshots()
            cwds = {each.header.id: each.header.cwd for each in snapshots}
    session_id = complete(args.session, [*reviewed, *cwds], "Session")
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
    return (await output.ask("Forget it? [y/N]") or "").lower() in ("y", "yes")
