"""Tells the profiler which Python functions are running, for `profile(with_stack=True)`."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from novatorch import _C

Stack = tuple[str, ...]  # the innermost function comes first

_OUR_FOLDER = os.path.dirname(__file__)


class StackFollower:
    """Numbers the call stacks of the thread that starts it. A number is the profiler's site."""

    def __init__(self) -> None:
        self.stacks: list[Stack] = [()]
        self._sites: dict[tuple[int, str, int, str], int] = {}
        self._path = [0]  # the sites of the open calls
        self._outer_hook: Any = None

    def start(self) -> None:
        frames = []
        frame: FrameType | None = sys._getframe()
        while frame:
            frames.append(frame)
            frame = frame.f_back
        self._path = [0]
        for frame in reversed(frames):
            self._follow(frame, "call", None)
        self._outer_hook = sys.getprofile()
        sys.setprofile(self._follow)

    def stop(self) -> None:
        sys.setprofile(self._outer_hook)
        _C._profiler_set_site(0)

    def _follow(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "call":
            self._path.append(self._site_of(frame))
        elif event == "return" and len(self._path) > 1:
            self._path.pop()
        else:
            return
        _C._profiler_set_site(self._path[-1])

    def _site_of(self, frame: FrameType) -> int:
        caller, code = self._path[-1], frame.f_code
        if code.co_filename.startswith(_OUR_FOLDER):
            return caller
        key = caller, code.co_filename, code.co_firstlineno, code.co_name
        if key not in self._sites:
            self._sites[key] = len(self.stacks)
            self.stacks.append(("{}({}): {}".format(*key[1:]), *self.stacks[caller]))
        return self._sites[key]
