/* A CUDA graph whose nodes run one after another. These return false or NULL, and set no error, if
 * the driver refuses. Functions are loaded, and the card is current. */
#ifndef NT_CUDA_RUNTIME_CHAIN_H
#define NT_CUDA_RUNTIME_CHAIN_H

#include "cuda/runtime/function.h"

typedef struct {
    void *graph, *last;
    bool ends_in_kernel;
} nt_chain;

/* False under NOVATORCH_CUDA_GRAPHS=0 or CUDA_LAUNCH_BLOCKING=1. */
bool nt_graphs_are_allowed(void);

/* Returns the new node. `chain` starts with an empty graph. */
void *nt_chain_append(nt_chain *chain, nt_stream_work *work, const nt_card *card);
/* Gives a node of the instantiated graph other arguments, or another grid. */
bool nt_chain_update(void *executable, void *node, nt_stream_work *work, const nt_card *card);

#endif
