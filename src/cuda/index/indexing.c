/* The ops of dispatch/attrs/indexing.h, each as a map of index.h where that serves. */
#include "base/compiler.h"
#include "cuda/index/index.h"

static bool is_deterministic(void) { return nt_flag_get(NT_FLAG_DETERMINISTIC); }

static void run_index(const nt_call *call) {
    const nt_index_map map = {.attrs = *(const nt_index_attrs *)call->attrs,
                              .array = &call->in[0],
                              .values = &call->out[0],
                              .indices = &call->in[1],
                              .skipped = -1};
    nt_cuda_index_visit(call, &map, NT_INDEX_READ);
}

static nt_index_map put_map(const nt_call *call) {
    return (nt_index_map){.attrs = *(const nt_index_attrs *)call->attrs,
                          .array = &call->out[0],
                          .values = &call->in[1],
                          .indices = &call->in[2],
                          .skipped = -1};
}

/* Integers and extremes come out alike in any order. */
static bool needs_order(const nt_index_map *map) {
    const nt_combine combine = map->attrs.combine;
    const bool rounds = nt_dtype_is_float(map->array->dtype) && combine <= NT_COMBINE_MULTIPLY;
    return is_deterministic() && (combine == NT_COMBINE_REPLACE || rounds);
}

static size_t put_workspace_bytes(const nt_call *call) {
    const nt_index_map map = put_map(call);
    nt_sum_table table;
    return needs_order(&map) ? nt_cuda_index_ordered_bytes(call, &map)
                             : nt_prepare_sum_table(call, &table);
}

static void run_put(const nt_call *call) {
    const nt_index_map map = put_map(call);
    const bool replaces = map.attrs.combine == NT_COMBINE_REPLACE;
    if (needs_order(&map)) nt_cuda_index_put_ordered(call, &map);
    else nt_cuda_index_visit(call, &map, replaces ? NT_INDEX_WRITE : NT_INDEX_COMBINE);
}

/* Row ids[i] of `table` is row i of `picked`. */
typedef struct {
    int64_t shape[2], strides[2];
    nt_array column; /* the ids, as [count, 1] */
    nt_index_map map;
} row_map;

static void map_rows(row_map *rows, const nt_array *table, const nt_array *picked,
                     const nt_array *ids) {
    *rows = (row_map){.shape = {ids->shape[0], 1}, .strides = {1, 0}};
    rows->column = (nt_array){ids->data, rows->shape, rows->strides, 2, NT_INT64, false};
    rows->map = (nt_index_map){.attrs = {.index_count = 1, .walks = {-1, 1}, .indexes = {0}},
                               .array = table,
                               .values = picked,
                               .indices = &rows->column,
                               .skipped = -1};
}

static void run_embedding(const nt_call *call) {
    row_map rows;
    map_rows(&rows, &call->in[0], &call->out[0], &call->in[1]);
    nt_cuda_index_visit(call, &rows.map, NT_INDEX_READ);
}

static void map_gradient_rows(row_map *rows, const nt_call *call) {
    map_rows(rows, &call->out[0], &call->in[0], &call->in[1]);
    rows->map.silent = true;
    rows->map.attrs.combine = NT_COMBINE_ADD;
    rows->map.skipped = ((const nt_embedding_attrs *)call->attrs)->padding_index;
}

/* The slots and sums of embedding.cu, which only 16-bit tables need. */
static size_t slot_bytes(const nt_call *call) {
    if (nt_compute_dtype(call->out[0].dtype) == call->out[0].dtype) return 0;
    return (size_t)call->out[0].shape[0] * sizeof(int64_t) +
           (size_t)nt_array_count(&call->in[0]) * sizeof(float);
}

static size_t embedding_backward_workspace_bytes(const nt_call *call) {
    if (!is_deterministic()) return slot_bytes(call);
    row_map rows;
    map_gradient_rows(&rows, call);
    return nt_cuda_index_ordered_bytes(call, &rows.map);
}

static void launch_embedding(const nt_call *call, const char *entry, int64_t blocks,
                             const nt_embedding_arguments *arguments) {
    const nt_defines defines = NT_DEFINES({"DTYPE", call->out[0].dtype});
    nt_cuda_launch(call, nt_cuda_kernel(call, "index/embedding.cu", entry, defines),
                   (nt_cuda_grid){.blocks = {blocks}, .threads = {NT_INDEX_THREADS}}, arguments,
                   sizeof *arguments);
}

static void add_rows_in_any_order(const nt_call *call, int64_t padding_index) {
    const nt_array *out = call->out;
    nt_embedding_arguments arguments = {.gradient = call->in[0].data,
                                        .ids = call->in[1].data,
                                        .out = out->data,
                                        .sums = out->data,
                                        .count = call->in[1].shape[0],
                                        .rows = out->shape[0],
                                        .width = out->shape[1],
                                        .padding_index = padding_index};
    if (slot_bytes(call) > 0) {
        arguments.sums = (char *)call->workspace + arguments.rows * sizeof(int64_t);
        arguments.slots = call->workspace;
        nt_cuda_zero(call, call->workspace, slot_bytes(call));
        launch_embedding(call, "choose_slots", nt_ceil_div(arguments.count, NT_INDEX_THREADS),
                         &arguments);
    }
    launch_embedding(call, "add_rows", nt_ceil_div(arguments.count, NT_EMBEDDING_ROWS), &arguments);
    if (arguments.slots)
        launch_embedding(call, "write_rows", nt_ceil_div(arguments.rows, NT_EMBEDDING_ROWS),
                         &arguments);
}

static void run_embedding_backward(const nt_call *call) {
    const nt_array *out = call->out;
    nt_cuda_zero(call, out->data, (size_t)nt_array_count(out) * nt_dtype_size(out->dtype));
    if (call->in[1].shape[0] == 0) return;
    row_map rows;
    map_gradient_rows(&rows, call);
    if (is_deterministic()) nt_cuda_index_put_ordered(call, &rows.map);
    else add_rows_in_any_order(call, rows.map.skipped);
}

const nt_kernel nt_cuda_index = {.run = run_index};
const nt_kernel nt_cuda_index_put = {.run = run_put, .workspace_bytes = put_workspace_bytes};
const nt_kernel nt_cuda_embedding = {.run = run_embedding};
const nt_kernel nt_cuda_embedding_backward = {
    .run = run_embedding_backward, .workspace_bytes = embedding_backward_workspace_bytes};
