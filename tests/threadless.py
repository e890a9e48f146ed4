"""A pytest plugin that runs blocking work on the loop, for tests in which no thread can matter.

A review goes to a thread some sixty times, and that is half of its cost. What is about threads,
races or the stores themselves keeps them: it is not listed here, or uses the fixture `threads`.
"""

import threading

import anyio.from_thread
import anyio.lowlevel
import pytest

WITHOUT_THREADS = (
    "tests/agents/test_kept_out.py",
    "tests/agents/test_paid_once.py",
    "tests/cli/",
    "tests/consolidation/test_batch.py",
    "tests/consolidation/test_commands.py",
    "tests/consolidation/test_decisions.py",
    "tests/consolidation/test_format2.py",
    "tests/consolidation/test_interruptions.py",
    "tests/consolidation/test_kinds.py",
    "tests/consolidation/test_money.py",
    "tests/consolidation/test_proposals.py",
    "tests/consolidation/test_real_dsh.py",
    "tests/consolidation/test_review.py",
    "tests/consolidation/test_service.py",
    "tests/consolidation/test_simulation.py",
    "tests/consolidation/test_summaries.py",
    "tests/consolidation/test_time.py",
    "tests/consolidation/test_turns.py",
    "tests/evidence/",
    "tests/journal/",
    "tests/memory/",
    "tests/recall/",
    "tests/released/",
)


class _Loop(threading.local):
    is_working = False


_loop, _check_cancelled = _Loop(), anyio.from_thread.check_cancelled


def check_cancelled():
    """As anyio's, it fails outside blocking work. Nothing can cancel work that holds the loop."""
    if not _loop.is_working:
        _check_cancelled()


# Now, before coldsnap's modules import it by name.
anyio.from_thread.check_cancelled = check_cancelled


async def _on_the_loop(work, on_cancel):
    await anyio.lowlevel.checkpoint()
    _loop.is_working = True
    try:
        return work()
    finally:
        _loop.is_working = False


@pytest.fixture(scope="module", autouse=True)
def threadless_module(request):
    """Of the module, so that it covers the module's fixtures. Gives the real function."""
    from coldsnap.runtime import threads

    real = threads._in_thread
    with pytest.MonkeyPatch.context() as patch:
        if request.node.nodeid.startswith(WITHOUT_THREADS):
            patch.setattr(threads, "_in_thread", _on_the_loop)
        yield real


@pytest.fixture
def threads(threadless_module):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("coldsnap.runtime.threads._in_thread", threadless_module)
        yield
