"""A cancellation or a crash at each call to a port."""

import asyncio
from itertools import count

import anyio
import pytest

from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.consolidation import UndoConflict
from coldsnap.journal.store import Journal
from coldsnap.ports import BackendError
from coldsnap.runtime import tasks as runtime_tasks
from tests.consolidation.host import PlainMemory, record

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[InMemoryMemory, PlainMemory])
def memory(request):
    return request.param()


def before_and_after_each_call(host, monkeypatch, hook):
    def watch(port, name):
        method = getattr(port, name)

        async def watched(*args, **options):
            await hook()
            result = await method(*args, **options)
            await hook()
            return result

        monkeypatch.setattr(port, name, watched)

    for name in "write", "read":
        watch(host.reviews, name)
    watch(host.memory, "read")
    watch(host.memory, "commit")


@pytest.mark.parametrize("native", [False, True])
async def test_a_cancellation_anywhere_loses_nothing(host, monkeypatch, anyio_backend, native):
    if native and anyio_backend != "asyncio":
        pytest.skip("only asyncio has Task.cancel()")
    countdown, cancel = 0, None

    async def hook():
        nonlocal countdown
        countdown -= 1
        if countdown == 0:
            cancel()
            await anyio.lowlevel.checkpoint()
            cancel()

    async def review_and_undo(session_id):
        await host.reviewer().undo((await host.review(session_id)).review_id)
        await anyio.lowlevel.checkpoint()

    before_and_after_each_call(host, monkeypatch, hook)
    for point in count(1):
        name, cwd = f"s{point}", f"/srv/{point}"
        host.start(name, "set a=1;", cwd=cwd)
        countdown = point
        if native:
            task = asyncio.create_task(review_and_undo(name))
            cancel = task.cancel
            await asyncio.wait([task])
            cancelled = task.cancelled() or task.result()
        else:
            with anyio.CancelScope() as scope:
                cancel = scope.cancel
                await review_and_undo(name)
            cancelled = scope.cancelled_caught
        if countdown > 0:
            break
        assert cancelled
        assert await host.unfinished() == []
        receipt = await host.review(name)
        assert await host.remembered(cwd) == {"committed": {"a": "1"}, "undone": {}}[receipt.state]
        assert len(host.model.requests) == point
    assert point > 30


async def test_cancelling_the_model_call_leaves_a_receipt(host):
    host.start("s", "set a=1;")
    with anyio.CancelScope() as scope:
        host.model.script = [lambda data: scope.cancel() or anyio.sleep_forever()]
        await host.review("s")
    assert (await host.latest("s")).state == "cancelled"
    assert (await host.review("s")).attempt == 2


async def test_a_hung_store_holds_a_cancelled_commit_only_for_the_grace(host, monkeypatch):
    async def hang(*args, **options):
        scope.cancel()
        await anyio.sleep_forever()

    monkeypatch.setattr(runtime_tasks, "GRACE_SECONDS", 0.01)
    monkeypatch.setattr(host.memory, "commit", hang)
    host.start("s", "set a=1;")
    with anyio.CancelScope() as scope:
        await host.review("s")
    assert (await host.latest("s")).state == "committing"


async def crash(host, monkeypatch, step, *, landed):
    """Leave the stores as a process would that died just before or after its swap."""
    save = Journal.save

    async def dying_save(journal, entry):
        if entry.write:
            await save(journal, entry)
        if bool(entry.write) != landed:
            raise BackendError("power cut")
        return entry

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "save", dying_save)
        with pytest.raises(BackendError):
            await step


@pytest.mark.parametrize("landed", [False, True])
@pytest.mark.parametrize("since", [None, [], [record("mine", "Edited.")]])
async def test_doubt_never_applies_a_plan_twice(host, monkeypatch, landed, since):
    host.start("s", "set a=1;")
    reviewer = host.reviewer()
    await crash(host, monkeypatch, reviewer.commit(await reviewer.propose("s")), landed=landed)
    if since is not None:
        await host.write(*since)
    before = await host.remembered()

    [receipt] = (await reviewer.review_all(idle=0, limit=0)).receipts
    if isinstance(host.memory, InMemoryMemory):
        state = "target-conflict" if since and not landed else "committed"
        finished = not landed and not since
    else:
        state, finished = "committed" if landed and since is None else "internal-error", False
    assert receipt.state == state
    assert await host.remembered() == ({"a": "1"} if finished else before)
    assert len(host.model.requests) == 1

    if state == "internal-error":
        assert [skip.reason for skip in (await reviewer.review_all(idle=0)).skipped] == ["in-doubt"]
        assert await host.review("s") == receipt
        assert (await reviewer.commit(await reviewer.propose("s", redo=True))).state == "committed"


@pytest.mark.parametrize("landed", [False, True])
async def test_an_interrupted_undo_can_be_repeated(host, monkeypatch, landed):
    host.start("s", "set a=1;")
    review_id = (await host.review("s")).review_id
    await crash(host, monkeypatch, host.reviewer().undo(review_id), landed=landed)
    assert (await host.reviewer().undo(review_id)).state == "undone"
    assert await host.remembered() == {}


async def test_a_write_whose_answer_was_lost_counts_as_committed(host, monkeypatch):
    name = "commit_once" if isinstance(host.memory, InMemoryMemory) else "commit"
    commit = getattr(host.memory, name)

    async def lose_the_answer(*args, **options):
        await commit(*args, **options)
        raise ConnectionResetError

    monkeypatch.setattr(host.memory, name, lose_the_answer)
    host.start("s", "set a=1;")
    assert (await host.review("s")).state == "committed"


async def test_undo_keeps_later_changes_and_is_all_or_nothing(host):
    await host.write(record("changed", "Old."), record("deleted", "Old."))
    host.start("s", "set added=New.; set changed=New.; drop deleted;")
    host.start("t", "set later=Kept.;")
    review_id = (await host.review("s")).review_id
    await host.review("t")
    as_reviewed = [record("added", "New."), record("changed", "New."), record("later", "Kept.")]

    await host.write(*as_reviewed, record("deleted", "Back."))
    with pytest.raises(UndoConflict, match="deleted") as conflict:
        await host.reviewer().undo(review_id)
    assert conflict.value.names == ("deleted",)
    assert len(await host.remembered()) == 4

    await host.write(*as_reviewed)
    await host.reviewer().undo(review_id)
    assert await host.remembered() == {"changed": "Old.", "deleted": "Old.", "later": "Kept."}
