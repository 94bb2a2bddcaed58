/* MPI's functions and constants, from a library with the binary interface of MPICH or Open MPI. */
#ifndef NT_DIST_MPI_LIBRARY_H
#define NT_DIST_MPI_LIBRARY_H

#include "dist/transport.h"

#define NT_MPI_FUNCTIONS(X)                                 \
    X(Initialized, int *)                                   \
    X(Init_thread, int *, char ***, int, int *)             \
    X(Finalize, void)                                       \
    X(Comm_rank, nt_mpi_handle, int *)                      \
    X(Comm_size, nt_mpi_handle, int *)                      \
    X(Comm_split, nt_mpi_handle, int, int, nt_mpi_handle *) \
    X(Comm_free, nt_mpi_handle *)                           \
    X(Comm_set_errhandler, nt_mpi_handle, nt_mpi_handle)    \
    X(Error_string, int, char *, int *)                     \
    X(Test, nt_mpi_handle *, int *, void *)

/* Each ends with a communicator and a request. Their counts have 64 bits only in MPI 4's forms. */
#define NT_MPI_COLLECTIVES(X)                                                     \
    X(Isend, void *, int64_t, nt_mpi_handle, int, int)                            \
    X(Irecv, void *, int64_t, nt_mpi_handle, int, int)                            \
    X(Ibcast, void *, int64_t, nt_mpi_handle, int)                                \
    X(Iallreduce, void *, void *, int64_t, nt_mpi_handle, nt_mpi_handle)          \
    X(Ireduce, void *, void *, int64_t, nt_mpi_handle, nt_mpi_handle, int)        \
    X(Iallgather, void *, int64_t, nt_mpi_handle, void *, int64_t, nt_mpi_handle) \
    X(Ireduce_scatter_block, void *, void *, int64_t, nt_mpi_handle, nt_mpi_handle)

#define NT_MPI_FUNCTION(name, ...) int (*name)(__VA_ARGS__);
#define NT_MPI_COLLECTIVE(name, ...) int (*name)(__VA_ARGS__, nt_mpi_handle, nt_mpi_handle *);

typedef struct {
    NT_MPI_FUNCTIONS(NT_MPI_FUNCTION)
    NT_MPI_COLLECTIVES(NT_MPI_COLLECTIVE)
    int64_t max_count;
    nt_mpi_handle world, errors_return, byte;
    nt_mpi_handle datatypes[NT_DTYPE_COUNT], operations[NT_RANKS_MAX + 1];
    void *in_place, *no_status;
} nt_mpi_library;

/* Opens NOVATORCH_MPI, or else a library of the launcher's family. */
bool nt_mpi_library_open(nt_mpi_library *mpi, nt_mpi_launcher launcher);

#endif
