/* MXFP8, with the conversion that the OCP Microscaling Formats specification recommends. */
#include <math.h>

#include "ops/ops.h"

enum { BLOCK = 32, FRACTION_BITS = 23, NAN_SCALE = 255 };

/* x [..., columns] -> [..., blocks, 32], padded with zeros. */
static nt_tensor *in_blocks(nt_tensor *x) {
    const int64_t columns = nt_size(x, -1), blocks = nt_ceil_div(columns, BLOCK);
    x = nt_detach(x);
    if (columns % BLOCK) x = nt_pad(x, NT_INTS(0, blocks * BLOCK - columns), NT_PAD_CONSTANT, 0);
    return nt_unflatten(x, -1, NT_INTS(blocks, BLOCK));
}

static nt_tensor *in_rows(nt_tensor *blocks, int64_t columns, nt_dtype dtype) {
    nt_tensor *rows = nt_narrow(nt_flatten(blocks, -2, -1), -1, 0, columns);
    return nt_to(rows, (nt_options){.dtype = dtype}, NT_CONTIGUOUS_FORMAT, false);
}

/* float32 [..., 1]: 2^(exponents - 127), exactly. The least is subnormal, and 255 gives NaN. */
static nt_tensor *powers_of_two(nt_tensor *exponents) {
    nt_tensor *bits =
        nt_evaluate("e * one + (e == 0 || e == nan_scale ? half : 0)", "e one half nan_scale",
                    NT_LIST(nt_cast(exponents, NT_INT32), nt_integer(1 << FRACTION_BITS),
                            nt_integer(1 << (FRACTION_BITS - 1)), nt_integer(NAN_SCALE)));
    return nt_unsqueeze(nt_view_dtype(nt_cast(bits, NT_INT32), NT_FLOAT32), -1);
}

/* The exponent of a block's largest magnitude, less the largest exponent of the dtype. */
static nt_tensor *scales_of(nt_tensor *blocks, nt_dtype dtype) {
    nt_tensor *largest = nt_cast(nt_vector_norm(blocks, INFINITY, NT_INTS(-1), false), NT_FLOAT32);
    nt_tensor *bits = nt_view_dtype(nt_abs(largest), NT_INT32);
    nt_tensor *exponents = nt_bitwise_and(nt_bitwise_right_shift(bits, nt_integer(FRACTION_BITS)),
                                          nt_integer(NAN_SCALE));
    nt_tensor *scales = nt_evaluate(
        "e == nan_scale ? e : e > top ? e - top : 0", "e top nan_scale",
        NT_LIST(exponents, nt_integer(dtype == NT_FLOAT8_E5M2 ? 15 : 8), nt_integer(NAN_SCALE)));
    return nt_to(scales, (nt_options){.dtype = NT_UINT8}, NT_CONTIGUOUS_FORMAT, false);
}

static bool values_ok(const char *op, const nt_tensor *x, nt_dtype dtype) {
    if (!nt_dtype_is_float8(dtype))
        return nt_fail(NT_ERROR_DTYPE, "%s: got %s; the values are float8_e4m3fn or float8_e5m2",
                       op, nt_dtype_name(dtype));
    return nt_ndim(x) > 0 ||
           nt_fail(NT_ERROR_SHAPE, "%s: got a 0-d tensor; pass it as [..., columns]", op);
}

nt_mxfp8 nt_pack_mxfp8(nt_tensor *x, nt_dtype dtype) {
    const char *op = "pack_mxfp8";
    if (dtype == NT_DTYPE_DEFAULT) dtype = NT_FLOAT8_E4M3FN;
    if (!nt_inputs_ok(op, x) || !nt_check_float(op, "values", x) || !values_ok(op, x, dtype))
        return (nt_mxfp8){0};
    nt_scope scope = nt_scope_begin();
    nt_tensor *scales = nt_scope_end_keeping(scope, scales_of(in_blocks(x), dtype));
    scope = nt_scope_begin();
    /* The specification clamps to the largest finite value, where E5M2 would reach infinity. */
    nt_tensor *scaled = nt_evaluate("clamp(x / scale, -top, top)", "x scale top",
                                    NT_LIST(in_blocks(x), powers_of_two(scales),
                                            nt_number(dtype == NT_FLOAT8_E5M2 ? 57344 : 448)));
    nt_tensor *values = nt_scope_end_keeping(scope, in_rows(scaled, nt_size(x, -1), dtype));
    return values ? (nt_mxfp8){values, scales} : (nt_mxfp8){0};
}

nt_tensor *nt_unpack_mxfp8(nt_mxfp8 packed, nt_dtype dtype) {
    const char *op = "unpack_mxfp8";
    nt_tensor *values = packed.values, *scales = packed.scales;
    if (dtype == NT_DTYPE_DEFAULT) dtype = NT_FLOAT32;
    if (!nt_inputs_ok(op, values, scales) || !values_ok(op, values, nt_dtype_of(values)))
        return NULL;
    if (nt_dtype_of(scales) != NT_UINT8 || !nt_dtype_is_float(dtype))
        return nt_fail(NT_ERROR_DTYPE,
                       "%s: got scales of %s and the dtype %s; pass uint8 scales and a float dtype",
                       op, nt_dtype_name(nt_dtype_of(scales)), nt_dtype_name(dtype));
    nt_layout wanted = values->layout;
    wanted.shape[wanted.ndim - 1] = nt_ceil_div(nt_size(values, -1), BLOCK);
    if (!nt_same_ints(nt_shape(scales), nt_layout_shape(&wanted)))
        return nt_fail(NT_ERROR_SHAPE, "%s: got scales %s for values %s, which need %s", op,
                       nt_shape_text(scales).str, nt_shape_text(values).str,
                       nt_ints_text(nt_layout_shape(&wanted)).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *factors = nt_cast(powers_of_two(scales), nt_compute_dtype(dtype));
    nt_tensor *blocks = nt_widened_times(in_blocks(values), factors, dtype);
    return nt_scope_end_keeping(scope, in_rows(blocks, nt_size(values, -1), dtype));
}
