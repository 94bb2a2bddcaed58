#include "cuda/launch/matmul_contest.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/files.h"
#include "base/map.h"
#include "cuda/runtime/cache.h"
#include "cuda/runtime/device.h"

#define ROUNDS 3
#define ROUND_CLOCKS 1e6 /* about half a millisecond */
#define MAX_REPEATS 32
/* A rival must save this much, so that noise does not decide, nor load a library for nothing. */
#define MARGIN 0.97
#define MAX_NAME_BYTES 64

/* Rounds up to three significant bits. */
static int64_t size_class(int64_t size) {
    int64_t unit = 1;
    while (size > 8 * unit) unit *= 2;
    return nt_round_up(size, unit);
}

nt_product_shape nt_class_of(nt_product_shape shape) {
    shape.batch = size_class(shape.batch);
    shape.m = size_class(shape.m);
    shape.n = size_class(shape.n);
    shape.k = size_class(shape.k);
    return shape;
}

/* ---- The record: one file for each card, class and set of rivals, which holds a name ---- */

static bool record_path(const nt_product *product, const nt_rivals *rivals,
                        char path[NT_PATH_BYTES]) {
    const char *card = nt_card_at(product->device->index)->properties.name,
               *folder = nt_cache_folder();
    const nt_product_shape class = nt_class_of(product->shape);
    uint64_t hash = nt_hash(NT_VERSION, sizeof NT_VERSION, (uint64_t)product->device->sm);
    hash = nt_hash(&class, sizeof class, nt_hash(card, strlen(card), hash));
    for (int i = 0; i < rivals->count; i++) {
        const char *name = rivals->plans[i].candidate->name;
        hash = nt_hash(name, strlen(name), hash);
    }
    return folder &&
           snprintf(path, NT_PATH_BYTES, "%s/matmul/%016" PRIx64, folder, hash) < NT_PATH_BYTES;
}

/* Trouble with the disk only costs another contest, so these two drop its errors. */
static const nt_matmul_candidate *recall(const nt_product *product, const nt_rivals *rivals) {
    char path[NT_PATH_BYTES];
    size_t bytes = 0;
    if (nt_failed() || !record_path(product, rivals, path)) return NULL;
    char *name = nt_read_file(path, MAX_NAME_BYTES, &bytes);
    nt_error_clear();
    const nt_matmul_candidate *winner = NULL;
    for (int i = 0; name && i < rivals->count; i++)
        if (strcmp(name, rivals->plans[i].candidate->name) == 0)
            winner = rivals->plans[i].candidate;
    free(name);
    return winner;
}

static void record(const nt_product *product, const nt_rivals *rivals, const char *winner) {
    char path[NT_PATH_BYTES];
    if (nt_failed() || !record_path(product, rivals, path)) return;
    char *last_slash = strrchr(path, '/');
    *last_slash = '\0';
    nt_make_folders(path);
    *last_slash = '/';
    nt_writer *writer = nt_writer_open(path);
    if (writer) nt_writer_put(writer, winner, strlen(winner));
    nt_writer_close(writer, false);
    nt_error_clear();
}

/* ---- Timing ---- */

/* The first run is not timed: it compiles, and keeps the GPU busy while the others are launched. */
static double time_plan(const nt_product *product, const nt_matmul_plan *plan, int repeats,
                        void *start, void *end) {
    const int index = product->device->index;
    if (!plan->candidate->run(product, plan)) return INFINITY;
    nt_gpu->event_record(start, product->call->stream);
    for (int i = 0; i < repeats; i++) plan->candidate->run(product, plan);
    nt_gpu->event_record(end, product->call->stream);
    nt_gpu->event_synchronize(index, end);
    return nt_gpu->event_elapsed_ms(index, start, end);
}

/* Rivals take turns, since the GPU's clock drifts with its load. */
static const nt_matmul_candidate *fastest(const nt_product *product, const nt_rivals *rivals) {
    const int index = product->device->index;
    const int repeats = (int)fmin(ceil(ROUND_CLOCKS / rivals->plans[0].clocks), MAX_REPEATS);
    void *start = nt_gpu->event_create(index, true), *end = nt_gpu->event_create(index, true);
    double best[NT_MAX_RIVALS] = {0};
    for (int turn = 0; turn < ROUNDS * rivals->count && !nt_failed(); turn++) {
        const int i = turn % rivals->count;
        const double time = time_plan(product, &rivals->plans[i], repeats, start, end);
        best[i] = turn == i ? time : fmin(best[i], time);
    }
    if (start) nt_gpu->event_destroy(index, start);
    if (end) nt_gpu->event_destroy(index, end);
    int winner = 0;
    best[0] *= MARGIN;
    for (int i = 1; i < rivals->count; i++)
        if (best[i] < best[winner]) winner = i;
    return rivals->plans[winner].candidate;
}

static nt_rivals without_absent_libraries(const nt_rivals *rivals) {
    nt_rivals present = {0};
    for (int i = 0; i < rivals->count; i++) {
        const nt_matmul_candidate *candidate = rivals->plans[i].candidate;
        if (!candidate->load || candidate->load())
            present.plans[present.count++] = rivals->plans[i];
    }
    return present;
}

const nt_matmul_candidate *nt_matmul_winner(const nt_product *product, const nt_rivals *rivals) {
    /* A record of all the rivals spares loading a library that lost. */
    const nt_matmul_candidate *winner = recall(product, rivals);
    if (winner) return winner;
    const nt_rivals present = without_absent_libraries(rivals);
    if (present.count <= 1) return present.plans[0].candidate;
    winner = recall(product, &present);
    if (winner) return winner;
    winner = fastest(product, &present);
    record(product, &present, winner->name);
    return winner;
}
