"""`coldsnap prepare`"""

import argparse

from coldsnap.adapters.dsh import DshHome
from coldsnap.cli import output
from coldsnap.cli.options import add_source_options, connect_from
from coldsnap.pipeline.evidence import project_evidence
from coldsnap.ports import FrozenInput, SessionRefused


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session_id", metavar="ID", help="as `coldsnap list` shows it")
    parser.add_argument(
        "--json", action="store_true", help="print the summary, or an error, as JSON"
    )
    content = parser.add_mutually_exclusive_group()
    content.add_argument("--events", action="store_true", help="print one event a line, as JSON")
    content.add_argument("--evidence", action="store_true", help="print the turn evidence as JSON")
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    async with connect_from(args) as connection:
        try:
            frozen = await connection.consolidator.prepare(args.session_id)
        except SessionRefused as refusal:
            if refusal.code == "not-found" and isinstance(connection.sessions, DshHome):
                for problem in await connection.sessions.problems_of(args.session_id):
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
        print(output.styled(f"{label:16}", "bold"), output.printable(value))
