#include <stdlib.h>

#include "base/system.h"
#include "tensor/budget.h"
#include "tensor/tensor.h"

struct nt_context {
    nt_object object;
    nt_budget *budget;
    nt_stream *stream;
};

static _Thread_local nt_context *current;
static _Thread_local nt_stream *outer_stream; /* what the current context's stream replaced */

static void destroy(void *object) {
    nt_context *context = object;
    nt_release(context->budget);
    nt_release(context->stream);
    free(context);
}

nt_context *nt_context_new(const char *name, size_t max_bytes, nt_device device) {
    device = nt_device_resolve(device);
    nt_context *context = nt_failed() ? NULL : nt_object_new(sizeof *context, destroy);
    if (!context) return NULL;
    const nt_scope scope = nt_scope_begin();
    context->budget = nt_budget_new(name, max_bytes, device);
    context->stream = nt_retain(nt_stream_new(device, 0));
    return nt_scope_end_keeping(scope, nt_scope_adopt(context));
}

static void forget_context(void) {
    nt_budget_set(NULL);
    nt_release(outer_stream);
    nt_release(current);
    outer_stream = NULL;
    current = NULL;
}

void nt_context_set(nt_context *context) {
    if (context == current) return;
    nt_finish_recorded("the context changed"); /* its memory belongs to the one that recorded it */
    nt_set_stream(outer_stream);
    forget_context();
    if (!context) return;
    nt_at_thread_exit(forget_context);
    current = nt_retain(context);
    outer_stream = nt_retain(nt_stream_for(context->stream->device));
    nt_set_stream(context->stream);
    nt_budget_set(context->budget);
}

nt_context *nt_context_current(void) { return current; }

nt_stream *nt_context_stream(const nt_context *context) { return context ? context->stream : NULL; }

nt_context_stats nt_context_stats_of(nt_context *context) {
    return context ? nt_budget_stats(context->budget) : (nt_context_stats){0};
}
