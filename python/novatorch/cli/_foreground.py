"""Lets another program take this process's place."""

from __future__ import annotations

import os
import signal
import subprocess
import sys

if sys.platform == "win32":
    import ctypes
    import struct

    # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with only its flags set: the job's process is killed
    # when we end, and the processes that it starts are left out of the job.
    _EXTENDED_LIMITS, _LIMITS = 9, struct.pack("16xI124x", 0x2000 | 0x1000)

    def wait_in_place(command: list[str], environment: dict[str, str]) -> int:
        """Runs a child, which alone heeds Ctrl-C and dies with us, and returns its exit status."""
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, _LIMITS, len(_LIMITS))
        for number in signal.SIGINT, signal.SIGBREAK:  # the console sends them to both of us
            signal.signal(number, lambda *_: None)
        with subprocess.Popen(command, env=environment) as child:
            kernel.AssignProcessToJobObject(job, ctypes.c_void_p(vars(child)["_handle"]))
        return ctypes.c_int32(child.returncode).value  # sys.exit takes no greater number


def become(command: list[str], environment: dict[str, str]) -> int:
    """Returns only on Windows, whose exec would hand the console back to the shell at once."""
    if sys.platform == "win32":
        return wait_in_place(command, environment)
    os.execve(command[0], command, environment)
