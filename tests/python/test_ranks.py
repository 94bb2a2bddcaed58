"""Jobs of several ranks. What the ranks run is in rank_programs.py."""

import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jobs import LOOPBACK, PROGRAMS, RUN, assert_passed, listeners, needs_mpi, run

ALL = [
    "collectives",
    "messages",
    "recorded_collectives",
    "training",
    "compiled_training",
    "autocast_training",
    "sparse_gradients",
    "batch_norm",
    "different_models",
    "subgroups",
]


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_train_as_one_process_would(ranks):
    job = run(*RUN, f"--nproc={ranks}", PROGRAMS, "gloo", "cpu", *ALL, "report_listeners")
    assert_passed(job, ranks, [*ALL, "report_listeners"])
    assert listeners(job) <= {LOOPBACK}


def test_over_nccl(gpu):
    job = run(*RUN, "--nproc", "2", PROGRAMS, "nccl", gpu, *ALL, "report_listeners")
    assert_passed(job, 2, [*ALL, "report_listeners"])
    assert listeners(job) <= {LOOPBACK}


@needs_mpi
def test_the_train_command_reports_and_saves_once(tmp_path):
    train = ["-m", "novatorch", "train", "--device=cpu", "--steps=10", f"--out={tmp_path}"]
    job = run(*RUN, "--nproc=2", *train)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("on 2 ranks") == job.stdout.count("best validation loss") == 1
    assert (tmp_path / "model.safetensors").exists()


@needs_mpi
def test_the_c_example_reports_once():
    root = Path(__file__).parents[2]
    builds = [*root.glob("build/*/examples/c/gpt_lm"), *root.glob("build/examples/c/gpt_lm")]
    if not builds:
        pytest.skip("needs the C examples, which `make test` builds")
    program = next((path for path in builds if "venv-test" in path.parts), builds[0])
    on_the_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = *RUN, "--nproc=2", "--no-python", program, root / "README.md", "2"
    job = run(*command, env=on_the_cpu, errors="replace")
    assert job.returncode == 0, job.stderr
    first, second = map(float, re.findall(r"step \d: validation loss (\S+)", job.stdout))
    assert second < first


VERDICTS = {
    "killed": "rank 1 was killed",
    "stopped": "rank 1 has",
    "stuck": "rank 1 has kept the others waiting in all_reduce(2 x float32, sum)",
    "raises": "rank 1 ended while the others wait",
    "leaves": "rank 1 ended while the others wait",
    "out_of_step": "rank 1 called broadcast(2 x float32, rank 0)",
}


@needs_mpi
@pytest.mark.parametrize("fault", VERDICTS)
def test_a_faulty_rank_is_named_and_the_job_ends(fault):
    job = run(*RUN, "--nproc", "2", PROGRAMS, "mpi", "cpu", fault)
    assert job.returncode != 0
    assert VERDICTS[fault] in job.stderr


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("killed", "rank 1 (died|was killed)"),
        ("gpu_stalls", "the GPU of rank 1 has kept the others"),
    ],
)
def test_a_faulty_rank_over_nccl(gpu, fault, verdict):
    job = run(*RUN, "--nproc", "2", PROGRAMS, "nccl", gpu, fault)
    assert job.returncode != 0
    assert re.search(verdict, job.stderr)


@needs_mpi
def test_a_subgroup_has_its_own_timeout_and_names_ranks_as_the_job_does():
    job = run(*RUN, "--nproc", "3", PROGRAMS, "mpi", "cpu", "stuck_in_a_subgroup")
    assert "rank 2 has kept the others waiting" in job.stderr
    assert "died" not in job.stderr


@needs_mpi
def test_a_message_that_never_comes_ends_the_job():
    job = run(*RUN, "--nproc", "2", PROGRAMS, "mpi", "cpu", "unanswered_message")
    assert "rank 1 has kept it waiting in recv(float32)" in job.stderr


@needs_mpi
def test_a_rank_that_never_joins_is_named():
    program = (
        "import os, torch; os.environ['RANK'] == '1' or torch.distributed.init_process_group('mpi')"
    )
    job = run(*RUN, "--nproc", "2", "-c", program, env=os.environ | {"NOVATORCH_RANK_TIMEOUT": "1"})
    assert "rank 1 did not arrive" in job.stderr


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL"])
@pytest.mark.posix("jobs of several ranks")
def test_no_rank_outlives_its_launcher(ending):
    program = "import os, time; os.write(1, os.environ['RANK'].encode()); time.sleep(600)"
    with subprocess.Popen(
        [*RUN, "--nproc", "2", "-c", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A background job ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as launcher:
        assert sorted(launcher.stdout.read(2)) == list(b"01")
        launcher.send_signal(getattr(signal, ending))
        assert select.select([launcher.stdout], [], [], 30)[0]
        assert launcher.stdout.read() == b""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nproc 0", "from 1 to"),
        ("--nnodes 2", "one rank" if sys.platform == "win32" else "--master-addr"),
        ("--nproc 1 --node-rank 1", "the last is 0"),
        ("--no-python", "cannot start"),
    ],
)
def test_bad_options_are_explained(options, message):
    job = run(*RUN, *options.split(), "./absent")
    assert job.returncode != 0
    assert message in job.stderr
