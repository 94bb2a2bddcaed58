/* Float8 and packed weights on the GPU, against the CPU. */
#include "both_devices.h"

static void float8(void) {
    nt_tensor *x = nt_view_dtype(integers(0, 1 << 16, NT_SHAPE(9001), NT_UINT16), NT_FLOAT16);
    SAME(nt_view_dtype(nt_cast(x, NT_FLOAT8_E4M3FN), NT_UINT8), 0);
    SAME(nt_view_dtype(nt_cast(x, NT_FLOAT8_E5M2), NT_UINT8), 0);
}

static void conversions(void) {
    nt_tensor *x = normals(NT_SHAPE(7, 128), NT_FLOAT32),
              *scales = normals(NT_SHAPE(7, 2), NT_FLOAT32);
    for (int format = NT_PACKED_INT8; format < NT_PACKED_FORMAT_COUNT; format++) {
        const nt_packed packed = nt_pack_scaled(x, (nt_packed_format)format, scales);
        SAME(packed.codes, 0);
        SAME(nt_unpack(&packed, NT_DTYPE_DEFAULT), 0);
    }
}

/* The weight is packed on the CPU, and scaled so that the sums are near 1. */
static void product(nt_packed_format format, nt_dtype dtype, int64_t batch, int64_t rows,
                    int64_t columns) {
    nt_tensor *values = nt_randn(NT_SHAPE(rows, columns), (nt_options){dtype, NT_CPU}, NULL);
    nt_packed weight = nt_pack(nt_mul(values, nt_number(0.02)), format, NT_DEFAULT_GROUP);
    weight.codes = on_default_device(weight.codes, NT_UINT8);
    weight.scales = on_default_device(weight.scales, dtype);
    nt_tensor *x = normals(NT_SHAPE(batch, columns), dtype), *bias = normals(NT_SHAPE(rows), dtype);
    SAME(nt_packed_linear(x, &weight, bias), rounding_of(dtype));
}

static void products(void) {
    product(NT_PACKED_INT8, NT_BFLOAT16, 1, 37, 2336);
    product(NT_PACKED_INT4, NT_BFLOAT16, 19, 70, 160);
    product(NT_PACKED_FP6_E2M3, NT_FLOAT16, 3, 17, 1184);
    product(NT_PACKED_INT4, NT_FLOAT16, 70, 131, 2208);
    product(NT_PACKED_FP6_E3M2, NT_FLOAT32, 5, 19, 1120);
}

static void bad_arguments_are_errors(void) {
    nt_tensor *x = nt_ones(NT_SHAPE(2, 32), NT_DEFAULTS);
    CHECK(!nt_pack(x, NT_PACKED_NONE, NT_DEFAULT_GROUP).codes && nt_error() == NT_ERROR_VALUE);
    nt_error_clear();
    CHECK(!nt_packed_linear(x, NULL, NULL) && nt_error() == NT_ERROR_VALUE);
    nt_error_clear();
    CHECK(!nt_unpack(&(nt_packed){0}, NT_FLOAT32) && nt_failed());
    nt_error_clear();
    CHECK(!nt_pack_mxfp8(NULL, NT_DTYPE_DEFAULT).values && nt_failed());
    nt_error_clear();
}

int main(void) {
    skip_without_gpu();
    RUN_ON_BOTH(float8);
    RUN_ON_BOTH(conversions);
    RUN_ON_BOTH(products);
    RUN(bad_arguments_are_errors);
    return finish();
}
