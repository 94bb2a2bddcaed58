/* Graphs that are chains of kernels and fills. An executable graph is a copy of its graph. */
#include "standin.h"

#define MAX_NODES 256
#define MAX_ARGUMENT_BYTES 4096

typedef struct {
    nt_cu_kernel_node kernel; /* with no function, the node is the fill */
    nt_cu_memset_node fill;
    char argument[MAX_ARGUMENT_BYTES];
} node;

/* The handle of a node is its position, counted from 1. */
typedef struct {
    size_t count;
    node *nodes;
} graph;

EXPORTED int cuFuncGetParamInfo(void *function, size_t index, size_t *offset, size_t *bytes);

static node *node_at(void *chain, void *handle) {
    return &((graph *)chain)->nodes[(uintptr_t)handle - 1];
}

int cuGraphCreate(void **handle, unsigned flags) {
    ENTER();
    *handle = calloc(1, sizeof(graph));
    return flags ? NT_CU_INVALID_VALUE : NT_CU_SUCCESS;
}

int cuGraphDestroy(void *handle) {
    free(((graph *)handle)->nodes);
    free(handle);
    return NT_CU_SUCCESS;
}

int cuGraphExecDestroy(void *executable) { return cuGraphDestroy(executable); }

static int append(void **handle, graph *chain, void *const *after, size_t count) {
    if (chain->count == MAX_NODES || count != (chain->count > 0) ||
        (count && (uintptr_t)after[0] != chain->count))
        return refuse(NT_CU_INVALID_VALUE, "only short chains are served as graphs");
    node *nodes = realloc(chain->nodes, (chain->count + 1) * sizeof(node));
    if (!nodes) return NT_CU_OUT_OF_MEMORY;
    chain->nodes = nodes;
    *handle = (void *)++chain->count;
    return NT_CU_SUCCESS;
}

int cuGraphExecKernelNodeSetParams(void *executable, void *handle,
                                   const nt_cu_kernel_node *kernel) {
    ENTER();
    size_t offset = 0, bytes = 0;
    cuFuncGetParamInfo(kernel->function, 0, &offset, &bytes);
    node_at(executable, handle)->kernel = *kernel;
    memcpy(node_at(executable, handle)->argument, kernel->arguments[0], bytes);
    return NT_CU_SUCCESS;
}

int cuGraphExecMemsetNodeSetParams(void *executable, void *handle, const nt_cu_memset_node *fill,
                                   void *context) {
    ENTER();
    *node_at(executable, handle) = (node){.fill = *fill};
    return context && fill->element_bytes == 1 && fill->height == 1 ? NT_CU_SUCCESS
                                                                    : NT_CU_INVALID_VALUE;
}

int cuGraphAddKernelNode(void **handle, void *chain, void *const *after, size_t count,
                         const nt_cu_kernel_node *kernel) {
    const int result = append(handle, chain, after, count);
    return result ? result : cuGraphExecKernelNodeSetParams(chain, *handle, kernel);
}

int cuGraphAddMemsetNode(void **handle, void *chain, void *const *after, size_t count,
                         const nt_cu_memset_node *fill, void *context) {
    const int result = append(handle, chain, after, count);
    return result ? result : cuGraphExecMemsetNodeSetParams(chain, *handle, fill, context);
}

int cuGraphKernelNodeSetAttribute(void *handle, int id, const unsigned *value) {
    return handle && id == NT_CU_CLUSTER_DIMENSION && value[0] ? NT_CU_SUCCESS
                                                               : NT_CU_INVALID_VALUE;
}

int cuGraphInstantiateWithFlags(void **executable, void *handle, unsigned long long flags) {
    ENTER();
    const graph *chain = handle;
    graph *copy = malloc(sizeof *copy);
    *copy = (graph){chain->count, malloc(chain->count * sizeof(node))};
    memcpy(copy->nodes, chain->nodes, chain->count * sizeof(node));
    *executable = copy;
    return flags ? NT_CU_INVALID_VALUE : NT_CU_SUCCESS;
}

static int launch_node(node *item, void *stream) {
    const nt_cu_kernel_node *kernel = &item->kernel;
    if (!kernel->function)
        return cuMemsetD8Async(item->fill.memory, (unsigned char)item->fill.value, item->fill.width,
                               stream);
    nt_cu_launch shape = {.shared_bytes = kernel->shared_bytes, .stream = stream};
    memcpy(shape.blocks, kernel->blocks, sizeof shape.blocks);
    memcpy(shape.threads, kernel->threads, sizeof shape.threads);
    return cuLaunchKernelEx(&shape, kernel->function, (void *[]){item->argument}, NULL);
}

int cuGraphLaunch(void *executable, void *stream) {
    const graph *chain = executable;
    int result = injected_failure(__func__);
    for (size_t i = 0; i < chain->count && !result; i++)
        result = launch_node(&chain->nodes[i], stream);
    return result;
}
