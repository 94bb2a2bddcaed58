/* Making plans, and the cache of them. */
#include "graph/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/system.h"
#include "cuda/runtime/cache.h"
#include "graph/rewrite.h"

enum { MAX_PLANS = 64, MAX_BYTES = 64 << 20, REMEMBERED_MISSES = 1024 };
/* After this many new keys in a row, as when every call has a new shape, planning costs more than
 * it saves. A key then runs as recorded, and is planned when it comes a second time. */
enum { PATIENCE = 8 };
/* But a graph that makes so large a result is always planned. Its kernels take longer than that,
 * and it may fit in memory only when it is fused. */
enum { LARGE_BYTES = 128 << 20 };

static struct {
    nt_mutex mutex;
    nt_plan *plans[MAX_PLANS]; /* the most recently used is last */
    int count, misses_in_a_row;
    size_t bytes;
    uint64_t missed[REMEMBERED_MISSES]; /* hashes */
} cache;

static void destroy_plan(void *object) {
    nt_plan *plan = object;
    nt_graph_free(&plan->graph);
    if (plan->launches) nt_gpu->batch_forget(plan->launches);
    for (int i = 0; i < plan->op_count; i++) nt_release(plan->exprs[i]);
    free(plan->exprs);
    free(plan->key);
    free(plan);
}

static nt_plan *new_plan(const nt_recorded *ops, bool rewritten) {
    nt_plan *plan = nt_object_new(sizeof *plan, destroy_plan);
    if (plan && nt_graph_of(&plan->graph, ops)) nt_run_passes(&plan->graph, rewritten);
    if (nt_failed()) {
        nt_release(plan);
        return NULL;
    }
    plan->bytes = plan->graph.buffer_count * sizeof(nt_buffer);
    for (const nt_step *step = plan->graph.first; step; step = step->next) {
        if (step->operand_count > plan->most_operands) plan->most_operands = step->operand_count;
        plan->bytes += sizeof *step + (size_t)step->operand_count * sizeof(nt_operand);
    }
    return plan;
}

static nt_plan *take_out(int index) {
    nt_plan *plan = cache.plans[index];
    memmove(cache.plans + index, cache.plans + index + 1,
            (size_t)(--cache.count - index) * sizeof(nt_plan *));
    cache.bytes -= plan->bytes;
    return plan;
}

static void put_last(nt_plan *plan) {
    while (cache.count == MAX_PLANS || (cache.count && cache.bytes + plan->bytes > MAX_BYTES))
        nt_release(take_out(0));
    cache.plans[cache.count++] = plan;
    cache.bytes += plan->bytes;
}

static bool makes_large_result(const nt_recorded *ops) {
    for (size_t i = 0; i < ops->storage_count; i++)
        if (ops->storages[i]->is_recorded_result && ops->storages[i]->bytes >= LARGE_BYTES)
            return true;
    return false;
}

/* NULL if there is none, with `*worth_planning` set. */
static nt_plan *look_up(const nt_recorded *ops, uint64_t hash, bool *worth_planning) {
    nt_plan *found = NULL;
    nt_lock(&cache.mutex);
    for (int i = cache.count - 1; i >= 0 && !found; i--) {
        const nt_plan *plan = cache.plans[i];
        if (plan->hash == hash && plan->key_length == ops->key_length &&
            nt_same_device(plan->graph.device, ops->stream->device) &&
            memcmp(plan->key, ops->key, ops->key_length * sizeof *ops->key) == 0)
            put_last(found = take_out(i));
    }
    uint64_t *missed = &cache.missed[hash % REMEMBERED_MISSES];
    cache.misses_in_a_row = found || nt_cache_is_bundle() || makes_large_result(ops)
                                ? 0
                                : cache.misses_in_a_row + (cache.misses_in_a_row <= PATIENCE);
    *worth_planning = cache.misses_in_a_row <= PATIENCE || *missed == hash;
    if (!found) *missed = hash;
    nt_retain(found);
    nt_unlock(&cache.mutex);
    return found;
}

nt_plan *nt_plan_for(const nt_recorded *ops, const char *reason) {
    const size_t key_bytes = ops->key_length * sizeof *ops->key;
    const uint64_t hash = nt_hash(ops->key, key_bytes, 0);
    bool worth_planning;
    nt_plan *plan = look_up(ops, hash, &worth_planning);
    if (plan) return plan;
    plan = new_plan(ops, worth_planning);
    if (!plan || !worth_planning || !(plan->key = nt_allocate(key_bytes, 1))) return plan;
    if (!(plan->exprs = nt_allocate((size_t)ops->op_count, sizeof(nt_expr *)))) return plan;
    for (int i = 0; i < ops->op_count; i++) plan->exprs[i] = nt_retain(ops->exprs[i]);
    memcpy(plan->key, ops->key, key_bytes);
    plan->key_length = ops->key_length;
    plan->bytes += key_bytes;
    plan->hash = hash;
    plan->op_count = ops->op_count;
    plan->reason = reason;
    nt_lock(&cache.mutex);
    put_last(nt_retain(plan));
    nt_unlock(&cache.mutex);
    return plan;
}

bool nt_keys_keep_changing(void) {
    nt_lock(&cache.mutex);
    const bool changing = cache.misses_in_a_row > PATIENCE;
    nt_unlock(&cache.mutex);
    return changing;
}

void nt_plans_clear(void) {
    nt_lock(&cache.mutex);
    while (cache.count) nt_release(take_out(0));
    cache.misses_in_a_row = 0;
    nt_unlock(&cache.mutex);
}

void nt_describe_plans(nt_text *text,
                       void (*write)(nt_text *text, const nt_plan *plan, int number)) {
    nt_lock(&cache.mutex);
    for (int i = 0; i < cache.count; i++) write(text, cache.plans[i], i + 1);
    nt_unlock(&cache.mutex);
}
