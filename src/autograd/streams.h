/* The streams of a backward pass. Each node runs on the streams that were current when it was made.
 * To its caller the pass looks like work on the caller's streams: the others wait for those when
 * the pass first uses them, and are waited for at its end. On one stream all this does nothing. */
#ifndef NT_AUTOGRAD_STREAMS_H
#define NT_AUTOGRAD_STREAMS_H

#include "tensor/stream.h"

typedef struct {
    nt_stream_set *callers;
    nt_stream **others; /* those that the pass has used so far */
    size_t other_count, other_capacity;
} nt_pass_streams;

nt_pass_streams nt_pass_streams_begin(void);
void nt_pass_streams_switch(nt_pass_streams *streams, nt_stream_set *set);
/* Switches to `to`, which may then use the gradient that `from` made. That may be NULL. */
void nt_pass_streams_hand_over(nt_pass_streams *streams, const nt_stream_set *from,
                               nt_stream_set *to, const nt_tensor *gradient);
/* Keeps the memory of x, which may be NULL, from being reused while `set` still works on it. */
void nt_keep_for_streams(const nt_tensor *x, const nt_stream_set *set);
void nt_pass_streams_end(nt_pass_streams *streams); /* it runs after an error too */

#endif
