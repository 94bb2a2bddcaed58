import pickle
from types import SimpleNamespace

import pytest

import novatorch
from novatorch.optim import lr_scheduler

SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi-step": lambda s, o: s.MultiStepLR(o, [2, 7, 7], 0.5),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o, 0.25, 4),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 9),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 2.0),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 8, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda t: t / 10, lambda t: 0.9**t]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda t: 1 - 1 / (t + 2)),
    "one-cycle": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], epochs=4, steps_per_epoch=5),
    "one-cycle-three-phases": lambda s, o: s.OneCycleLR(
        o, 1.0, 20, anneal_strategy="linear", three_phase=True
    ),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.1, 1.0, 2, 3, mode="triangular2"),
    "cyclic-exponential": lambda s, o: s.CyclicLR(o, 0.1, 1.0, 3, mode="exp_range", gamma=0.9),
    "sequential": lambda s, o: s.SequentialLR(
        o,
        [s.LinearLR(o, 0.1, total_iters=4), s.ConstantLR(o, 0.5, 3), s.CosineAnnealingLR(o, 12)],
        [4, 9],
    ),
    "sequential-then-averaging": lambda s, o: s.SequentialLR(
        o, [s.MultiplicativeLR(o, lambda t: 0.9), s.SWALR(o, 0.05, 4)], [3]
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 3), s.ExponentialLR(o, 0.9)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(
        o, factor=0.5, patience=1, cooldown=2, min_lr=[0, 0.2]
    ),
    "plateau-max": lambda s, o: s.ReduceLROnPlateau(
        o, "max", patience=2, threshold=3, threshold_mode="abs"
    ),
}


def optimizer_for(fw):
    groups = [{"params": [fw.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.5)]
    return fw.optim.SGD(groups, momentum=0.9)


def make(fw, name, optimizer):
    schedules = SimpleNamespace(**vars(fw.optim.lr_scheduler), SWALR=fw.optim.swa_utils.SWALR)
    return SCHEDULES[name](schedules, optimizer)


def rates(fw, name, resume_at=None):
    optimizer, seen = optimizer_for(fw), []
    scheduler = make(fw, name, optimizer)
    for step in range(19):
        if step == resume_at:
            saved = pickle.loads(pickle.dumps((optimizer.state_dict(), scheduler.state_dict())))
            optimizer = optimizer_for(fw)
            scheduler = make(fw, name, optimizer)
            optimizer.load_state_dict(saved[0])
            scheduler.load_state_dict(saved[1])
        seen += [group[key] for group in optimizer.param_groups for key in ("lr", "momentum")]
        optimizer.step()
        scheduler.step(*[abs(step - 3)] * name.startswith("plateau"))
        seen += scheduler.get_last_lr()
    return seen


@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_match_pytorch_and_survive_resuming(name, torch):
    want = pytest.approx(rates(torch, name), rel=1e-9, abs=1e-12)
    assert rates(novatorch, name) == want
    assert rates(novatorch, name, resume_at=6) == want


def first_rates(scheduler, count):
    seen = []
    for _ in range(count):
        seen += [group["lr"] for group in scheduler.optimizer.param_groups]
        scheduler.step()
    return seen


def alone(name, count):
    return first_rates(make(novatorch, name, optimizer_for(novatorch)), count)


WITHOUT_METRIC = [name for name in SCHEDULES if "plateau" not in name]


@pytest.mark.parametrize("second", ["linear", "one-cycle-three-phases", "cyclic"])
@pytest.mark.parametrize("name", WITHOUT_METRIC)
def test_a_schedule_is_unchanged_by_coming_first_in_a_sequence(name, second):
    optimizer = optimizer_for(novatorch)
    parts = [make(novatorch, part, optimizer) for part in (name, second)]
    sequence = lr_scheduler.SequentialLR(optimizer, parts, [12])
    assert first_rates(sequence, 12) == pytest.approx(alone(name, 12))


@pytest.mark.parametrize(
    "name", [name for name in WITHOUT_METRIC if "averag" not in name and name != "multiplicative"]
)
def test_a_schedule_starts_from_its_beginning_at_a_milestone(name):
    optimizer = optimizer_for(novatorch)
    parts = [make(novatorch, part, optimizer) for part in ("linear", name)]
    sequence = lr_scheduler.SequentialLR(optimizer, parts, [3])
    assert first_rates(sequence, 15)[6:] == pytest.approx(alone(name, 12))


@pytest.mark.parametrize("name", ["cyclic", "one-cycle"])
def test_a_schedule_with_rates_of_its_own_ignores_an_earlier_one(name):
    optimizer = optimizer_for(novatorch)
    make(novatorch, "linear", optimizer)
    assert first_rates(make(novatorch, name, optimizer), 9) == pytest.approx(alone(name, 9))


@pytest.mark.parametrize("name", ["chained", "sequential"])
def test_combined_schedules_jump_to_an_epoch(name):
    scheduler = make(novatorch, name, optimizer_for(novatorch))
    for epoch in 11, 2:
        scheduler.step(epoch)
        assert scheduler.get_last_lr() == pytest.approx(alone(name, epoch + 1)[-2:])


def test_a_schedule_that_needs_a_metric_cannot_be_combined():
    optimizer = optimizer_for(novatorch)
    parts = [make(novatorch, part, optimizer) for part in ("linear", "plateau")]
    with pytest.raises(ValueError, match="ReduceLROnPlateau"):
        lr_scheduler.SequentialLR(optimizer, parts, [3])


def test_a_program_can_subclass_the_scheduler():
    class Halving(novatorch.optim.lr_scheduler._LRScheduler):
        def get_lr(self):
            return [lr / 2**self.last_epoch for lr in self.base_lrs]

    scheduler = Halving(optimizer_for(novatorch))
    scheduler.step()
    assert scheduler.get_last_lr() == [0.05, 0.25]


def test_linear_warmup_cosine_decay():
    scheduler = novatorch.optim.LinearWarmupCosineDecay(optimizer_for(novatorch), 2, 6, min_lr=0.02)
    seen = []
    for _ in range(8):
        seen.append(scheduler.get_last_lr())
        scheduler.step()
    assert isinstance(seen[0], float)
    assert [seen[step] for step in (0, 1, 2, 4, 6, 7)] == pytest.approx(
        [0, 0.05, 0.1, 0.06, 0.02, 0.02]
    )
    assert seen[2][1] == 0.5
