"""`coldsnap memory`, and its subcommands that only read."""

import argparse
import sys

from coldsnap.blocks import block_at, left_out_advice, skipped_advice, stranded_advice
from coldsnap.cli import memory_changes, output
from coldsnap.cli.config import per_run
from coldsnap.cli.memory_options import (
    Action,
    OpenMemory,
    add_budget_option,
    add_place_options,
    opened,
    path,
)
from coldsnap.cli.options import UsageError, count
from coldsnap.cli.review_output import refuse
from coldsnap.memory import GLOBAL, Found, LogEntry
from coldsnap.memory.wire import record_json
from coldsnap.ports._internal.text import visible


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_show)
    parser.add_argument("--query", metavar="TEXT", help="over the budget, keep what bears on this")
    into = parser.add_argument(
        "--into",
        type=path,
        action="append",
        metavar="FILE",
        help="keep the memory in one marked block of this file; may be repeated",
    )
    per_run(into)
    add_budget_option(parser)
    add_place_options(parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, action: Action, summary: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        added = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        added.set_defaults(action=action)
        add_place_options(added)
        return added

    search = command("search", _search, "find records, best match first")
    search.add_argument("words", nargs="+", metavar="QUERY")
    per_run(search.add_argument("--limit", type=count, default=10, metavar="N", help="default: 10"))
    log = command("log", _log, "list every change, newest first")
    workspaces = command("workspaces", _workspaces, "list the store's Workspaces")
    for each in search, log, workspaces:
        each.add_argument("--json", action="store_true", help="print JSON")
    memory_changes.configure(command)


async def run(args: argparse.Namespace) -> int:
    action: Action = args.action
    if action is not _show and (args.into or args.query):
        raise UsageError("--into and --query are for `coldsnap memory` with no command")
    try:
        return await action(args)
    except memory_changes.REFUSALS as refusal:
        return refuse(refusal, as_json=getattr(args, "json", False))


async def _show(args: argparse.Namespace) -> int:
    async with opened(args) as memory:
        manager, workspace, budget = memory.manager, memory.workspace, args.max_memory_bytes
        if args.into:
            blocks = [
                block_at(file, workspace, max_bytes=budget, query=args.query) for file in args.into
            ]
            await _note_state(memory, skipped=False)
            written = await memory.blocks.write(blocks, args.cwd)
            if written == len(blocks) and not memory.blocks.notes:
                memory.blocks.notes += [f"{file} is up to date." for file in args.into]
            return memory.report()
        rendered = await manager.render(workspace, query=args.query, max_bytes=budget)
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
    if read.skipped or any(each.scope == "workspace" for each in read.records):
        return True
    output.note(f"The Workspace of {memory.cwd} has no memory{' of its own' * bool(read.records)}.")
    if stranded := sum(info.stranded for info in await memory.manager.workspaces()):
        output.note(
            f"The memory of {output.counted(stranded, 'Workspace')} is stranded, as after a "
            "rename: see `coldsnap memory workspaces` and `coldsnap memory move`."
        )
    return False


async def _search(args: argparse.Namespace) -> int:
    async with opened(args) as memory:
        hits = await memory.manager.search(memory.workspace, " ".join(args.words), args.limit)
        if args.json:
            output.print_json({"records": [record_json(hit) for hit in hits]})
        else:
            for hit in hits:
                _show_hit(hit)
        if await _note_state(memory) and not (hits or args.json):
            output.note("No record matches.")
    return output.DONE


def _show_hit(hit: Found) -> None:
    record = hit.record
    facts = [record.type, hit.scope == "global" and "global", hit.date and f"{hit.date:%Y-%m-%d}"]
    output.say(f"{record.name} ({', '.join(fact for fact in facts if fact)})", "bold")
    for text in dict.fromkeys([record.description, record.content.rstrip("\n")]):
        for line in visible(text.expandtabs(4)).split("\n"):
            output.say(f"  {line}".rstrip())
    output.say()


async def _log(args: argparse.Namespace) -> int:
    async with opened(args) as memory:
        entries = [*await memory.manager.log(memory.workspace), *await memory.manager.log(GLOBAL)]
    entries.sort(key=lambda entry: entry.date or "", reverse=True)
    if args.json:
        output.print_json({"entries": [_entry_json(entry) for entry in entries]})
    elif not entries:
        output.note(f"The memory of {args.cwd} has no history.")
    else:
        for entry in entries:
            _show_entry(entry)
    return output.DONE


def _entry_json(entry: LogEntry) -> dict[str, object]:
    return {
        "id": entry.id,
        "date": entry.date,
        "state": entry.state,
        "sessionId": entry.session_id,
        "changes": [{"name": each.name, "action": each.action} for each in entry.changes],
    }


def _show_entry(entry: LogEntry) -> None:
    output.say(f"{entry.state}  {entry.id}", "green" if entry.state == "committed" else "yellow")
    origins = {"review": f"Session {entry.session_id}", "edit": "by hand", "forget": "a forgetting"}
    origin = origins[entry.kind]
    output.say(f"  {entry.date}  {origin}{'  (global)' * (entry.workspace == GLOBAL)}", "dim")
    for change in entry.changes:
        output.say(f"  {change.action} {change.name}")


async def _workspaces(args: argparse.Namespace) -> int:
    async with opened(args) as memory:
        infos = await memory.manager.workspaces()
    if args.json:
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
