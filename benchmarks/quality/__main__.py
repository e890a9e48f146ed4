"""`python -m benchmarks.quality [--quick] [--via KIND | --base-url URL --model NAME]`

With no model: how much of `corpus.toml` is visible in the requests. With one: also how much is
kept, and how many rules of sde-bench (vectorize-io/sde-bench, MIT), read from ../shared.
"""

import argparse
import json
import os
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import anyio

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog, Row
from benchmarks.quality.logs import Step, claude_turn, codex_turn, host_turn, routine
from coldsnap import Work, open_pipeline, turn_events
from coldsnap.adapters.claude_code import ClaudeCodeHome
from coldsnap.adapters.codex import CodexHome
from coldsnap.adapters.dsh import DshHome
from coldsnap.adapters.inmemory import (
    InMemoryAgents,
    InMemoryMemory,
    InMemoryReviews,
    InMemorySessions,
)
from coldsnap.adapters.openai import OpenAIModel
from coldsnap.consolidation import Model, Reviewer, ReviewFailed
from coldsnap.memory.terms import FUNCTION_WORDS, terms
from coldsnap.ports import SessionRefused
from coldsnap.ports.model import ModelReply, ModelRequest
from coldsnap.ports.turns import LearnFrom
from coldsnap.sources import KINDS

SHARED = Path(__file__).resolve().parents[3] / "shared"
SOURCES = ("claude-code", "codex", "turn_events")
MODES: tuple[LearnFrom, ...] = ("words", "work")
LEAST_VISIBLE = 0.95
_CWD = "/srv/shop"

Case = dict[str, Any]
Ports = tuple[Any, Any]


class Recorder:
    """Keeps the requests. Without a model behind it, it proposes nothing."""

    def __init__(self, model: Model | None) -> None:
        self.requests: list[ModelRequest] = []
        self._model = model

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.requests.append(request)
        if self._model:
            return await self._model.complete(request)
        return ModelReply(arguments='{"changes": [], "outcome": "no-change"}')


class Reviewed(NamedTuple):
    """`sent` is all text in the requests' data. `size` has their instructions and tool too."""

    sent: str
    size: int
    records: list[str]
    failures: int


async def review(ports: Ports, mode: LearnFrom, model: Model | None = None) -> Reviewed:
    """Every eligible Session, by id, into an empty memory."""
    memory, reviews, recorder = InMemoryMemory(), InMemoryReviews(), Recorder(model)
    failures = 0
    async with open_pipeline(*ports, memory, receipts=reviews) as pipeline:
        reviewer = Reviewer(pipeline, memory, recorder, reviews, learn_from=mode)
        for session_id in sorted(each.header.id for each in await ports[0].list_snapshots()):
            try:
                await reviewer.commit(await reviewer.propose(session_id))
            except ReviewFailed as error:
                failures += 1
                print(error, file=sys.stderr)
            except SessionRefused:
                continue
    records = (await memory.read(await memory.resolve(_CWD))).records
    return Reviewed(
        sent="\n".join(t for each in recorder.requests for t in _texts(json.loads(each.data))),
        size=sum(len(each.model_dump_json().encode()) for each in recorder.requests),
        records=[f"{each.description}\n{each.content}" for each in records],
        failures=failures,
    )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def corpus() -> list[Case]:
    cases: list[Case] = tomllib.loads(Path(__file__).with_name("corpus.toml").read_text())["case"]
    return cases


def _turns(case: Case) -> Iterator[tuple[str, list[Step], str]]:
    def filled(text: str) -> str:
        return text.replace("{FILLER}", "Keep each function short and name it well.\n" * 110)

    steps: list[Step] = []
    for step in case.get("steps", ()):
        steps += routine(step["routine"]) if "routine" in step else [step]
    yield filled(case["user"]), steps, case.get("answer", "Done.")
    if "then" in case:
        yield case["then"], [], "Understood."


def stored(case: Case, source: str, home: Path) -> Ports:
    if source == "turn_events":
        return _hosted([[event for turn in _turns(case) for event in host_turn(*turn)]])
    if source == "codex":
        rollout = CodexLog(home, _CWD)
        for turn in _turns(case):
            codex_turn(rollout, *turn)
        return (CodexHome(home, quiet_for=0),) * 2
    transcript = ClaudeCodeLog(home, _CWD)
    for turn in _turns(case):
        claude_turn(transcript, *turn)
    return (ClaudeCodeHome(home, quiet_for=0),) * 2


def _hosted(logs: Iterable[list[Row]]) -> Ports:
    sessions = InMemorySessions()
    for number, events in enumerate(logs):
        sessions.create(f"session-{number:03}", cwd=_CWD, events=events)
    return sessions, InMemoryAgents()


async def results(
    cases: Sequence[Case], source: str, mode: LearnFrom, model: Model | None = None
) -> list[Reviewed]:
    found = []
    for case in cases:
        with tempfile.TemporaryDirectory() as home:
            found.append(await review(stored(case, source, Path(home)), mode, model))
    return found


def found_in(
    texts: Sequence[str], cases: Sequence[Case], *labels: str
) -> tuple[list[str], list[str]]:
    """The things with these labels that are in their case's text, and those that are not."""
    present, absent = list[str](), list[str]()
    for text, case in zip(texts, cases, strict=True):
        for thing in (case[label] for label in labels if label in case):
            (present if thing.lower() in text.lower() else absent).append(thing)
    return present, absent


def _share(found: tuple[list[str], list[str]]) -> str:
    return f"{len(found[0])} of {len(found[0]) + len(found[1])}"


async def visibility(cases: Sequence[Case], sources: Sequence[str]) -> bool:
    met = True
    for source in sources:
        for mode in MODES:
            sent = [each.sent for each in await results(cases, source, mode)]
            keep, never = found_in(sent, cases, "keep"), found_in(sent, cases, "never")
            print(
                f"{source}, {mode}: visible {_share(keep)} to keep, {_share(never)} never to send"
            )
            met &= not never[0]
            for thing in never[0]:
                print(f"  sent: {thing}")
            if mode == "work":
                met &= len(keep[0]) >= LEAST_VISIBLE * (len(keep[0]) + len(keep[1]))
                for thing in keep[1]:
                    print(f"  not visible: {thing}")
    return met


async def costs() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        long_turn = {"user": "Tidy the orders package.", "steps": [{"routine": 500}]}
        subjects = {"a turn of 500 calls": stored(long_turn, "claude-code", Path(scratch))}
        homes = {"claude-code": "agents/claude-code-*", "codex": "agents/codex-*"}
        for kind, pattern in (homes | {"dsh": "corpus/dsh-0.2.1rc2"}).items():
            opened = {"claude-code": ClaudeCodeHome, "codex": CodexHome, "dsh": DshHome}[kind]
            for folder in sorted(SHARED.glob(pattern)):
                subjects[folder.name] = opened(folder / "home"), InMemoryAgents()
        for name, ports in subjects.items():
            words, work = [(await review(ports, mode)).size for mode in MODES]
            print(f"{name}: {words:,} bytes with words, {work:,} with work ({work / words:.2f})")


async def kept(cases: Sequence[Case], model: Model) -> bool:
    failures = 0
    for mode in MODES:
        found = await results(cases, SOURCES[0], mode, model)
        memory = ["\n".join(each.records) for each in found]
        keep, junk = found_in(memory, cases, "keep"), found_in(memory, cases, "junk", "never")
        print(f"{mode}: kept {_share(keep)} to keep, {_share(junk)} not to keep")
        failures += sum(each.failures for each in found)
    return not failures


async def sde_bench(data: dict[str, Any], model: Model, limit: int | None) -> bool:
    """A rule counts as kept if memory holds half of its words."""
    talks, tasks = data["conversations"], data["tasks"]
    relevant = {at for task in tasks for at in task["relevant"]}
    decoys = [talk for at, talk in enumerate(talks) if at not in relevant][:limit]
    rules = noise = failures = 0
    for task in tasks[:limit]:
        ports = _hosted(_talk_events(talks[at]) for at in sorted(task["relevant"]))
        found = await review(ports, "work", model)
        wanted = set(terms(task["rule"])) - FUNCTION_WORDS
        rules += 2 * len(wanted.intersection(terms("\n".join(found.records)))) >= len(wanted)
        failures += found.failures
    for talk in decoys:
        found = await review(_hosted([_talk_events(talk)]), "work", model)
        noise += len(found.records)
        failures += found.failures
    print(f"sde-bench: {rules} of {len(tasks[:limit])} rules kept", end=", ")
    print(f"{noise} records from {len(decoys)} decoys")
    return not failures


def _talk_events(talk: list[Row]) -> list[Row]:
    events: list[Row] = []
    said: list[str] = []
    for role, messages in groupby(talk, lambda message: message["role"]):
        texts = [each["text"] for each in messages]
        if role == "user":
            said = texts
        else:
            notes = [("tool", True, Work(note=text)) for text in texts[:-1]]
            events += turn_events(user=said, tools=notes, assistant=texts[-1])
            said = []
    return events + (turn_events(user=said) if said else [])


def _model(options: argparse.Namespace) -> Model | None:
    model: Model | None = None
    if options.via:
        model = resolve_name(str(KINDS[options.via].model))(model=options.model)
    elif options.base_url:
        key = os.environ.get("COLDSNAP_API_KEY")
        model = OpenAIModel(base_url=options.base_url, model=options.model, api_key=key)
    return model


async def run(options: argparse.Namespace) -> bool:
    cases, model = corpus(), _model(options)
    met = await visibility(cases, SOURCES[:1] if options.quick else SOURCES)
    await costs()
    if model:
        met &= await kept(cases[:: 10 if options.quick else 1], model)
        if await (path := anyio.Path(SHARED, "sde-bench", "history.json")).exists():
            data = json.loads(await path.read_bytes())
            met &= await sde_bench(data, model, 3 if options.quick else None)
        else:
            print("sde-bench: skipped, since ../shared/sde-bench is absent")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one source; a sample for a model")
    route = parser.add_mutually_exclusive_group()
    route.add_argument("--via", choices=[name for name, kind in KINDS.items() if kind.model])
    route.add_argument("--base-url", help="the key is read from $COLDSNAP_API_KEY")
    parser.add_argument("--model")
    options = parser.parse_args()
    if not options.via and bool(options.base_url) != bool(options.model):
        parser.error("an endpoint takes both --base-url and --model")
    return 0 if anyio.run(run, options) else 1


if __name__ == "__main__":
    sys.exit(main())
