"""The options that commands share."""

import argparse
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import get_args

from coldsnap.cli import output
from coldsnap.ports import ColdsnapError, Limits, MemoryStore, SessionRefused, SourceNotFound
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports.reviews import ReviewStore
from coldsnap.reasons import advice_for_kind
from coldsnap.sources import KINDS, Location, default_home, found_homes
from coldsnap.wiring import Connection, WorkspaceBy, connect, open_memory

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class UsageError(ColdsnapError):
    """The command was called wrongly."""

    code = "usage"


def duration(text: str) -> float:
    """Seconds, from `90`, `30s`, `10m`, `1.5h` or `7d`."""
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]?)", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 30s, 10m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def size(text: str) -> int:
    """Bytes, from `4096`, `64K` or `2GiB`."""
    match = re.fullmatch(r"([1-9]\d{0,17}) ?(?:([kmg])i?)?b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 4096, 64K or 2GiB")
    return int(match[1]) * _BYTES[match[2] or ""]


def size_of_at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if (bytes_ := size(text)) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return bytes_

    return parse


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,17}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def directory(text: str) -> str:
    if not text:  # An unset shell variable, not the current directory.
        raise argparse.ArgumentTypeError("must not be empty")
    return absolute(text)


def add_source_options(
    parser: argparse.ArgumentParser, workspace_by: WorkspaceBy = "directory"
) -> None:
    places = parser.add_argument_group("where")
    places.add_argument(
        "--source",
        action="append",
        metavar="PATH|KIND|URL",
        help="an agent's home; dsh, claude-code or codex for its default home; KIND:PATH; "
        "sqlite:///... or postgresql://...; may be repeated (default: $DSH_HOME, else ~/.dsh)",
    )
    places.add_argument(
        "--memory",
        metavar="PATH|URL",
        help="a folder of Markdown memory, or a database (default: that of the first DSH home "
        "or database among the sources, else $XDG_DATA_HOME/coldsnap/memory)",
    )
    places.add_argument(
        "--workspace-by",
        choices=get_args(WorkspaceBy),
        default=workspace_by,
        help="with git, a repository's worktrees and subfolders share one memory "
        f"(default: {workspace_by})",
    )
    places.add_argument(
        "--direct-url",
        metavar="URL",
        help="PostgreSQL without the pooler, where --memory or --source is a transaction pooler",
    )
    places.add_argument(
        "--quiet-for",
        type=duration,
        default="10m",
        metavar="TIME",
        help="where locks cannot be seen, a Session is live this long after a write (default: 10m)",
    )
    limits = parser.add_argument_group("limits")
    for name, field in Limits.model_fields.items():
        in_bytes = name.endswith("_bytes")
        limits.add_argument(
            f"--{name.replace('_', '-')}",
            type=size if in_bytes else count,
            default=field.default,
            metavar="SIZE" if in_bytes else "LEVELS",
            help=f"{field.description} (default: "
            f"{f'{field.default >> 20}MiB' if in_bytes else field.default})",
        )


def limits_from(args: argparse.Namespace) -> Limits:
    return Limits(**{name: getattr(args, name) for name in Limits.model_fields})


@asynccontextmanager
async def connect_from(
    args: argparse.Namespace,
    *,
    create_memory: bool = False,
    require_memory: bool = True,
    find: bool = False,
) -> AsyncIterator[Connection]:
    """Connect as the options of `add_source_options` say. A refusal gains the source's advice.

    Args:
        find: With no source named and no DSH home, use the other agents' homes. Only for a
            command that cannot reach a model with what it reads.
    """
    sources = args.source or None
    if sources is None and find and (found := _homes_in_place_of_dsh()):
        sources = [str(home) for home in found]
        output.note(f"Found {_named(found)}. `coldsnap init` chooses what to consolidate.")
    opening = connect(
        sources,
        memory=args.memory,
        create_memory=create_memory,
        require_memory=require_memory,
        workspace_by=args.workspace_by,
        direct_url=args.direct_url,
        quiet_for=args.quiet_for,
        limits=limits_from(args),
    )
    async with AsyncExitStack() as stack:
        try:
            connection = await stack.enter_async_context(opening)
        except SourceNotFound as error:
            if sources is None and (found := _homes_in_place_of_dsh()):
                error.add_note(
                    f"Found {_named(found)}, but a model is sent only what you choose: "
                    "run `coldsnap init`, or pass --source."
                )
            else:
                if sources is None:
                    error.add_note("No home of Claude Code or Codex was found either")
                options = "--source" if args.memory is None else "--memory or --source"
                error.add_note(
                    f"Name the right place with {options}. "
                    "A source is a path, a database's URL, `dsh`, `claude-code` or `codex`."
                )
            raise
        try:
            yield connection
        except SessionRefused as refusal:
            if not hasattr(refusal, "__notes__"):
                kind = refusal.session_id.partition(":")[0]
                refusal.add_note(advice_for_kind(connection.sources, kind)[refusal.code].remedy)
            raise


@asynccontextmanager
async def open_memory_from(
    args: argparse.Namespace, *, create: bool = False
) -> AsyncIterator[tuple[MemoryStore, ReviewStore]]:
    """The memory that `connect_from` would use, for a command that reads no Session."""
    opening = open_memory(
        args.source or _dsh_if_in_use(),
        memory=args.memory,
        create=create,
        workspace_by=args.workspace_by,
        direct_url=args.direct_url,
        limits=limits_from(args),
    )
    async with AsyncExitStack() as stack:
        try:
            stores = await stack.enter_async_context(opening)
        except SourceNotFound as error:
            error.add_note("Name the right place with --memory or --source.")
            raise
        yield stores


def _dsh_if_in_use() -> list[str]:
    """A $DSH_HOME that is absent is an error: another memory must not take its place."""
    dsh = default_home("dsh")
    return [str(dsh)] if os.environ.get("DSH_HOME", "").strip() or os.path.exists(dsh.place) else []


def _homes_in_place_of_dsh() -> list[Location]:
    return [] if os.path.exists(default_home("dsh").place) else found_homes()


def _named(homes: Sequence[Location]) -> str:
    return " and ".join(f"{KINDS[home.kind].title} in {home.place}" for home in homes)
