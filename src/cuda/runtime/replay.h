/* Issues a recurring series of launches as CUDA graphs, for a fraction of the host's time.
 *
 * The launchers run every time, and what they launch is compared with the time before. So nothing
 * is assumed of addresses, scalars or random offsets: a node whose arguments differ is updated, and
 * a series with other kernels is launched plainly until it repeats. Anything that needs the
 * stream in between, such as a library's call, divides the series into parts with a graph each.
 * backlog.c calls these under its lock. */
#ifndef NT_CUDA_RUNTIME_REPLAY_H
#define NT_CUDA_RUNTIME_REPLAY_H

#include "cuda/runtime/function.h"

typedef struct nt_replay nt_replay;

nt_replay *nt_replay_new(void);
void nt_replay_free(void *memory); /* takes an nt_replay, or NULL */

/* Starts the series again. */
void nt_replay_rewind(nt_replay *replay);
/* Collects work whose function is loaded. It copies the arguments. */
void nt_replay_add(nt_replay *replay, const nt_stream_work *work);
/* Issues what was collected, even after an error. False if anything since the rewind failed. */
bool nt_replay_submit(nt_replay *replay);

#endif
