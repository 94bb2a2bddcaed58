/* Reading and writing through tensors of indices. */
#include "dispatch/attrs/indexing.h"

#include <string.h>

#include "base/compiler.h"
#include "cpu/bad_index.h"
#include "cpu/combine.h"
#include "cpu/cursor.h"
#include "cpu/parallel.h"
#include "tensor/half.h"

#define RUN 512
#define CACHE_LINE_BYTES 64
#define PREFETCH_BYTES 1024
#define PREFETCH_ROWS 4
#define ROW_BYTES 16384 /* a longer run may be cut among threads */

/* Operands of the loop. ORDER is a row-major array that exists only to fix the order of positions.
 */
enum { ORDER, VALUES, ARRAY, FIRST_INDEX };

typedef struct {
    const nt_index_attrs *attrs;
    const nt_array *array, *values, *indices;
    bool writes;
    nt_combine_function *combine; /* for the dtypes that are computed in; otherwise NULL */
    nt_sum_table table;
    nt_loop loop;
    int64_t width; /* adjacent elements that move together at each position of the loop */
    nt_bad_index *bad;
} mapping;

static bool combines(const mapping *map) {
    return map->writes && map->attrs->combine != NT_COMBINE_REPLACE;
}

/* Whether no index changes along the innermost dimension. */
static bool has_runs(const mapping *map) {
    for (int k = 0; k < map->attrs->index_count; k++)
        if (map->loop.strides[FIRST_INDEX + k][0]) return false;
    return true;
}

static bool has_contiguous_runs(const mapping *map) {
    return has_runs(map) && map->loop.strides[ARRAY][0] == 1 && map->loop.strides[VALUES][0] == 1;
}

/* Adjacent values, such as an embedding's or a complex number's, are taken as one row. */
static void join_rows(mapping *map) {
    nt_loop *loop = &map->loop;
    map->width = 1;
    if (loop->ndim < 2 || !has_contiguous_runs(map) ||
        loop->shape[0] * (int64_t)nt_dtype_size(map->array->dtype) > ROW_BYTES)
        return;
    if (combines(map) && !map->combine && (!map->table.sums || map->table.keys)) return;
    map->width = loop->shape[0];
    loop->count /= map->width;
    loop->ndim--;
    for (int d = 0; d < loop->ndim; d++) {
        loop->shape[d] = loop->shape[d + 1];
        for (int i = 0; i < loop->operand_count; i++) loop->strides[i][d] = loop->strides[i][d + 1];
    }
}

static void plan(mapping *map) {
    const nt_array *values = map->values;
    int64_t row_major[NT_MAX_DIMS], walked[NT_MAX_DIMS], stride = 1;
    for (int d = values->ndim - 1; d >= 0; stride *= values->shape[d--]) {
        row_major[d] = stride;
        walked[d] = map->attrs->walks[d] < 0 ? 0 : map->array->strides[map->attrs->walks[d]];
    }
    nt_array first[FIRST_INDEX] = {*values, *values, *values};
    first[ORDER].strides = row_major;
    first[ARRAY].strides = walked;
    nt_loop_plan(&map->loop, first, FIRST_INDEX, map->indices, map->attrs->index_count);
    join_rows(map);
}

static NT_ALWAYS_INLINE void apply_index(const mapping *map, const nt_cursor *cursor, int k,
                                         int64_t count, int64_t *restrict offsets) {
    const int64_t *indices = (int64_t *)map->indices[k].data + cursor->offsets[FIRST_INDEX + k];
    const int64_t step = map->loop.strides[FIRST_INDEX + k][0];
    const int64_t size = map->array->shape[map->attrs->indexes[k]];
    const int64_t stride = map->array->strides[map->attrs->indexes[k]];
    const int64_t start = cursor->offsets[ARRAY], walk = map->loop.strides[ARRAY][0];
    for (int64_t i = 0; i < count; i++) {
        const int64_t before = k ? offsets[i] : start + i * walk;
        int64_t index = indices[i * step];
        if ((uint64_t)index >= (uint64_t)size) {
            if (index >= 0 || index < -size || !map->attrs->wrap) {
                nt_bad_index_note(map->bad, cursor->offsets[ORDER] + i, index, size);
                offsets[i] = NT_SKIPPED;
                continue;
            }
            index += size;
        }
        offsets[i] = k && before == NT_SKIPPED ? NT_SKIPPED : before + index * stride;
    }
}

/* Where in the array the next `count` positions lie, or NT_SKIPPED. There is at least one index. */
static void find_offsets(const mapping *map, const nt_cursor *cursor, int64_t count,
                         int64_t *offsets) {
    apply_index(map, cursor, 0, count, offsets);
    for (int k = 1; k < map->attrs->index_count; k++) apply_index(map, cursor, k, count, offsets);
}

static NT_ALWAYS_INLINE void move_each(const mapping *map, const int64_t *offsets, nt_tile values,
                                       int64_t count, size_t bytes) {
    const int64_t unit = (int64_t)nt_dtype_size(map->array->dtype), step = values.across * unit;
    char *array = map->array->data, *value = values.data;
    if (map->writes) {
        for (int64_t i = 0; i < count; i++)
            if (offsets[i] != NT_SKIPPED)
                memmove(array + offsets[i] * unit, value + i * step, bytes);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (offsets[i] == NT_SKIPPED) memset(value + i * step, 0, bytes);
        else memmove(value + i * step, array + offsets[i] * unit, bytes);
    }
}

#define ADD_EACH(type, formula)                                        \
    for (int64_t i = 0; i < count; i++) {                              \
        if (offsets[i] == NT_SKIPPED) continue;                        \
        const type a = ((type *)array)[offsets[i]];                    \
        const type b = ((const type *)values.data)[i * values.across]; \
        ((type *)array)[offsets[i]] = (type)(formula);                 \
    }                                                                  \
    break

static void add_integers(void *array, nt_dtype dtype, const int64_t *offsets, nt_tile values,
                         int64_t count) {
    switch (nt_dtype_size(dtype)) {
    case 1: ADD_EACH(uint8_t, dtype == NT_BOOL ? a || b : a + b);
    case 2: ADD_EACH(uint16_t, a + b);
    case 4: ADD_EACH(uint32_t, a + b);
    default: ADD_EACH(uint64_t, a + b);
    }
}

static float widen_half(nt_dtype dtype, uint16_t bits) {
    return dtype == NT_FLOAT16 ? nt_widen_float16(bits) : nt_widen_bfloat16(bits);
}

static void add_to_table(const nt_sum_table *table, nt_dtype dtype, const int64_t *offsets,
                         nt_tile values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        int64_t slot = offsets[i];
        if (slot == NT_SKIPPED) continue;
        if (table->keys) {
            slot = nt_first_slot(table, offsets[i]);
            while (table->keys[slot] && table->keys[slot] != offsets[i] + 1)
                slot = nt_next_slot(table, slot);
            table->keys[slot] = offsets[i] + 1;
        }
        table->sums[slot] += widen_half(dtype, ((const uint16_t *)values.data)[i * values.across]);
    }
}

static void add_table_to_array(const nt_sum_table *table, const nt_array *array) {
    for (int64_t slot = 0; slot < table->capacity; slot++) {
        if (table->sums[slot] == 0) continue;
        uint16_t *element = (uint16_t *)array->data + (table->keys ? table->keys[slot] - 1 : slot);
        const float sum = widen_half(array->dtype, *element) + table->sums[slot];
        *element =
            array->dtype == NT_FLOAT16 ? nt_round_to_float16(sum) : nt_round_to_bfloat16(sum);
    }
}

/* For a table whose slots are the offsets. */
static void add_row_to_table(float *sums, nt_dtype dtype, const void *values, int64_t count) {
    float wide[RUN];
    for (int64_t done = 0; done < count; done += RUN) {
        const int64_t length = nt_min64(RUN, count - done);
        nt_convert(wide, NT_FLOAT32, nt_element(values, dtype, done), dtype, length);
        NT_FLOAT32_VARIANT(nt_cpu_combine)
        (NT_COMBINE_ADD, sums + done, NULL, (nt_tile){wide, 0, 1}, length);
    }
}

/* Rows picked at random miss the cache, and the processor cannot guess the next. */
static void visit_rows(const mapping *map, const int64_t *offsets, nt_tile values, int64_t count) {
    const nt_dtype dtype = map->array->dtype;
    const int64_t unit = (int64_t)nt_dtype_size(dtype), bytes = map->width * unit;
    char *array = map->array->data;
    for (int64_t i = 0; i < count; i++) {
        const int64_t later = i + PREFETCH_ROWS < count ? offsets[i + PREFETCH_ROWS] : NT_SKIPPED;
        for (int64_t at = 0; later != NT_SKIPPED && at < nt_min64(bytes, PREFETCH_BYTES);
             at += CACHE_LINE_BYTES)
            NT_PREFETCH(array + later * unit + at);
        const nt_tile row = {(char *)values.data + i * values.across * unit, 0, 1};
        if (!combines(map)) move_each(map, offsets + i, row, 1, (size_t)bytes);
        else if (offsets[i] == NT_SKIPPED) continue;
        else if (map->combine)
            map->combine(map->attrs->combine, array + offsets[i] * unit, NULL, row, map->width);
        else add_row_to_table(map->table.sums + offsets[i], dtype, row.data, map->width);
    }
}

static void visit_each(const mapping *map, const nt_cursor *cursor, nt_tile values, int64_t count) {
    int64_t offsets[RUN];
    find_offsets(map, cursor, count, offsets);
    void *array = map->array->data;
    const nt_dtype dtype = map->array->dtype;
    if (combines(map)) {
        if (map->width > 1) visit_rows(map, offsets, values, count);
        else if (map->combine) map->combine(map->attrs->combine, array, offsets, values, count);
        else if (map->table.sums) add_to_table(&map->table, dtype, offsets, values, count);
        else add_integers(array, dtype, offsets, values, count);
        return;
    }
    switch ((size_t)map->width * nt_dtype_size(dtype)) { /* a constant size needs no call */
    case 1: move_each(map, offsets, values, count, 1); break;
    case 2: move_each(map, offsets, values, count, 2); break;
    case 4: move_each(map, offsets, values, count, 4); break;
    case 8: move_each(map, offsets, values, count, 8); break;
    case 16: move_each(map, offsets, values, count, 16); break;
    default: visit_rows(map, offsets, values, count);
    }
}

/* For a run along which no index changes. */
static void visit_run(const mapping *map, const nt_cursor *cursor, nt_tile values, int64_t count) {
    const nt_dtype dtype = map->array->dtype;
    int64_t offset = 0, zero = 0;
    find_offsets(map, cursor, 1, &offset);
    if (offset == NT_SKIPPED) {
        if (!map->writes)
            nt_copy_tile(values, (nt_tile){&zero, 0, 0}, 1, count, nt_dtype_size(dtype));
        return;
    }
    const nt_tile picked = {nt_element(map->array->data, dtype, offset), 0,
                            map->loop.strides[ARRAY][0]};
    if (combines(map)) map->combine(map->attrs->combine, picked.data, NULL, values, count);
    else
        nt_copy_tile(map->writes ? picked : values, map->writes ? values : picked, 1, count,
                     nt_dtype_size(dtype));
}

static void visit(const mapping *map, int64_t begin, int64_t end) {
    const bool whole_runs =
        map->width == 1 &&
        (combines(map) ? map->combine && has_contiguous_runs(map) : has_runs(map));
    nt_cursor cursor;
    nt_cursor_seek(&cursor, &map->loop, begin);
    while (begin < end) {
        const int64_t count =
            nt_cursor_run(&cursor, whole_runs ? end - begin : nt_min64(RUN, end - begin));
        const nt_tile values = {
            nt_element(map->values->data, map->values->dtype, cursor.offsets[VALUES]), 0,
            map->loop.strides[VALUES][0]};
        if (whole_runs) visit_run(map, &cursor, values, count);
        else visit_each(map, &cursor, values, count);
        nt_cursor_advance(&cursor, count);
        begin += count;
    }
}

static void read_share(const void *context, nt_share share) {
    visit(context, share.begin, share.end);
}

/* Writes may collide, so one thread makes them all, in order. */
static void write_all(const void *context, nt_share share) {
    const mapping *map = context;
    (void)share;
    visit(map, 0, map->loop.count);
    add_table_to_array(&map->table, map->array);
}

static void run_mapping(const nt_call *call, bool writes) {
    nt_bad_index bad = {0};
    mapping map;
    map.attrs = call->attrs;
    map.array = writes ? call->out : call->in;
    map.values = writes ? &call->in[1] : call->out;
    map.indices = &call->in[writes ? 2 : 1];
    map.writes = writes;
    map.bad = &bad;
    const nt_dtype dtype = map.array->dtype;
    map.combine = dtype == nt_compute_dtype(dtype) ? NT_ANY_VARIANT(nt_cpu_combine, dtype) : NULL;
    const int64_t count = nt_array_count(map.values);
    if (count == 0) return;
    const size_t table_bytes = writes ? nt_prepare_sum_table(call, &map.table) : 0;
    if (table_bytes) memset(call->workspace, 0, table_bytes);
    plan(&map);
    if (writes) nt_parallel_for((nt_work){1, count, 0}, write_all, &map);
    else nt_parallel_for((nt_work){map.loop.count, map.width, 0}, read_share, &map);
    nt_bad_index_report(&bad, call);
}

static void run_index(const nt_call *call) { run_mapping(call, false); }
static void run_index_put(const nt_call *call) { run_mapping(call, true); }

/* An embedding is the map that walks the table's columns and indexes its rows. */
static void run_embedding(const nt_call *call) {
    static const nt_index_attrs attrs = {.index_count = 1, .walks = {-1, 1}, .indexes = {0}};
    const int64_t shape[] = {nt_array_count(&call->in[1]), 1}, strides[] = {1, 0};
    const nt_array in[] = {call->in[0], {call->in[1].data, shape, strides, 2, NT_INT64, false}};
    nt_call lookup = *call;
    lookup.attrs = &attrs;
    lookup.in = in;
    run_index(&lookup);
}

const nt_kernel nt_cpu_index = {.run = run_index};
static size_t put_workspace_bytes(const nt_call *call) {
    nt_sum_table table;
    return nt_prepare_sum_table(call, &table);
}

const nt_kernel nt_cpu_index_put = {.run = run_index_put, .workspace_bytes = put_workspace_bytes};
const nt_kernel nt_cpu_embedding = {.run = run_embedding};
