import logging
import os
import shutil
import sys
import traceback

import anyio
import pytest

from coldsnap.adapters.sql import open_store
from coldsnap.ports import BackendError, MissingExtra, SourceNotFound, UnsupportedFormat
from tests.loops import anyio_backend, on_both_loops  # noqa: F401 - for pytest to find
from tests.postgres import free_port
from tests.sql.databases import is_live, texts, until_nobody_is_live, write

pytestmark = pytest.mark.anyio

SECRET = "hunter" + "2x"


async def failure_of(url, kind=BackendError, **options):
    with pytest.raises(kind) as caught:
        async with open_store(url, **options):
            pass
    return caught.value


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".db-shm"}


def all_that_is_told_by(error):
    told = traceback.format_exception(error)
    while error is not None:
        told += [repr(error), repr(vars(error))]
        assert getattr(error, "pgconn", None) is None
        error = error.__cause__ or error.__context__
    return "".join(told)


@pytest.mark.parametrize("name", ["typo.db", "missing/typo.db", "."])
async def test_reading_a_mistyped_path_creates_nothing(tmp_path, name):
    error = await failure_of(f"sqlite:///{tmp_path}/{name}", SourceNotFound, create=False)
    assert str(tmp_path) in str(error)
    assert files_in(tmp_path) == {}


async def test_a_missing_folder_is_named(tmp_path):
    error = await failure_of(f"sqlite:///{tmp_path}/missing/host.db", SourceNotFound)
    assert "its folder does not exist" in str(error)


@pytest.mark.parametrize("content", [b"", b"Dear diary, " * 100])
async def test_a_file_that_is_no_store_is_left_alone(lite, tmp_path, content):
    lite.path.write_bytes(content)
    await failure_of(lite.url, SourceNotFound, create=False)
    if content:
        await failure_of(lite.url, SourceNotFound)
    assert files_in(tmp_path) == {"host.db": content}


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize("crashed", [False, True])
async def test_another_programs_database_is_left_alone(lite, tmp_path, journal, crashed):
    folder = tmp_path / "crashed" if crashed else tmp_path
    with lite.connect() as connection:
        connection.execute(f"PRAGMA journal_mode = {journal}")
        connection.execute("CREATE TABLE theirs (a)")
        if crashed:
            shutil.copytree(tmp_path, folder)
    before = files_in(folder)
    error = await failure_of(f"sqlite:///{folder}/host.db", SourceNotFound, create=False)
    assert "holds no coldsnap store" in str(error)
    assert files_in(folder) == before


async def test_reading_a_store_leaves_its_files_as_they_were(lite, tmp_path):
    async with open_store(lite.url) as store:
        await write(store)
    os.unlink(f"{lite.path}-live")
    before = files_in(tmp_path)
    async with open_store(lite.url, create=False) as store:
        assert await texts(store) == ["hello"]
        assert not await is_live(store)
        await store.memory.read(await store.memory.resolve("/srv/shop"))
    assert files_in(tmp_path) == before


async def test_a_deleted_database_is_not_made_again(lite, tmp_path):
    async with open_store(lite.url) as store:
        for name in files_in(tmp_path):
            (tmp_path / name).unlink()
        with pytest.raises(SourceNotFound):
            await store.sessions.list_snapshots()
    assert files_in(tmp_path) == {}


async def test_a_path_is_taken_literally(tmp_path):
    name = "a b%20c#d?é.db"
    async with open_store(f"sqlite:///{tmp_path}/{name}"):
        pass
    assert list(files_in(tmp_path)) == [name]


async def test_reading_creates_no_tables_and_no_database(pg):
    await failure_of(pg.url, SourceNotFound, create=False)
    assert pg.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    error = await failure_of(f"{pg.url}_typo", SourceNotFound)
    assert f"'{pg.name}_typo' at 127.0.0.1" in str(error)


async def test_a_role_that_may_only_read_can_list_and_freeze(pg):
    role = f"reader_{os.urandom(4).hex()}"
    async with open_store(pg.url) as store, store.run("running"):
        await write(store)
        pg.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{SECRET}' IN ROLE pg_read_all_data")
        async with open_store(f"postgres://{role}:{SECRET}@{pg.url.partition('@')[2]}") as reader:
            assert await reader.sessions.inspect("s1") == await store.sessions.inspect("s1")
            assert await is_live(reader, "running")


async def test_a_hosts_own_tables_can_be_beside_ours(database):
    database.sql("CREATE TABLE sessions AS SELECT 1 AS theirs")
    async with open_store(database.url) as store:
        await write(store)
    assert database.sql("SELECT * FROM sessions") == [(1,)]


@on_both_loops
async def test_stores_that_open_at_once_make_one_schema(database):
    async def start(number):
        async with open_store(database.url) as store:
            await write(store, f"s{number}")

    async with anyio.create_task_group() as tasks:
        for number in range(8):
            tasks.start_soon(start, number)
    assert database.sql("SELECT version FROM coldsnap_schema") == [(2,)]
    assert database.sql("SELECT count(*) FROM coldsnap_sessions") == [(8,)]


async def test_a_newer_schema_is_refused_also_by_a_store_that_is_open(store, database):
    database.sql("UPDATE coldsnap_schema SET version = 3")
    for create in (True, False):
        error = await failure_of(database.url, UnsupportedFormat, create=create)
        assert "schema version 3" in str(error)
    with pytest.raises(UnsupportedFormat):
        await write(store)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "starts with sqlite:///"),
        ("host.db", "starts with sqlite:///"),
        ("sqlite:host.db", "starts with sqlite:///"),
        ("sqlite://host.db", "sqlite:////absolute"),
        ("sqlite:///", "sqlite:////absolute"),
        ("sqlite:///a\0b", "sqlite:////absolute"),
        ("sqlite:///:memory:", "needs a file"),
        ("sqlite:///host.db?mode=ro", "no options"),
        (f"mysql://me:{SECRET}@127.0.0.1/db", "not mysql://"),
        (f"postgresql+asyncpg://me:{SECRET}@127.0.0.1/db", r"not postgresql+asyncpg://"),
        (f"host=127.0.0.1 password={SECRET}", "starts with sqlite:///"),
    ],
)
async def test_a_bad_url_is_explained(url, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error = await failure_of(url)
    assert message in str(error)
    assert SECRET not in all_that_is_told_by(error)
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:%zz{secret}@127.0.0.1:{port}/db",
        "postgresql://me:%ff{secret}@127.0.0.1:{port}/db",
        "postgresql://me:a@{secret}@127.0.0.1:{port}/db",
        "postgresql://me:1/{secret}@127.0.0.1:{port}/db",
        "postgresql://127.0.0.1:{secret}/db",
        "postgresql://me:{secret}@[::1/db",
        "postgresql://127.0.0.1:{port}?password=a@{secret}",
        "postgresql://me:{secret}@127.0.0.1:{port}/db?unknown=1",
        "postgresql://me:{secret}@127.0.0.1:{port}/db\0",
    ],
)
async def test_a_malformed_url_is_never_quoted(postgres, url):
    from coldsnap.adapters.sql.postgres import parse_url

    with pytest.raises(BackendError, match="malformed") as caught:
        parse_url(url.format(secret=SECRET, port=postgres.port))
    assert SECRET not in all_that_is_told_by(caught.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgresql://coldsnap:{secret}@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://127.0.0.1:{port}/postgres?user=a@b&password={secret}", "authentication"),
        ("postgresql://{secret}:{secret}@127.0.0.1:{port}/{secret}", 'for user "***"'),
        ("postgresql://me:{secret}@127.0.0.1:{closed}/db", "Connection refused"),
        ("postgresql://me:{secret}@127.0.0.1:{port}/db?connect_timeout=soon", "connect_timeout"),
    ],
)
async def test_a_failure_to_connect_gives_the_reason_but_no_password(
    postgres, url, message, caplog
):
    caplog.set_level(logging.DEBUG, logger="psycopg")
    error = await failure_of(url.format(secret=SECRET, port=postgres.port, closed=free_port()))
    assert message in str(error)
    assert SECRET not in all_that_is_told_by(error)
    if "***" not in message:
        assert SECRET not in caplog.text


async def test_a_store_shows_where_it_is_but_no_password(pg):
    async with open_store(pg.url) as store:
        assert repr(store) == (
            f"<Store in the PostgreSQL database '{pg.name}' at 127.0.0.1:{pg.server.port}>"
        )


async def test_a_missing_driver_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "coldsnap.adapters.sql.postgres", raising=False)
    error = await failure_of(f"postgresql://127.0.0.1:{free_port()}/db", MissingExtra)
    assert error.extra == "postgres"


@pytest.mark.parametrize("option", [{"max_connections": 3}, {"timeout": 0}])
async def test_a_bad_option_is_named(lite, option):
    assert next(iter(option)) in str(await failure_of(lite.url, ValueError, **option))


async def test_a_path_is_not_a_url(lite):
    assert "takes a URL" in str(await failure_of(lite.path, TypeError))


@on_both_loops
async def test_a_closed_store_leaves_nothing_and_says_so(database):
    before = len(os.listdir("/dev/fd"))
    async with open_store(database.url) as store:
        await write(store)
        running = store.run("s2")
        await running.__aenter__()
    assert len(os.listdir("/dev/fd")) == before
    for call in (store.sessions.list_snapshots(), write(store)):
        with pytest.raises(BackendError, match="store is closed"):
            await call
    async with open_store(database.url) as other:
        await until_nobody_is_live(other, ["s2"])
    await running.__aexit__(None, None, None)
