/* Errors, scopes, dtypes, views and the host allocator, through the public API. */
#include "check.h"

static void the_first_error_sticks(void) {
    nt_tensor *x = nt_ones(NT_SHAPE(2, 3), NT_DEFAULTS);
    CHECK(!nt_matmul(x, x));
    CHECK(!nt_fill_(x, 5) && !nt_view(x, NT_SHAPE(7)));
    CHECK_ERROR(NT_ERROR_SHAPE, "matmul: shapes [2, 3] and [2, 3]");
    CHECK(nt_item(nt_sum(x, NT_NO_INTS, false, NT_DTYPE_DEFAULT)) == 6);
    CHECK(!nt_relu(NULL));
    CHECK_ERROR(NT_ERROR_VALUE, "relu");
}

static int releases;
static void count_release(void *owner) { releases += owner != NULL; }

static void a_scope_owns_what_is_made_in_it(void) {
    float values[] = {1, 2, 3, 4};
    releases = 0;
    const nt_scope outer = nt_scope_begin(), inner = nt_scope_begin();
    nt_tensor *x = nt_wrap(values, NT_SHAPE(2, 2), NT_NO_INTS, NT_DEFAULTS, count_release, values);
    nt_tensor *row = nt_retain(nt_scope_end_keeping(inner, nt_select(x, 0, 1)));
    nt_scope_end(outer);
    nt_fill_(row, 9);
    CHECK(releases == 0 && values[1] == 2 && values[2] == 9);
    nt_release(row);
    CHECK(releases == 1);
    nt_wrap(values, NT_SHAPE(-2), NT_NO_INTS, NT_DEFAULTS, count_release, values);
    CHECK_ERROR(NT_ERROR_SHAPE, "negative");
    CHECK(releases == 2);
}

static nt_tensor *of(nt_dtype dtype, nt_ints shape) {
    return nt_ones(shape, (nt_options){.dtype = dtype});
}

static void promotion_is_pytorchs(void) {
    nt_tensor *half = of(NT_FLOAT16, NT_SHAPE(2)), *bytes = of(NT_UINT8, NT_SHAPE(2));
    CHECK(nt_dtype_of(nt_add(half, nt_number(1.5))) == NT_FLOAT16);
    CHECK(nt_dtype_of(nt_add(half, of(NT_FLOAT64, NT_NO_INTS))) == NT_FLOAT16);
    CHECK(nt_dtype_of(nt_add(half, of(NT_BFLOAT16, NT_SHAPE(1)))) == NT_FLOAT32);
    CHECK(nt_dtype_of(nt_add(bytes, nt_integer(300))) == NT_UINT8);
    CHECK(nt_dtype_of(nt_add(bytes, nt_number(1.5))) == NT_FLOAT32);
    CHECK(nt_dtype_of(nt_add(bytes, of(NT_INT8, NT_SHAPE(2)))) == NT_INT16);
    CHECK(nt_dtype_of(nt_div(bytes, bytes)) == NT_FLOAT32);
    nt_div_(bytes, bytes);
    CHECK_ERROR(NT_ERROR_DTYPE, "can't be cast");
}

static void views_share_memory(void) {
    nt_tensor *x = nt_view(nt_arange(0, 6, 1, (nt_options){.dtype = NT_FLOAT32}), NT_SHAPE(2, -1));
    nt_tensor *columns = nt_transpose(x, 0, 1);
    nt_neg_(nt_slice(columns, 0, 1, INT64_MAX, 1));
    CHECK_CLOSE(nt_reshape(columns, NT_SHAPE(6)), FLOATS(0, 3, -1, -4, -2, -5), 0);
    nt_view(columns, NT_SHAPE(6));
    CHECK_ERROR(NT_ERROR_SHAPE, "use reshape");
    nt_fill_(nt_expand(FLOATS(1), NT_SHAPE(3)), 0);
    CHECK_ERROR(NT_ERROR_RUNTIME, "expanded");
    nt_as_strided(x, NT_SHAPE(2, 2), NT_INTS(4, 1), 1);
    CHECK_ERROR(NT_ERROR_RUNTIME, "out of bounds");
}

static void overlapping_copies_read_the_old_values(void) {
    nt_tensor *x = FLOATS(1, 2, 3, 4, 5);
    nt_copy_(nt_narrow(x, 0, 1, 4), nt_narrow(x, 0, 0, 4), false);
    CHECK_CLOSE(x, FLOATS(1, 1, 2, 3, 4), 0);
}

static void impossible_sizes_are_errors(void) {
    nt_empty(NT_SHAPE(INT64_MAX / 2, 4), NT_DEFAULTS);
    CHECK_ERROR(NT_ERROR_SHAPE, "too many elements");
    nt_empty(NT_SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1), NT_DEFAULTS);
    CHECK_ERROR(NT_ERROR_SHAPE, "12 at most");
    nt_empty_strided(NT_SHAPE(4, 4), NT_INTS(INT64_MAX / 3, 1), NT_DEFAULTS);
    CHECK_ERROR(NT_ERROR_SHAPE, "strides");
    nt_arange(0, 5, 0, NT_DEFAULTS);
    CHECK_ERROR(NT_ERROR_RUNTIME, "does not lead");
}

static void freed_blocks_merge_and_are_reused(void) {
    const int64_t mebibyte = 1 << 20;
    const nt_options bytes = {NT_UINT8, NT_CPU};
    nt_empty_cache();
    const nt_memory_stats before = nt_memory_stats_of(NT_CPU);
    nt_scope scope = nt_scope_begin();
    const void *first = nt_data(nt_empty(NT_SHAPE(4 * mebibyte), bytes));
    for (int i = 0; i < 3; i++) nt_empty(NT_SHAPE(4 * mebibyte), bytes);
    CHECK(nt_memory_stats_of(NT_CPU).segments == before.segments + 1);
    nt_scope_end(scope);
    scope = nt_scope_begin();
    CHECK(nt_data(nt_empty(NT_SHAPE(18 * mebibyte), bytes)) == first);
    nt_scope_end(scope);
    nt_empty_cache();
    const nt_memory_stats after = nt_memory_stats_of(NT_CPU);
    CHECK(after.reserved_bytes == before.reserved_bytes && after.allocations == before.allocations);
    CHECK(after.peak_allocated_bytes >= (size_t)(18 * mebibyte));
}

static void a_seed_repeats_its_draws(void) {
    nt_manual_seed(7);
    nt_tensor *first = nt_randn(NT_SHAPE(3, 5), NT_DEFAULTS, NULL);
    CHECK(nt_item(nt_any(nt_eq(first, nt_randn(NT_SHAPE(3, 5), NT_DEFAULTS, NULL)), NT_NO_INTS,
                         false)) == 0);
    nt_tensor *strided = nt_transpose(nt_empty(NT_SHAPE(5, 3), NT_DEFAULTS), 0, 1);
    CHECK_CLOSE(nt_normal_(strided, 0, 1, nt_generator_new(7)), first, 0);
}

int main(void) {
    RUN(the_first_error_sticks);
    RUN(a_scope_owns_what_is_made_in_it);
    RUN(promotion_is_pytorchs);
    RUN(views_share_memory);
    RUN(overlapping_copies_read_the_old_values);
    RUN(impossible_sizes_are_errors);
    RUN(freed_blocks_merge_and_are_reused);
    RUN(a_seed_repeats_its_draws);
    return finish();
}
