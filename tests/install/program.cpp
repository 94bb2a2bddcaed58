// The C API from C++: its functions link, and its macros make lists that outlive their statement.
#include <cstdio>

#include <novatorch/novatorch.h>

int main() {
    const nt_scope scope = nt_scope_begin();
    const int rows = 2;
    const nt_ints shape = NT_SHAPE(rows, 3);
    nt_tensor *x =
        nt_to(nt_ones(shape, NT_DEFAULTS), {NT_FLOAT64, NT_CPU}, NT_PRESERVE_FORMAT, false);
    const nt_tensors parts = NT_LIST(x, nt_relu(x));
    nt_tensor *joined = nt_cat(parts, 0);
    const double total = nt_item(nt_sum(joined, NT_NO_INTS, false, NT_DTYPE_DEFAULT));
    std::printf("%s %g\n", nt_shape_text(joined).str, total);
    nt_scope_end(scope);
    return nt_failed();
}
