#include "tensor/budget.h"

#include <stdlib.h>

#include "base/object.h"
#include "base/system.h"

struct nt_budget {
    nt_object object;
    char *name;
    nt_device device;
    nt_mutex mutex;
    nt_context_stats stats;
};

static _Thread_local nt_budget *current;

static void destroy(void *object) {
    nt_budget *budget = object;
    free(budget->name);
    free(budget);
}

nt_budget *nt_budget_new(const char *name, size_t max_bytes, nt_device device) {
    nt_budget *budget = nt_object_new(sizeof *budget, destroy);
    if (!budget) return NULL;
    budget->name = nt_copy_string(name);
    budget->device = device;
    budget->stats.max_bytes = max_bytes;
    return budget;
}

void nt_budget_set(nt_budget *budget) { current = budget; }

nt_budget *nt_budget_charge(nt_device device, size_t bytes) {
    nt_budget *budget = current;
    if (!budget || !nt_same_device(budget->device, device)) return NULL;
    nt_lock(&budget->mutex);
    nt_context_stats *stats = &budget->stats;
    const size_t used = stats->used_bytes;
    const bool fits = bytes <= stats->max_bytes - used;
    if (fits) stats->used_bytes += bytes;
    else stats->refusals++;
    if (stats->used_bytes > stats->peak_bytes) stats->peak_bytes = stats->used_bytes;
    nt_unlock(&budget->mutex);
    if (fits) return nt_retain(budget);
    return nt_fail(NT_ERROR_MEMORY,
                   "the context '%s' is out of memory: tried to allocate %zu bytes, and it holds "
                   "%zu of its %zu. Free tensors, or give it a larger budget",
                   budget->name, bytes, used, stats->max_bytes);
}

void nt_budget_refund(nt_budget *budget, size_t bytes) {
    if (!budget) return;
    nt_lock(&budget->mutex);
    budget->stats.used_bytes -= bytes;
    nt_unlock(&budget->mutex);
    nt_release(budget);
}

nt_context_stats nt_budget_stats(nt_budget *budget) {
    nt_lock(&budget->mutex);
    const nt_context_stats stats = budget->stats;
    nt_unlock(&budget->mutex);
    return stats;
}

size_t nt_budget_room(nt_device device) {
    if (!current || !nt_same_device(current->device, device)) return SIZE_MAX;
    const nt_context_stats stats = nt_budget_stats(current);
    return stats.max_bytes - stats.used_bytes;
}
