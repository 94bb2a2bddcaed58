#include "cuda/runtime/capture.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/runtime/backlog.h"
#include "cuda/runtime/chain.h"

struct nt_capture {
    nt_object object;
    nt_stream_work *launches; /* each owns its `memory` */
    size_t count, capacity;
    bool is_prepared; /* `executable` was tried for; without one, kernels are launched singly */
    void *executable;
    int device;
};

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

/* It sets no error if the driver refuses. */
static void instantiate(nt_capture *capture, const nt_card *card) {
    nt_chain chain = {0};
    if (nt_cu.cuGraphCreate(&chain.graph, 0)) return;
    bool built = true;
    for (size_t i = 0; built && i < capture->count; i++)
        built = nt_chain_append(&chain, &capture->launches[i], card) != NULL;
    if (built && nt_cu.cuGraphInstantiateWithFlags(&capture->executable, chain.graph, 0))
        capture->executable = NULL;
    nt_cu.cuGraphDestroy(chain.graph);
}

static void prepare(nt_capture *capture, int device) {
    nt_blocking_begin();
    const nt_card *card = nt_card_enter(device);
    bool ready = card != NULL;
    for (size_t i = 0; ready && i < capture->count; i++)
        ready = nt_function_load(capture->launches[i].function);
    capture->device = device;
    capture->is_prepared = ready;
    if (ready && nt_graphs_are_allowed()) instantiate(capture, card);
    nt_blocking_end();
}

void nt_capture_launch(nt_capture *capture, const nt_stream *stream) {
    if (!nt_failed() && !capture->is_prepared) prepare(capture, stream->device.index);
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
