"""The error of a GPU kernel that does not compile. The extension raises it."""

from __future__ import annotations

import enum


class NvrtcErrorCode(enum.IntEnum):
    """NVRTC's own result codes."""

    UNKNOWN = -1
    SUCCESS = 0
    OUT_OF_MEMORY = 1
    PROGRAM_CREATION_FAILURE = 2
    INVALID_INPUT = 3
    INVALID_PROGRAM = 4
    INVALID_OPTION = 5
    COMPILATION = 6
    BUILTIN_OPERATION_FAILURE = 7
    INTERNAL_ERROR = 11

    @classmethod
    def _missing_(cls, value: object) -> NvrtcErrorCode:
        return cls.UNKNOWN


class NvrtcError(RuntimeError):
    """A GPU kernel did not compile. `compilation_log` has all that the compiler said."""

    __module__ = "novatorch"

    def __init__(self, message: str, error_code: int = -1, compilation_log: str = "") -> None:
        super().__init__(message)
        self.error_code = NvrtcErrorCode(error_code)
        self.compilation_log = compilation_log
