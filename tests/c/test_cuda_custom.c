/* Users' own kernels through the C API. */
#include "gpu.h"

#define KERNEL(...) "extern \"C\" __global__ void " #__VA_ARGS__

/* Its helper has the name of one in the prelude, and its pointers are restricted. */
static const char axpy_source[] = "__device__ float widen(float x) { return x; }\n" KERNEL(
    axpy(float *__restrict__ y, const float *__restrict__ x, const float *bias, float a, int n) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] += a * widen(x[i]) + (bias ? *bias : 0.0f);
    });

static const nt_launch_shape one_warp = {.threads = {32}};

static void test_a_kernel_runs_on_tensors(void) {
    const nt_custom_kernel *axpy = nt_compile_kernel(axpy_source, "axpy");
    CHECK(axpy == nt_compile_kernel(axpy_source, "axpy"));
    nt_tensor *y = FLOATS(1, 2, 3), *x = FLOATS(10, 20, 30);
    const uint64_t x_version = nt_version(x), y_version = nt_version(y);
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, x, NULL, nt_integer(2), nt_integer(3)));
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, x, FLOATS(100), nt_number(0.5), nt_integer(2)));
    CHECK_CLOSE(y, FLOATS(126, 152, 63), 0);
    CHECK(nt_version(x) == x_version && nt_version(y) == y_version + 2);
}

static void test_numbers_of_every_width_arrive(void) {
    const nt_custom_kernel *gather =
        nt_compile_kernel(KERNEL(gather(double *out, bool a, int8_t b, unsigned short c, long d,
                                        double e, const bfloat16 *f) {
                              out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e,
                              out[5] = nt::widen(*f);
                          }),
                          "gather");
    nt_tensor *out = nt_empty(NT_SHAPE(6), (nt_options){.dtype = NT_FLOAT64});
    nt_tensor *f = nt_full(NT_SHAPE(1), nt_number(1.5), (nt_options){.dtype = NT_BFLOAT16});
    nt_launch_kernel(gather, (nt_launch_shape){0},
                     NT_LIST(out, nt_boolean(true), nt_integer(-128), nt_integer(65535),
                             nt_integer(-((int64_t)1 << 40)), nt_number(0.25), f));
    CHECK_CLOSE(out, FLOATS(1, -128, 65535, -0x1p40F, 0.25F, 1.5F), 0);
}

static void test_arguments_are_checked(void) {
    const nt_custom_kernel *axpy = nt_compile_kernel(axpy_source, "axpy");
    nt_tensor *y = FLOATS(1, 2, 3), *one = nt_integer(1);
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, y));
    CHECK_ERROR(NT_ERROR_TYPE, "takes 5 arguments, but got 2");
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, nt_arange(0, 3, 1, NT_DEFAULTS), NULL, one, one));
    CHECK_ERROR(NT_ERROR_TYPE, "argument 2 has dtype int64, but the kernel takes float32");
    nt_tensor *on_host = nt_ones(NT_SHAPE(3), (nt_options){.device = NT_CPU});
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, on_host, NULL, one, one));
    CHECK_ERROR(NT_ERROR_RUNTIME, "argument 2 is on cpu");
    nt_tensor *gapped = nt_empty_strided(NT_SHAPE(3), NT_INTS(2), NT_DEFAULTS);
    nt_launch_kernel(axpy, one_warp, NT_LIST(gapped, y, NULL, one, one));
    CHECK_ERROR(NT_ERROR_VALUE, "argument 1 is not contiguous");
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, one, NULL, one, one));
    CHECK_ERROR(NT_ERROR_TYPE, "argument 2 is a number");
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, y, NULL, y, one));
    CHECK_ERROR(NT_ERROR_TYPE, "argument 4 is a tensor");
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, y, NULL, one, nt_number(2.5)));
    CHECK_ERROR(NT_ERROR_TYPE, "argument 5 is 2.5");
    nt_launch_kernel(axpy, one_warp, NT_LIST(y, y, NULL, one, nt_integer((int64_t)1 << 31)));
    CHECK_ERROR(NT_ERROR_VALUE, "argument 5 is 2147483648");
    CHECK_CLOSE(y, FLOATS(1, 2, 3), 0);
}

static void test_bad_sources_are_explained(void) {
    CHECK(!nt_compile_kernel(KERNEL(broken(float *y) { *y = missing; }), "broken"));
    CHECK_ERROR(NT_ERROR_COMPILE, "missing");
    CHECK(!nt_compile_kernel(axpy_source, "axpy); //"));
    CHECK_ERROR(NT_ERROR_VALUE, "plain name");
    CHECK(!nt_compile_kernel("__global__ void mangled() {}", "mangled"));
    CHECK_ERROR(NT_ERROR_VALUE, "declare it extern \"C\"");
    CHECK(!nt_compile_kernel(KERNEL(pair(float *y, float2 x) { *y = x.x; }), "pair"));
    CHECK_ERROR(NT_ERROR_TYPE, "parameter 2 cannot be passed");
}

int main(void) {
    skip_without_gpu();
    nt_set_default_device(NT_CUDA(0));
    RUN(test_a_kernel_runs_on_tensors);
    RUN(test_numbers_of_every_width_arrive);
    RUN(test_arguments_are_checked);
    RUN(test_bad_sources_are_explained);
    return finish();
}
