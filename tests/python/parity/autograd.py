import importlib

from parity import Case, integers, positive


def functions(fw):
    class Cube(fw.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale, unused):
            ctx.save_for_backward(x, None)
            ctx.scale = scale
            signs = x.sign()
            ctx.mark_non_differentiable(signs)
            return scale * x**3, "text", signs, x + 1

        @staticmethod
        def backward(ctx, gradient, text, signs, shifted):
            assert ctx.needs_input_grad == (True, False, True)
            return gradient * 3 * ctx.scale * ctx.saved_tensors[0] ** 2 + shifted, None, None

    class Exp(fw.autograd.Function):
        @staticmethod
        def forward(x):
            return x.exp_()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.mark_dirty(output)
            ctx.save_for_backward(output)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    class Reverse(fw.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    return Cube, Exp, Reverse


def custom(fw, x, y):
    cube, exp, reverse = functions(fw)
    return cube.apply(x, 2, y)[:3], exp.apply(x.clone()), reverse.apply(y)


def recomputing(fw, x, weight):
    """As adjoint solvers do, the function differentiates by the tensors that it saved."""
    seen, frozen = [], x.detach()

    class Recompute(fw.autograd.Function):
        @staticmethod
        def forward(ctx, hidden, gain, constant):
            result = (hidden * weight).tanh()
            ctx.save_for_backward(hidden, gain, constant, result)
            return result

        @staticmethod
        def backward(ctx, gradient):
            seen.extend((saved.requires_grad, saved.is_leaf) for saved in ctx.saved_tensors)
            hidden, gain, constant, _ = ctx.saved_tensors
            seen.append((gain is weight, constant is frozen))
            with fw.enable_grad():
                again = (hidden * weight).tanh()
            return *fw.autograd.grad(again, (hidden, gain), gradient), None

    x, weight = (tensor.detach().requires_grad_() for tensor in (x, weight))
    Recompute.apply(x.sin(), weight, frozen).sum().backward()
    return x.grad, weight.grad, seen


def accumulating(fw, x, y):
    seen = []
    x.register_hook(lambda gradient: gradient * 2)
    x.register_hook(lambda gradient: gradient * 100).remove()
    y.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.clone()))
    middle = x * y
    middle.retain_grad()
    middle.square().sum().backward(retain_graph=True)
    fw.autograd.backward([middle], [fw.ones_like(middle)], inputs=[y])
    return x.grad, y.grad, seen, middle.is_leaf


def modes(fw, x):
    @fw.no_grad()
    def steps():
        yield x * 2
        with fw.enable_grad():
            yield x * 3

    with fw.set_grad_enabled(False):
        frozen = x + 1
    with fw.inference_mode():
        flags = fw.is_grad_enabled(), fw.is_inference_mode_enabled()
    return list(steps()), frozen, flags, fw.no_grad(lambda: x * 4)(), fw.is_grad_enabled(), x.data


def checkpointed(fw, x, weight):
    checkpoint = importlib.import_module(f"{fw.__name__}.utils.checkpoint").checkpoint

    def inner(h):
        return (h @ weight).tanh()

    def outer(h, scale):
        return {"value": checkpoint(inner, h.sin(), use_reentrant=False) * h * scale}

    return checkpoint(outer, x, scale=2, use_reentrant=False)["value"]


def gradient_penalty(fw, x, weight):
    (slope,) = fw.autograd.grad((x @ weight).relu().sigmoid().mean(), x, create_graph=True)
    return (slope.norm(dim=1) - 1).square().mean()


def autocast(fw, x, weight):
    with fw.autocast(x.device.type, dtype=fw.bfloat16):
        state = fw.is_autocast_enabled(x.device.type), fw.get_autocast_dtype(x.device.type)
        lowered = x @ weight, fw.addmm(x, x, weight), fw.einsum("ij,jk", x, weight), x + x
        with fw.autocast(x.device.type, enabled=False):
            return state, lowered, x @ weight


def derivatives(fw, x, y):
    functional = fw.autograd.functional

    def pair(a, b):
        return a.sin() * b.sum(), b.square()

    return (
        functional.jacobian(pair, (x, y), create_graph=True)[0],
        functional.jacobian(pair, (x, y))[1],
        functional.hessian(lambda a: a.exp().sum() ** 2, y),
        functional.vjp(pair, (x, y), (x, y)),
        functional.jvp(fw.tanh, x, x.detach()),
    )


def batched_gradients(fw, x, y):
    x, y, unused = (tensor.detach().requires_grad_() for tensor in (x, y, y))
    outputs = x * y.sum(), y * y
    seeds = [fw.stack([output, -2 * output, output + 1]).detach() for output in outputs]
    return fw.autograd.grad(
        outputs, (x, y, unused), seeds, allow_unused=True, is_grads_batched=True
    )


def language_model(fw, table, weight, bias, ids):
    layers = fw.nn.functional
    hidden = layers.layer_norm(layers.embedding(ids, table, padding_idx=1), (5,), weight, bias)
    logits = layers.rms_norm(hidden.tanh(), (5,), weight, 1e-3) @ table.t()
    return layers.cross_entropy(logits, ids.flip(0), ignore_index=2, label_smoothing=0.1)


def case(call, *inputs, **options):
    return Case(call, *inputs, skip="int64", **options)


CASES = {
    "function": case(custom, (3, 4), (4,)),
    "recomputing": case(recomputing, (3, 4), (4,), gradient=False),
    "accumulating": case(accumulating, (3, 4), positive((4,))),
    "batched-gradients": case(batched_gradients, (2, 3), (4,), gradient=False),
    "modes": case(modes, (3,)),
    "checkpoint": case(checkpointed, (3, 4), (4, 4)),
    "gradient-penalty": case(gradient_penalty, (3, 4), (4, 5)),
    "autocast": Case(autocast, (3, 4), (4, 4), skip="int64 float64 bfloat16", gradient=False),
    "derivatives": case(derivatives, (2, 3), (4,)),
    "fused-ops": case(language_model, (4, 5), (5,), (5,), integers((12,), 0, 4), tolerance=2),
}
