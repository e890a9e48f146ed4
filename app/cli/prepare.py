"""`coldsnap prepare`"""

import argparse

from coldsnap.cli import output
from coldsnap.cli.ids import complete_session
from coldsnap.cli.options import add_source_options, connect_from
from coldsnap.evidence.projection import project_evidence
from coldsnap.ports import FrozenInput, SessionRefused
from coldsnap.ports._internal.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "session_id", metavar="ID", help="as `coldsnap list` shows it, or its start"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the summary, or an error, as JSON"
    )
    content = parser.add_mutually_exclusive_group()
    content.add_argument("--events", action="store_true", help="print one event a line, as JSON")
    content.add_argument("--evidence", action="store_true", help="print the turn evidence as JSON")
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    async with connect_from(args, find=True) as connection:
        session_id = await complete_session(connection, args.session_id)
        try:
            frozen = await connection.consolidator.prepare(session_id)
        except SessionRefused as refusal:
            for source in connection.sources:
                if refusal.code == "not-found" and source.diagnostics:
                    for problem in await source.diagnostics.problems_of(session_id):
                        refusal.add_note(f"{problem.path} was passed over: {problem.cause}")
            raise
    if args.events:
        output.print_json_lines(frozen.events.lines)
    elif args.evidence:
        output.print_json_lines([project_evidence(frozen).model_dump_json(by_alias=True).encode()])
    elif args.json:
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
