#include "cuda/runtime/replay.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/runtime/chain.h"

/* Launching a graph costs about as much as two kernels. */
#define SHORTEST_GRAPH 4
/* The GPU can start on one part while the host collects the next, and may be idle until the first.
 */
#define LONGEST_FIRST_GRAPH 12
#define LONGEST_GRAPH 128
/* Building a graph costs as much as many launches, so a part must first recur this often. */
#define REPEATS_BEFORE_BUILDING 2
#define REPEATS_AFTER_REFUSAL 1000

typedef struct {
    nt_chain chain;
    int repeats; /* how many times running it had these kernels */
} part;

struct nt_replay {
    part *parts;
    size_t part_count, part_capacity;
    size_t current, collected; /* the part being filled, and how many of its nodes are */
    bool has_failed;
};

nt_replay *nt_replay_new(void) { return nt_allocate(1, sizeof(nt_replay)); }

static void drop_graph(part *series) {
    nt_chain_drop_graph(&series->chain);
    series->repeats = 0;
}

void nt_replay_free(void *memory) {
    nt_replay *replay = memory;
    if (!replay) return;
    for (size_t i = 0; i < replay->part_count; i++) nt_chain_free(&replay->parts[i].chain);
    free(replay->parts);
    free(replay);
}

void nt_replay_rewind(nt_replay *replay) {
    replay->current = replay->collected = 0;
    replay->has_failed = false;
}

static part *current_part(nt_replay *replay) {
    if (replay->current == replay->part_count) {
        if (!nt_reserve(&replay->parts, &replay->part_capacity, replay->part_count + 1,
                        sizeof(part)))
            return NULL;
        replay->parts[replay->part_count++] = (part){0};
    }
    return &replay->parts[replay->current];
}

/* Whether a node for the one can be updated to do the other. */
static bool same_kind(const nt_stream_work *a, const nt_stream_work *b) {
    return a->function == b->function && a->stream == b->stream && a->bytes == b->bytes &&
           a->grid.cluster == b->grid.cluster && a->grid.is_dependent == b->grid.is_dependent;
}

static bool same_arguments(const nt_stream_work *a, const nt_stream_work *b) {
    if (!a->function) return a->memory == b->memory;
    return a->grid.shared_bytes == b->grid.shared_bytes &&
           memcmp(a->grid.blocks, b->grid.blocks, sizeof a->grid.blocks) == 0 &&
           memcmp(a->grid.threads, b->grid.threads, sizeof a->grid.threads) == 0 &&
           memcmp(a->memory, b->memory, a->bytes) == 0;
}

static bool must_divide(const nt_replay *replay, const nt_stream_work *work) {
    return replay->collected == (replay->current ? LONGEST_GRAPH : LONGEST_FIRST_GRAPH) ||
           (replay->collected > 0 &&
            replay->parts[replay->current].chain.nodes[0].work.stream != work->stream);
}

void nt_replay_add(nt_replay *replay, const nt_stream_work *work) {
    if (must_divide(replay, work)) nt_replay_submit(replay);
    part *series = current_part(replay);
    if (!series) return;
    const size_t index = replay->collected;
    const bool recurs =
        index < series->chain.count && same_kind(&series->chain.nodes[index].work, work);
    if (!recurs) drop_graph(series);
    if ((recurs && same_arguments(&series->chain.nodes[index].work, work)) ||
        nt_chain_store(&series->chain, index, work))
        replay->collected++;
}

static bool issue(part *series) {
    const nt_stream *stream = series->chain.nodes[0].work.stream;
    if (series->repeats < REPEATS_BEFORE_BUILDING) {
        series->repeats++;
    } else if (series->chain.count >= SHORTEST_GRAPH) {
        if (nt_chain_launch_graph(&series->chain, stream)) return true;
        series->repeats = -REPEATS_AFTER_REFUSAL;
    }
    return nt_chain_launch_singly(&series->chain, stream);
}

bool nt_replay_submit(nt_replay *replay) {
    if (replay->collected == 0) return !replay->has_failed;
    part *series = &replay->parts[replay->current++];
    if (series->chain.count != replay->collected) drop_graph(series);
    series->chain.count = replay->collected;
    replay->collected = 0;
    nt_saved_error earlier;
    nt_error_set_aside(&earlier);
    replay->has_failed |= !issue(series);
    if (earlier.kind != NT_OK) nt_error_put_back(&earlier);
    return !replay->has_failed;
}
