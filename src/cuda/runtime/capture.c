#include "cuda/runtime/capture.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/runtime/backlog.h"

struct nt_capture {
    nt_object object;
    nt_stream_work *launches; /* each owns its `memory` */
    size_t count, capacity;
    bool is_settled; /* `executable` was tried for; without one, kernels are launched singly */
    void *executable;
    int device;
};

/* CUgraphEdgeData, since CUDA 12.3 */
typedef struct {
    unsigned char from_port, to_port, type, reserved[5];
} edge_data;

enum { PROGRAMMATIC_PORT = 1, PROGRAMMATIC_EDGE = 1 };

typedef int add_edges(void *graph, void *const *from, void *const *to, const edge_data *data,
                      size_t count);

static _Thread_local nt_capture *collecting;

static void destroy(void *object) {
    nt_capture *capture = object;
    /* A launch that is under way still runs to its end. */
    if (capture->executable && nt_card_enter_quietly(capture->device))
        nt_cu.cuGraphExecDestroy(capture->executable);
    for (size_t i = 0; i < capture->count; i++) free(capture->launches[i].memory);
    free(capture->launches);
    free(capture);
}

nt_capture *nt_capture_begin(void) {
    collecting = nt_failed() ? NULL : nt_object_new(sizeof *collecting, destroy);
    return collecting;
}

void nt_capture_end(void) { collecting = NULL; }

bool nt_capture_takes(const nt_stream_work *work) {
    nt_capture *capture = collecting;
    if (!capture) return false;
    if (nt_failed() || !nt_grid_fits(work->op, work->function, work->grid) ||
        !nt_reserve(&capture->launches, &capture->capacity, capture->count + 1, sizeof *work))
        return true;
    nt_stream_work *copy = &capture->launches[capture->count];
    *copy = *work;
    copy->memory = nt_allocate(work->bytes, 1);
    if (!copy->memory) return true;
    memcpy(copy->memory, work->memory, work->bytes);
    capture->count++;
    return true;
}

/* Puts a kernel after `*last`, and makes it the last. */
static bool append(void *graph, void **last, nt_stream_work *work) {
    const nt_cuda_grid grid = work->grid;
    const nt_cu_kernel_node kernel = nt_kernel_node_of(work->function, grid, &work->memory);
    add_edges *const link =
        *last && grid.overlaps ? (add_edges *)nt_driver_symbol("cuGraphAddDependencies_v2") : NULL;
    void *const before = *last;
    const size_t plain_edges = before && !link;
    if (nt_cu.cuGraphAddKernelNode(last, graph, plain_edges ? &before : NULL, plain_edges, &kernel))
        return false;
    const edge_data early = {.from_port = PROGRAMMATIC_PORT, .type = PROGRAMMATIC_EDGE};
    return !link || !link(graph, &before, last, &early, 1);
}

/* It sets no error if the driver refuses. */
static void instantiate(nt_capture *capture) {
    void *graph = NULL, *last = NULL;
    if (nt_cu.cuGraphCreate(&graph, 0)) return;
    bool built = true;
    for (size_t i = 0; built && i < capture->count; i++)
        built = append(graph, &last, &capture->launches[i]);
    if (built && nt_cu.cuGraphInstantiateWithFlags(&capture->executable, graph, 0))
        capture->executable = NULL;
    nt_cu.cuGraphDestroy(graph);
}

static void settle(nt_capture *capture, int device) {
    nt_blocking_begin();
    bool ready = nt_card_enter(device) != NULL;
    for (size_t i = 0; ready && i < capture->count; i++)
        ready = nt_function_load(capture->launches[i].function);
    capture->device = device;
    capture->is_settled = ready;
    if (ready && nt_env_integer("NOVATORCH_CUDA_GRAPHS", 1) &&
        !nt_env_integer("CUDA_LAUNCH_BLOCKING", 0))
        instantiate(capture);
    nt_blocking_end();
}

void nt_capture_launch(nt_capture *capture, const nt_stream *stream) {
    if (!nt_failed() && !capture->is_settled) settle(capture, stream->device.index);
    if (!nt_cuda_flush(&(nt_call){.device = stream->device}) || nt_failed()) return;
    if (capture->executable) {
        nt_driver_ok(nt_cu.cuGraphLaunch(capture->executable, stream->handle), "launching a graph");
        return;
    }
    for (size_t i = 0; i < capture->count && !nt_failed(); i++) {
        capture->launches[i].stream = stream;
        nt_work_perform(&capture->launches[i]);
    }
}
