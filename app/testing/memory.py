"""The rules of `MemoryStore` and its optional protocols."""

from collections.abc import AsyncIterator, Awaitable, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from coldsnap.ports import (
    CommitLedger,
    Generation,
    MemoryRecord,
    MemoryStore,
    TargetConflict,
    Workspace,
)
from coldsnap.ports.memory import (
    CommitCheck,
    GlobalText,
    RecordFiles,
    RecordTimes,
    Scrubbing,
    WorkspaceListing,
)
from coldsnap.runtime.clock import now
from coldsnap.testing.rules import (
    CLOCK_SKEW,
    ODD_TEXT,
    NotApplicable,
    Opener,
    Rules,
    cancel_after,
    concurrently,
    repeat_during,
    require,
    require_equal,
)


def _records(content: str, names: Iterable[str] = ("api", "api-keys")) -> list[MemoryRecord]:
    return [
        MemoryRecord(name=name, description=f"About {name}", type="project", content=content)
        for name in names
    ]


def _sorted(records: Iterable[MemoryRecord]) -> list[MemoryRecord]:
    return sorted(records, key=lambda record: record.name)


async def _lands(commit: Awaitable[Generation]) -> bool:
    try:
        await commit
    except TargetConflict:
        return False
    return True


@dataclass(frozen=True)
class _MemorySubject:
    port: MemoryStore
    cwds: tuple[str, str]
    workspace: Workspace

    async def revision(self) -> str:
        return (await self.port.read(self.workspace)).revision

    async def records(self) -> list[MemoryRecord]:
        return _sorted((await self.port.read(self.workspace)).records)

    async def put(self, records: list[MemoryRecord]) -> Generation:
        return await self.port.commit(self.workspace, records, expected=await self.revision())


RULES = Rules[_MemorySubject]("MemoryStore")


@RULES.add
async def resolves_consistently(it: _MemorySubject) -> None:
    """A cwd always gives one Workspace, whose id and name do not give the cwd away."""
    await it.put(_records("one"))
    require_equal(await it.port.resolve(it.cwds[0]), it.workspace, "the Workspace after a commit")
    shown = f"{it.workspace.id} {it.workspace.name}"
    require(it.cwds[0] not in shown, f"a Browser would see the cwd in {shown!r}")


@RULES.add
async def starts_empty(it: _MemorySubject) -> None:
    """A Workspace that was never written has no records, and reading does not move its revision."""
    revision = await it.revision()
    require_equal(await it.records(), [], "its list of records")
    require_equal(await it.revision(), revision, "its revision on a later read")


@RULES.add
async def records_read_back(it: _MemorySubject) -> None:
    """A commit returns the generation that the next read gives, with every record intact."""
    records = [
        MemoryRecord(name="odd", description="a: 'b' #c 见", type="feedback", content=ODD_TEXT),
        MemoryRecord(name="12", description="yes", type="reference", content="---\n  x\n---"),
        *_records("long " * 20_000),
    ]
    given = list(records)
    committed = await it.put(given)
    given.clear()
    require_equal(_sorted(committed.records), _sorted(records), "what the commit returned")
    require_equal(await it.records(), _sorted(records), "what was read back")
    require_equal(await it.revision(), committed.revision, "the revision that was read back")


@RULES.add
async def commit_replaces_the_set(it: _MemorySubject) -> None:
    """A commit is the whole new set: a record that it leaves out is deleted."""
    for names in (["a", "b"], ["b", "c"], []):
        await it.put(_records("one", names))
        require_equal(await it.records(), _records("one", names), "the list of records")


@RULES.add
async def revision_follows_records(it: _MemorySubject) -> None:
    """Different records have different revisions, however small and quick the change."""
    revisions = [await it.revision()]
    for change in ({}, {"content": "two\n"}, {"description": "About b"}, {"type": "feedback"}):
        await it.put([_records("one", ["a"])[0].model_copy(update=change)])
        revisions.append(await it.revision())
    require(len(set(revisions)) == len(revisions), f"five generations had these: {revisions}")


@RULES.add
async def commit_checks_expected(it: _MemorySubject) -> None:
    """A commit raises TargetConflict, and changes nothing, unless `expected` is the revision."""
    first = await it.revision()
    second = (await it.put(_records("one"))).revision
    current = (await it.put(_records("two"))).revision
    for expected in (first, second, "never-given"):
        for records in (_records("three"), _records("two"), []):
            landed = await _lands(it.port.commit(it.workspace, records, expected=expected))
            require(not landed, f"a commit that expected {expected!r} landed on {current!r}")
    require_equal(await it.records(), _records("two"), "the list of records after the conflicts")
    require_equal(await it.revision(), current, "the revision after the conflicts")


@RULES.add
async def one_racing_commit_wins(it: _MemorySubject) -> None:
    """Of several commits that expect one revision, exactly one lands."""

    async def race(content: str, expected: str) -> str | None:
        commit = it.port.commit(it.workspace, _records(content), expected=expected)
        return content if await _lands(commit) else None

    for lap in range(3):  # The first makes the Workspace, which is often another path.
        expected = await it.revision()
        racers = [partial(race, f"lap {lap}, racer {number}", expected) for number in range(6)]
        winners = [content for content in await concurrently(*racers) if content]
        require(len(winners) == 1, f"{len(winners)} of 6 landed")
        require_equal(await it.records(), _records(winners[0]), "the list of records")


@RULES.add
async def reads_see_whole_commits(it: _MemorySubject) -> None:
    """A read during a commit gives the generation before it or the one after it."""
    committed = [await it.put(_records("0", "abcde"))]
    seen: list[Generation] = []

    async def write() -> None:
        for number in range(1, 9):
            committed.append(await it.put(_records(str(number), "abcde")))

    async def look() -> None:
        seen.append(await it.port.read(it.workspace))

    await repeat_during(write, look)
    whole = [(each.revision, _sorted(each.records)) for each in committed]
    for each in seen:
        contents = {record.name: record.content for record in each.records}
        require(
            (each.revision, _sorted(each.records)) in whole,
            f"no commit made {contents} at {each.revision!r}",
        )


@RULES.add
async def cancelled_commit_is_all_or_nothing(it: _MemorySubject) -> None:
    """A commit that is cancelled has landed whole or not at all, and the next one works."""
    for steps in (0, 1, 2, 3, 5, 8, 13, 40, 120):
        before, after = _records(f"before {steps}", "abc"), _records(f"after {steps}", "bcd")
        expected = (await it.put(before)).revision
        await cancel_after(steps, partial(it.port.commit, it.workspace, after, expected=expected))
        found = await it.records()
        contents = {record.name: record.content for record in found}
        require(found in (before, after), f"it left {contents}")


@RULES.add
async def workspaces_are_independent(it: _MemorySubject) -> None:
    """Two cwds have their own Workspaces, and a commit to one leaves the other alone."""
    other = await it.port.resolve(it.cwds[1])
    require(other.key != it.workspace.key, f"both have the key {other.key!r}")
    require(other.id != it.workspace.id, f"both have the id {other.id!r}")
    before = await it.port.read(other)
    await it.put(_records("one"))
    require_equal(await it.port.read(other), before, "the other's generation")


@RULES.add
async def ledger_tells_what_landed(it: _MemorySubject) -> None:
    """`landed` is true for the token of a `commit_once` that landed, for good, and for no other."""
    if not isinstance(ledger := it.port, CommitLedger):
        raise NotApplicable
    commit = partial(ledger.commit_once, it.workspace, expected=await it.revision())
    require(not await ledger.landed(it.workspace, "first"), "an unused token had landed")
    await commit(_records("one"), token="first")
    require_equal(await it.records(), _records("one"), "the list of records")
    require(not await _lands(commit(_records("two"), token="second")), "`expected` was ignored")
    require(not await ledger.landed(it.workspace, "second"), "a conflict's token had landed")
    await ledger.commit_once(it.workspace, [], expected=await it.revision(), token="third")
    await it.put(_records("three"))
    for token in ("first", "third"):
        require(await ledger.landed(it.workspace, token), f"the {token} token was forgotten")


@RULES.add
async def lists_written_workspaces(it: _MemorySubject) -> None:
    """`workspace_keys` gives each Workspace that was written, and none that was only read."""
    if not isinstance(port := it.port, WorkspaceListing):
        raise NotApplicable
    await it.port.read(await it.port.resolve(it.cwds[1]))
    for content in ("one", "two"):
        await it.put(_records(content))
        require_equal(list(await port.workspace_keys()), [it.workspace.key], "the list of keys")


@RULES.add
async def tells_when_records_were_saved(it: _MemorySubject) -> None:
    """`modified_times` gives epoch milliseconds, for none but the names that were asked about."""
    if not isinstance(port := it.port, RecordTimes):
        raise NotApplicable
    began = now()
    await it.put(_records("one"))
    for name, time in (await port.modified_times(it.workspace, ["api"])).items():
        require_equal(name, "api", "a name in the answer")
        require(began - CLOCK_SKEW <= time <= now() + CLOCK_SKEW, f"a save at {began} gave {time}")


@RULES.add
async def check_commit_changes_nothing(it: _MemorySubject) -> None:
    """`check_commit` passes where a commit would land, and leaves the generation alone."""
    if not isinstance(port := it.port, CommitCheck):
        raise NotApplicable
    for content in ("one", "two"):
        before = await it.port.read(it.workspace)
        await port.check_commit(it.workspace)
        require_equal(await it.port.read(it.workspace), before, "the generation")
        await it.put(_records(content))


@RULES.add
async def commit_files_is_a_commit(it: _MemorySubject) -> None:
    """`commit_files` keeps the rules of `commit_once`, and the store's own files are not saved."""
    if not (isinstance(port := it.port, RecordFiles) and isinstance(port, CommitLedger)):
        raise NotApplicable
    expected = await it.revision()
    commit = partial(port.commit_files, it.workspace, expected=expected, files={"api": ""})
    await commit(_records("one"), token="first")
    require(not await _lands(commit(_records("two"), token="second")), "`expected` was ignored")
    require_equal(await it.records(), _records("one"), "the list of records")
    landed = [await port.landed(it.workspace, token) for token in ("first", "second")]
    require_equal(landed, [True, False], "what `landed` says of the commit and the conflict")
    saved = await port.saved_files(it.workspace, ["api", "absent"])
    require_equal(dict(saved), {}, "the answer of `saved_files`")


@RULES.add
async def global_text_is_no_workspaces(it: _MemorySubject) -> None:
    """A new store has no `global_text`, and a commit to a Workspace gives it none."""
    if not isinstance(port := it.port, GlobalText):
        raise NotApplicable
    await it.put(_records("one"))
    require_equal(await port.global_text(), None, "the global text")


@RULES.add
async def scrub_keeps_the_present(it: _MemorySubject) -> None:
    """`scrub` erases only old copies: the present generation stays."""
    if not isinstance(port := it.port, Scrubbing):
        raise NotApplicable
    await it.put(_records("one", ["a", "b"]))
    await it.put(_records("two", ["b", "c"]))
    before = await it.port.read(it.workspace)
    for names in (["a", "b"], None):
        await port.scrub(it.workspace, names)
        require_equal(await it.port.read(it.workspace), before, "the generation")


async def check_memory(
    open_memory: Opener[MemoryStore],
    *,
    cwds: tuple[str, str] = ("/srv/one/shop", "/srv/two/shop"),
    skip: Collection[str] = (),
    seconds: float = 30,
) -> tuple[str, ...]:
    """Check a `MemoryStore`, as `check_sessions` does its port.

    `cwds` are two that it resolves, to different Workspaces.
    """

    @asynccontextmanager
    async def open_subject() -> AsyncIterator[_MemorySubject]:
        async with open_memory() as port:
            yield _MemorySubject(port, cwds, await port.resolve(cwds[0]))

    return await RULES.check(open_subject, skip, seconds)
