"""`coldsnap doctor`"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from coldsnap.cli import config, output
from coldsnap.cli.config import UsageError, setting
from coldsnap.cli.connect import AgentStatus, examine
from coldsnap.cli.dispatch import import_commands
from coldsnap.cli.into import stranded_memory
from coldsnap.cli.model import try_endpoint
from coldsnap.cli.options import (
    BudgetOptions,
    JsonOptions,
    ModelOptions,
    SourceOptions,
    connect_from,
)
from coldsnap.journal.states import Phase, is_settled
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import Head
from coldsnap.ports import BackendError, MissingExtra, Problem
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports.sources import Source, SourceReport
from coldsnap.reasons import CAUSES
from coldsnap.runtime.threads import run_blocking
from coldsnap.sources import Location, as_url
from coldsnap.wiring import Connection


@runtime_checkable
class _Examinable(Protocol):
    async def problems(self) -> Sequence[Problem]: ...


@runtime_checkable
class _KnowsItsLiveness(Protocol):
    async def liveness(self) -> str: ...


class _Finding(NamedTuple):
    location: Location
    report: SourceReport
    error: str | None = None


class DoctorOptions(BudgetOptions, JsonOptions, ModelOptions, SourceOptions):
    quick: bool = setting(help="read only each log's header")


async def run(options: DoctorOptions) -> int:
    async with connect_from(options, require_memory=False, find=True) as connection:
        findings = await _examine_sources(connection, read_logs=not options.quick)
        problems = [problem for finding in findings for problem in finding.report.problems]
        problems += await _held_twice(connection, findings)
        warnings = _sqlite_warnings([options.memory, *(each.location.place for each in findings)])
        if connection._memory_error:
            problems.append(_memory_problem(connection._memory_error))
        else:
            try:
                for store in (connection.memory, connection.reviews):
                    problems += await _problems_of(store)
                warnings += await stranded_memory(connection, options.max_memory_bytes)
                heads = await Journal(connection.reviews).heads()
                for finding in findings:
                    problems += _emptied_logs(finding.report, heads.values())
                    warnings += _expiring_logs(finding.report, heads.values())
            except BackendError as error:
                problems.append(_memory_problem(error))
    working = [each.location for each in findings if not each.error]
    agents, faults = await run_blocking(examine, working, options.config)
    # A source that is named for this one run may be a backup, or a server's.
    in_passing = "source" in options.given | options.from_variables
    expected = [each for each in agents if each.connected or not in_passing]
    problems += [each.problem for each in expected if each.problem] + faults
    model, faults = await _examine_model(options)
    faults += _examine_configuration(options.config)
    problems = list(dict.fromkeys(problems + faults))  # A database can be source and memory.
    if options.json:
        output.print_json(_as_json(findings, model, problems, warnings) | _agents_json(agents))
    else:
        _show(findings, agents, model, problems, warnings)
    return output.FAILED if connection._memory_error else output.DONE


def _emptied_logs(report: SourceReport, heads: Iterable[Head]) -> list[Problem]:
    known = {head.session_id for head in heads if head.phase is not Phase.FORGOTTEN}
    cause = "this log is empty, though it held a Session that a review has read"
    remedy = "Restore it from a backup if it had later turns, or else delete it."
    paths = (path for session_id, path in report.empty.items() if session_id in known)
    return [Problem(path=path, cause=cause, remedy=remedy) for path in paths]


def _expiring_logs(report: SourceReport, heads: Iterable[Head]) -> list[str]:
    settled = {
        (head.session_id, None if head.phase is Phase.FORGOTTEN else head.source_revision)
        for head in heads
        if is_settled(head.phase)
    }
    ids = [
        each.header.id
        for each in sorted(report.expiring, key=lambda each: each.modified_at or 0)
        if not (each.header.subagent or each.automated)
        and settled.isdisjoint([(each.header.id, each.revision), (each.header.id, None)])
    ]
    if not ids:
        return []
    return [
        f"Within a week, its agent may delete {output.counted(len(ids), 'unreviewed Session')}, "
        f"first {', '.join(ids[:3])}. Run `coldsnap consolidate --all`, or have the agent keep "
        f"its logs for longer (with {report.retention_setting})."
    ]


def _memory_problem(error: BackendError) -> Problem:
    remedy = "Mend the store, or name another with --memory."
    return Problem(path="The memory", cause=str(error), remedy=remedy)


async def _examine_sources(connection: Connection, *, read_logs: bool) -> list[_Finding]:
    """As in a catalog, a source that fails hides no other, and it is a failure if all do."""
    findings, errors = [], []
    for location, source in zip(connection._locations, connection.sources, strict=True):
        try:
            findings.append(_Finding(location, await _examine(source, read_logs)))
        except BackendError as error:
            errors.append(error)
            remedy = "Mend it, or take it out of --source or the configuration."
            problem = Problem(path=location.shown, cause=str(error), remedy=remedy)
            liveness = "unknown, because the source is unavailable."
            report = SourceReport(sessions=0, liveness=liveness, problems=(problem,))
            findings.append(_Finding(location, report, error.code))
    if len(errors) == len(findings):
        raise errors[0]
    return findings


async def _examine(source: Source, read_logs: bool) -> SourceReport:
    if source.diagnostics:
        with output.progress("Reading logs") as advance:
            return await source.diagnostics.report(read_logs=read_logs, progress=advance)
    agents = source.agents
    return SourceReport(
        sessions=len(await source.sessions.list_snapshots()),
        liveness=await agents.liveness()
        if isinstance(agents, _KnowsItsLiveness)
        else source.liveness,
        problems=tuple(await _problems_of(agents)),
    )


async def _held_twice(connection: Connection, findings: Sequence[_Finding]) -> list[Problem]:
    """A source reports its own copies, but cannot know those in another."""
    if len(findings) == 1:
        return []
    held = {}
    for finding, source in zip(findings, connection.sources, strict=True):
        with suppress(BackendError):  # Its finding says so.
            snapshots = await source.sessions.list_snapshots()
            held[finding.location] = {each.header.id for each in snapshots}
    return [
        Problem(
            path=other.shown,
            cause=f"{one.shown} also holds {output.counted(len(both), 'Session')} of this source, "
            f"such as {min(both)}. Neither copy is consolidated.",
            remedy="Use one of the two sources at a time, or keep one copy.",
        )
        for one, other in combinations(held, 2)
        if (both := held[one] & held[other])
    ]


async def _problems_of(port: object) -> Sequence[Problem]:
    return await port.problems() if isinstance(port, _Examinable) else ()


def _sqlite_warnings(places: Sequence[str | None]) -> list[str]:
    if not any((as_url(place) or "").lower().startswith("sqlite:") for place in places):
        return []
    from sqlite3 import sqlite_version_info as version

    # https://sqlite.org/wal.html#walresetbug
    if version >= {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get(version[:2], (3, 51, 3)):
        return []
    return [
        f"This Python uses SQLite {'.'.join(map(str, version))}, in which a rare race (the "
        "WAL-reset bug) can corrupt a database that two connections write at once. Use a Python "
        "with SQLite 3.51.3 or later (or 3.50.7, 3.44.6), unless your system has patched it."
    ]


async def _examine_model(options: DoctorOptions) -> tuple[str, list[Problem]]:
    try:
        trial = await try_endpoint(options)
    except (UsageError, MissingExtra) as error:
        remedy = "Do as it says; until then nothing can be consolidated."
        return "unusable", [Problem(path="The model", cause=str(error), remedy=remedy)]
    if trial is None:
        return "not configured", []
    if trial.cause is None:
        return "answers", []
    why, remedy = CAUSES[trial.cause]
    return trial.cause, [Problem(path="The model", cause=f"{why} ({trial.detail})", remedy=remedy)]


def _examine_configuration(path: Path) -> list[Problem]:
    """Else a wrong `idle` would show only in the mail from cron."""
    import_commands()
    faults = config.faults_of(path)
    remedy = "Correct it; each command that has that flag refuses to start."
    return [Problem(path="The configuration", cause=fault, remedy=remedy) for fault in faults]


def _as_json(
    findings: Sequence[_Finding], model: str, problems: Sequence[Problem], warnings: Sequence[str]
) -> dict[str, object]:
    liveness = [f"{each.location.kind}: {each.report.liveness}" for each in findings]
    return {
        "sessions": sum(each.report.sessions for each in findings),
        "liveness": " ".join(liveness) if len(findings) > 1 else findings[0].report.liveness,
        "problems": [problem.model_dump() for problem in problems],
        "sources": [
            {"kind": location.kind, "place": location.shown, "error": error}
            | report.model_dump(exclude={"problems"})
            for location, report, error in findings
        ],
        "model": model,
        "warnings": warnings,
    }


def _agents_json(agents: Sequence[AgentStatus]) -> dict[str, object]:
    listed = [
        {
            "kind": each.home.kind,
            "place": each.home.place,
            "connected": each.connected,
            "working": each.problem is None,
            "lastGiven": to_date(each.given_at),
            "lastLearned": to_date(each.learned_at),
        }
        for each in agents
    ]
    return {"agents": listed}


def _show(
    findings: Sequence[_Finding],
    agents: Sequence[AgentStatus],
    model: str,
    problems: Sequence[Problem],
    warnings: Sequence[str],
) -> None:
    for location, report, _ in findings:
        output.say(f"Source: {location.kind}, {location.shown}", "bold")
        output.say(f"Sessions: {report.sessions:,} listed.")
        output.say(f"Liveness: {report.liveness}")
        for agent in agents:
            if agent.home == location:
                output.say(f"Connected: {agent}")
        output.say()
    output.say(f"Model: {model}.")
    for warning in warnings:
        output.say(f"Warning: {warning}", "yellow")
    output.say(f"Problems: {len(problems) or 'none'}.", "red" if problems else "green")
    for problem in problems:
        output.say()
        output.say(problem.path, "bold")
        output.say(f"  Cause:  {problem.cause}")
        output.say(f"  Remedy: {problem.remedy}")
