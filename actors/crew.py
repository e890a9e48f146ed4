"""The actors that stand between the coordinator and the ports."""

from functools import partial

from coldsnap.actors import inspector, liveness, observer, resolver
from coldsnap.actors.observer import Observation
from coldsnap.actors.stage import Ask, Stage
from coldsnap.ports import AgentRegistry, Limits, MemoryStore, SessionPersistence, SnapshotLookup

_MAX_MEMORY_CALLS = 64
# Freezes leave the inspector a few at a time. Without a wait, each few would cost a listing.
_LISTING_LINGER = 0.04


class Crew:
    """Each attribute asks one actor."""

    def __init__(
        self,
        stage: Stage,
        sessions: SessionPersistence,
        agents: AgentRegistry,
        memory: MemoryStore,
        *,
        max_inspections: int,
        limits: Limits,
    ) -> None:
        lookup = sessions if isinstance(sessions, SnapshotLookup) else None
        linger = _LISTING_LINGER if lookup is None else 0
        lister = stage.together("listing observer", partial(observer.list_all, sessions), linger)
        self.observe_all = partial(lister, None)
        self.observe: Ask[str, Observation] = (
            lister
            if lookup is None
            else stage.together("lookup observer", partial(observer.look_up, lookup))
        )
        self.probe = stage.together("liveness probe", partial(liveness.probe, agents))
        self.resolve = stage.side_by_side(
            "Workspace resolver", partial(resolver.resolve, memory), _MAX_MEMORY_CALLS
        )
        self.read_generation = stage.side_by_side(
            "memory reader", partial(resolver.read_generation, memory), _MAX_MEMORY_CALLS
        )
        self.inspect = stage.side_by_side(
            "inspector", partial(inspector.inspect, sessions, limits), max_inspections
        )
