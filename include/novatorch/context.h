/* Contexts keep jobs that share a device apart. Each has a stream and a memory budget, and going
 * over the budget is NT_ERROR_MEMORY for that job alone. */
#ifndef NOVATORCH_CONTEXT_H
#define NOVATORCH_CONTEXT_H

#include "novatorch/device.h"

typedef struct nt_context nt_context;

/* The budget counts the tensors made on `device` while the context is current, until they are
 * freed, wherever that happens. SIZE_MAX sets no limit. */
NT_API nt_context *nt_context_new(const char *name, size_t max_bytes, nt_device device);
/* Makes it the thread's context, or none for NULL: ops on its device then go to its stream. It does
 * not order that stream with others. The thread keeps a reference. It also runs after an error. */
NT_API void nt_context_set(nt_context *context);
NT_API nt_context *nt_context_current(void);                    /* borrowed; NULL if none */
NT_API nt_stream *nt_context_stream(const nt_context *context); /* borrowed */

typedef struct {
    size_t used_bytes, peak_bytes, max_bytes;
    size_t refusals; /* of allocations that would have gone over */
} nt_context_stats;

NT_API nt_context_stats nt_context_stats_of(nt_context *context);

#endif
