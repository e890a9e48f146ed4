"""A service's look for work. It freezes nothing, and writes only to finish another's write."""

import math
from collections.abc import Collection
from dataclasses import replace

import anyio
import anyio.lowlevel

from coldsnap.consolidation.attempt import ReviewRules, settled_as
from coldsnap.consolidation.backlog import Backlog, SessionProgress
from coldsnap.consolidation.results import Receipt
from coldsnap.consolidation.time_limit import time_limit
from coldsnap.consolidation.workflow import Workflow
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.results import CatalogRow
from coldsnap.runtime.backoff import Busy
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.telemetry import code_of, logger

_SOONEST = 0.05
_CALLBACK = PortGuard("run `skip`", ColdsnapError)
_log = logger("service")


class Sweeper:
    """`look_again_after` is for what is left out, or stuck, for a reason that may pass."""

    def __init__(
        self, workflow: Workflow, rules: ReviewRules, backlog: Backlog, look_again_after: float
    ) -> None:
        self._workflow = workflow
        self._rules = rules
        self._backlog = backlog
        self._look_again_after = look_again_after
        self._unavailable: set[tuple[str, str]] | None = None  # None until the first catalog.
        self._recover_after: dict[str, float] = {}

    async def queue_idle(self, hints: Collection[str]) -> float:
        """Gives the seconds after which a hint that came too early is worth another look."""
        snapshots = await self._workflow.pipeline.consolidator.observe()
        time = anyio.current_time()
        known, due = len(self._backlog), self._backlog.observe(snapshots, hints, time)
        # A listing leaves out a source that fails, and only the catalog names it.
        may_lack_a_source = self._unavailable != set() or len(self._backlog) < known
        rows = await self._rows() if due or may_lack_a_source else {}
        self._backlog.admit(await self._with_work(due, rows) if due else ())
        # A Host may give its hint a moment before the Session stops being live.
        ages = [time - each.hinted_at for each in due if each.hinted_at is not None]
        return max(min(ages, default=math.inf), _SOONEST)

    async def _rows(self) -> dict[str, CatalogRow]:
        catalog = await self._workflow.pipeline.catalog.list()
        before, self._unavailable = (
            self._unavailable,
            {(s.kind, s.code) for s in catalog.unavailable},
        )
        for kind, code in self._unavailable.difference(before or ()):
            _log.warning("the %s source cannot be listed (%s)", kind, code)
        if before and not self._unavailable:
            _log.info("every source can be listed again")
        return {row.session_id: row for row in catalog.sessions}

    async def _with_work(
        self, due: list[SessionProgress], rows: dict[str, CatalogRow]
    ) -> list[SessionProgress]:
        candidates = [*due, *self._backlog.queued()]
        receipts = {key: row.latest_receipt for key, row in rows.items() if row.latest_receipt}
        if not receipts:  # The pipeline may not have been given them.
            revisions = {each.session_id: each.revision for each in candidates}
            receipts = dict(await self._workflow.journal.latest_receipts(revisions))
        heads = await self._workflow.journal.heads()
        for session in candidates:
            if settled_as(receipts.get(session.session_id), heads):
                session.settle()
        found = []
        for session in due:
            if session.not_before == math.inf:
                continue
            await anyio.lowlevel.checkpoint()
            row = rows.get(session.session_id)
            reason = await self._reason_against(row) if row else "not-found"
            if row and row.workspace_id and reason is None:
                session.workspace_id = row.workspace_id
                found.append(session)
            elif reason in ("live", "unstable"):
                session.will_retry = False
            else:  # Such a reason can end with no write to the Session, but seldom does.
                session.hinted_at = None
                session.put_off(anyio.current_time() + self._look_again_after)
        return found

    async def _reason_against(self, row: CatalogRow) -> str | None:
        if not self._rules.covers(row.workspace_id):
            return "other-workspace"
        try:
            async with _CALLBACK:
                return await self._rules.against_row(row)
        except ColdsnapError as error:
            _log.error(
                "skip failed for Session %r (%s)", row.session_id, code_of(error.__cause__ or error)
            )
            return error.code

    async def recover(self) -> list[Receipt]:
        """Finish the work of processes that died. Their Sessions may be live, or gone."""
        journal, time = self._workflow.journal, anyio.current_time()
        receipts: list[Receipt] = []
        workflow = replace(self._workflow, on_recovered=receipts.append)
        with time_limit(workflow.timeout):
            unfinished = await workflow.manager.recovery.unfinished()
        for workspace_id in filter(self._rules.covers, unfinished):
            if self._recover_after.get(workspace_id, time) > time:
                continue
            try:
                with time_limit(workflow.timeout):
                    async with journal.lock("service", workspace_id, wait=False):
                        await workflow.recover(workspace_id, wait=False)
            except Busy:
                continue
            except ColdsnapError as error:
                _log.warning("cannot finish a write in %s (%s)", workspace_id, error.code)
                self._recover_after[workspace_id] = time + self._look_again_after
        return receipts
