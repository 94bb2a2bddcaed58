"""Training in less memory: AdamW's state, what checkpointing keeps, and the loss in chunks."""

import copy
import functools
import math
import weakref

import pytest

import novatorch as nt
from novatorch import nn, optim
from novatorch.testing import assert_close
from novatorch.utils import checkpoint as checkpointing
from novatorch.utils.checkpoint import checkpoint
from plans import forced, ops  # noqa: F401


def descend(parameter, gradient_at, steps, **options):
    optimizer = optim.AdamW([parameter], **options)
    for step in range(steps):
        parameter.grad = gradient_at(step).to(parameter)
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("scale", [1e-9, 1, 1e3])
def test_8_bit_moments_follow_the_usual_ones(scale, device):
    nt.manual_seed(0)
    sizes = scale * nt.logspace(-2, 2, 512)
    gradients = ((nt.randn(300, 512) + 0.3) * sizes * nt.linspace(1, 0.2, 300)[:, None]).to(device)
    gradients[:, 0] = 0
    usual, lean = (nt.zeros(512, device=device, requires_grad=True) for _ in range(2))
    settings = {"lr": 0.01, "eps": 1e-20, "betas": (0.9, 0.99)}
    descend(usual, gradients.__getitem__, 300, **settings)
    state = descend(lean, gradients.__getitem__, 300, **settings, state_bits=8).state[lean]
    assert sum(x.nbytes for key, x in state.items() if key != "step") == 2 * 512
    assert (lean - usual).norm() < 0.15 * usual.norm()
    assert abs(lean.mean() / usual.mean() - 1) < 0.03 and lean[0] == 0


@pytest.mark.parametrize("state_bits", [None, 8])
def test_stochastic_rounding_keeps_small_updates_and_resumes_exactly(state_bits, device):
    start = nt.linspace(-4, 4, 2048, device=device).bfloat16()
    settings = {"lr": 1e-4, "weight_decay": 0, "state_bits": state_bits}
    nt.manual_seed(0)
    gradient_at = (1 + 0.1 * nt.randn(400, 2048)).__getitem__
    nearest, rounded = (nn.Parameter(start.clone()) for _ in range(2))
    descend(nearest, gradient_at, 400, **settings)
    first = descend(rounded, gradient_at, 400, **settings, stochastic_rounding=True)
    assert (start - nearest).float().mean() < 0.001
    assert (start - rounded).float().mean().item() == pytest.approx(400 * 1e-4, rel=0.05)

    twin = copy.deepcopy(rounded)
    twin.grad = rounded.grad
    second = optim.AdamW([twin])
    second.load_state_dict(first.state_dict())
    for optimizer in first, second:
        optimizer.step()
    assert twin.equal(rounded)


def test_lean_settings_that_cannot_hold_are_refused():
    parameters = [nt.zeros(1, requires_grad=True)]
    with pytest.raises(ValueError, match="pass 8 or None"):
        optim.AdamW(parameters, state_bits=4)
    with pytest.raises(NotImplementedError, match="amsgrad"):
        optim.AdamW(parameters, amsgrad=True, state_bits=8)


def blocks(device, count=8, width=64):
    nt.manual_seed(0)
    layers = [
        (nn.Linear(width, 4 * width), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * width, width))
        for _ in range(count)
    ]
    return nn.ModuleList(nn.Sequential(*each) for each in layers).to(device)


def gradients_and_peak(model, run_block, wrap=lambda step: step, rows=256):
    def step(x):
        for block in model:
            x = x + run_block(block, x)
        return x.square().mean()

    device = next(model.parameters()).device
    model.zero_grad()
    nt.manual_seed(1)
    with nt.context_session(context := nt.create_context("step", device=device)):
        wrap(step)(nt.randn(rows, 64, device=device)).backward()
    return [p.grad for p in model.parameters()], context.stats()["peak_bytes"]


def test_checkpointing_saves_memory_under_compile(device):
    model = blocks(device)
    wanted, plain = gradients_and_peak(model, lambda block, x: block(x), nt.compile, 1024)
    gradients, peak = gradients_and_peak(model, checkpoint, nt.compile, 1024)
    assert_close(gradients, wanted, rtol=1e-3, atol=1e-5)
    assert peak < 0.5 * plain


@pytest.mark.parametrize("wrap", [lambda step: step, nt.compile], ids=["eager", "compiled"])
def test_hooks_around_a_checkpoint_get_its_inputs(wrap, device):
    model, inputs = blocks(device, 4), []

    def offloaded(block, x):
        assert not any(earlier() for earlier in inputs[1:-1])
        inputs.append(weakref.ref(x))
        with nt.autograd.graph.save_on_cpu(pin_memory=True, device_type=device):
            return checkpoint(lambda a, b: checkpoint(block, a) * (a is b), x, x)

    wanted, plain = gradients_and_peak(model, checkpoint, wrap, 1024)
    gradients, peak = gradients_and_peak(model, offloaded, wrap, 1024)
    assert_close(gradients, wanted, rtol=1e-3, atol=1e-5)
    assert peak < plain or device == "cpu"


@pytest.mark.parametrize("wrap", [lambda step: step, nt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("choice", ["list", "MUST_SAVE", "MUST_CPU_OFFLOAD"])
def test_selective_checkpointing_does_not_repeat_what_it_keeps(choice, wrap, device):
    aten, policies = nt.ops.aten, checkpointing.CheckpointPolicy
    kept = [aten.addmm.default, aten._scaled_dot_product_efficient_attention.default]

    def policy(context, op, *arguments):
        return policies[choice] if op in kept else policies.PREFER_RECOMPUTE

    def attending(block, x):
        heads = block(x).view(1, 2, -1, 64)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).reshape(x.shape)

    make = checkpointing.create_selective_checkpoint_contexts
    contexts = functools.partial(make, kept if choice == "list" else policy)
    model, results = blocks(device, 2), []
    for run_block in attending, functools.partial(checkpoint, attending, context_fn=contexts):
        with nt.utils.flop_counter.FlopCounterMode(display=False) as counter:
            gradients, _ = gradients_and_peak(model, run_block, wrap, rows=32)
        results.append((gradients, counter.get_total_flops()))
    assert_close(*results, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("trained", ["x weight", "x", "weight", ""])
def test_the_loss_is_computed_in_chunks_when_memory_is_short(trained, device, forced):  # noqa: F811
    nt.manual_seed(0)
    rows, classes = 1100, 1001
    x = nt.randn(rows, 8, device=device, requires_grad="x" in trained)
    weight = nt.randn(classes, 8, device=device, requires_grad="weight" in trained)
    bias, targets = (
        nt.randn(classes, device=device),
        nt.randint(-1, classes, (rows,), device=device),
    )

    def loss_of():
        logits = nn.functional.linear(x, weight, bias)
        return nn.functional.cross_entropy(logits, targets, ignore_index=-1, label_smoothing=0.1)

    def results(function):
        loss, leaves = function() / 3, [each for each in (x, weight) if each.requires_grad]
        return [loss, *(nt.autograd.grad(loss, leaves) if leaves else ())]

    with nt.context_session(nt.create_context("small", rows * classes * 2, device)):
        chunked = results(nt.compile(loss_of))
    assert ops()["chunked_loss"] == 1
    assert_close(chunked, results(loss_of), rtol=1e-4, atol=1e-6)
    nt.compiler.reset()
    results(nt.compile(loss_of))
    assert "chunked_loss" not in ops()


def test_the_loss_stays_in_chunks_when_every_length_is_new(forced):  # noqa: F811
    weight = nt.zeros(1 << 15, 1)
    loss_of = nt.compile(lambda x, y: nn.functional.cross_entropy(x @ weight.T, y))
    with nt.context_session(nt.create_context("small", 100 << 20, "cpu")):
        for rows in range(1024, 1036):
            loss = loss_of(nt.ones(rows, 1), nt.zeros(rows, dtype=nt.int64))
            assert loss.item() == pytest.approx(15 * math.log(2))


def test_running_out_of_memory_names_the_holders_and_their_cures(device):
    model = nn.Linear(2048, 1024, device=device)
    optimizer = descend(model.weight, lambda _: nt.ones(1024, 2048), 1)
    with (
        nt.context_session(nt.create_context("small", 100, device)),
        pytest.raises(nt.OutOfMemoryError) as caught,
    ):
        nt.ones(1000, device=device)
    lines = str(caught.value).splitlines()[1:]
    for kind, least, cure in (
        ("weights", 8, "quantize"),
        ("gradients", 8, "adapters"),
        ("optimizer state", 16, "state_bits"),
    ):
        (line,) = [line for line in lines if f" of {kind}: " in line]
        assert cure in line and ("GiB" in line or float(line.split()[0]) >= least)
    assert optimizer.state
