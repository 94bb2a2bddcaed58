"""Streams, which are queues of GPU work, and events, which mark a point in one."""

from __future__ import annotations

from typing import Self

from novatorch import _C
from novatorch._core import _types
from novatorch.cuda import devices


class Event:
    """A point in a stream, to wait for or, with `enable_timing`, to time."""

    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        *,
        device: _types.Device | None = None,
    ) -> None:
        self._device = None if device is None else _types.device(device)
        if interprocess:
            raise NotImplementedError("Event: events cannot be shared between processes")
        self._handle = _C._event_new(bool(enable_timing))

    def record(self, stream: Stream | None = None) -> None:
        """Marks the work that was given to the stream so far."""
        _C._event_record(self, stream or self._current_stream())

    def wait(self, stream: Stream | None = None) -> None:
        """Makes the stream's later work wait for this event."""
        (stream or self._current_stream()).wait_event(self)

    def _current_stream(self) -> Stream:
        return Stream._of(_C._current_stream(self._device or "cuda"))

    def query(self) -> bool:
        """Whether the marked work is done."""
        return _C._event_done(self)

    def synchronize(self) -> None:
        """Waits until the marked work is done."""
        _C._event_synchronize(self)

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to a later one."""
        return _C._event_elapsed(self, end_event)


class Stream:
    """A queue of work on one GPU. Inside `with stream:` ops go to it."""

    def __init__(self, device: _types.Device | None = None, priority: int = 0) -> None:
        self._handle = _C._stream_new(devices.gpu(device), priority)
        self._outer: list[tuple[int, object]] = []

    @classmethod
    def _of(cls, handle: object) -> Self:
        wrapper = cls.__new__(cls)
        wrapper._handle, wrapper._outer = handle, []
        return wrapper

    @property
    def device(self) -> _types.device:
        return _C._stream_device(self)

    @property
    def cuda_stream(self) -> int:
        """The address of the CUstream."""
        return _C._stream_address(self)

    def query(self) -> bool:
        """Whether all its work is done."""
        return _C._stream_done(self)

    def synchronize(self) -> None:
        """Waits until all its work is done."""
        _C._stream_synchronize(self)

    def record_event(self, event: Event | None = None) -> Event:
        """Records an event, by default a new one, and returns it."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Makes its later work wait for the event."""
        _C._stream_wait_event(self, event)

    def wait_stream(self, stream: Stream) -> None:
        """Makes its later work wait for what the other stream has now."""
        _C._stream_wait_stream(self, stream)

    def __enter__(self) -> Self:
        self._outer.append((devices.current_device(), _C._current_stream(self.device)))
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        index, outer = self._outer.pop()
        _C._set_stream(outer)
        devices.set_device(index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"<novatorch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


def current_stream(device: _types.Device | None = None) -> Stream:
    """The stream that this thread's ops on a GPU go to."""
    return Stream._of(_C._current_stream(devices.gpu(device)))


def default_stream(device: _types.Device | None = None) -> Stream:
    """The stream that is current at first."""
    return Stream._of(_C._default_stream(devices.gpu(device)))


def set_stream(stream: Stream) -> None:
    """Makes the stream, and its GPU, current in this thread."""
    devices.set_device(stream.device)
    _C._set_stream(stream)


def stream(stream: Stream | None) -> StreamContext:
    """A `with` block whose ops go to the stream. None changes nothing."""
    return StreamContext(stream)


class StreamContext:
    """What `stream` returns."""

    def __init__(self, stream: Stream | None) -> None:
        self.stream = None if stream is None else Stream._of(stream._handle)

    def __enter__(self) -> None:
        if self.stream:
            self.stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        if self.stream:
            self.stream.__exit__()
