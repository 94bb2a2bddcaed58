#include "ops/linalg/host.h"

nt_tensor *nt_matrices_on_host(const char *op, nt_tensor *x, bool square) {
    if (!nt_inputs_ok(op, x)) return NULL;
    if (nt_ndim(x) < 2 || (square && nt_size(x, -1) != nt_size(x, -2)))
        return nt_fail(NT_ERROR_SHAPE, "%s: got %s; pass %smatrices", op, nt_shape_text(x).str,
                       square ? "square " : "");
    if (nt_dtype_of(x) != NT_FLOAT32 && nt_dtype_of(x) != NT_FLOAT64)
        return nt_fail(NT_ERROR_DTYPE, "%s: got %s; pass float32 or float64", op,
                       nt_dtype_name(nt_dtype_of(x)));
    if (nt_device_of(x).type == NT_DEVICE_META) return nt_cast(x, NT_FLOAT64);
    return nt_to(x, (nt_options){NT_FLOAT64, NT_CPU}, NT_PRESERVE_FORMAT, false);
}

nt_tensors nt_matrices_back(nt_scope scope, nt_tensors results, const nt_tensor *like) {
    nt_tensor *moved[3];
    for (int i = 0; i < results.count; i++)
        moved[i] = nt_to(results.items[i], nt_options_of(like), NT_PRESERVE_FORMAT, false);
    return nt_scope_end_keeping_all(scope, (nt_tensors){moved, results.count});
}

nt_tensor *nt_matrices_copy(nt_tensor *x) { return nt_clone(nt_detach(x), NT_CONTIGUOUS_FORMAT); }

nt_tensor *nt_matrices_new(const nt_tensor *like, int64_t rows, int64_t columns) {
    if (nt_failed()) return NULL;
    int64_t shape[NT_MAX_DIMS];
    const int ndim = nt_ndim(like);
    for (int i = 0; i < ndim - 2; i++) shape[i] = nt_size(like, i);
    shape[ndim - 2] = rows;
    shape[ndim - 1] = columns;
    return nt_zeros((nt_ints){shape, ndim}, nt_options_of(like));
}

int64_t nt_matrices_count(const nt_tensor *x) {
    int64_t count = !nt_failed() && nt_device_of(x).type != NT_DEVICE_META;
    for (int i = 0; i < nt_ndim(x) - 2; i++) count *= nt_size(x, i);
    return count;
}

nt_dense nt_matrix_at(nt_tensor *x, int64_t index) {
    static double no_values;
    const int64_t rows = nt_size(x, -2), columns = nt_size(x, -1);
    double *values = nt_numel(x) > 0 ? nt_data(x) : &no_values;
    return (nt_dense){values + index * rows * columns, rows, columns};
}
