/* The CPU's structured kernels at the edges of their blocks, against plain loops or float64. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for fork */
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "cpu/parallel.h"
#include "cpu_variants.h"

static nt_tensor *wide(nt_tensor *x) { return nt_cast(nt_detach(x), NT_FLOAT64); }

/* Small whole numbers, so that sums are exact in any order and extremes have ties. */
static nt_tensor *whole(nt_ints shape, nt_dtype dtype) {
    return nt_randint(-3, 4, shape, on_cpu(dtype), NULL);
}

static nt_tensor *matrices(int64_t batch, int64_t rows, int64_t columns, bool transposed,
                           nt_dtype dtype) {
    if (!transposed) return whole(NT_SHAPE(batch, rows, columns), dtype);
    return nt_transpose(whole(NT_SHAPE(batch, columns, rows), dtype), 1, 2);
}

static nt_tensor *plain_product(nt_tensor *a, nt_tensor *b) {
    const int64_t batch = nt_size(a, 0), m = nt_size(a, 1), k = nt_size(a, 2), n = nt_size(b, 2);
    nt_tensor *product = nt_zeros(NT_SHAPE(batch, m, n), on_cpu(NT_FLOAT64));
    const double *x = nt_data(nt_contiguous(wide(a))), *y = nt_data(nt_contiguous(wide(b)));
    double *z = nt_data(product);
    for (int64_t i = 0; z && i < batch * m; i++)
        for (int64_t p = 0; p < k; p++)
            for (int64_t j = 0; j < n; j++)
                z[i * n + j] += x[i * k + p] * y[(i / m * k + p) * n + j];
    return nt_cast(product, nt_dtype_of(a));
}

static void products_are_exact_in_every_layout(void) {
    static const int64_t sizes[][4] = {{1, 1, 1, 1},     {1, 1, 70, 33}, {1, 70, 1, 33},
                                       {2, 3, 19, 130},  {5, 8, 48, 7},  {1, 197, 131, 29},
                                       {1, 13, 400, 390}};
    const nt_dtype dtypes[] = {NT_FLOAT32, NT_BFLOAT16, NT_FLOAT64, NT_INT64};
    for (int s = 0; s < NT_COUNT_OF(sizes); s++) {
        for (int way = 0; way < 4 * NT_COUNT_OF(dtypes); way++) {
            const nt_scope scope = nt_scope_begin();
            const int64_t batch = sizes[s][0], m = sizes[s][1], n = sizes[s][2], k = sizes[s][3];
            nt_tensor *a = matrices(batch, m, k, way & 1, dtypes[way / 4]);
            nt_tensor *b = matrices(batch, k, n, way & 2, dtypes[way / 4]);
            if (!CHECK_CLOSE(nt_matmul(a, b), plain_product(a, b), 0))
                printf("size %d, way %d\n", s, way);
            nt_scope_end(scope);
        }
    }
}

static void the_bias_reaches_every_tile(void) {
    for (nt_dtype dtype = NT_FLOAT16; dtype <= NT_FLOAT64; dtype++) {
        nt_tensor *x = whole(NT_SHAPE(50, 40), dtype), *weight = whole(NT_SHAPE(900, 40), dtype);
        nt_tensor *bias = whole(NT_SHAPE(900), dtype);
        CHECK_CLOSE(nt_linear(x, weight, bias), nt_add(nt_linear(x, weight, NULL), bias), 0);
    }
}

static void check_reductions(nt_tensor *x, int64_t dim) {
    nt_tensor *lines = nt_contiguous(nt_movedim(wide(x), dim, -1));
    nt_tensor *sums = nt_empty_like(nt_select(lines, -1, 0), NT_DEFAULTS, NT_CONTIGUOUS_FORMAT);
    nt_tensor *places = nt_zeros_like(sums), *least = nt_zeros_like(sums);
    const double *line = nt_data(lines);
    double *sum = nt_data(sums), *place = nt_data(places), *low = nt_data(least);
    for (int64_t i = 0; low && i < nt_numel(sums); i++, line += nt_size(x, dim)) {
        sum[i] = low[i] = line[0];
        for (int64_t j = 1; j < nt_size(x, dim); j++) {
            sum[i] += line[j];
            low[i] = fmin(low[i], line[j]);
            if (line[j] > line[(int64_t)place[i]]) place[i] = (double)j;
        }
    }
    CHECK_CLOSE(nt_sum(x, NT_INTS(dim), false, NT_DTYPE_DEFAULT), sums, 0);
    CHECK_CLOSE(nt_amin(x, NT_INTS(dim), false), least, 0);
    CHECK_CLOSE(nt_argmax(x, NT_INTS(dim), false), places, 0);
    CHECK_CLOSE(nt_select(nt_cumsum(x, dim, NT_DTYPE_DEFAULT), dim, -1), sums, 0);
}

static void reductions_agree_with_plain_loops(void) {
    const nt_dtype dtypes[] = {NT_FLOAT32, NT_FLOAT64, NT_INT8};
    for (int i = 0; i < NT_COUNT_OF(dtypes); i++) {
        nt_tensor *block = whole(NT_SHAPE(300, 3, 530), dtypes[i]);
        nt_tensor *gapped = nt_transpose(nt_slice(block, 2, 1, 90, 2), 0, 2);
        for (int64_t dim = 0; dim < 3; dim++) {
            check_reductions(block, dim);
            check_reductions(gapped, dim);
        }
        check_reductions(nt_view(block, NT_SHAPE(2, -1)), 1);
        check_reductions(nt_view(block, NT_SHAPE(-1, 2)), 0);
        check_reductions(nt_view(block, NT_SHAPE(-1, 5, 3)), 1);
    }
}

static void reductions_treat_special_values_as_pytorch_does(void) {
    nt_tensor *x = nt_zeros(NT_SHAPE(200000), NT_DEFAULTS);
    nt_fill_(nt_slice(x, 0, 70001, INT64_MAX, 50000), (double)NAN);
    CHECK(isnan(nt_item(nt_amax(x, NT_NO_INTS, false))));
    CHECK(nt_item_integer(nt_argmin(x, NT_NO_INTS, false)) == 70001);
    CHECK(nt_item_integer(nt_argmax(FLOATS(-INFINITY, -INFINITY), NT_NO_INTS, false)) == 0);
    nt_tensor *lowest = nt_full(NT_SHAPE(100), nt_number(-HUGE_VAL), NT_DEFAULTS);
    CHECK_CLOSE(nt_amax(lowest, NT_NO_INTS, true), FLOATS(-INFINITY), 0);
    nt_tensor *none = nt_zeros(NT_SHAPE(0, 2), NT_DEFAULTS);
    CHECK_CLOSE(nt_prod(none, NT_INTS(0), false, NT_DTYPE_DEFAULT), FLOATS(1, 1), 0);
    nt_tensor *tenths = nt_expand(FLOATS(0.1F), NT_SHAPE(1 << 22));
    CHECK(fabs(nt_item(nt_mean(tenths, NT_NO_INTS, false, NT_DTYPE_DEFAULT)) - 0.1) < 1e-7);
    CHECK_CLOSE(nt_foreach_norm(NT_LIST(FLOATS(3, -4), none, x), HUGE_VAL), FLOATS(4, 0, NAN), 0);
}

static void sorting_is_stable(void) {
    nt_tensor *x = FLOATS(NAN, 0, -INFINITY, -0.0F, -NAN, INFINITY, -1);
    CHECK_CLOSE(nt_sort(x, 0, false).indices, FLOATS(2, 6, 1, 3, 5, 0, 4), 0);
    CHECK_CLOSE(nt_sort(x, 0, true).indices, FLOATS(0, 4, 5, 1, 3, 6, 2), 0);
    for (nt_dtype dtype = NT_INT8; dtype <= NT_FLOAT64; dtype++) {
        const nt_ranked sorted = nt_sort(whole(NT_SHAPE(3, 1000), dtype), 1, false);
        nt_tensor *keys =
            nt_evaluate("v * 1000 + i", "v i", NT_LIST(wide(sorted.values), sorted.indices));
        nt_tensor *rising = nt_lt(nt_narrow(keys, 1, 0, 999), nt_narrow(keys, 1, 1, 999));
        CHECK(nt_item(nt_all(rising, NT_NO_INTS, false)) == 1);
    }
}

static void flips_agree_with_reversed_indices(void) {
    const nt_dtype dtypes[] = {NT_INT8, NT_BFLOAT16, NT_FLOAT32, NT_FLOAT64, NT_COMPLEX64};
    for (int i = 0; i < NT_COUNT_OF(dtypes); i++) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *x = nt_cast(whole(NT_SHAPE(11, 5003, 3), NT_INT8), dtypes[i]);
        nt_tensor *views[] = {x, nt_view(x, NT_SHAPE(3, 11, 5003)),
                              nt_transpose(nt_slice(x, 1, 1, 900, 2), 0, 1)};
        for (int way = 0; way < 3 * NT_COUNT_OF(views); way++) {
            nt_tensor *view = views[way / 3];
            nt_tensor *order = nt_arange(nt_size(view, way % 3) - 1, -1, -1, on_cpu(NT_INT64));
            nt_tensor *want = nt_index_select(view, way % 3, order);
            CHECK(same_bytes(nt_flip(view, NT_INTS(way % 3)), want));
            CHECK(same_bytes(nt_flip(want, NT_INTS(0, 1, 2)),
                             nt_flip(view, NT_INTS((way + 1) % 3, (way + 2) % 3))));
        }
        nt_scope_end(scope);
    }
}

/* Rows are added whole, and the columns of the transposed tensors one element at a time. */
static void rows_of_any_width_are_added(void) {
    const nt_dtype dtypes[] = {NT_FLOAT32, NT_BFLOAT16, NT_FLOAT64, NT_INT64, NT_INT16};
    const int64_t widths[] = {3, 70, 1100, 9000};
    for (int i = 0; i < NT_COUNT_OF(dtypes) * NT_COUNT_OF(widths); i++) {
        const nt_dtype dtype = dtypes[i / NT_COUNT_OF(widths)];
        const int64_t width = widths[i % NT_COUNT_OF(widths)];
        nt_tensor *x = whole(NT_SHAPE(5, width), dtype), *rows = whole(NT_SHAPE(20, width), dtype);
        nt_tensor *ids = nt_randint(0, 5, NT_SHAPE(20), on_cpu(NT_INT64), NULL);
        nt_tensor *columns = nt_index_add_(nt_contiguous(nt_transpose(x, 0, 1)), 1, ids,
                                           nt_contiguous(nt_transpose(rows, 0, 1)));
        CHECK_CLOSE(nt_index_add_(x, 0, ids, rows), nt_transpose(columns, 0, 1), 0);
    }
}

static void the_first_bad_index_is_reported(void) {
    nt_tensor *ids = nt_zeros(NT_SHAPE(100000), on_cpu(NT_INT64));
    nt_fill_(nt_select(ids, 0, 40000), 17);
    nt_fill_(nt_select(ids, 0, 90000), 23);
    nt_embedding(ids, nt_ones(NT_SHAPE(5, 4), NT_DEFAULTS), NT_NO_PADDING_INDEX);
    CHECK_ERROR(NT_ERROR_INDEX, "17");
    nt_cross_entropy(nt_ones(NT_SHAPE(100000, 2), NT_DEFAULTS), ids, NULL);
    CHECK_ERROR(NT_ERROR_INDEX, "17");
}

typedef nt_tensor *layer(nt_tensor *const *inputs, const void *options);

/* The result and the gradient of each input, laid end to end. */
static nt_tensor *outcome(layer *function, nt_tensors inputs, const void *options, nt_dtype dtype) {
    nt_tensor *leaves[3];
    for (int i = 0; i < inputs.count; i++)
        leaves[i] = nt_parameter(nt_clone(nt_cast(inputs.items[i], dtype), NT_PRESERVE_FORMAT));
    nt_manual_seed(1);
    nt_tensor *result = nt_flatten(function(leaves, options), 0, -1), *all = wide(result);
    nt_tensor *weights = nt_cast(whole(nt_shape(result), NT_INT8), nt_dtype_of(result));
    nt_backward(nt_sum(nt_mul(result, weights), NT_NO_INTS, false, NT_DTYPE_DEFAULT));
    for (int i = 0; i < inputs.count; i++)
        all = nt_cat(NT_LIST(all, nt_flatten(wide(nt_grad(leaves[i])), 0, -1)), 0);
    return all;
}

/* The inputs are bfloat16, so that every dtype starts from the same values. */
static void check_against_float64(layer *function, nt_tensors inputs, const void *options) {
    nt_tensor *want = outcome(function, inputs, options, NT_FLOAT64);
    CHECK_CLOSE(outcome(function, inputs, options, NT_FLOAT32), want, 2e-5);
    CHECK_CLOSE(outcome(function, inputs, options, NT_FLOAT16), want, 1e-2);
}

static nt_tensor *attention(nt_tensor *const *in, const void *options) {
    return nt_scaled_dot_product_attention(in[0], in[1], in[2], options);
}

static void attention_matches_its_decomposition(void) {
    static const int64_t sizes[][3] = {{1, 70, 16}, {67, 131, 24}, {130, 65, 8}};
    for (int s = 0; s < NT_COUNT_OF(sizes); s++) {
        const int64_t queries = sizes[s][0], keys = sizes[s][1], depth = sizes[s][2];
        const nt_tensors inputs = NT_LIST(normal(NT_SHAPE(1, 4, queries, depth), NT_BFLOAT16),
                                          normal(NT_SHAPE(1, 2, keys, depth), NT_BFLOAT16),
                                          normal(NT_SHAPE(1, 2, keys, depth), NT_BFLOAT16));
        nt_tensor *mask = nt_gt(normal(NT_SHAPE(queries, keys), NT_FLOAT32), nt_number(0));
        nt_fill_(nt_select(mask, 0, queries / 2), queries == 1);
        check_against_float64(attention, inputs,
                              &(nt_attention_options){.causal = true, .grouped = true});
        check_against_float64(attention, inputs,
                              &(nt_attention_options){.mask = mask, .grouped = true});
    }
}

static nt_tensor *row_ops(nt_tensor *const *in, const void *targets) {
    const nt_ints width = NT_SHAPE(nt_size(in[0], 1));
    const nt_cross_entropy_options options = {NULL, 2, 0.1, NT_REDUCTION_NONE};
    nt_tensor *losses = nt_cross_entropy(in[0], (nt_tensor *)targets, &options);
    return nt_cat(NT_LIST(nt_layer_norm(in[0], width, in[1], in[2], 1e-5), nt_softmax(in[0], 1),
                          nt_rms_norm(in[0], width, NULL, 1e-5), nt_unsqueeze(losses, 1)),
                  1);
}

static void rows_of_any_width_match_float64(void) {
    const int64_t widths[] = {5, 83, 1100};
    for (int i = 0; i < NT_COUNT_OF(widths); i++) {
        const nt_ints row = NT_SHAPE(widths[i]);
        const nt_tensors inputs = NT_LIST(normal(NT_SHAPE(19, widths[i]), NT_BFLOAT16),
                                          normal(row, NT_BFLOAT16), normal(row, NT_BFLOAT16));
        check_against_float64(row_ops, inputs,
                              nt_randint(0, 5, NT_SHAPE(19), on_cpu(NT_INT64), NULL));
    }
    CHECK_CLOSE(nt_softmax(FLOATS(-INFINITY, 1e30F, 1e30F), 0), FLOATS(0, 0.5F, 0.5F), 0);
    CHECK_CLOSE(nt_softmax(FLOATS(-INFINITY, -INFINITY), 0), FLOATS(NAN, NAN), 0);
}

static nt_tensor *large_work(nt_tensor *const *in, const void *options) {
    (void)options;
    nt_tensor *x =
        nt_layer_norm(nt_gelu(nt_dropout(in[0], 0.1, true)), nt_shape(in[1]), in[1], NULL, 1e-5);
    return nt_add(nt_sum(x, NT_INTS(0), false, NT_DTYPE_DEFAULT),
                  nt_mean(x, NT_NO_INTS, false, NT_DTYPE_DEFAULT));
}

static nt_tensor *large_outcome(void) {
    nt_manual_seed(2);
    nt_tensor *x = normal(NT_SHAPE(1501, 99), NT_FLOAT32),
              *weight = normal(NT_SHAPE(99), NT_FLOAT32);
    return outcome(large_work, NT_LIST(x, weight), NULL, NT_FLOAT32);
}

static void threads_and_forks_change_nothing(void) {
    nt_tensor *threaded = large_outcome();
    nt_set_single_threaded(true);
    CHECK(same_bytes(large_outcome(), threaded));
    nt_set_single_threaded(false);
#ifndef _WIN32
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(nt_num_threads() != 1 || !same_bytes(large_outcome(), threaded));
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
#endif
    CHECK(!nt_set_single_threaded(true) && nt_threads_for(1e9) == 1);
    CHECK(nt_set_single_threaded(false) && nt_threads_for(1e9) == nt_num_threads());
    nt_set_num_threads(0);
    CHECK_ERROR(NT_ERROR_RUNTIME, "set_num_threads");
}

static void run_all(void) {
    RUN(products_are_exact_in_every_layout);
    RUN(the_bias_reaches_every_tile);
    RUN(reductions_agree_with_plain_loops);
    RUN(reductions_treat_special_values_as_pytorch_does);
    RUN(sorting_is_stable);
    RUN(flips_agree_with_reversed_indices);
    RUN(rows_of_any_width_are_added);
    RUN(the_first_bad_index_is_reported);
    RUN(attention_matches_its_decomposition);
    RUN(rows_of_any_width_match_float64);
    RUN(threads_and_forks_change_nothing);
}

int main(void) {
    with_every_isa(run_all);
    return finish();
}
