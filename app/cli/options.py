"""The options that commands share."""

import argparse
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from coldsnap.ports import ColdsnapError, Limits, SourceNotFound
from coldsnap.wiring import Connection, connect

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class UsageError(ColdsnapError):
    """The command was called wrongly."""

    code = "usage"


def duration(text: str) -> float:
    """Seconds, from `90`, `30s`, `10m`, `1.5h` or `7d`."""
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd]?)", text.strip().lower())):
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


def add_source_options(parser: argparse.ArgumentParser) -> None:
    places = parser.add_argument_group("where")
    places.add_argument(
        "--source",
        metavar="PATH|URL",
        help="a DSH home or Session root, sqlite:///... or postgresql://... "
        "(default: $DSH_HOME, else ~/.dsh)",
    )
    places.add_argument(
        "--memory",
        metavar="PATH|URL",
        help="a folder of Markdown memory, or a database (default: the source's own)",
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
    args: argparse.Namespace, *, create_memory: bool = False
) -> AsyncIterator[Connection]:
    """Connect as the options of `add_source_options` say."""
    opening = connect(
        args.source,
        memory=args.memory,
        create_memory=create_memory,
        quiet_for=args.quiet_for,
        limits=limits_from(args),
    )
    async with AsyncExitStack() as stack:
        try:
            connection = await stack.enter_async_context(opening)
        except SourceNotFound as error:
            options = "--source" if args.memory is None else "--source and --memory"
            error.add_note(f"Name the right place with {options}.")
            raise
        yield connection
