"""`coldsnap doctor`"""

import argparse
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from coldsnap.adapters.dsh.home import Diagnosis, DshHome
from coldsnap.cli import output
from coldsnap.cli.options import add_source_options, connect_from
from coldsnap.ports import Problem


@runtime_checkable
class _Examinable(Protocol):
    async def problems(self) -> Sequence[Problem]: ...


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="read only each log's header")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    async with connect_from(args) as connection:
        if isinstance(home := connection.sessions, DshHome):
            with output.progress("Reading logs") as advance:
                diagnosis = await home.diagnose(read_logs=not args.quick, progress=advance)
            sessions, problems = diagnosis.sessions, list(diagnosis.problems)
            liveness = _dsh_liveness(diagnosis, args.quiet_for)
        else:
            sessions, problems = len((await connection.catalog.list()).sessions), []
            liveness = "exact. Each Host holds a claim in this database on the Sessions it runs."
        for store in (connection.memory, connection.reviews):
            if isinstance(store, _Examinable):
                problems += await store.problems()

    if args.json:
        listed = [problem.model_dump() for problem in problems]
        output.print_json({"sessions": sessions, "liveness": liveness, "problems": listed})
        return output.DONE
    output.say(f"Sessions: {sessions:,} listed.")
    output.say(f"Liveness: {liveness}")
    output.say(f"Problems: {len(problems) or 'none'}.", "red" if problems else "green")
    for problem in problems:
        output.say()
        output.say(problem.path, "bold")
        output.say(f"  Cause:  {problem.cause}")
        output.say(f"  Remedy: {problem.remedy}")
    return output.DONE


def _dsh_liveness(diagnosis: Diagnosis, quiet_for: float) -> str:
    guess = f"counts as live for {quiet_for:g} seconds after its last write (--quiet-for)."
    if diagnosis.locks_hidden:
        return f"uncertain, because {diagnosis.locks_hidden}. So a Session also {guess}"
    if diagnosis.lockless:
        return (
            f"exact from /proc/locks, except for {output.counted(diagnosis.lockless, 'Session')} "
            f"in format v0, whose writers take no lock. Each of those {guess}"
        )
    return "exact. /proc/locks shows every lock that DSH holds here."
