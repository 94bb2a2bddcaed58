/* Every pass of each convolution kernel on the GPU. An argument names one kernel to force. */
#include "against_cpu.h"
#include "cuda/conv/conv.h"

typedef struct {
    int64_t x[5], weight[5]; /* ended by 0 */
    int64_t stride, padding, dilation, groups;
    nt_dtype dtype;
    bool transposed, tf32;
} conv_case;

static const conv_case common_cases[] = {
    {{3, 3, 21, 19}, {72, 3, 3, 3}, 1, 1, 1, 1, NT_BFLOAT16, false, false},
    {{3, 24, 7, 9}, {40, 24, 3, 3}, 2, 1, 1, 1, NT_BFLOAT16, false, false},
    {{2, 8, 5, 6}, {16, 8, 1, 1}, 3, 0, 1, 1, NT_BFLOAT16, false, false}, /* phases with no taps */
    {{2, 12, 5, 6}, {20, 12, 1, 1}, 1, 0, 1, 1, NT_FLOAT32, false, false},
    {{2, 6, 4, 5, 6}, {10, 3, 2, 3, 2}, 2, 2, 2, 2, NT_FLOAT32, false, false},
    {{2, 16, 9, 8}, {16, 1, 5, 5}, 2, 2, 1, 16, NT_BFLOAT16, false, false},
    {{3, 38, 9, 14}, {38, 1, 3, 2}, 1, 3, 1, 38, NT_BFLOAT16, false, false}};

/* The stand-in takes too long to compile these. */
static const conv_case further_cases[] = {
    {{210, 16, 31, 32}, {16, 16, 3, 3}, 2, 1, 1, 1, NT_BFLOAT16, false, false}, /* many waves */
    {{40, 64, 32, 32}, {64, 64, 3, 3}, 1, 1, 1, 1, NT_BFLOAT16, false, false},
    {{150, 64, 16, 16}, {128, 64, 3, 3}, 1, 1, 1, 1, NT_BFLOAT16, false, false},
    {{70, 128, 16, 16}, {256, 128, 3, 3}, 2, 1, 1, 1, NT_BFLOAT16, false, false},
    {{37, 128, 8, 8}, {256, 128, 1, 1}, 2, 0, 1, 1, NT_BFLOAT16, false, false},
    {{9, 200, 4, 4}, {136, 200, 3, 3}, 1, 1, 1, 1, NT_BFLOAT16, false, false},
    {{2, 32, 19, 21}, {16, 32, 7, 7}, 1, 3, 1, 1, NT_BFLOAT16, false, false},
    {{2, 32, 19, 21}, {16, 32, 3, 2}, 1, 1, 2, 1, NT_BFLOAT16, false, false},
    {{2, 32, 19, 21}, {16, 32, 3, 3}, 2, 5, 5, 1, NT_BFLOAT16, false, false},
    {{5, 72, 7, 7}, {72, 48, 4, 4}, 2, 1, 1, 1, NT_BFLOAT16, true, false},
    {{3, 40, 301}, {24, 40, 5}, 3, 2, 1, 1, NT_BFLOAT16, false, false},
    {{5, 128, 14, 14}, {128, 4, 3, 3}, 1, 1, 1, 32, NT_BFLOAT16, false, false},
    {{3, 168, 15, 13}, {168, 24, 3, 3}, 2, 1, 1, 7, NT_BFLOAT16, false, false},
    {{3, 72, 9, 9}, {264, 6, 1, 1}, 1, 0, 1, 12, NT_BFLOAT16, false, false},
    {{2, 320, 7, 7}, {48, 160, 3, 3}, 1, 1, 1, 2, NT_BFLOAT16, false, false},
    {{2, 80, 6, 7}, {80, 10, 4, 4}, 2, 1, 1, 4, NT_BFLOAT16, true, false},
    {{70, 96, 28, 28}, {96, 1, 7, 7}, 1, 3, 1, 96, NT_BFLOAT16, false, false},
    {{3, 7, 14, 30}, {7, 1, 3, 3}, 2, 1, 1, 7, NT_FLOAT32, false, false},
    {{3, 150, 99}, {150, 1, 31}, 1, 15, 1, 150, NT_FLOAT16, true, false},
    {{20, 3, 32, 32}, {64, 3, 7, 7}, 2, 3, 1, 1, NT_BFLOAT16, false, false},
    {{4, 32, 14, 14}, {64, 32, 3, 3}, 1, 1, 1, 1, NT_FLOAT16, false, false},
    {{30, 32, 24, 24}, {128, 32, 3, 3}, 1, 1, 1, 1, NT_FLOAT32, false, true},
    {{2, 5, 6, 7}, {5, 4, 3, 3}, 2, 1, 1, 1, NT_FLOAT64, true, false},
    {{3, 5, 40}, {15, 1, 4}, 2, 1, 3, 5, NT_FLOAT32, false, false}};

static nt_ints shape_of(const int64_t *sizes) {
    nt_ints shape = {sizes, 0};
    while (shape.count < 5 && sizes[shape.count]) shape.count++;
    return shape;
}

static nt_tensor *convolve(nt_tensor *const *in, const void *context) {
    const conv_case *c = context;
    const nt_conv_options options = {.stride = NT_INTS(c->stride),
                                     .padding = NT_INTS(c->padding),
                                     .dilation = NT_INTS(c->dilation),
                                     .groups = c->groups};
    const int ndim = nt_ndim(in[0]);
    if (c->transposed)
        return (ndim == 3 ? nt_conv_transpose1d : nt_conv_transpose2d)(in[0], in[1], in[2],
                                                                       &options);
    return (ndim == 3   ? nt_conv1d
            : ndim == 4 ? nt_conv2d
                        : nt_conv3d)(in[0], in[1], in[2], &options);
}

static void check_case(const conv_case *c, bool biased) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = random_values(shape_of(c->x), c->dtype),
              *weight = random_values(shape_of(c->weight), c->dtype);
    const int64_t outputs = c->transposed ? c->weight[1] * c->groups : c->weight[0];
    nt_tensor *bias = biased ? random_values(NT_SHAPE(outputs), c->dtype) : NULL;
    nt_flag_set(NT_FLAG_CONV_TF32, c->tf32);
    if (!CHECK(matches_cpu(convolve, c, NT_LIST(x, weight, bias), true,
                           tolerance_of(c->tf32 ? NT_FLOAT16 : c->dtype))))
        printf("for input %s and weight %s of %s\n", nt_shape_text(x).str,
               nt_shape_text(weight).str, nt_dtype_name(c->dtype));
    nt_scope_end(scope);
}

static void check_cases(void) {
    for (int i = 0; i < NT_COUNT_OF(common_cases); i++) check_case(&common_cases[i], true);
    for (int i = 0; !on_standin() && i < NT_COUNT_OF(further_cases); i++)
        check_case(&further_cases[i], i % 2 == 0);
}

static nt_tensor *convolve_under_autocast(nt_tensor *const *in, const void *context) {
    const nt_autocast outer = nt_autocast_set(NT_DEVICE_CUDA, (nt_autocast){true, NT_BFLOAT16});
    nt_tensor *y = convolve(in, context);
    nt_autocast_set(NT_DEVICE_CUDA, outer);
    return y;
}

/* The operands are exact in bfloat16, so a gradient that is never rounded is good to float32. */
static void autocast_leaves_the_weights_gradient_wide(void) {
    const conv_case *c = &common_cases[1];
    nt_tensor *x = random_values(shape_of(c->x), NT_BFLOAT16), *gradient = NULL, *results[2];
    nt_tensor *weight = nt_cast(random_values(shape_of(c->weight), NT_BFLOAT16), NT_FLOAT32);
    for (int i = 0; i < 2; i++) {
        const nt_device device = i ? NT_CPU : NT_CUDA(0);
        nt_tensor *in[] = {as_input(x, device, false), as_input(weight, device, true), NULL};
        nt_tensor *y = convolve_under_autocast(in, c);
        if (!gradient) gradient = random_values(nt_shape(y), NT_BFLOAT16);
        backward_from(y, gradient);
        results[i] = nt_grad(in[1]);
    }
    CHECK(agrees(results[0], results[1], tolerance_of(NT_FLOAT32)));
}

static void an_unknown_kernel_is_refused(void) {
    nt_conv_force("winograd");
    CHECK_ERROR(NT_ERROR_VALUE, "winograd");
}

int main(int argc, char **argv) {
    skip_without_gpu();
    nt_manual_seed(0);
    printf("cuDNN: %d\n", nt_cudnn_version());
    /* Forcing a kernel leaves the best of ours for what it cannot do. */
    const char *const kernels[] = {argc > 1 ? argv[1] : "hopper", "gather", "cudnn"};
    for (int i = 0; i < (argc > 1 || on_standin() ? 1 : NT_COUNT_OF(kernels)); i++) {
        nt_conv_force(kernels[i]);
        RUN(autocast_leaves_the_weights_gradient_wide);
        RUN(check_cases);
    }
    RUN(an_unknown_kernel_is_refused);
    return finish();
}
