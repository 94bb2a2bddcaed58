#include "profile/estimates.h"

#include <string.h>

#include "base/map.h"

/* A short profile is exact. */
#define FIRST_CALLS 10000
/* Later calls are timed in bursts, since neighbours share their events. The period is a prime, so
 * that the bursts move through a training step. */
#define PERIOD 1021
#define BURST 256
/* A mean is used once it has this many calls, and follows about the last so many. */
#define LEAST_CALLS 8
#define MOST_CALLS 1024
#define SLOTS 4096

typedef struct {
    const void *row;
    double bytes, flops;
} likeness;

typedef struct {
    likeness of;
    double mean_seconds;
    int calls;
} history;

static history histories[SLOTS]; /* two that fall in one slot evict each other, and get timed */
static int64_t calls;

static history *history_of(const void *row, nt_cost cost) {
    const likeness key = {row, cost.bytes, cost.flops};
    history *slot = &histories[nt_hash(&key, sizeof key, 0) % SLOTS];
    if (slot->of.row != row || slot->of.bytes != key.bytes || slot->of.flops != key.flops)
        *slot = (history){.of = key};
    return slot;
}

double nt_estimate_seconds(const void *row, nt_cost cost) {
    if (++calls <= FIRST_CALLS || calls % PERIOD < BURST) return 0;
    const history *known = history_of(row, cost);
    return known->calls >= LEAST_CALLS ? known->mean_seconds : 0;
}

void nt_estimates_learn(const void *row, nt_cost cost, double seconds) {
    history *known = history_of(row, cost);
    known->calls += known->calls < MOST_CALLS;
    known->mean_seconds += (seconds - known->mean_seconds) / known->calls;
}

void nt_estimates_reset(void) {
    memset(histories, 0, sizeof histories);
    calls = 0;
}
