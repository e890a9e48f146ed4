"""`coldsnap undo`"""

import argparse

from coldsnap.cli import output
from coldsnap.cli.ids import complete
from coldsnap.cli.memory_options import OpenMemory, add_place_options, opened
from coldsnap.cli.review_output import receipt_json, refuse, show_changes
from coldsnap.consolidation.results import receipt_of
from coldsnap.journal.changes import inverted
from coldsnap.journal.review import Review
from coldsnap.journal.store import Journal
from coldsnap.memory import LogEntry, NothingToUndo, ReviewNotFound, UndoConflict
from coldsnap.ports import TargetConflict


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "review_id", metavar="ID", help="from `coldsnap memory log`, or any unique start of one"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the receipt, or an error, as JSON"
    )
    add_place_options(parser)


async def run(args: argparse.Namespace) -> int:
    try:
        async with opened(args) as memory:
            return await _undo(memory, args)
    except (ReviewNotFound, NothingToUndo, UndoConflict, TargetConflict) as refusal:
        return refuse(refusal, as_json=args.json)


async def _undo(memory: OpenMemory, args: argparse.Namespace) -> int:
    entry_id = complete(args.review_id, await memory.manager.entry_ids(), "change")
    before = await memory.manager.entry(entry_id)
    async with memory.changing(before.workspace):
        entry = await memory.manager.undo(entry_id)
        if args.json:
            output.print_json(await _receipt(memory, entry))
        elif before.state == "undone":
            output.say(f"{entry.id} was already undone.")
        else:
            show_changes(inverted(entry.changes))
            output.say(f"undone  {entry.id}", "green")
    return memory.report()


async def _receipt(memory: OpenMemory, entry: LogEntry) -> dict[str, object]:
    if isinstance(review := await Journal(memory.reviews).get(entry.id), Review):
        return receipt_json(receipt_of(review))
    return {"reviewId": entry.id, "sessionId": None, "state": entry.state, "attempt": 1}
