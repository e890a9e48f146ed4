"""What the conformance suite does not ask of the in-memory ports."""

import pytest

from coldsnap import Event, SessionRefused
from coldsnap.adapters.inmemory import InMemoryAgents, InMemorySessions

pytestmark = pytest.mark.anyio


async def test_a_write_is_all_or_nothing():
    sessions = InMemorySessions()
    sessions.create("s", cwd="/srv", events=[Event(seq=9, type="a", time=5)])
    before = await sessions.inspect("s")
    for write in (sessions.append, sessions.replace):
        with pytest.raises(TypeError, match="set"):
            write("s", [{"type": "b"}, {"type": "c", "data": set()}])
        with pytest.raises(SessionRefused, match="not found"):
            write("absent", [])
    with pytest.raises(ValueError, match="already exists"):
        sessions.create("s", cwd=None)
    assert await sessions.inspect("s") == before
    assert before.events == [Event(seq=0, type="a", time=5)]


async def test_a_session_is_live_until_its_last_agent_ends_however_it_ends():
    agents = InMemoryAgents()
    with agents.running("s"):
        with pytest.raises(KeyError), agents.running("s"):
            raise KeyError
        assert await agents.live(["s", "t"]) == {"s"}
    assert await agents.live(["s"]) == set()
