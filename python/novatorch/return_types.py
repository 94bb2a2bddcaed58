"""The classes of the named tuples that ops return. Ops with the same fields share one."""

from typing import Any

from novatorch._core._types import Extremes, Ranked, SignedLog


def _from_fields_or_sequence(cls: Any, *fields: Any, **named: Any) -> Any:
    """PyTorch's classes are called with one sequence."""
    given = tuple(fields[0]) if len(fields) == 1 and not named else fields
    return cls._make((*given, *(named[name] for name in cls._fields[len(given) :])))


_class: Any
for _class in Extremes, Ranked, SignedLog:
    _class.__new__ = _from_fields_or_sequence
    _class.n_fields = len(_class._fields)

cummax = cummin = kthvalue = max = median = min = mode = nanmedian = sort = topk = Ranked
aminmax = Extremes
slogdet = linalg_slogdet = SignedLog
