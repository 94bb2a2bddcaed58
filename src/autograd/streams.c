#include "autograd/streams.h"

#include <stdlib.h>

nt_pass_streams nt_pass_streams_begin(void) {
    return (nt_pass_streams){.callers = nt_retain(nt_current_streams())};
}

static nt_stream *stream_of(const nt_tensor *x, const nt_stream_set *set) {
    const bool on_gpu = x && x->storage->device.type == NT_DEVICE_CUDA;
    return on_gpu ? nt_stream_in(set, x->storage->device.index) : NULL;
}

/* A tensor with no block yet is the result of ops that were recorded on the current stream. */
void nt_keep_for_streams(const nt_tensor *x, const nt_stream_set *set) {
    nt_stream *stream = stream_of(x, set);
    if (stream && x->storage->block) nt_block_used_on(x->storage->block, stream);
    if (stream && x->storage->sparse) nt_record_stream((nt_tensor *)x, stream);
}

static void fork_from(nt_pass_streams *streams, nt_stream *callers, nt_stream *other) {
    if (other == callers) return;
    for (size_t i = 0; i < streams->other_count; i++)
        if (streams->others[i] == other) return;
    if (!nt_reserve(&streams->others, &streams->other_capacity, streams->other_count + 1,
                    sizeof(nt_stream *)))
        return;
    streams->others[streams->other_count++] = nt_retain(other);
    nt_stream_wait_stream(other, callers);
}

void nt_pass_streams_switch(nt_pass_streams *streams, nt_stream_set *set) {
    if (nt_same_streams(nt_current_streams(), set)) return;
    nt_finish_recorded("the backward pass changed its stream");
    for (int gpu = 0; gpu < NT_MAX_GPUS; gpu++)
        fork_from(streams, nt_stream_in(streams->callers, gpu), nt_stream_in(set, gpu));
    nt_set_streams(set);
}

void nt_pass_streams_hand_over(nt_pass_streams *streams, const nt_stream_set *from,
                               nt_stream_set *to, const nt_tensor *gradient) {
    nt_pass_streams_switch(streams, to);
    if (nt_same_streams(from, to)) return;
    nt_stream_wait_stream(stream_of(gradient, to), stream_of(gradient, from));
    nt_keep_for_streams(gradient, to);
}

void nt_pass_streams_end(nt_pass_streams *streams) {
    for (size_t i = 0; i < streams->other_count; i++) {
        nt_stream *other = streams->others[i];
        nt_saved_error earlier;
        nt_error_set_aside(&earlier);
        nt_stream_wait_stream(nt_stream_in(streams->callers, other->device.index), other);
        if (earlier.kind) nt_error_put_back(&earlier);
        nt_release(other);
    }
    if (streams->other_count) nt_set_streams(streams->callers);
    nt_release(streams->callers);
    free(streams->others);
}
