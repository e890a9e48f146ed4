"""A row of `coldsnap_sessions` as a Snapshot. A first listing spends most of its time here."""

from coldsnap.adapters.sql.columns import revision_of, to_text
from coldsnap.adapters.sql.engine import Row
from coldsnap.ports.base import bulk_builder
from coldsnap.ports.errors import CorruptSession
from coldsnap.ports.sessions import SessionHeader, Snapshot

COLUMNS = "id, created_at, cwd, subagent, stamp, modified_at, title"


_header, _snapshot = bulk_builder(SessionHeader), bulk_builder(Snapshot)


def snapshot_of(identity: str, row: Row) -> Snapshot:
    session_id, created_at, cwd, subagent, stamp, modified_at, title = row
    try:
        header = {
            "id": session_id.decode(),
            "created_at": int(created_at),
            "cwd": None if cwd is None else to_text(cwd),
            "subagent": bool(subagent),
        }
        return _snapshot(
            {
                "header": _header(header),
                "revision": revision_of(identity, stamp),
                "modified_at": int(modified_at),
                "title": None if title is None else to_text(title),
                "archived": False,
            }
        )
    except (AttributeError, ValueError) as error:
        raise CorruptSession(f"the row of Session {session_id!r} is damaged") from error
