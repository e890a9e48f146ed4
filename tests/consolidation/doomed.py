"""`python -m tests.consolidation.doomed STEP ARGUMENTS...`: coldsnap, killed just after a step."""

import os
import signal
import sys

from coldsnap.cli import main
from coldsnap.consolidation.archive import Archive
from coldsnap.consolidation.landing import Landing

step, *arguments = sys.argv[1:]
save, swap = Archive.save, Landing._compare_and_swap


def passed(name):
    if name == step:
        os.kill(os.getpid(), signal.SIGKILL)


async def save_and_die(self, review):
    await save(self, review)
    passed("intent" if review.write else "plan" if review.draft else "receipt")
    return review


async def swap_and_die(self, workspace, write):
    await swap(self, workspace, write)
    passed("swap")


if __name__ == "__main__":
    Archive.save, Landing._compare_and_swap = save_and_die, swap_and_die
    sys.exit(main(arguments))
