"""Reading one whole log, within the limits."""

from collections.abc import Callable

import zstandard

from coldsnap.adapters._lines import Lines, open_log
from coldsnap.adapters.dsh.header import read_header
from coldsnap.adapters.dsh.rows import Rows
from coldsnap.ports import CorruptSession, Inspection, Limits
from coldsnap.system.stamps import revision_of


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
        rows = Rows(version, compressed=compressed, limits=limits)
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
