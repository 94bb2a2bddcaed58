/* Launches sorts, the selection that spares most of one, and binary searches. */
#include "dispatch/attrs/sort.h"

#include "cuda/runtime/teams.h"
#include "cuda/sort/sort_args.h"

enum {
    SHORTEST_SELECTED_ROW = 512,
    SELECT_BLOCKS_PER_PROCESSOR = 4,
    LEAST_BLOCK_VALUES = 16384 /* fewer take less time than the launches that several blocks cost */
};

static bool has_wide_entries(const nt_array *in) {
    return nt_dtype_size(in->dtype) > sizeof(uint32_t);
}

/* The low bits of a widened 16-bit float follow from the others. */
static int digits_of(nt_dtype dtype) {
    if (nt_dtype_is_half(dtype)) return dtype == NT_BFLOAT16 ? 2 : 3;
    return nt_dtype_size(dtype) == 8 ? 8 : 4;
}

/* The workspace has what a radix sort needs, and then what a selection needs. */
typedef struct {
    int64_t sorted_length; /* of a row: all of it, or what is selected */
    int64_t tiles;         /* of a row, for a radix sort; 0 if it fits one tile of sort.cu */
    int64_t select_blocks; /* for a row; 0 if there is no selection */
    size_t key_bytes, position_bytes; /* of each of their two buffers */
    size_t picked_at, histograms_at, tallies_at, bytes;
} sort_plan;

static sort_plan plan_sort(const nt_call *call) {
    const nt_array *in = call->in;
    const int64_t rows = in->shape[0], length = in->shape[1], count = call->out->shape[1];
    const bool selects =
        length >= SHORTEST_SELECTED_ROW && length < INT32_MAX && count <= length / 2;
    sort_plan plan = {.sorted_length = selects ? count : length};
    if (length > UINT32_MAX - NT_RADIX_TILE) {
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: got a row of %lld values; a GPU sorts fewer than 2^32",
                call->name, (long long)length);
        return plan;
    }
    if (plan.sorted_length > NT_SORT_TILE) {
        plan.tiles = nt_ceil_div(plan.sorted_length, NT_RADIX_TILE);
        plan.position_bytes = (size_t)nt_round_up(rows * plan.sorted_length, 64) * sizeof(uint32_t);
        plan.key_bytes = plan.position_bytes * (has_wide_entries(in) ? 2 : 1);
        const size_t histograms = (size_t)(rows * (plan.tiles + 1) + 1);
        plan.bytes = plan.picked_at = 2 * (plan.key_bytes + plan.position_bytes) +
                                      histograms * NT_SELECT_BUCKETS * sizeof(uint32_t);
    }
    const nt_cuda_device *device = selects ? nt_cuda_device_of(call) : NULL;
    if (!device) return plan;
    const int64_t enough = (int64_t)device->processors * SELECT_BLOCKS_PER_PROCESSOR / rows;
    plan.select_blocks = nt_max64(1, nt_min64(enough, length / LEAST_BLOCK_VALUES));
    const int64_t histograms = plan.select_blocks > 1 ? rows * digits_of(in->dtype) : 0;
    plan.histograms_at = plan.picked_at + (size_t)(rows * count) * sizeof(int64_t);
    plan.tallies_at =
        plan.histograms_at + (size_t)histograms * NT_SELECT_BUCKETS * sizeof(uint32_t);
    plan.bytes = plan.tallies_at +
                 (size_t)(rows * plan.select_blocks) * NT_SELECT_WARPS * 2 * sizeof(uint32_t);
    return plan;
}

static size_t sort_workspace(const nt_call *call) { return plan_sort(call).bytes; }

static void select_ranks(const nt_call *call, const sort_plan *plan, int64_t *picked) {
    const nt_sort_attrs *attrs = call->attrs;
    const nt_array *in = call->in;
    const int64_t segment = nt_ceil_div(in->shape[1], plan->select_blocks * NT_SELECT_WARPS);
    const int digits = digits_of(in->dtype);
    nt_select_arguments args = {.in = in->data,
                                .picked = picked,
                                .histograms =
                                    (uint32_t *)((char *)call->workspace + plan->histograms_at),
                                .tallies = (uint32_t *)((char *)call->workspace + plan->tallies_at),
                                .length = (uint32_t)in->shape[1],
                                .first = (uint32_t)attrs->first,
                                .count = (uint32_t)call->out->shape[1],
                                .blocks = (uint32_t)plan->select_blocks,
                                .segment = (uint32_t)nt_round_up(segment, NT_WARP_THREADS),
                                .descending = attrs->descending,
                                .step = NT_SELECT_ALL_STEPS};
    nt_cuda_function *kernel =
        nt_cuda_kernel(call, "sort/select.cu", "select_ranks",
                       NT_DEFINES({"DTYPE", in->dtype}, {"WIDE_ENTRIES", has_wide_entries(in)},
                                  {"DIGITS", digits}));
    const nt_cuda_grid grid = {.blocks = {in->shape[0] * plan->select_blocks},
                               .threads = {NT_SELECT_BUCKETS}};
    if (plan->select_blocks == 1) {
        nt_cuda_launch(call, kernel, grid, &args, sizeof args);
        return;
    }
    nt_cuda_zero(call, args.histograms, plan->tallies_at - plan->histograms_at);
    for (args.step = 0; args.step < digits + 2; args.step++)
        nt_cuda_launch(call, kernel, grid, &args, sizeof args);
}

static void sort_by_digits(const nt_call *call, const sort_plan *plan, nt_sorted_rows sorted) {
    const nt_array *in = call->in;
    const int64_t rows = in->shape[0];
    char *keys = call->workspace, *positions = keys + 2 * plan->key_bytes;
    nt_radix_arguments args = {
        .rows = sorted,
        .keys = {keys, keys + plan->key_bytes},
        .positions = {(uint32_t *)positions, (uint32_t *)(positions + plan->position_bytes)},
        .counts = (uint32_t *)(positions + 2 * plan->position_bytes),
        .tiles = (uint32_t)plan->tiles};
    args.totals = args.counts + rows * plan->tiles * NT_SELECT_BUCKETS;
    args.varying = args.totals + rows * NT_SELECT_BUCKETS;
    const int stretches = nt_power_of_two_for(plan->tiles / 4, NT_RADIX_OFFSET_THREADS / 8);
    const int digits = (int)nt_min64(NT_SELECT_BUCKETS, NT_RADIX_OFFSET_THREADS / stretches);
    const nt_cuda_grid by_tile = {.blocks = {rows * plan->tiles}, .threads = {NT_SELECT_BUCKETS}},
                       by_digit = {.blocks = {rows * NT_SELECT_BUCKETS / digits},
                                   .threads = {digits, stretches}};
    const nt_defines defines =
        NT_DEFINES({"DTYPE", in->dtype}, {"WIDE_ENTRIES", has_wide_entries(in)},
                   {"DIGITS", digits_of(in->dtype)});
    static const char *const entries[] = {"radix_count", "radix_offsets", "radix_move"};
    nt_cuda_zero(call, args.varying, sizeof *args.varying);
    for (; args.pass < digits_of(in->dtype); args.pass++)
        for (int i = 0; i < NT_COUNT_OF(entries); i++)
            nt_cuda_launch(call, nt_cuda_kernel(call, "sort/radix.cu", entries[i], defines),
                           i == 1 ? by_digit : by_tile, &args, sizeof args);
}

static void *values_of(const nt_call *call) {
    return nt_optional(call->out, call->out_count, 1)->data;
}

static void sort_rows(const nt_call *call, const sort_plan *plan, const int64_t *picked) {
    const nt_sort_attrs *attrs = call->attrs;
    const nt_array *in = call->in;
    const nt_sort_arguments args = {.rows = {.in = in->data,
                                             .picked = picked,
                                             .positions = call->out->data,
                                             .values = values_of(call),
                                             .length = plan->sorted_length,
                                             .pitch = in->shape[1],
                                             .first = attrs->first,
                                             .count = call->out->shape[1],
                                             .descending = attrs->descending},
                                    .row_count = in->shape[0],
                                    .run = nt_power_of_two_for(plan->sorted_length, NT_SORT_TILE)};
    if (plan->tiles) {
        sort_by_digits(call, plan, args.rows);
        return;
    }
    const nt_defines defines =
        NT_DEFINES({"DTYPE", in->dtype}, {"WIDE_ENTRIES", has_wide_entries(in)});
    const nt_cuda_grid grid = {.blocks = {nt_ceil_div(args.row_count * args.run, NT_SORT_TILE)},
                               .threads = {NT_SORT_THREADS}};
    nt_cuda_launch(call, nt_cuda_kernel(call, "sort/sort.cu", "sort_tiles", defines), grid, &args,
                   sizeof args);
}

static void sort(const nt_call *call) {
    const sort_plan plan = plan_sort(call);
    if (!plan.select_blocks) {
        sort_rows(call, &plan, NULL);
    } else if (plan.sorted_length == 1 && !values_of(call)) {
        select_ranks(call, &plan, call->out->data);
    } else {
        int64_t *picked = (int64_t *)((char *)call->workspace + plan.picked_at);
        select_ranks(call, &plan, picked);
        sort_rows(call, &plan, picked);
    }
}

const nt_kernel nt_cuda_sort = {.run = sort, .workspace_bytes = sort_workspace};

static void search(const nt_call *call) {
    const nt_array *values = &call->in[1];
    const nt_search_arguments args = {.sorted = call->in->data,
                                      .values = values->data,
                                      .out = call->out->data,
                                      .length = call->in->shape[1],
                                      .width = values->shape[1],
                                      .count = nt_array_count(values),
                                      .right = ((const nt_search_attrs *)call->attrs)->right};
    const nt_cuda_grid grid = {.blocks = {nt_ceil_div(args.count, NT_SEARCH_THREADS)},
                               .threads = {NT_SEARCH_THREADS}};
    nt_cuda_launch(
        call,
        nt_cuda_kernel(call, "sort/search.cu", "search",
                       NT_DEFINES({"DTYPE", values->dtype},
                                  {"LARGE", nt_max64(args.count, args.length) > INT32_MAX})),
        grid, &args, sizeof args);
}

const nt_kernel nt_cuda_search = {.run = search};
