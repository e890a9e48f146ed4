"""Run the tests in parallel, in an environment of their own. Arguments go to pytest."""

import os
import shutil

from environment import python_with, run_module

MEMORY = "/dev/shm"


def memory_has_room() -> bool:
    """A container's is often tiny, or runs no programs."""
    return (
        os.access(MEMORY, os.W_OK)
        and shutil.disk_usage(MEMORY).free > 4 << 30
        and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    )


# Hundreds of processes start, and without cached bytecode each would compile coldsnap again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The spare worker uses a core while another waits for a disk, a server or a browser.
os.environ.setdefault("PYTEST_XDIST_AUTO_NUM_WORKERS", str(min(os.cpu_count() or 1, 8) + 1))
# LangChain brings a plugin that is slow to load, and that no test uses.
options = ["--numprocesses=auto", "--dist=worksteal", "-p", "no:langsmith_plugin"]
if memory_has_room():  # There, no test waits for a disk. Only what failed is kept.
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY)
    options.append("--override-ini=tmp_path_retention_policy=failed")
python = python_with("dev", extras="[all]", groups=("test",))
run_module(python, "pytest", *options)
