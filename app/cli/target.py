"""For the commands that need memory but no Session."""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coldsnap.cli.options import connect_from, limits_from, size_of_at_least
from coldsnap.consolidation.recall import DEFAULT_MAX_BYTES, MIN_BYTES
from coldsnap.pipeline import open_pipeline
from coldsnap.wiring import Connection, as_url


def add_budget_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-memory-bytes",
        type=size_of_at_least(MIN_BYTES),
        default=DEFAULT_MAX_BYTES,
        metavar="SIZE",
        help=f"how much memory an agent is given (default: {DEFAULT_MAX_BYTES >> 10}K)",
    )


@asynccontextmanager
async def connect_to_memory(args: argparse.Namespace) -> AsyncIterator[Connection]:
    """As `connect_from`, but `--memory` alone needs no DSH home."""
    if args.source is not None or not args.memory:
        async with connect_from(args) as connection:
            yield connection
    elif as_url(args.memory):
        async with connect_from(
            argparse.Namespace(**vars(args) | {"source": args.memory})
        ) as connection:
            yield connection
    else:
        from coldsnap.adapters.inmemory import InMemoryAgents, InMemorySessions
        from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews

        limits = limits_from(args)
        sessions, agents = InMemorySessions(), InMemoryAgents()
        memory, reviews = MarkdownMemory(args.memory, limits=limits), MarkdownReviews(args.memory)
        async with open_pipeline(sessions, agents, memory) as empty:
            yield Connection(empty.catalog, empty.consolidator, sessions, agents, memory, reviews)
