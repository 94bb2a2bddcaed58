/* The optimizer of C programs: it keeps the state that Python's optimizers keep in dicts. */
#include <stdlib.h>

#include "base/object.h"
#include "base/text.h"
#include "novatorch/novatorch.h"

typedef struct {
    nt_tensor *parameter;
    nt_tensor *state[NT_MAX_STATE_SLOTS]; /* made when they are first needed */
    nt_tensor *counter;                   /* 0-d, on the CPU */
    int64_t *steps;                       /* its value */
    size_t group;
} member;

struct nt_optimizer {
    nt_object object;
    nt_update *groups;
    size_t group_count, group_capacity;
    member *members; /* group after group */
    size_t member_count, member_capacity;
};

static void destroy(void *object) {
    nt_optimizer *optimizer = object;
    for (size_t i = 0; i < optimizer->member_count; i++) {
        nt_release(optimizer->members[i].parameter);
        nt_release(optimizer->members[i].counter);
        for (int slot = 0; slot < NT_MAX_STATE_SLOTS; slot++)
            nt_release(optimizer->members[i].state[slot]);
    }
    free(optimizer->members);
    free(optimizer->groups);
    free(optimizer);
}

static bool usable(const nt_optimizer *optimizer) {
    if (!optimizer) nt_fail(NT_ERROR_VALUE, "optimizer: got NULL; pass one from nt_optimizer_new");
    return !nt_failed();
}

static bool is_new_leaf(const nt_optimizer *optimizer, nt_tensors parameters, int index) {
    nt_tensor *parameter = parameters.items[index];
    bool seen = false;
    for (size_t i = 0; i < optimizer->member_count; i++)
        seen |= optimizer->members[i].parameter == parameter;
    for (int i = 0; i < index; i++) seen |= parameters.items[i] == parameter;
    if (seen || !nt_is_leaf(parameter))
        nt_fail(NT_ERROR_VALUE, "optimizer: parameter %d %s", index,
                seen ? "was given before; pass each once"
                     : "is the result of an op; pass tensors from nt_parameter");
    return !nt_failed();
}

void nt_optimizer_add_group(nt_optimizer *optimizer, nt_tensors parameters, nt_update update) {
    if (!usable(optimizer) || !nt_all_present("optimizer", parameters)) return;
    for (int i = 0; i < parameters.count; i++)
        if (!is_new_leaf(optimizer, parameters, i)) return;
    if (!nt_reserve(&optimizer->groups, &optimizer->group_capacity, optimizer->group_count + 1,
                    sizeof(nt_update)) ||
        !nt_reserve(&optimizer->members, &optimizer->member_capacity,
                    optimizer->member_count + (size_t)parameters.count, sizeof(member)))
        return;
    for (int i = 0; i < parameters.count; i++) {
        nt_tensor *counter =
            nt_from_data(&(int64_t){0}, NT_NO_INTS, (nt_options){NT_INT64, NT_CPU});
        int64_t *steps = nt_data(counter);
        if (!steps) break;
        optimizer->members[optimizer->member_count++] =
            (member){.parameter = nt_retain(parameters.items[i]),
                     .counter = nt_retain(counter),
                     .steps = steps,
                     .group = optimizer->group_count};
    }
    optimizer->groups[optimizer->group_count++] = update;
}

nt_optimizer *nt_optimizer_new(nt_tensors parameters, nt_update update) {
    if (nt_failed()) return NULL;
    nt_optimizer *optimizer = nt_object_new(sizeof *optimizer, destroy);
    if (optimizer) optimizer = nt_scope_adopt(optimizer);
    nt_optimizer_add_group(optimizer, parameters, update);
    return nt_failed() ? NULL : optimizer;
}

void nt_optimizer_set_lr(nt_optimizer *optimizer, double lr) {
    if (!usable(optimizer)) return;
    for (size_t i = 0; i < optimizer->group_count; i++) optimizer->groups[i].lr = lr;
}

void nt_optimizer_zero_grad(nt_optimizer *optimizer) {
    if (!usable(optimizer)) return;
    for (size_t i = 0; i < optimizer->member_count; i++)
        nt_set_grad(optimizer->members[i].parameter, NULL);
}

/* How many members from `first` on can take one step together. */
static int run_length(const member *first, const member *end) {
    const member *last = first;
    while (last < end && nt_grad(last->parameter) && last->group == first->group &&
           *last->steps == *first->steps)
        last++;
    return (int)(last - first);
}

static nt_tensor *state_of(const nt_update *update, member *m, int slot) {
    if (m->state[slot]) return m->state[slot];
    const nt_options options = {.dtype = nt_update_state_dtype(update, nt_dtype_of(m->parameter))};
    m->state[slot] =
        nt_retain(nt_fill_(nt_empty_like(m->parameter, options, NT_PRESERVE_FORMAT), 0));
    return m->state[slot];
}

static void step_run(const nt_update *update, member *run, int count) {
    const int slots = nt_update_slots(update).count;
    nt_tensor **parameters =
        nt_scope_alloc((size_t)count * (2 + (size_t)slots), sizeof(nt_tensor *));
    if (!parameters) return;
    nt_tensor **gradients = parameters + count, **state = gradients + count;
    for (int i = 0; i < count; i++) {
        parameters[i] = run[i].parameter;
        gradients[i] = nt_grad(parameters[i]);
        for (int slot = 0; slot < slots; slot++)
            state[slot * count + i] = state_of(update, &run[i], slot);
    }
    nt_update_apply(update, *run->steps + 1, (nt_tensors){parameters, count},
                    (nt_tensors){gradients, count}, (nt_tensors){state, slots * count});
    for (int i = 0; i < count && !nt_failed(); i++) ++*run[i].steps;
}

void nt_optimizer_step(nt_optimizer *optimizer) {
    if (!usable(optimizer)) return;
    const nt_scope scope = nt_scope_begin();
    for (size_t i = 0; i < optimizer->member_count;) {
        member *run = &optimizer->members[i];
        const int count = run_length(run, optimizer->members + optimizer->member_count);
        if (count > 0) step_run(&optimizer->groups[run->group], run, count);
        i += count > 0 ? (size_t)count : 1;
    }
    nt_scope_end(scope);
}

nt_named_tensors nt_optimizer_state(nt_optimizer *optimizer) {
    if (!usable(optimizer)) return (nt_named_tensors){0};
    const size_t most = optimizer->member_count * (NT_MAX_STATE_SLOTS + 1) + 1;
    const char **names = nt_scope_alloc(most, sizeof *names);
    nt_tensor **items = nt_scope_alloc(most, sizeof(nt_tensor *));
    int count = 0;
    for (size_t i = 0; names && items && i < optimizer->member_count; i++) {
        member *m = &optimizer->members[i];
        const nt_update *update = &optimizer->groups[m->group];
        const nt_state_slots slots = nt_update_slots(update);
        for (int slot = -1; slot < slots.count; slot++) {
            nt_text name = {0};
            nt_text_printf(&name, "state.%zu.%s", i, slot < 0 ? "step" : slots.names[slot]);
            names[count] = nt_text_into_scope(&name);
            items[count++] = nt_scope_hold(slot < 0 ? m->counter : state_of(update, m, slot));
        }
    }
    return nt_failed() ? (nt_named_tensors){0} : (nt_named_tensors){names, items, count};
}
