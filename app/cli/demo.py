"""`coldsnap demo`"""

import argparse

import anyio

from coldsnap.cli import output
from coldsnap.cli.demo_host import IDLE, LONG, DemoHost, open_demo_host
from coldsnap.cli.listing import show_table
from coldsnap.cli.prepare import show_summary
from coldsnap.pipeline import Pipeline, open_pipeline
from coldsnap.ports import SessionRefused
from coldsnap.ports.tasks import open_tasks
from coldsnap.ports.turns import turn_events


def configure(parser: argparse.ArgumentParser) -> None:
    """The demo has no options."""


async def run(args: argparse.Namespace) -> int:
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
    return output.DONE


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
