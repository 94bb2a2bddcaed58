/* Bindings for the parts of sparse tensors, on which novatorch.sparse builds. */
#include "bindings.h"

static nt_tensor *sparse_new(const argument *arguments) {
    if (INT(3) < NT_SPARSE_COO || INT(3) > NT_SPARSE_CSC)
        return nt_fail(NT_ERROR_VALUE, "sparse: there is no format %lld", (long long)INT(3));
    return nt_sparse_new(
        (nt_sparse_parts){(nt_sparse_format)INT(3), TENSOR(0), TENSOR(1), TENSOR(4)}, INTS(2));
}

static PyObject *sparse_parts(nt_tensor *x) {
    const nt_sparse_parts parts = nt_sparse_parts_of(x);
    /* Aliases, so that nobody can change the shapes of the parts themselves. */
    nt_tensor *indices = nt_detach(parts.indices), *values = nt_detach(parts.values),
              *starts = parts.starts ? nt_detach(parts.starts) : NULL;
    if (nt_failed()) return NULL;
    return Py_BuildValue("NNiN", from_tensor(indices), from_tensor(values), (int)parts.format,
                         from_tensor(starts));
}

BINDING(INTERNAL,
        "_sparse_new(Tensor indices, Tensor values, int[] size, int format, Tensor? starts) -> "
        "Tensor",
        "A sparse tensor over these parts, with no history.", sparse_new(arguments))
BINDING(INTERNAL, "_sparse_parts(Tensor input) -> tuple[Tensor, Tensor, int, Tensor | None]",
        "The indices, values, format and starts, with no history.", sparse_parts(TENSOR(0)))
BINDING(INTERNAL, "_is_sparse(Tensor input) -> bool", "Whether it has any sparse layout.",
        nt_is_sparse(TENSOR(0)))
BINDING(INTERNAL, "_sparse_assign_(Tensor input, Tensor source) -> Tensor",
        "Takes the parts of `source`.", nt_sparse_assign_(TENSOR(0), TENSOR(1)))
BINDING(INTERNAL, "_sparse_clear_(Tensor input) -> Tensor", "Drops all entries.",
        nt_sparse_clear_(TENSOR(0)))
BINDING(INTERNAL, "_to_dense(Tensor input) -> Tensor", "The dense form, with a dense gradient.",
        nt_to_dense(TENSOR(0)))
BINDING(INTERNAL, "_coalesce(Tensor input) -> Tensor", "Sorted, with each position once.",
        nt_coalesce(TENSOR(0)))
BINDING(INTERNAL, "_sparse_add(Tensor input, Tensor other) -> Tensor",
        "The sum of two of one size and dtype.", nt_sparse_add(TENSOR(0), TENSOR(1)))
