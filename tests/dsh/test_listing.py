import os
import shutil
import threading

import anyio
import pytest

import coldsnap
from coldsnap import SourceNotFound
from coldsnap.adapters.dsh import DshHome, scan
from coldsnap.system import stamps
from tests.dsh.homes import append, fingerprint, frame, header, line, rows

pytestmark = pytest.mark.anyio


async def listed(source):
    """By id, having checked that lookup agrees, for few ids and for many."""
    revisions = [(each.header, each.revision) for each in await source.list_revisions()]
    snapshots = await source.list_snapshots()
    assert revisions == [(each.header, each.revision) for each in snapshots]
    ids = {each.header.id for each in snapshots}
    for asked in (ids | {"bad", "", ".."}, ids | {"bad", *map(str, range(30))}):
        assert sorted(await source.snapshots_of(asked), key=repr) == sorted(snapshots, key=repr)
    return {each.header.id: each for each in snapshots}


async def test_a_snapshot_has_the_header_the_revision_and_the_labels(home):
    log = home.write("s", rows(2), origin="subagent", parentSession="p", createdAt=77)
    home.set_title("s", "Tabs")
    home.archive("s")
    status = log.stat()
    assert (await listed(DshHome(home.path)))["s"] == coldsnap.Snapshot(
        header=coldsnap.SessionHeader(id="s", created_at=77, cwd="/srv/shop", subagent=True),
        revision=f"{status.st_dev}:{status.st_ino}:{status.st_size}:"
        f"{status.st_mtime_ns}:{status.st_ctime_ns}",
        modified_at=status.st_mtime_ns // 10**6,
        title="Tabs",
        archived=True,
    )


@pytest.mark.parametrize("settled", [False, True])
async def test_each_observation_asks_the_file_system(home, monkeypatch, settled):
    if settled:  # As if every folder had been left alone for long, so that its stamp is trusted.
        monkeypatch.setattr(stamps, "_TICK_NS", -(10**12))
    log, source = home.write("s", version=3), DshHome(home.path)
    revisions = {(await listed(source))["s"].revision}
    for change in (
        lambda: append(log, rows(1)),
        lambda: home.write("s", rows(3), version=3, createdAt=5),
        lambda: home.write("s", version=4, createdAt=6),
    ):
        await anyio.sleep(0.02)  # A tick of the file system's clock.
        change()
        revisions.add((snapshot := (await listed(source))["s"]).revision)
    assert (len(revisions), snapshot.header.created_at) == (4, 6)
    for title in ("First", "The second"):
        home.set_title("s", title)
        assert (await listed(source))["s"].title == title
    home.archive("s")
    assert (await listed(source))["s"].archived
    home.delete("s")
    assert (await listed(source), source._known) == ({}, {})


async def test_a_catalog_checks_each_log_twice_and_each_title_once(home, monkeypatch):
    log, title, asked = home.write("s"), home.set_title("s", "First"), []

    def stamp(path):
        if path == str(log) and path in asked:
            append(log, rows(1))
        asked.append(path)
        return stamps.file_stamp(path)

    async with coldsnap.connect(home.path, quiet_for=0) as pipeline:
        await pipeline.catalog.list()
        home.set_title("s", "The second")
        with monkeypatch.context() as patch:
            patch.setattr(scan, "file_stamp", stamp)
            [row] = (await pipeline.catalog.list()).sessions
            assert (row.title, row.reason) == ("The second", "unstable")
            patch.setattr(scan, "file_stamp", lambda p: asked.append(p) or stamps.file_stamp(p))
            asked.clear()
            await pipeline.catalog.list()
    archive = str(home.path / "storages" / "workspace.json")
    assert asked == [archive, str(log), str(title), archive, str(log)]


@pytest.mark.parametrize(
    "session_id", [".", "...", "a/b:c d~1", "../../x", "数据🚀", "nul\0", "\u2028\n", "-x", "~002E"]
)
@pytest.mark.parametrize("cwd", ["/", "/srv/数据 🚀", "/srv/" + "é" * 200, "/srv/\ud800", None])
async def test_odd_ids_and_cwds(home, session_id, cwd):
    home.write(session_id, rows(1), cwd=cwd)
    source = DshHome(home.path)
    assert (await listed(source))[session_id].header.cwd == cwd
    assert len((await source.inspect(session_id)).events) == 1


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b'{"record":{"rows":{"title":{"val":7}}}}', b"[" * 100_000]
)
async def test_unreadable_labels_are_absent(home, content):
    home.write("s")
    home.set_title("s", "x").write_bytes(content)
    home.archive("s").write_bytes(content)
    snapshot = (await listed(DshHome(home.path)))["s"]
    assert (snapshot.title, snapshot.archived) == (None, False)


async def test_a_lone_surrogate_in_a_title_is_replaced(home):
    home.write("s")
    home.set_title("s", "cut \ud83d" + "x" * 50_000)
    assert (await listed(DshHome(home.path)))["s"].title == "cut \ufffd" + "x" * 50_000


def rewritten(content):
    return lambda home: (log := home.write("bad")).write_bytes(content) * 0 or log


def moved(place):
    def move(home):
        (target := home.root / place).parent.mkdir(exist_ok=True)
        return home.write("bad").parent.rename(target) / "session.v4.jsonl.zstd"

    return move


def replaced(make):
    def replace(home):
        (log := home.write("bad")).unlink()
        make(log)
        return log

    return replace


def touched(place):
    return lambda home: (path := home.root / place).touch() or path


def linked(home):
    real = home.write("bad").parent.rename(home.path / "elsewhere")
    home.folder("bad").symlink_to(real)
    return home.folder("bad")


GOOD_HEADER = line(header("bad"))
DAMAGE = {
    "empty": (rewritten(b""), "empty"),
    "torn header": (rewritten(frame(GOOD_HEADER)[:-2]), "cut short"),
    "not zstd": (rewritten(b"plain words"), "no zstd frame"),
    "bad checksum": (rewritten(frame(GOOD_HEADER)[:-4] + b"\0" * 4), "checksum"),
    "not json": (rewritten(frame(b"{nope\n")), "malformed"),
    "two lines": (rewritten(frame(GOOD_HEADER * 2)), "more than the header"),
    "unknown key": (lambda home: home.write("bad", sandboxMode="x"), "sandboxMode"),
    "wrong type": (lambda home: home.write("bad", createdAt="noon"), "createdAt"),
    "other version": (rewritten(frame(line(header("bad", version=3)))), "v3"),
    "surrogate id": (lambda home: home.write("bad\ud800"), "surrogate"),
    "huge header": (lambda home: home.write("bad", agentPreset="x" * 2**21), "--max-header-bytes"),
    "v1": (lambda home: home.write("bad", version=1), "v1, which is unsupported"),
    "v2": (lambda home: home.write("bad", version=2), "v2, which is unsupported"),
    "v10 over v4": (lambda home: home.write("bad") and home.write("bad", version=10), "v10"),
    "wrong project": (moved("--other--/bad"), "belongs in --srv-shop--/bad"),
    "wrong folder": (moved("--srv-shop--/other"), "belongs in --srv-shop--/bad"),
    "fifo": (replaced(os.mkfifo), "not a regular file"),
    "directory": (replaced(os.mkdir), "not a regular file"),
    "dangling link": (replaced(lambda log: log.symlink_to("gone")), "cannot be read"),
    "linked folder": (linked, "symbolic link"),
    "in the root": (touched("notes\udcff.txt"), "stray"),
    "in a project": (touched("--srv-shop--/old.jsonl"), "stray"),
}


@pytest.mark.parametrize("kind", DAMAGE)
async def test_damage_is_named_and_hides_nothing_else(home, kind):
    damage, cause = DAMAGE[kind]
    home.write("good", rows(2))
    path, source = damage(home), DshHome(home.path)
    assert list(await listed(source)) == ["good"]
    [problem] = source.passed_over
    assert problem.path == str(path)
    assert cause in problem.cause
    assert (await source.report()).problems == (problem,)


async def test_what_dsh_leaves_beside_a_log_is_no_problem(home):
    folder = home.write("s", rows(1), version=3, compressed=False).parent
    home.write("s", rows(5), version=0)
    for name in ("session.v05.jsonl", "session.migration.x.jsonl.zstd.tmp", "../.DS_Store"):
        (folder / name).touch()
    home.write("starting").unlink()
    source = DshHome(home.path)
    assert (list(await listed(source)), source.passed_over) == (["s"], ())
    assert len((await source.inspect("s")).events) == 1


@pytest.mark.parametrize(
    "duplicate",
    [
        lambda home: home.write("s", cwd="/srv/blog"),
        lambda home: home.write("s", compressed=False),
        lambda home: shutil.copytree(home.folder("s"), home.root / "--copy--" / "s"),
    ],
)
async def test_an_id_with_two_logs_is_ambiguous(home, duplicate):
    home.write("s")
    duplicate(home)
    async with coldsnap.connect(home.path) as pipeline:
        assert [row.reason for row in (await pipeline.catalog.list()).sessions] == ["unstable"]
        with pytest.raises(coldsnap.SessionRefused, match="more than once"):
            await pipeline.consolidator.prepare("s")
        assert len((await pipeline.sessions.report()).problems) == 2


async def test_a_session_root_may_be_named(home, tmp_path, monkeypatch):
    monkeypatch.setenv("DSH_HOME", f" {tmp_path}/default ")
    home.write("s")
    home.set_title("s", "Tabs")
    assert (await listed(DshHome(home.root)))["s"].title == "Tabs"
    assert await DshHome(home.root).memory_root() == str(home.path / "memory")
    bare = DshHome(home.root.rename(tmp_path / ".sessions"))
    assert (await listed(bare))["s"].title is None
    assert await bare.memory_root() == f"{tmp_path}/default/memory"


async def test_a_home_without_sessions_is_empty_and_a_missing_one_an_error(tmp_path):
    assert await listed(DshHome(tmp_path)) == {}
    (tmp_path / "file").touch()
    for place in (tmp_path / "absent", tmp_path / "file", ""):
        with pytest.raises(SourceNotFound):
            async with coldsnap.connect(place):
                pass


async def test_connect_defaults_and_leaves_the_home_untouched(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home.path.parent))
    monkeypatch.setenv("DSH_HOME", "~/home")
    home.write("s", rows(3))
    home.write("worker", cwd=f"{home.path}/memory/consolidator-workspace/")
    before = fingerprint(home.path)
    async with coldsnap.connect(consolidator_version="mine") as pipeline:
        assert [row.session_id for row in (await pipeline.catalog.list()).sessions] == ["s"]
        assert (await pipeline.consolidator.prepare("s")).consolidator_version == "mine"
    assert fingerprint(home.path) == before


async def test_threads_are_not_the_hosts(home):
    home.write("s", rows(1))
    limiter = anyio.to_thread.current_default_thread_limiter()
    tokens, limiter.total_tokens = limiter.total_tokens, 1
    try:
        async with limiter, coldsnap.connect(home.path) as pipeline:
            assert len((await pipeline.consolidator.prepare("s")).events) == 1
    finally:
        limiter.total_tokens = tokens


async def test_a_cancelled_listing_stops_its_thread_and_keeps_what_it_read(home, monkeypatch):
    for number in range(200):
        home.write(f"s{number}")
    opened, real_open = [], scan.read_start

    def cancel_on_open(*arguments):
        opened.append(threading.current_thread())
        anyio.from_thread.run_sync(scope.cancel)
        return real_open(*arguments)

    monkeypatch.setattr(scan, "read_start", cancel_on_open)
    source = DshHome(home.path)
    with anyio.CancelScope() as scope:
        await source.list_snapshots()
    assert scope.cancelled_caught
    assert 0 < len(opened) < 100
    assert opened[0] is not threading.main_thread()
    assert len(await source.list_snapshots()) == len(opened) == 200


async def test_the_operational_cwd_is_known_through_a_link_to_the_home(home, tmp_path):
    (link := tmp_path / "link").symlink_to(home.path)
    for spelling in (link, home.path.resolve()):
        home.write(spelling.name, cwd=f"{spelling}/memory/consolidator-workspace")
    async with coldsnap.connect(link) as pipeline:
        assert (await pipeline.catalog.list()).sessions == ()


async def test_a_folder_that_changes_within_one_tick_is_not_missed(home, monkeypatch):
    folder, real_stat = home.write("s", version=3).parent, os.stat
    frozen = folder.stat()
    monkeypatch.setattr(stamps.time, "time_ns", lambda: frozen.st_ctime_ns + 10**7)
    monkeypatch.setattr(
        "coldsnap.adapters.dsh.scan.stat_of", lambda p: frozen if p == str(folder) else real_stat(p)
    )
    source = DshHome(home.path)
    await source.list_snapshots()
    home.write("s", version=4, createdAt=6)
    assert (await listed(source))["s"].header.created_at == 6


async def test_a_home_that_goes_away_is_a_failure_not_an_empty_list(home):
    async with coldsnap.connect(home.path) as pipeline:
        shutil.rmtree(home.path)
        with pytest.raises(SourceNotFound, match="no DSH home"):
            await pipeline.catalog.list()


async def test_a_new_project_or_copy_is_seen_although_the_old_folders_were_settled(
    home, monkeypatch
):
    home.write("s", rows(1))
    home.write("t", cwd="/srv/blog")
    source = DshHome(home.path)
    with monkeypatch.context() as patch:
        patch.setattr(stamps, "_TICK_NS", -(10**12))
        await listed(source)
    await anyio.sleep(0.02)  # A tick of the file system's clock.
    home.delete("s")
    home.write("s", rows(2), cwd="/srv/new")
    assert len((await source.inspect("s")).events) == 2
    home.write("s", cwd="/srv/blog")
    for asked in (["s"], ["s", *map(str, range(30))]):
        assert len(await source.snapshots_of(asked)) == 2
    with pytest.raises(coldsnap.BackendError, match="has 2 logs"):
        await source.inspect("s")
