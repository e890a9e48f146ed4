"""Keeps a forked child from holding its parent's locks and connections.

A child shares the parent's descriptors, and so would keep its locks after the parent's death.
"""

import os
from collections.abc import Callable
from contextlib import suppress

_withheld: dict[object, tuple[int, os.stat_result]] = {}
_preparations: dict[object, Callable[[], None]] = {}


def withhold(owner: object, descriptor: int) -> None:
    """Children that are forked from now on do not get this open file."""
    if hasattr(os, "fork"):
        _withheld[owner] = descriptor, os.fstat(descriptor)


def call_before(owner: object, prepare: Callable[[], None]) -> None:
    """Have `prepare` called before each fork of this process."""
    _preparations[owner] = prepare


def forget(owner: object) -> None:
    _withheld.pop(owner, None)
    _preparations.pop(owner, None)


def _prepare() -> None:
    for prepare in list(_preparations.values()):
        prepare()


def _let_go() -> None:
    _preparations.clear()
    while _withheld:
        _, (descriptor, file) = _withheld.popitem()
        with suppress(OSError):
            # libpq closes a broken socket by itself, and its number may be another file's by now.
            if os.path.samestat(file, os.fstat(descriptor)):
                # Replaced, not closed: its owner still has the number, which must not be reused.
                nothing = os.open(os.devnull, os.O_RDWR)
                os.dup2(nothing, descriptor, inheritable=False)
                os.close(nothing)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare, after_in_child=_let_go)
