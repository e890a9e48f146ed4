"""The container of a compressed log: zstd frames, one after another (RFC 8878).

The decompressor alone cannot tell a torn tail from damage, skips frames that DSH rejects, and
puts no bound on its output. Walking the block headers first settles all three: a block holds at
most 128 KiB.
"""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from coldsnap.ports import CorruptSession

_MAGIC = b"\x28\xb5\x2f\xfd"
_HAS_CHECKSUM = 4  # The descriptor's flag, and also the checksum's size.
_RUN_LENGTH_BLOCK = 1


def _frame_header_size(descriptor: int) -> int:
    single_segment = descriptor >> 5 & 1
    content_size = (single_segment, 2, 4, 8)[descriptor >> 6]
    dictionary_id = (0, 1, 2, 4)[descriptor & 3]
    return len(_MAGIC) + 1 + (not single_segment) + dictionary_id + content_size


_FRAME_HEADER_SIZES = [_frame_header_size(descriptor) for descriptor in range(256)]


class Run(NamedTuple):
    """Consecutive compressed bytes."""

    offset: int
    data: bytes
    ends_frame: bool


def block_runs(file: BinaryIO, offset: int, *, blocks: int, read_size: int) -> Iterator[Run]:
    """The file from `offset`, in runs of at most `blocks` blocks. A torn tail comes last."""
    file.seek(offset)
    buffer, frame_start, in_frame = b"", b"", False
    while chunk := file.read(read_size):
        buffer += chunk
        start = at = count = 0
        end = len(buffer)
        while end - at >= 3:
            block = at
            if not in_frame:
                if end - at <= len(_MAGIC):
                    break
                frame_start = buffer[at : at + 5]
                if not frame_start.startswith(_MAGIC):
                    raise _not_a_frame(offset + at)
                block += _FRAME_HEADER_SIZES[frame_start[4]]
            word = int.from_bytes(buffer[block : block + 3], "little")
            block += 3 + (1 if word >> 1 & 3 == _RUN_LENGTH_BLOCK else word >> 3)
            if is_last := word & 1:
                block += frame_start[4] & _HAS_CHECKSUM
            if block > end:
                break
            at, in_frame, count = block, not is_last, count + 1
            if count == blocks:
                yield Run(offset + start, buffer[start:at], not in_frame)
                start, count = at, 0
        if count:
            yield Run(offset + start, buffer[start:at], not in_frame)
        buffer, offset = buffer[at:], offset + at

    if not in_frame and len(buffer) < len(_MAGIC):
        return  # Nothing, or too little of a frame to hold anything.
    if not in_frame and not buffer.startswith(_MAGIC):
        raise _not_a_frame(offset)
    # A damaged length also seems to run past the end, but then more frames follow inside it.
    if buffer.find(_MAGIC, 1) > 0:
        raise CorruptSession(f"the frame at byte {offset} is cut short, yet more frames follow")
    yield Run(offset, buffer, False)


def _not_a_frame(offset: int) -> CorruptSession:
    return CorruptSession(f"no zstd frame begins at byte {offset}")
