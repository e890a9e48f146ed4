"""The container of a compressed log: zstd frames, one after another (RFC 8878).

The decompressor alone cannot tell a torn tail from damage, skips frames that agents reject, and
puts no bound on its output. Walking the block headers first settles all three: a block holds at
most 128 KiB.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from coldsnap.ports import CorruptSession

MAGIC = b"\x28\xb5\x2f\xfd"
_FRAME_START = struct.Struct("4sB")
_HAS_CHECKSUM = 4  # The descriptor's flag, and also the checksum's size.
_RUN_LENGTH_BLOCK = 1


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
