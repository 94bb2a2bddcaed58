"""The log of a run, as processes write it."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import novatorch
from novatorch._core import _run_log

TRAINING = """
import novatorch as nt
nt.Profiler.instance().enable()
weight, scaler = nt.ones(4, requires_grad=True), nt.amp.GradScaler("cpu")
for step in range(1, 4):
    scaler.scale((weight * step).sum()).backward()
"""


def records_in(folder):
    (path,) = folder.glob("*.jsonl")
    lines = path.read_text().splitlines()
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def run(program, folder):
    environment = os.environ | {"NOVATORCH_RUNS_DIR": str(folder)}
    return subprocess.run(
        [sys.executable, "-c", program],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )


def test_numbers_are_logged_as_they_were(device, tmp_path, monkeypatch):
    monkeypatch.setenv("NOVATORCH_RUNS_DIR", str(tmp_path))
    total = novatorch.ones((), device=device)
    with _run_log.run_named("mine"):
        novatorch.log(step=10, loss=total, rate=0.5)
        total += 1
        novatorch.log(loss=total.bfloat16(), odd=float("nan"), far=-total / 0)
    start, first, second, end = records_in(tmp_path)
    assert (start["format"], start["name"], end["status"]) == (1, "mine", "finished")
    assert first | {"time": 0} == {"step": 10, "loss": 1, "rate": 0.5, "time": 0}
    assert second | {"time": 0} == {"step": 11, "loss": 2, "odd": "nan", "far": "-inf", "time": 0}


def test_log_is_still_the_logarithm():
    x = novatorch.ones(2)
    assert novatorch.log(x).tolist() == novatorch.log(input=x).tolist() == [0, 0]
    with pytest.raises(ValueError, match="2 elements"):
        novatorch.log(loss=x)
    with pytest.raises(TypeError, match="note is a str"):
        novatorch.log(note="1")
    with pytest.raises(ValueError, match="'time' is taken"):
        novatorch.log(time=1)


def test_the_profiler_logs_with_no_further_code(tmp_path):
    assert "ZeroDivisionError" in run(TRAINING + "1 / 0", tmp_path).stderr
    records = records_in(tmp_path)
    assert [(r["step"], r["loss"]) for r in records if "loss" in r] == [(1, 4), (2, 8), (3, 12)]
    assert any("memory_gib" in record for record in records)
    last_table = [record for record in records if record.get("event") == "kernels"][-1]
    assert next(row for row in last_table["rows"] if row["name"] == "sum")["calls"] >= 3
    assert records[-1]["status"] == "crashed"
    assert records[-1]["error"] == "ZeroDivisionError: division by zero"


def test_a_folder_that_cannot_be_written_only_warns():
    result = run(TRAINING + "print('trained')", f"{__file__}/runs")
    assert (result.returncode, result.stdout) == (0, "trained\n")
    assert "no longer logged" in result.stderr


def test_a_named_run_gets_the_last_table_and_is_the_only_one(tmp_path):
    start, body = TRAINING.split("for step")
    named = "with nt._core._run_log.run_named('mine'):\n" + textwrap.indent(
        "for step" + body, "    "
    )
    assert run(start + named, tmp_path).returncode == 0
    assert [record.get("event") for record in records_in(tmp_path)[-2:]] == ["kernels", "end"]


def test_a_ranks_run_has_its_number(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("RANK", "3")
    run(TRAINING, tmp_path)
    assert records_in(tmp_path)[0]["name"] == "python, rank 3"


@pytest.mark.parametrize(
    ("last_line", "error"),
    [
        ("", None),
        ("sys.exit()", None),
        ("exit(1)", "status 1"),
        ("raise SystemExit(7)", "status 7"),
        ("sys.exit('no data')", "status 1"),
    ],
)
def test_the_exit_status_says_how_a_run_ended(tmp_path, last_line, error):
    run(f"import novatorch, sys; novatorch.log(loss=1); {last_line}", tmp_path)
    _, step, end = records_in(tmp_path)
    assert step["loss"] == 1 and end["status"] == ("crashed" if error else "finished")
    assert (error or "") in end.get("error", "")


IMPORTS = """
import sys, threading, novatorch
def note(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        print(arguments[0])
sys.addaudithook(note)
novatorch.log(loss=0)
"""


def test_the_writer_imports_nothing_that_a_forked_child_could_wait_for(tmp_path):
    assert run(IMPORTS, tmp_path).stdout == ""
    assert records_in(tmp_path)[1]["loss"] == 0


CHILDREN = """
import multiprocessing, os, novatorch
def work(loss):
    novatorch.log(loss=loss)
    return 1 / (loss - 2)
novatorch.log(loss=0)
fork = multiprocessing.get_context("fork")
for loss in 1, 2:
    child = fork.Process(target=work, args=(loss,))
    child.start(), child.join()
with fork.Pool(1) as pool:  # which kills its worker
    pool.map(work, [3])
if os.fork() == 0:
    work(4), os._exit(0)
os.wait()
"""


@pytest.mark.posix("fork")
def test_each_forked_child_has_a_whole_run_of_its_own(tmp_path):
    assert run(CHILDREN, tmp_path).returncode == 0
    logs = [list(map(json.loads, path.read_text().splitlines())) for path in tmp_path.iterdir()]
    endings = {records[1]["loss"]: records[-1].get("status") for records in logs}
    assert endings | {3: None} == {
        0: "finished",
        1: "finished",
        2: "crashed",
        3: None,
        4: "finished",
    }
    assert 3 in endings
