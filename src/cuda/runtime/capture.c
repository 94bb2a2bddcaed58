#include "cuda/runtime/capture.h"

#include <stdlib.h>

#include "cuda/runtime/chain.h"
#include "dispatch/capture.h"

struct nt_capture {
    nt_object object;
    nt_chain chain;
    bool was_refused; /* as a graph, so its kernels are launched singly */
};

static _Thread_local nt_capture *collecting;

static void destroy(void *object) {
    nt_chain_free(&((nt_capture *)object)->chain);
    free(object);
}

static bool may_capture(void) {
    return !nt_failed() &&
           (!nt_capturing ||
            nt_fail(NT_ERROR_UNSUPPORTED,
                    "decoding makes CUDA graphs of its own; call it outside the capture"));
}

nt_capture *nt_capture_begin(void) {
    collecting = !may_capture() ? NULL : nt_object_new(sizeof *collecting, destroy);
    return collecting;
}

void nt_capture_end(void) { collecting = NULL; }

bool nt_capture_takes(const nt_stream_work *work) {
    if (!collecting) return false;
    nt_chain *chain = &collecting->chain;
    if (!nt_failed() && nt_chain_store(chain, chain->count, work)) chain->count++;
    return true;
}

void nt_capture_launch(nt_capture *capture, const nt_stream *stream) {
    nt_chain *chain = &capture->chain;
    if (!may_capture() || !nt_cuda_flush(&(nt_call){.device = stream->device})) return;
    if (!chain->executable) {
        nt_blocking_begin();
        for (size_t i = 0; i < chain->count && !nt_failed(); i++)
            nt_function_load(chain->nodes[i].work.function);
        nt_blocking_end();
    }
    if (nt_failed()) return;
    capture->was_refused =
        capture->was_refused || !nt_graphs_are_allowed() || !nt_chain_launch_graph(chain, stream);
    if (capture->was_refused) nt_chain_launch_singly(chain, stream);
}
