"""`coldsnap mcp`"""

import argparse
import signal
from importlib.util import find_spec

from coldsnap.cli import output
from coldsnap.cli.memory_options import add_budget_option, add_place_options, opened
from coldsnap.ports.errors import MissingExtra


def configure(parser: argparse.ArgumentParser) -> None:
    add_budget_option(parser)
    add_place_options(parser)


async def run(args: argparse.Namespace) -> int:
    if find_spec("mcp") is None:
        raise MissingExtra("mcp")
    from coldsnap.mcp.server import build_server

    async with opened(args) as memory:
        server = await build_server(memory.manager, args.cwd, max_bytes=args.max_memory_bytes)
        # The SDK reads stdin in a thread that no cancellation ends, and we have no write to finish.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        await server.run_stdio_async()
    return output.DONE
