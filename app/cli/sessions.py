"""Finding the Sessions that a person means: by the start of an id, or by where they ran.

A catalog row holds no cwd, so the command line looks it up as the Host.
"""

import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from pathlib import PurePath

from coldsnap.cli import output
from coldsnap.cli.options import ExcludeOptions, HistoryOptions
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.ports import BackendError, CatalogRow, ColdsnapError, SnapshotLookup, workspace_for
from coldsnap.ports._internal.paths import lies_in, names_of, normal_cwd
from coldsnap.runtime.threads import run_blocking
from coldsnap.sources import AGENTS
from coldsnap.wiring import Connection

_KIND = re.compile("|".join([*(f"{kind}:" for kind in AGENTS), "[a-z]+-(?=[0-9a-f]{8})"]))
_SHORTEST = 8
_LISTED = 5


class AmbiguousPrefix(ColdsnapError):
    """Several ids start with what was typed."""

    code = "ambiguous"


def _bare(whole: str) -> str:
    return whole[kind.end() :] if (kind := _KIND.match(whole)) else whole


def complete(text: str, ids: Iterable[str], noun: str) -> str:
    """The one id that `text` starts, or `text` itself if there is none. A whole id wins."""
    known = set(ids)
    if not text or text in known:  # An unset shell variable names nothing.
        return text
    matches = [each for each in known if _bare(each) == text] or [
        each for each in known if _starts(each, text)
    ]
    if len(matches) > 1:
        more = f" and {len(matches) - _LISTED:,} more" if len(matches) > _LISTED else ""
        listed = ", ".join(sorted(matches)[:_LISTED])
        raise AmbiguousPrefix(f"{text!r} starts the id of more than one {noun}: {listed}{more}")
    return matches[0] if matches else text


def _starts(whole: str, text: str) -> bool:
    # Some of the id itself must be typed, or `c` would match all of Claude Code and Codex.
    kind, colon, _ = whole.partition(":")
    only_kind = kind in AGENTS and f"{kind}{colon}".startswith(text)
    return _bare(whole).startswith(text) or (whole.startswith(text) and not only_kind)


async def complete_session(connection: Connection, text: str) -> str:
    """A whole id costs a lookup; only a prefix needs a listing."""
    sessions = connection.sessions
    try:
        if isinstance(sessions, SnapshotLookup) and await sessions.snapshots_of([text]):
            return text
        return complete(
            text, (each.header.id for each in await sessions.list_snapshots()), "Session"
        )
    except BackendError:
        return text  # The freeze reports it, or succeeds if the id is whole and its source works.


def _shared(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def shortened(ids: Iterable[str]) -> dict[str, str]:
    """For each id, a short text that `complete` turns back into it."""
    known = set(ids)
    # Sorted, the text that shares the most with an id is one of its two neighbours.
    texts = sorted((text, whole) for whole in known for text in {whole, _bare(whole)})
    short = {}
    for index, (text, whole) in enumerate(texts):
        if text != _bare(whole):
            continue
        around = [other for other, of in texts[max(index - 2, 0) : index + 3] if of != whole]
        shared = max((_shared(text, other) for other in around), default=0)
        if text in around:
            short[whole] = whole
        elif len(text) <= 2 * _SHORTEST:  # Probably a name that someone chose.
            short[whole] = text
        else:
            short[whole] = text[: max(shared + 1, _SHORTEST)]
    return short


async def cwds_of(connection: Connection) -> dict[str, str | None]:
    """By Session id. None for a Session without an absolute cwd."""
    headers = (each.header for each in await connection.sessions.list_snapshots())
    return {
        each.id: each.cwd if each.cwd and os.path.isabs(each.cwd) and "\0" not in each.cwd else None
        for each in headers
    }


class DirectoryFilter:
    """Some directories with all that is below them, under any of their names."""

    def __init__(self, connection: Connection, paths: Iterable[str]) -> None:
        self._memory = connection.memory
        self._paths = names_of(paths)
        self._workspaces = {workspace_for(path).id for path in self._paths}
        self._answers: dict[str, bool] = {}

    async def hold(self, row: CatalogRow, cwd: str | None) -> bool:
        """Also true of a worktree elsewhere, if it shares the memory of a checkout in here."""
        if cwd is not None and cwd not in self._answers:
            places = {cwd}
            if isinstance(self._memory, WorkspaceRouter):
                places.add(await self._memory.directory_of(cwd))
            self._answers[cwd] = await run_blocking(lies_in, places, self._paths)
        return row.workspace_id in self._workspaces or (cwd is not None and self._answers[cwd])


async def workspace_labels(connection: Connection, rows: Collection[CatalogRow]) -> dict[str, str]:
    """By Workspace id: its name, or, where several share one, enough of its path to differ."""
    names = {row.workspace_id: row.workspace_name or "-" for row in rows if row.workspace_id}
    namesakes: dict[str, list[str]] = {}
    for workspace_id, name in names.items():
        namesakes.setdefault(name, []).append(workspace_id)
    if len(namesakes) == len(names):
        return names
    cwds = await cwds_of(connection)
    places = {(row.workspace_id, cwd) for row in rows if (cwd := cwds.get(row.session_id))}
    paths: dict[str | None, PurePath] = {}
    for each, cwd in sorted(places, key=lambda place: place[1]):
        # The Workspace may be that of a repository above the cwd, or of one elsewhere.
        path = PurePath(normal_cwd(cwd))
        own = (above for above in (path, *path.parents) if workspace_for(str(above)).id == each)
        paths[each] = next(own, paths.get(each, path))
    for ids in namesakes.values():
        if len(ids) > 1:
            ends = _distinct_ends([paths.get(each, PurePath(each[-8:])) for each in ids])
            names.update(zip(ids, ends, strict=True))
    return names


def _distinct_ends(paths: list[PurePath]) -> list[str]:
    for length in range(2, max(len(path.parts) for path in paths)):
        ends = [str(PurePath(*path.parts[-length:])) for path in paths]
        if len(set(ends)) == len(ends):
            return ends
    return [str(path) for path in paths]


def note_absent_exclusions(options: ExcludeOptions) -> None:
    """It may be a typing error, or a project that is gone and whose Sessions are not."""
    for path in dict.fromkeys(options.exclude):
        if not os.path.isdir(path):
            output.note(f"Warning: {path} is excluded, but there is no such directory.")


def skip_from(
    options: HistoryOptions, connection: Connection
) -> Callable[[CatalogRow], Awaitable[str | None]]:
    """Gives the reason to leave a Session out. It stays right as Sessions appear and move."""
    excluded = DirectoryFilter(connection, options.exclude)
    cwds: dict[str, str | None] = {}
    seen: dict[str, tuple[str | None, int | None]] = {}

    async def skip(row: CatalogRow) -> str | None:
        nonlocal cwds
        if row.archived and not options.archived:
            return "archived"
        if not options.exclude or row.workspace_id is None:
            return None
        state = row.workspace_id, row.modified_at
        if row.session_id not in cwds or seen.get(row.session_id, state) != state:
            cwds = await cwds_of(connection)
        seen[row.session_id] = state
        if row.session_id not in cwds:  # Nobody can say where it ran, so it is not sent.
            return "unstable"
        return "excluded" if await excluded.hold(row, cwds[row.session_id]) else None

    return skip
