"""`coldsnap history` and `coldsnap turns`"""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

from coldsnap.cli import output
from coldsnap.cli.config import argument, flag
from coldsnap.cli.options import (
    JsonOptions,
    MemoryOptions,
    ScopeOptions,
    connect_from,
    count,
    moment,
)
from coldsnap.cli.sessions import complete_session, note_absent_exclusions
from coldsnap.history import Passages, SessionHistory
from coldsnap.memory import MemoryManager
from coldsnap.ports import SessionRefused, Workspace
from coldsnap.ports._internal.paths import lies_in, names_of
from coldsnap.wiring import Connection

_WHY_SKIPPED = {
    "live": "still open",
    "unstable": "being written",
    "automated": "driven by a program (see --automated)",
    "archived": "archived (see --archived)",
}


class SearchOptions(JsonOptions, ScopeOptions, MemoryOptions):
    query: tuple[str, ...] = argument("QUERY")
    limit: int = flag(type=count, default="10", metavar="N", help="the most passages to show")
    since: datetime | timedelta | None = flag(
        type=moment, metavar="DATE|TIME", help="only turns since then, as 2026-01-31 or 30d"
    )


class TurnsOptions(JsonOptions, ScopeOptions, MemoryOptions):
    session_id: str = argument("ID")
    turn: int | None = argument("[TURN]", required=False, type=count)
    context: int = flag(
        type=lambda text: 0 if text == "0" else count(text),
        default="2",
        metavar="N",
        help="turns on either side",
    )


class OpenHistory(NamedTuple):
    history: SessionHistory
    workspace: Workspace
    connection: Connection


@asynccontextmanager
async def opened(
    where: MemoryOptions, scope: ScopeOptions, *, find: bool
) -> AsyncIterator[OpenHistory]:
    async with connect_from(where, find=find) as connection:
        manager = MemoryManager(connection.memory, connection.reviews)
        history = SessionHistory(
            connection,
            manager,
            exclude=scope.exclude,
            automated=scope.automated,
            archived=scope.archived,
            name="coldsnap",
        )
        yield OpenHistory(history, await manager.resolve(where.cwd), connection)


async def search(options: SearchOptions) -> int:
    """`coldsnap turns ID TURN` shows the turns around a passage."""
    note_absent_exclusions(options)
    if lies_in([options.cwd], names_of(options.exclude)):
        output.note(f"{options.cwd} is excluded, so what was said there is not searched.")
    async with opened(options, options, find=True) as (history, workspace, _):
        with ExitStack() as stack:
            # Only once there is something to read: a bar is slow to load.
            bar = cache(lambda: stack.enter_context(output.progress("Reading Sessions")))
            query = " ".join(options.query)
            found = await history.search(
                workspace,
                query,
                options.limit,
                since=options.since,
                on_progress=lambda done, total: bar()(done, total),
            )
    _show(found, options, f"Nothing that was said in {options.cwd} matches.")
    if found.turns and not options.json:
        best = found.turns[0]
        output.note(f"For the turns around one: coldsnap turns {best.session_id} {best.turn}")
    return output.DONE


async def turns(options: TurnsOptions) -> int:
    """Without TURN, it shows how the Session ended."""
    async with opened(options, options, find=True) as (history, workspace, connection):
        session_id = await complete_session(connection, options.session_id)
        try:
            found = await history.around(
                workspace, session_id, options.turn, context=options.context
            )
        except SessionRefused as refusal:
            refusal.add_note(f"Only what `history` searches in {options.cwd} counts: see --cwd.")
            raise
    _show(found, options, "That Session has no such turn to show.")
    return output.DONE


def _show(found: Passages, options: JsonOptions, if_none: str) -> None:
    if options.json:
        output.print_json({"turns": [each.model_dump(by_alias=True) for each in found.turns]})
    else:
        for each in found.turns:
            day = f"{datetime.fromisoformat(each.date).astimezone():%Y-%m-%d}" if each.date else "-"
            output.say(f"{day}  {each.agent}  {each.session_id}  turn {each.turn}", "bold")
            for line in each.text.expandtabs(4).split("\n"):
                output.say(f"> {line}".rstrip())
            output.say()
        if not found.turns:
            output.note(if_none)
    for reason, number in found.skipped.items():
        why = _WHY_SKIPPED.get(reason, f"unreadable ({reason}; `coldsnap prepare ID` says more)")
        output.note(f"Not read: {output.counted(number, 'Session')}, {why}.")
    for kind in found.unavailable:
        output.note(f"A {kind} source is unavailable, and was not read: see `coldsnap doctor`.")
