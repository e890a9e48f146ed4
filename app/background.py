"""What the hooks hand on: rendering memory afresh, and the run that reviews ended Sessions.

A run is `python -m coldsnap.background FOLDER`. It ends as soon as it has nothing to do.
"""

import logging
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import anyio

from coldsnap.cli.config import UsageError
from coldsnap.cli.dispatch import parse
from coldsnap.cli.memory import ShowOptions
from coldsnap.cli.options import DAILY_TOKENS, WatchOptions, connect_from, open_memory_from
from coldsnap.connections import CATCH_UP, Connected, Connections, RenderedMemory, stamp_of_files
from coldsnap.journal.queries import waiting_reviews
from coldsnap.memory import GLOBAL, MemoryManager
from coldsnap.memory.blocks import moved_advice
from coldsnap.memory.render import ADD_HINT, SEARCH_HINT, section_of
from coldsnap.memory.render import render as render_records
from coldsnap.ports import BackendError, ColdsnapError, Workspace
from coldsnap.reasons import CAUSES
from coldsnap.runtime.backoff import retry_while_busy
from coldsnap.runtime.clock import now
from coldsnap.runtime.threads import run_blocking
from coldsnap.sources import as_url

# An agent may hold a Session for a minute after it has reported the end.
_CLOSES_WITHIN = 90.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 2.0
_HANDOVER_SECONDS = 5
_SQLITE = "sqlite:///"


def render(config: str, directory: str, max_bytes: int | None) -> RenderedMemory:
    options = parse(["memory", "--config", config, "--cwd", directory]).options
    assert isinstance(options, ShowOptions)
    return anyio.run(_render, options, directory, max_bytes)


async def _render(options: ShowOptions, directory: str, max_bytes: int | None) -> RenderedMemory:
    watched, stamp = await run_blocking(_stamp_of_sqlite, options)
    async with open_memory_from(options) as (store, reviews):
        manager = MemoryManager(store, reviews, global_memory=True)
        workspace = await manager.resolve(options.cwd)
        if options.memory and not as_url(options.memory):
            watched = _files_behind(options.memory, workspace) + _settings_behind(options)
            stamp = await run_blocking(stamp_of_files, watched)
        room = min(options.max_memory_bytes, max_bytes or options.max_memory_bytes)
        memory = await manager.read(workspace)
        moved = ""
        if moved_to := await manager.moved_to(options.cwd, workspace):
            moved = moved_advice(await manager.router.directory_of(options.cwd), moved_to)
        try:
            waiting = [each.header.id for each in await manager.journal.read(waiting_reviews)]
        except BackendError:  # Agents get their memory all the same, and a run reports it.
            waiting, stamp = [], None
    suggested = [each.record.name for each in memory.records if each.everywhere]
    skipped = [os.path.basename(file.path) for file in memory.skipped]
    rendered = render_records(
        memory.records, max_bytes=room, skipped=skipped, search_hint=SEARCH_HINT, add_hint=ADD_HINT
    )
    sections = [(each.record.name, section_of(each)) for each in memory.records]
    left_out = set(rendered.left_out)
    shown = [position for position, (name, _) in enumerate(sections) if name not in left_out]
    return RenderedMemory(
        directory,
        max_bytes,
        rendered.text,
        waiting,
        suggested,
        watched,
        stamp,
        sections,
        shown,
        room,
        moved,
    )


def _stamp_of_sqlite(options: ShowOptions) -> tuple[list[str], str | None]:
    """Only a database that nobody has open is all in its file. PostgreSQL has none to show."""
    if not (options.memory or "").startswith(_SQLITE):
        return [], None
    path = os.path.realpath(os.path.expanduser(str(options.memory).removeprefix(_SQLITE)))
    stamp = stamp_of_files(watched := [path, f"{path}-wal", *_settings_behind(options)])
    return watched, None if os.path.exists(f"{path}-wal") else stamp


def _settings_behind(options: ShowOptions) -> list[str]:
    return [str(options.config), __file__]


def _files_behind(memory: str, workspace: Workspace) -> list[str]:
    """Those of which one changes whenever Markdown memory does."""
    from coldsnap.adapters.markdown.layout import Layout

    layout = Layout(Path(memory))
    folders = [layout.workspaces / each.key for each in (workspace, GLOBAL)]
    return [*map(str, [*folders, layout.note, layout.global_page, layout.journal_stamp])]


class Run:
    """Its caller holds the lock."""

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self._runs = connections.runs()
        self._deadlines: dict[str, float] = {}  # By the id of a Session that has yet to close.

    async def drain(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            time, requests = anyio.current_time(), set(self._connections.take_requests())
            self._deadlines |= dict.fromkeys(requests - {CATCH_UP}, time + _CLOSES_WITHIN)
            if not (requests or self._deadlines):
                return
            if CATCH_UP in requests:
                self._connections.drop_old_reports()
            unready = await self._try(None if CATCH_UP in requests else set(self._deadlines))
            self._deadlines = {
                session_id: deadline
                for session_id, deadline in self._deadlines.items()
                if session_id in unready and time < deadline
            }
            pause = _SHORTEST_PAUSE if requests else min(pause * 1.5, _LONGEST_PAUSE)
            await anyio.sleep(pause if self._deadlines else 0)

    async def _try(self, only: set[str] | None) -> Collection[str]:
        """Gives the Sessions that are worth another try soon."""
        try:
            connected = self._connections.connected()
            return await self._review(connected, only) if connected and connected.since else ()
        except (ColdsnapError, OSError) as error:
            self._runs.trouble = f"{str(error).rstrip('.')}. Run `coldsnap doctor`."
            return ()
        except Exception as error:
            self._runs.trouble = f"{type(error).__name__}; see {self._connections.log}."
            raise
        finally:
            self._connections.save_runs(self._runs)

    async def _review(self, connected: Connected, only: set[str] | None) -> Collection[str]:
        from coldsnap.cli.into import InstructionFiles  # These are too slow for a hook.
        from coldsnap.cli.model import cancelling_on_sigterm, model_from, reviewer_from
        from coldsnap.cli.sessions import skip_from
        from coldsnap.consolidation.attempt import ReviewRules
        from coldsnap.consolidation.unattended import review_closed

        options = parse(["watch", "--config", connected.config]).options
        assert isinstance(options, WatchOptions)
        if (model := model_from(options)) is None:
            raise UsageError("no model is configured; `coldsnap init` chooses one")
        budget = options.daily_tokens or DAILY_TOKENS
        async with (
            cancelling_on_sigterm(options),
            connect_from(options, create_memory=True, only=only) as connection,
        ):
            reviewer = reviewer_from(options, connection, model)
            rules = ReviewRules(
                idle=0,
                max_failures=options.max_failures,
                allow_empty=False,
                workspaces=None,
                since=options.since,
                skip=skip_from(options, connection),
                hold=options.hold,
                automated=options.automated,
                outlasts_outages=True,
            )
            done = await review_closed(reviewer, rules, since=connected.since, daily_tokens=budget)
            if options.into:
                files = InstructionFiles(
                    connection,
                    reviewer.manager,
                    options.into,
                    options.max_memory_bytes,
                    options.exclude,
                )
                for _, receipt in done.receipts:
                    await files.follow(receipt)
        learned = (kind for kind, each in done.receipts if each.state == "committed")
        self._runs.learned_at |= dict.fromkeys(learned, now())
        if done.failure:
            advice = CAUSES.get(done.failure.code or "")
            said = f"{advice.why} {advice.remedy}" if advice else done.failure.detail
            self._runs.trouble = f"{said} ({done.failure.code})"
        elif done.budget_spent:
            self._runs.trouble = (
                f"today's budget of {budget:,} tokens is spent. The rest follows after midnight "
                "UTC, or once you raise `daily-tokens`."
            )
        elif done.answered or only is None:
            self._runs.trouble = ""
        return done.unready


async def _serve(connections: Connections) -> None:
    first = True
    # A hook that found the lock taken has left its request, so look again after each release.
    while first or connections.has_requests():
        with anyio.move_on_after(_HANDOVER_SECONDS) as waiting:
            await retry_while_busy(
                lambda: run_blocking(connections.lock.acquire), longest_pause=0.5
            )
        if waiting.cancelled_caught:
            break
        try:
            first = False
            connections.note_started()
            await Run(connections).drain()
        finally:
            connections.lock.release()


def _prepare_hooks(connections: Connections, config: str) -> None:
    """Renders what has changed, whoever changed it, so that the next start and prompt are quick."""
    for old in reversed(connections.recently_rendered()):
        with suppress(ColdsnapError, OSError):  # The hook that needs it will say why.
            kept = connections.rendered(old.directory, old.max_bytes)
            fresh = kept or render(config, old.directory, old.max_bytes)
            if fresh.overflows and fresh.postings is None:
                fresh = fresh.indexed()
            if fresh is not kept:
                connections.keep_rendered(fresh)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("coldsnap").setLevel(logging.INFO)
    connections = Connections(Path(sys.argv[1]))
    # The agent may have another HOME, and sources look there for what its hooks have reported.
    os.environ["XDG_STATE_HOME"] = str(connections.folder.parents[1])
    anyio.run(_serve, connections)
    if (connected := connections.connected()) and connected.since:
        _prepare_hooks(connections, connected.config)


if __name__ == "__main__":
    main()
