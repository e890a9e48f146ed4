"""coldsnap, killed just after a step. For a process of its own."""

import os
import signal
import sys

from coldsnap.cli import main
from coldsnap.journal.store import Journal
from coldsnap.memory.writer import MemoryWriter

_STEPS = {"PLANNED": "plan", "COMMITTED": "receipt"}


def run_until(step, arguments):
    save, swap = Journal.save, MemoryWriter._compare_and_swap

    def passed(name):
        if name == step:
            os.kill(os.getpid(), signal.SIGKILL)

    async def save_and_die(self, review):
        await save(self, review)
        passed("intent" if review.write else _STEPS.get(review.phase.name))
        return review

    async def swap_and_die(self, workspace, write):
        await swap(self, workspace, write)
        passed("swap")

    Journal.save, MemoryWriter._compare_and_swap = save_and_die, swap_and_die
    sys.exit(main(arguments))
