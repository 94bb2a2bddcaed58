#include "cuda/index/index.h"

#include "base/compiler.h"
#include "cuda/runtime/walk.h"
#include "dispatch/attrs/sort.h"

enum { PACKET_BYTES = 16, WORKSPACE_ALIGNMENT = 256 };

/* Plans the loop over `shape`, which is that of the values with some sizes lowered to 1. */
static void plan_loop(nt_loop *loop, const nt_index_map *map, const int64_t *shape,
                      bool row_major) {
    const int ndim = map->values->ndim, index_count = map->attrs.index_count;
    int64_t walked[NT_MAX_DIMS], packed[NT_MAX_DIMS], index_shapes[NT_MAX_DIMS][NT_MAX_DIMS];
    int64_t count = 1;
    for (int d = ndim - 1; d >= 0; count *= shape[d--]) {
        walked[d] = map->attrs.walks[d] < 0 ? 0 : map->array->strides[map->attrs.walks[d]];
        packed[d] = count;
    }
    nt_array arrays[NT_INDEX_FIRST + NT_MAX_DIMS];
    arrays[NT_INDEX_VALUES] = arrays[NT_INDEX_ARRAY] = *map->values;
    arrays[NT_INDEX_VALUES].shape = arrays[NT_INDEX_ARRAY].shape = shape;
    arrays[NT_INDEX_ARRAY].strides = walked;
    for (int k = 0; k < index_count; k++) {
        for (int d = 0; d < ndim; d++)
            index_shapes[k][d] = nt_min64(shape[d], map->indices[k].shape[d]);
        arrays[NT_INDEX_FIRST + k] = map->indices[k];
        arrays[NT_INDEX_FIRST + k].shape = index_shapes[k];
    }
    const int operand_count = NT_INDEX_FIRST + index_count;
    if (!row_major) {
        nt_loop_plan(loop, arrays, operand_count, NULL, 0);
        return;
    }
    /* The loops follow their first operand, so a row-major one leads and is then dropped. */
    nt_array leader = arrays[NT_INDEX_VALUES];
    leader.strides = packed;
    nt_loop_plan(loop, &leader, 1, arrays, operand_count);
    loop->operand_count = operand_count;
    memmove(loop->strides[0], loop->strides[1], (size_t)operand_count * sizeof loop->strides[0]);
}

static int64_t last_offset(const nt_array *array) {
    int64_t last = 0;
    for (int d = 0; d < array->ndim; d++) last += (array->shape[d] - 1) * array->strides[d];
    return last;
}

/* Whether dimension 0 is a run of whole aligned packets on both sides, under one set of indices. */
static bool has_packets(const nt_loop *loop, const nt_index_map *map, int vector) {
    if (loop->shape[0] % vector != 0) return false;
    for (int k = 0; k < map->attrs.index_count; k++)
        if (loop->strides[NT_INDEX_FIRST + k][0] != 0 ||
            map->array->strides[map->attrs.indexes[k]] % vector != 0)
            return false;
    return nt_walk_has_packets(loop, NT_INDEX_VALUES, map->values, 0, vector) &&
           nt_walk_has_packets(loop, NT_INDEX_ARRAY, map->array, 0, vector);
}

static void count_in_packets(nt_loop *loop, int vector) {
    loop->shape[0] /= vector;
    loop->count /= vector;
    for (int d = 1; d < loop->ndim; d++) {
        loop->strides[NT_INDEX_VALUES][d] /= vector;
        loop->strides[NT_INDEX_ARRAY][d] /= vector;
    }
}

/* Moves need no more than the size of an element, so dtypes of one size share a kernel. */
static nt_dtype integer_of_size(nt_dtype dtype) {
    switch (nt_dtype_size(dtype)) {
    case 1: return NT_UINT8;
    case 2: return NT_UINT16;
    case 4: return NT_UINT32;
    default: return NT_INT64;
    }
}

/* `arguments` comes with its lists set, if the action has any. */
static void launch_visit(const nt_call *call, const nt_index_map *map, nt_loop *loop, int action,
                         nt_index_arguments *arguments) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const bool wide = nt_walk_is_wide(loop) || last_offset(map->array) > INT32_MAX;
    const bool moves = action == NT_INDEX_READ || action == NT_INDEX_WRITE;
    nt_dtype dtype = moves ? integer_of_size(map->array->dtype) : map->array->dtype;
    int vector = PACKET_BYTES / (int)nt_dtype_size(dtype);
    if (!moves || !has_packets(loop, map, vector)) vector = 1;
    count_in_packets(loop, vector);
    if (vector > 1 || action == NT_INDEX_LIST) dtype = NT_UINT32;

    arguments->sink = (nt_fault_sink){map->silent ? NULL : device->fault, call->name};
    arguments->wrap = map->attrs.wrap;
    arguments->skipped = map->skipped;
    nt_walk_fill(&arguments->walk, arguments->operands, loop);
    arguments->operands[NT_INDEX_VALUES].word = (uintptr_t)map->values->data;
    arguments->operands[NT_INDEX_ARRAY].word = (uintptr_t)map->array->data;
    for (int k = 0; k < map->attrs.index_count; k++) {
        const int d = (uint8_t)map->attrs.indexes[k];
        arguments->dimensions[k] =
            (nt_indexed_dimension){map->array->shape[d], map->array->strides[d] / vector};
        arguments->operands[NT_INDEX_FIRST + k].word = (uintptr_t)map->indices[k].data;
    }
    const nt_defines defines =
        NT_DEFINES({"ACTION", action}, {"DTYPE", dtype}, {"VECTOR", vector > 1 ? 4 : 1},
                   {"INDICES", map->attrs.index_count}, {"WIDE_OFFSETS", wide},
                   {"COMBINE", action == NT_INDEX_COMBINE ? map->attrs.combine : 0});
    const nt_cuda_grid grid = {
        .blocks = {nt_ceil_div(loop->count, (int64_t)NT_INDEX_THREADS * NT_INDEX_UNROLL)},
        .threads = {NT_INDEX_THREADS}};
    nt_cuda_launch(call, nt_cuda_kernel(call, "index/index.cu", "visit_indexed", defines), grid,
                   arguments, sizeof *arguments);
    if (!arguments->table.sums) return;
    const nt_table_arguments adding = {arguments->table, map->array->data};
    nt_cuda_launch(call, nt_cuda_kernel(call, "index/index.cu", "add_table", defines),
                   (nt_cuda_grid){.blocks = {nt_ceil_div(adding.table.capacity, NT_INDEX_THREADS)},
                                  .threads = {NT_INDEX_THREADS}},
                   &adding, sizeof adding);
}

void nt_cuda_index_visit(const nt_call *call, const nt_index_map *map, int action) {
    if (nt_array_count(map->values) == 0) return;
    nt_loop loop;
    plan_loop(&loop, map, map->values->shape, false);
    nt_index_arguments arguments = {0};
    const size_t table_bytes =
        action == NT_INDEX_COMBINE ? nt_prepare_sum_table(call, &arguments.table) : 0;
    if (table_bytes) nt_cuda_zero(call, call->workspace, table_bytes);
    launch_visit(call, map, &loop, action, &arguments);
}

/* Positions that differ only along a slice dimension never meet, so only the entries, which span
 * the other dimensions, need sorting. */
typedef struct {
    int64_t entry_shape[NT_MAX_DIMS], slice_shape[NT_MAX_DIMS];
    int64_t list_shape[2], list_strides[2]; /* of the entries, as one row */
    size_t list_bytes;
} ordered_split;

static ordered_split split_dimensions(const nt_index_map *map) {
    ordered_split split;
    int64_t entries = 1;
    for (int d = 0; d < map->values->ndim; d++) {
        bool is_slice = map->attrs.walks[d] >= 0;
        for (int k = 0; k < map->attrs.index_count; k++)
            is_slice &= map->indices[k].shape[d] == 1 || map->indices[k].strides[d] == 0;
        split.entry_shape[d] = is_slice ? 1 : map->values->shape[d];
        split.slice_shape[d] = is_slice ? map->values->shape[d] : 1;
        entries *= split.entry_shape[d];
    }
    split.list_shape[0] = split.list_strides[1] = 1;
    split.list_shape[1] = split.list_strides[0] = entries;
    split.list_bytes = (size_t)nt_round_up(entries * (int64_t)sizeof(int64_t), WORKSPACE_ALIGNMENT);
    return split;
}

/* The workspace holds these lists, and then what the sort needs. */
enum { TARGETS, ORDER, SOURCES, LIST_COUNT };

static void *list_at(const nt_call *call, const ordered_split *split, int list) {
    return call->workspace ? (char *)call->workspace + (size_t)list * split->list_bytes : NULL;
}

/* The call that sorts the targets. It refers to `arrays`, which has room for two. */
static nt_call sort_call(const nt_call *call, const ordered_split *split, nt_array *arrays) {
    static const nt_sort_attrs ascending = {.descending = false};
    for (int list = TARGETS; list <= ORDER; list++)
        arrays[list] = (nt_array){.data = list_at(call, split, list),
                                  .shape = split->list_shape,
                                  .strides = split->list_strides,
                                  .ndim = 2,
                                  .dtype = NT_INT64};
    nt_call sort = *call;
    sort.attrs = &ascending;
    sort.in = &arrays[TARGETS];
    sort.out = &arrays[ORDER];
    sort.in_count = sort.out_count = 1;
    sort.workspace = list_at(call, split, LIST_COUNT);
    return sort;
}

size_t nt_cuda_index_ordered_bytes(const nt_call *call, const nt_index_map *map) {
    if (nt_array_count(map->values) == 0) return 0;
    const ordered_split split = split_dimensions(map);
    nt_call sizing = *call;
    sizing.workspace = NULL;
    nt_array arrays[2];
    const nt_call sort = sort_call(&sizing, &split, arrays);
    return LIST_COUNT * split.list_bytes + nt_cuda_sort.workspace_bytes(&sort);
}

static void launch_ordered(const nt_call *call, const nt_index_map *map,
                           const ordered_split *split) {
    const nt_combine combine = map->attrs.combine;
    nt_loop loop;
    plan_loop(&loop, map, split->slice_shape, false);
    loop.operand_count = NT_INDEX_FIRST;
    nt_ordered_arguments arguments = {.targets = list_at(call, split, TARGETS),
                                      .sources = list_at(call, split, SOURCES),
                                      .order = list_at(call, split, ORDER),
                                      .count = split->list_shape[1]};
    nt_walk_fill(&arguments.slice, arguments.operands, &loop);
    arguments.operands[NT_INDEX_VALUES].word = (uintptr_t)map->values->data;
    arguments.operands[NT_INDEX_ARRAY].word = (uintptr_t)map->array->data;
    const nt_dtype dtype = map->array->dtype;
    const nt_defines defines =
        NT_DEFINES({"COMBINE", combine},
                   {"DTYPE", combine == NT_COMBINE_REPLACE ? integer_of_size(dtype) : dtype});
    const nt_cuda_grid grid = {
        .blocks = {nt_ceil_div(arguments.count * loop.count, NT_INDEX_THREADS)},
        .threads = {NT_INDEX_THREADS}};
    nt_cuda_launch(call, nt_cuda_kernel(call, "index/index_ordered.cu", "put_ordered", defines),
                   grid, &arguments, sizeof arguments);
}

void nt_cuda_index_put_ordered(const nt_call *call, const nt_index_map *map) {
    if (nt_array_count(map->values) == 0) return;
    const ordered_split split = split_dimensions(map);
    nt_loop loop;
    plan_loop(&loop, map, split.entry_shape, true);
    nt_index_arguments listing = {.targets = list_at(call, &split, TARGETS),
                                  .sources = list_at(call, &split, SOURCES)};
    launch_visit(call, map, &loop, NT_INDEX_LIST, &listing);
    nt_array arrays[2];
    const nt_call sort = sort_call(call, &split, arrays);
    nt_cuda_sort.run(&sort);
    launch_ordered(call, map, &split);
}
