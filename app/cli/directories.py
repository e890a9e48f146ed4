"""Where Sessions ran. A catalog row holds no cwd, so the command line looks it up as the Host."""

import os
from collections.abc import Collection, Iterable
from pathlib import PurePath

from coldsnap.memory.router import WorkspaceRouter
from coldsnap.ports import CatalogRow, workspace_for
from coldsnap.ports._internal.paths import normal_cwd
from coldsnap.runtime.threads import run_blocking
from coldsnap.wiring import Connection


async def cwds_of(connection: Connection) -> dict[str, str | None]:
    """By Session id. None for a Session without an absolute cwd."""
    headers = (each.header for each in await connection.sessions.list_snapshots())
    return {
        each.id: each.cwd if each.cwd and os.path.isabs(each.cwd) and "\0" not in each.cwd else None
        for each in headers
    }


class Folders:
    """Some directories with all that is below them, under any of their names."""

    def __init__(self, connection: Connection, paths: Iterable[str]) -> None:
        self._memory = connection.memory
        self._paths = {name for path in paths for name in (path, os.path.realpath(path))}
        self._workspaces = {workspace_for(path).id for path in self._paths}
        self._answers: dict[str, bool] = {}

    async def hold(self, row: CatalogRow, cwd: str | None) -> bool:
        """Also true of a worktree elsewhere, if it shares the memory of a checkout in here."""
        if cwd is not None and cwd not in self._answers:
            places = {cwd}
            if isinstance(self._memory, WorkspaceRouter):
                places.add(await self._memory.directory_of(cwd))
            self._answers[cwd] = await run_blocking(self._hold, places)
        return row.workspace_id in self._workspaces or (cwd is not None and self._answers[cwd])

    def _hold(self, places: Iterable[str]) -> bool:
        names = {name for each in places for name in (normal_cwd(each), os.path.realpath(each))}
        return any(PurePath(name).is_relative_to(path) for name in names for path in self._paths)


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
