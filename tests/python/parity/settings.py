from parity import Case


def printing(fw):
    x, texts = fw.linspace(0, 5, 12), []
    for options in (
        {"precision": 1},
        {"threshold": 4, "edgeitems": 1},
        {"linewidth": 30},
        {"sci_mode": True},
    ):
        fw.set_printoptions(**options)
        texts.append(repr(x))
        fw.set_printoptions(profile="default")
    return texts


def defaults(fw):
    fw.set_default_device("meta")
    chosen = fw.get_default_device(), fw.ones(1).device, fw.ones(1, device="cpu").is_cuda
    fw.set_default_device(None)
    return chosen, fw.get_default_device(), fw.get_default_dtype()


def threads(fw):
    before = fw.get_num_threads()
    fw.set_num_threads(1)
    during = fw.get_num_threads()
    fw.set_num_threads(before)
    return during


def attention_kernels(fw):
    with fw.backends.cuda.sdp_kernel(enable_flash=False):
        inside = fw.backends.cuda.flash_sdp_enabled(), fw.backends.cuda.math_sdp_enabled()
    return inside, fw.backends.cuda.flash_sdp_enabled()


def plain_python(fw):
    try:
        fw._assert(fw.ones(()) < 0, "negative")
    except AssertionError as error:
        return str(error), fw.jit.is_scripting(), fw.compiler.is_compiling(), fw.jit.Final


def tensor_assertion(fw):
    fw._assert_async(fw.ones(()) > 0)
    try:
        fw._assert_async(fw.ones(()) < 0, "negative")
    except RuntimeError as error:
        return str(error)


def plain_tensors(fw):
    x = fw.ones(2)
    return (
        fw._C._log_api_usage_once("test"),
        tuple(fw.autograd.forward_ad.unpack_dual(x)),
        fw._C._functorch.is_functorch_wrapped_tensor(x),
        isinstance(fw.jit.ScriptModule(), fw.nn.Module),
        isinstance(fw.nn.ReLU(), fw.jit.ScriptModule),
    )


def history(fw, x):
    y = x.t().contiguous(memory_format=fw.contiguous_format).exp()
    return x.grad_fn, y.grad_fn.name(), y.stride()


CASES = {
    **{
        call.__name__: Case(call)
        for call in (
            printing,
            defaults,
            threads,
            attention_kernels,
            plain_python,
            tensor_assertion,
            plain_tensors,
        )
    },
    "history": Case(history, (2, 3), skip="int64 empty"),
}
