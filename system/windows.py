"""The Windows calls that the `os` module does not offer. Only that system imports this."""

import _winapi
import ctypes
import msvcrt
import os
import sys
import time
from contextlib import suppress
from ctypes import wintypes
from stat import S_ISDIR

assert sys.platform == "win32"

_LOCK_VIOLATION = 33
_READ_ATTRIBUTES = 0x80
_SHARE_ALL = 7  # Reading, writing, and deleting or renaming.
_FOLDERS_TOO = 0x02000000
_AT_ONCE, _EXCLUSIVE = 1, 2
_REMOTE_DRIVE = 4
_ESCAPE_SEQUENCES = 4
_TICKS_TO_1970 = 116444736 * 10**9

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.OpenSemaphoreW.restype = wintypes.HANDLE


class _BasicInfo(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("created", "accessed", "written", "changed")),
        ("attributes", wintypes.DWORD),
    )


class _Overlapped(ctypes.Structure):
    _fields_ = (
        ("internal", ctypes.c_size_t * 2),
        ("offset", ctypes.c_uint64),
        ("event", wintypes.HANDLE),
    )


def open_shared(
    path: str | os.PathLike[str], access: int = _winapi.GENERIC_READ, flags: int = 0
) -> int:
    """A descriptor that, unlike Python's, lets others rename and delete the file."""
    name = os.fspath(path)
    try:
        handle = _winapi.CreateFile(name, access, _SHARE_ALL, 0, _winapi.OPEN_EXISTING, flags, 0)
    except OSError as error:
        error.filename = name
        raise
    return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)


def stat(file: str | int | os.PathLike[str]) -> os.stat_result:
    """As `os.stat`, but `st_ctime_ns` is the time of the last change, and not of the creation."""
    if not isinstance(file, int):
        descriptor = open_shared(file, _READ_ATTRIBUTES, _FOLDERS_TOO)
        try:
            return stat(descriptor)
        finally:
            os.close(descriptor)
    status, info = os.fstat(file), _BasicInfo()
    size = ctypes.sizeof(info)
    _kernel.GetFileInformationByHandleEx(_handle_of(file), 0, ctypes.byref(info), size)
    if info.changed:
        changed = (info.changed - _TICKS_TO_1970) * 100
    else:  # FAT keeps no such time, and a folder there shows no change at all.
        changed = time.time_ns() if S_ISDIR(status.st_mode) else status.st_mtime_ns
    fields = {name: getattr(status, name) for name in ("st_mtime", "st_mtime_ns")}
    return os.stat_result(status, fields | {"st_ctime_ns": changed})


def lock_byte(descriptor: int, offset: int, *, shared: bool = False) -> bool:
    """False if it is locked through another descriptor. The byte need not exist."""
    flags, place = _AT_ONCE | (0 if shared else _EXCLUSIVE), _Overlapped(offset=offset)
    if _kernel.LockFileEx(_handle_of(descriptor), flags, 0, 1, 0, ctypes.byref(place)):
        return True
    if (code := ctypes.get_last_error()) != _LOCK_VIOLATION:
        raise ctypes.WinError(code)
    return False


def unlock_byte(descriptor: int, offset: int) -> None:
    place = _Overlapped(offset=offset)
    if not _kernel.UnlockFileEx(_handle_of(descriptor), 0, 1, 0, ctypes.byref(place)):
        raise ctypes.WinError(ctypes.get_last_error())


def refuses_reading(path: str) -> bool:
    """Whether a lock keeps readers from the file's first byte. Asking takes no lock."""
    descriptor = open_shared(path)
    try:
        _winapi.ReadFile(msvcrt.get_osfhandle(descriptor), 1)
    except OSError as error:
        if error.winerror != _LOCK_VIOLATION:
            raise
        return True
    finally:
        os.close(descriptor)
    return False


def semaphore_exists(name: str) -> bool:
    """It does for as long as a process has it open. Asking does not acquire it."""
    if handle := _kernel.OpenSemaphoreW(_winapi.SYNCHRONIZE, False, name):
        _winapi.CloseHandle(handle)
        return True
    return ctypes.get_last_error() != 2  # ERROR_FILE_NOT_FOUND


def has_no_desktop() -> bool:
    """Services, scheduled tasks and SSH logins run in session 0, and people in other ones."""
    session = wintypes.DWORD()
    _kernel.ProcessIdToSessionId(os.getpid(), ctypes.byref(session))
    return session.value == 0


def is_remote(path: str) -> bool:
    drive = os.path.splitdrive(os.path.realpath(path).removeprefix("\\\\?\\"))[0]
    return not drive.endswith(":") or _kernel.GetDriveTypeW(f"{drive}\\") == _REMOTE_DRIVE


def allow_colour() -> None:
    """The classic console shows escape sequences as text until it is asked not to."""
    with suppress(OSError):
        console, mode = _handle_of(1), wintypes.DWORD()
        if _kernel.GetConsoleMode(console, ctypes.byref(mode)):
            _kernel.SetConsoleMode(console, mode.value | _ESCAPE_SEQUENCES)


def _handle_of(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
