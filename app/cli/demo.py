"""`coldsnap demo`"""

import argparse

import anyio

from coldsnap.adapters.inmemory import InMemoryReviews
from coldsnap.cli import output, serve
from coldsnap.cli.demo_host import IDLE, LONG, REVIEWED, DemoHost, open_demo_host
from coldsnap.cli.demo_model import RuleModel
from coldsnap.cli.listing import show_table
from coldsnap.cli.options import UsageError
from coldsnap.cli.prepare import show_summary
from coldsnap.consolidation import Reviewer
from coldsnap.pipeline import Pipeline, open_pipeline
from coldsnap.ports import SessionRefused
from coldsnap.ports.turns import turn_events
from coldsnap.runtime.tasks import open_tasks

_LIVE_SECONDS = 30
_NOTICE = (
    "A demo Host: nothing is saved, and proposals come from a few offline rules, not from a "
    f"language model. Its Agent finishes {_LIVE_SECONDS} seconds after the start."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--serve", action="store_true", help="show the Host on the Sessions page, with reviews"
    )
    parser.add_argument(
        "--port", type=serve.port_number, metavar="N", help="with --serve (default: a free one)"
    )


async def run(args: argparse.Namespace) -> int:
    if args.serve:
        await _show_page(args.port or 0)
    elif args.port is not None:
        raise UsageError("--port needs --serve")
    else:
        await _tell_story()
    return output.DONE


async def _show_page(port: int) -> None:
    model, reviews = RuleModel(), InMemoryReviews()
    with serve.listening(port) as server:
        async with (
            open_demo_host(live_for=_LIVE_SECONDS) as host,
            open_pipeline(host.sessions, host.agents, host.memory, receipts=reviews) as pipeline,
        ):
            reviewer = Reviewer(pipeline, host.memory, model, reviews, sessions=host.sessions)
            await reviewer.commit(await reviewer.propose(REVIEWED))  # Some memory to start from.
            model.seconds = 1
            await serve.show_page(server, pipeline, reviewer, notice=_NOTICE)


async def _tell_story() -> None:
    async with (
        open_demo_host() as host,
        open_pipeline(host.sessions, host.agents, host.memory) as pipeline,
    ):
        _heading("1. A small Host is running. Which of its Sessions are safe to consolidate?")
        show_table(await pipeline.catalog.list())

        _heading(f"2. Freeze {IDLE!r}: one source revision, one generation of memory.")
        show_summary(await pipeline.consolidator.prepare(IDLE))

        _heading(f"3. Freeze {LONG!r}, which its user writes to while it is being read.")
        await _freeze_under_drift(host, pipeline)

        _heading("4. Once it is quiet, the freeze succeeds, and holds the new turn too.")
        show_summary(await pipeline.consolidator.prepare(LONG))


async def _freeze_under_drift(host: DemoHost, pipeline: Pipeline) -> None:
    async def write() -> None:
        await anyio.sleep(0.2)
        host.sessions.append(LONG, turn_events(user="Wait, keep the old table.", assistant="Kept."))
        output.say(f"A new turn arrives after {host.sessions.events_read} events have been read.")

    async with open_tasks() as tasks:
        tasks.start_soon(write)
        try:
            show_summary(await pipeline.consolidator.prepare(LONG))
        except SessionRefused as refusal:
            output.say(f"Refused ({refusal.code}): {refusal}.", "yellow")
            output.say(f"Drift cancelled the reading after {host.sessions.events_read} events.")


def _heading(text: str) -> None:
    output.say()
    output.say(text, "bold")
    output.say()
