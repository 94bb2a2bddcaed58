/* Loops over the CPU's threads. This is the only door to them. */
#ifndef NT_CPU_PARALLEL_H
#define NT_CPU_PARALLEL_H

#include <stddef.h>
#include <stdint.h>

/* One thread's part of a loop. It is never empty. */
typedef struct {
    int64_t begin, end;
    void *scratch; /* this thread's alone, aligned to 64 bytes, and holding garbage */
} nt_share;

typedef struct {
    int64_t count; /* of items */
    /* The time of one item, roughly. A unit is what adding two tensors takes for one element, or
     * about 16 multiply-adds of a matrix product. */
    int64_t item_cost;
    size_t scratch_bytes;
} nt_work;

typedef void nt_share_function(const void *context, nt_share share);

/* Runs `body` on shares that cover [0, count), and returns when all are done. Cheap work stays on
 * the calling thread, as does a loop inside another. Long work lets the host's other threads run.
 * Where the shares are cut must not change the result: to sum across items, cut the work into
 * pieces by its shape alone, and add their totals in order afterwards. A body must not call
 * nt_fail. The only failure is lack of memory for the scratch; then nothing runs. */
void nt_parallel_for(nt_work work, nt_share_function *body, const void *context);

/* How many shares nt_parallel_for would make of work that costs this much in all. */
int nt_threads_for(double cost);

#endif
