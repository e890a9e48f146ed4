"""`coldsnap memory`"""

import argparse
import os
import sys

from coldsnap.adapters.instruction_file import update_block
from coldsnap.cli import output
from coldsnap.cli.options import add_source_options
from coldsnap.cli.target import add_budget_option, connect_to_memory
from coldsnap.consolidation.recall import render_memory


def _path(text: str) -> str:
    if not text:  # An unset shell variable, not the current directory.
        raise argparse.ArgumentTypeError("must not be empty")
    return os.path.expanduser(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cwd",
        type=lambda text: os.path.abspath(_path(text)),
        default=".",
        metavar="DIR",
        help="where the agent runs (default: here)",
    )
    parser.add_argument(
        "--into",
        type=_path,
        metavar="FILE",
        help="keep the memory in one marked block of this file",
    )
    add_budget_option(parser)
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    async with connect_to_memory(args) as connection:
        workspace = await connection.memory.resolve(args.cwd)
        records = (await connection.memory.read(workspace)).records
    text = render_memory(records, max_bytes=args.max_memory_bytes)
    if not records:
        output.note(f"The Workspace of {args.cwd} has no memory.")
    if args.into is None:
        sys.stdout.buffer.write(text.encode())
    elif await update_block(args.into, text):
        output.note(f"Updated {args.into}.")
    elif records:
        output.note(f"{args.into} is up to date.")
    return output.DONE
