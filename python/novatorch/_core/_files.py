"""What POSIX and Windows do differently with files: locks, names in use, and nameless files."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _HELD_BY_ANOTHER, _HOLDER_GONE = PermissionError, OSError
else:
    import fcntl

    _HELD_BY_ANOTHER, _HOLDER_GONE = BlockingIOError, (FileNotFoundError, EOFError)

# Windows refuses to read a locked byte, so its lock is on one far past the end.
_LOCKED_BYTE = 1 << 40
_SHARE_READ_WRITE_DELETE, _OPEN_EXISTING = 7, 3


def try_lock(descriptor: int, only_ask: bool = False) -> bool:
    """Locks a file until it is closed or the process ends. False if another has locked it.

    Callers that `only_ask` do not keep each other out.
    """
    try:
        if sys.platform == "win32":
            position = os.lseek(descriptor, 0, os.SEEK_CUR)
            os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
            try:
                for action in msvcrt.LK_NBLCK, *[msvcrt.LK_UNLCK] * only_ask:
                    msvcrt.locking(descriptor, action, 1)
            finally:
                os.lseek(descriptor, position, os.SEEK_SET)
        else:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if only_ask else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except _HELD_BY_ANOTHER:
        return False
    return True


def leaving_name_free(path: str | bytes | os.PathLike[Any], flags: int) -> int:
    """An `opener` for reading, which lets others replace or remove the file meanwhile."""
    if sys.platform == "win32":
        import ctypes  # _winapi.CreateFile takes no Unicode before Python 3.13

        create = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
        create.restype = ctypes.c_ssize_t
        access = ctypes.c_uint32(_winapi.GENERIC_READ)
        name = os.fsdecode(path)
        handle = create(name, access, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, 0, None)
        if handle != -1:  # or else os.open raises the usual error
            return msvcrt.open_osfhandle(handle, flags)
    return os.open(path, flags)


def replace(source: str, target: str) -> None:
    """As `os.replace`. Windows cannot replace a file that is in use, but can move it aside."""
    try:
        os.replace(source, target)
    except PermissionError:
        if sys.platform != "win32":
            raise
        else:
            os.rename(target, aside := f"{source}.old")
            try:
                os.rename(source, target)
            except BaseException:
                os.rename(aside, target)
                raise
            with contextlib.suppress(OSError):  # it goes when its last user does
                os.close(os.open(aside, os.O_RDONLY | os.O_TEMPORARY))


def nameless_file(label: str) -> int:
    """The descriptor of a new file that stays in memory, and goes when its last user does."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(label)
    import tempfile

    if sys.platform == "win32":
        path = os.path.join(tempfile.gettempdir(), f"{label}-{os.urandom(8).hex()}")
        flags = os.O_CREAT | os.O_EXCL | os.O_RDWR | os.O_BINARY
        return os.open(path, flags | os.O_TEMPORARY | os.O_SHORT_LIVED)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def ticket_for(descriptor: int, holder_id: int | None = None) -> Any:
    """What another process can `redeem` once for the same file, while the sender lives.

    On Windows the process `holder_id` may keep the file meanwhile, in the sender's place.
    """
    from multiprocessing import reduction

    if sys.platform == "win32":
        access = _winapi.FILE_GENERIC_READ | _winapi.FILE_GENERIC_WRITE
        try:
            return reduction.DupHandle(msvcrt.get_osfhandle(descriptor), access, holder_id)
        except OSError as error:
            raise ConnectionResetError("the process that was to hold a file has ended") from error
    return reduction.DupFd(descriptor)


def redeem(ticket: Any) -> int:
    """The descriptor. Raises ConnectionError if the process that held it has ended."""
    try:
        number: int = ticket.detach()
    except _HOLDER_GONE as error:
        raise ConnectionResetError("the process that held a file has ended") from error
    if sys.platform == "win32":
        return msvcrt.open_osfhandle(number, os.O_NOINHERIT)
    return number
