"""Sharded training and its checkpoints. What the ranks run is in sharded_programs.py."""

import json
import os
from pathlib import Path

import pytest

import novatorch
import novatorch.distributed.checkpoint as dcp
from jobs import RUN, assert_passed, needs_mpi, run
from novatorch.distributed.checkpoint import format_utils
from novatorch.testing import assert_close

PROGRAMS = str(Path(__file__).with_name("sharded_programs.py"))
ON_A_GRID = ["meshes", "dtensors", "accumulation", "meta_start", "resume"]
ALL = [
    *ON_A_GRID,
    "training",
    "evaluation",
    "mixed_precision",
    "recomputation",
    "compiled",
    "memory_share",
    "mistakes",
]


def run_job(ranks, backend, device, folder, programs, **variables):
    command = *RUN, f"--nproc={ranks}", PROGRAMS, backend, device, folder, *programs
    assert_passed(run(*command, env=os.environ | variables), ranks, programs)


@needs_mpi
def test_sharded_ranks_train_and_resume_as_one_process_would(tmp_path):
    """Each job resumes from the one before it."""
    run_job(3, "gloo", "cpu", tmp_path, ALL)
    run_job(4, "gloo", "cpu", tmp_path, ON_A_GRID)
    run_job(2, "gloo", "cpu", tmp_path, ["resume", "compiled"], NOVATORCH_FORCE_FUSION="1")
    dcp.load(state := {"steps": 0}, checkpoint_id=tmp_path)
    assert state == {"steps": 6}


def test_over_nccl(gpu, tmp_path):
    run_job(2, "nccl", gpu, tmp_path, ALL)


def state_of(seed):
    novatorch.manual_seed(seed)
    return {
        "weights": [novatorch.randn(3, 2).bfloat16().t(), novatorch.randn(()), novatorch.ones(0)],
        "settings": {"seed": seed, "betas": (0.9, seed), "names": [str(seed)], "none": {}},
    }


def assert_holds(folder, seed):
    dcp.load(state := state_of(99), checkpoint_id=folder)
    assert_close(state["weights"], state_of(seed)["weights"])
    assert state["settings"] == state_of(seed)["settings"]


@pytest.mark.posix("fork")
def test_a_kill_at_any_moment_leaves_a_whole_checkpoint(tmp_path):
    """A child dies at its first call of the system's files, the next at its second, and so on."""
    dcp.save(state_of(0), checkpoint_id=tmp_path)
    program = """if True:
        import itertools, os, sys
        import novatorch.distributed.checkpoint as dcp
        from test_sharding import assert_holds, state_of

        def die_at(count):
            calls = itertools.count()

            def hook(event, _):
                if event.startswith(("os.", "open")) and next(calls) == count:
                    os._exit(9)

            sys.addaudithook(hook)

        for moment in itertools.count():
            dcp.save(state_of(0), checkpoint_id=sys.argv[1])
            if not os.fork():
                die_at(moment)
                dcp.save(state_of(1), checkpoint_id=sys.argv[1])
                os._exit(0)
            has_finished = os.wait()[1] == 0
            dcp.load(state := {"settings": {"seed": None}}, checkpoint_id=sys.argv[1])
            assert_holds(sys.argv[1], state["settings"]["seed"])
            print(state["settings"]["seed"], end="", flush=True)
            if has_finished:
                break
    """
    job = run(RUN[0], "-c", program, tmp_path, cwd=Path(__file__).parent)
    assert job.returncode == 0, job.stderr
    assert job.stdout.startswith("0000") and job.stdout.lstrip("0").startswith("11")
    assert len(list(tmp_path.glob("shards-*"))) == 1


def test_a_checkpoint_becomes_one_file_and_back(tmp_path):
    dcp.async_save(state_of(1), checkpoint_id=tmp_path / "first")
    format_utils.dcp_to_torch_save(tmp_path / "first", tmp_path / "file.pt")
    format_utils.torch_save_to_dcp(tmp_path / "file.pt", tmp_path / "second")
    assert_holds(tmp_path / "second", 1)


def test_a_save_that_fails_in_the_background_says_so(tmp_path, monkeypatch, capsys):
    def full_disk(tensors, file):
        raise OSError("no space left")

    dcp.save(state_of(0), checkpoint_id=tmp_path)
    monkeypatch.setattr(novatorch.safetensors, "save_file", full_disk)
    assert isinstance(dcp.async_save(state_of(1), checkpoint_id=tmp_path).exception(), OSError)
    assert "no space left" in capsys.readouterr().err
    assert_holds(tmp_path, 0)


def test_a_new_optimizer_gets_all_its_state(tmp_path):
    model = novatorch.nn.Linear(2, 2)
    old, new = (novatorch.optim.Adam(model.parameters(), lr) for lr in (0.1, 0.5))
    model.weight.sum().backward()
    old.step()
    dcp.save({"optimizer": old}, checkpoint_id=tmp_path)
    dcp.load({"optimizer": new}, checkpoint_id=tmp_path)
    assert_close(new.state[model.weight], old.state[model.weight])
    assert (new.param_groups[0]["lr"], new.state[model.bias]["step"], len(old.state)) == (0.1, 0, 1)


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    dcp.save({"a": novatorch.ones(2), "b": novatorch.ones(2)}, checkpoint_id=tmp_path)
    state = {"a": novatorch.zeros(2), "b": novatorch.zeros(3), "c": 0}
    with pytest.raises(dcp.CheckpointException, match=r"b is \[3\], but \[2\].*c is missing"):
        dcp.load(state, checkpoint_id=tmp_path)
    assert not state.pop("b").any() and not state["a"].any()
    dcp.load(state, checkpoint_id=tmp_path, planner=dcp.DefaultLoadPlanner(allow_partial_load=True))
    assert state["a"].all()

    index = json.loads((tmp_path / "index.json").read_text())
    index["values"]["a"]["chunks"] = []
    for change, message in [
        ({}, "parts missing"),
        ({"version": 2}, "upgrade"),
        ({"shards": ".."}, "damaged"),
    ]:
        (tmp_path / "index.json").write_text(json.dumps(index | change))
        with pytest.raises(dcp.CheckpointException, match=message):
            dcp.load({"a": state["a"]}, checkpoint_id=tmp_path)


@needs_mpi
def test_the_example_goes_on_with_other_ranks(tmp_path):
    def last_loss(ranks, folder, steps):
        sizes = "--width=16", "--layers=1", "--context=8", f"--steps={steps}"
        job = run(
            *RUN, f"--nproc={ranks}", example, __file__, tmp_path / folder, *sizes, env=on_cpus
        )
        assert job.returncode == 0, job.stderr
        return float(job.stdout.split()[-1])

    example = Path(__file__).parents[2] / "examples/sharded_lm.py"
    on_cpus = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    early = last_loss(2, "resumed", 3)
    assert early > last_loss(1, "resumed", 12) == pytest.approx(last_loss(1, "alone", 12), abs=2e-4)
