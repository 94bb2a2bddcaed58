#include "dist/mpi_library.h"

#include <stdio.h>

#include "base/files.h"

/* The wheels put it in the environment's lib/, two folders above site-packages. */
static void *open_from_wheel(const char *name) {
    char folder[NT_PATH_BYTES], path[NT_PATH_BYTES];
    void *library = NULL;
    for (int i = 0; !library && nt_package_folder(i); i++)
        if (snprintf(folder, sizeof folder, "%s/../..", nt_package_folder(i)) < NT_PATH_BYTES)
            library = nt_library_open_in(folder, name, path);
    return library;
}

static void *open_library(nt_mpi_launcher launcher) {
    if (nt_env("NOVATORCH_MPI")) return nt_library_open(nt_env("NOVATORCH_MPI"));
    const char *name = launcher == NT_OPEN_MPI_LAUNCHER ? "libmpi.so.40" : "libmpi.so.12";
    void *library = open_from_wheel(name);
    if (!library && launcher != NT_OPEN_MPI_LAUNCHER) library = nt_library_open("libmpich.so.12");
    return library ? library : nt_library_open(name);
}

/* A constant is a number in MPICH's mpi.h, and the address of a variable in Open MPI's. */
static void find_constants(nt_mpi_library *mpi, void *library) {
    const bool is_open_mpi = nt_library_symbol(library, "ompi_mpi_comm_world") != NULL;
#define CONSTANT(number, variable) \
    (is_open_mpi ? (nt_mpi_handle)nt_required_symbol(library, "ompi_mpi_" variable) : (number))
    mpi->world = CONSTANT(0x44000000, "comm_world");
    mpi->errors_return = CONSTANT(0x54000001, "errors_return");
    mpi->byte = CONSTANT(0x4c00010d, "byte");
    mpi->datatypes[NT_UINT8] = CONSTANT(0x4c00013b, "uint8_t");
    mpi->datatypes[NT_INT32] = CONSTANT(0x4c000439, "int32_t");
    mpi->datatypes[NT_INT64] = CONSTANT(0x4c00083a, "int64_t");
    mpi->datatypes[NT_FLOAT32] = CONSTANT(0x4c00040a, "float");
    mpi->datatypes[NT_FLOAT64] = CONSTANT(0x4c00080b, "double");
    mpi->operations[NT_RANKS_SUM] = mpi->operations[NT_RANKS_MEAN] = CONSTANT(0x58000003, "op_sum");
    mpi->operations[NT_RANKS_PRODUCT] = CONSTANT(0x58000004, "op_prod");
    mpi->operations[NT_RANKS_MIN] = CONSTANT(0x58000002, "op_min");
    mpi->operations[NT_RANKS_MAX] = CONSTANT(0x58000001, "op_max");
#undef CONSTANT
    mpi->in_place = is_open_mpi ? (void *)1 : (void *)-1;
    mpi->no_status = is_open_mpi ? NULL : (void *)1;
}

#define BIND_FUNCTION(name, ...) \
    mpi->name = (int (*)(__VA_ARGS__))nt_required_symbol(library, "MPI_" #name);
#define BIND_COLLECTIVE(name, ...)                                                        \
    mpi->name = (int (*)(__VA_ARGS__, nt_mpi_handle, nt_mpi_handle *))nt_required_symbol( \
        library, has_long_counts ? "MPI_" #name "_c" : "MPI_" #name);

bool nt_mpi_library_open(nt_mpi_library *mpi, nt_mpi_launcher launcher) {
    void *library = open_library(launcher);
    if (!library)
        return nt_fail(NT_ERROR_RUNTIME,
                       "init_process_group: found no MPI for this launcher (%s); %s",
                       nt_library_problem(),
                       launcher == NT_OPEN_MPI_LAUNCHER
                           ? "set NOVATORCH_MPI to Open MPI's libmpi.so.40"
                           : "run `pip install 'novatorch[distributed]'`, or set NOVATORCH_MPI "
                             "to MPICH's libmpi.so.12");
    const bool has_long_counts = nt_library_symbol(library, "MPI_Ibcast_c") != NULL;
    mpi->max_count = has_long_counts ? INT64_MAX : INT32_MAX;
    NT_MPI_FUNCTIONS(BIND_FUNCTION)
    NT_MPI_COLLECTIVES(BIND_COLLECTIVE)
    find_constants(mpi, library);
    return !nt_failed();
}
