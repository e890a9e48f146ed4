"""The lines of a log, plain or compressed, within the limits. All of it blocks."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import BinaryIO

import zstandard

from coldsnap.adapters._zstd import block_runs
from coldsnap.ports import BackendError, CorruptSession, Limits
from coldsnap.ports.limits import LimitName, limit_exceeded
from coldsnap.system.files import open_regular
from coldsnap.system.stamps import stamp_of

_READ_SIZE = 256 << 10
_PEEK_SIZE = 32 << 10
_BLOCKS_AT_ONCE = 64  # At most 8 MiB of text.
# Past this much text, a log that looks too large is measured before more of it is kept.
_TRUSTED_BYTES = 32 << 20
_USUAL_RATIO = 16

# Text, how far into the file it reaches, and whether a torn write could end there.
_Piece = tuple[bytes, int, bool]


class LogChanged(BackendError):
    """The file was written to while it was read."""


@contextmanager
def open_log(path: str) -> Iterator[tuple[BinaryIO, os.stat_result]]:
    """Raises LogChanged if the file is written to meanwhile, which can look like damage."""
    with open_regular(path) as file:
        status = os.fstat(file.fileno())
        try:
            yield file, status
        except CorruptSession:
            _require_unchanged(file, status)
            raise
        _require_unchanged(file, status)


def _require_unchanged(file: BinaryIO, before: os.stat_result) -> None:
    if stamp_of(os.fstat(file.fileno())) != stamp_of(before):
        raise LogChanged("it changed while it was read")


class Lines:
    """A log's whole lines, in batches and without their newlines.

    Args:
        checkpoint: Called between batches. It raises to stop the reading.
        start: Where in the file to begin.
        stop: How many bytes of text to read, if not all.
        already: How many bytes of the same Session were read from other files.
    """

    def __init__(
        self,
        file: BinaryIO,
        limits: Limits,
        checkpoint: Callable[[], None],
        *,
        zstd: bool = False,
        start: int = 0,
        stop: int | None = None,
        already: int = 0,
    ) -> None:
        self.size = 0
        """The bytes of text so far."""
        self.unfinished = b""
        """At the end: the last line, if it has no newline."""
        self.may_be_torn = True
        """At the end: False if the text ends with a whole frame."""
        self._file = file
        self._file_size = os.fstat(file.fileno()).st_size
        self._limits = limits
        self._checkpoint = checkpoint
        self._zstd = zstd
        self._start = start
        self._stop = stop
        self._already = already

    def __iter__(self) -> Iterator[list[bytes]]:
        if not self._zstd and self._stop is None:
            self._check_sizes(self._file_size - self._start, 0)
        unfinished, measured = BytesIO(), False  # It gives up a long line without a copy.
        for text, position, self.may_be_torn in self._text():  # noqa: B020
            self.size += len(text)
            if self.size > _TRUSTED_BYTES and not measured and self._looks_too_large(position):
                self._measure()
                measured = True
            lines = [line[:-1] for line in BytesIO(text)]  # Quicker than split, for long lines.
            if rest := text[text.rfind(b"\n") + 1 :]:
                lines.pop()
            longest = unfinished.tell() + len(text)
            if lines and unfinished.tell():
                unfinished.write(lines[0])
                lines[0], unfinished = unfinished.getvalue(), BytesIO()
            unfinished.write(rest)
            if longest > self._limits.max_event_bytes:
                longest = max(unfinished.tell(), *map(len, lines), 0)
            self._check_sizes(self.size, longest)
            if lines:
                yield lines
        self.unfinished = unfinished.getvalue()

    def _looks_too_large(self, position: int) -> bool:
        projected = self.size * self._file_size / position
        return (
            self.size > _USUAL_RATIO * self._file_size or projected > self._limits.max_session_bytes
        )

    def _measure(self) -> None:
        """One pass that keeps nothing, so that a bomb is refused in little memory."""
        resume_at = self._file.tell()
        size = line_size = 0
        for text, _, _ in self._text():
            size += len(text)
            first_end = text.find(b"\n")
            line_size += len(text) if first_end < 0 else first_end
            self._check_sizes(size, line_size)
            if first_end >= 0:
                line_size = len(text) - text.rfind(b"\n") - 1
        self._file.seek(resume_at)

    def _check_sizes(self, size: int, line_size: int) -> None:
        if line_size > self._limits.max_event_bytes:
            raise limit_exceeded(self._limits, "max_event_bytes", "a line")
        if self._already + size > self._limits.max_session_bytes:
            raise limit_exceeded(self._limits, "max_session_bytes", "the log")

    def _text(self) -> Iterator[_Piece]:
        if self._zstd:
            pieces = _decompressed(self._file, self._start, _BLOCKS_AT_ONCE, _READ_SIZE)
        else:
            pieces = _plain(self._file, self._start, _READ_SIZE)
        size = 0
        for text, position, may_be_torn in pieces:
            self._checkpoint()
            if self._stop is not None and size + len(text) >= self._stop:
                yield text[: self._stop - size], position, True
                return
            size += len(text)
            yield text, position, may_be_torn


def lines_from_start(
    file: BinaryIO, limits: Limits, *, zstd: bool = False, limit: LimitName = "max_event_bytes"
) -> Iterator[bytes]:
    """Whole lines, reading little more than is asked for. `limit` bounds each of them."""
    pieces = _decompressed(file, 0, 1, _PEEK_SIZE) if zstd else _plain(file, 0, _PEEK_SIZE)
    longest, line = getattr(limits, limit), bytearray()
    for text, _, _ in pieces:
        start = 0
        while True:
            end = text.find(b"\n", start)
            line += text[start:] if end < 0 else text[start:end]
            if len(line) > longest:
                raise limit_exceeded(limits, limit, "a line")
            if end < 0:
                break
            yield bytes(line)
            line.clear()
            start = end + 1


def lines_from_end(file: BinaryIO, size: int, within: int) -> list[bytes]:
    """The whole lines in the last `within` bytes of a plain file of `size` bytes, last first."""
    # One byte more, which shows whether the first of them is whole.
    start = file.seek(max(size - within - 1, 0))
    return file.read(size - start).split(b"\n")[size > within : -1][::-1]


def _plain(file: BinaryIO, start: int, read_size: int) -> Iterator[_Piece]:
    position = file.seek(start)
    while text := file.read(read_size):
        position += len(text)
        yield text, position, True


def _decompressed(file: BinaryIO, start: int, blocks: int, read_size: int) -> Iterator[_Piece]:
    stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    frame_offset = start
    for run in block_runs(file, start, blocks=blocks, read_size=read_size):
        try:
            text = stream.decompress(run.data) if run.data else b""
        except zstandard.ZstdError as error:
            if blocks > 1:  # Again, block by block, to name the very frame.
                for _ in _decompressed(file, start, 1, read_size):
                    pass
            raise CorruptSession(f"the frame at byte {frame_offset}: {error}") from None
        end = run.offset + len(run.data)
        if run.ends_frame:
            frame_offset = end
        yield text, end, not run.ends_frame
