"""What keeps a small, damaged pickle from taking all the memory, the time or the stack."""

from __future__ import annotations

import array
import collections
import os
import pickle
import struct
from collections.abc import Callable
from typing import IO, Any, ClassVar

from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.storage import TypedStorage

MAX_PICKLE_BYTES = 1 << 32  # all but the tensors' values
# Python hashes a tuple by recursion in C, with no check, and visits a shared part each time.
MAX_DEPTH, MAX_ITEMS = 500, 100_000_000

_COLLECTIONS = (
    *(list, tuple, set, frozenset, dict, _C.Size, array.array, collections.deque),
    *(collections.OrderedDict, collections.Counter, collections.UserList, collections.UserDict),
)


class WithinFile:
    """Reads from a file without setting memory aside for more than it has."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.readline, start = file, file.readline, file.tell()
        self.size = file.seek(0, os.SEEK_END)
        file.seek(start)

    def read(self, count: int) -> bytes:
        if count > self.size:
            raise EOFError(f"it promises {count} bytes and has {self.size}")
        return self._file.read(count)


def check_call(function: Any, arguments: Any) -> None:
    """Refuses to build a value whose size the file only states, as in bytes(10 ** 12)."""
    if not isinstance(arguments, tuple):
        raise TypeError("a call's arguments are not a tuple")
    if function is bytes or function is bytearray:
        is_stored = all(isinstance(item, bytes | bytearray | str) for item in arguments)
    elif any(function is known for known in (*_COLLECTIONS, collections.defaultdict)):
        is_stored = not any(isinstance(item, range | Tensor | TypedStorage) for item in arguments)
    else:
        is_stored = function is not Tensor
    if not is_stored:
        raise pickle.UnpicklingError(
            f"load: the file asks for a {function.__name__} whose contents it does not hold"
        )


class _Nesting:
    """Follows the depth and the full size of the tuples and slices that a pickle builds."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[int, int, object]] = {}  # the value keeps its id its own

    def check(self, value: object) -> None:
        parts = (value.start, value.stop, value.step) if isinstance(value, slice) else value
        if not isinstance(parts, tuple):
            return
        inner = [self._known[id(part)] for part in parts if id(part) in self._known]
        depth = 1 + max((depth for depth, _, _ in inner), default=0)
        items = len(parts) + sum(items for _, items, _ in inner)
        if depth > MAX_DEPTH or items > MAX_ITEMS:
            raise pickle.UnpicklingError(
                f"load: a tuple in the file is over the limit of {MAX_DEPTH} levels or "
                f"{MAX_ITEMS:,} items"
            )
        self._known[id(value)] = depth, items, value


def _guarded(opcode: bytes, function_at: int | None = None) -> Callable[[Any], None]:
    """An instruction that builds a value, by a call if `function_at` is a place in the stack."""
    build = pickle._Unpickler.dispatch[opcode[0]]

    def load(self: Any) -> None:
        if function_at is not None:
            check_call(self.stack[function_at], self.stack[function_at + 1])
        build(self)
        self._nesting.check(self.stack[-1])

    return load


class BoundedUnpickler(pickle._Unpickler):
    """The unpickler that is written in Python, since the other's instructions cannot be guarded."""

    def __init__(self, file: Any, encoding: str) -> None:
        super().__init__(file, encoding=encoding)
        self._nesting = _Nesting()

    def _load_bytearray(self: Any) -> None:
        (count,) = struct.unpack("<Q", self.read(8))
        self.append(bytearray(self.read(count)))

    def _instantiate(self, cls: Any, arguments: list[Any]) -> None:
        raise pickle.UnpicklingError("load: the file holds an instance of a class of Python 2")

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **{
            code[0]: _guarded(code)
            for code in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3)
        },
        pickle.REDUCE[0]: _guarded(pickle.REDUCE, -2),
        pickle.NEWOBJ[0]: _guarded(pickle.NEWOBJ, -2),
        pickle.NEWOBJ_EX[0]: _guarded(pickle.NEWOBJ_EX, -3),
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }
