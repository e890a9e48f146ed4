"""What the commands that use memory, and no Session, share."""

import argparse
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from coldsnap.blocks import Blocks
from coldsnap.cli import output
from coldsnap.cli.options import add_source_options, directory, open_memory_from, size_of_at_least
from coldsnap.memory import GLOBAL, MemoryManager
from coldsnap.memory.render import DEFAULT_MAX_BYTES, MIN_BYTES
from coldsnap.ports import Workspace
from coldsnap.ports.reviews import ReviewStore
from coldsnap.runtime.tasks import finish

Action = Callable[[argparse.Namespace], Awaitable[int]]


def path(text: str) -> str:
    if not text:  # An unset shell variable, not the current directory.
        raise argparse.ArgumentTypeError("must not be empty")
    return os.path.expanduser(text)


def add_place_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cwd",
        type=directory,
        default=".",
        metavar="DIR",
        help="where the agent runs (default: here)",
    )
    add_source_options(parser)


def add_budget_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-memory-bytes",
        type=size_of_at_least(MIN_BYTES),
        default=DEFAULT_MAX_BYTES,
        metavar="SIZE",
        help=f"how much memory an agent is given (default: {DEFAULT_MAX_BYTES >> 10}K)",
    )


@dataclass(frozen=True)
class OpenMemory:
    """The store that the options name, and the Workspace of `--cwd`."""

    manager: MemoryManager
    reviews: ReviewStore
    blocks: Blocks
    cwd: str
    workspace: Workspace

    @asynccontextmanager
    async def changing(
        self, *workspaces: Workspace, everywhere: bool = False
    ) -> AsyncIterator[None]:
        """Bring their blocks in step afterwards, also after a Ctrl-C that came too late.

        Unknown blocks are looked for first, while the records still show whose they are.
        """
        await self.blocks.adopt(self.workspace, self.cwd)
        if others := {each.id for each in workspaces} - {self.workspace.id, GLOBAL.id}:
            for info in await self.manager.workspaces():
                if info.workspace.id in others and info.directory:
                    await self.blocks.adopt(info.workspace, info.directory)
        try:
            yield
        finally:
            everywhere = everywhere or GLOBAL in workspaces
            await finish(self.blocks.refresh, None if everywhere else workspaces)

    def report(self) -> int:
        """Say what happened to the blocks. Gives the exit status."""
        for note in dict.fromkeys([*self.blocks.notes, *self.blocks.warnings]):
            output.note(note)
        return output.FAILED if self.blocks.failed else output.DONE


@asynccontextmanager
async def opened(args: argparse.Namespace, *, create: bool = False) -> AsyncIterator[OpenMemory]:
    async with open_memory_from(args, create=create) as (store, reviews):
        manager = MemoryManager(store, reviews, global_memory=True)
        workspace = await manager.resolve(args.cwd)
        yield OpenMemory(manager, reviews, Blocks(manager, reviews), args.cwd, workspace)
