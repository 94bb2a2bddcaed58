/* Bindings for run-time compilation: what is installed, custom kernels and the kernel cache. */
#include "bindings.h"

#include <limits.h>

static PyObject *installation(void) {
    const nt_cuda_installation found = nt_cuda_installed();
    return Py_BuildValue("iiiiNNNN", found.driver_version, found.nvrtc_version,
                         found.oldest_version, found.oldest_capability,
                         from_text(found.driver_problem), from_text(found.nvrtc_problem),
                         from_text(found.nvrtc_path), from_text(found.exported_kernels));
}

static PyObject *cache_stats(void) {
    const nt_cache_stats s = nt_kernel_cache_stats();
    PyObject *numbers = from_ints(NT_INTS(
        s.entries, s.bytes, s.max_entries, s.max_bytes, s.max_days, s.process.hits,
        s.process.misses, s.process.evictions, s.total.hits, s.total.misses, s.total.evictions));
    if (!numbers) return NULL;
    return Py_BuildValue("NN", s.folder ? PyUnicode_DecodeFSDefault(s.folder) : Py_NewRef(Py_None),
                         numbers);
}

static int64_t export_cache(PyObject *folder) {
    PyObject *bytes = NULL;
    if (!PyUnicode_FSConverter(folder, &bytes)) {
        fail_with_exception();
        return 0;
    }
    const int64_t count = nt_kernel_cache_export(PyBytes_AsString(bytes));
    Py_DECREF(bytes);
    return count;
}

static bool sizes_ok(const char *name, nt_ints sizes) {
    bool ok = sizes.count >= 1 && sizes.count <= 3;
    for (int i = 0; i < sizes.count; i++) ok &= sizes.items[i] >= 0 && sizes.items[i] <= INT_MAX;
    return ok || nt_fail(NT_ERROR_VALUE, "launch: pass %s as one to three sizes from 0 to %d", name,
                         INT_MAX);
}

static nt_tensors kernel_arguments(PyObject *tuple) {
    const Py_ssize_t count = PyTuple_Size(tuple);
    nt_tensor **items =
        count < 0 ? fail_with_exception() : nt_scope_alloc((size_t)count, sizeof *items);
    for (Py_ssize_t i = 0; i < count && !nt_failed(); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        items[i] = operand_of(item);
        if (PyErr_Occurred()) fail_with_exception();
        else if (!items[i] && item != Py_None)
            nt_fail(NT_ERROR_TYPE, "launch: argument %zd is not a tensor, a number or None", i + 1);
    }
    return (nt_tensors){items, nt_failed() ? 0 : (int)count};
}

/* A grid for no data has no blocks, and then there is nothing to do. */
static void launch(const nt_custom_kernel *kernel, nt_ints grid, nt_ints block,
                   int64_t shared_bytes, PyObject *arguments) {
    if (shared_bytes < 0) nt_fail(NT_ERROR_VALUE, "launch: shared_bytes is negative");
    if (!sizes_ok("grid", grid) || !sizes_ok("block", block)) return;
    nt_launch_shape shape = {.shared_bytes = (size_t)shared_bytes};
    bool is_empty = false;
    for (int axis = 0; axis < grid.count; axis++) {
        shape.blocks[axis] = grid.items[axis];
        is_empty |= grid.items[axis] == 0;
    }
    for (int axis = 0; axis < block.count; axis++) {
        shape.threads[axis] = (int)block.items[axis];
        is_empty |= block.items[axis] == 0;
    }
    if (!is_empty) nt_launch_kernel(kernel, shape, kernel_arguments(arguments));
}

BINDING(INTERNAL,
        "_cuda_installed() -> tuple[int, int, int, int, str | None, str | None, str | None, str | "
        "None]",
        "The members of nt_cuda_installation, in order.", installation())
BINDING(INTERNAL, "_cuda_architecture(device device) -> str", "What kernels are compiled for.",
        nt_cuda_architecture(DEVICE(0)))
BINDING(INTERNAL, "_cuda_fallback_architectures(device device) -> str", "What would be tried next.",
        nt_cuda_fallback_architectures(DEVICE(0)))
BINDING(INTERNAL, "_cublaslt_path() -> str | None", "Where cuBLASLt is.", nt_cublaslt_path())
BINDING(INTERNAL, "_cusolver_path() -> str | None", "Where cuSOLVER is.", nt_cusolver_path())
BINDING(INTERNAL, "_has_blas() -> bool", "Whether CPU matmuls use OpenBLAS.", nt_has_blas())

BINDING(INTERNAL, "_compile_kernel(str source, str name) -> object", "A custom kernel's handle.",
        from_handle(nt_compile_kernel(TEXT(0), TEXT(1)), "Kernel"))
ACTION(INTERNAL,
       "_launch_kernel(Kernel kernel, int[] grid, int[] block, int shared_bytes, object arguments)",
       "Launches it on a tuple of arguments.",
       launch(HANDLE(0), INTS(1), INTS(2), INT(3), OBJECT(4)))

BINDING(INTERNAL, "_kernel_cache_stats() -> tuple[str | None, tuple[int, ...]]",
        "The folder, and the numbers of nt_cache_stats in order.", cache_stats())
BINDING(INTERNAL, "_kernel_cache_clear() -> int", "Empties the cache.", nt_kernel_cache_clear())
BINDING(INTERNAL, "_kernel_cache_export(object folder) -> int", "Copies its kernels to a folder.",
        export_cache(OBJECT(0)))
ACTION(INTERNAL, "_cuda_dry_run(int capability, int[] processors)",
       "Gives the process GPUs that compile their kernels and run nothing.",
       nt_cuda_dry_run((int)INT(0), INTS(1)))
