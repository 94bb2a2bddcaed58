/* Matmuls of int8 and float8. */
#include "ops/scaled_matmul.h"

#include "dispatch/attrs/matmul.h"

/* Float64 holds every sum of int8 products exactly, and float32 every product of two float8. */
static void decompose(const nt_invocation *call) {
    nt_tensor *const *in = call->in.items;
    const bool is_integer = nt_dtype_of(in[NT_MATMUL_A]) == NT_INT8;
    const nt_dtype wide = is_integer ? NT_FLOAT64 : NT_FLOAT32;
    nt_tensor *y = nt_matmul(nt_cast(in[NT_MATMUL_A], wide), nt_cast(in[NT_MATMUL_B], wide));
    if (is_integer) y = nt_cast(nt_cast(y, NT_INT64), NT_INT32);
    if (in[NT_MATMUL_A_SCALE])
        y = nt_evaluate("y * rows * columns", "y rows columns",
                        NT_LIST(y, nt_reshape(in[NT_MATMUL_A_SCALE], NT_SHAPE(-1, 1)),
                                nt_reshape(in[NT_MATMUL_B_SCALE], NT_SHAPE(1, -1))));
    nt_convert_into(call->out[0], in[NT_MATMUL_BIAS] ? nt_add(y, in[NT_MATMUL_BIAS]) : y);
}

const nt_op nt_op_scaled_matmul = {.name = "_scaled_mm",
                                   .inputs = "a b bias? a_scale? b_scale?",
                                   .outputs = "y",
                                   NT_ATTRS(nt_matmul_attrs, fast_sums),
                                   .takes_float8 = true,
                                   .decompose = decompose,
                                   .cost = nt_cost_of_matmul,
                                   .takes_epilogue = true,
                                   NT_CUDA_KERNEL(scaled_matmul)};

/* A sum of nothing becomes that of one zero. */
static nt_tensor *as_operand(nt_tensor *x, int k_dim) {
    const nt_layout *layout = &x->layout;
    if (layout->shape[k_dim] == 0)
        return nt_zeros(k_dim ? NT_SHAPE(layout->shape[0], 1) : NT_SHAPE(1, layout->shape[1]),
                        (nt_options){layout->dtype, nt_device_of(x)});
    return nt_matrix_of(layout->shape, layout->strides, 2).valid
               ? x
               : nt_clone(x, NT_CONTIGUOUS_FORMAT);
}

static nt_tensor *dense(nt_tensor *x) { return x ? nt_contiguous(x) : NULL; }

nt_tensor *nt_multiply_scaled(nt_scaled_product product) {
    nt_layout result;
    if (nt_failed() || !nt_layout_init(&result, product.name, product.dtype,
                                       NT_SHAPE(nt_size(product.a, 0), nt_size(product.b, 1))))
        return NULL;
    nt_tensor *bias = product.bias ? nt_cast(product.bias, product.dtype) : NULL, *out = NULL;
    nt_apply(
        (nt_invocation){.op = &nt_op_scaled_matmul,
                        .name = product.name,
                        .attrs = &(nt_matmul_attrs){.fast_sums = product.fast_sums},
                        .in = NT_LIST(as_operand(product.a, 1), as_operand(product.b, 0),
                                      dense(bias), dense(product.a_scale), dense(product.b_scale)),
                        .out = &out,
                        .out_count = 1,
                        .results = &result});
    return nt_failed() ? NULL : out;
}

static bool matrices_ok(const char *op, nt_tensor *a, nt_tensor *b) {
    if (!nt_inputs_ok(op, a, b)) return false;
    if (nt_ndim(a) == 2 && nt_ndim(b) == 2 && nt_size(a, 1) == nt_size(b, 0)) return true;
    return nt_fail(NT_ERROR_SHAPE,
                   "%s: shapes %s and %s cannot be multiplied; pass [m, k] and [k, n], with the "
                   "same k",
                   op, nt_shape_text(a).str, nt_shape_text(b).str);
}

static bool are_int8(const nt_tensor *a, const nt_tensor *b) {
    return nt_dtype_of(a) == NT_INT8 && nt_dtype_of(b) == NT_INT8;
}

static bool are_float8(const nt_tensor *a, const nt_tensor *b) {
    return nt_dtype_is_float8(nt_dtype_of(a)) && nt_dtype_is_float8(nt_dtype_of(b));
}

static void *refuse_dtypes(const char *op, const nt_tensor *a, const nt_tensor *b,
                           const char *wanted) {
    return nt_fail(NT_ERROR_RUNTIME, "%s: got %s and %s; pass two matrices of %s", op,
                   nt_dtype_name(nt_dtype_of(a)), nt_dtype_name(nt_dtype_of(b)), wanted);
}

nt_tensor *nt_int_mm(nt_tensor *a, nt_tensor *b) {
    const char *op = "_int_mm";
    if (!matrices_ok(op, a, b)) return NULL;
    if (!are_int8(a, b)) return refuse_dtypes(op, a, b, "int8");
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(
        scope, nt_multiply_scaled((nt_scaled_product){op, a, b, .dtype = NT_INT32}));
}

static bool scale_ok(const char *op, const char *name, const nt_tensor *scale, nt_ints by_line) {
    if (nt_dtype_of(scale) == NT_FLOAT32 &&
        (nt_numel(scale) == 1 || nt_same_ints(nt_shape(scale), by_line)))
        return true;
    return nt_fail(NT_ERROR_RUNTIME,
                   "%s: got %s of %s %s; pass float32, with one value or as [%lld, %lld]", op, name,
                   nt_dtype_name(nt_dtype_of(scale)), nt_shape_text(scale).str,
                   (long long)by_line.items[0], (long long)by_line.items[1]);
}

/* Checks what follows the sums, and rounds them last if the result is float8. */
static nt_tensor *multiply_to_floats(nt_scaled_product product) {
    const nt_dtype dtype = product.dtype;
    const int64_t n = nt_size(product.b, 1);
    if (!nt_dtype_is_float(dtype) || dtype == NT_FLOAT64)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: got the result dtype %s; pass float32, bfloat16, float16 or a float8",
                       product.name, nt_dtype_name(dtype));
    if (product.bias && nt_numel(product.bias) != n)
        return nt_fail(NT_ERROR_SHAPE, "%s: got bias %s; pass one value for each of %lld columns",
                       product.name, nt_shape_text(product.bias).str, (long long)n);
    if (product.bias) product.bias = nt_reshape(product.bias, NT_SHAPE(n));
    if (!nt_dtype_is_float8(dtype)) return nt_multiply_scaled(product);
    product.dtype = NT_FLOAT32;
    return nt_cast(nt_multiply_scaled(product), dtype);
}

nt_tensor *nt_scaled_mm(nt_tensor *a, nt_tensor *b, nt_tensor *a_scale, nt_tensor *b_scale,
                        nt_scaled_mm_options options) {
    const char *op = "_scaled_mm";
    if (!matrices_ok(op, a, b) || !nt_inputs_ok(op, a_scale, b_scale)) return NULL;
    if (!are_int8(a, b) && !are_float8(a, b)) return refuse_dtypes(op, a, b, "float8, or of int8");
    if (!scale_ok(op, "scale_a", a_scale, NT_SHAPE(nt_size(a, 0), 1)) ||
        !scale_ok(op, "scale_b", b_scale, NT_SHAPE(1, nt_size(b, 1))))
        return NULL;
    if (options.dtype == NT_DTYPE_DEFAULT)
        options.dtype = are_int8(a, b) ? NT_FLOAT32 : nt_dtype_of(a);
    const nt_scope scope = nt_scope_begin();
    const nt_scaled_product product = {
        op, a, b, options.bias, a_scale, b_scale, options.dtype, options.fast_accumulation};
    return nt_scope_end_keeping(scope, multiply_to_floats(product));
}

/* It unpacks to bfloat16. Scaling each sum of 32 products in the kernel would take two instructions
 * a result, which is more than Hopper can issue in the time of the bfloat16 matmul. */
nt_tensor *nt_mxfp8_linear(nt_mxfp8 x, nt_mxfp8 weight, nt_tensor *bias, nt_dtype dtype) {
    const char *op = "mxfp8_linear";
    if (!nt_inputs_ok(op, x.values, weight.values)) return NULL;
    if (nt_ndim(x.values) < 1 || nt_ndim(weight.values) != 2 ||
        nt_size(x.values, -1) != nt_size(weight.values, 1))
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got x %s and weight %s; pass x as [..., in] and weight as [out, in], "
                       "with the same 'in'",
                       op, nt_shape_text(x.values).str, nt_shape_text(weight.values).str);
    const nt_scope scope = nt_scope_begin();
    nt_layout shape = x.values->layout;
    shape.shape[shape.ndim - 1] = 1;
    nt_tensor *a = nt_reshape(nt_unpack_mxfp8(x, NT_BFLOAT16),
                              NT_SHAPE(nt_layout_count(&shape), nt_size(x.values, -1)));
    nt_tensor *b = nt_transpose(nt_unpack_mxfp8(weight, NT_BFLOAT16), 0, 1);
    const nt_scaled_product product = {op, a, b, bias,
                                       .dtype = dtype == NT_DTYPE_DEFAULT ? NT_FLOAT32 : dtype};
    shape.shape[shape.ndim - 1] = nt_size(weight.values, 0);
    nt_tensor *y = nt_failed() ? NULL : multiply_to_floats(product);
    return nt_scope_end_keeping(scope, nt_reshape_result(y, nt_layout_shape(&shape)));
}
