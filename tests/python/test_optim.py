import copy
import importlib
import inspect
import math

import pytest

import novatorch
from novatorch import nn, optim
from twins import assert_same, normal, to_novatorch

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "betas": (0.4, 0.5), "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"weight_decay": 0.5, "eps": 0.1, "foreach": True}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {"momentum_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"betas": (0.9, 0.9), "eps": 0.01}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("ASGD", {"lambd": 0.2, "t0": 3, "weight_decay": 0.1, "maximize": True}),
    ("Rprop", {"etas": (0.4, 1.5), "step_sizes": (0.01, 0.4), "maximize": True}),
    ("Adadelta", {"rho": 0.7, "weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
]


def parameters_for(fw, device="cpu"):
    """One is transposed, one has no dimensions and one no values."""
    values = (
        normal(fw, 3, 5, device=device).t(),
        *(normal(fw, *shape, device=device) for shape in [(7,), (), (0, 2)]),
    )
    return [fw.nn.Parameter(x) for x in values]


def train(fw, optimizer, parameters, steps):
    for step in steps:
        optimizer.zero_grad()
        active = parameters[step % 3 == 0 :]  # the first falls behind the others
        sum(
            (p * normal(fw, *p.shape, seed=step + 1, device=p.device)).sum() for p in active
        ).backward()
        optimizer.step()


@pytest.mark.parametrize("name,settings", OPTIMIZERS)
def test_steps_and_state_match_pytorch(name, settings, device, torch):
    def start(fw, device):
        parameters = parameters_for(fw, device)
        groups = [{"params": parameters[:2]}, {"params": parameters[2:], "lr": 0.3}]
        return getattr(fw.optim, name)(groups, lr=0.05, **settings), parameters

    ours, theirs = start(novatorch, device), start(torch, "cpu")
    assert ours[0].defaults == theirs[0].defaults
    train(novatorch, *ours, range(8))
    train(torch, *theirs, range(8))
    assert_same(ours[1], theirs[1], 1e-5)
    saved = theirs[0].state_dict()
    for number, state in ours[0].state_dict()["state"].items():
        assert_same(sorted(state.items()), sorted(saved["state"][number].items()), 1e-5)

    ours[0].load_state_dict(to_novatorch(saved))
    train(novatorch, *ours, range(8, 10))
    train(torch, *theirs, range(8, 10))
    assert_same(ours[1], theirs[1], 1e-5)


def test_nadam_follows_a_changing_momentum(torch):
    def trained(fw):
        parameters = parameters_for(fw)
        optimizer = fw.optim.NAdam(parameters, lr=0.1)
        for step, momentum in enumerate([0.95, 0.6, 0.2, 0.9]):
            optimizer.param_groups[0]["betas"] = momentum, 0.999
            train(fw, optimizer, parameters, [step])
        return parameters

    assert_same(trained(novatorch), trained(torch), 1e-6)


@pytest.mark.parametrize("name,settings", [*OPTIMIZERS, ("LBFGS", {"max_iter": 2})])
def test_a_complex_parameter_steps_as_two_real_ones(name, settings, device):
    def trained(view):
        pairs = normal(novatorch, 5, 2, device=device)
        parameter = nn.Parameter(view(pairs))
        optimizer = getattr(optim, name)([parameter], lr=0.1, **settings)

        def closure():
            parameter.grad = view(pairs**3)
            if name != "LBFGS":  # it would take the differences of clipped gradients for curvature
                nn.utils.clip_grad_norm_(parameter, 2)
            return (pairs**4).sum()

        for _ in range(3):
            optimizer.step(closure)
            optimizer.load_state_dict(optimizer.state_dict())
        return pairs

    assert_same(trained(novatorch.view_as_complex), trained(lambda x: x), 1e-5)


@pytest.mark.parametrize("name", sorted({name for name, _ in OPTIMIZERS} | {"SparseAdam"}))
def test_float16_parameters_step_as_float32_ones_do_on_small_gradients(name, device):
    def trained(dtype):
        parameter = nn.Parameter(novatorch.zeros(2, dtype=dtype, device=device))
        optimizer = getattr(optim, name)([parameter], lr=0.125)
        for gradient in [2**-10, 0], [2**-14, 0], [0, 0]:
            parameter.grad = parameter.new_tensor(gradient)
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        return parameter.tolist()

    assert trained(novatorch.float16) == pytest.approx(trained(novatorch.float32), rel=5e-3)


@pytest.mark.parametrize(
    "name", sorted({name for name, _ in OPTIMIZERS} | {"LBFGS", "Muon", "SparseAdam"})
)
def test_signatures_are_pytorchs(name, torch):
    def describe(fw):
        parameters = inspect.signature(getattr(fw.optim, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    ours, theirs = describe(novatorch), describe(torch)
    assert ours[: len(theirs)] == theirs
    assert [p[0] for p in ours[len(theirs) :]] == (
        ["state_bits", "stochastic_rounding"] if name == "AdamW" else []
    )


def test_a_program_can_subclass_optimizer():
    class Sign(optim.optimizer.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 1.0})

        @novatorch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    self.state[p]["seen"] = self.state[p].get("seen", 0) + 1
                    p -= group["lr"] * p.grad.sign()

    a, b = nn.Parameter(novatorch.ones(1)), nn.Parameter(novatorch.ones(1))
    optimizer = Sign(p for p in [a])
    optimizer.add_param_group({"params": b, "lr": 3.0, "tag": "own"})
    (a - b).backward()
    optimizer.step()
    assert (a.item(), b.item()) == (0, 4)
    assert copy.deepcopy(optimizer).state_dict() == {
        "state": {0: {"seen": 1}, 1: {"seen": 1}},
        "param_groups": [{"params": [0], "lr": 1.0}, {"params": [1], "lr": 3.0, "tag": "own"}],
    }


def test_mistakes_are_refused():
    p = nn.Parameter(novatorch.ones(1))
    for params, settings, message in (
        ([], {}, "empty"),
        ([p * 2], {}, "non-leaf"),
        ([{"params": [p]}, {"params": [p]}], {}, "more than one"),
        ([p], {"lr": -1}, "lr"),
        ([p], {"betas": (0.9, 1.0)}, "betas"),
    ):
        with pytest.raises(ValueError, match=message):
            optim.Adam(params, **settings)
    with pytest.raises(ValueError, match="sizes"):
        optim.Adam([p]).load_state_dict(optim.Adam(parameters_for(novatorch)).state_dict())


def minimise_rosenbrock(fw, steps, start=(-0.5, 0.8), saved=None, **settings):
    point = fw.tensor(start, dtype=fw.float64, requires_grad=True)
    optimizer = fw.optim.LBFGS([point], **settings)
    if saved:
        optimizer.load_state_dict(saved)

    def closure():
        optimizer.zero_grad()
        loss = (1 - point[0]) ** 2 + 20 * (point[1] - point[0] ** 2) ** 2
        loss.backward()
        return loss

    return [optimizer.step(closure) for _ in range(steps)], point, optimizer.state_dict()


def test_lbfgs(torch):
    settings = {"lr": 0.2, "max_iter": 4, "history_size": 3}
    theirs = minimise_rosenbrock(torch, 3, **settings)
    assert_same(minimise_rosenbrock(novatorch, 3, **settings)[:2], theirs[:2])
    _, point, saved = minimise_rosenbrock(torch, 1, **settings)
    assert_same(
        minimise_rosenbrock(novatorch, 2, point.tolist(), to_novatorch(saved))[1], theirs[1]
    )
    _, point, _ = minimise_rosenbrock(novatorch, 3, line_search_fn="strong_wolfe")
    assert point.tolist() == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("limit,order", [(1.0, 2), (100.0, 2), (1.0, 1), (0.5, math.inf)])
def test_clipping(limit, order, device, torch):
    def run(fw, device):
        parameters = parameters_for(fw, device)[:3]
        sum(p.square().sum() for p in parameters[:2]).backward()
        norm = fw.nn.utils.clip_grad_norm_(iter(parameters), limit, order)
        fw.nn.utils.clip_grad_value_(parameters[0], 0.1)
        return norm, [p.grad for p in parameters], fw.nn.utils.clip_grad_norm_([], 1)

    assert_same(run(novatorch, device), run(torch, "cpu"))


@pytest.mark.parametrize("size", [1.0, 2.0**-80, 2.0**70])
def test_the_norm_of_a_gradient_that_is_mostly_zeros(size, device):
    parameter = nn.Parameter(novatorch.zeros(40_000, device=device))
    parameter.grad = novatorch.zeros_like(parameter)
    parameter.grad[100:164] = size
    assert nn.utils.clip_grad_norm_(parameter, math.inf).item() == 8 * size


def test_grad_scaler_skips_overflows_as_pytorchs_does(device, torch):
    def run(fw, device):
        p = fw.nn.Parameter(fw.ones(2, device=device))
        optimizer, history = fw.optim.SGD([p], lr=0.1), []
        scaler = fw.amp.GradScaler(device, init_scale=8, growth_interval=2)
        for step, factor in enumerate([1, math.inf, 2, 3, math.nan, 1]):
            optimizer.zero_grad()
            scaler.scale((p * factor).sum()).backward()
            if step % 2:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            history.append((p.detach().clone(), scaler.get_scale()))
        resumed = fw.amp.GradScaler(device)
        resumed.load_state_dict(scaler.state_dict())
        return history, resumed.state_dict()

    assert_same(run(novatorch, device), run(torch, "cpu"))


def test_a_scaler_that_is_off_passes_everything_through():
    p, scaler = nn.Parameter(novatorch.ones(())), novatorch.cuda.amp.GradScaler(enabled=False)
    scaler.scale(2 * p).backward()
    scaler.step(optim.SGD([p], lr=1))
    scaler.update()
    assert (p.item(), scaler.get_scale(), scaler.state_dict()) == (-1, 1, {})


@pytest.mark.parametrize("name", ["SparseAdam", "SGD", "Adagrad"])
def test_sparse_embeddings_train_as_in_pytorch(name, device, torch):
    def trained(fw, device):
        table = fw.nn.Embedding.from_pretrained(normal(fw, 6, 3, device=device), False, sparse=True)
        optimizer = getattr(fw.optim, name)(table.parameters(), lr=0.1)
        for ids in [1, 4, 1], [0, 4], [1, 2]:
            optimizer.zero_grad()
            table(fw.tensor(ids, device=device))[:-1].square().sum().backward()
            optimizer.step()
        return table.weight

    assert_same(trained(novatorch, device), trained(torch, "cpu"), 1e-5)


@pytest.mark.parametrize("settings", [{}, {"nesterov": False, "adjust_lr_fn": "match_rms_adamw"}])
def test_muon(settings, device, torch):
    def trained(fw, device):
        matrices = [
            fw.nn.Parameter(normal(fw, *shape, device=device)) for shape in [(9, 4), (3, 5)]
        ]
        train(fw, fw.optim.Muon(matrices, lr=0.1, **settings), matrices, range(4))
        return matrices

    assert_same(trained(novatorch, device), trained(torch, "cpu"), 1e-2)  # its step is bfloat16


@pytest.mark.parametrize("moving", [False, True])
def test_weight_averaging(moving, device, torch):
    def averaged(fw, device):
        swa, model = fw.optim.swa_utils, fw.nn.BatchNorm1d(3).to(device)
        optimizer = fw.optim.SGD(model.parameters(), lr=0.5)
        schedule = swa.SWALR(optimizer, 0.1, 3, "linear" if moving else "cos")
        average = swa.AveragedModel(
            model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.7) if moving else None
        )
        optimizer.register_step_post_hook(lambda *_: average.update_parameters(model))
        for step in range(5):
            train(fw, optimizer, list(model.parameters()), [step])
            schedule.step()
        swa.update_bn([[normal(fw, 4, 3, seed=seed)] for seed in (1, 2)], average, device)
        return average.state_dict()

    assert_same(averaged(novatorch, device), averaged(torch, "cpu"), 1e-5)


MOMENTS = {"beta1": 0.8, "beta2": 0.9, "eps": 1e-3}
STEPS = {  # name: (how many lists of state come before the counts of steps, the settings)
    "sgd": (None, {"momentum": 0.9, "dampening": 0.1, "nesterov": False}),
    "adam": (3, {**MOMENTS, "amsgrad": True}),
    "adamw": (3, {**MOMENTS, "amsgrad": False}),
    "adamax": (2, MOMENTS),
    "radam": (2, MOMENTS),
    "adadelta": (2, {"rho": 0.9, "eps": 1e-3}),
    "adagrad": (1, {"lr_decay": 0.1, "eps": 1e-3}),
    "rmsprop": (3, {"alpha": 0.9, "eps": 1e-3, "momentum": 0.5, "centered": True}),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_as_a_function_changes_the_callers_state(name, device, torch):
    count, settings = STEPS[name]

    def run(fw, device):
        step = getattr(importlib.import_module(f"{fw.__name__}.optim.{name}"), name)
        x = normal(fw, 3, device=device)
        lists = [[fw.zeros_like(x)] for _ in range(count or 0)]
        lists.append([fw.zeros(()) if count else None])
        for _ in range(2):
            step([x], [x.sin()], *lists, lr=0.1, weight_decay=0.1, maximize=False, **settings)
        return x, lists

    assert_same(run(novatorch, device), run(torch, "cpu"))
