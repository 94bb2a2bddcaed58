/* Bindings for CUDA graphs that a program captures. novatorch.cuda.graphs builds on them. */
#include "bindings.h"

BINDING(INTERNAL, "_memory_pool_new() -> object", "A private pool's handle.",
        from_handle(nt_memory_pool_new(), "Pool"))
BINDING(INTERNAL, "_graph_begin(Pool pool) -> object", "Starts a capture, and returns its graph.",
        from_handle(nt_cuda_graph_begin(HANDLE(0)), "Graph"))
ACTION(INTERNAL, "_graph_end()", "Ends this thread's capture.", nt_cuda_graph_end())
ACTION(INTERNAL, "_graph_divide()", "Starts the graph's next part.", nt_cuda_graph_divide())
ACTION(INTERNAL, "_graph_replay(Graph graph, int part)", "Issues one part.",
       nt_cuda_graph_replay(HANDLE(0), (int)INT(1)))
BINDING(INTERNAL, "_is_capturing() -> bool", "Whether this thread captures a graph.",
        nt_is_capturing())
ACTION(INTERNAL, "_set_memory_limit(device device, int bytes)", "Limits what is reserved there.",
       nt_set_memory_limit(DEVICE(0), (size_t)INT(1)))
