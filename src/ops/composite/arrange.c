/* Rearrangements that are made of views, cat and flip. */

#include "ops/ops.h"
#include "tensor/layout.h"

static nt_tensor **new_list(int64_t count) {
    return nt_scope_alloc((size_t)count + 1, sizeof(nt_tensor *));
}

nt_tensor *nt_movedims(nt_tensor *x, nt_ints sources, nt_ints destinations) {
    if (!nt_inputs_ok("movedim", x)) return NULL;
    if (sources.count != destinations.count)
        return nt_fail(NT_ERROR_SHAPE,
                       "movedim: got sources %s and destinations %s; pass as many of each",
                       nt_ints_text(sources).str, nt_ints_text(destinations).str);
    const int ndim = nt_ndim(x);
    const uint32_t moved = sources.count ? nt_dim_mask("movedim", sources, ndim) : 0;
    const uint32_t taken = sources.count ? nt_dim_mask("movedim", destinations, ndim) : 0;
    if (nt_failed()) return NULL;
    int64_t order[NT_MAX_DIMS];
    for (int i = 0; i < sources.count; i++)
        order[nt_dim_index("movedim", destinations.items[i], ndim)] = sources.items[i];
    for (int at = 0, next = 0; at < ndim; at++) {
        if (taken >> at & 1) continue;
        while (moved >> next & 1) next++;
        order[at] = next++;
    }
    return nt_permute(x, (nt_ints){order, ndim});
}

nt_tensor *nt_atleast(nt_tensor *x, int ndim) {
    if (!nt_inputs_ok("atleast", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    for (int have = nt_ndim(x); have < ndim; have++) x = nt_unsqueeze(x, have < 2 ? 0 : -1);
    return nt_scope_end_keeping(scope, x);
}

nt_tensors nt_broadcast_tensors(nt_tensors tensors) {
    const nt_scope scope = nt_scope_begin();
    const nt_ints shape = nt_broadcast_shape(tensors);
    nt_tensor **views = new_list(tensors.count);
    for (int i = 0; views && i < tensors.count; i++) views[i] = nt_expand(tensors.items[i], shape);
    return nt_scope_end_keeping_all(scope, (nt_tensors){views, tensors.count});
}

nt_tensors nt_meshgrid(nt_tensors vectors, bool xy) {
    const int count = vectors.count;
    if (count < 1 || count > NT_MAX_DIMS)
        nt_fail(NT_ERROR_SHAPE, "meshgrid: got %d tensors; pass 1 to %d", count, NT_MAX_DIMS);
    if (!nt_all_present("meshgrid", vectors)) return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *axes[NT_MAX_DIMS];
    for (int i = 0; i < count; i++) {
        if (nt_ndim(vectors.items[i]) > 1)
            nt_fail(NT_ERROR_SHAPE, "meshgrid: got a tensor %s; pass vectors",
                    nt_shape_text(vectors.items[i]).str);
        int64_t shape[NT_MAX_DIMS];
        for (int dim = 0; dim < count; dim++) shape[dim] = 1;
        shape[xy && count > 1 && i < 2 ? 1 - i : i] = nt_numel(vectors.items[i]);
        axes[i] = nt_view(vectors.items[i], (nt_ints){shape, count});
    }
    return nt_scope_end_keeping_all(scope, nt_broadcast_tensors((nt_tensors){axes, count}));
}

nt_tensors nt_tensor_split_at(nt_tensor *x, nt_ints indices, int64_t dim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor **parts = new_list(indices.count + 1);
    for (int i = 0; parts && i <= indices.count; i++)
        parts[i] = nt_slice(x, dim, i > 0 ? indices.items[i - 1] : 0,
                            i < indices.count ? indices.items[i] : INT64_MAX, 1);
    return nt_scope_end_keeping_all(scope, (nt_tensors){parts, indices.count + 1});
}

nt_tensors nt_tensor_split(nt_tensor *x, int64_t sections, int64_t dim) {
    if (sections < 1 || sections > INT32_MAX)
        nt_fail(NT_ERROR_RUNTIME, "tensor_split: got %lld sections; pass a positive count",
                (long long)sections);
    if (!nt_inputs_ok("tensor_split", x)) return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    const int64_t length = nt_size(x, nt_dim_index("tensor_split", dim, nt_ndim(x)));
    int64_t *sizes = nt_scope_alloc((size_t)sections, sizeof *sizes);
    for (int64_t i = 0; sizes && i < sections; i++)
        sizes[i] = length / sections + (i < length % sections);
    return nt_scope_end_keeping_all(scope,
                                    nt_split_with_sizes(x, (nt_ints){sizes, (int)sections}, dim));
}

nt_tensor *nt_rot90(nt_tensor *x, int64_t turns, nt_ints dims) {
    if (dims.count != 2)
        return nt_fail(NT_ERROR_SHAPE, "rot90: got dims %s; pass two", nt_ints_text(dims).str);
    nt_dim_mask("rot90", dims, nt_ndim(x));
    const int64_t quarters = (turns % 4 + 4) % 4;
    if (quarters % 2 == 0) return quarters ? nt_flip(x, dims) : nt_clone(x, NT_CONTIGUOUS_FORMAT);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *flipped = nt_flip(x, NT_INTS(dims.items[quarters == 1]));
    return nt_scope_end_keeping(scope, nt_transpose(flipped, dims.items[0], dims.items[1]));
}

nt_tensor *nt_tile(nt_tensor *x, nt_ints repeats) {
    const int ndim = nt_ndim(x), missing = ndim - repeats.count;
    if (missing <= 0) return nt_repeat(x, repeats);
    int64_t padded[NT_MAX_DIMS];
    for (int i = 0; i < ndim; i++) padded[i] = i < missing ? 1 : repeats.items[i - missing];
    return nt_repeat(x, (nt_ints){padded, ndim});
}

#define WRONG_TOTAL "repeat_interleave: output_size is not the sum of the repeats"

nt_tensor *nt_repeat_to_size(nt_tensor *x, nt_tensor *counts, int64_t dim, int64_t total) {
    if (!nt_inputs_ok("repeat_interleave", x, counts) ||
        !nt_check_real("repeat_interleave", counts))
        return NULL;
    const int64_t length = nt_size(x, nt_dim_index("repeat_interleave", dim, nt_ndim(x)));
    if (nt_dtype_is_float(nt_dtype_of(counts)) || nt_ndim(counts) > 1 ||
        (nt_numel(counts) != 1 && nt_numel(counts) != length))
        return nt_fail(NT_ERROR_SHAPE,
                       "repeat_interleave: got repeats of %s %s; pass one integer, or %lld of them",
                       nt_dtype_name(nt_dtype_of(counts)), nt_shape_text(counts).str,
                       (long long)length);
    if (nt_numel(counts) == 1 && (total < 0 || nt_device_of(counts).type == NT_DEVICE_CPU)) {
        nt_tensor *y = nt_repeat_interleave(x, nt_item_integer(counts), dim);
        return y && total >= 0 && nt_size(y, dim) != total ? nt_fail(NT_ERROR_RUNTIME, WRONG_TOTAL)
                                                           : y;
    }
    const nt_scope scope = nt_scope_begin();
    counts = nt_expand(counts, NT_SHAPE(length));
    nt_assert_all(nt_ge(counts, nt_integer(0)), "repeat_interleave: repeats cannot be negative");
    nt_tensor *ends = nt_cumsum(counts, 0, NT_INT64);
    if (length == 0 && total > 0) nt_fail(NT_ERROR_RUNTIME, WRONG_TOTAL);
    if (length == 0) total = 0;
    else if (total < 0) total = nt_item_integer(nt_select(ends, 0, -1));
    else nt_assert_all(nt_eq(nt_select(ends, 0, -1), nt_integer(total)), WRONG_TOTAL);
    /* The source of a position is the number of runs that end at or before it. */
    nt_tensor *endings =
        nt_scatter_add_(nt_zeros(NT_SHAPE(total + 1), nt_options_of(ends)), 0, ends, nt_integer(1));
    nt_tensor *index = nt_cumsum(nt_narrow(endings, 0, 0, total), 0, NT_INT64);
    return nt_scope_end_keeping(scope, nt_index_select(x, dim, index));
}

nt_tensor *nt_repeat_by_counts(nt_tensor *x, nt_tensor *counts, int64_t dim) {
    return nt_repeat_to_size(x, counts, dim, -1);
}

static nt_tensor *join(nt_tensors tensors, nt_tensor *(*prepare)(nt_tensor *), int64_t dim) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor **parts = new_list(tensors.count);
    for (int i = 0; parts && i < tensors.count; i++) parts[i] = prepare(tensors.items[i]);
    return nt_scope_end_keeping(scope, nt_cat((nt_tensors){parts, tensors.count}, dim));
}

static nt_tensor *as_vector(nt_tensor *x) { return nt_atleast(x, 1); }
static nt_tensor *as_rows(nt_tensor *x) { return nt_atleast(x, 2); }
static nt_tensor *as_planes(nt_tensor *x) { return nt_atleast(x, 3); }
static nt_tensor *as_columns(nt_tensor *x) {
    return nt_ndim(x) < 2 ? nt_unsqueeze(as_vector(x), 1) : x;
}

nt_tensor *nt_hstack(nt_tensors tensors) {
    return join(tensors, as_vector, tensors.count > 0 && nt_ndim(tensors.items[0]) > 1);
}
nt_tensor *nt_vstack(nt_tensors tensors) { return join(tensors, as_rows, 0); }
nt_tensor *nt_dstack(nt_tensors tensors) { return join(tensors, as_planes, 2); }
nt_tensor *nt_column_stack(nt_tensors tensors) { return join(tensors, as_columns, 1); }

nt_tensor *nt_cartesian_prod(nt_tensors vectors) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *grid = nt_stack(nt_meshgrid(vectors, false), -1);
    return nt_scope_end_keeping(scope, nt_flatten(grid, 0, vectors.count > 1 ? -2 : -1));
}

nt_tensor *nt_diag_embed(nt_tensor *x, int64_t offset, int64_t dim1, int64_t dim2) {
    if (!nt_inputs_ok("diag_embed", x)) return NULL;
    const int ndim = nt_ndim(x);
    if (ndim < 1 || offset < -INT32_MAX || offset > INT32_MAX)
        return nt_fail(NT_ERROR_SHAPE, "diag_embed: got %s and the offset %lld; pass vectors",
                       nt_shape_text(x).str, (long long)offset);
    const nt_scope scope = nt_scope_begin();
    int64_t shape[NT_MAX_DIMS + 1];
    for (int i = 0; i < ndim; i++) shape[i] = nt_size(x, i);
    shape[ndim] = shape[ndim - 1] += offset < 0 ? -offset : offset;
    nt_tensor *y = nt_zeros((nt_ints){shape, ndim + 1}, nt_options_of(x));
    nt_copy_(nt_diagonal(y, offset, -2, -1), x, false);
    return nt_scope_end_keeping(
        scope, nt_contiguous(nt_movedims(y, NT_INTS(-2, -1), NT_INTS(dim1, dim2))));
}

nt_tensor *nt_diag(nt_tensor *x, int64_t diagonal) {
    if (nt_ndim(x) == 1) return nt_diag_embed(x, diagonal, 0, 1);
    if (nt_inputs_ok("diag", x) && nt_ndim(x) != 2)
        return nt_fail(NT_ERROR_SHAPE, "diag: got %s; pass a vector or a matrix",
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope,
                                nt_clone(nt_diagonal(x, diagonal, 0, 1), NT_CONTIGUOUS_FORMAT));
}

nt_tensor *nt_block_diag(nt_tensors blocks) {
    if (!nt_all_present("block_diag", blocks)) return NULL;
    if (blocks.count == 0) return nt_empty(NT_SHAPE(1, 0), NT_DEFAULTS);
    const nt_scope scope = nt_scope_begin();
    int64_t rows = 0, columns = 0;
    for (int i = 0; i < blocks.count; i++) {
        nt_tensor *block = as_rows(blocks.items[i]);
        if (nt_ndim(block) > 2)
            nt_fail(NT_ERROR_SHAPE, "block_diag: got %s; pass matrices", nt_shape_text(block).str);
        rows += nt_size(block, 0);
        columns += nt_size(block, 1);
    }
    const nt_options options = {nt_result_type(blocks), nt_device_of(blocks.items[0])};
    nt_tensor *y = nt_zeros(NT_SHAPE(rows, columns), options);
    for (int i = blocks.count - 1; i >= 0; i--) {
        nt_tensor *block = as_rows(blocks.items[i]);
        rows -= nt_size(block, 0);
        columns -= nt_size(block, 1);
        nt_tensor *band = nt_narrow(y, 0, rows, nt_size(block, 0));
        nt_copy_(nt_narrow(band, 1, columns, nt_size(block, 1)), block, false);
    }
    return nt_scope_end_keeping(scope, y);
}

/* The columns of a row's part of the triangle, from `begin` up to `end`. */
typedef struct {
    int64_t begin, end;
} column_range;

static column_range part_of_row(int64_t diagonal, int64_t columns, bool upper) {
    const int64_t edge = nt_max64(nt_min64(diagonal + !upper, columns), 0);
    return upper ? (column_range){edge, columns} : (column_range){0, edge};
}

static nt_tensor *triangle_on_host(int64_t rows, int64_t columns, int64_t offset, bool upper) {
    nt_layout matrix;
    if (!nt_layout_init(&matrix, upper ? "triu_indices" : "tril_indices", NT_BOOL,
                        NT_SHAPE(rows, columns)))
        return NULL;
    offset = nt_max64(nt_min64(offset, columns), -rows);
    int64_t count = 0;
    for (int64_t row = 0; row < rows && columns; row++) {
        const column_range part = part_of_row(row + offset, columns, upper);
        count += part.end - part.begin;
    }
    nt_tensor *indices = nt_empty(NT_SHAPE(2, count), (nt_options){NT_INT64, NT_CPU});
    int64_t *next = indices ? nt_first_element(indices, true, "its values were set") : NULL;
    for (int64_t row = 0; next && row < rows; row++) {
        const column_range part = part_of_row(row + offset, columns, upper);
        for (int64_t column = part.begin; column < part.end; column++, next++) {
            next[0] = row;
            next[count] = column;
        }
    }
    return indices;
}

nt_tensor *nt_triangle_indices(int64_t rows, int64_t columns, int64_t offset, bool upper,
                               nt_options options) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *indices;
    if (nt_options_resolve(options, NT_INT64).device.type == NT_DEVICE_CPU) {
        indices = triangle_on_host(rows, columns, offset, upper);
    } else {
        nt_tensor *all = nt_ones(NT_SHAPE(rows, columns), (nt_options){NT_BOOL, options.device});
        nt_tensor *found = nt_nonzero(upper ? nt_triu(all, offset) : nt_tril(all, offset));
        indices = nt_contiguous(nt_transpose(found, 0, 1));
    }
    return nt_scope_end_keeping(scope, options.dtype ? nt_cast(indices, options.dtype) : indices);
}
