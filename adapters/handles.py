"""Sessions of a Host that offers `list()` and `open(id, "read")`."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol

import anyio
import anyio.lowlevel
from pydantic import ValidationError

from coldsnap.ports.errors import BackendError
from coldsnap.ports.sessions import Inspection, SessionHeader, Snapshot
from coldsnap.runtime.tasks import cancel_after, run_in_child

__all__ = ["HandleHost", "HandleSessions", "SessionHandle"]

_ENTRIES_PER_STEP = 256


class SessionHandle(Protocol):
    """One open Session. It may also have `inherited_event_count` and `revision`."""

    @property
    def header(self) -> object:
        """A `SessionHeader`, or a mapping or object with `id`, `created_at` and `cwd`."""

    async def read(self) -> object:
        """Every event, or a mapping or object that has them as `events`."""

    async def close(self) -> object:
        """Release the handle. It is called exactly once."""


class HandleHost(Protocol):
    """The two calls that `HandleSessions` makes. A field may be spelled in camelCase too."""

    async def list(self) -> Iterable[object]:
        """For each Session a `Snapshot`, or a mapping or object with `header` and `revision`."""

    async def open(self, session_id: str, mode: Literal["read"], /) -> SessionHandle:
        """A handle that takes no lock and repairs nothing."""


class HandleSessions:
    """A `SessionPersistence` over a Host's handles. It opens read-only and always closes.

    `open_grace` is how many seconds a cancelled inspection lets an `open()` finish, so as to
    close what it gives. `close_timeout` is how many seconds a `close()` may take.
    """

    def __init__(
        self, host: HandleHost, *, open_grace: float = 0.25, close_timeout: float = 5.0
    ) -> None:
        for method in ("list", "open"):
            if not callable(getattr(host, method, None)):
                raise TypeError(f"the host, a {type(host).__name__}, has no {method}() method")
        if not open_grace >= 0:
            raise ValueError(f"open_grace must be 0 seconds or more, not {open_grace!r}")
        if not close_timeout > 0:
            raise ValueError(f"close_timeout must be more than 0 seconds, not {close_timeout!r}")
        self._host = host
        self._open_grace = open_grace
        self._close_timeout = close_timeout

    async def list_snapshots(self) -> Sequence[Snapshot]:
        """One `list()` call. An entry of another shape fails it with BackendError."""
        entries = await self._host.list()
        if isinstance(entries, str | bytes | Mapping) or not isinstance(entries, Iterable):
            raise BackendError(f"the Host's list() gave a {type(entries).__name__}, not a list")
        snapshots = []
        for position, entry in enumerate(tuple(entries)):
            if position % _ENTRIES_PER_STEP == _ENTRIES_PER_STEP - 1:
                await anyio.lowlevel.checkpoint()
            try:
                snapshots.append(_snapshot(entry))
            except ValueError as error:
                raise _misshapen(f"entry {position} of the Host's list()", error) from error
        return snapshots

    async def inspect(self, session_id: str) -> Inspection:
        """Open, read and close. The first failure is raised, with a failed close as its note.

        Cancellation, native asyncio's too, stops the read at once and then waits for the close.
        """
        reading = _HandleRead(self._host, session_id, self._close_timeout)
        with suppress(BackendError):  # The Host's own cancellation, which the outcome explains.
            await run_in_child(reading.run, lambda: cancel_after(self._open_grace, reading.opening))
        await anyio.lowlevel.checkpoint_if_cancelled()
        return reading.outcome()


class _HandleRead:
    """The life of one handle. It keeps its failures, so that none can hide a cancellation."""

    def __init__(self, host: HandleHost, session_id: str, close_timeout: float) -> None:
        # Shielded: an open() that is cancelled in flight may leave a handle that nobody gets.
        self.opening = anyio.CancelScope(shield=True)
        self._host = host
        self._session_id = session_id
        self._close_timeout = close_timeout
        self._inspection: Inspection | None = None
        self._failure: BaseException | None = None

    async def run(self) -> None:
        handles: list[SessionHandle] = []
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            with self.opening:
                handles.append(await self._host.open(self._session_id, "read"))
            await anyio.lowlevel.checkpoint_if_cancelled()
            for handle in handles:
                self._inspection = await self._read(handle)
        except Exception as error:
            self._failure = error
        except anyio.get_cancelled_exc_class() as error:
            self._failure = error
            raise
        finally:
            for handle in handles:
                await self._close(handle)

    def outcome(self) -> Inspection:
        if isinstance(self._failure, Exception):
            raise self._failure
        if self._failure is not None or self._inspection is None:
            # Our caller was not cancelled, so this came from inside the Host.
            message = f"the Host cancelled the reading of Session {self._session_id!r}"
            raise BackendError(message) from self._failure
        return self._inspection

    async def _read(self, handle: SessionHandle) -> Inspection:
        result: Any = await handle.read()
        events = _field(result, "events")
        inherited = _field(handle, "inherited_event_count", "inheritedEventCount", "inherited")
        try:
            return Inspection(
                header=_header(_field(handle, "header")),
                events=result if events is None else events,
                inherited=inherited or 0,
                revision=_revision(handle),
            )
        except ValueError as error:
            raise _misshapen(f"the handle of Session {self._session_id!r}", error) from error

    async def _close(self, handle: SessionHandle) -> None:
        try:
            with anyio.move_on_after(self._close_timeout, shield=True) as scope:
                closing: object = handle.close()
                if isinstance(closing, Awaitable):
                    await closing
            if scope.cancelled_caught:
                raise BackendError(
                    f"closing Session {self._session_id!r} took more than "
                    f"{self._close_timeout:g} s; raise close_timeout if that is to be expected"
                )
        except Exception as error:
            self._close_failed(error)
        except anyio.get_cancelled_exc_class() as error:
            self._close_failed(error)
            raise

    def _close_failed(self, error: BaseException) -> None:
        if self._failure is None:
            self._failure = error
        else:
            self._failure.add_note(f"closing the handle also failed: {error!r}")


def _field(source: object, *spellings: str) -> Any:
    for name in spellings:
        value = source.get(name) if isinstance(source, Mapping) else getattr(source, name, None)
        if value is not None:
            return value
    return None


def _revision(source: object) -> Any:
    revision = _field(source, "revision")
    return str(revision) if isinstance(revision, int) else revision


def _header(header: object) -> SessionHeader:
    if isinstance(header, SessionHeader):
        return header
    if header is None:
        raise ValueError("header: is missing")
    return SessionHeader(
        id=_field(header, "id"),
        created_at=_field(header, "created_at", "createdAt"),
        cwd=_field(header, "cwd"),
        subagent=_field(header, "subagent") or _field(header, "origin") == "subagent",
    )


def _snapshot(entry: object) -> Snapshot:
    if isinstance(entry, Snapshot):
        return entry
    # The last three decide nothing, so one of another type is left out and fails no listing.
    modified_at, title = _field(entry, "modified_at", "modifiedAt"), _field(entry, "title")
    return Snapshot(
        header=_header(_field(entry, "header")),
        revision=_revision(entry),
        modified_at=modified_at if isinstance(modified_at, int) else None,
        title=title if isinstance(title, str) else None,
        archived=_field(entry, "archived") is True,
    )


def _misshapen(subject: str, error: ValueError) -> BackendError:
    # Without the values, which may be a cwd or an event.
    if isinstance(error, ValidationError):
        faults = "; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
    else:
        faults = str(error)
    return BackendError(f"{subject} has the wrong shape ({faults})")
