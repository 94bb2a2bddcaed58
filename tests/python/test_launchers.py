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
from novatorch.cli._pmi import PmiServer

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


def test_nccl_under_spawn(gpu):
    job = run(sys.executable, PROGRAMS, "--spawn", free_port(), "nccl", gpu, "training")
    assert_passed(job, 2, ["training"])


def test_a_cpu_group_under_spawn_is_refused():
    job = run(sys.executable, PROGRAMS, "--spawn", free_port(), "gloo", "cpu", "training")
    assert "no MPI launcher started it" in job.stderr
    assert "passed" not in job.stdout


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


@needs_mpi
def test_across_two_machines():
    need_private_networks()
    job = [*RUN, "--nproc=2", "--nnodes=2", "--master-addr=10.0.0.1"]
    nodes = {
        f"node{n}": shlex.join([*job, f"--node-rank={n}", PROGRAMS, "mpi", "cpu", *CHECKS])
        for n in range(2)
    }
    environment = os.environ | OVER_TCP
    assert_passed(
        run("unshare", "-rn", "sh", "-c", TWO_MACHINES.format(**nodes), env=environment),
        4,
        CHECKS,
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
