"""What a poll tells, and what it costs."""

import anyio
import pytest

from coldsnap.ports.errors import CorruptSession
from tests.dsh.homes import Home, append
from tests.web.servers import said
from tests.web.sites import SHOP, open_site, refusal


@pytest.mark.anyio
async def test_a_log_is_read_once_for_each_revision_to_tell_its_new_turns(site):
    site.start("s1", "set tabs=Use tabs;")
    client, reads, inspect = site.client(), [], site.sessions.inspect

    async def standing():
        reads.clear()
        [each] = (await client.status())["sessions"].values()
        return each["review"]["state"], each["newTurns"], len(reads)

    site.sessions.inspect = lambda session_id: reads.append(session_id) or inspect(session_id)
    await client.plan("s1")
    assert await standing() == ("plan-waiting", False, 0)
    site.touch("s1")
    assert await standing() == ("plan-waiting", False, 1)
    site.say("s1", "More.")
    with site.agents.running("s1"):
        assert await standing() == ("plan-waiting", None, 0)
    assert await standing() == ("plan-waiting", True, 1)
    assert await standing() == ("plan-waiting", True, 0)
    await site.review("s1")
    site.say("s1", "Still more.")
    assert await standing() == ("committed", True, 1)


@pytest.mark.trio
async def test_a_status_takes_one_listing_for_any_viewer():
    async with open_site() as site:
        site.start("s1", "set tabs=Use tabs;")
        await site.client().plan("s1")
        listings, list_snapshots = [], site.sessions.list_snapshots
        site.sessions.list_snapshots = lambda: listings.append(1) or list_snapshots()
        for user in "owner", "shopkeeper":
            listings.clear()
            assert (await site.client(user).status())["sessions"].keys() == {"s1"}
            assert len(listings) == 1


@pytest.mark.trio
async def test_a_new_plan_does_not_wait_behind_slow_logs(mock_clock):
    async with open_site() as site:
        for session_id in "a", "fresh", "z":
            site.start(session_id, "Hello.")
        for session_id in "az":
            await site.review(session_id)
            site.touch(session_id)
        client, inspect = site.client(), site.sessions.inspect
        await client.plan("fresh")

        async def slowly(session_id):
            mock_clock.jump(3)
            await anyio.lowlevel.checkpoint()
            return await inspect(session_id)

        site.sessions.inspect = slowly
        first = (await client.status())["sessions"]
        assert (len(first), first["fresh"]["review"]["state"]) == (2, "plan-waiting")
        assert len((await client.status())["sessions"]) == 3


@pytest.mark.trio
async def test_damage_has_a_fixed_code():
    class HostsOwn(CorruptSession):
        code = "/private/place"

    async def damaged(session_id):
        raise HostsOwn("damaged")

    async with open_site() as site:
        site.start("s1", "Hello.")
        site.sessions.inspect, client = damaged, site.client()
        await client.propose("s1")
        assert (await client.status())["sessions"]["s1"]["damage"] == "corrupt-session"


@pytest.mark.trio
async def test_only_the_shown_logs_and_the_newest_are_read_for_damage(monkeypatch, mock_clock):
    monkeypatch.setattr("coldsnap.web.overview._NEWEST_LOGS", 2)
    async with open_site() as site:
        for session_id in "edcba":
            site.start(session_id, "Hello.")
        client, reads, inspect = site.client(), [], site.sessions.inspect

        async def slowly(session_id):
            reads.append(session_id)
            mock_clock.jump(0.6)
            return await inspect(session_id)

        site.sessions.inspect = slowly
        for read, unchecked, due in ("ea", 3, 1), ("eab", 2, 0), ("eab", 2, 0):
            found = (await client.get("api/damage?row=4&row=5&row=-2")).json()
            assert (reads, found["unchecked"], found["due"]) == ([*read], unchecked, due)
        assert refusal(await client.get("api/damage?row=x")) == (400, "bad-request")


@pytest.mark.trio
async def test_a_poll_writes_nothing_and_asks_no_model(tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    home = Home(tmp_path)
    logs = [home.write(name, said(f"set {name}=Text;")) for name in ("done", "waiting")]
    async with open_site(home.path) as site:
        await site.review("done")
        await site.client().plan("waiting")
        for log in logs:
            append(log, said("More.", 4))
        before = files(), len(site.model.requests)
        for client in site.client(), site.client("shopkeeper"):
            for path in "viewer", "sessions", "workspaces", f"memory?workspaceId={SHOP}":
                assert (await client.get(f"api/{path}")).status_code == 200
            standings = (await client.status())["sessions"].values()
            assert [each["newTurns"] for each in standings] == [True, True]
        assert (files(), len(site.model.requests)) == before
