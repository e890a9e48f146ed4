"""Writing for people and for pipes. Data goes to stdout, the rest to stderr.

All text passes through `printable` and is never read as markup, so nothing that a Session holds
can drive the terminal.
"""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Protocol, TextIO

from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.text import UNPRINTABLE, printable
from coldsnap.system.terminal import read_line

DONE, FAILED, WRONG_USAGE, REFUSED = 0, 1, 2, 3

_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}


def is_terminal(stream: TextIO | None = None) -> bool:
    return (stream or sys.stdout).isatty() and os.environ.get("TERM") != "dumb"


def styled(text: str, style: str | None) -> str:
    """`printable(text)`, in one of `_STYLES` if stdout is a terminal that wants colour."""
    if style is None or os.environ.get("NO_COLOR") or not is_terminal():
        return printable(text)
    return f"\x1b[{_STYLES[style]}m{printable(text)}\x1b[0m"


def say(text: str = "", style: str | None = None) -> None:
    """One line of data."""
    print(styled(text, style))


def note(text: str) -> None:
    """One line that is not data."""
    with suppress(OSError):  # Only for order. A broken stdout must not silence stderr.
        sys.stdout.flush()
    print(printable(text), file=sys.stderr)


async def ask(question: str) -> str | None:
    """One line from the terminal, or None if the input has ended."""
    sys.stdout.flush()
    print(printable(question), end=" ", file=sys.stderr, flush=True)
    line = await read_line()
    return line and line.strip()


async def confirm(question: str) -> bool:
    return (await ask(f"{question} [y/N]") or "").lower() in ("y", "yes")


@contextmanager
def logging_to(handler: logging.Handler, name: str, level: int | None = None) -> Iterator[None]:
    logger = logging.getLogger(name)
    before = logger.level
    logger.addHandler(handler)
    logger.setLevel(level or before)
    try:
        yield
    finally:
        logger.setLevel(before)
        logger.removeHandler(handler)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: object) -> None:
    print_json_lines([jsontext.encode(value)])


def print_json_lines(lines: Iterable[bytes]) -> None:
    """Each JSON text on one line, in UTF-8 whatever the locale."""
    sys.stdout.flush()
    remaining = iter(lines)
    while batch := list(islice(remaining, 256)):
        texts = (UNPRINTABLE.sub(_json_escape, line.decode("utf-8", "replace")) for line in batch)
        sys.stdout.buffer.write("\n".join(texts).encode() + b"\n")


def _json_escape(match: re.Match[str]) -> str:
    # Raw, JSON allows ASCII controls only as white space, and the others only in strings.
    return " " if match[0] < " " else f"\\u{ord(match[0]):04x}"


def table(headings: Sequence[str], rows: Iterable[Sequence[tuple[str, str | None]]]) -> None:
    """Aligned columns of (text, style). Only the last is cut to fit, so ids can be copied."""
    from shutil import get_terminal_size

    from rich.cells import cell_len, set_cell_size

    lines = [[(heading, "bold") for heading in headings], *rows]
    cells = [[(printable(text), style) for text, style in line] for line in lines]
    columns = range(len(headings) - 1)
    widths = [min(max(cell_len(line[column][0]) for line in cells), 48) for column in columns]
    room = max(get_terminal_size().columns - sum(widths) - 2 * len(widths), 16)
    for *leading, (last, last_style) in cells:
        padded = [
            styled(text, style) + " " * (width - cell_len(text))
            for (text, style), width in zip(leading, widths, strict=True)
        ]
        if is_terminal() and cell_len(last) > room:
            last = set_cell_size(last, room - 1) + "…"
        print("  ".join([*padded, styled(last, last_style)]).rstrip())


class Advance(Protocol):
    def __call__(self, done: int, total: int, detail: str = "") -> None: ...


@contextmanager
def progress(label: str, *, wanted: bool = True) -> Iterator[Advance]:
    """A bar on stderr, if that is a terminal."""
    if not (wanted and is_terminal(sys.stderr)):
        yield lambda done, total, detail="": None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}", markup=False)
    details = TextColumn("{task.fields[detail]}", markup=False)
    columns = (text, BarColumn(), MofNCompleteColumn(), details, TimeElapsedColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(printable(label), total=None, detail="")
        yield lambda done, total, detail="": bar.update(
            task, completed=done, total=total, detail=printable(detail)
        )
