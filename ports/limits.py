"""Bounds on what is read, so that one huge or hostile file cannot exhaust the Host."""

from typing import Literal

from pydantic import Field

from coldsnap.ports._internal.values import Value
from coldsnap.ports.errors import LimitExceeded

LimitName = Literal[
    "max_session_bytes", "max_event_bytes", "max_header_bytes", "max_depth", "max_record_bytes"
]


class Limits(Value):
    """Past any of these comes `LimitExceeded`."""

    max_session_bytes: int = Field(default=2 << 30, gt=0, description="one Session, decompressed")
    max_event_bytes: int = Field(default=256 << 20, gt=0, description="one event")
    max_header_bytes: int = Field(default=1 << 20, gt=0, description="a header line")
    max_depth: int = Field(default=200, gt=0, description="JSON or YAML nesting")
    max_record_bytes: int = Field(default=1 << 20, gt=0, description="one memory record")


DEFAULT_LIMITS = Limits()


def limit_exceeded(limits: Limits, name: LimitName, subject: str) -> LimitExceeded:
    """The error for a `subject` that is past the named limit."""
    unit = "levels" if name == "max_depth" else "bytes"
    return LimitExceeded(
        f"{subject} is past the limit of {getattr(limits, name):,} {unit} for "
        f"{Limits.model_fields[name].description}; "
        f"raise it with --{name.replace('_', '-')} or Limits({name}=...)"
    )
