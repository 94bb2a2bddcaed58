/* Notices a GPU that hangs. Its host has begun the same collectives as the others, so the watch
 * over the ranks sees nothing wrong. This has a thread of its own, since it calls the driver, which
 * may keep it waiting. */
#ifndef NT_DIST_GPU_WATCH_H
#define NT_DIST_GPU_WATCH_H

#include "dist/watch.h"

typedef struct nt_gpu_watch nt_gpu_watch;

nt_gpu_watch *nt_gpu_watch_start(const nt_place *place);
/* `reached` happens when this rank's GPU is ready for the collective, and `finished` after it. */
void nt_gpu_watch_add(nt_gpu_watch *watch, const char *collective, nt_event *reached,
                      nt_event *finished);
/* Frees it. It may be NULL. */
void nt_gpu_watch_stop(nt_gpu_watch *watch);

#endif
