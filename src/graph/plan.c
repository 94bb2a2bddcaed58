/* Planning a list, the cache of plans, and its report. */
#include "graph/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/system.h"
#include "novatorch/compile.h"

enum { MAX_PLANS = 64, MAX_BYTES = 64 << 20, REMEMBERED_MISSES = 1024 };
/* After this many new keys in a row, as when every call has a new shape, planning costs more than
 * it saves. A key then runs as recorded, and is planned when it comes a second time. */
enum { PATIENCE = 8 };

static struct {
    nt_mutex mutex;
    nt_plan *plans[MAX_PLANS]; /* the most recently used is last */
    int count, misses_in_a_row;
    size_t bytes;
    uint64_t missed[REMEMBERED_MISSES]; /* hashes */
} cache;

static void destroy_plan(void *object) {
    nt_plan *plan = object;
    nt_program_free(&plan->program);
    if (plan->launches) nt_gpu->batch_forget(plan->launches);
    free(plan->last_steps);
    free(plan->key);
    free(plan);
}

static void rewrite(nt_program *program) {
    static void (*const passes[])(nt_program *) = {nt_split_overwritten_buffers,
                                                   nt_drop_dead_steps,
                                                   nt_share_repeated_steps,
                                                   nt_fuse_losses,
                                                   nt_fuse_norms,
                                                   nt_fuse_channel_norms,
                                                   nt_recompute_cheap_steps,
                                                   nt_drop_dead_steps,
                                                   nt_cut_into_halves,
                                                   nt_skip_casts_before_sums,
                                                   nt_fuse_pointwise,
                                                   nt_fuse_rows,
                                                   nt_forward_copies,
                                                   nt_fuse_epilogues,
                                                   nt_fuse_sums,
                                                   nt_sum_inside_products,
                                                   nt_drop_dead_steps,
                                                   nt_batch_casts};
    for (size_t i = 0; i < sizeof passes / sizeof *passes && !nt_failed(); i++) passes[i](program);
}

static void find_lifetimes(nt_plan *plan) {
    const nt_program *program = &plan->program;
    plan->last_steps = nt_allocate(program->buffer_count, sizeof *plan->last_steps);
    if (!plan->last_steps) return;
    plan->bytes =
        program->buffer_count * sizeof(nt_buffer) + (size_t)program->step_count * sizeof(nt_step);
    for (size_t b = 0; b < program->buffer_count; b++) plan->last_steps[b] = -1;
    for (int s = 0; s < program->step_count; s++) {
        const nt_step *step = &program->steps[s];
        const int count = step->in_count + step->out_count;
        for (int i = 0; i < count; i++)
            if (step->in[i].buffer >= 0) plan->last_steps[step->in[i].buffer] = s;
        if (count > plan->most_operands) plan->most_operands = count;
        plan->bytes += (size_t)count * sizeof(nt_operand);
    }
}

static nt_plan *new_plan(const nt_list *list, bool rewritten) {
    nt_plan *plan = nt_object_new(sizeof *plan, destroy_plan);
    if (plan && nt_program_decode(&plan->program, list)) {
        if (rewritten) rewrite(&plan->program);
        else nt_drop_dead_steps(&plan->program);
        find_lifetimes(plan);
    }
    if (!nt_failed()) return plan;
    nt_release(plan);
    return NULL;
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

/* NULL if there is none, with `*worth_planning` set. */
static nt_plan *look_up(const nt_list *list, uint64_t hash, bool *worth_planning) {
    nt_plan *found = NULL;
    nt_lock(&cache.mutex);
    for (int i = cache.count - 1; i >= 0 && !found; i--) {
        const nt_plan *plan = cache.plans[i];
        if (plan->hash == hash && plan->key_length == list->key_length &&
            nt_same_device(plan->program.device, list->stream->device) &&
            memcmp(plan->key, list->key, list->key_length * sizeof *list->key) == 0)
            put_last(found = take_out(i));
    }
    uint64_t *missed = &cache.missed[hash % REMEMBERED_MISSES];
    cache.misses_in_a_row = found ? 0 : cache.misses_in_a_row + (cache.misses_in_a_row <= PATIENCE);
    *worth_planning = cache.misses_in_a_row <= PATIENCE || *missed == hash;
    if (!found) *missed = hash;
    nt_retain(found);
    nt_unlock(&cache.mutex);
    return found;
}

nt_plan *nt_plan_for(const nt_list *list, const char *reason) {
    const size_t key_bytes = list->key_length * sizeof *list->key;
    const uint64_t hash = nt_hash(list->key, key_bytes, 0);
    bool worth_planning;
    nt_plan *plan = look_up(list, hash, &worth_planning);
    if (plan) return plan;
    plan = new_plan(list, worth_planning);
    if (!plan || !worth_planning || !(plan->key = nt_allocate(key_bytes, 1))) return plan;
    memcpy(plan->key, list->key, key_bytes);
    plan->key_length = list->key_length;
    plan->bytes += key_bytes;
    plan->hash = hash;
    plan->op_count = list->op_count;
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

static void describe(nt_text *text, const nt_plan *plan, int number) {
    const nt_program *program = &plan->program;
    int kernels = 0;
    for (int s = 0; s < program->step_count; s++) kernels += program->steps[s].id != NULL;
    nt_text_printf(text, "plan %d: %d ops in %d kernels on %s; runs: %llu; cut because %s\n",
                   number, plan->op_count, kernels,
                   nt_device_text((nt_device){program->device.type, -1}).str,
                   (unsigned long long)plan->runs, plan->reason);
    for (const nt_step *step = program->steps; step < program->steps + program->step_count;
         step++) {
        if (step->id == NULL) continue;
        const nt_operand *out = step->out;
        while (out->buffer < 0) out++;
        nt_text_printf(text, "  %s -> %s %s\n", step->parts.str ? step->parts.str : step->name,
                       nt_dtype_name(out->layout.dtype),
                       nt_ints_text(nt_layout_shape(&out->layout)).str);
    }
}

const char *nt_compile_report(void) {
    nt_text text = {0};
    nt_lock(&cache.mutex);
    for (int i = 0; i < cache.count; i++) describe(&text, cache.plans[i], i + 1);
    nt_unlock(&cache.mutex);
    return nt_text_into_scope(&text);
}
