/* The allocator's private pools. A graph goes on using the addresses of tensors that have died, so
 * their blocks are handed out again only within the pool, until that dies too. */
#ifndef NT_TENSOR_POOL_H
#define NT_TENSOR_POOL_H

#include "novatorch/cuda_graph.h"
#include "tensor/allocator.h"

/* The thread's GPU blocks come from this pool, which the caller keeps alive. NULL ends that. */
void nt_set_thread_pool(nt_memory_pool *private_pool);
/* NULL for an ordinary block, and for none. */
const nt_memory_pool *nt_pool_of(const nt_block *block);

#endif
