/* Quantization. Integer matmuls are computed in floats that hold their sums exactly, so they give
 * the same results as elsewhere, but no gain in speed. */
#include <math.h>

#include "onnx/operator.h"
#include "ops/ops.h"

nt_tensor *nt_onnx_saturated(nt_tensor *x, nt_dtype dtype) {
    if (!nt_onnx_require(dtype != NT_DTYPE_DEFAULT && nt_dtype_size(dtype) <= 4,
                         "a narrower dtype"))
        return NULL;
    const double highest = nt_largest_finite(dtype);
    const bool is_unsigned = dtype == NT_UINT8 || dtype == NT_UINT16 || dtype == NT_UINT32;
    if (nt_dtype_size(dtype) == 4) x = nt_cast(x, NT_FLOAT64);
    return nt_cast(nt_hardtanh(x, nt_number(is_unsigned ? 0 : -highest - 1), nt_number(highest)),
                   dtype);
}

/* A scale or a zero point, as floats that broadcast to x. It is for all of x, for each position
 * along the axis, or for each block of positions. */
static nt_tensor *spread(nt_tensor *setting, const nt_tensor *x, int64_t axis, int64_t block,
                         nt_dtype dtype) {
    if (!setting) return nt_integer(0);
    setting = nt_cast(setting, dtype);
    if (nt_numel(setting) == 1) return nt_reshape(setting, NT_NO_INTS);
    if (block <= 0) return nt_ndim(setting) == 1 ? nt_onnx_along(setting, x, axis) : setting;
    return nt_narrow(nt_repeat_interleave(setting, nt_min64(block, nt_size(x, axis)), axis), axis,
                     0, nt_size(x, axis));
}

static nt_tensor *quantized(nt_tensor *scaled, nt_tensor *zero, nt_dtype dtype) {
    return nt_onnx_saturated(nt_add(nt_round(nt_cast(scaled, NT_FLOAT32)), zero), dtype);
}

static nt_tensor *quantize(nt_onnx_call *call) {
    const int64_t axis = INT("axis", 1), block = INT("block_size", 0);
    const nt_dtype dtype =
        nt_onnx_dtype_in(call->node, "output_dtype", IN(2) ? nt_dtype_of(IN(2)) : NT_UINT8);
    const nt_dtype precision = nt_onnx_dtype_in(call->node, "precision", nt_dtype_of(IN(1)));
    nt_tensor *scaled =
        nt_div(nt_cast(IN(0), precision), spread(IN(1), IN(0), axis, block, precision));
    nt_tensor *zero = spread(IN(2), IN(0), axis, block, NT_FLOAT32);
    return nt_dtype_is_float(dtype) ? nt_onnx_convert(call->node, nt_add(scaled, zero), dtype)
                                    : quantized(scaled, zero, dtype);
}

static nt_tensor *centred(nt_tensor *x, nt_tensor *zero, int64_t axis, int64_t block,
                          nt_dtype dtype) {
    return nt_sub(nt_cast(x, dtype), spread(zero, x, axis, block, dtype));
}

static nt_tensor *dequantize(nt_onnx_call *call) {
    const int64_t axis = INT("axis", 1), block = INT("block_size", 0);
    nt_tensor *y = nt_mul(centred(IN(0), IN(2), axis, block, NT_FLOAT32),
                          spread(IN(1), IN(0), axis, block, NT_FLOAT32));
    return nt_cast(y, nt_onnx_dtype_in(call->node, "output_dtype", nt_dtype_of(IN(1))));
}

static nt_tensor *quantize_dynamically(nt_onnx_call *call) {
    nt_tensor *low = nt_clamp_max(nt_amin(IN(0), NT_NO_INTS, false), nt_integer(0));
    nt_tensor *high = nt_clamp_min(nt_amax(IN(0), NT_NO_INTS, false), nt_integer(0));
    nt_tensor *scale = call->out[1] =
        nt_evaluate("high == low ? 1 : (high - low) / 255", "low high", NT_LIST(low, high));
    call->out[2] = quantized(nt_div(nt_neg(low), scale), nt_integer(0), NT_UINT8);
    return quantized(nt_div(IN(0), scale), call->out[2], NT_UINT8);
}

/* The product of the inputs `a` and `b` less their zero points, as float64. */
static nt_tensor *exact_product(const nt_onnx_call *call, int a, int a_zero, int b, int b_zero) {
    const bool is_convolution = call->node->op->variant;
    nt_tensor *left = centred(IN(a), IN(a_zero), is_convolution ? 1 : -2, 0, NT_FLOAT64);
    nt_tensor *right = centred(IN(b), IN(b_zero), is_convolution ? 0 : -1, 0, NT_FLOAT64);
    return is_convolution
               ? nt_onnx_convolve(call, left, right, IN(8) ? nt_cast(IN(8), NT_FLOAT64) : NULL)
               : nt_matmul(left, right);
}

static nt_tensor *integer_product(nt_onnx_call *call) {
    return nt_cast(nt_round(exact_product(call, 0, 2, 1, 3)), NT_INT32);
}

static nt_tensor *requantized_product(nt_onnx_call *call) {
    const bool is_convolution = call->node->op->variant;
    nt_tensor *sums = nt_cast(exact_product(call, 0, 2, 3, 5), NT_FLOAT32);
    nt_tensor *scale = nt_mul(spread(IN(1), sums, -2, 0, NT_FLOAT32),
                              spread(IN(4), sums, is_convolution ? 1 : -1, 0, NT_FLOAT32));
    return quantized(nt_mul(sums, nt_div(scale, spread(IN(6), sums, -2, 0, NT_FLOAT32))),
                     spread(IN(7), sums, -2, 0, NT_FLOAT32), nt_dtype_of(IN(7)));
}

const nt_onnx_operator nt_onnx_quantized[] = {
    OPERATOR(QuantizeLinear, quantize, "ts|s", "axis block_size output_dtype precision saturate"),
    OPERATOR(DequantizeLinear, dequantize, "ts|s", "axis block_size output_dtype"),
    OPERATOR(DynamicQuantizeLinear, quantize_dynamically, "t", "", .outputs = 3),
    OPERATOR(MatMulInteger, integer_product, "tt|ss", ""),
    OPERATOR(ConvInteger, integer_product, "tk|ss", WINDOW " group", .variant = true),
    OPERATOR(QLinearMatMul, requantized_product, "tsstssss", ""),
    OPERATOR(QLinearConv, requantized_product, "tsskssss|s", WINDOW " group", .variant = true),
    {0}};
