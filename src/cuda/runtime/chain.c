#include "cuda/runtime/chain.h"

#include <stdlib.h>
#include <string.h>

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

static bool add_kernel(void *graph, nt_chain_node *node, const nt_chain_node *last) {
    nt_stream_work *work = &node->work;
    add_edges *const link = last && last->work.function && work->grid.is_dependent
                                ? (add_edges *)nt_driver_symbol("cuGraphAddDependencies_v2")
                                : NULL;
    const size_t plain_edges = last && !link;
    const nt_cu_kernel_node kernel = kernel_node(work);
    const nt_cu_launch_attribute cluster = {NT_CU_CLUSTER_DIMENSION,
                                            {(unsigned)work->grid.cluster, 1, 1}};
    const edge_data programmatic = {.from_port = PROGRAMMATIC_PORT, .type = PROGRAMMATIC_EDGE};
    return !nt_cu.cuGraphAddKernelNode(&node->handle, graph, plain_edges ? &last->handle : NULL,
                                       plain_edges, &kernel) &&
           (work->grid.cluster <= 1 ||
            !nt_cu.cuGraphKernelNodeSetAttribute(node->handle, cluster.id, cluster.value)) &&
           (!link || !link(graph, &last->handle, &node->handle, &programmatic, 1));
}

static bool build(nt_chain *chain, const nt_card *card) {
    chain->device = card->facts.index;
    if (nt_cu.cuGraphCreate(&chain->graph, 0)) return false;
    for (nt_chain_node *node = chain->nodes, *last = NULL; node < chain->nodes + chain->count;
         last = node++) {
        const nt_cu_memset_node fill = memset_node(&node->work);
        node->is_stale = false;
        if (node->work.function ? !add_kernel(chain->graph, node, last)
                                : nt_cu.cuGraphAddMemsetNode(&node->handle, chain->graph,
                                                             last ? &last->handle : NULL,
                                                             last != NULL, &fill, card->context))
            return false;
    }
    return !nt_cu.cuGraphInstantiateWithFlags(&chain->executable, chain->graph, 0);
}

static bool update(void *executable, nt_chain_node *node, const nt_card *card) {
    node->is_stale = false;
    if (!node->work.function) {
        const nt_cu_memset_node fill = memset_node(&node->work);
        return !nt_cu.cuGraphExecMemsetNodeSetParams(executable, node->handle, &fill,
                                                     card->context);
    }
    const nt_cu_kernel_node kernel = kernel_node(&node->work);
    return !nt_cu.cuGraphExecKernelNodeSetParams(executable, node->handle, &kernel);
}

bool nt_chain_launch_graph(nt_chain *chain, const nt_stream *stream) {
    const nt_card *card = nt_card_enter(stream->device.index);
    bool ready = card && (chain->executable || build(chain, card));
    for (size_t i = 0; ready && i < chain->count; i++)
        if (chain->nodes[i].is_stale) ready = update(chain->executable, &chain->nodes[i], card);
    if (ready && !nt_cu.cuGraphLaunch(chain->executable, stream->handle)) return true;
    nt_chain_drop_graph(chain);
    return false;
}

bool nt_chain_launch_singly(nt_chain *chain, const nt_stream *stream) {
    for (size_t i = 0; i < chain->count; i++) {
        chain->nodes[i].work.stream = stream;
        if (!nt_work_perform(&chain->nodes[i].work)) return false;
    }
    return true;
}

bool nt_chain_store(nt_chain *chain, size_t index, const nt_stream_work *work) {
    size_t known = chain->capacity;
    if (!nt_reserve(&chain->nodes, &chain->capacity, index + 1, sizeof *chain->nodes)) return false;
    for (; known < chain->capacity; known++) chain->nodes[known] = (nt_chain_node){0};
    nt_chain_node *node = &chain->nodes[index];
    if (work->function && (!nt_grid_fits(work->op, work->function, work->grid) ||
                           !nt_reserve(&node->arguments, &node->capacity, work->bytes, 1)))
        return false;
    node->work = *work;
    if (work->function) node->work.memory = memcpy(node->arguments, work->memory, work->bytes);
    node->is_stale = true;
    return true;
}

void nt_chain_drop_graph(nt_chain *chain) {
    if (chain->graph && nt_card_enter_quietly(chain->device)) {
        if (chain->executable) nt_cu.cuGraphExecDestroy(chain->executable);
        nt_cu.cuGraphDestroy(chain->graph);
    }
    chain->graph = chain->executable = NULL;
}

void nt_chain_free(nt_chain *chain) {
    nt_chain_drop_graph(chain);
    for (size_t i = 0; i < chain->capacity; i++) free(chain->nodes[i].arguments);
    free(chain->nodes);
}
