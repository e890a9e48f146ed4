"""Reading a log within the limits: its header alone, or all of it."""

from collections.abc import Callable
from typing import Annotated, BinaryIO, Literal, NamedTuple

import msgspec
import zstandard

from coldsnap.adapters.dsh.rows import EventBuilder
from coldsnap.adapters.homes.lines import MAGIC, Lines, block_runs, open_log
from coldsnap.ports import CorruptSession, Inspection, Limits, SessionHeader
from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.text import well_formed
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.ports.limits import limit_exceeded
from coldsnap.system.stamps import revision_of

# Enough for a usual header, and too few to decompress to more than 16 MiB.
PEEK_BYTES = 512

_Count = Annotated[int, msgspec.Meta(ge=0)]


class _HeaderLine(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """Closed, as it is for DSH: an unknown key could change what the log means."""

    type: Literal["session"]
    version: int
    id: Annotated[str, msgspec.Meta(min_length=1)]
    created_at: _Count
    delegation_depth: _Count = 0
    is_seeded: bool = False
    seed_length: _Count | None = None
    cwd: str | None = None
    parent_session: str | None = None
    origin: Literal["subagent"] | None = None
    agent_preset: str | None = None


_decode_line = msgspec.json.Decoder(_HeaderLine).decode
_build_header = bulk_builder(SessionHeader)


class StoredHeader(NamedTuple):
    header: SessionHeader
    seeded: bool
    seed_length: int | None
    """How many events a v0 fork copied. Later formats mark that in the log."""
    rows_offset: int


def read_header(
    file: BinaryIO, version: int, zstd: zstandard.ZstdDecompressor | None, limits: Limits
) -> StoredHeader:
    """Raises CorruptSession or LimitExceeded. `zstd` is None for a plain log."""
    text, offset = _first_frame(file, zstd, limits) if zstd else _first_line(file, limits)
    return _checked(text, offset, version, limits)


def peek_header(
    start: bytes, version: int, zstd: zstandard.ZstdDecompressor | None, limits: Limits
) -> StoredHeader | None:
    """As `read_header`, from a log's first `PEEK_BYTES`. None unless they hold it whole."""
    if zstd is None:
        end = start.find(b"\n") + 1
        return _checked(start[:end], end, version, limits) if end else None
    stream = zstd.decompressobj(write_size=4096)
    try:
        text = stream.decompress(start)
    except zstandard.ZstdError:
        return None
    if not (stream.eof and start.startswith(MAGIC)):
        return None
    return _checked(text, len(start) - len(stream.unused_data), version, limits)


def _checked(text: bytes, offset: int, version: int, limits: Limits) -> StoredHeader:
    if len(text) > limits.max_header_bytes + 1:
        raise limit_exceeded(limits, "max_header_bytes", "its first line")
    if not text.endswith(b"\n"):
        raise CorruptSession("its header is cut short" if offset else "it is empty")
    if text.count(b"\n") > 1:
        raise CorruptSession("its first frame holds more than the header")
    line = _parse(text, limits)
    if line.version != version:
        raise CorruptSession(f"its header says format v{line.version}, and its name v{version}")
    if well_formed(line.id) != line.id:
        raise CorruptSession("its id holds a lone surrogate, so it is not text")
    header = _build_header(
        {
            "id": line.id,
            "created_at": line.created_at,
            "cwd": line.cwd,
            "subagent": line.origin is not None,
        }
    )
    return StoredHeader(header, line.is_seeded, line.seed_length, offset)


def _parse(text: bytes, limits: Limits) -> _HeaderLine:
    try:
        return _decode_line(text)
    except (msgspec.DecodeError, ValueError):
        if jsontext.nests_deeper(text, limits.max_depth):
            raise limit_exceeded(limits, "max_depth", "its header") from None
    try:
        return msgspec.convert(jsontext.decode(text), _HeaderLine)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise CorruptSession(f"its header is malformed: {str(error)[:200]}") from None


def _first_line(file: BinaryIO, limits: Limits) -> tuple[bytes, int]:
    text = bytearray()
    while len(text) <= limits.max_header_bytes and (chunk := file.read(4096)):
        start, newline, _ = chunk.partition(b"\n")
        text += start + newline
        if newline:
            break
    return bytes(text), len(text)


def _first_frame(
    file: BinaryIO, zstd: zstandard.ZstdDecompressor, limits: Limits
) -> tuple[bytes, int]:
    stream, text = zstd.decompressobj(write_size=4096), bytearray()
    for run in block_runs(file, 0, blocks=1, read_size=1024):
        try:
            text += stream.decompress(run.data)
        except zstandard.ZstdError as error:
            raise CorruptSession(f"its first frame is damaged: {error}") from None
        end = run.offset + len(run.data)
        if run.ends_frame or len(text) > limits.max_header_bytes + 1:
            return bytes(text), end
        if end > 2 * limits.max_header_bytes + 1024:  # Empty blocks without end.
            raise limit_exceeded(limits, "max_header_bytes", "its first frame")
    return b"", file.tell()


def read_log(
    path: str, version: int, limits: Limits, checkpoint: Callable[[], None], *, strict: bool = False
) -> Inspection:
    """Blocks. `checkpoint` is called between batches, and raises to stop the reading.

    With `strict`, the bad row at which a plain log ends is an error too.
    """
    compressed = path.endswith(".zstd")
    with open_log(path) as (file, status):
        zstd = zstandard.ZstdDecompressor() if compressed else None
        stored = read_header(file, version, zstd, limits)
        lines = Lines(file, limits, checkpoint, zstd=compressed, start=stored.rows_offset)
        rows = EventBuilder(version, compressed=compressed, limits=limits)
        for batch in lines:
            rows.add(batch)
        # Otherwise an unfinished last line is a torn write, and is dropped.
        if lines.unfinished and not lines.may_be_torn:
            raise CorruptSession("its last frame is whole, but ends in the middle of a line")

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
