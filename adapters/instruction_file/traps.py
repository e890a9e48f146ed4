"""Why an instruction file may be shared with others, or not reach an agent whole. It blocks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from coldsnap.adapters.instruction_file.git_index import checkout_of, tracked_as
from coldsnap.system.files import open_regular

_CODEX = ("AGENTS.override.md", "AGENTS.md")
_CLAUDE = ("CLAUDE.md", "CLAUDE.local.md")
_DSH = ("AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md")
_CODEX_BYTES, _DSH_BYTES = 32 << 10, 64 << 10
USUAL_NAMES = tuple(dict.fromkeys(_CODEX + _DSH))


def traps(given: str, tag: bytes) -> list[str]:
    """One sentence for each. A file that holds `tag` has the memory too."""
    path = Path(os.path.realpath(os.path.dirname(given)), os.path.basename(given))
    return [f"{given} {trap}" for trap in (*_shared(path), *_cut(path), *_hidden(path, tag))]


def _shared(path: Path) -> Iterator[str]:
    if tracked := tracked_as(Path(os.path.realpath(path))):
        yield (
            f"{'' if tracked == path else f'links to {tracked}, which '}is tracked by Git, so a "
            "commit would share this memory; use a file that Git ignores, or `coldsnap mcp`."
        )


def _cut(path: Path) -> Iterator[str]:
    """Both agents count every file from the top of the checkout down."""
    top = checkout_of(path.parent) or path.parent
    folders = [folder for folder in path.parents if folder.is_relative_to(top)]
    own = _size(path)
    if path.name in _CODEX:
        above = (_size(each / _CODEX[0]) or _size(each / _CODEX[1]) for each in folders[1:])
        yield from _over("Codex", own + sum(above), _CODEX_BYTES)
    others = [each / name for each in folders for name in _DSH if each / name != path]
    yield from _over("DSH", own + sum(map(_size, others)) * (path.name in _DSH), _DSH_BYTES)


def _over(agent: str, size: int, budget: int) -> Iterator[str]:
    if size > budget:
        yield (
            f"brings the instructions to {size:,} bytes, over {agent}'s budget of {budget >> 10} "
            f"KiB, so {agent} cuts them; shorten the file, or lower --max-memory-bytes."
        )


def _hidden(path: Path, tag: bytes) -> Iterator[str]:
    agents, override = path.with_name("AGENTS.md"), path.with_name("AGENTS.override.md")
    claudes = [each for name in _CLAUDE if (each := path.with_name(name)).is_file()]
    imported = any(b"@AGENTS.md" in _text(each) or _same(each, agents) for each in claudes)
    if path == agents:
        if override.is_file() and tag not in _text(override):
            yield f"is not read by Codex, because {override.name} replaces it."
        if claudes and not imported and not any(tag in _text(each) for each in claudes):
            yield f"is not read by Claude Code, because {claudes[0].name} is beside it."
    elif agents.is_file() and not _same(path, agents) and _own_text(agents, tag):
        if path == override and not _own_text(path, tag):
            yield "replaces AGENTS.md for Codex, which no longer reads that file."
        if claudes == [path] and not imported:
            yield "stops Claude Code from reading AGENTS.md; add the line `@AGENTS.md` to it."


def _own_text(path: Path, tag: bytes) -> bool:
    """Whether the file holds more than the block."""
    before, *rest = _text(path).split(b"<!-- " + tag)
    return bool(before.strip() or (rest and rest[-1].partition(b"-->")[2].strip()))


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0


def _same(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)


def _text(path: Path) -> bytes:
    with suppress(OSError), open_regular(path) as file:
        return file.read(1 << 20)
    return b""
