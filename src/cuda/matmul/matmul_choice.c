#include "cuda/matmul/matmul_choice.h"

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/map.h"
#include "base/system.h"
#include "cuda/runtime/autotune.h"
#include "novatorch/matmul.h"

/* Estimated clocks of the GPU after which a contest is worth its compiles and the loading of a
 * library: about 0.1 s of all products, and 2 ms of the class. Counting work and not time makes a
 * program change its kernel at the same call in every run. */
#define PROCESS_CLOCKS 1.6e8
#define CLASS_CLOCKS 3.2e6
#define MAX_OWN_RIVALS 3
#define CLOSE_RIVAL 1.15 /* times the best estimate */
#define MAX_SHAPES 4096  /* then the table starts afresh */

/* A set of candidates, by their index. */
typedef uint64_t candidate_set;
#define EVERY_CANDIDATE UINT64_MAX

typedef struct {
    nt_product_shape shape;
    candidate_set forced;
} choice_key;

typedef struct {
    double clocks;
    bool settled;
    const nt_matmul_candidate *winner;
} shape_class;

/* Our own come first, by their estimates, and libraries last. */
typedef struct {
    nt_matmul_plan plans[NT_MAX_RIVALS];
    int count;
} rival_plans;

typedef struct {
    rival_plans rivals;
    nt_matmul_plan fallback; /* our best, for when a library declines */
    size_t workspace_bytes;
    shape_class *class;
} shape_choice;

static const nt_matmul_candidate *const families[] = {nt_hopper_candidates, nt_mma_candidates,
                                                      nt_simt_candidates, nt_library_candidates};

static nt_mutex lock;
static nt_map shapes[NT_MAX_GPUS], classes[NT_MAX_GPUS];
static double process_clocks;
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

/* ---- The rivals for a shape ---- */

static bool plan_with(const nt_product *product, int index, nt_matmul_plan *plan) {
    *plan = (nt_matmul_plan){.candidate = candidate_at(index)};
    const bool is_hopper = plan->candidate->plan == nt_hopper_candidates->plan;
    return (is_hopper || !product->shape.sums_a) && plan->candidate->plan(product, plan);
}

static void insert_by_estimate(rival_plans *rivals, const nt_matmul_plan *plan) {
    int at = rivals->count;
    for (; at > 0 && plan->clocks < rivals->plans[at - 1].clocks; at--)
        rivals->plans[at] = rivals->plans[at - 1];
    rivals->plans[at] = *plan;
    if (rivals->count < MAX_OWN_RIVALS) rivals->count++;
}

static rival_plans rivals_among(const nt_product *product, candidate_set allowed) {
    rival_plans rivals = {0};
    nt_matmul_plan plan;
    for (int i = 0; candidate_at(i); i++)
        if (allowed >> i & 1 && !candidate_at(i)->load && plan_with(product, i, &plan))
            insert_by_estimate(&rivals, &plan);
    while (rivals.count > 1 &&
           rivals.plans[rivals.count - 1].clocks > CLOSE_RIVAL * rivals.plans[0].clocks)
        rivals.count--;
    for (int i = 0; candidate_at(i); i++)
        if (allowed >> i & 1 && candidate_at(i)->load && plan_with(product, i, &plan))
            rivals.plans[rivals.count++] = plan;
    return rivals;
}

/* Rounds up to three significant bits. */
static int64_t size_class(int64_t size) {
    int64_t unit = 1;
    while (size > 8 * unit) unit *= 2;
    return nt_round_up(size, unit);
}

/* Shapes that are alike enough to share a winner give the same class. */
static nt_product_shape class_of(nt_product_shape shape) {
    shape.batch = size_class(shape.batch);
    shape.m = size_class(shape.m);
    shape.n = size_class(shape.n);
    shape.k = size_class(shape.k);
    return shape;
}

/* The value under this key, zeroed if it is new. */
static void *entry_of(nt_map *map, const choice_key *key, size_t bytes) {
    void *value = nt_map_get(map, key, sizeof *key);
    if (value) return value;
    value = nt_allocate(1, bytes);
    if (value && nt_map_put(map, key, sizeof *key, value)) return value;
    free(value);
    return NULL;
}

static bool fill_choice(const nt_product *product, candidate_set wanted, shape_choice *choice) {
    choice->rivals = rivals_among(product, EVERY_CANDIDATE);
    choice->fallback = choice->rivals.plans[0];
    if (!choice->fallback.candidate || choice->fallback.candidate->load)
        return nt_fail(NT_ERROR_RUNTIME,
                       "%s: the result has more tiles than the GPU can count; split the batch",
                       product->call->name);
    const rival_plans named = rivals_among(product, wanted);
    if (named.count > 0) choice->rivals = named;
    choice->workspace_bytes = choice->fallback.workspace_bytes;
    for (int i = 0; i < choice->rivals.count; i++)
        if (choice->rivals.plans[i].workspace_bytes > choice->workspace_bytes)
            choice->workspace_bytes = choice->rivals.plans[i].workspace_bytes;
    choice->class = entry_of(&classes[product->device->index],
                             &(choice_key){class_of(product->shape), wanted}, sizeof(shape_class));
    return choice->class != NULL;
}

/* Valid while the lock is held. NULL after an error. */
static const shape_choice *choice_for(const nt_product *product) {
    if (!forced_is_set) force("NOVATORCH_MATMUL", nt_env("NOVATORCH_MATMUL"));
    if (nt_failed()) return NULL;
    nt_map *known = &shapes[product->device->index];
    if (known->count >= MAX_SHAPES) nt_map_clear(known, free);
    const choice_key key = {product->shape, forced};
    shape_choice *choice = entry_of(known, &key, sizeof *choice);
    return choice && (choice->class || fill_choice(product, key.forced, choice)) ? choice : NULL;
}

size_t nt_matmul_workspace(const nt_product *product) {
    nt_lock(&lock);
    const shape_choice *choice = choice_for(product);
    const size_t bytes = choice ? choice->workspace_bytes : 0;
    nt_unlock(&lock);
    return bytes;
}

/* ---- Running ---- */

/* Counts the product, and tells whether this call is the one to settle its class. */
static bool contest_is_due(const shape_choice *choice) {
    shape_class *class = choice->class;
    process_clocks += choice->fallback.clocks;
    class->clocks += choice->fallback.clocks;
    if (class->settled || choice->rivals.count < 2 || process_clocks < PROCESS_CLOCKS ||
        class->clocks < CLASS_CLOCKS)
        return false;
    class->settled = true;
    return true;
}

typedef struct {
    const nt_product *product;
    const nt_matmul_plan *plans;
} contest_context;

static bool run_rival(const void *context, int rival) {
    const contest_context *held = context;
    return held->plans[rival].candidate->run(held->product, &held->plans[rival]);
}

static const nt_matmul_candidate *winner_of(const nt_product *product, const rival_plans *rivals) {
    const nt_product_shape class = class_of(product->shape);
    nt_contest contest = {.call = product->call,
                          .key = &class,
                          .key_bytes = sizeof class,
                          .count = rivals->count,
                          .clocks = rivals->plans[0].clocks,
                          .run = run_rival,
                          .context = &(contest_context){product, rivals->plans}};
    for (int i = 0; i < rivals->count; i++)
        contest.rivals[i] =
            (nt_rival){rivals->plans[i].candidate->name, rivals->plans[i].candidate->load};
    return rivals->plans[nt_contest_winner(&contest)].candidate;
}

static bool try_plan(const nt_product *product, const nt_matmul_plan *plan) {
    last_kernel = plan->candidate->name;
    return plan->candidate->run(product, plan);
}

void nt_matmul_run_best(const nt_product *product) {
    const bool deterministic = nt_flag_get(NT_FLAG_DETERMINISTIC);
    nt_lock(&lock);
    const shape_choice *shared = choice_for(product);
    if (!shared) {
        nt_unlock(&lock);
        return;
    }
    const shape_choice choice = *shared;
    const bool due = !deterministic && contest_is_due(&choice);
    const nt_matmul_candidate *winner = deterministic ? NULL : choice.class->winner;
    nt_unlock(&lock);
    if (due) {
        winner = winner_of(product, &choice.rivals);
        nt_lock(&lock);
        choice.class->winner = winner;
        nt_unlock(&lock);
    }
    const nt_matmul_plan *plan = &choice.rivals.plans[0];
    for (int i = 1; i < choice.rivals.count; i++)
        if (choice.rivals.plans[i].candidate == winner) plan = &choice.rivals.plans[i];
    if (!try_plan(product, plan)) try_plan(product, &choice.fallback);
}
