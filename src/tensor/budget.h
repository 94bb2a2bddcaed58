/* A limit on the bytes that a thread's allocations on one device may hold together. */
#ifndef NT_TENSOR_BUDGET_H
#define NT_TENSOR_BUDGET_H

#include "novatorch/context.h"

typedef struct nt_budget nt_budget;

/* With one reference, the caller's. `device` is resolved. */
nt_budget *nt_budget_new(const char *name, size_t max_bytes, nt_device device);
/* The caller keeps it alive while it is the thread's. NULL sets none. */
void nt_budget_set(nt_budget *budget);
/* Charges the thread's budget and returns a reference to it, for nt_budget_refund. NULL if the
 * device has none, or with an error if there is no room. */
nt_budget *nt_budget_charge(nt_device device, size_t bytes);
void nt_budget_refund(nt_budget *budget, size_t bytes); /* takes NULL */
nt_context_stats nt_budget_stats(nt_budget *budget);
/* The bytes that the thread's budget has left there, or SIZE_MAX if it has none. */
size_t nt_budget_room(nt_device device);
/* The same, or less if the allocator could not get so many. */
size_t nt_memory_room(nt_device device);

#endif
