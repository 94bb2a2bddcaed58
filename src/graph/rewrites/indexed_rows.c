/* An expression reads gathered rows straight from their table, and adds a result straight to the
 * rows that it is scattered to. A graph network then never stores a value for each edge. Every
 * reader of a gather takes it in, so the backward pass gathers again. */
#include "dispatch/attrs/indexing.h"
#include "graph/rewrites/row_reduction.h"

typedef struct {
    nt_operand table, index; /* as the contract of nt_op_row_reduction has them */
    int64_t shape[2];
    bool wraps;
} row_map;

static bool reshape(nt_layout *layout, nt_ints shape) {
    const nt_layout old = *layout;
    return nt_layout_init(layout, "compile", old.dtype, shape) &&
           nt_layout_count(layout) == nt_layout_count(&old) && nt_layout_reshape(layout, &old);
}

/* `values` is the operand of a gather or scatter that has the picked elements. */
static bool map_rows(const nt_operand *values, row_map *map) {
    const nt_step *step = values->step;
    const nt_index_attrs *attrs = step->attrs;
    const nt_layout *picked = &values->layout, *table = &step->in->layout;
    const int leading = picked->ndim - table->ndim + 1;
    if (attrs->index_count != 1 || attrs->indexes[0] != 0 || leading < 1 ||
        !nt_layout_count(table) || !nt_is_temporary(values) ||
        !nt_layout_is_contiguous(picked, NT_CONTIGUOUS_FORMAT))
        return false;
    *map = (row_map){*step->in, step->in[step->in_count - 1], {1, 1}, attrs->wrap};
    for (int d = 0; d < picked->ndim; d++) {
        if (attrs->walks[d] != (d < leading ? -1 : d - leading + 1) ||
            map->index.layout.shape[d] != (d < leading ? picked->shape[d] : 1))
            return false;
        map->shape[d >= leading] *= picked->shape[d];
    }
    return map->shape[1] > 1 && reshape(&map->index.layout, NT_SHAPE(map->shape[0])) &&
           reshape(&map->table.layout, NT_SHAPE(table->shape[0], map->shape[1], 1)) &&
           map->table.layout.strides[0] && map->table.layout.strides[1] == 1;
}

static bool is_expression(const nt_step *step) {
    return nt_is_pointwise(step) || step->op == &nt_op_row_reduction;
}

/* A distant reader keeps the table alive in place of the rows, so that must not be larger. */
static bool is_gathered(const nt_operand *input, row_map *map) {
    const nt_operand *made = nt_last_write(input);
    if (!nt_step_of(made, &nt_op_index) || !map_rows(made, map)) return false;
    for (const nt_operand *use = made->next_use; use; use = use->next_use)
        if (!is_expression(use->step)) return false;
    return nt_producer(input) || map->table.buffer->bytes <= made->buffer->bytes ||
           map->table.buffer->held;
}

static nt_step *scatter_of(const nt_operand *out, row_map *map) {
    const nt_operand *use = nt_is_temporary_read(out, 1) ? nt_next_consumer(out) : NULL;
    nt_step *step = nt_step_of(use, &nt_op_index_put);
    const bool adds = step && use == &step->in[1] && use->layout.dtype == NT_FLOAT32 &&
                      ((const nt_index_attrs *)step->attrs)->combine == NT_COMBINE_ADD;
    return adds && map_rows(use, map) ? step : NULL;
}

typedef struct {
    nt_bound bound;
    nt_row_reduction_attrs attrs;
    int64_t shape[2];
    int index_count;
} fusion;

/* Makes an operand that is the whole matrix of the map's rows its table. */
static bool take(fusion *f, const row_map *map, nt_operand *operand, uint8_t *index) {
    const int first = f->bound.expr->input_count;
    if (map->shape[0] != f->shape[0] || map->shape[1] != f->shape[1] || operand->divisor != 0 ||
        !nt_layout_is_contiguous(&operand->layout, NT_CONTIGUOUS_FORMAT) ||
        operand->layout.dtype != map->table.layout.dtype || f->index_count == NT_MAX_ROW_INDICES ||
        first + f->index_count == NT_EXPR_MAX_INPUTS)
        return false;
    f->bound.in[first + f->index_count] = map->index;
    f->attrs.wraps |= map->wraps << f->index_count;
    *index = (uint8_t)++f->index_count;
    *operand = map->table;
    return true;
}

static bool begin(fusion *f, const nt_step *step) {
    row_map map;
    if (step->op == &nt_op_row_reduction) {
        f->attrs = *(const nt_row_reduction_attrs *)step->attrs;
        f->shape[0] = step->out->layout.shape[0], f->shape[1] = step->out->layout.shape[1];
        return step->in_count == f->attrs.expr->input_count &&
               nt_bind(&f->bound, f->attrs.expr, step->in, step->out);
    }
    for (const nt_operand *own = step->in; own < step->out + step->out_count; own++) {
        if (!(own->is_output ? scatter_of(own, &map) != NULL : is_gathered(own, &map))) continue;
        f->attrs.expr = nt_expr_of(step);
        f->shape[0] = map.shape[0], f->shape[1] = map.shape[1];
        return nt_layout_count(&step->out->layout) == f->shape[0] * f->shape[1] &&
               nt_bind_rows(&f->bound, step, f->shape);
    }
    return false;
}

static nt_step *fuse(nt_graph *graph, nt_step *step, bool scatters) {
    fusion f = {0};
    row_map map;
    if (!begin(&f, step)) return NULL;
    for (int i = 0; i < step->in_count; i++)
        if (is_gathered(&step->in[i], &map)) take(&f, &map, &f.bound.in[i], &f.attrs.indices[i]);
    nt_step *scatter = NULL;
    for (int j = 0; scatters && !scatter && j < step->out_count; j++) {
        scatter = scatter_of(&step->out[j], &map);
        for (int i = 0; scatter && i < step->in_count + f.index_count; i++)
            if (f.bound.in[i].buffer == map.table.buffer) scatter = NULL;
        if (!scatter || map.index.buffer == map.table.buffer ||
            !take(&f, &map, &f.bound.out[j], &f.attrs.indices[NT_EXPR_MAX_INPUTS + j]))
            scatter = NULL;
        else f.bound.out[j].also_read = true;
    }
    if (!f.index_count) return NULL;
    nt_step draft = nt_as_step(&f.bound, &nt_op_row_reduction, "index", &f.attrs);
    draft.in_count += f.index_count;
    return nt_replace(graph, scatter ? NT_STEPS(step, scatter) : NT_STEPS(step), &draft);
}

nt_step *nt_fuse_indexed_rows(nt_graph *graph, nt_step *step) {
    if (is_expression(step) && !fuse(graph, step, true)) fuse(graph, step, false);
    return NULL;
}
