"""A model's plan to merge the records that repeat or contradict each other."""

import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from anyio.from_thread import check_cancelled
from pydantic import Field

from coldsnap.consolidation.attempt import require_at_least
from coldsnap.consolidation.budget import RequestBudget
from coldsnap.consolidation.packing import MIN_REQUEST_BYTES, Packer, Part
from coldsnap.consolidation.prompt import TIDY_PROMPT
from coldsnap.consolidation.proposal import InvalidProposal, validate_merges
from coldsnap.consolidation.results import ModelMissing, Progress
from coldsnap.evidence.redaction import redact
from coldsnap.journal.changes import Change
from coldsnap.journal.marks import digest
from coldsnap.journal.queries import secret_names
from coldsnap.journal.tables import require_every_row
from coldsnap.memory.manager import MemoryManager
from coldsnap.memory.ranking import Index
from coldsnap.memory.reading import GLOBAL
from coldsnap.memory.results import Found, LogEntry
from coldsnap.ports._internal.dates import to_date, to_time
from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.errors import ColdsnapError, TargetConflict
from coldsnap.ports.memory import MemoryRecord, Workspace
from coldsnap.ports.model import Model, ModelError, ModelRequest, Usage, rechecked_by
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.threads import run_blocking


class Merge(WireValue):
    """Several records become the one `name`, whose change comes first. It lands whole or not."""

    name: str
    changes: tuple[Change, ...]


class TidyPlan(WireValue):
    """Nothing of it is stored: keep the object itself until it is committed.

    `left_out` names the records that the model has not judged: those too large for a request, and
    after a `failure` those that were still to come. `failure` may name an endpoint.
    """

    plan_id: str
    workspace_id: str
    workspace_name: str
    merges: tuple[Merge, ...] = ()
    left_out: tuple[str, ...] = ()
    requests: int = 0
    request_bytes: int = 0
    usage: Usage = Usage()
    failure: str = Field(default="", exclude=True)
    workspace: Workspace = Field(exclude=True)
    revision: str = Field(exclude=True)
    version: str = Field(exclude=True)


class Tidier:
    """Asks a model which records to merge. It needs no pipeline, and never runs by itself.

    Args:
        model: None allows everything but `propose`.
        max_request_bytes: As for a `Reviewer`. A larger memory is sent in parts, with similar
            records together.
    """

    def __init__(
        self, manager: MemoryManager, model: Model | None, *, max_request_bytes: int = 128 * 1024
    ) -> None:
        require_at_least(MIN_REQUEST_BYTES, max_request_bytes=max_request_bytes)
        self._manager, self._model = manager, model
        self._budget = RequestBudget(max_request_bytes, model, manager.journal)

    async def preview(self, workspace: Workspace) -> TidyPlan:
        """What `propose` would send: a plan with no merges. Writes nothing."""
        plan, records = await self._begin(workspace)
        parts, too_large = await self._split(workspace, records, await self._budget.current())
        sizes = {"requests": len(parts), "request_bytes": sum(part.size for part in parts)}
        return plan.model_copy(update=sizes | {"left_out": tuple(too_large)})

    async def propose(
        self, workspace: Workspace, *, on_progress: Callable[[Progress], object] | None = None
    ) -> TidyPlan:
        """Changes nothing. Cancelling ends the model call at once.

        If the model fails after it has proposed a merge, the plan has what was paid for.
        Raises ModelError, ModelMissing, or TargetConflict if memory changes between two requests.
        """
        if self._model is None:
            raise ModelMissing("there is no model, so memory cannot be tidied")
        await self._manager.recovery.recover(workspace.id)  # A forgetting may be half done.
        plan, records = await self._begin(workspace)

        async def require_unchanged() -> None:
            """Or text that was forgotten meanwhile would be sent."""
            if (await self._manager.writer.read(workspace)).revision != plan.revision:
                raise TargetConflict(f"the memory of {workspace.name!r} changed; try again")

        size = await self._budget.current()
        parts, left_out = await self._split(workspace, records, size)
        if parts:
            await self._manager.writer.check(workspace)
        asking, merges, failure = _Asking(self._model, records, require_unchanged), [], ""
        while parts:
            if on_progress:
                total = asking.parts + len(parts)
                on_progress(Progress(done=asking.parts, total=total, usage=asking.usage))
            try:
                merges += await asking.about(parts[0], size)
                del parts[0]
            except ModelError as error:
                rest = {name: records[name] for part in parts for name in part.shown.values()}
                too_long = error.cause == "context-too-small"
                if too_long and self._budget.shrink(
                    min(parts[0].budget, size), error.context_tokens
                ):
                    size = await self._budget.current()
                    parts, too_large = await self._split(workspace, rest, size)
                    left_out += too_large
                elif merges:
                    parts, left_out, failure = [], [*left_out, *rest], redact(str(error))
                else:
                    raise
        fields = {"merges": tuple(merges), "left_out": tuple(left_out), "failure": failure}
        costs = {"requests": asking.parts, "request_bytes": asking.size, "usage": asking.usage}
        return plan.model_copy(update=fields | costs)

    async def commit(
        self, plan: TidyPlan, *, only: Collection[str] | None = None
    ) -> LogEntry | None:
        """Make the merges, or `only` those of these names, as one entry that `undo` takes back.

        None if there is nothing to make. A repeated call gives the same entry. Raises
        TargetConflict if a record, or the date of one, has changed since the plan.
        """
        if isinstance(only, str):
            raise TypeError("only takes a list of names; put a single one in a list")
        if unknown := set(only or ()) - {merge.name for merge in plan.merges}:
            raise ValueError(f"the plan has no merge into {min(unknown)!r}")
        chosen = (merge for merge in plan.merges if only is None or merge.name in only)
        if not (changes := [change for merge in chosen for change in merge.changes]):
            return None

        async def is_current(revision: str) -> bool:
            return _version(revision, await self._records(plan.workspace)) == plan.version

        return await self._manager.commit_plan(plan.workspace, plan.plan_id, changes, is_current)

    async def _begin(self, workspace: Workspace) -> tuple[TidyPlan, dict[str, Found]]:
        await self._manager.journal.read(require_every_row)  # It knows what was forgotten.
        revision = (await self._manager.writer.read(workspace)).revision
        records = await self._records(workspace)
        plan = TidyPlan(
            plan_id=f"tidy-{secrets.token_hex(16)}",
            workspace_id=workspace.id,
            workspace_name=workspace.name,
            workspace=workspace,
            revision=revision,
            version=_version(revision, records),
        )
        return plan, records

    async def _split(
        self, workspace: Workspace, records: Mapping[str, Found], budget: int
    ) -> tuple[list[Part], list[str]]:
        hidden = await self._manager.journal.read(secret_names, workspace.id)
        return await run_blocking(_parts, records, hidden, budget)

    async def _records(self, workspace: Workspace) -> dict[str, Found]:
        """Its own: no global ones beside them, and no section of GLOBAL.md."""
        own, _ = await self._manager.writer.current(workspace)
        found = (await self._manager.read(workspace)).records
        scope = "global" if workspace.id == GLOBAL.id else "workspace"
        return {f.record.name: f for f in found if f.scope == scope and f.record.name in own}


def _version(revision: str, records: Mapping[str, Found]) -> str:
    """A record that is said again wins a contradiction that it had lost."""
    return digest(repr([revision, *((each.date, each.kind) for each in records.values())]))


class _Asking:
    """The requests of one plan, and what they have cost."""

    def __init__(
        self, model: Model, records: Mapping[str, Found], before_each: Callable[[], Awaitable[None]]
    ) -> None:
        self._model, self._before_each = model, before_each
        self._records = {name: each.record for name, each in records.items()}
        self._observed = {name for name, each in records.items() if each.kind == "observed"}
        self.parts, self.size, self.usage = 0, 0, Usage()

    async def about(self, part: Part, budget: int) -> list[Merge]:
        """An invalid proposal is sent back once. Raises ModelError."""
        request = part.request
        while True:
            arguments = await self._ask(request)
            try:
                merges = await run_blocking(
                    validate_merges, arguments, part, self._records, self._observed
                )
                break
            except InvalidProposal as problem:
                if request.correction:
                    message = f"the proposal was invalid twice: {problem}"
                    raise ModelError(message, billed=True) from None
                advice = f"Rejected. Correct this and call again: {problem}"
                request = part.corrected(arguments, advice, budget)
        self.parts, self.size = self.parts + 1, self.size + part.size
        return [Merge(name=changes[0].name, changes=changes) for changes in merges]

    async def _ask(self, request: ModelRequest) -> str:
        await self._before_each()
        async with PortGuard("ask the model", ColdsnapError):
            with rechecked_by(self._before_each):
                reply = await self._model.complete(request)
        self.usage += reply.usage
        if reply.cut_off:
            raise ModelError(
                "the model's reply was cut off; lower --max-request-bytes", billed=True
            )
        if reply.arguments is None:
            raise ModelError(f"the model replied without calling {request.tool.name}", billed=True)
        return reply.arguments


def _parts(
    records: Mapping[str, Found], hidden: Collection[str], budget: int
) -> tuple[list[Part], list[str]]:
    """The requests, and the names of the records that leave no room for a second one."""
    packer = Packer(budget, TIDY_PROMPT)
    views, costs = {}, {}
    for name, each in records.items():
        date = to_date(to_time(each.date)) if each.date else None
        views[name], costs[name] = packer.view(
            each.record, date, each.kind == "observed", name in hidden
        )
    too_large = [name for name in records if costs[name] > packer.room * 3 // 4]
    fitting = [each.record for name, each in records.items() if name not in too_large]
    groups = [[each.name for each in fitting]]
    if sum(costs[each.name] for each in fitting) > packer.room:
        groups = _packed(_similar(fitting, costs, packer.room), costs, packer.room)
    parts = [packer.part_of_records({n: views[n] for n in group}) for group in groups]
    return [part for part in parts if len(part.shown) > 1], too_large


def _similar(
    records: Sequence[MemoryRecord], costs: Mapping[str, int], room: int
) -> list[list[str]]:
    """Groups that fit the room. The most similar pairs are joined first."""
    pairs = []
    for record, neighbours in zip(records, Index().neighbours(records), strict=True):
        check_cancelled()
        pairs += [(likeness, record.name, records[at].name) for at, likeness in neighbours]
    groups = {record.name: [record.name] for record in records}
    totals = dict(costs)  # Of each group, by its first name.
    for _, one, other in sorted(pairs, reverse=True):
        small, large = sorted((groups[one], groups[other]), key=len)
        if small is not large and totals[small[0]] + totals[large[0]] <= room:
            totals[large[0]] += totals[small[0]]
            large.extend(small)
            groups.update(dict.fromkeys(small, large))
    return list({group[0]: group for group in groups.values()}.values())


def _packed(groups: Sequence[list[str]], costs: Mapping[str, int], room: int) -> list[list[str]]:
    """Each group goes into the first part that has room for it."""
    parts: list[list[str]] = []
    left: list[int] = []
    for group in groups:
        cost = sum(costs[name] for name in group)
        at = next((at for at, free in enumerate(left) if cost <= free), len(parts))
        if at == len(parts):
            parts.append([])
            left.append(room)
        parts[at] += group
        left[at] -= cost
    return parts
