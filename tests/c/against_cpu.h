/* Runs a function and its gradients on the GPU, and holds them to the CPU's in float64. */
#ifndef NT_TESTS_AGAINST_CPU_H
#define NT_TESTS_AGAINST_CPU_H

#include "base/compiler.h"
#include "gpu.h"

#define MAX_TESTED_INPUTS 4

/* An input may be NULL. */
typedef nt_tensor *tested_function(nt_tensor *const *in, const void *context);

static inline nt_tensor *random_values(nt_ints shape, nt_dtype dtype) {
    return nt_cast(nt_randn(shape, (nt_options){NT_FLOAT32, NT_CPU}, NULL), dtype);
}

/* A few roundings of the dtype, as a share of the typical value. */
static inline double tolerance_of(nt_dtype dtype) {
    if (dtype == NT_BFLOAT16) return 2e-2;
    if (dtype == NT_FLOAT16) return 3e-3;
    return dtype == NT_FLOAT32 ? 3e-5 : 1e-11;
}

/* Errors count against the root mean square of `want`, so that small values are tested too. */
static inline bool agrees(nt_tensor *got, nt_tensor *want, double tolerance) {
    if (!got || !want) return false;
    if (!nt_dtype_is_float(nt_dtype_of(got)) || nt_numel(want) == 0) return close_to(got, want, 0);
    const double norm = nt_item(nt_vector_norm(want, 2, NT_NO_INTS, false));
    nt_tensor *scale =
        nt_number(isfinite(norm) && norm > 1e-9 ? norm / sqrt((double)nt_numel(want)) : 1);
    got = nt_to(got, (nt_options){NT_FLOAT64, NT_CPU}, NT_PRESERVE_FORMAT, false);
    return close_to(nt_div(got, scale), nt_div(want, scale), tolerance);
}

static inline nt_tensor *as_input(nt_tensor *x, nt_device device, bool differentiate) {
    if (!x) return NULL;
    const bool is_float = nt_dtype_is_float(nt_dtype_of(x));
    const nt_dtype dtype = is_float && device.type == NT_DEVICE_CPU ? NT_FLOAT64 : nt_dtype_of(x);
    x = nt_detach(nt_to(x, (nt_options){dtype, device}, NT_PRESERVE_FORMAT, false));
    return is_float && differentiate ? nt_requires_grad_(x, true) : x;
}

static inline void backward_from(nt_tensor *result, nt_tensor *gradient) {
    gradient = nt_to(gradient, nt_options_of(result), NT_PRESERVE_FORMAT, false);
    nt_backward_with(NT_LIST(result), &(nt_backward_options){.gradients = NT_LIST(gradient)});
}

/* `inputs` are on the CPU. */
static inline bool matches_cpu(tested_function *function, const void *context, nt_tensors inputs,
                               bool differentiate, double tolerance) {
    nt_tensor *gpu[MAX_TESTED_INPUTS] = {0}, *cpu[MAX_TESTED_INPUTS] = {0};
    for (int i = 0; i < inputs.count; i++) {
        gpu[i] = as_input(inputs.items[i], NT_CUDA(0), differentiate);
        cpu[i] = as_input(inputs.items[i], NT_CPU, differentiate);
    }
    nt_tensor *got = function(gpu, context), *want = function(cpu, context);
    bool ok = agrees(got, want, tolerance);
    if (!ok) printf("the result differs\n");
    if (!differentiate || nt_failed()) return ok;
    nt_tensor *gradient = random_values(nt_shape(got), nt_dtype_of(got));
    backward_from(got, gradient);
    backward_from(want, gradient);
    for (int i = 0; i < inputs.count; i++) {
        if (!cpu[i] || !nt_requires_grad(cpu[i]) ||
            agrees(nt_grad(gpu[i]), nt_grad(cpu[i]), tolerance))
            continue;
        printf("the gradient of input %d differs\n", i);
        ok = false;
    }
    return ok;
}

#endif
