import asyncio
from types import SimpleNamespace

import anyio
import pytest

from coldsnap.adapters.handles import HandleSessions
from coldsnap.ports import BackendError, SessionHeader, Snapshot

HEADER = SessionHeader(id="s", created_at=5, cwd="/shop", subagent=True)
DSH_HEADER = {"version": 4, "id": "s", "createdAt": 5, "cwd": "/shop", "origin": "subagent"}
EVENTS = [{"type": "note", "data": {}}]
PHASES = ["open", "read", "close"]


class Host:
    """A Host that is its own handle. Each phase can be held until released, or made to fail."""

    def __init__(self, *, holds=(), fails=None, header=HEADER, result=EVENTS, entries=()):
        self.header, self.result, self.entries = header, result, entries
        self.holds, self.fails = holds, fails or {}
        self.reached = {phase: anyio.Event() for phase in PHASES}
        self.released = {phase: anyio.Event() for phase in PHASES}
        self.opened, self.finished = [], []
        self.as_open_returns = lambda: None

    async def _pass(self, phase):
        self.reached[phase].set()
        await anyio.lowlevel.checkpoint()
        if phase in self.holds:
            await self.released[phase].wait()
        if phase in self.fails:
            raise self.fails[phase]
        self.finished.append(phase)

    async def list(self):
        return self.entries

    async def open(self, session_id, mode):
        self.opened.append((session_id, mode))
        await self._pass("open")
        self.as_open_returns()
        return self

    async def read(self):
        await self._pass("read")
        return self.result

    async def close(self):
        await self._pass("close")


@pytest.mark.anyio
async def test_each_shape_of_entry_is_listed_and_duplicates_stay():
    snapshot = Snapshot(header=HEADER, revision="7")
    plain_header = SimpleNamespace(id="s", created_at=5, cwd="/shop", subagent=True)
    entries = [
        snapshot,
        {"header": DSH_HEADER, "revision": "7", "sizeBytes": 9, "formatStatus": "current"},
        SimpleNamespace(header=plain_header, revision=7, title=["not", "text"]),
    ] * 200
    host = Host(entries=entries)
    assert await HandleSessions(host).list_snapshots() == [snapshot] * 600
    assert host.opened == []


@pytest.mark.anyio
async def test_the_optional_fields_are_passed_on():
    entry = {"header": HEADER, "revision": "7", "modifiedAt": 9, "title": "Hi", "archived": True}
    assert await HandleSessions(Host(entries=[entry])).list_snapshots() == [
        Snapshot(header=HEADER, revision="7", modified_at=9, title="Hi", archived=True)
    ]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (None, "gave a NoneType, not a list"),
        ([DSH_HEADER], r"entry 0 .* \(header: is missing\)"),
        ([{"header": DSH_HEADER}], "entry 0 .*revision: "),
        ([{"header": {**DSH_HEADER, "cwd": ["/shop"]}, "revision": "7"}], "entry 0 .*cwd: "),
    ],
)
async def test_a_listing_of_the_wrong_shape_is_named_without_its_values(entries, message):
    with pytest.raises(BackendError, match=message) as caught:
        await HandleSessions(Host(entries=entries)).list_snapshots()
    assert "/shop" not in str(caught.value)


@pytest.mark.anyio
@pytest.mark.parametrize("result", [EVENTS, {"events": EVENTS}, SimpleNamespace(events=EVENTS)])
async def test_an_inspection_opens_read_only_and_closes(result):
    host = Host(header=DSH_HEADER, result=result)
    host.inheritedEventCount, host.revision = 1, "7"
    inspection = await HandleSessions(host).inspect("s")
    assert (inspection.header, list(inspection.events)) == (HEADER, EVENTS)
    assert (inspection.inherited, inspection.revision) == (1, "7")
    assert (host.opened, host.finished) == ([("s", "read")], PHASES)


@pytest.mark.anyio
async def test_events_are_taken_before_a_plain_close_drops_them():
    host = Host(result=list(EVENTS))
    host.close = host.result.clear
    assert list((await HandleSessions(host).inspect("s")).events) == EVENTS
    assert host.result == []


@pytest.mark.anyio
@pytest.mark.parametrize("wrong", [{"result": None}, {"result": {"rows": []}}, {"header": {}}])
async def test_a_handle_of_the_wrong_shape_is_closed(wrong):
    host = Host(**wrong)
    with pytest.raises(BackendError, match="handle of Session 's' has the wrong shape"):
        await HandleSessions(host).inspect("s")
    assert host.finished == PHASES


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("phase", "finished"), [("open", []), ("read", ["open", "close"]), ("close", ["open", "read"])]
)
async def test_a_failure_comes_out_as_itself_with_no_second_try(phase, finished):
    host = Host(fails={phase: OSError(phase)})
    with pytest.raises(OSError, match=phase):
        await HandleSessions(host).inspect("s")
    assert (len(host.opened), host.finished) == (1, finished)


@pytest.mark.anyio
async def test_a_failing_close_is_only_a_note_on_the_first_error():
    host = Host(fails={"read": KeyError("first"), "close": OSError("second")})
    with pytest.raises(KeyError) as caught:
        await HandleSessions(host).inspect("s")
    assert caught.value.__notes__ == ["closing the handle also failed: OSError('second')"]


@pytest.mark.anyio
async def test_a_hung_close_fails_the_inspection():
    with pytest.raises(BackendError, match=r"took more than 0\.01 s; raise close_timeout"):
        await HandleSessions(Host(holds=["close"]), close_timeout=0.01).inspect("s")


@pytest.mark.anyio
@pytest.mark.parametrize("close_fails", [False, True])
@pytest.mark.parametrize("phase", PHASES)
async def test_cancellation_in_any_phase_closes_and_is_never_hidden(phase, close_fails):
    host = Host(holds=[phase], fails={"close": OSError()} if close_fails else {})

    async def cancel(scope):
        await host.reached[phase].wait()
        scope.cancel()
        for _ in range(5):
            await anyio.lowlevel.checkpoint()
        host.released[phase].set()

    async with anyio.create_task_group() as tasks:
        with anyio.CancelScope() as scope:
            tasks.start_soon(cancel, scope)
            await HandleSessions(host, open_grace=60).inspect("s")
    assert scope.cancelled_caught
    assert host.reached["close"].is_set()
    assert ("read" in host.finished, "close" in host.finished) == (
        phase == "close",
        not close_fails,
    )


@pytest.mark.anyio
async def test_cancellation_just_as_open_returns_closes():
    host = Host()
    with anyio.CancelScope() as scope:
        host.as_open_returns = scope.cancel
        await HandleSessions(host).inspect("s")
    assert (scope.cancelled_caught, host.finished) == (True, ["open", "close"])


@pytest.mark.anyio
async def test_a_caller_that_is_already_cancelled_opens_nothing():
    host = Host()
    with anyio.CancelScope() as scope:
        scope.cancel()
        await HandleSessions(host).inspect("s")
    assert (scope.cancelled_caught, host.opened) == (True, [])


@pytest.mark.trio
@pytest.mark.parametrize(
    ("holds", "ends_at"), [(["open"], 100.25), (["read"], 100), (["read", "close"], 105)]
)
async def test_a_hung_host_delays_cancellation_by_a_bounded_time(holds, ends_at, autojump_clock):
    with anyio.move_on_after(100) as scope:
        await HandleSessions(Host(holds=holds)).inspect("s")
    assert (scope.cancelled_caught, anyio.current_time()) == (True, ends_at)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
class TestNativeCancellation:
    @pytest.mark.parametrize("phase", PHASES)
    async def test_repeated_cancels_wait_for_the_close(self, phase):
        host = Host(holds=[phase, "close"])
        task = asyncio.create_task(HandleSessions(host, open_grace=60).inspect("s"))
        await host.reached[phase].wait()
        for release in ("open", "close"):
            for _ in range(5):
                assert task.cancel()
                await asyncio.sleep(0)
            host.released[release].set()
        await asyncio.wait([task])
        assert (task.cancelled(), host.finished[-1]) == (True, "close")

    @pytest.mark.parametrize("steps", range(12))
    async def test_cancels_from_any_step_on_leave_no_handle_or_task(self, steps):
        host, others = Host(), asyncio.all_tasks()
        task = asyncio.create_task(HandleSessions(host, open_grace=60).inspect("s"))
        for _ in range(steps):
            await asyncio.sleep(0)
        was_running = not task.done()
        while task.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
        assert task.cancelled() == was_running
        assert len(host.opened) == host.finished.count("close")
        assert asyncio.all_tasks() <= others

    @pytest.mark.parametrize("phase", PHASES)
    async def test_a_stray_cancellation_from_the_host_is_its_failure(self, phase):
        host = Host(fails={phase: asyncio.CancelledError()})
        with pytest.raises(BackendError, match="the Host cancelled") as caught:
            await HandleSessions(host).inspect("s")
        assert isinstance(caught.value.__cause__, asyncio.CancelledError)
        assert ("close" in host.finished) == (phase == "read")


@pytest.mark.anyio
async def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"has no list\(\) method"):
        HandleSessions(object())
    with pytest.raises(ValueError, match="open_grace"):
        HandleSessions(Host(), open_grace=-1)
    with pytest.raises(ValueError, match="close_timeout"):
        HandleSessions(Host(), close_timeout=float("nan"))
