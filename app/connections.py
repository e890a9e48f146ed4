"""What `connect`, the hooks and their background runs tell each other. All of it blocks.

One folder serves one configuration file. A hook's command names the folder, because an agent may
have another HOME. It holds no conversation, and no memory: renderings lie beside it.
"""

import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from pkgutil import resolve_name
from typing import TypeVar

import msgspec

from coldsnap.adapters.homes.connector import HOOK_MODULE, Connector
from coldsnap.adapters.homes.holders import REPORTS, report_name
from coldsnap.memory.git import main_checkout
from coldsnap.runtime.clock import now
from coldsnap.sources import KINDS
from coldsnap.system.file_lock import FileLock
from coldsnap.system.files import RENDERED, make_folders, read_file, replace_file, state_folder
from coldsnap.system.processes import python_module, start_detached
from coldsnap.system.spelling import literal
from coldsnap.system.stamps import is_settled, stamp_of, stat_of, statuses_in

Stored = TypeVar("Stored")

CATCH_UP = ""
"""In the queue, in place of a Session's id: look for all that were missed."""

_START_SECONDS = 20
_SESSIONS_KEPT_SECONDS = 90 * 86400
_RENDERED_KEPT = 8


class Connected(msgspec.Struct):
    config: str
    since: dict[str, int] = {}
    """By kind. Times are in epoch milliseconds."""
    homes: list[tuple[str, str]] = []
    made: list[str] = []
    """As `SettingsFiles` has it."""


class SessionReport(msgspec.Struct):
    """What a Session's hooks have said. `given` is a digest of the last whole memory for it."""

    directory: str
    given: str = ""
    ended_at: int | None = None
    held: set[str] = set()
    """The digests of the sections that its model has in its context."""
    recalls: bool = False
    """Some records did not fit, so its prompts may bring them."""
    prompt_failed: bool = False
    """A prompt has waited for the memory in vain."""


class Runs(msgspec.Struct):
    learned_at: dict[str, int] = {}
    """By kind."""
    trouble: str = ""
    """Why the latest run that had work could not do it."""


class RenderedMemory(msgspec.Struct):
    """It holds for as long as the `watched` files have this `stamp`."""

    directory: str
    max_bytes: int | None
    text: str
    waiting: list[str]
    """The ids of the Sessions whose plans wait."""
    suggested: list[str]
    """The names of the records that a model suggests promoting."""
    watched: list[str]
    stamp: str | None
    sections: list[tuple[str, str]]
    """Each record's name and text, whether or not it fits."""
    shown: list[int]
    """The positions of those that are in `text`."""
    room: int
    moved: str = ""
    """What to tell the person, if the directory shares another's memory since a move."""
    postings: dict[str, list[int]] | None = None
    """As `recall.index` makes them. A start does not wait for that."""

    @property
    def overflows(self) -> bool:
        return len(self.shown) < len(self.sections)

    def indexed(self) -> "RenderedMemory":
        from coldsnap.memory.recall import index

        return msgspec.structs.replace(self, postings=index(self.sections))


def connector_of(kind: str) -> Connector:
    name = KINDS[kind].connector
    assert name is not None
    connector: Connector = resolve_name(name)
    return connector


def digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def stamp_of_files(paths: Iterable[str]) -> str | None:
    """Of these, and the files in those that are folders. None if a change could go unseen."""
    began, statuses = time.time_ns(), {}
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            statuses[path] = stat_of(path)
            if stat.S_ISDIR(statuses[path].st_mode):
                files = statuses_in(literal(Path(path)), lambda _: True)
                statuses |= {os.path.join(path, name): each for name, each in files.items()}
    if not all(is_settled(status, began) for status in statuses.values()):
        return None
    return digest(repr([(path, stamp_of(statuses[path])) for path in sorted(statuses)]))


class Connections:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = FileLock(folder / "run.lock")
        self.log = folder / "run.log"
        self._starting = folder / "starting"
        self._rendered = folder.parent / RENDERED

    @classmethod
    def of(cls, config: Path) -> "Connections":
        return cls(state_folder() / digest(str(config))[:8])

    @classmethod
    def all(cls) -> "list[Connections]":
        return [cls(path.parent) for path in sorted(state_folder().glob("*/connected.json"))]

    def hook_command(self, kind: str) -> list[str]:
        return [*python_module(HOOK_MODULE), kind, str(self.folder)]

    def connected(self) -> Connected | None:
        return _load(self.folder / "connected.json", Connected)

    def save_connected(self, connected: Connected) -> None:
        _save(self.folder / "connected.json", connected)

    def runs(self) -> Runs:
        return _load(self.folder / "runs.json", Runs) or Runs()

    def save_runs(self, runs: Runs) -> None:
        _save(self.folder / "runs.json", runs)

    def given_at(self, kind: str) -> int | None:
        return _load(self.folder / f"given-{kind}.json", int)

    def note_given(self, kind: str) -> None:
        _save(self.folder / f"given-{kind}.json", now())

    def is_new_suggestion(self, directory: str, name: str) -> bool:
        """True only once, since to ignore a suggestion is the way to decline it."""
        path = self.folder / "suggested" / digest(repr([directory, name]))
        if is_new := not path.exists():
            _save(path, now())
        return is_new

    def report_of(self, session_id: str) -> SessionReport | None:
        return _load(self.folder / REPORTS / report_name(session_id), SessionReport)

    def save_report(self, session_id: str, report: SessionReport) -> None:
        _save(self.folder / REPORTS / report_name(session_id), report)

    def drop_old_reports(self) -> None:
        for path in self.folder.glob(f"{REPORTS}/*"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _SESSIONS_KEPT_SECONDS:
                    path.unlink()

    def request_run(self, session_id: str) -> None:
        """A run that is under way, or starting, takes the request. So there is one at a time."""
        _save(self.folder / "queue" / digest(session_id), session_id)
        if not self.lock.try_acquire():
            return
        try:
            with suppress(FileNotFoundError):
                if abs(time.time() - self._starting.stat().st_mtime) < _START_SECONDS:
                    return
            self._starting.touch()
            start_detached([*python_module("coldsnap.background"), str(self.folder)], self.log)
        finally:
            self.lock.release()

    def note_started(self) -> None:
        self._starting.unlink(missing_ok=True)

    def has_requests(self) -> bool:
        return any(self.folder.glob("queue/[!.]*"))

    def take_requests(self) -> list[str]:
        """What a kill then loses, the next catching up finds."""
        requests = []
        for path in self.folder.glob("queue/[!.]*"):
            requests.append(_load(path, str) or CATCH_UP)
            path.unlink()
        return requests

    def rendered(self, directory: str, max_bytes: int | None) -> RenderedMemory | None:
        """The last rendering, if nothing that it came from has changed."""
        kept = _load(self._place_of(directory, max_bytes), RenderedMemory)
        return kept if kept and kept.stamp == stamp_of_files(kept.watched) else None

    def keep_rendered(self, rendered: RenderedMemory) -> None:
        path = self._place_of(rendered.directory, rendered.max_bytes)
        if rendered.stamp is not None:
            _save(path, rendered)
        # Afterwards, or a forgetting could clear the folder just before its text got there.
        if rendered.stamp is None or rendered.stamp != stamp_of_files(rendered.watched):
            path.unlink(missing_ok=True)
        for old in self._renderings()[_RENDERED_KEPT:]:
            old.unlink(missing_ok=True)

    def recently_rendered(self) -> Sequence[RenderedMemory]:
        return [kept for path in self._renderings() if (kept := _load(path, RenderedMemory))]

    def _renderings(self) -> list[Path]:
        """Newest first."""
        times = {}
        for path in self._rendered.glob(f"{self.folder.name}-*"):
            with suppress(FileNotFoundError):
                times[path] = path.stat().st_mtime
        return sorted(times, key=times.__getitem__, reverse=True)

    def _place_of(self, directory: str, max_bytes: int | None) -> Path:
        settings = sorted(each for each in os.environ.items() if each[0].startswith("COLDSNAP_"))
        key = repr([directory, main_checkout(directory, {})[0], max_bytes, settings])
        return self._rendered / f"{self.folder.name}-{digest(key)}"


def _load(path: Path, kind: type[Stored]) -> Stored | None:
    try:
        return msgspec.json.decode(read_file(path), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _save(path: Path, value: object) -> None:
    make_folders(path.parent)
    replace_file(path, msgspec.json.encode(value))
