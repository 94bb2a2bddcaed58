"""Jobs that span machines, or that another launcher than `novatorch run --nproc` starts."""

import importlib.util
import os
import shlex
import shutil
import socket
import sys
import threading

import pytest

from jobs import LOOPBACK, MPIEXEC, PROGRAMS, RUN, assert_passed, listeners, needs_mpi, run
from novatorch.distributed._pmi import PmiServer
from novatorch.distributed.launcher import LaunchConfig, elastic_launch

CHECKS = ["collectives", "training", "subgroups", "launchers_variables"]
# For a network namespace: UCX looks for devices in /sys, which still shows those of the outer one.
OVER_TCP = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "NOVATORCH_RANK_TIMEOUT": "60"}


def need_private_networks():
    cable = ["unshare", "-rn", "ip", "link", "add", "near", "type", "veth"]
    if not shutil.which("unshare") or run(*cable).returncode:
        pytest.skip("needs network namespaces")


def mpich():
    if not MPIEXEC.exists():
        pytest.skip("needs mpiexec: pip install mpich")
    return [MPIEXEC, "-n", "2"]


def open_mpi():
    mpirun = shutil.which("mpirun.openmpi") or shutil.which("mpirun")
    if not mpirun or "open-mpi.org" not in run(mpirun, "--version").stdout:
        pytest.skip("needs Open MPI")
    return [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]


def free_port():
    """One whose successor, on which the ranks meet, is free just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1] - 1)


@pytest.mark.parametrize("launcher", [mpich, open_mpi])
def test_under_mpirun(launcher, device):
    backend, programs = "nccl" if device == "cuda" else "mpi", [*CHECKS, "report_listeners"]
    job = run(*launcher(), *RUN, PROGRAMS, backend, device, *programs)
    assert_passed(job, 2, programs)
    if launcher is open_mpi:  # under MPICH, the ranks inherit a port of mpiexec's own
        assert listeners(job) <= {LOOPBACK}


def test_nccl_under_torchrun(gpu):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch, for torchrun")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    assert_passed(run(*torchrun, *meeting, PROGRAMS, "nccl", gpu, "training"), 2, ["training"])


@needs_mpi
@pytest.mark.parametrize("meeting", ["port", "file"])
def test_under_spawn(device, meeting, tmp_path):
    backend, programs = "nccl" if device == "cuda" else "gloo", ["training", "report_listeners"]
    where = free_port() if meeting == "port" else f"file://{tmp_path}/meeting"
    job = run(sys.executable, PROGRAMS, "--spawn", where, backend, device, *programs)
    assert_passed(job, 2, programs)
    assert listeners(job) <= {LOOPBACK}


TORCHRUN = [sys.executable, "-m", "novatorch.distributed.run"]
REPORT = """
import os, sys, torch
names = "RANK WORLD_SIZE LOCAL_RANK TORCHELASTIC_RESTART_COUNT".split()
words = [*map(os.environ.get, names), torch.__version__, *sys.argv[1:]]
os.write(1, " ".join([*words, "\\n"]).encode())
sys.exit(3 if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and "--fail" in sys.argv else 0)
"""


@pytest.fixture
def report(tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    return tmp_path / "report.py"


def lines_of(job):
    return sorted(line.split() for line in job.stdout.splitlines())


def test_torchrun_takes_pytorchs_options(report):
    size = 1 if sys.platform == "win32" else 2
    options = "--standalone", f"--nproc_per_node={size}", "-m", "report", "-x"
    job = run(*TORCHRUN, *options, cwd=report.parent)
    assert lines_of(job) == [[n, str(size), n, "0", "2.13.0+novatorch", "-x"] for n in "01"[:size]]
    assert run(*TORCHRUN, report, "--fail").returncode == 3
    again = run(*TORCHRUN, "--max-restarts", "2", report, "--fail")
    assert again.returncode == 0 and [line[3] for line in lines_of(again)] == ["0", "1"]
    for option in "--nnodes=1:4", "--redirects=3", "--rdzv-backend=etcd":
        assert run(*TORCHRUN, option, report).stderr.startswith("torchrun: ")


def test_a_function_runs_as_ranks_and_gives_their_results():
    method = "spawn" if sys.platform == "win32" else "fork"
    config = LaunchConfig(min_nodes=1, max_nodes=1, nproc_per_node=2, start_method=method)
    assert elastic_launch(config, os.getenv)("LOCAL_RANK") == {0: "0", 1: "1"}


PLACE = "from novatorch import _C; print(_C._world_rank(), _C._world_size(), _C._local_gpu())"
STEP = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_STEP_NUM_TASKS": "4"}
LAST = STEP | {"SLURM_PROCID": "3", "SLURM_LOCALID": "3"}


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (LAST, "3 4 3"),
        (LAST | {"SLURM_GPUS_PER_TASK": "1"}, "3 4 0"),
        (LAST | {"CUDA_VISIBLE_DEVICES": "5"}, "3 4 0"),
        (STEP | {"SLURM_PTY_PORT": "1"}, "0 1 0"),
        (STEP | {"SLURM_PTY_PORT": "1", "PMI_RANK": "0", "PMI_SIZE": "4"}, "0 1 0"),
        (
            STEP | {"SLURM_PTY_PORT": "1", "RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"},
            "1 2 1",
        ),
    ],
)
def test_what_sruns_variables_mean(variables, place):
    assert run(sys.executable, "-c", PLACE, env=os.environ | variables).stdout.strip() == place


@pytest.mark.posix("Slurm")
def test_a_step_that_is_started_from_sruns_shell_has_its_ranks():
    task = ["sh", "-c", 'SLURM_TASK_PID=$$ exec "$@"', "sh", sys.executable, "-c", PLACE]
    job = run(*task, env=os.environ | STEP | {"SLURM_PTY_PORT": "1"}, start_new_session=True)
    assert job.stdout.strip() == "0 4 0"


@pytest.mark.posix("jobs of several ranks")
def test_the_first_machine_waits_to_answer_a_late_rank():
    server, (ours, rank) = PmiServer(1, 1), socket.socketpair()
    server.serve(ours)
    with rank, rank.makefile("rb") as replies:
        rank.sendall(b"cmd=init\n")
        replies.readline()
        threading.Timer(0.2, rank.sendall, [b"cmd=finalize\n"]).start()
        server.wait_for_last_words(60)
        assert rank.recv(100, socket.MSG_DONTWAIT) == b"cmd=finalize_ack\n"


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


NODES = {
    "numbered": lambda n: [*RUN, "--master-addr=10.0.0.1", f"--node-rank={n}", "--nproc=2"],
    "first_on_loopback": lambda n: [
        *(*TORCHRUN, f"--master-addr={'10.0.0.1' if n else '127.0.0.1'}", f"--node-rank={n}"),
        "--nproc-per-node=2",
    ],
    "c10d": lambda n: [
        *TORCHRUN,
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=10.0.0.1",
        "--nproc-per-node=2",
    ],
}


@needs_mpi
@pytest.mark.parametrize("start", NODES)
def test_across_two_machines(start):
    need_private_networks()
    checks = CHECKS if start == "numbered" else CHECKS[:1]
    nodes = {
        f"node{n}": shlex.join([*NODES[start](n), "--nnodes=2", PROGRAMS, "mpi", "cpu", *checks])
        for n in range(2)
    }
    environment = os.environ | OVER_TCP
    assert_passed(
        run("unshare", "-rn", "sh", "-c", TWO_MACHINES.format(**nodes), env=environment),
        4,
        checks,
    )


# A cluster of two nodes in a private network namespace. Their names are loopback addresses, so
# they resolve, and Slurm lists them as it does any numbered nodes.
SLURM_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
NodeName=127.0.0.[2-3] NodeHostname={host} NodeAddr=127.0.0.1 Port=[7002-7003] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
# The daemons end with the namespace of process ids, of which this shell is the first.
SLURM_CLUSTER = """
ip link set lo up
ip link add near type veth; ip address add 10.0.0.1/24 dev near; ip link set near up
slurmctld -D >/dev/null 2>&1 &
for node in 2 3; do slurmd -D -N 127.0.0.$node >/dev/null 2>&1 & done
for try in $(seq 300); do [ "$(sinfo -ht idle -o %D 2>/dev/null)" = 2 ] && break; sleep 0.1; done
srun --nodes=2 "$@"
"""


def under_slurm(folder, *arguments):
    need_private_networks()
    if not shutil.which("slurmctld") or not shutil.which("slurmd") or os.getuid() != 0:
        pytest.skip("needs Slurm's daemons, and root")
    configuration = folder / "slurm.conf"
    configuration.write_text(SLURM_CONFIGURATION.format(folder=folder, host=socket.gethostname()))
    private = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    environment = os.environ | OVER_TCP | {"SLURM_CONF": str(configuration), "FI_TCP_IFACE": "lo"}
    return run(*private, "sh", "-c", SLURM_CLUSTER, "sh", *arguments, env=environment)


@needs_mpi
def test_under_slurm(tmp_path):
    job = under_slurm(tmp_path, "--mpi=pmi2", "--ntasks=4", *RUN, PROGRAMS, "mpi", "cpu", *CHECKS)
    assert_passed(job, 4, CHECKS)


def test_a_cpu_group_under_slurm_without_mpi_is_refused(tmp_path):
    job = under_slurm(tmp_path, "--mpi=none", sys.executable, PROGRAMS, "mpi", "cpu", "training")
    assert "srun --mpi=pmi2" in job.stderr
