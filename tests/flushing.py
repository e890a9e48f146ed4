"""No test cuts the power, and a killed process loses nothing that it has written."""

import os
import stat
import sys

_fsync = os.fsync


def fsync(descriptor):
    """Waits for no disk. Where the real one may refuse, it is called."""
    mode = os.fstat(descriptor).st_mode
    if sys.platform != "linux" or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        _fsync(descriptor)
