/* The narrow products, as a C program calls them. */
#include "check.h"

static nt_tensor *matrix(nt_tensor *values, int64_t rows, nt_dtype dtype) {
    return nt_cast(nt_reshape(values, NT_SHAPE(rows, -1)), dtype);
}

static void test_int8_sums_outgrow_their_operands(void) {
    nt_tensor *a = matrix(FLOATS(127, -128, 3, 4), 2, NT_INT8);
    CHECK_CLOSE(nt_int_mm(a, nt_transpose(a, 0, 1)),
                matrix(FLOATS(32513, -131, -131, 25), 2, NT_INT32), 0);
}

static void test_scales_come_before_the_bias(void) {
    nt_tensor *a = matrix(FLOATS(1, 2, 3, 4), 2, NT_FLOAT8_E4M3FN);
    nt_tensor *rows = matrix(FLOATS(1, 10), 2, NT_FLOAT32);
    const nt_scaled_mm_options options = {.bias = FLOATS(0, 1), .dtype = NT_FLOAT32};
    CHECK_CLOSE(nt_scaled_mm(a, a, rows, FLOATS(0.5f), options),
                matrix(FLOATS(3.5f, 6, 75, 111), 2, NT_FLOAT32), 0);
    CHECK(!nt_scaled_mm(a, a, NULL, rows, options));
    CHECK_ERROR(NT_ERROR_VALUE, "_scaled_mm");
}

static void test_mxfp8_is_rounded_only_when_it_is_packed(void) {
    const nt_mxfp8 x =
        nt_pack_mxfp8(nt_randn(NT_SHAPE(5, 70), (nt_options){0}, NULL), NT_DTYPE_DEFAULT);
    nt_tensor *values = nt_unpack_mxfp8(x, NT_DTYPE_DEFAULT);
    CHECK_CLOSE(nt_mxfp8_linear(x, x, NULL, NT_DTYPE_DEFAULT), nt_linear(values, values, NULL),
                1e-6);
}

static void test_a_float8_layer_has_gradients(void) {
    nt_tensor *x = nt_parameter(matrix(FLOATS(1, 2, -4, 8), 2, NT_FLOAT32));
    nt_tensor *weight = nt_parameter(matrix(FLOATS(0.25f, -1), 1, NT_FLOAT32));
    nt_tensor *y = nt_float8_linear(x, weight, NULL);
    nt_backward(nt_sum(y, NT_NO_INTS, false, NT_DTYPE_DEFAULT));
    CHECK_CLOSE(y, matrix(FLOATS(-1.75f, -9), 2, NT_FLOAT32), 1e-6);
    CHECK_CLOSE(nt_grad(weight), matrix(FLOATS(-3, 10), 1, NT_FLOAT32), 1e-6);
    CHECK_CLOSE(nt_grad(x), matrix(FLOATS(0.25f, -1, 0.25f, -1), 2, NT_FLOAT32), 1e-6);
}

int main(void) {
    RUN(test_int8_sums_outgrow_their_operands);
    RUN(test_scales_come_before_the_bias);
    RUN(test_mxfp8_is_rounded_only_when_it_is_packed);
    RUN(test_a_float8_layer_has_gradients);
    return finish();
}
