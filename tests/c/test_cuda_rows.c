/* Softmax, the norms and cross-entropy on the GPU. */
#include "against_cpu.h"
#include "dispatch/apply.h"
#include "dispatch/attrs/softmax.h"

typedef struct {
    int64_t rows, width;
    int skipped; /* elements before the first, which misalign it */
    nt_dtype dtype;
    bool other_form; /* the logarithm, RMSNorm or label smoothing */
} row_case;

/* Teams within a warp, of a few warps, and with rows in shared memory and beyond it. */
static const row_case common_cases[] = {
    {37, 65, 0, NT_BFLOAT16, false},    {9, 1, 0, NT_BFLOAT16, false},
    {70, 384, 0, NT_BFLOAT16, false},   {5, 3000, 0, NT_BFLOAT16, false},
    {2, 120007, 0, NT_BFLOAT16, false}, {2, 16392, 0, NT_BFLOAT16, false},
    {19, 768, 1, NT_FLOAT32, true},     {11, 300, 0, NT_BFLOAT16, false}};

/* The stand-in takes too long to compile these. */
static const row_case further_cases[] = {
    {1500, 768, 0, NT_FLOAT32, false}, {4099, 384, 0, NT_FLOAT32, false},
    {9, 50257, 0, NT_BFLOAT16, true},  {9, 50304, 0, NT_FLOAT32, false},
    {300, 4096, 0, NT_FLOAT16, true},  {33, 10, 3, NT_FLOAT16, false},
    {21, 130, 0, NT_FLOAT64, false},   {3, 9001, 0, NT_FLOAT64, true},
    {21, 1023, 0, NT_FLOAT32, false},  {21, 131, 0, NT_FLOAT16, true}};

static nt_tensor *rows_of(nt_tensor *flat, const row_case *c) {
    return nt_view(nt_narrow(flat, 0, c->skipped, c->rows * c->width), NT_SHAPE(c->rows, c->width));
}

static nt_tensor *softmax(nt_tensor *const *in, const void *context) {
    const row_case *c = context;
    return (c->other_form ? nt_log_softmax : nt_softmax)(rows_of(in[0], c), -1);
}

static nt_tensor *norm(nt_tensor *const *in, const void *context) {
    const row_case *c = context;
    if (c->other_form) return nt_rms_norm(rows_of(in[0], c), NT_SHAPE(c->width), in[1], 1e-5);
    return nt_layer_norm(rows_of(in[0], c), NT_SHAPE(c->width), in[1], in[2], 1e-5);
}

static nt_tensor *cross_entropy(nt_tensor *const *in, const void *context) {
    const row_case *c = context;
    return nt_cross_entropy(
        rows_of(in[0], c), in[1],
        &(nt_cross_entropy_options){NULL, -100, c->other_form ? 0.1 : 0, NT_REDUCTION_NONE});
}

static void check_case(const row_case *c) {
    const nt_scope scope = nt_scope_begin();
    const int failed_before = failed_checks;
    const double tolerance = tolerance_of(c->dtype);
    nt_tensor *x = random_values(NT_SHAPE(c->skipped + c->rows * c->width), c->dtype);
    nt_tensor *weight = random_values(NT_SHAPE(c->width), c->dtype);
    nt_tensor *bias = c->other_form ? NULL : random_values(NT_SHAPE(c->width), c->dtype);
    nt_tensor *targets =
        nt_randint(0, c->width, NT_SHAPE(c->rows), (nt_options){NT_INT64, NT_CPU}, NULL);
    nt_fill_(nt_select(targets, 0, 1), -100);
    CHECK(matches_cpu(softmax, c, NT_LIST(x), true, tolerance));
    CHECK(matches_cpu(norm, c, NT_LIST(x, weight, bias), true, tolerance));
    CHECK(matches_cpu(cross_entropy, c, NT_LIST(x, targets), true, tolerance));
    if (failed_checks > failed_before)
        printf("in [%d, %d] of %s\n", (int)c->rows, (int)c->width, nt_dtype_name(c->dtype));
    nt_scope_end(scope);
}

static void every_tiling_matches_the_cpu(void) {
    for (int i = 0; i < NT_COUNT_OF(common_cases); i++) check_case(&common_cases[i]);
    for (int i = 0; !on_standin() && i < NT_COUNT_OF(further_cases); i++)
        check_case(&further_cases[i]);
}

static void softmax_survives_extremes(void) {
    nt_tensor *x = FLOATS(-INFINITY, 1, 2, -INFINITY, -INFINITY, -INFINITY, -3e38F, -3e38F, -3e38F,
                          3e38F, 0, -3e38F, 1, NAN, 2);
    CHECK(matches_cpu(softmax, &(row_case){.rows = 5, .width = 3}, NT_LIST(nt_cast(x, NT_BFLOAT16)),
                      false, 1e-2));
}

static void norms_take_missing_and_wide_parameters(void) {
    const row_case c = {.rows = 11, .width = 384}, empty = {.width = 384};
    nt_tensor *x = random_values(NT_SHAPE(c.rows * c.width), NT_BFLOAT16);
    nt_tensor *narrow = random_values(NT_SHAPE(c.width), NT_BFLOAT16),
              *wide = random_values(NT_SHAPE(c.width), NT_FLOAT32);
    CHECK(matches_cpu(norm, &c, NT_LIST(x, NULL, NULL), true, 2e-2));
    CHECK(matches_cpu(norm, &c, NT_LIST(x, NULL, narrow), true, 2e-2));
    CHECK(matches_cpu(norm, &c, NT_LIST(x, wide, wide), true, 2e-2));
    CHECK(matches_cpu(norm, &empty, NT_LIST(x, narrow, narrow), true, 0));
}

static nt_tensor *on_gpu(nt_tensor *x) { return as_input(x, NT_CUDA(0), false); }

static nt_tensor *blank(nt_ints shape, nt_dtype dtype) {
    return nt_empty(shape, (nt_options){dtype, NT_CUDA(0)});
}

/* With outputs that only `compile` would choose. */
static void run_op(const nt_op *op, const void *attrs, nt_tensors in, nt_tensors out) {
    nt_apply((nt_invocation){
        .op = &(nt_op){.name = "test", .kernels[NT_DEVICE_CUDA] = op->kernels[NT_DEVICE_CUDA]},
        .attrs = attrs,
        .in = in,
        .out = (nt_tensor **)out.items,
        .out_count = out.count});
}

static void cross_entropy_may_overwrite_its_logits(void) {
    const nt_cross_entropy_attrs attrs = {.ignore_index = -100};
    nt_tensor *x = on_gpu(random_values(NT_SHAPE(3, 20001), NT_BFLOAT16)),
              *dx = blank(nt_shape(x), NT_BFLOAT16);
    nt_tensor *targets = nt_arange(0, 3, 1, (nt_options){NT_INT64, NT_CUDA(0)});
    nt_tensor *loss = blank(NT_SHAPE(3), NT_FLOAT32),
              *statistics = blank(NT_SHAPE(3, 2), NT_FLOAT32);
    run_op(&nt_op_cross_entropy, &attrs, NT_LIST(x, targets), NT_LIST(loss, statistics));
    run_op(&nt_op_cross_entropy_backward, &attrs, NT_LIST(loss, x, targets, statistics),
           NT_LIST(dx));
    run_op(&nt_op_cross_entropy_backward, &attrs, NT_LIST(loss, x, targets, statistics),
           NT_LIST(x));
    CHECK_CLOSE(x, dx, 0);
}

static void a_bad_target_is_reported(void) {
    nt_tensor *x = nt_zeros(NT_SHAPE(2, 65), (nt_options){NT_BFLOAT16, NT_CUDA(0)});
    nt_cross_entropy(
        x, nt_from_data((int64_t[]){3, 65}, NT_SHAPE(2), (nt_options){NT_INT64, NT_CUDA(0)}),
        &(nt_cross_entropy_options){NULL, -100, 0, NT_REDUCTION_NONE});
    nt_synchronize(NT_CUDA(0));
    CHECK_ERROR(NT_ERROR_INDEX, "65");
}

static void rows_reach_past_two_billion_elements(void) {
    const int64_t rows = 45000, width = 50264;
    size_t free_bytes = 0, total_bytes = 0;
    nt_memory_info(NT_CUDA(0), &free_bytes, &total_bytes);
    if (on_standin() || free_bytes < (size_t)16 << 30) {
        puts("skipped two billion elements: they need a real GPU with 16 GiB free");
        return;
    }
    nt_tensor *x = nt_zeros(NT_SHAPE(rows, width), (nt_options){NT_BFLOAT16, NT_CUDA(0)});
    nt_tensor *row = random_values(NT_SHAPE(width), NT_BFLOAT16), *exact = nt_cast(row, NT_FLOAT64);
    nt_copy_(nt_select(x, 0, -1), row, false);
    CHECK(agrees(nt_sum(x, NT_INTS(0), false, NT_DTYPE_DEFAULT), exact, 0));
    CHECK(agrees(nt_sum(x, NT_NO_INTS, false, NT_FLOAT32),
                 nt_sum(exact, NT_NO_INTS, false, NT_DTYPE_DEFAULT), 1e-3));
    CHECK(agrees(nt_select(nt_softmax(x, -1), 0, -1), nt_softmax(exact, -1), 1e-2));
    CHECK(agrees(nt_select(nt_rms_norm(x, NT_SHAPE(width), NULL, 1e-5), 0, -1),
                 nt_rms_norm(exact, NT_SHAPE(width), NULL, 1e-5), 1e-2));
}

int main(void) {
    skip_without_gpu();
    nt_manual_seed(0);
    RUN(every_tiling_matches_the_cpu);
    RUN(softmax_survives_extremes);
    RUN(norms_take_missing_and_wide_parameters);
    RUN(cross_entropy_may_overwrite_its_logits);
    RUN(a_bad_target_is_reported);
    RUN(rows_reach_past_two_billion_elements);
    return finish();
}
