/* A kernel that is loaded on a GPU. */
#ifndef NT_CUDA_RUNTIME_FUNCTION_H
#define NT_CUDA_RUNTIME_FUNCTION_H

#include "cuda/runtime/module.h"

struct nt_cuda_function {
    void *handle;
    size_t argument_bytes;   /* of its first parameter; 0 if the driver cannot tell */
    size_t shared_bytes;     /* the most dynamic shared memory that a block may have */
    atomic_ullong occupancy; /* the last question to nt_cuda_blocks_per_processor, and its answer */
};

/* Fills `function` with the extern "C" kernel `entry` of a module of the card, which is current. */
bool nt_function_init(nt_cuda_function *function, const nt_card *card, void *module,
                      const char *entry);

/* Launches on the stream, whose card is current, with the address of each argument. */
void nt_function_launch(const char *op, const nt_cuda_function *function, nt_cuda_grid grid,
                        const nt_stream *stream, void **arguments);

#endif
