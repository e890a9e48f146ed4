"""The decisions of the catalog and the freeze, as pure functions."""

import os.path
from collections.abc import Sequence, Set
from hashlib import sha256
from typing import Literal

from coldsnap.ports import SessionHeader, Snapshot
from coldsnap.ports._internal.paths import comparable
from coldsnap.ports._internal.text import length_prefix
from coldsnap.ports.results import Reason


def ineligibility(*, live: bool, cwd: str | None, resolved: bool, stable: bool) -> Reason | None:
    """The first reason that applies, or None for an eligible Session."""
    if live:
        return "live"
    if cwd is None:
        return "missing-cwd"
    if not resolved:
        return "workspace-unavailable"
    if not stable:
        return "unstable"
    return None


def drift(
    header: SessionHeader, revision: str, *, seen: Sequence[Snapshot], live: bool
) -> Literal["live", "unstable"] | None:
    """How a Session has drifted from that header and revision, if it has."""
    if live:
        return "live"
    if len(seen) != 1 or seen[0].revision != revision or seen[0].header != header:
        return "unstable"
    return None


def is_operational(cwd: str, operational_cwds: Set[str]) -> bool:
    """Whether a consolidator's own workers run here. `operational_cwds` are already comparable."""
    return comparable(cwd) in operational_cwds


def may_resolve(cwd: str, operational_cwds: Set[str] = frozenset()) -> bool:
    return os.path.isabs(cwd) and not is_operational(cwd, operational_cwds)


def review_id(version: str, session_id: str, source_revision: str, workspace_key: str) -> str:
    digest = sha256()
    for field in (version, session_id, source_revision, workspace_key):
        data = field.encode("utf-8", "surrogatepass")
        digest.update(length_prefix(data) + data)
    return f"review-{digest.hexdigest()}"
