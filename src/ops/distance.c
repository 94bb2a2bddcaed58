/* Distances between all pairs of rows. */
#include "dispatch/attrs/distance.h"

#include <math.h>

#include "dispatch/attrs/matmul.h"
#include "ops/ops.h"

/* PyTorch's bound: above it, distances come from a matmul, which is faster but less exact. */
enum { MOST_ROWS_BY_DIFFERENCES = 25 };
enum { A, B };

const nt_op nt_op_distance = {.name = "distance",
                              .inputs = "a b",
                              .outputs = "distances",
                              NT_ATTRS(nt_distance_attrs, order, triangle),
                              NT_KERNELS(distance)};
const nt_op nt_op_distance_backward = {.name = "distance_backward",
                                       .inputs = "a b distances gradient",
                                       .outputs = "a_gradient",
                                       NT_ATTRS(nt_distance_attrs, order, triangle),
                                       .infer = nt_infer_like_first,
                                       NT_KERNELS(distance_backward)};

typedef struct {
    nt_distance_attrs kernel;
    bool by_matmul;
} attributes;

static nt_tensor *flipped(nt_tensor *x) { return nt_transpose(x, 1, 2); }
static nt_tensor *row_sums(nt_tensor *x) { return nt_sum(x, NT_INTS(2), true, NT_DTYPE_DEFAULT); }

/* A power of two that brings the largest finite value to where its `order`th power is near 2^100.
 * Then no power overflows, and as few as can be vanish. */
static nt_tensor *scale_for(nt_tensor *a, nt_tensor *b, double order) {
    nt_tensor *largest[2];
    for (int i = A; i <= B; i++)
        largest[i] = nt_amax(nt_evaluate("isfinite(x) ? abs(x) : 0", "x", NT_LIST(i == A ? a : b)),
                             NT_NO_INTS, false);
    const double limit = nt_dtype_of(a) == NT_FLOAT64 ? 1000 : 126;
    return nt_evaluate(
        "exp2(clamp(floor(goal - log2(maximum(a, b))), -limit, limit))", "a b goal limit",
        NT_LIST(largest[A], largest[B], nt_number(100 / order - 1), nt_number(limit)));
}

static void decompose(const nt_invocation *call) {
    const attributes *attrs = call->attrs;
    const double order = attrs->kernel.order;
    nt_tensor *a = call->in.items[A], *b = call->in.items[B], *y = call->out[0];
    nt_tensor *scale = order > 1 && isfinite(order) && nt_numel(a) ? scale_for(a, b, order) : NULL;
    if (scale) a = nt_mul(a, scale), b = nt_mul(b, scale);
    if (attrs->by_matmul) { /* |a|^2 - 2 a b + |b|^2 as one matmul */
        nt_tensor *a_squares = row_sums(nt_square(a)), *b_squares = row_sums(nt_square(b));
        nt_tensor *left =
            nt_cat(NT_LIST(nt_mul(a, nt_number(-2)), a_squares, nt_ones_like(a_squares)), 2);
        nt_tensor *right = nt_cat(NT_LIST(b, nt_ones_like(b_squares), b_squares), 2);
        const nt_matmul_attrs matmul = {.tf32 = nt_dtype_of(y) == NT_FLOAT32 &&
                                                nt_flag_get(NT_FLAG_MATMUL_TF32)};
        nt_apply(
            (nt_invocation){.op = &nt_op_matmul,
                            .attrs = &matmul,
                            .in = NT_LIST(nt_contiguous(left), flipped(nt_contiguous(right)), NULL),
                            .out = &y,
                            .out_count = 1});
        nt_sqrt_(nt_relu_(y));
    } else {
        nt_apply((nt_invocation){.op = &nt_op_distance,
                                 .name = call->name,
                                 .attrs = &attrs->kernel,
                                 .in = NT_LIST(a, b),
                                 .out = &y,
                                 .out_count = 1});
    }
    nt_unwritten(scale ? nt_div_(y, scale) : y);
}

/* The values of a triangle's pairs as a symmetric [1, rows, rows]. */
static nt_tensor *as_square(nt_tensor *pairs, int64_t rows) {
    nt_tensor *ones = nt_ones(NT_SHAPE(1, rows, rows), (nt_options){NT_BOOL, nt_device_of(pairs)});
    nt_tensor *upper =
        nt_masked_scatter(nt_zeros(nt_shape(ones), nt_options_of(pairs)), nt_triu(ones, 1), pairs);
    return nt_add(upper, flipped(upper));
}

/* The gradient of a, in ops that have gradients of their own. Only for order 2 is that cheap. */
static nt_tensor *differentiable_gradient(double order, nt_tensor *a, nt_tensor *b, nt_tensor *y,
                                          nt_tensor *dy) {
    if (order == 2) {
        nt_tensor *weights =
            nt_evaluate("y == 0 ? 0 : dy / (y == 0 ? 1 : y)", "y dy", NT_LIST(y, dy));
        return nt_sub(nt_mul(a, row_sums(weights)), nt_matmul(weights, b));
    }
    const char *term = isinf(order) ? "abs(x) == y ? dy * sign(x) : 0"
                                    : "x == 0 || p == 0 ? 0 : dy * sign(x) * pow((x == 0 ? 1 : "
                                      "abs(x)) / (x == 0 ? 1 : y), p - 1)";
    const nt_tensors operands = NT_LIST(nt_sub(nt_unsqueeze(a, 2), nt_unsqueeze(b, 1)),
                                        nt_unsqueeze(y, 3), nt_unsqueeze(dy, 3), nt_number(order));
    return nt_sum(nt_evaluate(term, "x y dy p", operands), NT_INTS(2), false, NT_DTYPE_DEFAULT);
}

static nt_tensor *gradient_of_first(const attributes *attrs, nt_tensor *a, nt_tensor *b,
                                    nt_tensor *y, nt_tensor *dy) {
    const bool triangle = attrs->kernel.triangle;
    if (!attrs->by_matmul && !nt_grad_enabled())
        return nt_apply_one(&nt_op_distance_backward, &attrs->kernel,
                            NT_LIST(a, b, y, triangle ? nt_contiguous(dy) : dy));
    if (triangle) y = as_square(y, nt_size(a, 1)), dy = as_square(dy, nt_size(a, 1));
    return differentiable_gradient(attrs->kernel.order, a, b, y, dy);
}

/* For a triangle, the first input gets the gradient of both. */
static void gradient(nt_gradient *g) {
    const attributes *attrs = g->attrs;
    nt_tensor *y = g->out[0], *dy = g->output_gradients[0];
    if (g->needed[A]) g->input_gradients[A] = gradient_of_first(attrs, g->in[A], g->in[B], y, dy);
    if (g->needed[B] && !attrs->kernel.triangle)
        g->input_gradients[B] =
            gradient_of_first(attrs, g->in[B], g->in[A], flipped(y), flipped(dy));
}

static const nt_op pairs_op = {.name = "cdist",
                               .inputs = "a b",
                               .outputs = "distances",
                               NT_ATTRS(attributes, kernel.order, kernel.triangle, by_matmul),
                               .decompose = decompose,
                               .gradient = gradient,
                               .saved = {.in = NT_BIT(A) | NT_BIT(B), .out = NT_BIT(0)}};

static bool check_rows(const char *op, nt_tensor *x, double order) {
    return nt_check_float(op, "an input", x) &&
           (order >= 0 || nt_fail(NT_ERROR_RUNTIME, "%s: got p=%g; pass 0 or more", op, order));
}

/* x as contiguous [count, rows, width], broadcast to the batch. */
static nt_tensor *as_batch(nt_tensor *x, nt_layout batch, nt_dtype dtype) {
    const int64_t count = nt_layout_count(&batch), rows = nt_size(x, -2), width = nt_size(x, -1);
    batch.shape[batch.ndim++] = rows;
    batch.shape[batch.ndim++] = width;
    x = nt_expand(nt_cast(x, nt_compute_dtype(dtype)), nt_layout_shape(&batch));
    return nt_view(nt_contiguous(x), NT_SHAPE(count, rows, width));
}

/* Under autocast, distances stay in float32. */
static nt_tensor *finish(nt_scope scope, nt_tensor *y, nt_dtype dtype) {
    return nt_scope_end_keeping(scope,
                                nt_autocast_widens(y, NT_AUTOCAST_FLOAT32) ? y : nt_cast(y, dtype));
}

nt_tensor *nt_cdist(nt_tensor *a, nt_tensor *b, double order, bool exact) {
    if (!nt_inputs_ok("cdist", a, b) || !check_rows("cdist", a, order) ||
        !check_rows("cdist", b, order))
        return NULL;
    nt_layout shape = a->layout, result;
    shape.ndim -= 2;
    if (nt_ndim(a) < 2 || nt_ndim(b) < 2 || nt_size(a, -1) != nt_size(b, -1) ||
        !nt_layout_broadcast(&shape, (nt_ints){b->layout.shape, b->layout.ndim - 2}))
        return nt_fail(NT_ERROR_SHAPE,
                       "cdist: got %s and %s; pass [..., m, width] and [..., n, width]",
                       nt_shape_text(a).str, nt_shape_text(b).str);
    const nt_scope scope = nt_scope_begin();
    const int64_t m = nt_size(a, -2), n = nt_size(b, -2);
    const nt_dtype dtype = nt_result_type(NT_LIST(a, b));
    const attributes attrs = {{.order = order},
                              order == 2 && !exact && nt_max64(m, n) > MOST_ROWS_BY_DIFFERENCES};
    nt_layout_init(&result, "cdist", nt_compute_dtype(dtype),
                   NT_SHAPE(nt_layout_count(&shape), m, n));
    nt_tensor *y = nt_apply_as(
        &pairs_op, &attrs, NT_LIST(as_batch(a, shape, dtype), as_batch(b, shape, dtype)), &result);
    shape.shape[shape.ndim++] = m;
    shape.shape[shape.ndim++] = n;
    return finish(scope, nt_reshape_result(y, nt_layout_shape(&shape)), dtype);
}

nt_tensor *nt_pdist(nt_tensor *x, double order) {
    if (!nt_inputs_ok("pdist", x) || !check_rows("pdist", x, order)) return NULL;
    if (nt_ndim(x) != 2)
        return nt_fail(NT_ERROR_SHAPE, "pdist: got %s; pass [rows, width]", nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *rows = as_batch(x, (nt_layout){0}, nt_dtype_of(x));
    const attributes attrs = {.kernel = {order, true}};
    nt_layout result;
    nt_layout_init(&result, "pdist", nt_dtype_of(rows),
                   NT_SHAPE(nt_size(x, 0) * (nt_size(x, 0) - 1) / 2));
    return finish(scope, nt_apply_as(&pairs_op, &attrs, NT_LIST(rows, rows), &result),
                  nt_dtype_of(x));
}
