"""Makes the launchers ask for every kernel that the GPU has. It checks no values."""

import contextlib

import novatorch
import novatorch.nn.functional as F
from novatorch import quant
from novatorch.cuda import matmul
from novatorch.nn.utils import clip_grad_norm_
from novatorch.optim import AdamW
from novatorch.quant import float8_linear

HALF = novatorch.bfloat16 if novatorch.cuda.is_bf16_supported() else novatorch.float16


def empty(*shape, dtype=novatorch.float32):
    return novatorch.empty(shape, dtype=dtype, requires_grad=dtype.is_floating_point)


def differentiate(y):
    y.backward(novatorch.empty_like(y))


def elementwise():
    x = empty(64, 256, dtype=HALF)
    differentiate(F.dropout(F.gelu(x + empty(256, dtype=HALF))))
    novatorch.JITCompiler.instance().execute("erfinv(x) ** y", {"x": x.t(), "y": empty(256, 64)})
    novatorch.arange(8)
    novatorch.randn(8)
    weight = empty(64)
    weight.grad = novatorch.empty(64)
    clip_grad_norm_([weight], 1.0)
    AdamW([weight]).step()


def indexing():
    table, indices = empty(64, 32), empty(16, dtype=novatorch.int64)
    differentiate(F.embedding(indices, table))
    F.embedding_bag(indices.view(2, 8), table)
    novatorch.binomial(table, table)
    differentiate(table[indices])
    differentiate(table.to(HALF)[indices])
    differentiate(table[0].scatter_reduce(0, indices, table[1], "amax"))
    differentiate(novatorch.cdist(table, table, 3))
    F.binary_cross_entropy(table, table)
    novatorch.use_deterministic_algorithms(True)
    differentiate(table[indices])
    novatorch.use_deterministic_algorithms(False)


def rows():
    long = empty(1 << 20).detach()
    long.sum(), long.view(-1, 64).argmax(0), long.cumsum(0), long.sort()
    long.norm(), long.to(HALF).topk(5), novatorch.searchsorted(long, long)
    differentiate(empty(1 << 20).logcumsumexp(0))
    novatorch.fft.rfft(long[:16])
    long.histc(10, 0, 1)
    with contextlib.suppress(RuntimeError):  # where launches do nothing, nothing is counted
        long.nonzero()
    differentiate(F.ctc_loss(empty(9, 1, 4), empty(2, dtype=novatorch.int64), [9], [2]))
    x = empty(64, 768, dtype=HALF)
    differentiate(x.softmax(-1))
    novatorch.compile(lambda y: y.square().mean(-1))(long.view(-1, 8))
    differentiate(F.cross_entropy(x, empty(64, dtype=novatorch.int64)))
    for width in 768, 1 << 16:
        differentiate(F.layer_norm(empty(64, width), (width,), empty(width), empty(width)))


def compiled():
    x, weight = empty(2048, 64, dtype=HALF), empty(2049, 64, dtype=HALF)
    targets = empty(2048, dtype=novatorch.int64)

    def loss(logits):
        return F.cross_entropy(logits, targets)

    novatorch.compile(lambda: loss(F.linear(x * x.square().mean(-1, True), weight)))().backward()
    novatorch.compile(loss)(x).backward()
    up, bias = empty(2048, 64, dtype=HALF), empty(2048, dtype=HALF)
    differentiate(novatorch.compile(lambda: F.gelu(F.linear(x, up, bias)))())
    pixels, filters = empty(64, 16, 16, 128, dtype=HALF), empty(128, 3, 3, 128, dtype=HALF)
    novatorch.compiler.reset()
    residual = novatorch.compile(lambda x, w: F.silu(F.conv2d(x, w, padding=1) + x))
    residual(pixels.movedim(3, 1), filters.movedim(3, 1)).sum().item()


def matmuls():
    for name in matmul.kernels():
        with matmul.force_kernel(name):
            empty(1 if "skinny" in name else 512, 512, dtype=HALF) @ empty(512, 512, dtype=HALF)
    differentiate(empty(4096, 4097, dtype=HALF) @ empty(4097, 4099, dtype=HALF))
    empty(64, 1 << 15) @ empty(1 << 15, 64)
    for size in 64, 2048:
        empty(size, size, dtype=novatorch.float64) @ empty(size, size, dtype=novatorch.float64)
    a, b, ends = (
        empty(512, 256, dtype=HALF),
        empty(2, 256, 256, dtype=HALF),
        empty(2, dtype=novatorch.int32),
    )
    differentiate(F.grouped_mm(a, b, offs=ends))


def factorisations():
    novatorch.linalg.qr(novatorch.empty(2, 20, 20))


def recurrent_layers():
    novatorch.nn.GRU(8, 8)(empty(3, 2, 8))


def quantized_matmuls():
    codes = empty(256, 200, dtype=novatorch.int8)
    novatorch._int_mm(codes.t(), codes)
    differentiate(float8_linear(empty(256, 256, dtype=HALF), empty(256, 256)))


def packed_weights():
    for dtype, format in (HALF, "int4"), (novatorch.float16, "fp6"), (novatorch.float32, "int8"):
        weight = quant.pack(empty(64, 256, dtype=dtype), format)
        quant.linear(empty(1, 256, dtype=dtype), weight)
    quant.unpack(weight)
    quant.linear(empty(100, 8192, dtype=HALF), quant.pack(empty(64, 8192, dtype=HALF), "int4"))


def attention():
    q = empty(1, 2, 256, 64, dtype=HALF)
    differentiate(F.scaled_dot_product_attention(q, q, q, is_causal=True))
    q, mask = empty(1, 2, 100, 32), empty(100, 100, dtype=novatorch.bool)
    differentiate(F.scaled_dot_product_attention(q, q, q, attn_mask=mask, dropout_p=0.1))
    if novatorch.cuda.get_device_capability() == (9, 0):
        q = empty(1, 1, 2048, 128, dtype=HALF)
        differentiate(F.scaled_dot_product_attention(q, q, q))
        q, bias = empty(1, 1, 128, 256, dtype=HALF), empty(128, 128, dtype=HALF)
        differentiate(F.scaled_dot_product_attention(q, q, q, bias))


def convolutions():
    x = empty(4, 64, 16, 16, dtype=HALF)
    differentiate(F.conv2d(x, empty(64, 64, 3, 3, dtype=HALF), padding=1))
    differentiate(F.conv2d(x, empty(64, 1, 3, 3, dtype=HALF), groups=64))
    F.conv2d(x, empty(64, 1, 3, 3, dtype=HALF), groups=64, dilation=2)
    differentiate(F.conv2d(empty(4, 3, 16, 16, dtype=HALF), empty(64, 3, 3, 3, dtype=HALF)))
    differentiate(F.conv2d(empty(4, 3, 16, 16), empty(8, 3, 3, 3)))
    F.conv2d(empty(1, 2, 8, 8).double(), empty(3, 2, 3, 3).double())


def images():
    x, gain = empty(4, 16, 16, 16, dtype=HALF), empty(16)
    differentiate(F.batch_norm(x, None, None, gain, gain, training=True))
    differentiate(F.max_pool2d(x, 2))
    F.avg_pool2d(x, 2)
    F.box_blur(x, 1)
    differentiate(F.grid_sample(x, empty(4, 8, 8, 2)))
    differentiate(F.unfold(x, 3))
    x.softmax(1)
    differentiate(F.interpolate(x, scale_factor=1.5, mode="bilinear"))


def boxes():
    with contextlib.suppress(IndexError):  # where launches do nothing, no box is counted
        novatorch._C.nms(empty(300, 4), empty(300), None, 0.5)
    x, rois = empty(1, 8, 16, 16), novatorch.zeros(3, 5)
    differentiate(novatorch._C.roi_align(x, rois, 2, 2, 1.0, 2, False))
    novatorch._C.roi_pool(x, rois, 2, 2, 1.0)


def decoding():
    design = {"norm": "rms", "feed_forward": "swiglu", "num_experts": 2, "experts_per_token": 1}
    config = novatorch.GPTConfig(64, 16, 64, 1, 2, 64, dense_layers=[0], **design)
    model = novatorch.llm.LanguageModel(config).to(HALF)
    dense = novatorch.llm.LanguageModel(novatorch.GPTConfig(64, 16, 64, 1, 1)).to(HALF)
    many = [[n] * 14 for n in range(10)]
    for used, prompts in (
        (model, [[1]]),
        (model, [[1, 2]] * 4),
        (quant.quantize(dense, "fp8"), many),
    ):
        try:
            used.generate_ids(prompts, 2, top_k=2, logprobs=0)
        except RuntimeError as error:  # where launches do nothing, no token is drawn
            assert "NaN" in str(error)


novatorch.set_default_device("cuda")
for family in (
    elementwise,
    indexing,
    rows,
    compiled,
    matmuls,
    factorisations,
    recurrent_layers,
    quantized_matmuls,
    packed_weights,
    attention,
    convolutions,
    images,
    boxes,
    decoding,
):
    family()
novatorch.cuda.synchronize()
print(novatorch.get_recommended_arch())
