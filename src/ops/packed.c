/* Packing values into narrow codes, unpacking them, and the linear layer on a packed weight. */
#include "dispatch/attrs/packed.h"

#include <string.h>

#include "ops/ops.h"

enum { CODES, SCALES, X, BIAS };

/* Past so many rows of x, it is faster to unpack the weight once and multiply as usual. */
enum { MOST_CPU_ROWS = 16 };

static const struct {
    const char *name;
    double largest; /* the code that the extreme of a group gets */
} formats[NT_PACKED_FORMAT_COUNT] = {[NT_PACKED_INT8] = {"int8", 127},
                                     [NT_PACKED_INT4] = {"int4", -8},
                                     [NT_PACKED_FP6_E3M2] = {"fp6_e3m2", 28},
                                     [NT_PACKED_FP6_E2M3] = {"fp6_e2m3", 7.5},
                                     [NT_PACKED_FP8] = {"fp8", 448}};

const char *nt_packed_format_name(nt_packed_format format) {
    return (unsigned)format < NT_PACKED_FORMAT_COUNT ? formats[format].name : NULL;
}

nt_packed_format nt_packed_format_named(const char *name) {
    if (name && strcmp(name, "fp6") == 0) return NT_PACKED_FP6_E2M3;
    for (int format = NT_PACKED_INT8; name && format < NT_PACKED_FORMAT_COUNT; format++)
        if (strcmp(name, formats[format].name) == 0) return (nt_packed_format)format;
    nt_fail(NT_ERROR_VALUE,
            "quant: got the format '%s'; pass int8, int4, fp8, fp6 (or fp6_e2m3) or fp6_e3m2",
            name ? name : "");
    return NT_PACKED_NONE;
}

static bool format_ok(const char *op, nt_packed_format format) {
    return nt_packed_format_name(format) ||
           nt_fail(NT_ERROR_VALUE, "%s: there is no packed format %d", op, (int)format);
}

static int64_t runs_of(int64_t columns) { return nt_ceil_div(columns, NT_RUN_CODES); }

static int64_t row_bytes(nt_packed_format format, int64_t columns) {
    return runs_of(columns) * 4 * NT_CODE_BITS((int)format);
}

static bool values_ok(const char *op, nt_tensor *x) {
    if (!nt_inputs_ok(op, x) || !nt_check_float(op, "values", x)) return false;
    return (nt_ndim(x) > 0 && nt_size(x, -1) > 0) ||
           nt_fail(NT_ERROR_SHAPE, "%s: got values %s; pass them as [..., columns], with a column",
                   op, nt_shape_text(x).str);
}

/* `rows` is any tensor with the shape of the values, its last size aside. */
static bool scales_ok(const char *op, nt_tensor *scales, const nt_tensor *rows, int64_t columns) {
    if (!nt_inputs_ok(op, scales) || !nt_check_float(op, "scales", scales)) return false;
    const int last = nt_ndim(rows) - 1;
    const int64_t runs = runs_of(columns), groups = nt_ndim(scales) ? nt_size(scales, -1) : 0;
    if (nt_ndim(scales) == last + 1 && groups > 0 &&
        nt_same_ints((nt_ints){scales->layout.shape, last}, (nt_ints){rows->layout.shape, last}) &&
        groups == ((runs - 1) >> nt_group_shift(runs, groups)) + 1)
        return true;
    return nt_fail(NT_ERROR_SHAPE,
                   "%s: got scales %s for %s with %lld values a row; each row needs one scale, or "
                   "one for each 32, 64, 128, ... values",
                   op, nt_shape_text(scales).str, nt_shape_text(rows).str, (long long)columns);
}

static bool packed_ok(const char *op, const nt_packed *p) {
    if (!p) return nt_fail(NT_ERROR_VALUE, "%s: got NULL; pass the result of nt_pack", op);
    if (!nt_inputs_ok(op, p->codes) || !format_ok(op, p->format)) return false;
    if (nt_dtype_of(p->codes) != NT_UINT8)
        return nt_fail(NT_ERROR_DTYPE, "%s: got codes of %s; they must be uint8", op,
                       nt_dtype_name(nt_dtype_of(p->codes)));
    if (p->columns < 1 || p->columns > INT64_MAX / 8 || nt_ndim(p->codes) == 0 ||
        nt_size(p->codes, -1) != row_bytes(p->format, p->columns))
        return nt_fail(NT_ERROR_SHAPE, "%s: got codes %s, which are not rows of %lld values of %s",
                       op, nt_shape_text(p->codes).str, (long long)p->columns,
                       formats[p->format].name);
    return scales_ok(op, p->scales, p->codes, p->columns);
}

static nt_dtype for_kernels(nt_dtype dtype) {
    return nt_dtype_size(dtype) == 2 ? dtype : NT_FLOAT32;
}

static nt_tensor *padded(nt_tensor *x, int64_t columns) {
    const int64_t missing = columns - nt_size(x, -1);
    return missing ? nt_pad(x, NT_INTS(0, missing), NT_PAD_CONSTANT, 0) : x;
}

/* The rows of x, as the kernels need them. */
static nt_tensor *as_matrix(nt_tensor *x) {
    if (nt_failed()) return NULL;
    if (nt_ndim(x) != 2) x = nt_reshape(x, NT_SHAPE(nt_numel(x) / nt_size(x, -1), nt_size(x, -1)));
    if (!x) return NULL;
    const bool aligned = nt_device_of(x).type != NT_DEVICE_CUDA || nt_address_of(x) % 16 == 0;
    return aligned && nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT) ? x
                                                                : nt_clone(x, NT_CONTIGUOUS_FORMAT);
}

static nt_tensor *scales_as(nt_tensor *scales, nt_dtype dtype) {
    return as_matrix(nt_cast(scales->requires_grad ? nt_detach(scales) : scales, dtype));
}

/* A fresh matrix, with the leading sizes of `like`. */
static nt_tensor *with_rows_of(nt_tensor *matrix, const nt_tensor *like) {
    if (nt_failed()) return NULL;
    nt_layout shape = like->layout;
    shape.shape[shape.ndim - 1] = nt_size(matrix, 1);
    return shape.ndim == 2 ? matrix : nt_reshape_result(matrix, nt_layout_shape(&shape));
}

static nt_tensor *run(const nt_op *op, nt_packed_format format, nt_tensors in, nt_dtype dtype,
                      nt_ints shape) {
    nt_layout result;
    if (nt_failed() || !nt_layout_init(&result, op->name, dtype, shape)) return NULL;
    return nt_apply_as(op, &(nt_packed_attrs){format}, in, &result);
}

const nt_op nt_op_pack = {.name = "pack",
                          .inputs = "values scales",
                          .outputs = "codes",
                          NT_ATTRS(nt_packed_attrs, format),
                          NT_KERNELS(pack)};

nt_packed nt_pack_scaled(nt_tensor *x, nt_packed_format format, nt_tensor *scales) {
    if (!values_ok(nt_op_pack.name, x) || !format_ok(nt_op_pack.name, format) ||
        !scales_ok(nt_op_pack.name, scales, x, nt_size(x, -1)))
        return (nt_packed){0};
    const int64_t columns = nt_size(x, -1);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *values = nt_cast(nt_detach(x), for_kernels(nt_dtype_of(x)));
    values = as_matrix(padded(values, nt_round_up(columns, NT_RUN_CODES)));
    nt_tensor *codes = run(&nt_op_pack, format,
                           NT_LIST(values, scales_as(scales, for_kernels(nt_dtype_of(scales)))),
                           NT_UINT8, NT_SHAPE(nt_numel(x) / columns, row_bytes(format, columns)));
    codes = nt_scope_end_keeping(scope, with_rows_of(codes, x));
    return codes ? (nt_packed){format, columns, codes, nt_detach(scales)} : (nt_packed){0};
}

/* INT4 gives the extreme of a group the code -8, whatever its sign, and so uses all 16 codes. */
static nt_tensor *fitting_scales(nt_tensor *x, nt_packed_format format, int64_t group_size) {
    const int64_t groups = nt_ceil_div(nt_size(x, -1), group_size);
    nt_tensor *grouped =
        nt_unflatten(padded(x, groups * group_size), -1, NT_INTS(groups, group_size));
    nt_tensor *low = nt_cast(nt_amin(grouped, NT_INTS(-1), false), NT_FLOAT32);
    nt_tensor *high = nt_cast(nt_amax(grouped, NT_INTS(-1), false), NT_FLOAT32);
    const char *formula = format == NT_PACKED_INT4 ? "(-low > high ? low : high) / largest"
                                                   : "abs(-low > high ? low : high) / largest";
    return nt_to(nt_evaluate(formula, "low high largest",
                             NT_LIST(low, high, nt_number(formats[format].largest))),
                 (nt_options){.dtype = nt_dtype_of(x)}, NT_CONTIGUOUS_FORMAT, false);
}

nt_packed nt_pack(nt_tensor *x, nt_packed_format format, int64_t group_size) {
    if (!values_ok("pack", x) || !format_ok("pack", format)) return (nt_packed){0};
    if (group_size == NT_DEFAULT_GROUP)
        group_size = format == NT_PACKED_INT4 ? NT_RUN_CODES : NT_WHOLE_ROW;
    if (group_size != NT_WHOLE_ROW &&
        (group_size < NT_RUN_CODES || group_size & (group_size - 1))) {
        nt_fail(NT_ERROR_VALUE,
                "pack: got group_size %lld; pass a power of two from 32 up, or -1 for whole rows",
                (long long)group_size);
        return (nt_packed){0};
    }
    if (group_size == NT_WHOLE_ROW || group_size > nt_size(x, -1)) group_size = nt_size(x, -1);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *scales = fitting_scales(nt_detach(x), format, group_size);
    return nt_pack_scaled(x, format, nt_scope_end_keeping(scope, scales));
}

const nt_op nt_op_unpack = {.name = "unpack",
                            .inputs = "codes scales",
                            .outputs = "values",
                            NT_ATTRS(nt_packed_attrs, format),
                            NT_KERNELS(unpack)};

nt_tensor *nt_unpack(const nt_packed *packed, nt_dtype dtype) {
    if (!packed_ok(nt_op_unpack.name, packed)) return NULL;
    const nt_dtype own = nt_dtype_of(packed->scales);
    if (dtype == NT_DTYPE_DEFAULT) dtype = own;
    if (!nt_dtype_is_float(dtype))
        return nt_fail(NT_ERROR_DTYPE, "unpack: got %s; pass a float dtype", nt_dtype_name(dtype));
    const nt_scope scope = nt_scope_begin();
    nt_tensor *codes = as_matrix(packed->codes);
    const int64_t whole = nt_round_up(packed->columns, NT_RUN_CODES);
    nt_tensor *values = run(&nt_op_unpack, packed->format,
                            NT_LIST(codes, scales_as(packed->scales, for_kernels(own))),
                            for_kernels(dtype), NT_SHAPE(nt_size(codes, 0), whole));
    if (whole != packed->columns)
        values = nt_clone(nt_narrow(values, 1, 0, packed->columns), NT_CONTIGUOUS_FORMAT);
    return nt_scope_end_keeping(scope, with_rows_of(nt_cast(values, dtype), packed->codes));
}

static nt_tensor *weight_of(const void *attrs, nt_tensor *const *in, int64_t columns) {
    const nt_packed_format format = ((const nt_packed_attrs *)attrs)->format;
    return nt_unpack(&(nt_packed){format, columns, in[CODES], in[SCALES]}, NT_DTYPE_DEFAULT);
}

/* The weight is unpacked again, so that a frozen model keeps only its codes between the passes. */
static void gradient(nt_gradient *g) {
    nt_tensor *dy = g->output_gradients[0];
    if (g->needed[X])
        g->input_gradients[X] =
            nt_matmul(dy, weight_of(g->attrs, g->in, g->in_ports[X].layout.shape[1]));
    g->input_gradients[BIAS] = dy;
}

static nt_tensor *unpack_and_multiply(const void *attrs, nt_tensor *const *in) {
    return nt_linear(in[X], weight_of(attrs, in, nt_size(in[X], 1)), in[BIAS]);
}

static void decompose(const nt_invocation *call) {
    nt_convert_into(nt_detach(call->out[0]), unpack_and_multiply(call->attrs, call->in.items));
}

const nt_op nt_op_packed_linear = {.name = "packed_linear",
                                   .inputs = "codes scales x bias?",
                                   .outputs = "y",
                                   NT_ATTRS(nt_packed_attrs, format),
                                   .gradient = gradient,
                                   .saved = {.in = NT_BIT(CODES) | NT_BIT(SCALES)},
                                   NT_KERNELS(packed_linear)};
/* For many rows. Unlike the two ops that it stands for, it saves no unpacked weight. */
static const nt_op two_step_op = {.name = "packed_linear",
                                  .attrs_bytes = sizeof(nt_packed_attrs),
                                  .decompose = decompose,
                                  .gradient = gradient,
                                  .saved = {.in = NT_BIT(CODES) | NT_BIT(SCALES)}};

static bool suits_fused_kernel(nt_tensors in) {
    const nt_tensor *x = in.items[X];
    if (nt_dtype_of(x) == NT_FLOAT64) return false;
    if (nt_device_of(x).type != NT_DEVICE_CUDA) return nt_size(x, 0) <= MOST_CPU_ROWS;
    nt_array shapes[X + 1];
    for (int i = 0; i <= X; i++) shapes[i] = nt_array_like(&in.items[i]->layout, false);
    const nt_call call = {.name = nt_op_packed_linear.name,
                          .in = shapes,
                          .in_count = X + 1,
                          .device = nt_device_of(x)};
    return nt_op_packed_linear.kernels[NT_DEVICE_CUDA]->fit(&call) == NT_RUNS_FASTER;
}

static nt_tensor *product(nt_packed_format format, nt_tensors in) {
    if (nt_failed()) return NULL;
    const nt_tensor *x = in.items[X];
    const bool fused = suits_fused_kernel(in);
    if (!fused && !nt_is_differentiated(x))
        return unpack_and_multiply(&(nt_packed_attrs){format}, in.items);
    return run(fused ? &nt_op_packed_linear : &two_step_op, format, in, nt_dtype_of(x),
               NT_SHAPE(nt_size(x, 0), nt_size(in.items[CODES], 0)));
}

nt_tensor *nt_packed_linear(nt_tensor *x, const nt_packed *weight, nt_tensor *bias) {
    const char *op = nt_op_packed_linear.name;
    if (!nt_inputs_ok(op, x) || !packed_ok(op, weight)) return NULL;
    if (nt_ndim(weight->codes) != 2 || nt_ndim(x) < 1 || nt_size(x, -1) != weight->columns)
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got x %s and codes %s for %lld columns; pass x as [..., in] and a "
                       "weight packed from [out, in], with the same 'in'",
                       op, nt_shape_text(x).str, nt_shape_text(weight->codes).str,
                       (long long)weight->columns);
    if (bias && !nt_same_ints(nt_shape(bias), NT_SHAPE(nt_size(weight->codes, 0))))
        return nt_fail(NT_ERROR_SHAPE, "%s: got a bias %s for %lld outputs", op,
                       nt_shape_text(bias).str, (long long)nt_size(weight->codes, 0));
    const nt_scope scope = nt_scope_begin();
    x = nt_autocast_input(x, NT_AUTOCAST_LOWER);
    bias = nt_autocast_input(bias, NT_AUTOCAST_LOWER);
    nt_tensor *scales = nt_autocast_input(weight->scales, NT_AUTOCAST_LOWER), *y = NULL;
    if (!nt_failed() && nt_check_same_dtype(op, "x", x, "scales", scales) &&
        nt_check_same_dtype(op, "x", x, "bias", bias))
        y = product(weight->format,
                    NT_LIST(as_matrix(weight->codes), scales_as(scales, nt_dtype_of(x)),
                            as_matrix(padded(x, nt_round_up(weight->columns, NT_RUN_CODES))),
                            bias ? nt_contiguous(bias) : NULL));
    return nt_scope_end_keeping(scope, with_rows_of(y, x));
}
