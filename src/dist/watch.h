/* Connects each rank of a group to its first, to hand out a greeting and to watch over the job.
 *
 * A thread in each rank tells its peers how many collectives it has begun, and which was the last.
 * That shows who is dead, stuck or out of step, which neither NCCL nor MPI would tell. */
#ifndef NT_DIST_WATCH_H
#define NT_DIST_WATCH_H

#include "base/compiler.h"
#include "dist/place.h"

#define NT_GREETING_BYTES 128
#define NT_COLLECTIVE_TEXT_BYTES 96

typedef struct nt_watch nt_watch;

/* Rank 0 passes a listening socket, which stays its own, and the greeting that the others get. */
nt_watch *nt_watch_start(const nt_place *place, int listener, char greeting[NT_GREETING_BYTES]);
/* Call it as a collective begins, with words for it that must be the same on every rank. */
void nt_watch_note(nt_watch *watch, const char *collective);
/* The address by which this machine reaches rank 0's. It is empty if the two are one machine. */
void nt_watch_own_address(const nt_watch *watch, char address[NT_HOST_NAME_BYTES]);
/* Prints the cause, tells it to the ranks of every group, and ends the process. */
NT_PRINTF(2) void nt_end_job(const nt_place *place, const char *format, ...);
/* Says goodbye, and frees it. */
void nt_watch_stop(nt_watch *watch);

#endif
