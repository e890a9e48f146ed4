"""The liveness probe."""

from coldsnap.ports import AgentRegistry
from coldsnap.runtime.guard import PortGuard


async def probe(agents: AgentRegistry, wanted: list[frozenset[str]]) -> list[frozenset[str]]:
    async with PortGuard("ask which Sessions are live"):
        session_ids = wanted[0] if len(wanted) == 1 else frozenset[str]().union(*wanted)
        answer = await agents.live(session_ids)
        live = frozenset(answer)
        # Anything else would match no id, and so read as "nobody is running".
        if isinstance(answer, str) or not all(isinstance(member, str) for member in live):
            raise TypeError("the port must give a set of Session ids")
        return [live & asked for asked in wanted]
