#include "cuda/runtime/chain.h"

/* CUgraphEdgeData, since CUDA 12.3 */
typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} edge_data;

enum { PROGRAMMATIC_PORT = 1, PROGRAMMATIC_EDGE = 1 };

typedef int add_edges(void *graph, void *const *from, void *const *to, const edge_data *data,
                      size_t count);

static bool allowed;

static void read_switches(void) {
    allowed =
        nt_env_integer("NOVATORCH_CUDA_GRAPHS", 1) && !nt_env_integer("CUDA_LAUNCH_BLOCKING", 0);
}

bool nt_graphs_are_allowed(void) {
    static nt_once once;
    nt_run_once(&once, read_switches);
    return allowed;
}

static nt_cu_kernel_node kernel_node(nt_stream_work *work) {
    const nt_cuda_grid grid = nt_grid_without_zeros(work->grid);
    nt_cu_kernel_node node = {work->function->handle, .shared_bytes = (unsigned)grid.shared_bytes,
                              .arguments = &work->memory};
    for (int axis = 0; axis < 3; axis++) {
        node.blocks[axis] = (unsigned)grid.blocks[axis];
        node.threads[axis] = (unsigned)grid.threads[axis];
    }
    return node;
}

static nt_cu_memset_node memset_node(const nt_stream_work *work) {
    return (nt_cu_memset_node){work->memory, .element_bytes = 1, .width = work->bytes, .height = 1};
}

static bool add_kernel(const nt_chain *chain, nt_stream_work *work, void **node) {
    add_edges *const link = chain->ends_in_kernel && work->grid.is_dependent
                                ? (add_edges *)nt_driver_symbol("cuGraphAddDependencies_v2")
                                : NULL;
    const size_t plain_edges = chain->last && !link;
    const nt_cu_kernel_node kernel = kernel_node(work);
    const nt_cu_launch_attribute cluster = {NT_CU_CLUSTER_DIMENSION,
                                            {(unsigned)work->grid.cluster, 1, 1}};
    const edge_data programmatic = {.from_port = PROGRAMMATIC_PORT, .type = PROGRAMMATIC_EDGE};
    return !nt_cu.cuGraphAddKernelNode(node, chain->graph, plain_edges ? &chain->last : NULL,
                                       plain_edges, &kernel) &&
           (work->grid.cluster <= 1 ||
            !nt_cu.cuGraphKernelNodeSetAttribute(*node, cluster.id, cluster.value)) &&
           (!link || !link(chain->graph, &chain->last, node, &programmatic, 1));
}

static bool add_memset(const nt_chain *chain, const nt_stream_work *work, const nt_card *card,
                       void **node) {
    const nt_cu_memset_node fill = memset_node(work);
    return !nt_cu.cuGraphAddMemsetNode(node, chain->graph, chain->last ? &chain->last : NULL,
                                       chain->last != NULL, &fill, card->context);
}

void *nt_chain_append(nt_chain *chain, nt_stream_work *work, const nt_card *card) {
    void *node = NULL;
    if (work->function ? !add_kernel(chain, work, &node) : !add_memset(chain, work, card, &node))
        return NULL;
    chain->ends_in_kernel = work->function != NULL;
    return chain->last = node;
}

bool nt_chain_update(void *executable, void *node, nt_stream_work *work, const nt_card *card) {
    if (!work->function) {
        const nt_cu_memset_node fill = memset_node(work);
        return !nt_cu.cuGraphExecMemsetNodeSetParams(executable, node, &fill, card->context);
    }
    const nt_cu_kernel_node kernel = kernel_node(work);
    return !nt_cu.cuGraphExecKernelNodeSetParams(executable, node, &kernel);
}
