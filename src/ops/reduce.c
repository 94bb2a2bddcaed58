/* Reductions over dimensions, and the statistics that are made of them. */
#include <float.h>
#include <math.h>

#include "dispatch/attrs/reduce.h"
#include "ops/composite/complex.h"
#include "ops/ops.h"

static bool is_arithmetic(nt_reduce_kind kind) {
    return kind == NT_REDUCE_SUM || kind == NT_REDUCE_PROD || kind == NT_REDUCE_NORM;
}

static int64_t reduced_count(const nt_layout *layout, uint32_t dims) {
    int64_t count = 1;
    for (int d = 0; d < layout->ndim; d++)
        if (dims >> d & 1) count *= layout->shape[d];
    return count;
}

static nt_operand_set saves(const void *attrs, uint32_t needed) {
    (void)needed;
    const uint32_t first = ((const nt_reduce_attrs *)attrs)->kind != NT_REDUCE_SUM;
    return (nt_operand_set){first, first};
}

static void gradient(nt_gradient *g);

const nt_op nt_op_reduce = {.name = "reduce",
                            .inputs = "x",
                            .outputs = "y",
                            NT_ATTRS(nt_reduce_attrs, kind, dims, divisor),

                            .saves = saves,
                            .tangents = nt_tangents_of_reduction,
                            .batch = nt_batch_reduce,
                            .gradient = gradient,
                            .takes_prologue = true,
                            .takes_epilogue = true,
                            NT_KERNELS(reduce)};

/* The result keeps x's rank. */
static nt_tensor *run(const char *name, nt_tensor *x, nt_reduce_attrs attrs, nt_dtype dtype) {
    if (!nt_inputs_ok(name, x) || !nt_check_real(name, x)) return NULL;
    nt_layout shape = x->layout, result;
    if (!is_arithmetic(attrs.kind) && reduced_count(&shape, attrs.dims) == 0)
        return nt_fail(NT_ERROR_INDEX, "%s: cannot reduce over no elements; got the shape %s", name,
                       nt_shape_text(x).str);
    for (int d = 0; d < shape.ndim; d++)
        if (attrs.dims >> d & 1) shape.shape[d] = 1;
    nt_tensor *out = NULL;
    const nt_invocation call = {.op = &nt_op_reduce,
                                .name = name,
                                .attrs = &attrs,
                                .in = NT_LIST(x),
                                .out = &out,
                                .out_count = 1,
                                .results = &result};
    return nt_layout_init(&result, name, dtype, nt_layout_shape(&shape)) && nt_apply(call) ? out
                                                                                           : NULL;
}

static nt_tensor *total(nt_tensor *x, uint32_t dims) {
    if (nt_is_complex(x)) return nt_view_as_complex(total(nt_view_as_real(x), dims));
    const nt_dtype dtype = nt_dtype_is_float(nt_dtype_of(x)) ? nt_dtype_of(x) : NT_INT64;
    return run("sum", x, (nt_reduce_attrs){NT_REDUCE_SUM, dims, 1}, dtype);
}

/* The product of the other elements, without dividing by zero. With two zeros it is zero, but is
 * written so that its own gradient is right. */
static nt_tensor *product_of_others(nt_tensor *x, nt_tensor *y, uint32_t dims) {
    nt_tensor *is_zero = nt_eq(x, nt_integer(0)), *safe = nt_where(is_zero, nt_integer(1), x);
    nt_tensor *of_rest =
        run("prod", safe, (nt_reduce_attrs){NT_REDUCE_PROD, dims, 1}, nt_dtype_of(y));
    nt_tensor *zeros_sum = total(nt_where(is_zero, x, nt_integer(0)), dims);
    return nt_evaluate("x != 0 ? y / safe : zeros == 1 ? rest : zeros == 2 ? rest * (sum - x) : 0",
                       "x y safe zeros rest sum",
                       NT_LIST(x, y, safe, total(is_zero, dims), of_rest, zeros_sum));
}

static void gradient(nt_gradient *g) {
    const nt_reduce_attrs *attrs = g->attrs;
    nt_tensor *dy = g->output_gradients[0], *x = g->in[0], *y = g->out[0];
    if (attrs->kind == NT_REDUCE_SUM) {
        if (attrs->divisor != 1) dy = nt_div(dy, nt_number(attrs->divisor));
        g->input_gradients[0] = nt_expand(nt_cast(dy, g->in_ports->layout.dtype),
                                          nt_layout_shape(&g->in_ports->layout));
    } else if (attrs->kind == NT_REDUCE_NORM) { /* as in PyTorch, it is 0 where the norm is */
        g->input_gradients[0] = nt_evaluate_as(
            nt_dtype_of(y), nt_dtype_of(x), "y == 0 ? 0 : x / (y == 0 ? 1 : y) * (dy / n)",
            "x y dy n", NT_LIST(x, y, dy, nt_number(attrs->divisor)));
    } else if (attrs->kind == NT_REDUCE_PROD) {
        g->input_gradients[0] = nt_mul(dy, product_of_others(x, y, attrs->dims));
    } else {
        nt_tensor *wins = nt_evaluate("x == y || isnan(x)", "x y", NT_LIST(x, y));
        g->input_gradients[0] = nt_evaluate("wins ? dy / ties : 0", "wins dy ties",
                                            NT_LIST(wins, dy, total(wins, attrs->dims)));
    }
}

/* Removes the reduced dimensions, unless they are to be kept, and ends the scope. */
static nt_tensor *finish(nt_scope scope, nt_tensor *result, uint32_t dims, bool keepdim) {
    if (result && !keepdim) {
        nt_layout shape = result->layout;
        for (int d = shape.ndim - 1; d >= 0; d--)
            if (dims >> d & 1) nt_layout_remove_dim(&shape, d);
        result = nt_reshape_result(result, nt_layout_shape(&shape));
    }
    return nt_scope_end_keeping(scope, result);
}

static uint32_t mask_of(const char *op, nt_tensor *x, nt_ints dims) {
    return nt_inputs_ok(op, x) ? nt_dim_mask(op, dims, x->layout.ndim) : 0;
}

static nt_tensor *arithmetic(const char *op, nt_tensor *x, nt_reduce_attrs attrs, bool keepdim,
                             nt_dtype dtype) {
    if (nt_failed() || !nt_check_real(op, x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_dtype own = x->layout.dtype;
    if (!dtype) dtype = nt_dtype_is_float(own) ? own : NT_INT64;
    /* The kernel widens as it reads; any other conversion comes first. */
    const bool floats = nt_dtype_is_float(dtype);
    if (floats != nt_dtype_is_float(own) || nt_promote_types(own, dtype) != dtype ||
        nt_dtype_is_float8(own))
        x = nt_cast(x, dtype);
    return finish(scope, nt_cast(run(op, x, attrs, floats ? dtype : NT_INT64), dtype), attrs.dims,
                  keepdim);
}

static nt_dtype autocast_dtype(const nt_tensor *x, nt_dtype asked) {
    return !asked && nt_autocast_widens(x, NT_AUTOCAST_GPU_FLOAT32) ? NT_FLOAT32 : asked;
}

nt_tensor *nt_sum(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype) {
    if (nt_is_complex(x) || nt_dtype_is_complex(dtype))
        return nt_complex_reduce(nt_sum, x, dims, keepdim, dtype);
    const nt_reduce_attrs attrs = {NT_REDUCE_SUM, mask_of("sum", x, dims), 1};
    return arithmetic("sum", x, attrs, keepdim, autocast_dtype(x, dtype));
}

nt_tensor *nt_prod(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype) {
    if (nt_is_complex(x) || nt_dtype_is_complex(dtype))
        return nt_complex_prod(x, dims, keepdim, dtype);
    const nt_reduce_attrs attrs = {NT_REDUCE_PROD, mask_of("prod", x, dims), 1};
    return arithmetic("prod", x, attrs, keepdim, autocast_dtype(x, dtype));
}

nt_tensor *nt_mean(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype) {
    if (!nt_check_mean_dtype("mean", dtype)) return NULL;
    if (nt_is_complex(x) || nt_dtype_is_complex(dtype))
        return nt_complex_reduce(nt_mean, x, dims, keepdim, dtype);
    const uint32_t mask = mask_of("mean", x, dims);
    if (nt_failed() || (!dtype && !nt_check_float("mean", "an input", x))) return NULL;
    const nt_reduce_attrs attrs = {NT_REDUCE_SUM, mask, (double)reduced_count(&x->layout, mask)};
    return arithmetic("mean", x, attrs, keepdim, dtype);
}

nt_tensor *nt_sum_to_size(nt_tensor *x, nt_ints shape) {
    if (!nt_inputs_ok("sum_to_size", x)) return NULL;
    if (nt_same_ints(shape, nt_shape(x))) return nt_scope_hold(x);
    if (!nt_broadcasts_to(shape, nt_shape(x)))
        return nt_fail(NT_ERROR_SHAPE,
                       "sum_to_size: the size %s does not broadcast to the input's %s",
                       nt_ints_text(shape).str, nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    uint32_t dims = 0;
    for (int d = 0, added = x->layout.ndim - shape.count; d < x->layout.ndim; d++)
        if (x->layout.shape[d] != (d < added ? 1 : shape.items[d - added])) dims |= 1U << d;
    if (!dims) return nt_scope_end_keeping(scope, nt_reshape(x, shape));
    return nt_scope_end_keeping(scope, nt_reshape_result(total(x, dims), shape));
}

static nt_tensor *extreme(const char *op, nt_tensor *x, nt_ints dims, bool keepdim,
                          nt_reduce_kind kind) {
    const nt_reduce_attrs attrs = {kind, mask_of(op, x, dims), 1};
    const nt_scope scope = nt_scope_begin();
    return finish(scope, run(op, x, attrs, nt_dtype_of(x)), attrs.dims, keepdim);
}

nt_tensor *nt_amax(nt_tensor *x, nt_ints dims, bool keepdim) {
    return extreme("amax", x, dims, keepdim, NT_REDUCE_MAX);
}
nt_tensor *nt_amin(nt_tensor *x, nt_ints dims, bool keepdim) {
    return extreme("amin", x, dims, keepdim, NT_REDUCE_MIN);
}

/* The kernel takes one dimension, so any other number of them is first made one, the last. */
static nt_tensor *position(const char *op, nt_tensor *x, nt_ints dims, bool keepdim,
                           nt_reduce_kind kind) {
    const uint32_t mask = mask_of(op, x, dims);
    if (nt_failed()) return NULL;
    const nt_scope scope = nt_scope_begin();
    if (mask && !(mask & (mask - 1)))
        return finish(scope, run(op, x, (nt_reduce_attrs){kind, mask, 1}, NT_INT64), mask, keepdim);
    nt_layout kept = x->layout;
    nt_tensor *moved = x;
    for (int d = 0, gone = 0; d < kept.ndim; d++) {
        if (!(mask >> d & 1)) continue;
        moved = nt_movedim(moved, d - gone++, -1);
        kept.shape[d] = 1;
    }
    moved = nt_reshape(moved, NT_SHAPE(nt_layout_count(&kept), reduced_count(&x->layout, mask)));
    nt_tensor *found = run(op, moved, (nt_reduce_attrs){kind, 1U << 1, 1}, NT_INT64);
    return finish(scope, nt_reshape_result(found, nt_layout_shape(&kept)), mask, keepdim);
}

nt_tensor *nt_argmax(nt_tensor *x, nt_ints dims, bool keepdim) {
    return position("argmax", x, dims, keepdim, NT_REDUCE_ARGMAX);
}
nt_tensor *nt_argmin(nt_tensor *x, nt_ints dims, bool keepdim) {
    return position("argmin", x, dims, keepdim, NT_REDUCE_ARGMIN);
}

static nt_tensor *logical(const char *op, nt_tensor *x, nt_ints dims, bool keepdim, bool all) {
    const nt_reduce_attrs attrs = {all ? NT_REDUCE_MIN : NT_REDUCE_MAX, mask_of(op, x, dims), 1};
    if (nt_failed()) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *truth = nt_cast(x, NT_BOOL);
    nt_tensor *result = reduced_count(&x->layout, attrs.dims)
                            ? run(op, truth, attrs, NT_BOOL)
                            : nt_eq(total(truth, attrs.dims), nt_integer(!all));
    return finish(scope, nt_cast(result, x->layout.dtype == NT_UINT8 ? NT_UINT8 : NT_BOOL),
                  attrs.dims, keepdim);
}

nt_tensor *nt_any(nt_tensor *x, nt_ints dims, bool keepdim) {
    return logical("any", x, dims, keepdim, false);
}
nt_tensor *nt_all(nt_tensor *x, nt_ints dims, bool keepdim) {
    return logical("all", x, dims, keepdim, true);
}

/* What to divide x by so that its powers neither overflow nor vanish: its largest size, or for a
 * negative order its least. For squares that is rounded to a power of two, which divides exactly.
 */
static nt_tensor *unit_of(nt_tensor *x, double order, uint32_t mask) {
    if (nt_numel(x) == 0) return nt_ones(NT_NO_INTS, nt_options_of(x));
    const nt_reduce_attrs extreme = {order > 0 ? NT_REDUCE_MAX : NT_REDUCE_MIN, mask, 1};
    nt_tensor *size = run("vector_norm", nt_abs(nt_detach(x)), extreme, nt_dtype_of(x));
    return nt_evaluate(order == 2 ? "s > 0 && isfinite(s) ? exp2(floor(log2(s) - 0.5)) : 1"
                                  : "s > 0 && isfinite(s) ? s : 1",
                       "s", NT_LIST(size));
}

/* The root of (the sum of squares / divisor), in the compute dtype. */
static nt_tensor *euclidean(const char *op, nt_tensor *x, uint32_t mask, double divisor) {
    const nt_reduce_attrs attrs = {NT_REDUCE_NORM, mask, divisor};
    if (nt_dtype_of(x) != NT_FLOAT64) return run(op, x, attrs, NT_FLOAT32);
    nt_tensor *unit = nt_clamp_min(unit_of(x, 2, mask), nt_number(DBL_MIN));
    return nt_mul(run(op, nt_div(x, unit), attrs, NT_FLOAT64), unit);
}

static nt_tensor *spread(const char *op, nt_tensor *x, nt_ints dims, double correction,
                         bool keepdim, bool take_root) {
    const uint32_t mask = mask_of(op, x, dims);
    if (nt_failed() || (!nt_is_complex(x) && !nt_check_float(op, "an input", x))) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_dtype dtype = nt_real_dtype(x->layout.dtype), wide = nt_compute_dtype(dtype),
                   whole = nt_is_complex(x) ? x->layout.dtype : wide;
    const nt_tensors operands = NT_LIST(nt_cast(x, whole), nt_mean(x, dims, true, whole));
    const char *formulas[2][2] = {{"square(x - mean)", "x - mean"},
                                  {"square(abs(x - mean))", "abs(x - mean)"}};
    nt_tensor *terms = nt_evaluate(formulas[nt_is_complex(x)][take_root], "x mean", operands);
    const double divisor = fmax(0, (double)reduced_count(&x->layout, mask) - correction);
    nt_tensor *y = take_root
                       ? euclidean(op, terms, mask, divisor)
                       : run(op, terms, (nt_reduce_attrs){NT_REDUCE_SUM, mask, divisor}, wide);
    return finish(scope, nt_cast(y, dtype), mask, keepdim);
}

nt_tensor *nt_var(nt_tensor *x, nt_ints dims, double correction, bool keepdim) {
    return spread("var", x, dims, correction, keepdim, false);
}
nt_tensor *nt_std(nt_tensor *x, nt_ints dims, double correction, bool keepdim) {
    return spread("std", x, dims, correction, keepdim, true);
}

static nt_tensor *wide_norm(nt_tensor *x, double order, nt_ints dims, uint32_t mask) {
    if (order == 2) return euclidean("vector_norm", x, mask, 1);
    x = nt_cast(x, nt_compute_dtype(nt_dtype_of(x)));
    if (isinf(order))
        return order > 0 ? nt_amax(nt_abs(x), dims, true) : nt_amin(nt_abs(x), dims, true);
    if (order == 0) return total(nt_evaluate("isnan(x) ? 1 : abs(sign(x))", "x", NT_LIST(x)), mask);
    if (order == 1) return total(nt_abs(x), mask);
    /* The gradient is 0 where a value or the sum is, as in PyTorch. */
    nt_tensor *unit = unit_of(x, order, mask), *p = nt_number(order);
    nt_tensor *powers =
        nt_evaluate("x == 0 && p > 0 ? 0 : pow(x == 0 && p > 0 ? 1 : abs(x) / unit, p)", "x unit p",
                    NT_LIST(x, unit, p));
    return nt_evaluate("s == 0 && p > 0 ? 0 : unit * pow(s == 0 && p > 0 ? 1 : s, 1 / p)",
                       "s unit p", NT_LIST(total(powers, mask), unit, p));
}

nt_tensor *nt_wide_norm(nt_tensor *x, double order, nt_ints dims, bool keepdim) {
    const uint32_t mask = mask_of("vector_norm", x, dims);
    const nt_scope scope = nt_scope_begin();
    if (nt_is_complex(x)) x = nt_abs(x);
    const bool is_float = !nt_failed() && nt_check_float("vector_norm", "an input", x);
    return finish(scope, is_float ? wide_norm(x, order, dims, mask) : NULL, mask, keepdim);
}

nt_tensor *nt_vector_norm(nt_tensor *x, double order, nt_ints dims, bool keepdim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *norm = nt_wide_norm(x, order, dims, keepdim);
    const bool stays_wide = nt_is_complex(x) || nt_autocast_widens(x, NT_AUTOCAST_GPU_FLOAT32);
    return nt_scope_end_keeping(scope, stays_wide ? norm : nt_cast(norm, nt_dtype_of(x)));
}

nt_tensor *nt_logsumexp(nt_tensor *x, nt_ints dims, bool keepdim) {
    const uint32_t mask = mask_of("logsumexp", x, dims);
    if (nt_failed()) return NULL;
    const nt_scope scope = nt_scope_begin();
    x = nt_kind_of(x->layout.dtype) >= NT_KIND_FLOAT ? nt_autocast_input(x, NT_AUTOCAST_GPU_FLOAT32)
                                                     : nt_cast(x, nt_default_dtype());
    nt_tensor *wide = nt_cast(x, nt_promote_types(nt_dtype_of(x), NT_FLOAT32));
    nt_tensor *peak = nt_numel(x)
                          ? nt_evaluate("isinf(m) ? 0 : m", "m",
                                        NT_LIST(nt_amax(nt_real(nt_detach(wide)), dims, true)))
                          : nt_number(0);
    nt_tensor *sum = total(nt_evaluate("exp(x - peak)", "x peak", NT_LIST(wide, peak)), mask);
    nt_tensor *result = nt_evaluate("log(sum) + peak", "sum peak", NT_LIST(sum, peak));
    return finish(scope, nt_cast(result, nt_dtype_of(x)), mask, keepdim);
}
