"""A conformance suite for your own ports. It needs no test framework, and runs on either loop.

    async def test_memory():
        await coldsnap.testing.check_memory(open_empty_memory)

Each check takes a function that opens a new, empty subject as an async context manager. It tries
every rule on a subject of its own, and raises one `ConformanceError` that names those broken.
"""

from coldsnap.testing.agents import AgentHarness, check_agents
from coldsnap.testing.memory import check_memory
from coldsnap.testing.reviews import check_reviews
from coldsnap.testing.rules import ConformanceError
from coldsnap.testing.sessions import SessionHarness, check_sessions

__all__ = [
    "AgentHarness",
    "ConformanceError",
    "SessionHarness",
    "check_agents",
    "check_memory",
    "check_reviews",
    "check_sessions",
]
