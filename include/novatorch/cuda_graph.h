/* CUDA graphs by hand: GPU work that is captured once and then replayed on the same memory.
 *
 * While a thread captures, its GPU kernels are stored instead of run, from whatever stream, and its
 * other work happens as usual. Reading a GPU tensor on the host is then an error. Numbers and
 * pageable host tensors are stored by value. Each replay draws new random numbers. */
#ifndef NOVATORCH_CUDA_GRAPH_H
#define NOVATORCH_CUDA_GRAPH_H

#include "novatorch/tensor.h"

typedef struct nt_cuda_graph nt_cuda_graph;
/* Holds the memory of the tensors that are made during a capture, for as long as a graph needs it.
 * Graphs that share one overwrite each other's temporaries, so they must not run at once. */
typedef struct nt_memory_pool nt_memory_pool;

NT_API nt_memory_pool *nt_memory_pool_new(void);

/* Starts to capture the work for the current GPU into a new graph, which keeps the pool. */
NT_API nt_cuda_graph *nt_cuda_graph_begin(nt_memory_pool *pool);
/* Ends this thread's capture. It runs after an error too. */
NT_API void nt_cuda_graph_end(void);
NT_API bool nt_is_capturing(void);
/* Starts the graph's next part, so that the caller can do work of its own between two. */
NT_API void nt_cuda_graph_divide(void);
/* Issues one part, counted from 0, to the current stream. Part 0 starts a new replay. */
NT_API void nt_cuda_graph_replay(nt_cuda_graph *graph, int part);

/* Makes allocations on a GPU fail rather than take more than this from it. */
NT_API void nt_set_memory_limit(nt_device device, size_t bytes);

#endif
