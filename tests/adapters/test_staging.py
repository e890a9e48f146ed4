"""Where an instruction file is staged, and what a kill or a second writer does to it."""

import errno
import os
import signal
import sys
from pathlib import Path

import anyio
import pytest

from coldsnap.adapters.instruction_file import read_block, update_block
from tests.forks import forked


def update(path, text, **options):
    return anyio.run(lambda: update_block(path, text, **options))


def stop_before_renaming(path, text):
    """In a child: says when the text is staged, and goes on once it is sent a line."""
    replace = os.replace

    def stop(staged, target):
        os.replace = replace
        print("staged", flush=True)
        sys.stdin.readline()
        replace(staged, target)

    os.replace = stop
    update(path, text)


def kill_while_updating(path):
    with forked(stop_before_renaming, path, "secret") as child:
        assert child.stdout.readline() == "staged\n"
        child.kill()
        assert child.wait() == -signal.SIGKILL


def holding(text, folder):
    return [each for each in folder.rglob("*") if each.is_file() and text in each.read_text()]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "project").mkdir()
    (path := tmp_path / "project" / "AGENTS.md").write_text("mine\n")
    return path


@pytest.fixture(params=["usable", "a file", "shared"])
def cache(request, tmp_path):
    if request.param == "a file":
        (tmp_path / "cache").touch()
    elif request.param == "shared":
        (folder := tmp_path / "cache/coldsnap/staging").mkdir(parents=True)
        folder.chmod(0o755)
    return request.param


@pytest.mark.parametrize("then", ["changed", "unchanged", "gone"])
def test_the_next_call_removes_what_a_kill_left(file, cache, tmp_path, then):
    kill_while_updating(file)
    [left] = holding("secret", tmp_path)
    assert left.parent == (
        tmp_path / "cache/coldsnap/staging" if cache == "usable" else file.parent
    )
    assert file.read_text() == "mine\n"
    if then == "gone":
        file.unlink()
    assert update(file, "new", create=then == "changed") == (then == "changed")
    assert holding("secret", tmp_path) == []
    assert os.listdir(file.parent) == ([] if then == "gone" else ["AGENTS.md"])


def test_a_call_that_another_overtakes_still_lands_whole(file, cache, tmp_path):
    with forked(stop_before_renaming, file, "slow") as child:
        assert child.stdout.readline() == "staged\n"
        assert update(file, "quick")
        print(file=child.stdin, flush=True)
        assert child.wait() == 0
    assert anyio.run(read_block, str(file)) == "slow\n"
    assert holding("coldsnap:memory", tmp_path) == holding("mine", tmp_path) == [file]


def test_a_cache_on_another_file_system_is_left_empty(file, tmp_path, monkeypatch):
    replace = os.replace

    def within_a_folder(staged, target):
        if Path(staged).parent != Path(target).parent:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        replace(staged, target)

    monkeypatch.setattr(os, "replace", within_a_folder)
    assert update(file, "secret")
    assert holding("secret", tmp_path) == [file]


def test_what_release_0_2_left_goes_only_if_it_holds_a_block(file):
    update(file, "secret")
    file.rename(file.with_name(".coldsnap-0123456789ab.tmp"))
    file.with_name(".coldsnap-ba9876543210.tmp").write_text("a configuration")
    assert not update(file, "")
    assert os.listdir(file.parent) == [".coldsnap-ba9876543210.tmp"]
