/* Finds OpenBLAS and calls it. */
#include "cpu/blas.h"

#include <stdio.h>

#include "base/compiler.h"
#include "base/files.h"
#include "base/system.h"
#include "dispatch/attrs/matmul.h"

enum { ROW_MAJOR = 101, AS_IT_IS = 111, TRANSPOSED = 112 }; /* from the CBLAS standard */

#define GEMM_TYPE(real, integer)                                                                  \
    void (*)(int, int, int, integer, integer, integer, real, const void *, integer, const void *, \
             integer, real, void *, integer)

/* The wheels rename their symbols, and a suffix marks those that take 64-bit integers. */
typedef struct {
    const char *prefix, *suffix;
} naming;

static struct {
    void *library;
    naming names;
    nt_symbol sgemm, dgemm;
    bool wide_integers;
    int (*get_threads)(void);
    void (*set_threads)(int count);
    nt_mutex mutex;
    int users, own_threads;
    unsigned generation;
} blas;

static nt_symbol find(void *library, naming names, const char *name) {
    char full_name[64];
    (void)snprintf(full_name, sizeof full_name, "%s%s%s", names.prefix, name, names.suffix);
    return nt_library_symbol(library, full_name);
}

static bool bind_as(void *library, naming names) {
    const nt_symbol sgemm = find(library, names, "cblas_sgemm");
    int (*is_parallel)(void) = (int (*)(void))find(library, names, "openblas_get_parallel");
    blas.dgemm = find(library, names, "cblas_dgemm");
    blas.get_threads = (int (*)(void))find(library, names, "openblas_get_num_threads");
    blas.set_threads = (void (*)(int))find(library, names, "openblas_set_num_threads");
    blas.wide_integers = names.suffix[0] != '\0';
    if (!sgemm || !blas.dgemm || !blas.get_threads || !blas.set_threads) return false;
    /* A build without threads may lack the locks that calls from several of ours need. */
    if (!is_parallel || !is_parallel()) return false;
    blas.library = library;
    blas.names = names;
    blas.sgemm = sgemm;
    return true;
}

static bool bind(void *library) {
    static const naming namings[] = {{"scipy_", ""}, {"scipy_", "64_"}, {"", "64_"}, {"", ""}};
    for (int i = 0; library && i < NT_COUNT_OF(namings); i++)
        if (bind_as(library, namings[i])) return true;
    return false;
}

static bool bind_in_packages(const char *subfolder, const char *prefix) {
    char folder[NT_PATH_BYTES], path[NT_PATH_BYTES];
    for (int i = 0; nt_package_folder(i); i++) {
        const int length =
            snprintf(folder, sizeof folder, "%s/%s", nt_package_folder(i), subfolder);
        if (length < NT_PATH_BYTES && bind(nt_library_open_in(folder, prefix, path))) return true;
    }
    return false;
}

static void open_blas(void) {
    /* NumPy's copy comes first: it is likely to be loaded already. */
    static const char *const wheels[] = {"numpy.libs", "scipy_openblas32/lib", "scipy.libs",
                                         "numpy/.dylibs"};
    static const char *const system_names[] = {"libopenblas.so.0", "libopenblas.dylib",
                                               "libopenblas.dll"};
    if (nt_env_integer("NOVATORCH_BLAS", 1) == 0) return;
    for (int i = 0; i < NT_COUNT_OF(wheels); i++)
        if (bind_in_packages(wheels[i], "libscipy_openblas") ||
            bind_in_packages(wheels[i], "libopenblas"))
            return;
    for (int i = 0; i < NT_COUNT_OF(system_names); i++)
        if (bind(nt_library_open(system_names[i]))) return;
}

/* The thread count is global to the library, which NumPy may share, so we set it only while we
 * call.
 */
bool nt_blas_begin_with(int threads) {
    static nt_once once;
    nt_run_once(&once, open_blas);
    if (!blas.sgemm) return false;
    nt_lock(&blas.mutex);
    /* After a fork, the users were the parent's threads. */
    if (blas.generation != nt_fork_generation()) blas.users = 0;
    blas.generation = nt_fork_generation();
    if (blas.users++ == 0) {
        blas.own_threads = blas.get_threads();
        if (blas.own_threads != threads) blas.set_threads(threads);
    }
    nt_unlock(&blas.mutex);
    return true;
}

bool nt_blas_begin(void) { return nt_blas_begin_with(1); }

nt_symbol nt_blas_routine(const char *name) { return find(blas.library, blas.names, name); }
bool nt_blas_has_wide_integers(void) { return blas.wide_integers; }

void nt_blas_end(void) {
    nt_lock(&blas.mutex);
    if (--blas.users == 0 && blas.own_threads != blas.get_threads())
        blas.set_threads(blas.own_threads);
    nt_unlock(&blas.mutex);
}

static nt_matrix matrix_of(nt_tile tile, int64_t rows, int64_t columns) {
    return nt_matrix_of((int64_t[]){rows, columns}, (int64_t[]){tile.down, tile.across}, 2);
}

#define CALL_GEMM(symbol, real, integer)                                                        \
    ((GEMM_TYPE(real, integer))(symbol))(                                                       \
        ROW_MAJOR, a.transposed ? TRANSPOSED : AS_IT_IS, b.transposed ? TRANSPOSED : AS_IT_IS,  \
        (integer)p->m, (integer)p->n, (integer)p->k, 1, p->a.data, (integer)a.pitch, p->b.data, \
        (integer)b.pitch, (real)p->accumulate, p->c, (integer)c_pitch)

bool nt_blas_multiply(const nt_gemm *product) {
    const nt_gemm *p = product;
    const nt_matrix a = matrix_of(p->a, p->m, p->k), b = matrix_of(p->b, p->k, p->n);
    const int64_t c_pitch = nt_max64(p->c_pitch, p->n);
    if (!a.valid || !b.valid || (p->m | p->k | a.pitch | b.pitch | c_pitch) > INT32_MAX)
        return false;
    if (p->dtype == NT_FLOAT32 && blas.wide_integers) CALL_GEMM(blas.sgemm, float, int64_t);
    else if (p->dtype == NT_FLOAT32) CALL_GEMM(blas.sgemm, float, int);
    else if (blas.wide_integers) CALL_GEMM(blas.dgemm, double, int64_t);
    else CALL_GEMM(blas.dgemm, double, int);
    return true;
}

bool nt_has_blas(void) {
    const bool found = nt_blas_begin();
    if (found) nt_blas_end();
    return found;
}
