/* A kernel of a module. */
#ifndef NT_CUDA_RUNTIME_FUNCTION_H
#define NT_CUDA_RUNTIME_FUNCTION_H

#include "cuda/runtime/module.h"

struct nt_cuda_function {
    const nt_card *card;
    nt_module *module;
    const char *entry;
    nt_mutex loading;
    atomic_bool is_loaded; /* and so what follows is known */
    void *handle;
    size_t argument_bytes; /* of its first parameter; 0 if the driver cannot tell */
    size_t shared_bytes;   /* the most dynamic shared memory that a block may have */
};

static inline bool nt_function_is_compiled(const nt_cuda_function *function) {
    return nt_module_is_compiled(function->module);
}

/* As nt_module_load. Cheap when repeated. */
bool nt_function_load(nt_cuda_function *function);

nt_cuda_grid nt_grid_without_zeros(nt_cuda_grid grid);
/* False, with an error that names `op`, if the GPU cannot run such a grid. */
bool nt_grid_fits(const char *op, const nt_cuda_function *function, nt_cuda_grid grid);

/* Launches a loaded function, with the address of each argument. The stream's card is current, and
 * nothing that must come first is left in the backlog. */
bool nt_function_launch(const char *op, const nt_cuda_function *function, nt_cuda_grid grid,
                        const nt_stream *stream, void **arguments);

typedef struct {
    const char *op;
    const nt_stream *stream;
    nt_cuda_function *function; /* NULL stands for setting `bytes` of `memory` to zero */
    nt_cuda_grid grid;
    void *memory; /* the kernel's arguments */
    size_t bytes;
} nt_stream_work;

/* Hands it to its stream at once, waiting for the compiler if need be. False after an error. */
bool nt_work_perform(const nt_stream_work *work);

#endif
