"""What the dashboard reads from a real GPU."""

import shutil
import subprocess

import pytest


def test_the_readings_of_a_card_are_those_of_nvidia_smi(gpu):
    if not shutil.which("nvidia-smi"):
        pytest.skip("needs nvidia-smi")
    machine = pytest.importorskip("novatorch.dashboard.machine")
    query = ["--query-gpu=name,memory.total,enforced.power.limit", "--format=csv,noheader,nounits"]
    lines = subprocess.check_output(["nvidia-smi", *query], text=True).splitlines()
    for card, line in zip(machine.readings()["gpus"], lines, strict=True):
        name, mebibytes, watts = line.split(", ")
        assert (card["name"], round(card["total_bytes"] / 2**20)) == (name, int(mebibytes))
        assert card["limit_watts"] == (None if "N/A" in watts else float(watts))
        assert 0 <= card["used_bytes"] <= card["total_bytes"]
