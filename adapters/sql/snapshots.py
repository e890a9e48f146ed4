"""A row of `coldsnap_sessions` as a Snapshot. A first listing spends most of its time here."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from coldsnap.adapters.sql.columns import revision_of, to_text
from coldsnap.adapters.sql.engine import Row
from coldsnap.ports.errors import CorruptSession
from coldsnap.ports.sessions import SessionHeader, Snapshot

Model = TypeVar("Model", bound=BaseModel)

COLUMNS = "id, created_at, cwd, subagent, stamp, modified_at, title"


def _builder(model: type[Model]) -> Callable[[dict[str, Any]], Model]:
    """As `model_construct` with every field given, but all instances share one set of names.

    A set for each would double both the memory and the garbage collector's work.
    """
    names, new, put = set(model.model_fields), object.__new__, object.__setattr__

    def build(fields: dict[str, Any]) -> Model:
        value = new(model)
        put(value, "__dict__", fields)
        put(value, "__pydantic_fields_set__", names)
        put(value, "__pydantic_extra__", None)
        put(value, "__pydantic_private__", None)
        return value

    return build


_header, _snapshot = _builder(SessionHeader), _builder(Snapshot)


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
