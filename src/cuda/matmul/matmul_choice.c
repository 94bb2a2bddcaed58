/* Chooses among the candidates for a matmul. A shape starts on the kernel of ours with the best
 * estimate. The autotuner may later replace it by one whose estimate is close, or by a library. */
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/map.h"
#include "base/system.h"
#include "cuda/matmul/matmul.h"
#include "cuda/runtime/autotune.h"
#include "novatorch/matmul.h"

/* Estimated clocks of the GPU after which autotuning is worth its compiles and the loading of a
 * library: about 0.1 s in the process, and 2 ms of the class. */
#define PROCESS_CLOCKS 1.6e8
#define CLASS_CLOCKS 3.2e6
#define MAX_OWN_CANDIDATES 3
#define CLOSE_ESTIMATE 1.15 /* times the best estimate */
#define MAX_SHAPES 4096     /* then the table starts afresh */

/* A set of candidates, by their index. */
typedef uint64_t candidate_set;
#define EVERY_CANDIDATE UINT64_MAX

typedef struct {
    nt_matmul_shape shape;
    candidate_set forced;
} choice_key;

/* Our own come first, by their estimates, and libraries last. */
typedef struct {
    nt_matmul_config configs[NT_MAX_CANDIDATES];
    int count;
} shortlist;

typedef struct {
    shortlist shortlist;
    nt_matmul_config fallback; /* our best, for when a library declines */
    size_t workspace_bytes;
} shape_choice;

static const nt_matmul_candidate *const families[] = {nt_hopper_candidates, nt_mma_candidates,
                                                      nt_simt_candidates, nt_cublaslt_candidates,
                                                      nt_cutlass_candidates};

static nt_mutex lock;
static nt_map shapes[NT_MAX_GPUS];
static _Atomic candidate_set forced;
static atomic_bool forced_is_set;
static _Thread_local const char *last_kernel = "";

/* ---- Names ---- */

static const nt_matmul_candidate *candidate_at(int index) {
    for (int family = 0; family < NT_COUNT_OF(families); family++)
        for (const nt_matmul_candidate *candidate = families[family]; candidate->name; candidate++)
            if (index-- == 0) return candidate;
    return NULL;
}

const char *nt_matmul_kernel_name(int index) {
    const nt_matmul_candidate *candidate = candidate_at(index);
    return candidate ? candidate->name : NULL;
}

const char *nt_last_matmul_kernel(void) { return last_kernel; }

static candidate_set candidates_named(const char *wanted) {
    candidate_set named = 0;
    for (int i = 0; candidate_at(i); i++) {
        const char *name = candidate_at(i)->name;
        const size_t family_length = strcspn(name, "_");
        if (strcmp(name, wanted) == 0 || (strcmp(wanted, "own") == 0 && !candidate_at(i)->load) ||
            (strlen(wanted) == family_length && memcmp(name, wanted, family_length) == 0))
            named |= (candidate_set)1 << i;
    }
    return named;
}

static void force(const char *source, const char *name) {
    const candidate_set named = name ? candidates_named(name) : 0;
    if (name && *name && !named) {
        nt_text known = {0};
        for (int i = 0; candidate_at(i); i++)
            nt_text_printf(&known, "%s%s", i ? ", " : "", candidate_at(i)->name);
        nt_fail(NT_ERROR_VALUE,
                "%s: no kernel is named '%.64s'; pass one of %s; the part of one before its '_'; "
                "or own",
                source, name, known.str);
        nt_text_free(&known);
        return;
    }
    forced = named;
    forced_is_set = true;
}

void nt_force_matmul_kernel(const char *name) {
    if (!nt_failed()) force("force_matmul_kernel", name);
}

/* ---- The candidates for a shape ---- */

static bool configure_with(const nt_matmul_job *job, int index, nt_matmul_config *config) {
    *config = (nt_matmul_config){.candidate = candidate_at(index)};
    const bool is_hopper = config->candidate->configure == nt_hopper_candidates->configure;
    if (job->shape.groups && config->candidate->load) return false;
    return (is_hopper || !(job->shape.sums_a || job->shape.second_k)) &&
           config->candidate->configure(job, config);
}

static void insert_by_estimate(shortlist *listed, const nt_matmul_config *config) {
    int at = listed->count;
    for (; at > 0 && config->clocks < listed->configs[at - 1].clocks; at--)
        listed->configs[at] = listed->configs[at - 1];
    listed->configs[at] = *config;
    if (listed->count < MAX_OWN_CANDIDATES) listed->count++;
}

static shortlist shortlist_among(const nt_matmul_job *job, candidate_set allowed) {
    shortlist listed = {0};
    nt_matmul_config config;
    for (int i = 0; candidate_at(i); i++)
        if (allowed >> i & 1 && !candidate_at(i)->load && configure_with(job, i, &config))
            insert_by_estimate(&listed, &config);
    while (listed.count > 1 &&
           listed.configs[listed.count - 1].clocks > CLOSE_ESTIMATE * listed.configs[0].clocks)
        listed.count--;
    for (int i = 0; candidate_at(i); i++)
        if (allowed >> i & 1 && candidate_at(i)->load && configure_with(job, i, &config))
            listed.configs[listed.count++] = config;
    return listed;
}

/* Rounds up to three significant bits. */
static int64_t size_class(int64_t size) {
    int64_t unit = 1;
    while (size > 8 * unit) unit *= 2;
    return nt_round_up(size, unit);
}

/* Shapes that are alike enough to share a choice give the same class. */
static nt_matmul_shape class_of(nt_matmul_shape shape) {
    shape.batch = size_class(shape.batch);
    shape.m = size_class(shape.m);
    shape.n = size_class(shape.n);
    shape.k = size_class(shape.k);
    shape.second_k = size_class(shape.second_k);
    return shape;
}

static bool fill_choice(const nt_matmul_job *job, candidate_set wanted, shape_choice *choice) {
    choice->shortlist = shortlist_among(job, EVERY_CANDIDATE);
    choice->fallback = choice->shortlist.configs[0];
    if (!choice->fallback.candidate || choice->fallback.candidate->load)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: the result has more tiles than the GPU can count; split the batch",
                       job->call->name);
    const shortlist named = shortlist_among(job, wanted);
    if (named.count > 0) choice->shortlist = named;
    choice->workspace_bytes = choice->fallback.workspace_bytes;
    for (int i = 0; i < choice->shortlist.count; i++)
        if (choice->shortlist.configs[i].workspace_bytes > choice->workspace_bytes)
            choice->workspace_bytes = choice->shortlist.configs[i].workspace_bytes;
    return true;
}

/* Valid while the lock is held. NULL after an error. */
static const shape_choice *choice_for(const nt_matmul_job *job) {
    if (!forced_is_set) force("NOVATORCH_MATMUL", nt_env("NOVATORCH_MATMUL"));
    if (nt_failed()) return NULL;
    nt_map *known = &shapes[job->device->index];
    const choice_key key = {job->shape, forced};
    shape_choice *choice = nt_map_get(known, &key, sizeof key);
    if (choice) return choice;
    if (known->count >= MAX_SHAPES) nt_map_clear(known, free);
    choice = nt_allocate(1, sizeof *choice);
    if (choice && fill_choice(job, key.forced, choice) &&
        nt_map_put(known, &key, sizeof key, choice))
        return choice;
    free(choice);
    return NULL;
}

size_t nt_matmul_workspace(const nt_matmul_job *job) {
    nt_lock(&lock);
    const shape_choice *choice = choice_for(job);
    const size_t bytes = choice ? choice->workspace_bytes : 0;
    nt_unlock(&lock);
    return bytes;
}

/* ---- Running ---- */

typedef struct {
    const nt_matmul_job *job;
    shape_choice choice;
} chosen_call;

static bool try_config(const nt_matmul_job *job, const nt_matmul_config *config) {
    last_kernel = config->candidate->name;
    return config->candidate->run(job, config);
}

static bool run_candidate(const void *context, int index) {
    const chosen_call *chosen = context;
    return try_config(chosen->job, &chosen->choice.shortlist.configs[index]);
}

void nt_matmul_run_best(const nt_matmul_job *job) {
    chosen_call chosen = {.job = job};
    nt_lock(&lock);
    const shape_choice *shared = choice_for(job);
    if (shared) chosen.choice = *shared;
    nt_unlock(&lock);
    if (!shared) return;
    const shortlist *listed = &chosen.choice.shortlist;
    const choice_key key = {class_of(job->shape), forced};
    nt_tunable tunable = {.call = job->call,
                          .key = &key,
                          .key_bytes = sizeof key,
                          .count = listed->count,
                          .clocks = chosen.choice.fallback.clocks,
                          .process_clocks = PROCESS_CLOCKS,
                          .class_clocks = CLASS_CLOCKS,
                          .run = run_candidate,
                          .context = &chosen};
    for (int i = 0; i < listed->count; i++) {
        const nt_matmul_candidate *candidate = listed->configs[i].candidate;
        tunable.candidates[i] = (nt_candidate){candidate->name, candidate->load};
    }
    if (!nt_autotune_run(&tunable)) try_config(job, &chosen.choice.fallback);
}
