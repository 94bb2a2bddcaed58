/* Reductions, running totals, ranking, softmax and losses. */
#include <math.h>

#include "onnx/operator.h"
#include "ops/ops.h"

typedef enum { SUM, MEAN, PRODUCT, MAX, MIN, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP } reduction;

/* The extreme of no values is the dtype's other end. */
static nt_tensor *extreme(nt_tensor *x, nt_ints axes, bool keep, bool largest) {
    if (nt_numel(x) > 0) return (largest ? nt_amax : nt_amin)(x, axes, keep);
    const nt_dtype dtype = nt_dtype_of(x);
    nt_tensor *none = nt_sum(x, axes, keep, dtype);
    if (nt_dtype_is_float(dtype))
        return nt_fill_(none, largest ? -(double)INFINITY : (double)INFINITY);
    const int64_t highest =
        dtype == NT_INT64 ? INT64_MAX : (int64_t)fmin(nt_largest_finite(dtype), 0x1p62);
    nt_fill_with_(none, nt_integer(highest));
    return largest ? nt_bitwise_not(none) : none;
}

static nt_tensor *reduced(reduction kind, nt_tensor *x, nt_ints axes, bool keep) {
    const bool is_float = nt_dtype_is_float(nt_dtype_of(x));
    switch (kind) {
    case SUM: return nt_sum(x, axes, keep, NT_DTYPE_DEFAULT);
    case MEAN: return nt_mean(is_float ? x : nt_cast(x, NT_FLOAT64), axes, keep, NT_DTYPE_DEFAULT);
    case PRODUCT: return nt_prod(x, axes, keep, NT_DTYPE_DEFAULT);
    case MAX:
    case MIN: return extreme(x, axes, keep, kind == MAX);
    case L1: return reduced(SUM, nt_abs(x), axes, keep);
    case L2: return nt_vector_norm(is_float ? x : nt_cast(x, NT_FLOAT64), 2, axes, keep);
    case SUM_SQUARE: return reduced(SUM, nt_square(x), axes, keep);
    case LOG_SUM: return nt_log(reduced(SUM, x, axes, keep));
    default: return nt_logsumexp(x, axes, keep);
    }
}

static nt_tensor *reduce(nt_onnx_call *call) {
    const reduction kind = (reduction)call->node->op->variant;
    const nt_ints axes = nt_onnx_setting(call, 1, "axes");
    nt_tensor *y = !axes.count && INT("noop_with_empty_axes", 0)
                       ? reduced(kind, nt_unsqueeze(IN(0), 0), NT_INTS(0), false)
                       : reduced(kind, IN(0), axes, INT("keepdims", 1));
    return nt_dtype_is_float(nt_dtype_of(IN(0))) ? y : nt_cast(y, nt_dtype_of(IN(0)));
}

static nt_tensor *position_of_extreme(nt_onnx_call *call) {
    const int64_t axis = INT("axis", 0);
    const bool is_last = INT("select_last_index", 0);
    nt_tensor *found = (call->node->op->variant == MAX ? nt_argmax : nt_argmin)(
        is_last ? nt_flip(IN(0), NT_INTS(axis)) : IN(0), NT_INTS(axis), INT("keepdims", 1));
    return is_last ? nt_sub(nt_integer(nt_size(IN(0), axis) - 1), found) : found;
}

static nt_tensor *top_k(nt_onnx_call *call) {
    const nt_ranked top = nt_topk(IN(0), IN(1) ? nt_item_integer(IN(1)) : INT("k", 1),
                                  INT("axis", -1), INT("largest", 1));
    call->out[1] = top.indices;
    return top.values;
}

static nt_tensor *running_total(nt_onnx_call *call) {
    const bool is_product = call->node->op->variant == PRODUCT;
    const int axis = nt_onnx_axis(IN(0), nt_item_integer(IN(1)));
    nt_tensor *x = INT("reverse", 0) ? nt_flip(IN(0), NT_INTS(axis)) : IN(0);
    if (INT("exclusive", 0) && nt_numel(x) > 0) {
        int64_t before[NT_MAX_DIMS] = {0}, after[NT_MAX_DIMS] = {0};
        before[axis] = 1, after[axis] = -1;
        x = nt_onnx_padded(x, nt_ndim(x), before, after, is_product);
    }
    x = (is_product ? nt_cumprod : nt_cumsum)(x, axis, nt_dtype_of(x));
    return INT("reverse", 0) ? nt_flip(x, NT_INTS(axis)) : x;
}

/* Before opset 13, it is over all the axes from `axis` on. */
nt_tensor *nt_onnx_softmax(const nt_onnx_node *node, nt_tensor *x,
                           nt_tensor *(*op)(nt_tensor *, int64_t)) {
    if (node->opset >= 13) return op(x, nt_onnx_int(node, "axis", -1));
    return nt_reshape(op(nt_flatten(x, nt_onnx_int(node, "axis", 1), -1), -1), nt_shape(x));
}

static nt_tensor *hardmax_along(nt_tensor *x, int64_t axis) {
    return nt_scatter_(nt_zeros_like(x), axis, nt_argmax(x, NT_INTS(axis), true), nt_integer(1));
}

/* ONNX asks that a result near 0 keeps its relative precision. So the 1 that the largest value
 * gives stays out of the sum, and log1p puts it back. */
static nt_tensor *precise_log_softmax(nt_tensor *x, int64_t axis) {
    if (nt_numel(x) == 0) return x;
    nt_tensor *wide = nt_cast(x, nt_compute_dtype(nt_dtype_of(x)));
    nt_tensor *shifted = nt_sub(wide, nt_amax(nt_detach(wide), NT_INTS(axis), true));
    nt_tensor *rest = reduced(SUM, nt_evaluate("x == 0 ? x : exp(x)", "x", NT_LIST(shifted)),
                              NT_INTS(axis), true);
    nt_tensor *ties = nt_sum(nt_eq(shifted, nt_integer(0)), NT_INTS(axis), true, nt_dtype_of(wide));
    return nt_cast(
        nt_evaluate("x - log1p(rest + (ties - 1))", "x rest ties", NT_LIST(shifted, rest, ties)),
        nt_dtype_of(x));
}

static nt_tensor *softmax(nt_onnx_call *call) {
    return nt_onnx_softmax(call->node, IN(0), nt_softmax);
}

static nt_tensor *log_softmax(nt_onnx_call *call) {
    return nt_onnx_softmax(call->node, IN(0), precise_log_softmax);
}

static nt_tensor *hardmax(nt_onnx_call *call) {
    return nt_onnx_softmax(call->node, IN(0), hardmax_along);
}

static nt_tensor *log_cumsum_exp(nt_onnx_call *call) {
    return nt_logcumsumexp(IN(0), INT("axis", 0));
}

static nt_tensor *likelihood_loss(nt_onnx_call *call) {
    return nt_nll_loss(IN(0), nt_cast(IN(1), NT_INT64), IN(2), INT("ignore_index", INT64_MIN),
                       (nt_reduction)CHOICE("reduction"));
}

static nt_tensor *cross_entropy(nt_onnx_call *call) {
    IN(0) = call->out[1] = precise_log_softmax(IN(0), 1);
    return likelihood_loss(call);
}

#define REDUCE(title, kind) \
    OPERATOR(title, reduce, "t|h", "axes keepdims noop_with_empty_axes", .variant = (kind))
#define LOSS "ignore_index reduction=mean|sum|none"

const nt_onnx_operator nt_onnx_reductions[] = {
    REDUCE(ReduceSum, SUM),
    REDUCE(ReduceMean, MEAN),
    REDUCE(ReduceProd, PRODUCT),
    REDUCE(ReduceMax, MAX),
    REDUCE(ReduceMin, MIN),
    REDUCE(ReduceL1, L1),
    REDUCE(ReduceL2, L2),
    REDUCE(ReduceSumSquare, SUM_SQUARE),
    REDUCE(ReduceLogSum, LOG_SUM),
    REDUCE(ReduceLogSumExp, LOG_SUM_EXP),
    OPERATOR(ArgMax, position_of_extreme, "t", "axis keepdims select_last_index", .variant = MAX),
    OPERATOR(ArgMin, position_of_extreme, "t", "axis keepdims select_last_index", .variant = MIN),
    OPERATOR(TopK, top_k, "t|h", "axis k largest sorted", .outputs = 2),
    OPERATOR(CumSum, running_total, "th", "exclusive reverse", .variant = SUM),
    OPERATOR(CumProd, running_total, "th", "exclusive reverse", .variant = PRODUCT),
    OPERATOR(LogCumSumExp, log_cumsum_exp, "t", "axis"),
    OPERATOR(Softmax, softmax, "t", "axis"),
    OPERATOR(LogSoftmax, log_softmax, "t", "axis"),
    OPERATOR(Hardmax, hardmax, "t", "axis"),
    OPERATOR(NegativeLogLikelihoodLoss, likelihood_loss, "tt|s", LOSS),
    OPERATOR(SoftmaxCrossEntropyLoss, cross_entropy, "tt|s", LOSS, .outputs = 2),
    {0}};
