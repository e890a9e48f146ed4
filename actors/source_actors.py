"""The actors that stand between the coordinator and the ports."""

from collections.abc import Set
from functools import partial

from coldsnap.actors import inspector, liveness, observer, resolver
from coldsnap.actors.group import ActorGroup
from coldsnap.actors.mailbox import Ask
from coldsnap.actors.observer import Observation
from coldsnap.ports import Limits, MemoryStore, SnapshotLookup
from coldsnap.ports.sources import Source

_MAX_MEMORY_CALLS = 64
# Freezes leave the inspector a few at a time. Without a wait, each few would cost a listing.
_LISTING_LINGER = 0.04


class SourceActors:
    """The observers, probe and inspector of one source. Each callable asks one of them."""

    def __init__(
        self, group: ActorGroup, source: Source, *, max_inspections: int, limits: Limits
    ) -> None:
        self.source = source
        # The ids that a catalog last saw here. They only ever make a Session doubtful.
        self.listed: Set[str] = frozenset()
        sessions, agents = source.sessions, source.agents
        lookup = sessions if isinstance(sessions, SnapshotLookup) else None
        linger = _LISTING_LINGER if lookup is None else 0
        # Looked up at each call, as the ports' other methods are.
        list_all = partial(observer.list_all, lambda: sessions.list_snapshots())
        lister = group.batched("listing observer", list_all, linger)
        self.observe_all = self.observe_revisions = partial(lister, None)
        if source.list_revisions is not None:
            list_all = partial(observer.list_all, source.list_revisions)
            self.observe_revisions = partial(group.batched("revision observer", list_all), None)
        self.observe: Ask[str, Observation] = (
            lister
            if lookup is None
            else group.batched("lookup observer", partial(observer.look_up, lookup))
        )
        self.probe = group.batched("liveness probe", partial(liveness.probe, agents))
        self.inspect = group.concurrent(
            "inspector", partial(inspector.inspect, sessions, limits), max_inspections
        )

    @property
    def kind(self) -> str:
        return self.source.kind


class MemoryActors:
    """The Workspace resolver and the reader of generations, which all sources share."""

    def __init__(self, group: ActorGroup, memory: MemoryStore) -> None:
        self.resolve = group.concurrent(
            "Workspace resolver", partial(resolver.resolve, memory), _MAX_MEMORY_CALLS
        )
        self.read_generation = group.concurrent(
            "memory reader", partial(resolver.read_generation, memory), _MAX_MEMORY_CALLS
        )
