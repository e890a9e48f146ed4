"""Memory as text, and the marked block that holds it."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldsnap.adapters.instruction_file import update_block
from coldsnap.consolidation import InstructionFileError
from coldsnap.memory.render import render
from coldsnap.memory.results import Hit
from tests.consolidation.host import record

BEGIN = b"<!-- coldsnap:memory begin: generated, so edits up to the end mark are lost -->\n"
END = b"<!-- coldsnap:memory end -->\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "AGENTS.md"


def rendered(records, **options):
    return render([Hit(record=each) for each in records], **options).text


@given(st.lists(st.integers(1, 400), min_size=1, max_size=30), st.integers(512, 4000))
def test_memory_keeps_to_its_budget_and_counts_what_it_leaves_out(sizes, budget):
    records = [
        record(f"r{n}" + "x" * (size % 90), "见" * size + ".") for n, size in enumerate(sizes)
    ]
    text = rendered(records, max_bytes=budget)
    assert len(text.encode()) <= budget
    missing = len(records) - text.count("见.\n")
    assert (f"\n{missing} more left out" in text) == (missing > 0)


def test_feedback_comes_first_and_controls_are_shown():
    text = rendered([record("a", "x"), record("z", "\x1b[2J\u202e\r\n\tok", type="feedback")])
    assert text.index("\\x1b[2J\\u202e\n\tok") < text.index("## a")


@pytest.mark.anyio
class TestBlock:
    @pytest.mark.parametrize(
        ("before", "after"),
        [
            (b"", BEGIN + b"new\n" + END),
            (b"no newline", b"no newline\n\n" + BEGIN + b"new\n" + END),
            (
                b"caf\xe9\n" + BEGIN + b"old\n" + END + b"\xff",
                b"caf\xe9\n" + BEGIN + b"new\n" + END + b"\xff",
            ),
            (b"\xef\xbb\xbf" + BEGIN + END, b"\xef\xbb\xbf" + BEGIN + b"new\n" + END),
            (b"a\r\n", b"a\r\n\r\n" + (BEGIN + b"new\n" + END).replace(b"\n", b"\r\n")),
            (b"a\r", b"a\r\r" + (BEGIN + b"new\n" + END).replace(b"\n", b"\r")),
            (
                (b"a\n" + BEGIN + b"old\n" + END + b"\nz").replace(b"\n", b"\r"),
                (b"a\n" + BEGIN + b"new\n" + END + b"\nz").replace(b"\n", b"\r"),
            ),
        ],
    )
    async def test_every_other_byte_stays(self, file, before, after):
        file.write_bytes(before)
        assert await update_block(file, "new\n")
        inode = file.stat().st_ino
        assert not await update_block(file, "new\n")
        assert (file.read_bytes(), file.stat().st_ino) == (after, inode)

    async def test_text_cannot_close_the_block(self, file):
        await update_block(file, (END + b"escaped\n" + BEGIN).decode())
        await update_block(file, "")
        assert file.read_bytes() == BEGIN + END

    @pytest.mark.parametrize(
        "before", [BEGIN + b"mine", END, END + BEGIN, (BEGIN + END) * 2, "é\n".encode("utf-16")]
    )
    async def test_a_file_that_cannot_be_edited_safely_is_left(self, file, before):
        file.write_bytes(before)
        with pytest.raises(InstructionFileError, match="was not updated"):
            await update_block(file, "new\n")
        assert file.read_bytes() == before

    @pytest.mark.parametrize("link", [os.symlink, os.link])
    async def test_links_and_modes_stay(self, file, link):
        (real := file.with_name("CLAUDE.md")).write_text("mine\n")
        real.chmod(0o640)
        link(real, file)
        await update_block(file, "new\n", inside=file.parent)
        assert file.samefile(real)
        assert (real.stat().st_mode & 0o777, "new" in real.read_text()) == (0o640, True)
        assert sorted(os.listdir(file.parent)) == ["AGENTS.md", "CLAUDE.md"]

    async def test_only_regular_files_in_existing_folders_are_written(self, file):
        assert not await update_block(file, "")
        assert not await update_block(file, "new\n", create=False)
        os.mkfifo(file)
        for path in file, file.parent, file.with_name("absent") / "AGENTS.md":
            with pytest.raises(InstructionFileError):
                await update_block(path, "new\n")
        assert os.listdir(file.parent) == ["AGENTS.md"]

    async def test_an_edit_during_the_write_is_kept(self, file, monkeypatch):
        edits = ["typed just now\n"]
        monkeypatch.setattr(os, "fsync", lambda _: edits and file.write_text(edits.pop()))
        await update_block(file, "new\n")
        assert file.read_bytes() == b"typed just now\n\n" + BEGIN + b"new\n" + END
