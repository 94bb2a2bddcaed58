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
    nt_stream_work work; /* a kernel's `memory` is `arguments` */
    void *arguments;
    size_t capacity;
    bool is_stale; /* the graph has older arguments */
    void *handle;
} node;

typedef struct {
    node *nodes;
    size_t count, capacity;
    int repeats; /* how many times running it had these kernels */
    void *graph, *executable;
    int device;
} part;

struct nt_replay {
    part *parts;
    size_t part_count, part_capacity;
    size_t current, collected; /* the part being filled, and how many of its nodes are */
    bool has_failed;
};

nt_replay *nt_replay_new(void) { return nt_allocate(1, sizeof(nt_replay)); }

static void drop_graph(part *series) {
    if (series->graph && nt_card_enter_quietly(series->device)) {
        if (series->executable) nt_cu.cuGraphExecDestroy(series->executable);
        nt_cu.cuGraphDestroy(series->graph);
    }
    series->graph = series->executable = NULL;
    series->repeats = 0;
}

void nt_replay_free(void *memory) {
    nt_replay *replay = memory;
    if (!replay) return;
    for (part *series = replay->parts; series && series < replay->parts + replay->part_count;
         series++) {
        drop_graph(series);
        for (size_t i = 0; i < series->capacity; i++) free(series->nodes[i].arguments);
        free(series->nodes);
    }
    free(replay->parts);
    free(replay);
}

void nt_replay_rewind(nt_replay *replay) {
    replay->current = replay->collected = 0;
    replay->has_failed = false;
}

/* ---- Collecting ---- */

static node *next_node(nt_replay *replay) {
    if (replay->current == replay->part_count) {
        if (!nt_reserve(&replay->parts, &replay->part_capacity, replay->part_count + 1,
                        sizeof(part)))
            return NULL;
        replay->parts[replay->part_count++] = (part){0};
    }
    part *series = &replay->parts[replay->current];
    size_t known = series->capacity;
    if (!nt_reserve(&series->nodes, &series->capacity, replay->collected + 1, sizeof(node)))
        return NULL;
    for (; known < series->capacity; known++) series->nodes[known] = (node){0};
    return &series->nodes[replay->collected];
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

static bool store(node *slot, const nt_stream_work *work) {
    if (work->function && (!nt_grid_fits(work->op, work->function, work->grid) ||
                           !nt_reserve(&slot->arguments, &slot->capacity, work->bytes, 1)))
        return false;
    slot->work = *work;
    if (work->function) slot->work.memory = memcpy(slot->arguments, work->memory, work->bytes);
    slot->is_stale = true;
    return true;
}

static bool must_divide(const nt_replay *replay, const nt_stream_work *work) {
    return replay->collected == (replay->current ? LONGEST_GRAPH : LONGEST_FIRST_GRAPH) ||
           (replay->collected > 0 &&
            replay->parts[replay->current].nodes[0].work.stream != work->stream);
}

void nt_replay_add(nt_replay *replay, const nt_stream_work *work) {
    if (must_divide(replay, work)) nt_replay_submit(replay);
    node *slot = next_node(replay);
    if (!slot) return;
    part *series = &replay->parts[replay->current];
    const bool recurs = replay->collected < series->count && same_kind(&slot->work, work);
    if (!recurs) drop_graph(series);
    if ((recurs && same_arguments(&slot->work, work)) || store(slot, work)) replay->collected++;
}

/* ---- Graphs. These return false, and set no error, if the driver refuses. ---- */

static bool update_node(const part *series, node *slot, const nt_card *card) {
    slot->is_stale = false;
    return nt_chain_update(series->executable, slot->handle, &slot->work, card);
}

static bool build(part *series, const nt_card *card) {
    series->device = card->facts.index;
    if (nt_cu.cuGraphCreate(&series->graph, 0)) return false;
    nt_chain chain = {.graph = series->graph};
    for (node *slot = series->nodes; slot < series->nodes + series->count; slot++) {
        slot->is_stale = false;
        slot->handle = nt_chain_append(&chain, &slot->work, card);
        if (!slot->handle) return false;
    }
    return !nt_cu.cuGraphInstantiateWithFlags(&series->executable, series->graph, 0);
}

static bool launch_as_graph(part *series) {
    const nt_stream *stream = series->nodes[0].work.stream;
    const nt_card *card = nt_card_enter(stream->device.index);
    bool ready = card && (series->executable || build(series, card));
    for (size_t i = 0; ready && i < series->count; i++)
        if (series->nodes[i].is_stale) ready = update_node(series, &series->nodes[i], card);
    if (ready && !nt_cu.cuGraphLaunch(series->executable, stream->handle)) return true;
    drop_graph(series);
    series->repeats = -REPEATS_AFTER_REFUSAL;
    return false;
}

static bool issue(part *series) {
    if (series->repeats < REPEATS_BEFORE_BUILDING) series->repeats++;
    else if (series->count >= SHORTEST_GRAPH && launch_as_graph(series)) return true;
    for (size_t i = 0; i < series->count; i++)
        if (!nt_work_perform(&series->nodes[i].work)) return false;
    return true;
}

bool nt_replay_submit(nt_replay *replay) {
    if (replay->collected == 0) return !replay->has_failed;
    part *series = &replay->parts[replay->current++];
    if (series->count != replay->collected) drop_graph(series);
    series->count = replay->collected;
    replay->collected = 0;
    nt_saved_error earlier;
    nt_error_set_aside(&earlier);
    replay->has_failed |= !issue(series);
    if (earlier.kind != NT_OK) nt_error_put_back(&earlier);
    return !replay->has_failed;
}
