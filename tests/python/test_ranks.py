"""Jobs of several ranks. What the ranks run is in rank_programs.py."""

import ctypes.util
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = str(Path(__file__).with_name("rank_programs.py"))
RUN = [sys.executable, "-m", "novatorch", "run"]
MPIEXEC = Path(sys.prefix, "bin", "mpiexec")
ALL = [
    "collectives",
    "training",
    "compiled_training",
    "autocast_training",
    "batch_norm",
    "different_models",
]
LOOPBACK = "0100007F"

needs_mpi = pytest.mark.skipif(
    not MPIEXEC.exists() and not ctypes.util.find_library("mpich"),
    reason="needs MPI: pip install mpich",
)


def run(*command, **options):
    """It returns only when every process that inherited the output has ended."""
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )


def assert_passed(job, ranks, programs):
    assert job.returncode == 0, job.stderr
    passed = {line for line in job.stdout.splitlines() if " passed " in line}
    assert passed == {f"rank {rank} passed {name}" for rank in range(ranks) for name in programs}


def listeners(job):
    return {line.split()[-1] for line in job.stdout.splitlines() if line.startswith("listens on")}


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_train_as_one_process_would(ranks):
    job = run(*RUN, f"--nproc={ranks}", PROGRAMS, "gloo", "cpu", *ALL, "report_listeners")
    assert_passed(job, ranks, [*ALL, "report_listeners"])
    assert listeners(job) <= {LOOPBACK}


def test_over_nccl(gpu):
    job = run(*RUN, "--nproc", "2", PROGRAMS, "nccl", gpu, *ALL, "report_listeners")
    if "found no libnccl" in job.stderr:
        pytest.skip("needs NCCL")
    assert_passed(job, 2, [*ALL, "report_listeners"])
    assert listeners(job) <= {LOOPBACK}


@pytest.mark.skipif(not MPIEXEC.exists(), reason="needs mpiexec: pip install mpich")
def test_under_mpiexec():
    job = run(MPIEXEC, "-n", "2", sys.executable, PROGRAMS, "mpi", "cpu", "training")
    assert_passed(job, 2, ["training"])


@needs_mpi
def test_the_train_command_reports_and_saves_once(tmp_path):
    train = ["-m", "novatorch", "train", "--device=cpu", "--steps=10", f"--out={tmp_path}"]
    job = run(*RUN, "--nproc=2", *train)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("on 2 ranks") == job.stdout.count("best validation loss") == 1
    assert (tmp_path / "model.safetensors").exists()


# Two private network namespaces with a cable between them, and nothing else.
TWO_MACHINES = """
set -e
ip link set lo up
unshare -n sh -c 'until ip address add 10.0.0.2/24 dev far 2>/dev/null; do sleep 0.1; done
    ip link set lo up; ip link set far up
    until ip link show far | grep -q "state UP"; do sleep 0.1; done; exec {node1}' &
until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.1; done
ip link add near type veth peer name far netns $!
ip address add 10.0.0.1/24 dev near
ip link set near up
until ip link show near | grep -q 'state UP'; do sleep 0.1; done
{node0}
wait $!
"""


@needs_mpi
def test_across_two_machines():
    cable = ["unshare", "-rn", "ip", "link", "add", "near", "type", "veth"]
    if not shutil.which("unshare") or run(*cable).returncode:
        pytest.skip("needs network namespaces")
    job = [*RUN, "--nproc=2", "--nnodes=2", "--master-addr=10.0.0.1"]
    nodes = {
        f"node{n}": shlex.join([*job, f"--node-rank={n}", PROGRAMS, "mpi", "cpu", "training"])
        for n in range(2)
    }
    # UCX looks for devices in /sys, which still shows those of the outer namespace.
    environment = os.environ | {
        "MPIR_CVAR_CH4_NETMOD": "ofi",
        "FI_PROVIDER": "tcp",
        "NOVATORCH_RANK_TIMEOUT": "60",
    }
    assert_passed(
        run("unshare", "-rn", "sh", "-c", TWO_MACHINES.format(**nodes), env=environment),
        4,
        ["training"],
    )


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


@needs_mpi
def test_a_rank_that_never_joins_is_named():
    program = (
        "import os, torch; os.environ['RANK'] == '1' or torch.distributed.init_process_group('mpi')"
    )
    job = run(*RUN, "--nproc", "2", "-c", program, env=os.environ | {"NOVATORCH_RANK_TIMEOUT": "1"})
    assert "rank 1 did not arrive" in job.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_rank_outlives_its_launcher(ending):
    program = "import os, time; os.write(1, os.environ['RANK'].encode()); time.sleep(600)"
    with subprocess.Popen(
        [*RUN, "--nproc", "2", "-c", program],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job ignores it
    ) as launcher:
        assert sorted(launcher.stdout.read(2)) == list(b"01")
        launcher.send_signal(ending)
        assert select.select([launcher.stdout], [], [], 30)[0]
        assert launcher.stdout.read() == b""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--nproc 0", "from 1 to"),
        ("--nnodes 2", "--master-addr"),
        ("--nproc 2 --node-rank 1", "the last is 0"),
        ("--no-python", "cannot start"),
    ],
)
def test_bad_options_are_explained(options, message):
    job = run(*RUN, *options.split(), "./absent")
    assert job.returncode != 0
    assert message in job.stderr
