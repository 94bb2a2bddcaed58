/* Bindings for the rearrangements and the selections that are composed of other ops. */
#include "bindings.h"

static nt_tensor *flat(nt_tensor *x) { return nt_flatten(x, 0, -1); }

static nt_tensor *repeat_interleave(nt_tensor *x, nt_tensor *repeats, const argument *dim,
                                    const argument *size) {
    if (size->given && size->integer < 0)
        return nt_fail(NT_ERROR_RUNTIME, "repeat_interleave: output_size cannot be negative");
    return nt_repeat_to_size(dim->given ? x : flat(x), repeats, dim->integer,
                             size->given ? size->integer : -1);
}

static nt_tensor *positions(nt_tensor *x) { return nt_arange(0, nt_numel(x), 1, nt_options_of(x)); }

static nt_ints read_indices(nt_tensor *indices) {
    const size_t count = (size_t)nt_numel(indices);
    if (nt_ndim(indices) != 1 || nt_dtype_of(indices) != NT_INT64 || count > INT32_MAX)
        nt_fail(NT_ERROR_DTYPE, "tensor_split: got indices of %s %s; pass a vector of int64",
                nt_dtype_name(nt_dtype_of(indices)), nt_shape_text(indices).str);
    int64_t *values = nt_scope_alloc(count + 1, sizeof *values);
    nt_read(indices, values, count * sizeof *values);
    return nt_failed() ? NT_NO_INTS : (nt_ints){values, (int)count};
}

static nt_tensors split_by_tensor(nt_tensor *x, nt_tensor *cuts, int64_t dim) {
    if (nt_ndim(cuts) == 0 && nt_dtype_of(cuts) == NT_INT64)
        return nt_tensor_split(x, nt_item_integer(cuts), dim);
    return nt_tensor_split_at(x, read_indices(cuts), dim);
}

static nt_tensor *fill_diagonal(nt_tensor *x, nt_tensor *value, bool wrap) {
    bool fits = nt_ndim(x) >= 2;
    for (int d = 1; nt_ndim(x) > 2 && d < nt_ndim(x); d++) fits &= nt_size(x, d) == nt_size(x, 0);
    if (!fits)
        return nt_fail(NT_ERROR_SHAPE,
                       "fill_diagonal_: got %s; pass a matrix, or more dimensions of one size",
                       nt_shape_text(x).str);
    /* A tall matrix that wraps starts a new diagonal after skipping a row. */
    for (int64_t row = 0; row == 0 || (wrap && row < nt_size(x, 0)); row += nt_size(x, 1) + 1) {
        nt_tensor *line = nt_diagonal(x, -row, 0, 1);
        while (nt_ndim(line) > 1) line = nt_diagonal(line, 0, 0, 1);
        if (!nt_copy_(line, value, false)) return NULL;
    }
    return x;
}

static nt_tensors each_atleast(nt_tensors tensors, int ndim) {
    nt_tensor **views = nt_scope_alloc((size_t)tensors.count + 1, sizeof *views);
    for (int i = 0; views && i < tensors.count; i++) views[i] = nt_atleast(tensors.items[i], ndim);
    return nt_failed() ? NT_NO_TENSORS : (nt_tensors){views, tensors.count};
}

static nt_ints plane(const argument *dims) {
    static const int64_t first_two[] = {0, 1};
    return dims->given ? dims->ints : (nt_ints){first_two, 2};
}

BINDING(FUNCTION | METHOD, "movedim(Tensor input, int[] source, int[] destination) -> Tensor",
        "A view with dimensions moved to new places; the others keep their order.",
        nt_movedims(TENSOR(0), INTS(1), INTS(2)))
ALIAS(moveaxis, movedim)
#define ATLEAST_BINDINGS(ndim)                                                           \
    BINDING(FUNCTION, "atleast_" #ndim "d(Tensor input) -> Tensor",                      \
            "A view whose rank is at least " #ndim ", or one of each tensor.",           \
            nt_atleast(TENSOR(0), ndim))                                                 \
    BINDING(FUNCTION, "atleast_" #ndim "d(Tensor... tensors) -> tuple[Tensor, ...]", "", \
            each_atleast(TENSORS(0), ndim))
ATLEAST_BINDINGS(1)
ATLEAST_BINDINGS(2)
ATLEAST_BINDINGS(3)
BINDING(FUNCTION, "broadcast_tensors(Tensor... tensors) -> tuple[Tensor, ...]",
        "Views of the tensors with the shape that they broadcast to.",
        nt_broadcast_tensors(TENSORS(0)))
BINDING(
    INTERNAL, "_meshgrid(Tensor... tensors, str? indexing=None) -> tuple[Tensor, ...]",
    "Each vector, expanded to the grid of them all. 'xy' swaps the first two dimensions of 'ij'.",
    nt_meshgrid(TENSORS(0), GIVEN(1) && choose("meshgrid", "indexing", TEXT(1), "ij xy")))
BINDING(FUNCTION | METHOD,
        "tensor_split(Tensor input, Tensor tensor_indices_or_sections, int dim=0) -> tuple[Tensor, "
        "...]",
        "Views along `dim`: exactly `sections` of nearly equal size, or cut at the indices.",
        split_by_tensor(TENSOR(0), TENSOR(1), INT(2)))
BINDING(FUNCTION | METHOD,
        "tensor_split(Tensor input, int sections, int dim=0) -> tuple[Tensor, ...]", "",
        nt_tensor_split(TENSOR(0), INT(1), INT(2)))
BINDING(FUNCTION | METHOD,
        "tensor_split(Tensor input, int[] indices, int dim=0) -> tuple[Tensor, ...]", "",
        nt_tensor_split_at(TENSOR(0), INTS(1), INT(2)))

BINDING(FUNCTION | METHOD, "roll(Tensor input, int[] shifts, int[]? dims=None) -> Tensor",
        "Shifts the values along `dims`; those that fall off one end enter at the other.",
        nt_roll(TENSOR(0), INTS(1), INTS(2)))
BINDING(FUNCTION | METHOD, "rot90(Tensor input, int k=1, int[]? dims=None) -> Tensor",
        "k quarter turns in the plane of `dims`, by default (0, 1).",
        nt_rot90(TENSOR(0), INT(1), plane(&arguments[2])))
BINDING(FUNCTION | METHOD, "tile(Tensor input, int... dims) -> Tensor",
        "Like repeat(), but counts may be left out for the first dimensions.",
        nt_tile(TENSOR(0), INTS(1)))
BINDING(
    FUNCTION | METHOD,
    "repeat_interleave(Tensor input, Operand repeats, int? dim=None, *, int? output_size=None) -> "
    "Tensor",
    "Each slice along `dim`, or each value, `repeats` times in a row. Given only the counts, it "
    "repeats their positions. With `output_size`, their sum, it does not wait for a GPU.",
    repeat_interleave(TENSOR(0), TENSOR(1), &arguments[2], &arguments[3]))
BINDING(FUNCTION, "repeat_interleave(Tensor repeats, *, int? output_size=None) -> Tensor", "",
        repeat_interleave(positions(TENSOR(0)), TENSOR(0), &(argument){0}, &arguments[1]))
BINDING(FUNCTION, "hstack(Tensor[] tensors) -> Tensor",
        "Joins vectors end to end, and others along dimension 1.", nt_hstack(TENSORS(0)))
BINDING(FUNCTION, "vstack(Tensor[] tensors) -> Tensor",
        "Joins along dimension 0; vectors count as rows.", nt_vstack(TENSORS(0)))
ALIAS(row_stack, vstack)
BINDING(FUNCTION, "dstack(Tensor[] tensors) -> Tensor",
        "Joins along dimension 2, after atleast_3d().", nt_dstack(TENSORS(0)))
BINDING(FUNCTION, "column_stack(Tensor[] tensors) -> Tensor",
        "Joins along dimension 1; vectors count as columns.", nt_column_stack(TENSORS(0)))
BINDING(FUNCTION, "cartesian_prod(Tensor... tensors) -> Tensor",
        "A row for each choice of one value from each vector.", nt_cartesian_prod(TENSORS(0)))
BINDING(FUNCTION | METHOD, "diag(Tensor input, int diagonal=0) -> Tensor",
        "A matrix with the vector on that diagonal, or that diagonal of the matrix.",
        nt_diag(TENSOR(0), INT(1)))
BINDING(FUNCTION | METHOD,
        "diag_embed(Tensor input, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
        "Matrices with the last dimension on a diagonal.",
        nt_diag_embed(TENSOR(0), INT(1), INT(2), INT(3)))
BINDING(FUNCTION | METHOD, "diagflat(Tensor input, int offset=0) -> Tensor",
        "diag(input.flatten(), offset).", nt_diag(flat(TENSOR(0)), INT(1)))
BINDING(METHOD, "fill_diagonal_(Tensor input, Operand fill_value, bool wrap=False) -> Tensor",
        "Sets the values whose indices are all equal.",
        fill_diagonal(TENSOR(0), TENSOR(1), BOOL(2)))
BINDING(FUNCTION, "block_diag(Tensor... tensors) -> Tensor",
        "A matrix with the tensors along its diagonal.", nt_block_diag(TENSORS(0)))
BINDING(
    FUNCTION,
    "tril_indices(int row, int col, int offset=0, *, dtype? dtype=None, device? device=None) -> "
    "Tensor",
    "The rows and the columns of a lower triangle.",
    nt_triangle_indices(INT(0), INT(1), INT(2), false, OPTIONS(3)))
BINDING(
    FUNCTION,
    "triu_indices(int row, int col, int offset=0, *, dtype? dtype=None, device? device=None) -> "
    "Tensor",
    "The rows and the columns of an upper triangle.",
    nt_triangle_indices(INT(0), INT(1), INT(2), true, OPTIONS(3)))

BINDING(FUNCTION, "unravel_index(Tensor indices, int[] shape) -> tuple[Tensor, ...]",
        "The coordinates of positions that are counted in row-major order.",
        nt_unravel_index(TENSOR(0), INTS(1)))
BINDING(FUNCTION | METHOD | INDEXED, "take(Tensor input, Tensor index) -> Tensor",
        "The values at those positions, counted in row-major order.", nt_take(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "take_along_dim(Tensor input, Tensor indices, int? dim=None) -> Tensor",
        "gather(), with broadcasting in the other dimensions.",
        GIVEN(2) ? nt_take_along_dim(TENSOR(0), TENSOR(1), INT(2))
                 : nt_take(TENSOR(0), flat(TENSOR(1))))
BINDING(FUNCTION | METHOD | IN_PLACE | INDEXED,
        "index_fill(Tensor input, int dim, Tensor index, Operand value) -> Tensor",
        "`value` in the slices along `dim` that `index` names.",
        nt_index_fill(TENSOR(0), INT(1), TENSOR(2), TENSOR(3)))
BINDING(FUNCTION | METHOD | IN_PLACE,
        "masked_scatter(Tensor input, Tensor mask, Tensor source) -> Tensor",
        "The values of `source`, in order, where the mask is true.",
        nt_masked_scatter(TENSOR(0), TENSOR(1), TENSOR(2)))
BINDING(FUNCTION | METHOD | IN_PLACE | INDEXED,
        "scatter_reduce(Tensor input, int dim, Tensor index, Tensor src, str reduce, *, bool "
        "include_self=True) -> Tensor",
        "The 'sum', 'mean', 'prod', 'amax' or 'amin' of what `index` sends to each position.",
        nt_scatter_reduce(TENSOR(0), INT(1), TENSOR(2), TENSOR(3),
                          (nt_scatter_kind)choose("scatter_reduce", "reduce", TEXT(4),
                                                  "sum mean amax amin prod"),
                          BOOL(5)))
