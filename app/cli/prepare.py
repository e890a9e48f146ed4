"""`coldsnap prepare`"""

from coldsnap.cli import output
from coldsnap.cli.config import argument, flag
from coldsnap.cli.options import JsonOptions, LearnOptions, SourceOptions, connect_from, one_of
from coldsnap.cli.sessions import complete_session
from coldsnap.evidence.projection import project_evidence
from coldsnap.ports import FrozenInput, SessionRefused
from coldsnap.ports._internal.text import printable


class PrepareOptions(JsonOptions, LearnOptions, SourceOptions):
    session_id: str = argument("ID")
    events: bool = flag(help="print one event a line, as JSON")
    evidence: bool = flag(help="print the turn evidence as JSON")


async def run(options: PrepareOptions) -> int:
    """ID is as `coldsnap list` shows it, or its start."""
    one_of({"--events": options.events, "--evidence": options.evidence})
    async with connect_from(options, find=True) as connection:
        session_id = await complete_session(connection, options.session_id)
        try:
            frozen = await connection.consolidator.prepare(session_id)
        except SessionRefused as refusal:
            for source in connection.sources:
                if refusal.code == "not-found" and source.diagnostics:
                    for problem in await source.diagnostics.problems_of(session_id):
                        refusal.add_note(f"{problem.path} was passed over: {problem.cause}")
            raise
    if options.events:
        output.print_json_lines(frozen.events.lines)
    elif options.evidence:
        evidence = project_evidence(frozen, options.learn_from)
        output.print_json_lines([evidence.model_dump_json(by_alias=True).encode()])
    elif options.json:
        output.print_json(_summary(frozen))
    else:
        show_summary(frozen)
    return output.DONE


def _summary(frozen: FrozenInput) -> dict[str, object]:
    return {
        "reviewId": frozen.review_id,
        "consolidatorVersion": frozen.consolidator_version,
        "sessionId": frozen.session_id,
        "sourceRevision": frozen.source_revision,
        "eventCount": len(frozen.events),
        "workspace": frozen.workspace.model_dump() | frozen.generation.model_dump(),
    }


def show_summary(frozen: FrozenInput) -> None:
    inherited = f", {frozen.inherited:,} of them from its parent" if frozen.inherited else ""
    records = output.counted(len(frozen.generation.records), "record")
    for label, value in {
        "Session": frozen.session_id,
        "Review id": frozen.review_id,
        "Source revision": frozen.source_revision,
        "Events": f"{len(frozen.events):,}{inherited}",
        "Workspace": f"{frozen.workspace.name} ({frozen.workspace.key})",
        "Memory": f"{records} at {frozen.generation.revision}",
    }.items():
        print(output.styled(f"{label:16}", "bold"), printable(value))
