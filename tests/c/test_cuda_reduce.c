/* Reductions, scans, sorts, distances and Fourier transforms on the GPU. */
#include "against_cpu.h"

typedef enum {
    SUM,
    MEAN,
    PRODUCT,
    MAXIMUM,
    FIRST_MINIMUM,
    RUNNING_SUM,
    RUNNING_PRODUCT,
    NORM,
    RUNNING_MAXIMUM,
    RUNNING_LOG_SUM,
    LARGEST_FEW,
    MEDIAN,
    ASCENDING,
    DESCENDING
} kind;

/* The operand is a view of a flat array, and `dims` has a bit for each dimension to go along. */
typedef struct {
    kind kind;
    nt_dtype dtype;
    int64_t shape[3], strides[3], offset;
    unsigned dims;
} reduce_case;

static const reduce_case cases[] = {
    {SUM, NT_BFLOAT16, {1, 1, 300007}, {0, 0, 1}, 3, 7},   /* ragged, in splits */
    {SUM, NT_BFLOAT16, {1, 41, 77}, {0, 77, 1}, 0, 4},     /* ragged rows */
    {SUM, NT_BFLOAT16, {1, 1500, 384}, {0, 384, 1}, 0, 2}, /* columns in packets and splits */
    {SUM, NT_BFLOAT16, {3, 16, 40}, {1000, 1, 16}, 0, 4},  /* the same, with outputs apart */
    {MEAN, NT_FLOAT32, {6, 5, 64}, {320, 64, 1}, 0, 5},    /* two loops of packets */
    {SUM, NT_FLOAT32, {1, 2100, 7}, {0, 7, 1}, 0, 2},      /* odd columns */
    {SUM, NT_FLOAT32, {1, 0, 7}, {0, 7, 1}, 0, 2},         /* nothing */
    {SUM, NT_FLOAT32, {4, 9, 5}, {0, 11, 2}, 1, 3},        /* expanded and stepped */
    {SUM, NT_BOOL, {1, 3, 1001}, {0, 1001, 1}, 0, 4},
    {PRODUCT, NT_FLOAT64, {1, 5, 19}, {0, 19, 1}, 0, 4},
    {MAXIMUM, NT_INT16, {1, 300, 24}, {0, 24, 1}, 0, 2},
    {FIRST_MINIMUM, NT_BFLOAT16, {1, 2, 90001}, {0, 90001, 1}, 0, 4},
    {FIRST_MINIMUM, NT_INT8, {1, 2000, 16}, {0, 16, 1}, 0, 2},
    {RUNNING_SUM, NT_FLOAT32, {1, 2, 9001}, {0, 9001, 1}, 0, 4}, /* in chunks */
    {RUNNING_SUM, NT_FLOAT32, {2, 700, 3}, {2100, 3, 1}, 0, 2},
    {RUNNING_SUM, NT_INT64, {1, 50, 5}, {0, 5, 1}, 0, 4},
    {RUNNING_PRODUCT, NT_FLOAT64, {1, 3, 40}, {0, 40, 1}, 0, 4},
    {NORM, NT_BFLOAT16, {1, 41, 77}, {0, 77, 1}, 0, 4},
    {RUNNING_MAXIMUM, NT_BFLOAT16, {1, 2, 9001}, {0, 9001, 1}, 0, 4},
    {RUNNING_LOG_SUM, NT_FLOAT32, {1, 2, 9001}, {0, 9001, 1}, 0, 4},
    {LARGEST_FEW, NT_BFLOAT16, {1, 3, 700}, {0, 700, 1}, 0, 4},  /* a block for each row */
    {MEDIAN, NT_BFLOAT16, {1, 1, 40000}, {0, 0, 1}, 0, 4},       /* several */
    {ASCENDING, NT_BFLOAT16, {1, 300, 11}, {0, 11, 1}, 0, 4},    /* rows share a tile */
    {DESCENDING, NT_BFLOAT16, {1, 2, 9000}, {0, 9000, 1}, 0, 4}, /* merges, with many ties */
    {ASCENDING, NT_INT64, {1, 1, 2049}, {0, 0, 1}, 0, 4}};

static nt_tensor *evaluate(nt_tensor *const *in, const void *context) {
    const reduce_case *c = context;
    nt_tensor *x =
        nt_as_strided(in[0], (nt_ints){c->shape, 3}, (nt_ints){c->strides, 3}, c->offset);
    int64_t items[3] = {0};
    nt_ints dims = {items, 0};
    for (int d = 0; d < 3; d++)
        if (c->dims >> d & 1) items[dims.count++] = d;
    switch (c->kind) {
    case SUM: return nt_sum(x, dims, false, NT_DTYPE_DEFAULT);
    case MEAN: return nt_mean(x, dims, false, NT_DTYPE_DEFAULT);
    case PRODUCT: return nt_prod(x, dims, false, NT_DTYPE_DEFAULT);
    case MAXIMUM: return nt_amax(x, dims, false);
    case FIRST_MINIMUM: return nt_argmin(x, dims, false);
    case RUNNING_SUM: return nt_cumsum(x, items[0], NT_DTYPE_DEFAULT);
    case RUNNING_PRODUCT: return nt_cumprod(x, items[0], NT_DTYPE_DEFAULT);
    case NORM: return nt_vector_norm(x, 2, dims, false);
    case RUNNING_MAXIMUM: return nt_cummax(x, items[0]).indices;
    case RUNNING_LOG_SUM: return nt_logcumsumexp(x, items[0]);
    case LARGEST_FEW: return nt_topk(x, 50, items[0], true).indices;
    case MEDIAN: return nt_median(x, items[0], false).indices;
    default: return nt_sort(x, items[0], c->kind == DESCENDING).indices;
    }
}

static nt_tensor *values_for(const reduce_case *c) {
    int64_t count = c->offset + 1;
    for (int d = 0; d < 3; d++) count += c->shape[d] * c->strides[d];
    if (nt_dtype_is_float(c->dtype)) return random_values(NT_SHAPE(count), c->dtype);
    return nt_cast(nt_randint(-20, 20, NT_SHAPE(count), (nt_options){NT_INT64, NT_CPU}, NULL),
                   c->dtype);
}

static void every_tiling_matches_the_cpu(void) {
    for (int i = 0; i < NT_COUNT_OF(cases); i++) {
        const reduce_case *c = &cases[i];
        if (!CHECK(matches_cpu(evaluate, c, NT_LIST(values_for(c)), false, tolerance_of(c->dtype))))
            printf("in case %d\n", i);
    }
}

static void nan_wins_and_zeros_are_equal(void) {
    nt_tensor *x = nt_cast(FLOATS(0, -0.0F, INFINITY, -NAN, -INFINITY, NAN, 0, -1), NT_BFLOAT16);
    const kind kinds[] = {MAXIMUM, FIRST_MINIMUM, ASCENDING, DESCENDING};
    for (int i = 0; i < NT_COUNT_OF(kinds); i++)
        CHECK(matches_cpu(evaluate,
                          &(reduce_case){kinds[i], NT_BFLOAT16, {1, 1, 8}, {0, 0, 1}, 0, 4},
                          NT_LIST(x), false, 0));
}

static nt_tensor *distances(nt_tensor *const *in, const void *order) {
    return nt_cdist(in[0], in[1], *(const double *)order, true);
}

static void distances_match_the_cpu(void) {
    const nt_tensors rows = NT_LIST(random_values(NT_SHAPE(2, 70, 19), NT_FLOAT32),
                                    random_values(NT_SHAPE(5, 19), NT_FLOAT32));
    CHECK(matches_cpu(distances, &(double){3}, rows, true, tolerance_of(NT_FLOAT32)));
}

static nt_tensor *filtered(nt_tensor *const *in, const void *context) {
    (void)context;
    return nt_irfft(nt_rfft(nt_cast(in[0], NT_FLOAT32), 48, 1, 1), 33, 1, 0.1);
}

static void fourier_transforms_match_the_cpu(void) {
    nt_tensor *x = random_values(NT_SHAPE(2, 40, 3), NT_FLOAT32);
    CHECK(matches_cpu(filtered, NULL, NT_LIST(x), true, tolerance_of(NT_FLOAT32)));
}

int main(void) {
    skip_without_gpu();
    nt_manual_seed(0);
    RUN(every_tiling_matches_the_cpu);
    RUN(nan_wins_and_zeros_are_equal);
    RUN(distances_match_the_cpu);
    RUN(fourier_transforms_match_the_cpu);
    return finish();
}
