/* Bindings that choose the kernel of matmuls, and for fused, int8 and float8 matmuls. */
#include "bindings.h"

static PyObject *kernel_names(void) {
    PyObject *names = PyList_New(0);
    for (int i = 0; names && nt_matmul_kernel_name(i); i++) {
        PyObject *name = PyUnicode_FromString(nt_matmul_kernel_name(i));
        if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

BINDING(INTERNAL, "_matmul_kernels() -> list[str]", "The name of each kernel.", kernel_names())
BINDING(INTERNAL, "_last_matmul_kernel() -> str", "That of this thread's latest matmul.",
        nt_last_matmul_kernel())
ACTION(INTERNAL, "_force_matmul_kernel(str name)", "Prefers a kernel or a family.",
       nt_force_matmul_kernel(TEXT(0)))

BINDING(FUNCTION,
        "linear_evaluate(Tensor input, Tensor weight, Tensor? bias, str text, str names, Operand[] "
        "operands) -> Tensor",
        "An expression of input @ weight.T + bias, which is the first of `names`, and `operands`.",
        nt_linear_evaluate(TENSOR(0), TENSOR(1), TENSOR(2), TEXT(3), TEXT(4), TENSORS(5)))

BINDING(FUNCTION, "_int_mm(Tensor input, Tensor mat2) -> Tensor",
        "The product of two int8 matrices, in int32.", nt_int_mm(TENSOR(0), TENSOR(1)))
BINDING(FUNCTION,
        "_scaled_mm(Tensor input, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, "
        "Tensor? scale_result=None, dtype? out_dtype=None, bool use_fast_accum=False) -> Tensor",
        "(input @ mat2) * scale_a * scale_b + bias, of float8 or int8 matrices. As in PyTorch, "
        "`scale_result` has no effect.",
        nt_scaled_mm(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3),
                     (nt_scaled_mm_options){TENSOR(4), DTYPE(6), BOOL(7)}))
BINDING(INTERNAL, "float8_linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
        "input @ weight.T + bias, with that matmul and those of its gradients in float8.",
        nt_float8_linear(TENSOR(0), TENSOR(1), TENSOR(2)))

#define GROUPED_OPTIONS "Tensor? offs=None, Tensor? bias=None, dtype? out_dtype=None) -> Tensor"
#define GROUPED_MM nt_grouped_mm(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), DTYPE(4))
BINDING(FUNCTION, "_grouped_mm(Tensor input, Tensor mat2, " GROUPED_OPTIONS,
        "The older name of nn.functional.grouped_mm.", GROUPED_MM)
BINDING(INTERNAL, "grouped_mm(Tensor mat_a, Tensor mat_b, *, " GROUPED_OPTIONS,
        "A matmul for each group. `offs` has where the groups of a 2-d operand end.", GROUPED_MM)
