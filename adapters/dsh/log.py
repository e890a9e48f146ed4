"""Reading one whole log, within the limits."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import zstandard

from coldsnap.adapters._files import open_regular
from coldsnap.adapters.dsh.frames import block_runs
from coldsnap.adapters.dsh.header import read_header
from coldsnap.adapters.dsh.layout import revision_of
from coldsnap.adapters.dsh.rows import Rows
from coldsnap.ports import BackendError, CorruptSession, Inspection, Limits
from coldsnap.ports.limits import limit_exceeded

_READ_SIZE = 256 << 10
_BLOCKS_AT_ONCE = 64  # At most 8 MiB of text.
# Past this much text, a log that looks too large is measured before more of it is kept.
_TRUSTED_BYTES = 32 << 20
_USUAL_RATIO = 16


class LogChanged(BackendError):
    """The file was written to while it was read."""


def read_log(
    path: str, version: int, limits: Limits, checkpoint: Callable[[], None], *, strict: bool = False
) -> Inspection:
    """Blocks. `checkpoint` is called between batches, and raises to stop the reading.

    With `strict`, the bad row at which a plain log ends is an error too.
    """
    compressed = path.endswith(".zstd")
    with open_regular(path) as file:
        status = os.fstat(file.fileno())
        try:
            zstd = zstandard.ZstdDecompressor() if compressed else None
            stored = read_header(file, version, zstd, limits)
            body = _Body(file, stored.rows_offset, status.st_size, compressed, limits, checkpoint)
            rows = Rows(version, compressed=compressed, limits=limits)
            for lines in body.lines():
                rows.add(lines)
        except CorruptSession:
            _require_unchanged(file, status)
            raise
        _require_unchanged(file, status)

    if strict and rows.tear is not None:
        raise CorruptSession(f"it is read only up to {rows.tear}")
    events = rows.finish(checkpoint)
    if stored.seed_length is not None:
        inherited = min(stored.seed_length, len(events))
    elif stored.seeded and rows.inherited is None:
        raise CorruptSession("it is a fork, but has no mark of where its parent's events end")
    else:
        inherited = rows.inherited or 0
    return Inspection(
        header=stored.header,
        events=events,
        inherited=inherited,
        revision=revision_of(status),
    )


def _require_unchanged(file: BinaryIO, before: os.stat_result) -> None:
    if revision_of(os.fstat(file.fileno())) != revision_of(before):
        raise LogChanged("it changed while it was read")


@dataclass
class _Body:
    """All that follows the header."""

    file: BinaryIO
    offset: int
    file_size: int
    compressed: bool
    limits: Limits
    checkpoint: Callable[[], None]

    def lines(self) -> Iterator[list[bytes]]:
        """Whole lines, in batches. An unfinished last line is a torn write, and is dropped."""
        unfinished = bytearray()
        kept, measured, torn = 0, False, True
        for text, position, torn in self._text():  # noqa: B007 (read after the loop)
            kept += len(text)
            if kept > _TRUSTED_BYTES and not measured and self._looks_too_large(kept, position):
                self._measure()
                measured = True
            *lines, rest = text.split(b"\n")
            if lines and unfinished:
                lines[0] = b"".join((unfinished, lines[0]))
                unfinished.clear()
            unfinished += rest
            self._check_sizes(kept, max(len(unfinished), *map(len, lines), 0))
            yield lines
        if unfinished and not torn:
            raise CorruptSession("its last frame is whole, but ends in the middle of a line")

    def _looks_too_large(self, kept: int, position: int) -> bool:
        projected = kept * self.file_size / position
        return kept > _USUAL_RATIO * self.file_size or projected > self.limits.max_session_bytes

    def _measure(self) -> None:
        """One pass that keeps nothing, so that a bomb is refused in little memory."""
        resume_at = self.file.tell()
        size = line_size = 0
        for text, _, _ in self._text():
            size += len(text)
            first_end = text.find(b"\n")
            line_size += len(text) if first_end < 0 else first_end
            self._check_sizes(size, line_size)
            if first_end >= 0:
                line_size = len(text) - text.rfind(b"\n") - 1
        self.file.seek(resume_at)

    def _check_sizes(self, size: int, line_size: int) -> None:
        if line_size > self.limits.max_event_bytes:
            raise limit_exceeded(self.limits, "max_event_bytes", "a line")
        if size > self.limits.max_session_bytes:
            raise limit_exceeded(self.limits, "max_session_bytes", "the log")

    def _text(self) -> Iterator[tuple[bytes, int, bool]]:
        """Each piece of text, how far into the file it reaches, and if a tear could end there."""
        return self._decompressed(_BLOCKS_AT_ONCE) if self.compressed else self._plain()

    def _plain(self) -> Iterator[tuple[bytes, int, bool]]:
        self._check_sizes(self.file_size - self.offset, 0)
        position = self.file.seek(self.offset)
        while text := self.file.read(_READ_SIZE):
            self.checkpoint()
            position += len(text)
            yield text, position, True

    def _decompressed(self, blocks: int) -> Iterator[tuple[bytes, int, bool]]:
        stream = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
        frame_offset = self.offset
        for run in block_runs(self.file, self.offset, blocks=blocks, read_size=_READ_SIZE):
            self.checkpoint()
            try:
                text = stream.decompress(run.data) if run.data else b""
            except zstandard.ZstdError as error:
                if blocks > 1:  # Again, block by block, to name the very frame.
                    for _ in self._decompressed(1):
                        pass
                raise CorruptSession(f"the frame at byte {frame_offset}: {error}") from None
            end = run.offset + len(run.data)
            if run.ends_frame:
                frame_offset = end
            yield text, end, not run.ends_frame
