/* Launches that run one after another, and the CUDA graph of them. Start from {0}. Their functions
 * are loaded by the time that they are launched. */
#ifndef NT_CUDA_RUNTIME_CHAIN_H
#define NT_CUDA_RUNTIME_CHAIN_H

#include "cuda/runtime/function.h"

typedef struct {
    nt_stream_work work; /* a kernel's `memory` is `arguments` */
    void *arguments;
    size_t capacity;
    bool is_stale; /* the graph has older arguments */
    void *handle;
} nt_chain_node;

typedef struct {
    nt_chain_node *nodes;
    size_t count, capacity;
    void *graph, *executable;
    int device;
} nt_chain;

/* False under NOVATORCH_CUDA_GRAPHS=0 or CUDA_LAUNCH_BLOCKING=1. */
bool nt_graphs_are_allowed(void);

/* Copies the work and its arguments to node `index`, which may lie past `count`. While there is a
 * graph, only the arguments and the grid of a node may change. False after an error. */
bool nt_chain_store(nt_chain *chain, size_t index, const nt_stream_work *work);
/* Builds or updates the graph, and launches it. False, with nothing launched and no error of its
 * own, if the driver refuses. */
bool nt_chain_launch_graph(nt_chain *chain, const nt_stream *stream);
/* False after an error. */
bool nt_chain_launch_singly(nt_chain *chain, const nt_stream *stream);
/* A launch that is under way still runs to its end. */
void nt_chain_drop_graph(nt_chain *chain);
void nt_chain_free(nt_chain *chain);

#endif
