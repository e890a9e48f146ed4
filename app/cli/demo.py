"""`coldsnap demo`: a small Host, a model made of rules, and the story told with them."""

import json
import math
import re
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import anyio

from coldsnap.adapters.inmemory import (
    InMemoryAgents,
    InMemoryMemory,
    InMemoryReviews,
    InMemorySessions,
)
from coldsnap.cli import output, serve
from coldsnap.cli.config import Options, UsageError, flag
from coldsnap.cli.listing import show_table
from coldsnap.cli.options import port_number
from coldsnap.cli.prepare import show_summary
from coldsnap.consolidation import Reviewer
from coldsnap.pipeline import Pipeline, open_pipeline
from coldsnap.ports import Inspection, SessionRefused, Snapshot
from coldsnap.ports.model import ModelReply, ModelRequest
from coldsnap.ports.turns import turn_events
from coldsnap.runtime.tasks import open_tasks

IDLE, LONG, LIVE, REVIEWED = "code-style", "migration", "flaky-test", "onboarding"

_LIVE_SECONDS = 30
_NOTICE = (
    "A demo Host: nothing is saved, and proposals come from a few offline rules, not from a "
    f"language model. Its Agent finishes {_LIVE_SECONDS} seconds after the start."
)

_KINDS = {
    "reference": re.compile(r"https?://"),
    "feedback": re.compile(r"\b(?:always|never|from now on|before each)\b", re.IGNORECASE),
    "project": re.compile(r"\bwe (?:use|deploy|decided|support)\b", re.IGNORECASE),
}
_FILLER = re.compile(
    "always|never|from|now|before|after|each|every|the|and|for|our|are|not|that|with|use|keep|run"
    "|forget|about|rule|decided|https?|example|com"
)


class SlowSessions(InMemorySessions):
    """Takes as long as a remote store might, which leaves time for things to change."""

    def __init__(self) -> None:
        super().__init__()
        self.events_read = 0

    async def list_snapshots(self) -> Sequence[Snapshot]:
        await anyio.sleep(0.05)
        return await super().list_snapshots()

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        await anyio.sleep(0.001)
        return await super().snapshots_of(session_ids)

    async def inspect(self, session_id: str) -> Inspection:
        inspection = await super().inspect(session_id)
        self.events_read = 0
        for _ in inspection.events:
            await anyio.sleep(0.002)
            self.events_read += 1
        return inspection


@dataclass
class DemoHost:
    sessions: SlowSessions = field(default_factory=SlowSessions)
    agents: InMemoryAgents = field(default_factory=InMemoryAgents)
    memory: InMemoryMemory = field(default_factory=InMemoryMemory)

    def start(
        self, session_id: str, cwd: str | None, title: str, *turns: tuple[str, str], minutes: int
    ) -> None:
        """A Session that began `minutes` ago."""
        created_at = int(time.time() - 60 * minutes) * 1000
        self.sessions.create(session_id, cwd=cwd, title=title, created_at=created_at)
        for user, assistant in turns:
            turn = turn_events(user=user, assistant=assistant, time=created_at)
            self.sessions.append(session_id, turn)

    async def run_agent(self, session_id: str, seconds: float) -> None:
        with self.agents.running(session_id):
            with anyio.move_on_after(seconds):
                for step in count(1):
                    report = f"Test run {step} failed."
                    turn = turn_events(assistant=report, tools=[("bash", "failed")])
                    self.sessions.append(session_id, turn)
                    await anyio.sleep(1)
            last = turn_events(
                user="It was the clock. Never sleep in tests; advance the fake clock instead.",
                assistant="test_cart now advances the fake clock, and passes.",
                tools=["edit", "bash"],
            )
            self.sessions.append(session_id, last)

    async def keep_syncing(self, session_id: str) -> None:
        """A writer that is no Agent, so that only the revision gives it away."""
        for batch in count(1):
            self.sessions.replace(session_id, turn_events(user=f"Synced copy {batch}."))
            await anyio.sleep(0.01)


@asynccontextmanager
async def open_demo_host(*, live_for: float = math.inf) -> AsyncIterator[DemoHost]:
    """The Agent of the Session `LIVE` finishes its work after `live_for` seconds."""
    host = DemoHost()
    host.start(LIVE, "/srv/shop", "Fix the flaky test", ("Fix test_cart.", "Looking."), minutes=2)
    host.start(
        IDLE,
        "/srv/shop",
        "Code style for the shop",
        ("Always keep prices in integer cents, never in floats.", "Understood: integer cents."),
        ("Run the linter and the type checker before each commit.", "I will run both first."),
        ("Forget the rule about Friday deploys. We have rollbacks now.", "Noted."),
        minutes=45,
    )
    tables = [(f"Migrate table {number}.", "Done.") for number in range(1, 301)]
    decision = ("We use PostgreSQL advisory locks to keep migrations apart.", "I will take one.")
    host.start(LONG, "/srv/billing", "Migrate the billing tables", decision, *tables, minutes=190)
    host.start("laptop-sync", "/srv/blog", "Draft synced from a laptop", minutes=420)
    host.start(
        REVIEWED,
        "/srv/shop",
        "A tour of the shop's repository",
        ("Run the linter before each commit.", "I will."),
        ("Never start deploys on a Friday.", "Understood."),
        ("The checkout runbook is at https://wiki.example.com/checkout.", "I have read it."),
        minutes=1600,
    )
    monad, regex = ("What is a monad?", "A pattern."), ("Match dates.", "Here is one.")
    host.start("quick-question", None, "What is a monad?", monad, minutes=3100)
    host.start("scratch", "tmp/scratch", "Try out a regex", regex, minutes=7400)
    async with open_tasks() as tasks:
        tasks.start_soon(host.run_agent, LIVE, live_for)
        tasks.start_soon(host.keep_syncing, "laptop-sync")
        yield host
        tasks.cancel_scope.cancel()


class RuleModel:
    """No language model: keeps what the user says, if it is a rule, a decision or a link.

    A sentence that shares two keywords with a record replaces it, or, if it starts with
    "Forget", deletes it. Tidying merges records with the same keywords. Each answer takes
    `seconds`, which leaves time to cancel.
    """

    def __init__(self, seconds: float = 0) -> None:
        self.seconds = seconds

    async def complete(self, request: ModelRequest) -> ModelReply:
        await anyio.sleep(self.seconds)
        data = json.loads(request.data)
        if "turns" not in data:
            return ModelReply(arguments=json.dumps({"merges": _merges_of(data["records"])}))
        stored = {record["name"]: record["content"] for record in data["workspaceRecords"]}
        changes: dict[str, dict[str, Any]] = {}
        for turn in data["turns"]:
            evidence = [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}]
            for sentence in re.split(r"(?<=[.!?])\s+", " ".join(turn["user"])):
                if found := _change_for(sentence, stored):
                    name, change = found
                    changes[name] = change | {"evidence": evidence}
        outcome = "changes" if changes else "no-change"
        return ModelReply(
            arguments=json.dumps({"outcome": outcome, "changes": [*changes.values()]})
        )


def _change_for(sentence: str, stored: Mapping[str, str]) -> tuple[str, dict[str, Any]] | None:
    words = _keywords(sentence)
    known = next((name for name in stored if len({*words} & {*_keywords(stored[name])}) > 1), None)
    if sentence.lower().startswith("forget"):
        return (known, {"action": "delete", "name": known}) if known else None
    kind = next((kind for kind, pattern in _KINDS.items() if pattern.search(sentence)), None)
    if kind is None or len(words) < 2:
        return None
    name = known or "-".join(words[:3])
    description = f"About {name.replace('-', ' ')}"
    record = {"name": name, "description": description, "type": kind, "content": sentence}
    return name, {"action": "put", "record": record}


def _merges_of(records: list[dict[str, str]]) -> list[dict[str, Any]]:
    alike: dict[frozenset[str], list[dict[str, str]]] = {}
    for record in records:
        alike.setdefault(frozenset(_keywords(record["content"])), []).append(record)
    return [
        {
            "replaces": [each["name"] for each in same],
            "record": {key: same[0][key] for key in ("name", "description", "type", "content")},
        }
        for words, same in alike.items()
        if words and len(same) > 1
    ]


def _keywords(text: str) -> list[str]:
    words = re.findall("[a-z0-9]{3,30}", text.lower())
    return [word for word in dict.fromkeys(words) if not _FILLER.fullmatch(word)]


class DemoOptions(Options):
    serve: bool = flag(help="show the Host on the Sessions page, with reviews")
    port: int | None = flag(
        type=port_number, metavar="N", help="with --serve  [default: a free one]"
    )


async def run(options: DemoOptions) -> int:
    if options.serve:
        await _show_page(options.port or 0)
    elif options.port is not None:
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
            reviewer = Reviewer(pipeline, host.memory, model, reviews)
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
