#include "cuda/runtime/autotune.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/map.h"
#include "base/system.h"
#include "cuda/runtime/cache.h"
#include "cuda/runtime/device.h"

#define ROUNDS 3
#define ROUND_CLOCKS 1e6 /* about half a millisecond */
#define MAX_REPEATS 32
/* Another kernel must save this much, so that noise does not decide, nor load a library in vain. */
#define MARGIN 0.97
#define MAX_NAME_BYTES 64
#define MAX_CLASSES 16384 /* then the table starts afresh */
#define NOBODY (-1)

/* Some of a call's candidates, one bit each. */
typedef unsigned candidate_set;

/* ---- On disk: one file for each card, key and set of candidates, which holds a name ---- */

static uint64_t hash_text(const char *text, uint64_t seed) {
    return nt_hash(text, strlen(text), seed);
}

static bool choice_path(const nt_tunable *tunable, candidate_set among, char path[NT_PATH_BYTES]) {
    const char *folder = nt_cache_folder();
    const nt_card *card = folder && !nt_failed() ? nt_card_at(tunable->call->device.index) : NULL;
    if (!card) return false;
    uint64_t hash = nt_hash(tunable->key, tunable->key_bytes, (uint64_t)card->facts.sm);
    hash = hash_text(card->properties.name, hash_text(NT_VERSION, hash));
    for (int i = 0; i < tunable->count; i++)
        if (among >> i & 1) hash = hash_text(tunable->candidates[i].name, hash);
    return snprintf(path, NT_PATH_BYTES, "%s/" NT_CACHE_CHOICES "/%016" PRIx64, folder, hash) <
           NT_PATH_BYTES;
}

/* Trouble with the disk only costs another timing, so these two drop its errors. */
static int recall(const nt_tunable *tunable, candidate_set among) {
    char path[NT_PATH_BYTES];
    size_t bytes = 0;
    if (!choice_path(tunable, among, path)) return NOBODY;
    char *name = nt_read_file(path, MAX_NAME_BYTES, &bytes);
    nt_error_clear();
    int choice = NOBODY;
    for (int i = 0; name && i < tunable->count; i++)
        if (strcmp(name, tunable->candidates[i].name) == 0) choice = i;
    free(name);
    return choice;
}

static void store(const nt_tunable *tunable, candidate_set among, const char *choice) {
    char path[NT_PATH_BYTES];
    if (!choice_path(tunable, among, path)) return;
    char *last_slash = strrchr(path, '/');
    *last_slash = '\0';
    nt_make_folders(path);
    *last_slash = '/';
    nt_writer *writer = nt_writer_open(path);
    if (writer) nt_writer_put(writer, choice, strlen(choice));
    nt_writer_close(writer, false);
    nt_error_clear();
}

/* ---- Timing ---- */

/* The first run is not timed: it keeps the GPU busy while the others are launched. */
static double time_candidate(const nt_tunable *tunable, int candidate, void *start, void *end) {
    const nt_call *call = tunable->call;
    const int repeats = (int)fmin(ceil(ROUND_CLOCKS / tunable->clocks), MAX_REPEATS);
    if (!tunable->run(tunable->context, candidate)) return (double)INFINITY;
    nt_gpu->event_record(start, call->stream);
    for (int i = 0; i < repeats; i++) tunable->run(tunable->context, candidate);
    nt_gpu->event_record(end, call->stream);
    nt_gpu->event_synchronize(call->device.index, end);
    return nt_gpu->event_elapsed_ms(call->device.index, start, end);
}

/* Candidates take turns, since the GPU's clock drifts with its load. */
static int fastest(const nt_tunable *tunable, candidate_set among) {
    const int device = tunable->call->device.index;
    void *start = nt_gpu->event_create(device, true), *end = nt_gpu->event_create(device, true);
    /* Meeting all the kernels before any wait lets them compile side by side. */
    for (int candidate = 0; candidate < tunable->count; candidate++)
        if (among >> candidate & 1) tunable->run(tunable->context, candidate);
    int choice = 0;
    double best = (double)INFINITY;
    for (int turn = 0; turn < ROUNDS * tunable->count && !nt_failed(); turn++) {
        const int candidate = turn % tunable->count;
        if (!(among >> candidate & 1)) continue;
        const double time =
            time_candidate(tunable, candidate, start, end) * (candidate == 0 ? MARGIN : 1);
        if (time < best) choice = candidate;
        best = fmin(best, time);
    }
    if (start) nt_gpu->event_destroy(device, start);
    if (end) nt_gpu->event_destroy(device, end);
    return choice;
}

static int tune(const nt_tunable *tunable) {
    /* A choice among all candidates spares loading a library that was slower. */
    int choice = recall(tunable, ~0U);
    if (choice != NOBODY) return choice;
    candidate_set present = 1;
    for (int i = 1; i < tunable->count; i++)
        if (!tunable->candidates[i].load || tunable->candidates[i].load()) present |= 1U << i;
    choice = present == 1 ? 0 : recall(tunable, present);
    if (choice != NOBODY) return choice;
    /* With no compiler, only kernels that were exported could run, and the default always is. */
    if (nt_nvrtc_problem()) return 0;
    choice = fastest(tunable, present);
    store(tunable, present, tunable->candidates[choice].name);
    return choice;
}

static void compile_candidates(const nt_tunable *tunable) {
    if (nt_nvrtc_problem()) return;
    nt_cuda_rehearses = true;
    for (int candidate = 0; candidate < tunable->count; candidate++)
        if (!tunable->candidates[candidate].load) tunable->run(tunable->context, candidate);
    nt_cuda_rehearses = false;
}

/* ---- In memory ---- */

typedef struct {
    double clocks;
    bool is_compiled, is_tuned;
    const char *choice; /* NULL for the default */
} shape_class;

static nt_mutex lock;
static nt_map classes[NT_MAX_GPUS];
static double process_clocks;

/* Valid while the lock is held. NULL after an error. */
static shape_class *class_of(const nt_tunable *tunable) {
    nt_map *known = &classes[tunable->call->device.index];
    shape_class *class = nt_map_get(known, tunable->key, tunable->key_bytes);
    if (class) return class;
    if (known->count >= MAX_CLASSES) nt_map_clear(known, free);
    class = nt_allocate(1, sizeof *class);
    if (class && nt_map_put(known, tunable->key, tunable->key_bytes, class)) return class;
    free(class);
    return NULL;
}

/* Counts the call's work, and tunes its class if that is due. */
static const char *choice_for(const nt_tunable *tunable) {
    const double share =
        nt_flag_get(NT_FLAG_AUTOTUNE_AT_ONCE) ? 0 : 1; /* of the work to wait for */
    const double process_due = share * tunable->process_clocks,
                 class_due = share * tunable->class_clocks;
    nt_lock(&lock);
    process_clocks += tunable->clocks;
    shape_class *class = tunable->count > 1 ? class_of(tunable) : NULL;
    if (class) class->clocks += tunable->clocks;
    const char *choice = class ? class->choice : NULL;
    const bool is_due =
        class && !class->is_tuned && process_clocks >= process_due && class->clocks >= class_due;
    if (is_due) class->is_tuned = true;
    /* Late enough to leave the compiler to a first step, and early enough for most to be ready. */
    const bool is_near = class && !class->is_tuned && !class->is_compiled &&
                         2 * process_clocks >= process_due && 8 * class->clocks >= class_due;
    if (is_near) class->is_compiled = true;
    nt_unlock(&lock);
    if (is_near && recall(tunable, ~0U) == NOBODY) compile_candidates(tunable);
    if (!is_due) return choice;
    choice = tunable->candidates[tune(tunable)].name;
    nt_lock(&lock);
    class = class_of(tunable);
    if (class) *class = (shape_class){.is_tuned = true, .choice = choice};
    nt_unlock(&lock);
    return choice;
}

bool nt_autotune_run(const nt_tunable *tunable) {
    const char *choice = nt_flag_get(NT_FLAG_DETERMINISTIC) ? NULL : choice_for(tunable);
    int index = tunable->count - 1;
    while (index > 0 && tunable->candidates[index].name != choice) index--;
    return tunable->run(tunable->context, index);
}
