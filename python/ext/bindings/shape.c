/* Bindings for views, joining and splitting. */
#include "bindings.h"

static nt_tensor *reverse_dims(nt_tensor *x) {
    int64_t dims[NT_MAX_DIMS];
    for (int i = 0; i < nt_ndim(x); i++) dims[i] = nt_ndim(x) - 1 - i;
    return nt_permute(x, (nt_ints){dims, nt_ndim(x)});
}

static nt_tensor *transpose_matrix(nt_tensor *x) {
    if (nt_ndim(x) <= 2) return reverse_dims(x);
    return nt_fail(NT_ERROR_SHAPE, "t: got %s; pass at most 2 dimensions, or use transpose()",
                   nt_shape_text(x).str);
}

static nt_tensor *squeeze(nt_tensor *x, const argument *dims) {
    return dims->given && dims->ints.count == 0 ? nt_view(x, nt_shape(x))
                                                : nt_squeeze(x, dims->ints);
}

static nt_tensor *set(nt_tensor *x, nt_tensor *source) {
    if (nt_requires_grad(x) && nt_grad_enabled())
        return nt_fail(NT_ERROR_RUNTIME, "set_: the tensor requires grad; do it under no_grad");
    nt_set_data(x, source);
    return x;
}

static nt_memory_format format_of(const nt_tensor *x) {
    const bool is_last = nt_is_contiguous(x, NT_CHANNELS_LAST) && nt_stride(x, 1) < nt_stride(x, 2);
    return is_last ? NT_CHANNELS_LAST : NT_CONTIGUOUS_FORMAT;
}

static nt_tensor *resize(nt_tensor *x, nt_ints shape, nt_memory_format format) {
    if (format != NT_CHANNELS_LAST) return nt_resize_(x, shape);
    const nt_options nowhere = {nt_dtype_of(x), {NT_DEVICE_META, 0}};
    nt_tensor *model = nt_clone(nt_empty(shape, nowhere), format);
    if (!nt_resize_(x, nt_shape(model))) return NULL;
    return nt_become_view_(x, nt_as_strided(x, shape, nt_strides(model), nt_storage_offset(x)));
}

static nt_tensor *as_strided(const argument *arguments) {
    return nt_as_strided(TENSOR(0), INTS(1), INTS(2),
                         GIVEN(3) ? INT(3) : nt_storage_offset(TENSOR(0)));
}

/* Only a view of as many values can take the place of a tensor in the graph. */
static nt_tensor *become(nt_tensor *x, nt_tensor *view) {
    return view && !nt_requires_grad(view) && !nt_has_tangent(x) ? set(x, view)
                                                                 : nt_become_view_(x, view);
}

static nt_tensor *flip_along(const char *op, nt_tensor *x, int dim) {
    if (nt_ndim(x) > dim) return nt_flip(x, NT_INTS(dim));
    return nt_fail(NT_ERROR_SHAPE, "%s: got %s; the input must be at least %d-d", op,
                   nt_shape_text(x).str, dim + 1);
}

BINDING(METHOD, "resize_(Tensor input, int... size, memory_format? memory_format=None) -> Tensor",
        "Takes another shape. If it outgrows its storage, that grows, with unset values.",
        resize(TENSOR(0), INTS(1), FORMAT(2)))
BINDING(
    METHOD,
    "resize_as_(Tensor input, Tensor the_template, *, memory_format? memory_format=None) -> Tensor",
    "resize_(the_template.shape).",
    resize(TENSOR(0), nt_shape(TENSOR(1)),
           GIVEN(2) && FORMAT(2) == NT_PRESERVE_FORMAT ? format_of(TENSOR(1)) : FORMAT(2)))
BINDING(INTERNAL, "_set(Tensor input, Tensor source) -> Tensor",
        "Makes `input` a view of the memory of `source`.", set(TENSOR(0), TENSOR(1)))

/* A queue moves a storage on a thread of its own, while the program goes on using it. */
static void move_storage(void *pair, bool is_alone) {
    nt_tensor **tensors = pair;
    if (!is_alone) nt_detach(tensors[0]); /* with a view, the storage keeps its former memory */
    nt_move_storage(tensors[0], tensors[1]);
}

ACTION(INTERNAL, "_move_storage(Tensor input, Tensor target)",
       "Moves the storage of `input`, for all its views, to the memory of `target`.",
       run_between_ops(move_storage, (nt_tensor *[]){TENSOR(0), TENSOR(1)}))
ACTION(INTERNAL, "_seal(Tensor input)",
       "Makes a write an error, since another process has a copy that would not see it.",
       nt_seal(TENSOR(0), "this GPU tensor was passed between processes, which copies it, so the "
                          "other process would not see a write. Write to a clone() of it, or "
                          "share a CPU tensor. The process that passed it to a new one may write "
                          "again after join()"))
ACTION(INTERNAL, "_unseal(Tensor input)", "Undoes one `_seal`.", nt_seal(TENSOR(0), NULL))
BINDING(METHOD, "view(Tensor input, int... size) -> Tensor",
        "The same memory with another shape, one size of which may be -1, or as another dtype.",
        nt_view(TENSOR(0), INTS(1)))
BINDING(METHOD, "view(Tensor input, dtype dtype) -> Tensor", "", nt_view_dtype(TENSOR(0), DTYPE(1)))
BINDING(METHOD, "view_as(Tensor input, Tensor other) -> Tensor", "view(other.shape).",
        nt_view(TENSOR(0), nt_shape(TENSOR(1))))
BINDING(FUNCTION | METHOD, "reshape(Tensor input, int... shape) -> Tensor",
        "The values with another shape: a view if there can be one, and otherwise a copy.",
        nt_reshape(TENSOR(0), INTS(1)))
BINDING(METHOD, "reshape_as(Tensor input, Tensor other) -> Tensor", "reshape(other.shape).",
        nt_reshape(TENSOR(0), nt_shape(TENSOR(1))))
BINDING(FUNCTION | METHOD, "flatten(Tensor input, int start_dim=0, int end_dim=-1) -> Tensor",
        "Merges a range of dimensions into one.", nt_flatten(TENSOR(0), INT(1), INT(2)))
BINDING(FUNCTION | METHOD, "ravel(Tensor input) -> Tensor", "The values as a contiguous vector.",
        nt_view(nt_contiguous(TENSOR(0)), NT_SHAPE(nt_numel(TENSOR(0)))))
BINDING(FUNCTION | METHOD, "unflatten(Tensor input, int dim, int[] sizes) -> Tensor",
        "Splits one dimension into several.", nt_unflatten(TENSOR(0), INT(1), INTS(2)))
BINDING(FUNCTION | METHOD, "squeeze(Tensor input, int...? dim=None) -> Tensor",
        "Drops the dimensions of size 1: all of them, or those among `dim`.",
        squeeze(TENSOR(0), &arguments[1]))
BINDING(METHOD, "squeeze_(Tensor input, int...? dim=None) -> Tensor", "squeeze(), in place.",
        nt_become_view_(TENSOR(0), squeeze(TENSOR(0), &arguments[1])))
BINDING(FUNCTION | METHOD, "unsqueeze(Tensor input, int dim) -> Tensor",
        "Inserts a dimension of size 1.", nt_unsqueeze(TENSOR(0), INT(1)))
BINDING(METHOD, "unsqueeze_(Tensor input, int dim) -> Tensor", "unsqueeze(), in place.",
        nt_become_view_(TENSOR(0), nt_unsqueeze(TENSOR(0), INT(1))))
BINDING(FUNCTION | METHOD, "permute(Tensor input, int... dims) -> Tensor",
        "A view with the dimensions in that order.", nt_permute(TENSOR(0), INTS(1)))
BINDING(FUNCTION | METHOD, "transpose(Tensor input, int dim0, int dim1) -> Tensor",
        "A view with two dimensions swapped.", nt_transpose(TENSOR(0), INT(1), INT(2)))
BINDING(METHOD, "transpose_(Tensor input, int dim0, int dim1) -> Tensor", "transpose(), in place.",
        nt_become_view_(TENSOR(0), nt_transpose(TENSOR(0), INT(1), INT(2))))
ALIAS(swapdims, transpose)
BINDING(FUNCTION | METHOD, "swapaxes(Tensor input, int axis0, int axis1) -> Tensor",
        "The same as transpose().", nt_transpose(TENSOR(0), INT(1), INT(2)))
BINDING(METHOD, "swapaxes_(Tensor input, int axis0, int axis1) -> Tensor",
        "The same as transpose_().",
        nt_become_view_(TENSOR(0), nt_transpose(TENSOR(0), INT(1), INT(2))))
BINDING(FUNCTION | METHOD, "t(Tensor input) -> Tensor", "The transpose of a matrix.",
        transpose_matrix(TENSOR(0)))
BINDING(METHOD, "t_(Tensor input) -> Tensor", "t(), in place.",
        nt_become_view_(TENSOR(0), transpose_matrix(TENSOR(0))))
BINDING(PROPERTY, "T(Tensor input) -> Tensor", "A view with the dimensions reversed.",
        reverse_dims(TENSOR(0)))

static nt_tensor *matrix_transpose(nt_tensor *x) {
    if (nt_ndim(x) != 1) return nt_transpose(x, -2, -1);
    return nt_fail(NT_ERROR_RUNTIME,
                   "mT: got a vector; it is only supported on matrices or batches of matrices");
}

BINDING(PROPERTY, "mT(Tensor input) -> Tensor", "A view with the last two dimensions swapped.",
        matrix_transpose(TENSOR(0)))
BINDING(METHOD, "expand(Tensor input, int... size) -> Tensor",
        "A view that repeats dimensions of size 1. -1 keeps a size.", nt_expand(TENSOR(0), INTS(1)))
BINDING(METHOD, "expand_as(Tensor input, Tensor other) -> Tensor", "expand(other.shape).",
        nt_expand(TENSOR(0), nt_shape(TENSOR(1))))
BINDING(FUNCTION | METHOD, "broadcast_to(Tensor input, int... size) -> Tensor",
        "The same as expand().", nt_expand(TENSOR(0), INTS(1)))
BINDING(FUNCTION | METHOD, "narrow(Tensor input, int dim, int start, int length) -> Tensor",
        "A view of `length` slices along `dim`.", nt_narrow(TENSOR(0), INT(1), INT(2), INT(3)))
BINDING(FUNCTION | METHOD, "select(Tensor input, int dim, int index) -> Tensor",
        "A view of one slice along `dim`, without that dimension.",
        nt_select(TENSOR(0), INT(1), INT(2)))
BINDING(FUNCTION | METHOD, "diagonal(Tensor input, int offset=0, int dim1=0, int dim2=1) -> Tensor",
        "A view of a diagonal, as the last dimension.",
        nt_diagonal(TENSOR(0), INT(1), INT(2), INT(3)))
BINDING(METHOD, "unfold(Tensor input, int dimension, int size, int step) -> Tensor",
        "A view of sliding windows, which form a new last dimension.",
        nt_unfold(TENSOR(0), INT(1), INT(2), INT(3)))
BINDING(FUNCTION | METHOD,
        "as_strided(Tensor input, int[] size, int[] stride, int? storage_offset=None) -> Tensor",
        "Any view of the storage.", as_strided(arguments))
BINDING(FUNCTION | METHOD,
        "as_strided_(Tensor input, int[] size, int[] stride, int? storage_offset=None) -> Tensor",
        "as_strided(), in place.", become(TENSOR(0), as_strided(arguments)))
BINDING(FUNCTION, "view_as_real(Tensor input) -> Tensor",
        "A view of complex values as pairs of floats.", nt_view_as_real(TENSOR(0)))
BINDING(FUNCTION, "view_as_complex(Tensor input) -> Tensor",
        "A view of pairs of floats, the last dimension, as complex values.",
        nt_view_as_complex(TENSOR(0)))

BINDING(METHOD, "split(Tensor input, int split_size, int dim=0) -> tuple[Tensor, ...]",
        "Views along `dim`: of one size, the last perhaps smaller, or of the sizes listed.",
        nt_guard_pieces(nt_split(TENSOR(0), INT(1), INT(2))))
BINDING(METHOD, "split(Tensor input, int[] split_size, int dim=0) -> tuple[Tensor, ...]", "",
        nt_guard_pieces(nt_split_with_sizes(TENSOR(0), INTS(1), INT(2))))
BINDING(FUNCTION,
        "split(Tensor tensor, int split_size_or_sections, int dim=0) -> tuple[Tensor, ...]", "",
        nt_guard_pieces(nt_split(TENSOR(0), INT(1), INT(2))))
BINDING(FUNCTION,
        "split(Tensor tensor, int[] split_size_or_sections, int dim=0) -> tuple[Tensor, ...]", "",
        nt_guard_pieces(nt_split_with_sizes(TENSOR(0), INTS(1), INT(2))))
BINDING(FUNCTION | METHOD,
        "split_with_sizes(Tensor input, int[] split_sizes, int dim=0) -> tuple[Tensor, ...]",
        "Views of the sizes listed along `dim`.",
        nt_guard_pieces(nt_split_with_sizes(TENSOR(0), INTS(1), INT(2))))
BINDING(FUNCTION | METHOD, "chunk(Tensor input, int chunks, int dim=0) -> tuple[Tensor, ...]",
        "At most `chunks` views along `dim`, equal but for the last.",
        nt_guard_pieces(nt_chunk(TENSOR(0), INT(1), INT(2))))

#define UNSAFE_BINDING(name, sizes, value)                                                \
    BINDING(FUNCTION | METHOD,                                                            \
            "unsafe_" #name "(Tensor input, " sizes ", int dim=0) -> tuple[Tensor, ...]", \
            #name "(), whose views may be changed in place.", nt_##name(TENSOR(0), value, INT(2)))
UNSAFE_BINDING(split, "int split_size", INT(1))
UNSAFE_BINDING(split_with_sizes, "int[] split_sizes", INTS(1))
UNSAFE_BINDING(chunk, "int chunks", INT(1))
BINDING(FUNCTION | METHOD, "unbind(Tensor input, int dim=0) -> tuple[Tensor, ...]",
        "A view of each slice along `dim`.", nt_guard_pieces(nt_unbind(TENSOR(0), INT(1))))

BINDING(FUNCTION, "cat(Tensor[] tensors, int dim=0) -> Tensor", "Joins tensors along a dimension.",
        nt_cat(TENSORS(0), INT(1)))
ALIAS(concat, cat)
ALIAS(concatenate, cat)
BINDING(FUNCTION, "stack(Tensor[] tensors, int dim=0) -> Tensor",
        "Joins tensors of one shape along a new dimension.", nt_stack(TENSORS(0), INT(1)))
BINDING(METHOD, "repeat(Tensor input, int... repeats) -> Tensor",
        "A copy, repeated whole along each dimension.", nt_repeat(TENSOR(0), INTS(1)))
BINDING(FUNCTION | METHOD, "flip(Tensor input, int... dims) -> Tensor",
        "A copy with the order along each of `dims` reversed.", nt_flip(TENSOR(0), INTS(1)))
BINDING(FUNCTION | METHOD, "fliplr(Tensor input) -> Tensor", "flip(1).",
        flip_along("fliplr", TENSOR(0), 1))
BINDING(FUNCTION | METHOD, "flipud(Tensor input) -> Tensor", "flip(0).",
        flip_along("flipud", TENSOR(0), 0))
BINDING(FUNCTION | METHOD | IN_PLACE, "tril(Tensor input, int diagonal=0) -> Tensor",
        "Zeroes what lies above that diagonal of each matrix.", nt_tril(TENSOR(0), INT(1)))
BINDING(FUNCTION | METHOD | IN_PLACE, "triu(Tensor input, int diagonal=0) -> Tensor",
        "Zeroes what lies below that diagonal of each matrix.", nt_triu(TENSOR(0), INT(1)))
