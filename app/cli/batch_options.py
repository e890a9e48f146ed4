"""The options that choose the Sessions of a batch, for `consolidate --all` and `watch`."""

import argparse
import os
import re
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from coldsnap.cli import output
from coldsnap.cli.directories import Folders, cwds_of
from coldsnap.cli.options import count, directory, duration
from coldsnap.ports import CatalogRow
from coldsnap.wiring import Connection


def moment(text: str) -> datetime | timedelta:
    """A date or time, local unless it says otherwise, or a span back from now."""
    try:
        # A bare number is no span here: `2026` would mean the last half hour.
        if re.fullmatch(r"[\d.]+ ?[smhdw]", text.strip().lower()):
            return min(timedelta(seconds=duration(text)), timedelta(days=36500))
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is neither a date such as 2026-01-31 nor a span such as 30d"
        ) from None


def _excluded(text: str) -> str:
    """A pattern or a list would exclude nothing, and what its author meant would be sent."""
    path = directory(text)
    if re.search(r"[*?]|[,:;] ?[/~]", text) and not os.path.exists(path):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no directory. Name each one by itself, without a pattern: "
            "all that is below it is left out too"
        )
    return path


def note_absent_exclusions(args: argparse.Namespace) -> None:
    """It may be a typing error, or a project that is gone and whose Sessions are not."""
    for path in dict.fromkeys(args.exclude or ()):
        if not os.path.isdir(path):
            output.note(f"Warning: {path} is excluded, but there is no such directory.")


def add_history_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--since",
        type=moment,
        metavar="DATE|TIME",
        help="only Sessions with a turn since then, as 2026-01-31 or 30d (default: all history)",
    )
    parser.add_argument(
        "--archived",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="include archived Sessions (default: they are included)",
    )
    parser.add_argument(
        "--exclude",
        type=_excluded,
        action="append",
        metavar="DIR",
        help="leave out the Sessions that ran in or below this directory; may be repeated",
    )


def add_batch_options(
    parser: argparse.ArgumentParser, title: str = "which Sessions", *, limit: bool = True
) -> None:
    batch = parser.add_argument_group(title)
    batch.add_argument(
        "--idle",
        type=duration,
        default="30m",
        metavar="TIME",
        help="since the last write (default: 30m)",
    )
    add_history_options(batch)
    if limit:
        batch.add_argument(
            "--limit", type=count, metavar="N", help="ask the model about at most N Sessions"
        )
    batch.add_argument(
        "--concurrency",
        type=count,
        default=4,
        metavar="N",
        help="Workspaces at once (default: 4)",
    )
    batch.add_argument(
        "--max-failures",
        type=count,
        default=3,
        metavar="N",
        help="skip a Session for a day after N failures that were paid for (default: 3)",
    )


def since_from(args: argparse.Namespace) -> datetime | timedelta | None:
    since: datetime | timedelta | None = args.since
    return since


def skip_from(
    args: argparse.Namespace, connection: Connection
) -> Callable[[CatalogRow], Awaitable[str | None]]:
    """Gives the reason to leave a Session out. It stays right as Sessions appear and move."""
    excluded = Folders(connection, args.exclude or ())
    cwds: dict[str, str | None] = {}
    seen: dict[str, tuple[str | None, int | None]] = {}

    async def skip(row: CatalogRow) -> str | None:
        nonlocal cwds
        if row.archived and not args.archived:
            return "archived"
        if not args.exclude or row.workspace_id is None:
            return None
        state = row.workspace_id, row.modified_at
        if row.session_id not in cwds or seen.get(row.session_id, state) != state:
            cwds = await cwds_of(connection)
        seen[row.session_id] = state
        if row.session_id not in cwds:  # Nobody can say where it ran, so it is not sent.
            return "unstable"
        return "excluded" if await excluded.hold(row, cwds[row.session_id]) else None

    return skip
