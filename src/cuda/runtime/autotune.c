#include "cuda/runtime/autotune.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
#define NOBODY (-1)

/* Some of a contest's rivals, one bit each. */
typedef unsigned rival_set;

/* ---- The record: one file for each card, key and set of rivals, which holds a name ---- */

static uint64_t hash_text(const char *text, uint64_t seed) {
    return nt_hash(text, strlen(text), seed);
}

static bool record_path(const nt_contest *contest, rival_set among, char path[NT_PATH_BYTES]) {
    const char *folder = nt_cache_folder();
    const nt_card *card = folder && !nt_failed() ? nt_card_at(contest->call->device.index) : NULL;
    if (!card) return false;
    uint64_t hash = nt_hash(contest->key, contest->key_bytes, (uint64_t)card->facts.sm);
    hash = hash_text(card->properties.name, hash_text(NT_VERSION, hash));
    for (int i = 0; i < contest->count; i++)
        if (among >> i & 1) hash = hash_text(contest->rivals[i].name, hash);
    return snprintf(path, NT_PATH_BYTES, "%s/" NT_CACHE_CHOICES "/%016" PRIx64, folder, hash) <
           NT_PATH_BYTES;
}

/* Trouble with the disk only costs another contest, so these two drop its errors. */
static int recall(const nt_contest *contest, rival_set among) {
    char path[NT_PATH_BYTES];
    size_t bytes = 0;
    if (!record_path(contest, among, path)) return NOBODY;
    char *name = nt_read_file(path, MAX_NAME_BYTES, &bytes);
    nt_error_clear();
    int winner = NOBODY;
    for (int i = 0; name && i < contest->count; i++)
        if (strcmp(name, contest->rivals[i].name) == 0) winner = i;
    free(name);
    return winner;
}

static void record(const nt_contest *contest, rival_set among, const char *winner) {
    char path[NT_PATH_BYTES];
    if (!record_path(contest, among, path)) return;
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

/* The first run is not timed: it keeps the GPU busy while the others are launched. */
static double time_rival(const nt_contest *contest, int rival, void *start, void *end) {
    const nt_call *call = contest->call;
    const int repeats = (int)fmin(ceil(ROUND_CLOCKS / contest->clocks), MAX_REPEATS);
    if (!contest->run(contest->context, rival)) return (double)INFINITY;
    nt_gpu->event_record(start, call->stream);
    for (int i = 0; i < repeats; i++) contest->run(contest->context, rival);
    nt_gpu->event_record(end, call->stream);
    nt_gpu->event_synchronize(call->device.index, end);
    return nt_gpu->event_elapsed_ms(call->device.index, start, end);
}

/* Rivals take turns, since the GPU's clock drifts with its load. */
static int fastest(const nt_contest *contest, rival_set among) {
    const int device = contest->call->device.index;
    void *start = nt_gpu->event_create(device, true), *end = nt_gpu->event_create(device, true);
    /* Meeting all the kernels before any wait lets them compile side by side. */
    for (int rival = 0; rival < contest->count; rival++)
        if (among >> rival & 1) contest->run(contest->context, rival);
    int winner = 0;
    double best = (double)INFINITY;
    for (int turn = 0; turn < ROUNDS * contest->count && !nt_failed(); turn++) {
        const int rival = turn % contest->count;
        if (!(among >> rival & 1)) continue;
        const double time = time_rival(contest, rival, start, end) * (rival == 0 ? MARGIN : 1);
        if (time < best) winner = rival;
        best = fmin(best, time);
    }
    if (start) nt_gpu->event_destroy(device, start);
    if (end) nt_gpu->event_destroy(device, end);
    return winner;
}

int nt_contest_winner(const nt_contest *contest) {
    /* A record of all the rivals spares loading a library that lost. */
    int winner = recall(contest, ~0U);
    if (winner != NOBODY) return winner;
    rival_set present = 1;
    for (int i = 1; i < contest->count; i++)
        if (!contest->rivals[i].load || contest->rivals[i].load()) present |= 1U << i;
    winner = present == 1 ? 0 : recall(contest, present);
    if (winner != NOBODY) return winner;
    /* With no compiler, only rivals that were exported could run, and the first always is. */
    if (nt_nvrtc_problem()) return 0;
    winner = fastest(contest, present);
    record(contest, present, contest->rivals[winner].name);
    return winner;
}
