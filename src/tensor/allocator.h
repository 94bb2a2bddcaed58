/* The caching allocator. Asking the system is slow, and on a GPU waits for running kernels, so
 * memory is taken in large segments, handed out as best-fitting blocks, and merged when freed.
 *
 * A block belongs to the stream that asked for it, which may have it again at once: its work runs
 * in order. If other streams used it too, it is reused only after an event on each.
 * NOVATORCH_MEMORY_CACHE=0 gives each block a segment of its own, for memory checkers. */
#ifndef NT_TENSOR_ALLOCATOR_H
#define NT_TENSOR_ALLOCATOR_H

#include "tensor/backend.h"

typedef struct nt_block nt_block;

/* What this thread has asked for on the CPU and on GPUs. The profiler takes it and clears it. */
extern _Thread_local size_t nt_bytes_requested[2];

/* `device` is resolved, and `bytes` positive. Out of memory is an error that gives the sizes. */
nt_block *nt_block_new(nt_device device, size_t bytes);
nt_block *nt_pinned_block_new(size_t bytes);
void *nt_block_data(const nt_block *block);
void nt_block_used_on(nt_block *block, nt_stream *stream);
/* Whether another stream may still read it, so that its last holder must not overwrite it. */
bool nt_block_has_other_users(const nt_block *block); /* takes NULL */
void nt_block_free(nt_block *block);                  /* takes NULL; runs after an error too */

#endif
