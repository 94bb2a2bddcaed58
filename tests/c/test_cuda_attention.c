/* Attention on the GPU, values and gradients, against float64 on the CPU.
 * An argument is a share such as 2/8. */
#include "base/compiler.h"
#include "gpu.h"

typedef enum { NO_MASK, BOOL_MASK, ADDED_MASK } mask_kind;

/* Random scores, a band of them for each head, or the last keys of each sample are hidden. */
typedef enum { SCATTERED, BANDED, PADDED, PATTERN_COUNT } mask_pattern;

/* How an array [batch, heads, rows, depth] lies in memory. */
typedef enum {
    HEADS_OUTSIDE,
    HEADS_INSIDE,
    WITH_GAPS,
    SHARED_BY_BATCH,
    SHARED_BY_HEADS,
    LAYOUT_COUNT
} layout;

typedef struct {
    nt_dtype dtype;
    int64_t batch, kv_heads, group, queries, keys, depth;
    bool causal;
    mask_kind mask;
    double dropout, scale; /* a scale of 0 is the default one */
    layout layouts[4];     /* of q, k, v and the output's gradient */
    mask_pattern pattern;
    int learns_mask; /* 1 if the mask gets a gradient */
} problem;

enum { DV = 3, DMASK, RESULT_COUNT };
static const char *const result_names[RESULT_COUNT] = {"o", "dq", "dk", "dv", "dmask"};

static int count_results(const problem *p) { return RESULT_COUNT - !p->learns_mask; }

static nt_tensor *normals(nt_ints shape, nt_dtype dtype) {
    return nt_cast(nt_randn(shape, (nt_options){NT_FLOAT32, NT_CPU}, NULL), dtype);
}

/* An operand's memory on the host, and the view of it that attention gets. */
typedef struct {
    nt_tensor *memory;
    int64_t shape[4], strides[4], offset;
} operand;

static operand random_operand(const problem *p, int which) {
    const bool of_keys = which == 1 || which == 2;
    const int64_t heads = p->kv_heads * (of_keys ? 1 : p->group);
    const int64_t rows = of_keys ? p->keys : p->queries;
    const layout order = p->layouts[which];
    const int64_t gap = order == WITH_GAPS ? 8 : 0, line = p->depth + gap;
    const int64_t sample = heads * rows * line + 3 * gap;
    return (operand){normals(NT_SHAPE(p->batch * sample + gap), p->dtype),
                     {p->batch, heads, rows, p->depth},
                     {order == SHARED_BY_BATCH ? 0 : sample,
                      order == HEADS_OUTSIDE     ? rows * line
                      : order == SHARED_BY_HEADS ? 0
                                                 : line,
                      order == HEADS_OUTSIDE ? line : heads * line, 1},
                     gap};
}

static nt_tensor *place(const operand *x, nt_options where) {
    return nt_as_strided(nt_to(x->memory, where, NT_PRESERVE_FORMAT, false), (nt_ints){x->shape, 4},
                         (nt_ints){x->strides, 4}, x->offset);
}

static nt_tensor *random_below_for(int64_t limit, nt_ints shape) {
    return nt_randint(0, limit, shape, NT_DEFAULTS, NULL);
}

static nt_tensor *shown_by(const problem *p) {
    const nt_ints shape = NT_SHAPE(p->batch, 1, p->queries, p->keys);
    if (p->pattern == SCATTERED) return nt_cast(random_below_for(3, shape), NT_BOOL);
    nt_tensor *key = nt_cumsum(nt_ones(NT_SHAPE(p->keys), NT_DEFAULTS), 0, NT_INT64);
    if (p->pattern == PADDED)
        return nt_le(key, random_below_for(p->keys, NT_SHAPE(p->batch, 1, 1, 1)));
    nt_tensor *query = nt_cumsum(nt_ones(NT_SHAPE(p->queries, 1), NT_DEFAULTS), 0, NT_INT64);
    const nt_ints heads = NT_SHAPE(p->kv_heads * p->group, 1, 1);
    nt_tensor *middle = nt_sub(query, random_below_for(p->keys / 2 + 1, heads));
    return nt_le(nt_abs(nt_sub(key, middle)), random_below_for(100, heads));
}

/* Unless it pads, its first query sees nothing. Only the first keys have numbers added. */
static nt_tensor *random_mask(const problem *p) {
    if (p->mask == NO_MASK) return NULL;
    nt_tensor *shown = shown_by(p);
    if (p->pattern != PADDED) nt_fill_(nt_select(shown, -2, 0), 0);
    if (p->mask == BOOL_MASK) return shown;
    nt_tensor *numbers = normals(nt_shape(shown), p->dtype);
    if (p->keys > 50) nt_fill_(nt_narrow(numbers, -1, 50, p->keys - 50), 0);
    return nt_where(shown, numbers, nt_number(-HUGE_VAL));
}

static void solve(const problem *p, const operand *operands, nt_tensor *mask, nt_options where,
                  nt_tensor **results) {
    nt_tensor *inputs[4];
    for (int i = 0; i < 3; i++)
        inputs[i] = nt_requires_grad_(nt_detach(place(&operands[i], where)), true);
    const nt_options for_mask = {p->mask == BOOL_MASK ? NT_BOOL : where.dtype, where.device};
    inputs[3] = mask ? nt_detach(nt_to(mask, for_mask, NT_PRESERVE_FORMAT, false)) : NULL;
    if (p->learns_mask) nt_requires_grad_(inputs[3], true);
    const nt_attention_options options = {.mask = inputs[3],
                                          .dropout = p->dropout,
                                          .causal = p->causal,
                                          .has_scale = p->scale != 0,
                                          .scale = p->scale,
                                          .grouped = true};
    nt_generator_set_state(nt_default_generator(where.device), (nt_random_state){7, 3});
    nt_tensor *o = nt_scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], &options);
    const nt_backward_options backward = {.gradients = NT_LIST(place(&operands[3], where)),
                                          .inputs = {inputs, 3 + p->learns_mask}};
    const nt_tensors gradients = nt_gradients(NT_LIST(o), &backward);
    for (int i = 0; i < count_results(p); i++) {
        nt_tensor *result = i == 0 || nt_failed() ? o : gradients.items[i - 1];
        results[i] =
            nt_to(nt_detach(result), (nt_options){.device = NT_CPU}, NT_PRESERVE_FORMAT, false);
    }
}

static void report_problem(const problem *p, const char *result) {
    printf("  in %s of %s [%d, %d x %d, %d by %d, %d], causal %d, mask %d/%d, dropout %g\n", result,
           nt_dtype_name(p->dtype), (int)p->batch, (int)p->kv_heads, (int)p->group, (int)p->queries,
           (int)p->keys, (int)p->depth, p->causal, (int)p->mask, (int)p->pattern, p->dropout);
}

/* A key that hundreds of queries attend to has a large gradient. An element that cancels to near
 * zero still has the rounding of its terms, so it is measured in its row's root mean square. */
static void scale_large_rows(nt_tensor **got, nt_tensor **want) {
    nt_tensor *norms = nt_vector_norm(*want, 2, NT_SHAPE(-1), true);
    nt_tensor *sizes = nt_div(norms, nt_number(sqrt((double)nt_size(*want, -1))));
    sizes = nt_maximum(sizes, nt_number(1));
    *got = nt_div(*got, sizes), *want = nt_div(*want, sizes);
}

static void check_problem(const problem *p) {
    const nt_scope scope = nt_scope_begin();
    operand operands[4];
    for (int i = 0; i < 4; i++) operands[i] = random_operand(p, i);
    nt_tensor *mask = random_mask(p), *got[RESULT_COUNT], *want[RESULT_COUNT];
    solve(p, operands, mask, (nt_options){p->dtype, NT_CUDA(0)}, got);
    /* Float64 is decomposed, and so drops other weights. */
    solve(p, operands, mask, (nt_options){p->dropout ? NT_FLOAT32 : NT_FLOAT64, NT_CPU}, want);
    /* Weights and their gradients are rounded to 16 bits before they are summed. */
    const double tolerance = p->dtype == NT_BFLOAT16  ? 0x1p-5
                             : p->dtype == NT_FLOAT16 ? 0x1p-8
                                                      : 1e-5;
    /* The scores' gradient has the rounding of `depth` outputs, which dq and dk scale down. */
    const double of_mask = tolerance * sqrt((double)p->depth / 32);
    if (p->dtype != NT_FLOAT32) scale_large_rows(&got[DV], &want[DV]);
    for (int i = 0; i < count_results(p); i++)
        if (!CHECK_CLOSE(got[i], want[i], i == DMASK ? of_mask : tolerance))
            report_problem(p, result_names[i]);
    nt_scope_end(scope);
}

static const char *share = "";

/* Each group of problems with the same kernels asks once. */
static bool next_is_ours(void) {
    static int groups;
    return is_in_share(share, groups++);
}

/* Between them they have every option, every arithmetic, and the largest tiles. */
static void test_each_feature(void) {
    static const problem problems[] = {
        {NT_BFLOAT16, 2, 2, 1, 200, 200, 64, true, .layouts = {1, 1, 1, 1}},
        {NT_FLOAT16, 1, 2, 2, 70, 45, 40, true, BOOL_MASK, 0.2, .layouts = {2, 2, 2, 2}},
        {NT_FLOAT32, 2, 1, 2, 19, 37, 256, false, ADDED_MASK, 0, -0.05, .layouts = {0, 3, 3, 0}},
        {NT_BFLOAT16, 1, 1, 2, 200, 270, 32, false, ADDED_MASK, .pattern = BANDED},
        {NT_BFLOAT16, 2, 1, 1, 130, 200, 32, true, ADDED_MASK, .pattern = PADDED},
        {NT_FLOAT32, 2, 1, 2, 70, 49, 32, false, ADDED_MASK, .learns_mask = 1},
        {NT_BFLOAT16, 2, 1, 2, 140, 270, 32, false, ADDED_MASK, .pattern = BANDED,
         .learns_mask = 1},
    };
    for (int i = 0; i < NT_COUNT_OF(problems); i++)
        if (next_is_ours()) check_problem(&problems[i]);
}

static int64_t random_below(int64_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(state >> 33) % limit;
}

/* Lengths gather around the edges of tiles. */
static int64_t random_length(int64_t tiles) {
    if (random_below(2)) return 1 + random_below(64 * tiles);
    return 64 * (1 + random_below(tiles)) + random_below(3) - 1;
}

/* Keeps what selects a kernel, and draws the rest, alike in every share. */
static void check_random_sizes(problem p, int count, int64_t tiles, bool ours) {
    const int64_t widest = p.depth;
    for (int i = 0; i < count && !nt_failed(); i++) {
        p.batch = 1 + random_below(2);
        p.kv_heads = 1 + random_below(2);
        p.group = 1 + random_below(3);
        p.queries = random_length(tiles);
        p.keys = random_below(3) ? random_length(tiles) : p.queries;
        p.depth = widest - 8 * (random_below(2) ? 0 : random_below(4));
        p.causal = random_below(3) && !p.learns_mask;
        p.pattern = (mask_pattern)random_below(PATTERN_COUNT);
        for (int j = 0; j < 4; j++) p.layouts[j] = (layout)random_below(LAYOUT_COUNT);
        if (ours) check_problem(&p);
    }
}

static void test_random_sizes(void) {
    check_random_sizes((problem){NT_BFLOAT16, .depth = 64}, 6, 3, next_is_ours());
}

static void test_random_options(void) {
    static const nt_dtype dtypes[] = {NT_BFLOAT16, NT_FLOAT16, NT_FLOAT32};
    for (int i = 0; i < 12; i++) {
        const problem p = {dtypes[i % 3], .depth = 32 * (i % 8 + 1),
                           .mask = (mask_kind)random_below(3),
                           .dropout = random_below(3) ? 0 : 0.3};
        check_random_sizes(p, 3, 4, next_is_ours());
    }
}

/* The head sizes of Hopper's kernels. The last problem has more tiles than any GPU has SMs. */
static void check_16_bits(nt_dtype dtype, int64_t depth, mask_kind mask, double dropout) {
    const bool ours = next_is_ours();
    check_random_sizes((problem){dtype, .depth = depth, .mask = mask, .dropout = dropout}, 8, 7,
                       ours);
    if (ours)
        check_problem(
            &(problem){dtype, 5, 15, 1, 321, 321, depth, !mask, mask, dropout, .pattern = BANDED});
}

static void test_random_16_bits(void) {
    for (int64_t depth = 64; depth <= 256; depth *= 2) {
        check_16_bits(NT_BFLOAT16, depth, NO_MASK, 0);
        check_16_bits(NT_FLOAT16, depth, NO_MASK, 0.2);
        check_16_bits(NT_BFLOAT16, depth, BOOL_MASK, 0);
        check_16_bits(NT_FLOAT16, depth, ADDED_MASK, 0.2);
        check_random_sizes(
            (problem){NT_BFLOAT16, .depth = depth, .mask = ADDED_MASK, .learns_mask = 1}, 6, 5,
            next_is_ours());
    }
}

static void test_gradients_repeat(void) {
    if (!next_is_ours()) return;
    const problem p = {NT_BFLOAT16, 1, 1, 2, 4100, 4100, 128, .causal = true};
    operand operands[4];
    for (int i = 0; i < 4; i++) operands[i] = random_operand(&p, i);
    nt_tensor *first[RESULT_COUNT], *second[RESULT_COUNT];
    nt_flag_set(NT_FLAG_DETERMINISTIC, true);
    solve(&p, operands, NULL, (nt_options){p.dtype, NT_CUDA(0)}, first);
    solve(&p, operands, NULL, (nt_options){p.dtype, NT_CUDA(0)}, second);
    nt_flag_set(NT_FLAG_DETERMINISTIC, false);
    for (int i = 0; i < count_results(&p); i++) CHECK_CLOSE(first[i], second[i], 0);
}

int main(int argc, char **argv) {
    skip_without_gpu();
    if (argc > 1) share = argv[1];
    nt_manual_seed(1);
    RUN(test_each_feature);
    RUN(test_random_sizes);
    /* The rest would take minutes where the CPU plays the GPU. */
    if (on_standin()) return finish();
    RUN(test_random_options);
    RUN(test_random_16_bits);
    RUN(test_gradients_repeat);
    return finish();
}
