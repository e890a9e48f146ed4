"""The options that commands share, and the connection that they name.

Every usual setting is declared here, so that a command knows the keys of the others without
importing them.
"""

import os
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime, timedelta
from pathlib import Path, PurePath
from typing import Any, Literal, get_args

import click

from coldsnap.cli import output
from coldsnap.cli.config import Options, UsageError, argument, flag, setting
from coldsnap.memory.render import DEFAULT_MAX_BYTES, MIN_BYTES
from coldsnap.ports import ColdsnapError, Limits, MemoryStore, SessionRefused, SourceNotFound
from coldsnap.ports._internal.paths import absolute
from coldsnap.ports.reviews import ReviewStore
from coldsnap.reasons import advice_for_kind
from coldsnap.sources import (
    AGENTS,
    KINDS,
    Location,
    anchored,
    default_home,
    found_homes,
    locate,
)
from coldsnap.wiring import Connection, WorkspaceBy, connect, open_memory

DAILY_TOKENS = 500_000
"""The budget of the runs that hooks start, where `daily-tokens` is not set."""

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class Refused(Exception):
    """An error that is this command's answer, with status 3, and not its failure."""

    def __init__(self, error: ColdsnapError) -> None:
        self.error = error


def one_of(choices: Mapping[str, bool], *, required: bool = False) -> None:
    """Check flags that exclude one another. `choices` says of each whether it was given."""
    given = [name for name in choices if choices[name]]
    if len(given) > 1:
        raise UsageError(f"{given[1]} is not allowed with {given[0]}")
    if required and not given:
        raise UsageError(f"{' or '.join(choices)} is required")


def duration(text: str) -> float:
    """Seconds, from `90`, `30s`, `10m`, `1.5h` or `7d`."""
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]?)", text.strip().lower())):
        raise click.BadParameter(f"{text!r} is not a duration such as 30s, 10m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def _interval(text: str) -> float:
    if not (seconds := duration(text)):
        raise click.BadParameter("must be more than 0 seconds")
    return seconds


def moment(text: str) -> datetime | timedelta:
    """A date or time, local unless it says otherwise, or a span back from now."""
    try:
        # A bare number is no span here: `2026` would mean the last half hour.
        if re.fullmatch(r"[\d.]+ ?[smhdw]", text.strip().lower()):
            return min(timedelta(seconds=duration(text)), timedelta(days=36500))
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError, click.BadParameter):
        raise click.BadParameter(
            f"{text!r} is neither a date such as 2026-01-31 nor a span such as 30d"
        ) from None


def _size(text: str) -> int:
    """Bytes, from `4096`, `64K` or `2GiB`."""
    match = re.fullmatch(r"([1-9]\d{0,17}) ?(?:([kmg])i?)?b?", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 4096, 64K or 2GiB")
    return int(match[1]) * _BYTES[match[2] or ""]


def _size_from(least: int, text: str) -> int:
    if (size := _size(text)) < least:
        raise click.BadParameter(f"must be {least} or more")
    return size


def _request_size(text: str) -> int:
    from coldsnap.consolidation.packing import MIN_REQUEST_BYTES  # Too slow for `list`.

    return _size_from(MIN_REQUEST_BYTES, text)


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,17}", text.strip()):
        raise click.BadParameter(f"{text!r} is not a whole number from 1 up")
    return int(text)


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= 5 and int(text) <= 65535):
        raise click.BadParameter(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def path(text: str) -> str:
    if not text:  # An unset shell variable, not the current directory.
        raise click.BadParameter("must not be empty")
    return os.path.expanduser(text)


def directory(text: str) -> str:
    return absolute(path(text))


def _excluded(text: str) -> str:
    """A pattern or a list would exclude nothing, and what its author meant would be sent."""
    path = directory(text)
    if re.search(r"[*?]|[,:;] ?[/~]|[,;] ?[A-Za-z]:", text) and not os.path.exists(path):
        raise click.BadParameter(
            f"{text!r} is no directory. Name each one by itself, without a pattern: "
            "all that is below it is left out too"
        )
    return path


def _file_name(text: str) -> str:
    path = PurePath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts or text.startswith("~"):
        raise click.BadParameter(
            f"{text!r} must name a file inside each Workspace's directory, such as AGENTS.local.md"
        )
    return text


def _limit(name: str) -> Any:
    field = Limits.model_fields[name]
    if not name.endswith("_bytes"):
        return setting(
            type=count, default=str(field.default), metavar="LEVELS", help=field.description
        )
    mebibytes, rest = divmod(field.default, 1 << 20)
    default = str(field.default) if rest else f"{mebibytes}MiB"
    return setting(type=_size, default=default, metavar="SIZE", help=field.description)


def workspace_by_setting(default: WorkspaceBy) -> Any:
    return setting(
        type=click.Choice(get_args(WorkspaceBy)),
        default=default,
        help="with git, a repository's worktrees and subfolders share one memory",
    )


class JsonOptions(Options):
    json: bool = setting(help="print the result, or an error, as JSON")


class LimitOptions(Options, heading="Limits"):
    max_session_bytes: int = _limit("max_session_bytes")
    max_event_bytes: int = _limit("max_event_bytes")
    max_header_bytes: int = _limit("max_header_bytes")
    max_depth: int = _limit("max_depth")
    max_record_bytes: int = _limit("max_record_bytes")

    @property
    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.model_fields})


class SourceOptions(LimitOptions, heading="Where"):
    """A command that has these also reads the configuration file, whose path is `config`."""

    config: Path
    source: tuple[str, ...] = setting(
        anchor=locate,
        metavar="PATH|KIND|URL",
        help=f"an agent's home; one of {', '.join(AGENTS)} for its default home; KIND:PATH; "
        "sqlite:///... or postgresql://...; may be repeated  [default: $DSH_HOME, else ~/.dsh]",
    )
    memory: str | None = setting(
        anchor=anchored,
        metavar="PATH|URL",
        help="a folder of Markdown memory, or a database  [default: that of the first DSH home "
        "or database among the sources, else $XDG_DATA_HOME/coldsnap/memory]",
    )
    workspace_by: WorkspaceBy = workspace_by_setting("directory")
    direct_url: str | None = setting(
        metavar="URL",
        help="PostgreSQL without the pooler, where --memory or --source is a transaction pooler",
    )
    quiet_for: float = setting(
        type=duration,
        default="10m",
        metavar="TIME",
        help="where locks cannot be seen, a Session is live this long after a write",
    )


class MemoryOptions(SourceOptions):
    cwd: str = flag(type=directory, default=".", metavar="DIR", help="where the agent runs")


class BudgetOptions(Options):
    max_memory_bytes: int = setting(
        type=lambda text: _size_from(MIN_BYTES, text),
        default=f"{DEFAULT_MAX_BYTES >> 10}K",
        metavar="SIZE",
        help="how much memory an agent is given",
    )


class ModelOptions(Options, heading="Model (a key is read from $COLDSNAP_API_KEY alone)"):
    via: str | None = setting(
        type=click.Choice([name for name, kind in KINDS.items() if kind.model]),
        help="ask through this agent's own program and sign-in, with no endpoint or key",
    )
    base_url: str | None = setting(metavar="URL", help="what comes before /chat/completions")
    model: str | None = setting(
        metavar="NAME", help="as the endpoint calls it; optional with --via"
    )
    timeout: float = setting(type=duration, default="120s", metavar="TIME", help="per request")
    max_request_bytes: int = setting(
        type=_request_size,
        default="128K",
        metavar="SIZE",
        help="one whole request, memory included; a longer Session is split",
    )
    max_parts: int = setting(
        type=count,
        default="100",
        metavar="N",
        help="requests for one Session in one run; the next run goes on from there",
    )
    max_output_tokens: int | None = setting(
        type=count, metavar="N", help="[default: the endpoint's own limit]"
    )
    extra_body: str | None = setting(
        takes_table=True,
        metavar="JSON",
        help="an object of fields to add to each request; null removes one",
    )


class LearnOptions(Options, heading="Kept from the model"):
    learn_from: Literal["words", "work"] = setting(
        type=click.Choice(["words", "work"]),
        default="words",
        help="with work, the model also sees the commands that ran, their errors and edited paths",
    )


class ExcludeOptions(LearnOptions, heading="Kept from the model"):
    exclude: tuple[str, ...] = setting(
        type=_excluded,
        anchor=anchored,
        adds_up=True,  # What is kept from the model stays so, when a flag names one more.
        metavar="DIR",
        help="leave out the turns that happened in or below this directory; may be repeated",
    )


class ScopeOptions(ExcludeOptions, heading="Which Sessions"):
    archived: bool = setting(
        "--archived/--no-archived", default=True, help="include archived Sessions"
    )
    automated: bool = setting(
        "--automated/--no-automated", default=False, help="include Sessions that a program drove"
    )


class HistoryOptions(ScopeOptions, heading="In a batch"):
    since: datetime | timedelta | None = setting(
        type=moment,
        metavar="DATE|TIME",
        help="only Sessions with a turn since then, as 2026-01-31 or 30d  [default: all history]",
    )


class BatchOptions(HistoryOptions, heading="In a batch"):
    idle: float = setting(type=duration, default="30m", metavar="TIME", help="since the last write")
    concurrency: int = setting(type=count, default="4", metavar="N", help="Workspaces at once")
    max_failures: int = setting(
        type=count,
        default="3",
        metavar="N",
        help="skip a Session for a day after N failures that were paid for",
    )


class ReviewOptions(BudgetOptions, BatchOptions, ModelOptions, SourceOptions):
    hold: bool = setting(help="ask the model, and leave each plan waiting for your approval")
    allow_empty: bool = flag(help="permit a plan that deletes every record")
    into: tuple[str, ...] = setting(
        type=_file_name,
        metavar="NAME",
        help="keep the memory in this instruction file of each Workspace; may be repeated",
    )


class ConsolidateOptions(JsonOptions, ReviewOptions):
    session_id: str | None = argument("[ID]", required=False)
    all: bool = flag(help="each eligible, idle Session, oldest first, as one batch")
    limit: int | None = setting(
        type=count, metavar="N", help="with --all, ask the model about at most N Sessions"
    )
    dry_run: bool = flag(help="say what would be sent, with an estimate of the tokens")
    yes: bool = flag("--yes", "-y", help="commit without asking")
    redo: bool = flag(help="send the named Session's reviewed turns again too")


class WatchOptions(ReviewOptions):
    interval: float = setting(
        type=_interval, default="1m", metavar="TIME", help="between two looks for idle Sessions"
    )
    daily_tokens: int | None = setting(
        type=count, metavar="N", help="pause until midnight UTC once this many are spent"
    )
    # So that a line of `consolidate --all --yes` works here too.
    yes: bool = flag("--yes", "-y", hidden=True)


class ServeOptions(BudgetOptions, ScopeOptions, ModelOptions, SourceOptions):
    port: int = setting(
        type=port_number, default="0", metavar="N", help="on 127.0.0.1; 0 picks a free one"
    )


@asynccontextmanager
async def connect_from(
    options: SourceOptions,
    *,
    create_memory: bool = False,
    require_memory: bool = True,
    find: bool = False,
    only: Collection[str] | None = None,
) -> AsyncIterator[Connection]:
    """Connect as the options say. A refusal gains the source's advice.

    Args:
        find: With no source named, use every home that is found. Only for a command that
            cannot reach a model with what it reads.
        only: The ids of the only Sessions to list.
    """
    sources: Sequence[str] | None = options.source or None
    found = found_homes() if sources is None else []
    others = [home for home in found if home.kind != "dsh"]
    if find and others:
        sources = [str(home) for home in found]
        output.note(f"Found {_named(found)}. `coldsnap init` chooses what to consolidate.")
    opening = connect(
        sources,
        memory=options.memory,
        create_memory=create_memory,
        require_memory=require_memory,
        workspace_by=options.workspace_by,
        direct_url=options.direct_url,
        quiet_for=options.quiet_for,
        limits=options.limits,
        _only=only,
    )
    async with AsyncExitStack() as stack:
        try:
            connection = await stack.enter_async_context(opening)
        except SourceNotFound as error:
            if sources is None and others and others == found:
                error.add_note(
                    f"Found {_named(found)}, but a model is sent only what you choose: "
                    "run `coldsnap init`, or pass --source."
                )
            else:
                if sources is None:
                    error.add_note("No other agent's home was found either")
                flags = "--source" if options.memory is None else "--memory or --source"
                error.add_note(
                    f"Name the right place with {flags}. "
                    f"A source is a path, a database's URL, or one of {', '.join(AGENTS)}."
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
    options: SourceOptions, *, create: bool = False
) -> AsyncIterator[tuple[MemoryStore, ReviewStore]]:
    """The memory that `connect_from` would use, for a command that reads no Session."""
    opening = open_memory(
        options.source or _dsh_if_in_use(),
        memory=options.memory,
        create=create,
        workspace_by=options.workspace_by,
        direct_url=options.direct_url,
        limits=options.limits,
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


def _named(homes: Sequence[Location]) -> str:
    return " and ".join(f"{KINDS[home.kind].title} in {home.place}" for home in homes)
