/* New tensors with regular values. */
#include <math.h>

#include "dispatch/attrs/elementwise.h"
#include "ops/ops.h"

static nt_tensor *filled(nt_tensor *x, double value) { return nt_unwritten(nt_fill_(x, value)); }

nt_tensor *nt_zeros(nt_ints shape, nt_options options) {
    return filled(nt_empty(shape, options), 0);
}
nt_tensor *nt_ones(nt_ints shape, nt_options options) {
    return filled(nt_empty(shape, options), 1);
}

nt_tensor *nt_zeros_like(const nt_tensor *x) {
    return filled(nt_empty_like(x, NT_DEFAULTS, NT_PRESERVE_FORMAT), 0);
}

nt_tensor *nt_ones_like(const nt_tensor *x) {
    return filled(nt_empty_like(x, NT_DEFAULTS, NT_PRESERVE_FORMAT), 1);
}

nt_tensor *nt_fill_with_(nt_tensor *x, nt_tensor *value) {
    if (!nt_inputs_ok("fill_", x, value)) return NULL;
    if (nt_ndim(value) > 0)
        return nt_fail(NT_ERROR_SHAPE,
                       "fill_: got a value of shape %s; pass a number or a 0-d tensor",
                       nt_shape_text(value).str);
    (nt_numel(x) == 1 ? nt_check_element : nt_check_number)("fill_", value, nt_dtype_of(x));
    return nt_copy_(x, value, false);
}

nt_tensor *nt_full(nt_ints shape, nt_tensor *value, nt_options options) {
    if (!nt_inputs_ok("full", value)) return NULL;
    if (nt_numel(value) != 1)
        return nt_fail(NT_ERROR_SHAPE, "full: got a value of shape %s; pass one number",
                       nt_shape_text(value).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = nt_empty(shape, nt_options_resolve(options, nt_result_type(NT_LIST(value))));
    (nt_numel(x) == 1 ? nt_check_element : nt_check_number)("full", value, nt_dtype_of(x));
    nt_copy_(x, nt_view(nt_detach(value), NT_NO_INTS), false);
    return nt_scope_end_keeping(scope, nt_unwritten(x));
}

const nt_op nt_op_arange = {.name = "arange",
                            .inputs = "",
                            .outputs = "y",
                            NT_ATTRS(nt_arange_attrs, integral),
                            .overwrites = true,
                            NT_KERNELS(arange)};

static nt_tensor *sequence(nt_arange_attrs attrs, int64_t count, nt_options options) {
    nt_tensor *out = nt_empty(NT_SHAPE(count), options);
    if (!out || !nt_check_real("arange", out)) return NULL;
    const nt_invocation call = {.op = &nt_op_arange, .attrs = &attrs, .out = &out, .out_count = 1};
    return nt_apply(call) ? nt_unwritten(out) : NULL;
}

static bool range_ok(double start, double end, double step) {
    const double count = (end - start) / step;
    return (count >= 0 && count < 0x1p62) ||
           nt_fail(NT_ERROR_RUNTIME, "arange: a step of %g does not lead from %g to %g", step,
                   start, end);
}

nt_tensor *nt_arange(int64_t start, int64_t end, int64_t step, nt_options options) {
    if (!range_ok((double)start, (double)end, (double)step)) return NULL;
    const uint64_t distance =
        step > 0 ? (uint64_t)end - (uint64_t)start : (uint64_t)start - (uint64_t)end;
    const uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    const nt_arange_attrs attrs = {true, start, step, (double)start, (double)step};
    return sequence(attrs, (int64_t)(distance / stride + (distance % stride != 0)),
                    nt_options_resolve(options, NT_INT64));
}

nt_tensor *nt_arange_float(double start, double end, double step, nt_options options) {
    /* As in PyTorch, an integer dtype cuts the arguments, and only int64 does so before counting.
     */
    const bool cuts = nt_kind_of(options.dtype) == NT_KIND_INTEGER;
    const nt_arange_attrs attrs = {.start = cuts ? trunc(start) : start,
                                   .step = cuts ? trunc(step) : step};
    if (options.dtype == NT_INT64) start = attrs.start, end = trunc(end), step = attrs.step;
    if (!range_ok(start, end, step)) return NULL;
    return sequence(attrs, (int64_t)ceil((end - start) / step), options);
}

/* The second half counts back from the end, so that a step's rounding cannot cut it short. */
static nt_tensor *integer_linspace(double start, double end, int64_t steps, nt_options options) {
    if (!nt_check_fits("linspace", start, options.dtype) ||
        !nt_check_fits("linspace", end, options.dtype))
        return NULL;
    start = trunc(start), end = trunc(end);
    const double step = (end - start) / (double)(steps - 1);
    nt_tensor *rising =
        sequence((nt_arange_attrs){.start = start, .step = step}, steps / 2, options);
    nt_tensor *falling =
        sequence((nt_arange_attrs){.start = end, .step = -step}, steps - steps / 2, options);
    return nt_cat(NT_LIST(rising, nt_flip(falling, NT_INTS(0))), 0);
}

nt_tensor *nt_linspace(double start, double end, int64_t steps, nt_options options) {
    if (steps < 0)
        return nt_fail(NT_ERROR_RUNTIME, "linspace: got %lld steps; pass 0 or more",
                       (long long)steps);
    const nt_scope scope = nt_scope_begin();
    if (nt_dtype_is_complex(options.dtype)) {
        const nt_options real = {nt_real_dtype(options.dtype), options.device};
        return nt_scope_end_keeping(scope,
                                    nt_cast(nt_linspace(start, end, steps, real), options.dtype));
    }
    if (steps > 1 && nt_kind_of(options.dtype) == NT_KIND_INTEGER)
        return nt_scope_end_keeping(scope, integer_linspace(start, end, steps, options));
    const double step = steps > 1 ? (end - start) / (double)(steps - 1) : 0;
    nt_tensor *x = sequence((nt_arange_attrs){.start = start, .step = step}, steps, options);
    if (steps > 1) nt_fill_(nt_select(x, 0, -1), end); /* exactly, whatever the step rounded to */
    return nt_scope_end_keeping(scope, nt_unwritten(x));
}

nt_tensor *nt_eye(int64_t rows, int64_t columns, nt_options options) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = nt_zeros(NT_SHAPE(rows, columns), options);
    nt_fill_(nt_diagonal(x, 0, 0, 1), 1);
    return nt_scope_end_keeping(scope, nt_unwritten(x));
}
