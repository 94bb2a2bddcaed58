/* What the core needs to keep work on several streams in order. */
#ifndef NT_TENSOR_STREAM_H
#define NT_TENSOR_STREAM_H

#include "tensor/tensor.h"

/* The current stream of every GPU, as one thread had them at some time. It never changes. NULL
 * stands for the default streams, so a program that uses no others makes none of these. */
typedef struct nt_stream_set nt_stream_set;

nt_stream_set *nt_current_streams(void); /* borrowed, until the thread's streams change */
void nt_set_streams(nt_stream_set *set); /* it runs after an error too */
nt_stream *nt_stream_in(const nt_stream_set *set, int gpu);
bool nt_same_streams(const nt_stream_set *a, const nt_stream_set *b);

/* Ends a blocking copy into GPU memory, after which any stream may read it. The host waits only if
 * another stream could tell: until there is one, the wait is put off. */
void nt_finish_blocking_copy(nt_storage *target);
/* Does the wait that was put off, since code whose streams we do not know gets the memory. */
void nt_await_blocking_copy(nt_storage *storage);

#endif
