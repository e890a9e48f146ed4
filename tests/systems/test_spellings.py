"""One folder is one Workspace. On Linux, this runs against the stand-in for macOS."""

import sys
import unicodedata

import anyio
import pytest

from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.memory import MemoryManager, WorkspaceRouter, router
from coldsnap.ports._internal.paths import comparable, lies_in, names_of
from tests.markdown.support import EMPTY, record
from tests.systems.macos import as_on_macos

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def spellings(tmp_path, monkeypatch):
    """The disk's own first, then a usual one."""
    monkeypatch.setattr(router, "LEASE", 0)
    (folder := tmp_path.resolve() / "Café").mkdir()
    true, shouted = str(folder), str(folder.with_name("CAFÉ"))
    if sys.platform == "win32":
        return [true, true[0].lower() + true[1:], shouted, f"\\\\?\\{true}", folder.as_posix()]
    if sys.platform == "linux":
        as_on_macos(monkeypatch)
    (tmp_path / "link").symlink_to(tmp_path)
    return [true, unicodedata.normalize("NFD", true), shouted, str(tmp_path / "link/Café")]


@pytest.fixture(params=["directory", "git"])
def manager(request, tmp_path):
    store, reviews = MarkdownMemory(tmp_path / "memory"), MarkdownReviews(tmp_path / "memory")
    return MemoryManager(WorkspaceRouter(store, reviews, by=request.param), reviews)


async def store_as_the_plugin_does(manager, cwd, name):
    store = manager.router.store
    await store.commit(workspace := await store.resolve(cwd), [record(name)], expected=EMPTY)
    return workspace


async def resolved(manager, spellings):
    return {await manager.resolve(each) for each in spellings}


async def test_new_memory_goes_under_the_disks_own_spelling(manager, spellings):
    assert await resolved(manager, spellings) == {await manager.router.store.resolve(spellings[0])}


async def test_memory_under_a_usual_spelling_is_found_by_all(manager, spellings):
    workspace = await store_as_the_plugin_does(manager, spellings[1], "old")
    assert await resolved(manager, spellings) == {workspace}


async def test_memory_under_any_spelling_is_found_by_all_once_it_is_written(manager, spellings):
    workspace = await store_as_the_plugin_does(manager, spellings[2], "old")
    assert await manager.resolve(spellings[2]) == workspace
    await manager.add(workspace, "New.")
    assert await resolved(manager, spellings) == {workspace}
    await anyio.Path(spellings[0]).rmdir()
    assert await resolved(manager, spellings) == {workspace}


async def test_memory_that_is_split_stays_found_and_can_be_merged(manager, spellings):
    one = await store_as_the_plugin_does(manager, spellings[0], "one")
    other = await store_as_the_plugin_does(manager, spellings[1], "other")
    assert [await manager.resolve(each) for each in spellings[:2]] == [one, other]
    await manager.move(spellings[1], spellings[0])
    assert await resolved(manager, spellings) == {one}
    assert (await manager.router.read(one)).records == (record("one"), record("other"))


async def test_what_was_forgotten_under_one_spelling_is_barred_under_all(manager, spellings):
    workspace = await store_as_the_plugin_does(manager, spellings[2], "old")
    await manager.forget_all(await manager.resolve(spellings[2]), unreviewed=True)
    await store_as_the_plugin_does(manager, spellings[1], "later")
    assert await resolved(manager, spellings) == {workspace}


async def test_an_exclusion_covers_every_spelling(spellings):
    excluded = names_of(spellings[:1])
    assert all(lies_in([f"{each}/api"], excluded) for each in spellings)
    assert not lies_in([f"{spellings[0]}s"], excluded)


async def test_names_that_can_be_no_folder_here_keep_their_case(manager, spellings):
    await manager.add(bob := await manager.resolve("/tenants/bob"), "His own.")
    assert bob == await manager.router.store.resolve("/tenants/bob")
    assert await manager.resolve("/tenants/Bob") != bob


@pytest.mark.posix
async def test_a_decomposed_name_gets_the_key_that_the_plugin_gives_it(manager, spellings):
    await anyio.Path(spellings[0]).rename(spellings[1])
    assert await resolved(manager, spellings) == {await manager.router.store.resolve(spellings[1])}


@pytest.mark.posix
async def test_memory_under_a_link_of_another_name_is_found_by_all(manager, spellings, tmp_path):
    (link := tmp_path / "work").symlink_to(spellings[0])
    workspace = await store_as_the_plugin_does(manager, str(link), "old")
    await manager.add(await manager.resolve(str(link)), "New.")
    assert await resolved(manager, spellings) == {workspace}


@pytest.mark.posix
async def test_an_operational_cwd_is_the_same_below_private(spellings):
    assert comparable("/private/var/ops") == comparable("/var/ops")
    assert comparable("/private/ops") != comparable("/ops")
    assert lies_in(["/private/var/ops"], ["/private"])
