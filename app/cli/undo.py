"""`coldsnap undo`"""

import argparse

from coldsnap.cli import output
from coldsnap.cli.options import add_source_options
from coldsnap.cli.review_output import receipt_json, refuse, show_changes
from coldsnap.cli.target import connect_to_memory
from coldsnap.consolidation import NothingToUndo, Reviewer, ReviewNotFound, UndoConflict
from coldsnap.consolidation.changes import inverted
from coldsnap.ports import TargetConflict


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "review_id", metavar="REVIEW_ID", help="as `coldsnap consolidate` printed it"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the receipt, or an error, as JSON"
    )
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    try:
        async with connect_to_memory(args) as connection:
            reviewer = Reviewer(connection, connection.memory, None, connection.reviews)
            before = await reviewer.receipt(args.review_id)
            receipt = await reviewer.undo(args.review_id)
    except (ReviewNotFound, NothingToUndo, UndoConflict, TargetConflict) as refusal:
        return refuse(refusal, as_json=args.json)
    if args.json:
        output.print_json(receipt_json(receipt))
    elif before.state == "undone":
        output.say(f"{receipt.review_id} was already undone.")
    else:
        show_changes(inverted(receipt.changes))
        output.say(f"undone  {receipt.review_id}", "green")
    return output.DONE
