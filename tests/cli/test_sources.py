"""The commands and the page know a source only as a `Source`."""

from contextlib import asynccontextmanager

import pytest

from coldsnap import Connection, SessionRefused, SourceNotFound, connect, sources, turn_events
from coldsnap.adapters.inmemory import InMemoryAgents, InMemorySessions
from coldsnap.adapters.sql import open_store
from coldsnap.cli.dispatch import parse
from coldsnap.consolidation import Reviewer
from coldsnap.ports.sources import Source
from coldsnap.web import create_app
from tests.dsh.homes import Home
from tests.web.sites import Client, by_cookie, last_line

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["dsh", "sql"])
async def busy(request, tmp_path):
    """A place whose Session `busy` is live, and the remedy that goes with its kind."""
    if request.param == "dsh":
        home = Home(tmp_path / "home")
        home.write("busy")
        with home.holding("busy"):
            yield str(home.path), "Close it, or quit the Host: DSH's web app"
    else:
        url = f"sqlite:///{tmp_path}/host.db"
        async with open_store(url) as store, store.run("busy", cwd="/srv/shop") as writer:
            await writer.append(turn_events(user="Hello.", assistant="Hello."))
            yield url, "Close it, or quit the Host."


async def run(*arguments):
    command, options = parse(arguments)
    return await command(options)


async def test_commands_give_the_advice_of_their_source(busy, capsys):
    place, remedy = busy
    await run("list", "--source", place)
    listed = capsys.readouterr().out
    await run("consolidate", "--all", "--dry-run", "--source", place)
    skipped = capsys.readouterr().err
    with pytest.raises(SessionRefused) as refused:
        await run("prepare", "busy", "--source", place)
    for text in listed, skipped, *refused.value.__notes__:
        assert remedy in text
        assert ("DSH" in text) == ("DSH" in remedy)
    assert refused.value.__notes__


async def test_the_page_gives_the_advice_of_its_source(busy):
    place, remedy = busy
    async with connect(place) as connection:
        reviewer = Reviewer(connection, connection.memory, Unasked(), connection.reviews)
        client = Client(create_app(connection, authorize=by_cookie, reviewer=reviewer), "owner")
        viewer, refusal = await client.get("api/viewer"), await client.propose("busy")
    assert remedy in viewer.json()["reasons"]["live"]["remedy"]
    assert remedy in last_line(refusal)["error"]["message"]
    assert ("DSH" in viewer.text + refusal.text) == ("DSH" in remedy)


class Unasked:
    async def complete(self, request):
        raise AssertionError("a live Session was sent")


@asynccontextmanager
async def open_toy(place, *, quiet_for, limits):
    yield Source(kind="toy", sessions=InMemorySessions(), agents=InMemoryAgents())


def is_toy(path):
    return path.endswith("toy")


async def test_a_new_kind_is_one_row(monkeypatch, capsys):
    row = sources.Kind("Toy", f"{__name__}:open_toy", is_home=f"{__name__}:is_toy")
    monkeypatch.setitem(sources.KINDS, "toy", row)
    assert await run("doctor", "--source", "toy") == 0
    assert "Liveness: as the source reports it." in capsys.readouterr().out


async def test_a_connection_made_by_hand_has_a_plain_source(tmp_path):
    async with connect(tmp_path) as c:
        own = Connection(c.catalog, c.consolidator, c.sessions, c.agents, c.memory, c.reviews)
    assert [(each.kind, each.sessions) for each in own.sources] == [("host", c.sessions)]


async def test_a_folder_of_no_known_kind_is_refused_and_hides_no_other(tmp_path):
    home, folder = Home(tmp_path / "home"), tmp_path / "papers"
    home.write("s")
    (folder / "sessions").mkdir(parents=True)
    (folder / "sessions" / "monday.txt").touch()
    with pytest.raises(SourceNotFound, match=f"name its kind: KIND:{folder}, .* dsh, claude-code"):
        async with connect(folder):
            pass
    async with connect([folder, home.path]) as c:
        catalog = await c.catalog.list()
    assert [row.session_id for row in catalog.sessions] == ["s"]
    assert [each.kind for each in catalog.unavailable] == ["unknown"]
    async with connect(f"dsh:{folder}") as c:
        assert (await c.catalog.list()).sessions == ()


@pytest.mark.parametrize(
    "inside",
    ["", ".DS_Store", "sessions", "storages", "memory/coldsnap", "sessions/_no-cwd", "--srv--"],
)
async def test_a_dsh_home_without_sessions_is_recognized(tmp_path, inside):
    (tmp_path / inside).mkdir(parents=True, exist_ok=True)
    async with connect(tmp_path) as c:
        assert [each.kind for each in c.sources] == ["dsh"]
