/* Reference counts, scopes and checked host memory. */
#include "base/object.h"

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/system.h"

static void *out_of_memory(size_t count, size_t item_bytes) {
    return nt_fail(NT_ERROR_MEMORY, "out of host memory: could not allocate %zu x %zu bytes", count,
                   item_bytes);
}

void *nt_allocate(size_t count, size_t item_bytes) {
    void *memory = calloc(count ? count : 1, item_bytes ? item_bytes : 1);
    return memory ? memory : out_of_memory(count, item_bytes);
}

void *nt_reallocate(void *memory, size_t count, size_t item_bytes) {
    if (item_bytes && count > SIZE_MAX / item_bytes) return out_of_memory(count, item_bytes);
    const size_t bytes = count * item_bytes;
    void *moved = realloc(memory, bytes ? bytes : 1);
    return moved ? moved : out_of_memory(count, item_bytes);
}

char *nt_copy_string(const char *text) {
    const size_t bytes = strlen(text) + 1;
    char *copy = nt_allocate(bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

bool nt_reserve(void *items_address, size_t *capacity, size_t needed, size_t item_bytes) {
    if (needed <= *capacity) return true;
    size_t grown = *capacity < 8 ? 16 : 2 * *capacity;
    if (grown < needed) grown = needed;
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = nt_reallocate(items, grown, item_bytes);
    if (!items) return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}

void *nt_object_new(size_t bytes, void (*destroy)(void *object)) {
    /* glibc's calloc passes by the per-thread cache that makes malloc fast, and a compiler would
     * turn a memset of the whole block back into calloc. */
    nt_object *object = malloc(bytes);
    if (!object) return out_of_memory(1, bytes);
    memset(object + 1, 0, bytes - sizeof *object);
    atomic_init(&object->references, 1);
    object->destroy = destroy;
    return object;
}

void *nt_retain(void *object) {
    if (object)
        atomic_fetch_add_explicit(&((nt_object *)object)->references, 1, memory_order_relaxed);
    return object;
}

bool nt_has_one_reference(const void *object) {
    return object && atomic_load(&((const nt_object *)object)->references) == 1;
}

typedef struct {
    nt_object **items;
    size_t count, capacity;
} object_stack;

static _Thread_local struct {
    object_stack scoped;
    object_stack doomed; /* unreferenced, and waiting for a shallower stack frame */
    int destroy_depth;
} thread;

static void end_thread(void) {
    nt_scope_end((nt_scope){0});
    free(thread.scoped.items);
    free(thread.doomed.items);
    thread.scoped = thread.doomed = (object_stack){0};
}

static bool push(object_stack *stack, nt_object *object) {
    if (stack->count == stack->capacity) {
        nt_at_thread_exit(end_thread);
        if (!nt_reserve(&stack->items, &stack->capacity, stack->count + 1, sizeof(nt_object *)))
            return false;
    }
    stack->items[stack->count++] = object;
    return true;
}

/* A graph of a million steps is a chain of a million objects, so recursion has a limit. */
static void destroy(nt_object *object) {
    enum { MAX_DEPTH = 64 };
    if (thread.destroy_depth >= MAX_DEPTH && push(&thread.doomed, object)) return;
    thread.destroy_depth++;
    object->destroy(object);
    while (thread.destroy_depth == 1 && thread.doomed.count) {
        object = thread.doomed.items[--thread.doomed.count];
        object->destroy(object);
    }
    thread.destroy_depth--;
}

void nt_release(void *object) {
    nt_object *header = object;
    if (header && atomic_fetch_sub_explicit(&header->references, 1, memory_order_acq_rel) == 1)
        destroy(header);
}

nt_scope nt_scope_begin(void) { return (nt_scope){thread.scoped.count}; }

void nt_scope_end(nt_scope scope) {
    while (thread.scoped.count > scope.mark) nt_release(thread.scoped.items[--thread.scoped.count]);
}

void *nt_scope_adopt(void *object) {
    if (!object || push(&thread.scoped, object)) return object;
    nt_release(object);
    return NULL;
}

void *nt_scope_hold(void *object) { return nt_scope_adopt(nt_retain(object)); }

void *nt_scope_end_keeping(nt_scope scope, void *object) {
    void *kept = nt_failed() ? NULL : nt_retain(object);
    nt_scope_end(scope);
    return nt_scope_adopt(kept);
}

void *nt_scope_alloc(size_t count, size_t item_bytes) {
    typedef struct {
        nt_object object;
        nt_max_align items[];
    } buffer;
    if (item_bytes && count > SIZE_MAX / 2 / item_bytes) return out_of_memory(count, item_bytes);
    buffer *memory = nt_scope_adopt(nt_object_new(sizeof(buffer) + count * item_bytes, free));
    return memory ? memory->items : NULL;
}
