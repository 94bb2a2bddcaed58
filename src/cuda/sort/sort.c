/* Launches the passes of a sort. */
#include "dispatch/attrs/reduce.h"

#include "cuda/reduce/reduce_args.h"
#include "cuda/runtime/teams.h"
#include "dispatch/attrs/reduce.h"

static bool has_wide_entries(const nt_array *in) {
    return nt_dtype_size(in->dtype) > sizeof(uint32_t) || in->shape[1] >= UINT32_MAX;
}

static size_t sort_buffer_bytes(const nt_array *in) {
    return (size_t)nt_array_count(in) * (has_wide_entries(in) ? 16 : 8);
}

/* Passes alternate between two buffers, and the last writes to neither. */
static size_t sort_workspace(const nt_call *call) {
    const int64_t merged_tiles = nt_ceil_div(call->in[0].shape[1], NT_SORT_TILE) - 1;
    return (size_t)nt_min64(merged_tiles, 2) * sort_buffer_bytes(&call->in[0]);
}

static void sort(const nt_call *call) {
    const nt_sort_attrs *attrs = call->attrs;
    const nt_array *in = &call->in[0];
    const int64_t rows = in->shape[0], length = in->shape[1];
    const nt_defines defines =
        NT_DEFINES({"DTYPE", in->dtype}, {"WIDE_ENTRIES", has_wide_entries(in)});
    nt_sort_arguments args = {.in = in->data,
                              .entries = length > NT_SORT_TILE ? call->workspace : NULL,
                              .positions = call->out[0].data,
                              .rows = rows,
                              .length = length,
                              .run = nt_power_of_two_for(length, NT_SORT_TILE),
                              .descending = attrs->descending};
    const nt_cuda_grid grid = {
        .blocks = {nt_ceil_div(rows * nt_round_up(length, args.run), NT_SORT_TILE)},
        .threads = {NT_SORT_THREADS}};
    nt_cuda_launch(call, nt_cuda_kernel(call, "sort/sort.cu", "sort_tiles", defines), grid, &args,
                   sizeof args);
    for (size_t pass = 1; args.run < length; args.run *= 2, pass++) {
        args.in = args.entries;
        args.entries = 2 * args.run < length
                           ? (char *)call->workspace + pass % 2 * sort_buffer_bytes(in)
                           : NULL;
        nt_cuda_launch(call, nt_cuda_kernel(call, "sort/sort.cu", "sort_merge", defines), grid,
                       &args, sizeof args);
    }
}

const nt_kernel nt_cuda_sort = {.run = sort, .workspace_bytes = sort_workspace};
