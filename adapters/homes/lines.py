"""The lines of a log, plain or compressed, within the limits. All of it blocks.

A compressed log is zstd frames, one after another (RFC 8878). The decompressor alone cannot tell a
torn tail from damage, skips frames that agents reject, and puts no bound on its output. Walking the
block headers first settles all three: a block holds at most 128 KiB.
"""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import BinaryIO, NamedTuple

import zstandard

from coldsnap.ports import BackendError, CorruptSession, Limits
from coldsnap.ports.limits import LimitName, limit_exceeded
from coldsnap.system.files import open_regular
from coldsnap.system.stamps import stamp_of, stat_of

_READ_SIZE = 256 << 10
_PEEK_SIZE = 32 << 10
_BLOCKS_AT_ONCE = 64  # At most 8 MiB of text.
# Past this much text, a log that looks too large is measured before more of it is kept.
_TRUSTED_BYTES = 32 << 20
_USUAL_RATIO = 16

# Text, how far into the file it reaches, and whether a torn write could end there.
_Piece = tuple[bytes, int, bool]

MAGIC = b"\x28\xb5\x2f\xfd"
_FRAME_START = struct.Struct("4sB")
_HAS_CHECKSUM = 4  # The descriptor's flag, and also the checksum's size.
_RUN_LENGTH_BLOCK = 1


class LogChanged(BackendError):
    """The file was written to while it was read."""


@contextmanager
def open_log(path: str) -> Iterator[tuple[BinaryIO, os.stat_result]]:
    """Raises LogChanged if the file is written to meanwhile, which can look like damage."""
    with open_regular(path) as file:
        status = stat_of(file.fileno())
        try:
            yield file, status
        except CorruptSession:
            _require_unchanged(file, status)
            raise
        _require_unchanged(file, status)


def _require_unchanged(file: BinaryIO, before: os.stat_result) -> None:
    if stamp_of(stat_of(file.fileno())) != stamp_of(before):
        raise LogChanged("it changed while it was read")


class Lines:
    """A log's whole lines, in batches and without their newlines. A reader may empty a batch.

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
            end = text.rfind(b"\n") + 1
            lines = [line[:-1] for line in BytesIO(text[:end])]  # Quicker than split, if long.
            longest = unfinished.tell() + len(text)
            if lines and unfinished.tell():
                unfinished.write(lines[0])
                lines[0], unfinished = unfinished.getvalue(), BytesIO()
            unfinished.write(memoryview(text)[end:])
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


def _frame_header_size(descriptor: int) -> int:
    single_segment = descriptor >> 5 & 1
    content_size = (single_segment, 2, 4, 8)[descriptor >> 6]
    dictionary_id = (0, 1, 2, 4)[descriptor & 3]
    return len(MAGIC) + 1 + (not single_segment) + dictionary_id + content_size


_FRAME_HEADER_SIZES = [_frame_header_size(descriptor) for descriptor in range(256)]


class Run(NamedTuple):
    """Consecutive compressed bytes."""

    offset: int
    data: bytes
    ends_frame: bool


def block_runs(file: BinaryIO, offset: int, *, blocks: int, read_size: int) -> Iterator[Run]:
    """The file from `offset`, in runs of at most `blocks` blocks. A torn tail comes last."""
    file.seek(offset)
    buffer, descriptor, in_frame = b"", 0, False
    while chunk := file.read(read_size):
        buffer += chunk
        start = at = count = 0
        end = len(buffer)
        while True:
            block = at
            if not in_frame:
                if end - at < _FRAME_START.size:
                    break
                magic, descriptor = _FRAME_START.unpack_from(buffer, at)
                if magic != MAGIC:
                    raise _not_a_frame(offset + at)
                block += _FRAME_HEADER_SIZES[descriptor]
            if end - block < 3:
                break
            word = buffer[block] | buffer[block + 1] << 8 | buffer[block + 2] << 16
            block += 3 + (1 if word >> 1 & 3 == _RUN_LENGTH_BLOCK else word >> 3)
            if is_last := word & 1:
                block += descriptor & _HAS_CHECKSUM
            if block > end:
                break
            at, in_frame, count = block, not is_last, count + 1
            if count == blocks:
                yield Run(offset + start, buffer[start:at], not in_frame)
                start, count = at, 0
        if count:
            yield Run(offset + start, buffer[start:at], not in_frame)
        buffer, offset = buffer[at:], offset + at

    if not in_frame and len(buffer) < len(MAGIC):
        return  # Nothing, or too little of a frame to hold anything.
    if not in_frame and not buffer.startswith(MAGIC):
        raise _not_a_frame(offset)
    # A damaged length also seems to run past the end, but then more frames follow inside it.
    if buffer.find(MAGIC, 1) > 0:
        raise CorruptSession(f"the frame at byte {offset} is cut short, yet more frames follow")
    yield Run(offset, buffer, False)


def _not_a_frame(offset: int) -> CorruptSession:
    return CorruptSession(f"no zstd frame begins at byte {offset}")
