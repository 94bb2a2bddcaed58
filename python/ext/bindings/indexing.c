/* Bindings for reading and writing by index. */
#include "bindings.h"

/* What an out-of-place op writes into. */
static nt_tensor *copy(nt_tensor *x) { return nt_clone(x, NT_PRESERVE_FORMAT); }

static nt_tensor *scaled(nt_tensor *source, const argument *alpha) {
    return alpha->given ? nt_mul(source, alpha->tensor) : source;
}

static nt_tensor *index_put(nt_tensor *x, nt_tensors indices, nt_tensor *values, bool accumulate) {
    nt_subscript *items = nt_scope_alloc((size_t)indices.count + 1, sizeof *items);
    for (int i = 0; items && i < indices.count; i++)
        items[i] = (nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = indices.items[i]};
    if (!indices.count) nt_fail(NT_ERROR_RUNTIME, "index_put: got no indices; pass at least one");
    if (nt_failed() || !check_assignment(x, items, indices.count, values)) return NULL;
    return nt_index_put_(x, items, indices.count, values, accumulate);
}

static nt_tensor *scatter_reducing(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source,
                                   const char *reduce) {
    const bool multiplies = choose("scatter", "reduce", reduce, "add multiply");
    if (nt_ndim(source) == 0) source = nt_full(nt_shape(index), source, nt_options_of(x));
    if (!multiplies) return nt_scatter_add_(x, dim, index, source);
    return nt_copy_(x, nt_scatter_reduce(copy(x), dim, index, source, NT_SCATTER_PROD, true),
                    false);
}

static nt_tensor *gather_with_sparse_gradient(nt_tensor *x, int64_t dim, nt_tensor *index) {
    PyObject *module = PyImport_ImportModule("novatorch.sparse._lookup");
    PyObject *result = module ? PyObject_CallMethod(module, "gather", "NLN", from_tensor(x),
                                                    (long long)dim, from_tensor(index))
                              : NULL;
    nt_tensor *y = result ? nt_scope_hold(tensor_of(result)) : fail_with_exception();
    Py_XDECREF(result);
    Py_XDECREF(module);
    return y;
}

static nt_tensors nonzero_by_dim(nt_tensor *x) {
    return nt_unbind(nt_nonzero(nt_ndim(x) == 0 ? nt_unsqueeze(x, 0) : x), 1);
}

/* An op that writes into `target`: the tensor itself, or for the plain form a copy of it. */
#define WRITING_BINDINGS(rule, name, parameters, description, function, ...)             \
    BINDING(FUNCTION | METHOD | (rule), name "(Tensor input, " parameters ") -> Tensor", \
            description, function(copy(TENSOR(0)), __VA_ARGS__))                         \
    BINDING(METHOD | (rule), name "_(Tensor input, " parameters ") -> Tensor",           \
            "In place. " description, function(TENSOR(0), __VA_ARGS__))

BINDING(FUNCTION | METHOD | INDEXED,
        "gather(Tensor input, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
        "For each position of `index`, the value that it names along `dim`.",
        (BOOL(3) ? gather_with_sparse_gradient : nt_gather)(TENSOR(0), INT(1), TENSOR(2)))
BINDING(FUNCTION | METHOD | INDEXED, "index_select(Tensor input, int dim, Tensor index) -> Tensor",
        "The slices along `dim` that the vector `index` names.",
        nt_index_select(TENSOR(0), INT(1), TENSOR(2)))
WRITING_BINDINGS(INDEXED, "scatter", "int dim, Tensor index, Tensor src",
                 "Writes values to the positions along `dim` that `index` names.", nt_scatter_,
                 INT(1), TENSOR(2), TENSOR(3))
WRITING_BINDINGS(INDEXED, "scatter", "int dim, Tensor index, Operand value", "", nt_scatter_,
                 INT(1), TENSOR(2), TENSOR(3))
WRITING_BINDINGS(INDEXED, "scatter", "int dim, Tensor index, Operand src, *, str reduce", "",
                 scatter_reducing, INT(1), TENSOR(2), TENSOR(3), TEXT(4))
WRITING_BINDINGS(INDEXED, "scatter_add", "int dim, Tensor index, Tensor src",
                 "Adds values at the positions along `dim` that `index` names.", nt_scatter_add_,
                 INT(1), TENSOR(2), TENSOR(3))
WRITING_BINDINGS(INDEXED, "index_add",
                 "int dim, Tensor index, Tensor source, *, Operand? alpha=None",
                 "Adds the slices of `source` to those along `dim` that `index` names.",
                 nt_index_add_, INT(1), TENSOR(2), scaled(TENSOR(3), &arguments[4]))
WRITING_BINDINGS(INDEXED, "index_copy", "int dim, Tensor index, Tensor source",
                 "Writes the slices of `source` to those along `dim` that `index` names.",
                 nt_index_copy_, INT(1), TENSOR(2), TENSOR(3))
WRITING_BINDINGS(0, "index_put", "Tensor[] indices, Tensor values, bool accumulate=False",
                 "input[indices] = values, or += for each time that an index occurs.", index_put,
                 TENSORS(1), TENSOR(2), BOOL(3))
BINDING(
    FUNCTION,
    "index_put_(Tensor input, Tensor[] indices, Tensor values, bool accumulate=False) -> Tensor",
    "", index_put(TENSOR(0), TENSORS(1), TENSOR(2), BOOL(3)))

BINDING(FUNCTION | METHOD, "masked_fill(Tensor input, Tensor mask, Operand value) -> Tensor",
        "`value` where the mask is true.", nt_masked_fill(TENSOR(0), TENSOR(1), TENSOR(2)))
BINDING(METHOD, "masked_fill_(Tensor input, Tensor mask, Operand value) -> Tensor",
        "masked_fill(), in place.", nt_masked_fill_(TENSOR(0), TENSOR(1), TENSOR(2)))
BINDING(FUNCTION | METHOD, "masked_select(Tensor input, Tensor mask) -> Tensor",
        "The values where the mask is true, as a vector.", nt_masked_select(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION | METHOD, "nonzero(Tensor input) -> Tensor",
        "The positions of the values that are not zero: a row for each, or a vector for each "
        "dimension.",
        nt_nonzero(TENSOR(0)))
BINDING(FUNCTION | METHOD, "nonzero(Tensor input, *, bool as_tuple) -> Any", "",
        BOOL(1) ? from_tensors(nonzero_by_dim(TENSOR(0))) : from_tensor(nt_nonzero(TENSOR(0))))
BINDING(FUNCTION | METHOD, "argwhere(Tensor input) -> Tensor", "The same as nonzero().",
        nt_nonzero(TENSOR(0)))
BINDING(
    FUNCTION, "where(Tensor condition) -> tuple[Tensor, ...]",
    "`input` where the condition holds and `other` elsewhere; with neither, the positions where it "
    "holds.",
    nonzero_by_dim(TENSOR(0)))
