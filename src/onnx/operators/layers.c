/* Matmuls and norms. */
#include "onnx/operator.h"

/* A GPU multiplies only floats. Float64 is exact for sums below 2^53. */
static nt_tensor *matmul(nt_onnx_call *call) {
    const nt_dtype dtype = nt_dtype_of(IN(0));
    if (nt_dtype_is_float(dtype) || call->device.type == NT_DEVICE_CPU)
        return nt_matmul(IN(0), IN(1));
    return nt_cast(nt_matmul(nt_cast(IN(0), NT_FLOAT64), nt_cast(IN(1), NT_FLOAT64)), dtype);
}

static nt_tensor *linear(nt_onnx_call *call) {
    if (nt_ndim(IN(1)) != 2 || nt_size(IN(1), 1) != nt_numel(IN(2)))
        return nt_add(matmul(call), IN(2));
    return nt_linear(IN(0), nt_transpose(IN(1), 0, 1), IN(2));
}

const nt_onnx_operator nt_onnx_linear = OPERATOR(MatMul + Add, linear, "tww", "");

static nt_tensor *gemm(nt_onnx_call *call) {
    nt_tensor *a = INT("transA", 0) && nt_ndim(IN(0)) > 1 ? nt_transpose(IN(0), -1, -2) : IN(0);
    nt_tensor *weight = INT("transB", 0) ? IN(1) : nt_transpose(IN(1), 0, 1);
    const double alpha = REAL("alpha", 1), beta = REAL("beta", 1);
    if (alpha == 1 && beta == 1) return nt_linear(a, weight, IN(2));
    nt_tensor *product = nt_linear(a, weight, NULL);
    nt_tensor *y = nt_mul(product, nt_number(alpha));
    return nt_cast(IN(2) && beta != 0 ? nt_add(y, nt_mul(IN(2), nt_number(beta))) : y,
                   nt_dtype_of(product));
}

static nt_tensor *einsum(nt_onnx_call *call) {
    const nt_onnx_attribute *equation = nt_onnx_attribute_of(call->node, "equation");
    if (!nt_onnx_require(equation && equation->text_count == 1, "an equation")) return NULL;
    return nt_cast(nt_einsum(equation->texts[0], ALL_INPUTS), nt_result_type(ALL_INPUTS));
}

static nt_tensor *determinant(nt_onnx_call *call) { return nt_det(IN(0)); }

/* All of x's axes from `first` on, in the current scope. */
static nt_ints axes_from(const nt_tensor *x, int first) {
    int64_t *axes = nt_scope_alloc(NT_MAX_DIMS, sizeof *axes);
    for (int i = first; axes && i < nt_ndim(x); i++) axes[i - first] = i;
    return (nt_ints){axes, axes ? (int)nt_max64(nt_ndim(x) - first, 0) : 0};
}

static nt_tensor *as_weight(nt_tensor *weight, nt_ints shape, const nt_tensor *x) {
    if (!weight) return NULL;
    const bool is_wide = nt_dtype_of(weight) == NT_FLOAT32 && nt_dtype_size(nt_dtype_of(x)) == 2;
    if (!is_wide) weight = nt_cast(weight, nt_dtype_of(x));
    return nt_same_ints(nt_shape(weight), shape) ? weight : nt_expand(weight, shape);
}

enum { LAYER, RMS };

static nt_tensor *layer_norm(nt_onnx_call *call) {
    const int axis = nt_onnx_axis(IN(0), INT("axis", -1));
    const nt_ints shape = {nt_shape(IN(0)).items + axis, nt_ndim(IN(0)) - axis};
    const double eps = REAL("epsilon", 1e-5);
    if (WANTS(1) || WANTS(2)) {
        nt_tensor *x = nt_cast(IN(0), NT_FLOAT32);
        call->out[1] = nt_mean(x, axes_from(x, axis), true, NT_DTYPE_DEFAULT);
        call->out[2] = nt_rsqrt(nt_add(nt_var(x, axes_from(x, axis), 0, true), nt_number(eps)));
    }
    /* The weights may also vary along the axes before. */
    const bool are_apart = nt_ndim(IN(1)) > shape.count || nt_ndim(IN(2)) > shape.count;
    nt_tensor *weight = are_apart ? NULL : as_weight(IN(1), shape, IN(0));
    nt_tensor *y = call->node->op->variant == RMS
                       ? nt_rms_norm(IN(0), shape, weight, eps)
                       : nt_layer_norm(IN(0), shape, weight,
                                       are_apart ? NULL : as_weight(IN(2), shape, IN(0)), eps);
    if (are_apart) y = IN(2) ? nt_add(nt_mul(y, IN(1)), IN(2)) : nt_mul(y, IN(1));
    return call->node->op->variant == RMS && nt_dtype_of(IN(0)) != nt_dtype_of(IN(1))
               ? nt_cast(y, nt_dtype_of(IN(1)))
               : y;
}

static nt_tensor *batch_norm(nt_onnx_call *call) {
    if (!nt_onnx_require(INT("spatial", 1), "spatial=1")) return NULL;
    const nt_ints channels = NT_SHAPE(nt_size(IN(0), 1));
    nt_tensor *weights[4];
    for (int i = 0; i < 4; i++) weights[i] = nt_contiguous(as_weight(IN(1 + i), channels, IN(0)));
    const double eps = REAL("epsilon", 1e-5);
    if (!INT("training_mode", 0))
        return nt_batch_norm(IN(0), weights[0], weights[1],
                             (nt_running_stats){.mean = weights[2], .var = weights[3]}, false, eps);
    nt_tensor *rows = nt_flatten(nt_transpose(IN(0), 0, 1), 1, -1),
              *rate = nt_number(1 - REAL("momentum", 0.9));
    call->out[1] = nt_lerp(
        IN(3), nt_cast(nt_mean(rows, NT_INTS(1), false, NT_DTYPE_DEFAULT), nt_dtype_of(IN(3))),
        rate);
    call->out[2] =
        nt_lerp(IN(4), nt_cast(nt_var(rows, NT_INTS(1), 0, false), nt_dtype_of(IN(4))), rate);
    return nt_batch_norm(IN(0), weights[0], weights[1], (nt_running_stats){0}, true, eps);
}

/* With no `num_groups` it is instance norm. Before opset 21 a group shares its weights. */
static nt_tensor *group_norm(nt_onnx_call *call) {
    const int64_t channels = nt_size(IN(0), 1), groups = INT("num_groups", channels);
    const int64_t sharing = groups > 0 && nt_numel(IN(1)) == groups ? channels / groups : 1;
    nt_tensor *weight = sharing > 1 ? nt_repeat_interleave(IN(1), sharing, 0) : IN(1);
    nt_tensor *bias = sharing > 1 ? nt_repeat_interleave(IN(2), sharing, 0) : IN(2);
    return nt_group_norm(IN(0), groups, weight, bias, REAL("epsilon", 1e-5));
}

static nt_tensor *lp_norm(nt_onnx_call *call) {
    nt_tensor *norm = nt_vector_norm(IN(0), (double)INT("p", 2), NT_INTS(INT("axis", -1)), true);
    return nt_evaluate("x / (n == 0 ? 1 : n)", "x n", NT_LIST(IN(0), norm));
}

static nt_tensor *mean_variance_norm(nt_onnx_call *call) {
    const nt_ints axes = HAS("axes") ? INTS("axes") : NT_INTS(0, 2, 3);
    nt_tensor *x = nt_cast(IN(0), nt_compute_dtype(nt_dtype_of(IN(0))));
    nt_tensor *spread = nt_add(nt_std(x, axes, 0, true), nt_number(REAL("epsilon", 1e-9)));
    return nt_cast(nt_div(nt_sub(x, nt_mean(x, axes, true, NT_DTYPE_DEFAULT)), spread),
                   nt_dtype_of(IN(0)));
}

static nt_tensor *local_response_norm(nt_onnx_call *call) {
    const int64_t size = INT("size", 0);
    if (!nt_onnx_require(size > 0 && nt_ndim(IN(0)) > 1, "a size, and channels")) return NULL;
    const int64_t before[NT_MAX_DIMS] = {0, (size - 1) / 2}, after[NT_MAX_DIMS] = {0, size / 2};
    nt_tensor *x = nt_cast(IN(0), nt_compute_dtype(nt_dtype_of(IN(0))));
    nt_tensor *squares = nt_onnx_padded(nt_square(x), nt_ndim(IN(0)), before, after, 0);
    nt_tensor *means =
        nt_mean(nt_unfold(squares, 1, size, 1), NT_INTS(-1), false, NT_DTYPE_DEFAULT);
    x = nt_evaluate("x / (bias + alpha * m) ** beta", "x m bias alpha beta",
                    NT_LIST(x, means, nt_number(REAL("bias", 1)), nt_number(REAL("alpha", 1e-4)),
                            nt_number(REAL("beta", 0.75))));
    return nt_cast(x, nt_dtype_of(IN(0)));
}

enum { AVERAGE, MAXIMUM, LP };

static nt_tensor *global_pool(nt_onnx_call *call) {
    const nt_ints axes = axes_from(IN(0), 2);
    if (!nt_onnx_require(axes.count > 0, "an axis after the channels")) return NULL;
    if (call->node->op->variant == LP)
        return nt_vector_norm(IN(0), (double)INT("p", 2), axes, true);
    return call->node->op->variant == MAXIMUM ? nt_amax(IN(0), axes, true)
                                              : nt_mean(IN(0), axes, true, NT_DTYPE_DEFAULT);
}

const nt_onnx_operator nt_onnx_layers[] = {
    OPERATOR(MatMul, matmul, "ww", ""),
    OPERATOR(Gemm, gemm, "ww|w", "alpha beta transA transB"),
    OPERATOR(Einsum, einsum, "t*", "equation"),
    OPERATOR(Det, determinant, "t", ""),
    OPERATOR(LayerNormalization, layer_norm, "tw|w", "axis epsilon stash_type", .outputs = 3,
             .variant = LAYER),
    OPERATOR(RMSNormalization, layer_norm, "tw", "axis epsilon stash_type", .variant = RMS),
    OPERATOR(BatchNormalization, batch_norm, "twwss", "epsilon momentum spatial training_mode",
             .outputs = 3),
    OPERATOR(InstanceNormalization, group_norm, "tww", "epsilon"),
    OPERATOR(GroupNormalization, group_norm, "tww", "epsilon num_groups stash_type"),
    OPERATOR(LpNormalization, lp_norm, "t", "axis p"),
    OPERATOR(MeanVarianceNormalization, mean_variance_norm, "t", "axes epsilon"),
    OPERATOR(LRN, local_response_norm, "t", "alpha beta bias size"),
    OPERATOR(GlobalAveragePool, global_pool, "t", "", .variant = AVERAGE),
    OPERATOR(GlobalMaxPool, global_pool, "t", "", .variant = MAXIMUM),
    OPERATOR(GlobalLpPool, global_pool, "t", "p", .variant = LP),
    {0}};
