/* Launches that wait for their kernels to be compiled.
 *
 * A first training step meets dozens of new kernels, one after another. So that they compile side
 * by side, a launch whose kernel is not ready is put here, with all launches after it, and the
 * program goes on. Whatever else must follow them on a stream, or looks at their results, first
 * drains the backlog. A launch that then fails stays in it, so every later drain fails too, and no
 * result that it should have made is ever read. */
#ifndef NT_CUDA_RUNTIME_BACKLOG_H
#define NT_CUDA_RUNTIME_BACKLOG_H

#include "cuda/runtime/function.h"

/* Issues the work to its stream, now if it can. It copies the arguments. */
void nt_backlog_issue(const nt_stream_work *work);

/* Waits for the compiler and issues everything. It does not pause the host language, since callers
 * may hold the allocator's lock. It may change the thread's current GPU. False after an error. */
bool nt_backlog_drain(void);
/* Does the waiting of a drain beforehand, so that other threads run and Ctrl-C can end it. */
void nt_backlog_await(void);

/* Whether launches may be put off. Not once other code can reach our memory or streams. */
bool nt_backlog_is_open(void);
void nt_backlog_close(void);

/* The device interface's batch_begin and batch_end. One batch is open at a time in the process, and
 * draining the backlog also issues what that has collected so far. */
bool nt_batch_begin(void **memory);
bool nt_batch_end(void);

#endif
