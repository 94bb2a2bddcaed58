/* Indexed reads and writes and embeddings, against the CPU. */
#include "base/compiler.h"
#include "both_devices.h"

static nt_subscript by(nt_tensor *index) {
    return (nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = index};
}

static const nt_subscript ALL = {.kind = NT_INDEX_SLICE, .end = INT64_MAX, .step = 1};

static nt_tensor *indices(int64_t low, int64_t high, nt_ints shape) {
    return integers(low, high, shape, NT_INT64);
}

/* Small whole numbers add up exactly in every dtype, and so in any order. */
static nt_tensor *small(nt_ints shape, nt_dtype dtype) { return integers(0, 3, shape, dtype); }

static void reads(void) {
    nt_tensor *x = normals(NT_SHAPE(9, 20, 24), NT_FLOAT32);
    SAME(nt_index_select(x, 1, indices(0, 20, NT_SHAPE(33))), 0);
    SAME(nt_index_select(nt_narrow(x, 2, 1, 8), 0, indices(0, 9, NT_SHAPE(5))), 0);
    SAME(nt_gather(nt_transpose(x, 0, 2), 1, indices(0, 20, NT_SHAPE(24, 7, 8))), 0);
    const nt_subscript apart[] = {by(indices(-9, 9, NT_SHAPE(6, 1))), ALL,
                                  by(indices(-24, 24, NT_SHAPE(11)))};
    SAME(nt_index(x, apart, 3), 0);
}

static void writes(void) {
    nt_tensor *rows =
        on_default_device(nt_randperm(40, (nt_options){.device = NT_CPU}, NULL), NT_INT64);
    SAME(nt_index_copy_(normals(NT_SHAPE(50, 16), NT_BFLOAT16), 0, rows,
                        normals(NT_SHAPE(40, 16), NT_BFLOAT16)),
         0);
    const nt_dtype dtypes[] = {NT_BOOL, NT_INT32, NT_INT64, NT_BFLOAT16, NT_FLOAT32};
    for (int i = 0; i < NT_COUNT_OF(dtypes); i++) {
        nt_tensor *x = small(NT_SHAPE(7, 41), dtypes[i]);
        nt_tensor *index = indices(0, 41, NT_SHAPE(7, 200));
        SAME(nt_scatter_add_(x, 1, index, small(NT_SHAPE(7, 200), dtypes[i])), 0);
    }
    nt_tensor *places = indices(0, 3, NT_SHAPE(2000)), *terms = small(NT_SHAPE(2000), NT_BFLOAT16);
    SAME(nt_index_add_(small(NT_SHAPE(50000), NT_BFLOAT16), 0, places, terms), 0); /* by hashing */
    SAME(nt_scatter_reduce(small(NT_SHAPE(5), NT_BFLOAT16), 0, places, terms, NT_SCATTER_AMAX,
                           false),
         0);
    SAME(nt_searchsorted(nt_arange(0, 2, 1, NT_DEFAULTS), places, true), 0);
}

static void ordered_writes(void) {
    nt_flag_set(NT_FLAG_DETERMINISTIC, true);
    nt_tensor *index = indices(0, 13, NT_SHAPE(5, 900));
    nt_tensor *values = nt_transpose(normals(NT_SHAPE(900, 5), NT_FLOAT32), 0, 1);
    SAME(nt_scatter_(normals(NT_SHAPE(5, 13), NT_FLOAT32), 1, index, values), 0);
    SAME(nt_scatter_add_(normals(NT_SHAPE(5, 13), NT_FLOAT32), 1, index, values), 0);
    nt_tensor *rows = indices(0, 6, NT_SHAPE(100));
    nt_tensor *slices = normals(NT_SHAPE(3, 100, 7), NT_FLOAT32);
    SAME(nt_index_add_(normals(NT_SHAPE(3, 6, 7), NT_FLOAT32), 1, rows, slices), 0);
    nt_flag_set(NT_FLAG_DETERMINISTIC, false);
}

static void embed(int64_t rows, int64_t width, int64_t count, nt_dtype dtype) {
    nt_tensor *table = nt_requires_grad_(normals(NT_SHAPE(rows, width), dtype), true);
    nt_tensor *picked = nt_embedding(indices(0, rows, NT_SHAPE(count)), table, 2);
    const nt_backward_options options = {.gradients = NT_LIST(small(nt_shape(picked), dtype)),
                                         .inputs = NT_LIST(table)};
    const nt_tensors gradients = nt_gradients(NT_LIST(picked), &options);
    SAME(picked, 0);
    if (gradients.count) SAME(gradients.items[0], 0);
}

static void embeddings(void) {
    embed(65, 300, 500, NT_FLOAT32);
    embed(400, 24, 90, NT_BFLOAT16);
    embed(3, 8, 2000, NT_BFLOAT16); /* sums that a bfloat16 accumulator would lose */
    embed(5, 4, 0, NT_FLOAT32);
    nt_flag_set(NT_FLAG_DETERMINISTIC, true);
    embed(3, 8, 2000, NT_BFLOAT16);
    nt_flag_set(NT_FLAG_DETERMINISTIC, false);
}

static void a_bad_index_is_reported_and_the_gpu_goes_on(void) {
    nt_set_default_device(NT_CUDA(0));
    nt_tensor *table = normals(NT_SHAPE(10, 4), NT_FLOAT32);
    nt_embedding(indices(77, 78, NT_SHAPE(3)), table, NT_NO_PADDING_INDEX);
    nt_synchronize(NT_CUDA(0));
    CHECK_ERROR(NT_ERROR_INDEX, "77");
    nt_tensor *row = nt_embedding(indices(9, 10, NT_SHAPE(1)), table, NT_NO_PADDING_INDEX);
    CHECK_CLOSE(on_host(row), nt_narrow(on_host(table), 0, 9, 1), 0);
    nt_set_default_device(NT_CPU);
}

int main(void) {
    skip_without_gpu();
    RUN_ON_BOTH(reads);
    RUN_ON_BOTH(writes);
    RUN_ON_BOTH(ordered_writes);
    RUN_ON_BOTH(embeddings);
    RUN(a_bad_index_is_reported_and_the_gpu_goes_on);
    return finish();
}
