"""The structure of the plans that `compile` has made, for tests of fusion."""

import json
from collections import Counter

import pytest

import novatorch as nt


@pytest.fixture
def forced(monkeypatch):
    """Every rewrite applies, at any size and on the CPU too, and each pass is verified."""
    monkeypatch.setenv("NOVATORCH_FORCE_FUSION", "1")


def plans():
    return json.loads(nt._C.compile_report_json())


def steps(op=None):
    """Each has its `op`, `inputs` and `outputs`, the recorded ops that are its `parts`, and maybe a
    `prologue` and an `epilogue`."""
    found = [step for plan in plans() for step in plan["steps"] if op in (None, step["op"])]
    return [step | {"parts": step["parts"].split(" + ")} for step in found]


def ops():
    return Counter(step["op"] for step in steps())


def having(op, stage):
    return [step for step in steps(op) if stage in step]


def names(operands):
    return [operand["name"] for operand in operands]


def is_emulated(device):
    return device == "cuda" and "stand-in" in nt.cuda.get_device_name().lower()


def on_hopper(device):
    return device == "cuda" and nt.cuda.get_device_capability() == (9, 0)
