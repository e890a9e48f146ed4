"""coldsnap, killed just after a step. For a process of its own."""

import os
import signal
import sys

from coldsnap.cli import main
from coldsnap.journal.entry import Entry
from coldsnap.journal.review import Review
from coldsnap.journal.store import Journal
from coldsnap.memory.writer import MemoryWriter

_STEPS = {"PLANNED": "plan", "COMMITTED": "receipt"}


def run_until(step, arguments):
    save, swap = Journal.write, MemoryWriter._compare_and_swap

    def passed(name):
        if name == step:
            os.kill(os.getpid(), signal.SIGKILL)

    async def save_and_die(self, *arguments):
        if isinstance(saved := await save(self, *arguments), Review):
            passed(_STEPS.get(saved.phase.name))
        elif isinstance(entry := arguments[-1], Entry):
            passed("intent" if entry.write else _STEPS.get(entry.phase.name))
        return saved

    async def swap_and_die(self, workspace, write):
        await swap(self, workspace, write)
        passed("swap")

    Journal.write, MemoryWriter._compare_and_swap = save_and_die, swap_and_die
    sys.exit(main(arguments))
