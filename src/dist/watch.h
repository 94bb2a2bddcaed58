/* Connects each rank to rank 0, first to hand out a greeting and then to watch over the job.
 *
 * A thread in each rank tells its peers how many collectives it has begun, and which was the last.
 * That shows who is dead, stuck or out of step, which neither NCCL nor MPI would tell. */
#ifndef NT_DIST_WATCH_H
#define NT_DIST_WATCH_H

#include "dist/place.h"

#define NT_GREETING_BYTES 128

typedef struct nt_watch nt_watch;

/* Rank 0 passes a listening socket, which stays its own, and the greeting that the others get. */
nt_watch *nt_watch_start(const nt_place *place, int listener, char greeting[NT_GREETING_BYTES]);
/* Call it as a collective begins, with words for it that must be the same on every rank. */
void nt_watch_note(nt_watch *watch, const char *collective);
/* Says goodbye, and frees it. */
void nt_watch_stop(nt_watch *watch);

#endif
