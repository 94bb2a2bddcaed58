#include "tensor/allocator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "tensor/budget.h"
#include "tensor/pool.h"

#define MIB ((size_t)1 << 20)
#define GRAIN ((size_t)512)
/* An atomic on a narrower value rewrites the whole word around it, so even an exact block
 * has that. */
#define GPU_WORD ((size_t)4)
/* Small blocks have segments of their own, so that none pins a large segment. */
#define SMALL_BLOCK MIB
#define SMALL_SEGMENT (2 * MIB)
#define MEDIUM_BLOCK (10 * MIB)
#define MEDIUM_SEGMENT (20 * MIB)
/* A block this large is not split for under a quarter of it: its size would soon be asked for
 * again, and the few bytes in use would keep the whole from being released. */
#define HUGE_BLOCK (512 * MIB)
/* malloc serves less than this well. Above it, each fresh block would cost page faults. */
#define HOST_CACHED_FROM ((size_t)64 << 10)
/* Other programs want host memory too, so this much idle cache is released before growing. */
#define HOST_IDLE_LIMIT (1024 * MIB)

typedef struct pool pool;
typedef struct heap heap;

struct nt_block {
    char *data;
    size_t bytes;
    pool *pool;
    nt_block *before, *after; /* neighbours in the segment */
    bool is_free;
    bool alone;        /* its segment goes back to the system when it is freed */
    nt_stream **users; /* other streams that use it */
    size_t user_count, user_capacity;
    int events_left;
    nt_budget *budget; /* that pays `charged` bytes for it while it is in use, or NULL */
    size_t charged;
};

/* The free blocks of one stream and size class, sorted by size and then by address. */
struct pool {
    heap *heap;
    const nt_stream *stream;     /* NULL in a private pool, whose graphs have one order */
    const nt_memory_pool *owner; /* of a private pool, while it lives */
    bool small;
    nt_block **free;
    size_t free_count, block_count;
    size_t capacity; /* at least block_count, so that freeing cannot fail */
    pool *next;
};

typedef struct {
    nt_block *block;
    void *event;
    int gpu;
} pending_use;

typedef enum { HOST, PINNED, GPU } heap_kind;

struct heap {
    nt_mutex mutex;
    heap_kind kind;
    int gpu;
    unsigned fork_generation;
    heap *inherited; /* the parent process's heap, kept for the blocks that still point to it */
    pool *pools;
    pending_use *pending;
    size_t pending_count, pending_capacity;
    nt_memory_stats stats;
    size_t limit_bytes; /* of what is reserved; 0 for none */
};

struct nt_memory_pool {
    nt_object object;
};

static _Thread_local nt_memory_pool *thread_pool;

static _Atomic(heap *) heaps[GPU + NT_MAX_GPUS];

/* A child of fork starts new heaps: another thread may have been changing the old ones. */
static heap *heap_of(heap_kind kind, int gpu) {
    _Atomic(heap *) *slot = &heaps[kind == GPU ? GPU + gpu : (int)kind];
    heap *known = atomic_load(slot);
    if (known && known->fork_generation == nt_fork_generation()) return known;
    heap *fresh = nt_allocate(1, sizeof *fresh);
    if (!fresh) return NULL;
    fresh->kind = kind;
    fresh->gpu = gpu;
    fresh->fork_generation = nt_fork_generation();
    fresh->inherited = known;
    if (atomic_compare_exchange_strong(slot, &known, fresh)) return fresh;
    free(fresh);
    return known;
}

static heap *heap_of_device(nt_device device) {
    return heap_of(device.type == NT_DEVICE_CUDA ? GPU : HOST, device.index);
}

static bool cache_is_on;
static void read_cache_switch(void) { cache_is_on = nt_env_integer("NOVATORCH_MEMORY_CACHE", 1); }

static bool is_cached(const heap *h, size_t bytes) {
    static nt_once once;
    nt_run_once(&once, read_cache_switch);
    return cache_is_on &&
           (h->kind != HOST || (bytes >= HOST_CACHED_FROM && bytes < HOST_IDLE_LIMIT));
}

static size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

static pool *pool_of(heap *h, const nt_stream *stream, bool small) {
    const nt_memory_pool *owner = h->kind == GPU ? thread_pool : NULL;
    if (owner) stream = NULL;
    for (pool *p = h->pools; p; p = p->next)
        if (p->stream == stream && p->owner == owner && p->small == small) return p;
    pool *p = nt_allocate(1, sizeof *p);
    if (!p) return NULL;
    *p = (pool){.heap = h, .stream = stream, .owner = owner, .small = small, .next = h->pools};
    return h->pools = p;
}

/* The first free block that is not before (bytes, data). */
static size_t free_position(const pool *p, size_t bytes, const char *data) {
    size_t low = 0, high = p->free_count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        const nt_block *b = p->free[middle];
        if (b->bytes < bytes || (b->bytes == bytes && (uintptr_t)b->data < (uintptr_t)data))
            low = middle + 1;
        else high = middle;
    }
    return low;
}

static void list_as_free(nt_block *block) {
    pool *p = block->pool;
    const size_t at = free_position(p, block->bytes, block->data);
    memmove(p->free + at + 1, p->free + at, (p->free_count++ - at) * sizeof(nt_block *));
    p->free[at] = block;
    block->is_free = true;
}

static nt_block *unlist_at(pool *p, size_t at) {
    nt_block *block = p->free[at];
    memmove(p->free + at, p->free + at + 1, (--p->free_count - at) * sizeof(nt_block *));
    block->is_free = false;
    return block;
}

static void unlist(const nt_block *block) {
    unlist_at(block->pool, free_position(block->pool, block->bytes, block->data));
}

static nt_block *new_record(pool *p) {
    if (!nt_reserve(&p->free, &p->capacity, p->block_count + 1, sizeof(nt_block *))) return NULL;
    nt_block *block = nt_reallocate(NULL, 1, sizeof *block);
    if (!block) return NULL;
    *block = (nt_block){.pool = p};
    p->block_count++;
    return block;
}

static void delete_record(nt_block *block) {
    block->pool->block_count--;
    free(block->users);
    free(block);
}

static nt_block *new_segment(pool *p, size_t bytes) {
    heap *h = p->heap;
    if (h->limit_bytes && h->stats.reserved_bytes + bytes > h->limit_bytes) return NULL;
    nt_block *block = new_record(p);
    if (!block) return NULL;
    block->bytes = bytes;
    block->data = h->kind == HOST     ? nt_aligned_new(bytes)
                  : h->kind == PINNED ? nt_gpu->allocate_pinned(h->gpu, bytes)
                                      : nt_gpu->allocate(h->gpu, bytes);
    if (!block->data) {
        delete_record(block);
        return NULL;
    }
    h->stats.segments++;
    h->stats.reserved_bytes += bytes;
    if (h->stats.reserved_bytes > h->stats.peak_reserved_bytes)
        h->stats.peak_reserved_bytes = h->stats.reserved_bytes;
    return block;
}

static void release_segment(nt_block *block) {
    heap *h = block->pool->heap;
    if (h->kind == HOST) nt_aligned_free(block->data);
    else if (h->kind == PINNED) nt_gpu->release_pinned(h->gpu, block->data);
    else nt_gpu->release(h->gpu, block->data);
    h->stats.segments--;
    h->stats.reserved_bytes -= block->bytes;
    delete_record(block);
}

static void release_idle_segments(heap *h) {
    for (pool **link = &h->pools, *p; (p = *link);) {
        for (size_t at = p->free_count; !p->owner && at-- > 0;)
            if (!p->free[at]->before && !p->free[at]->after) release_segment(unlist_at(p, at));
        const bool is_forsaken = h->kind == GPU && !p->stream && !p->owner && !p->block_count;
        if (is_forsaken) *link = p->next, free(p->free), free(p);
        else link = &p->next;
    }
}

static void absorb_next(nt_block *block) {
    nt_block *next = block->after;
    block->bytes += next->bytes;
    block->after = next->after;
    if (block->after) block->after->before = block;
    delete_record(next);
}

static void recycle(nt_block *block) {
    if (block->alone) {
        release_segment(block);
        return;
    }
    if (block->after && block->after->is_free) {
        unlist(block->after);
        absorb_next(block);
    }
    if (block->before && block->before->is_free) {
        block = block->before;
        unlist(block);
        absorb_next(block);
    }
    list_as_free(block);
}

static void keep_only(nt_block *block, size_t bytes) {
    const size_t spare = block->bytes - bytes;
    if (spare < (block->pool->small ? GRAIN : SMALL_BLOCK + 1)) return;
    nt_block *rest = new_record(block->pool);
    if (!rest) return;
    rest->data = block->data + bytes;
    rest->bytes = spare;
    rest->before = block;
    rest->after = block->after;
    if (rest->after) rest->after->before = rest;
    block->after = rest;
    block->bytes = bytes;
    list_as_free(rest);
}

static void collect_finished_uses(heap *h) {
    size_t kept = 0;
    for (size_t i = 0; i < h->pending_count; i++) {
        const pending_use use = h->pending[i];
        if (!nt_gpu->event_done(use.gpu, use.event)) {
            h->pending[kept++] = use;
            continue;
        }
        nt_gpu->event_destroy(use.gpu, use.event);
        if (--use.block->events_left == 0) recycle(use.block);
    }
    h->pending_count = kept;
}

static nt_block *try_block(heap *h, const nt_stream *stream, size_t bytes) {
    collect_finished_uses(h);
    pool *p = pool_of(h, stream, bytes <= SMALL_BLOCK);
    if (!p) return NULL;
    nt_block *block;
    if (is_cached(h, bytes) || p->owner) {
        bytes = round_up(bytes, GRAIN);
        const size_t at = free_position(p, bytes, NULL);
        if (at < p->free_count &&
            (p->free[at]->bytes < HUGE_BLOCK || p->free[at]->bytes / 4 < bytes)) {
            block = unlist_at(p, at);
        } else {
            const size_t idle = h->stats.reserved_bytes - h->stats.allocated_bytes;
            if (h->kind == HOST && idle > HOST_IDLE_LIMIT) release_idle_segments(h);
            const bool medium = !p->small && bytes < MEDIUM_BLOCK;
            block = new_segment(p, medium ? MEDIUM_SEGMENT : round_up(bytes, SMALL_SEGMENT));
        }
        if (block) keep_only(block, bytes);
    } else if ((block = new_segment(p, h->kind == GPU ? round_up(bytes, GPU_WORD) : bytes))) {
        block->alone = true;
    }
    if (!block) return NULL;
    h->stats.allocations++;
    h->stats.allocated_bytes += block->bytes;
    if (h->stats.allocated_bytes > h->stats.peak_allocated_bytes)
        h->stats.peak_allocated_bytes = h->stats.allocated_bytes;
    return block;
}

static void empty_heap(heap *h) {
    bool busy[NT_MAX_GPUS] = {false};
    nt_lock(&h->mutex);
    for (size_t i = 0; i < h->pending_count; i++) busy[h->pending[i].gpu] = true;
    /* Releasing waits for the GPU anyway, but with our lock held and deaf to Ctrl-C. */
    if (h->kind == GPU && h->stats.reserved_bytes > h->stats.allocated_bytes) busy[h->gpu] = true;
    nt_unlock(&h->mutex);
    for (int gpu = 0; gpu < NT_MAX_GPUS; gpu++)
        if (busy[gpu]) nt_gpu->synchronize(gpu);
    nt_lock(&h->mutex);
    collect_finished_uses(h);
    release_idle_segments(h);
    nt_unlock(&h->mutex);
}

static nt_label size_text(size_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB"};
    double amount = (double)bytes / 1024;
    int unit = 0;
    for (; amount >= 1024 && unit < 2; unit++) amount /= 1024;
    nt_label label;
    snprintf(label.str, sizeof label.str, "%.2f %s", amount, units[unit]);
    return label;
}

static void report_exhaustion(const heap *h, size_t bytes, nt_memory_stats stats) {
    const nt_device device = h->kind == GPU ? NT_CUDA(h->gpu) : NT_CPU;
    size_t free_bytes, total_bytes;
    nt_memory_info(device, &free_bytes, &total_bytes);
    nt_fail(NT_ERROR_MEMORY,
            "%s out of memory: tried to allocate %s on %s, where %s of %s is free; tensors hold %s "
            "and %s more is reserved between them. Use a smaller batch or model, or free tensors%s",
            h->kind == GPU      ? "CUDA"
            : h->kind == PINNED ? "pinned host"
                                : "host",
            size_text(bytes).str, nt_device_text(device).str, size_text(free_bytes).str,
            size_text(total_bytes).str, size_text(stats.allocated_bytes).str,
            size_text(stats.reserved_bytes - stats.allocated_bytes).str,
            h->limit_bytes ? ", or raise the memory fraction of this process" : "");
}

static nt_block *new_block(heap *h, const nt_stream *stream, size_t bytes) {
    if (nt_failed()) return NULL;
    nt_lock(&h->mutex);
    nt_block *block = try_block(h, stream, bytes);
    nt_unlock(&h->mutex);
    if (block || nt_failed()) return block;
    empty_heap(h);
    nt_lock(&h->mutex);
    block = try_block(h, stream, bytes);
    h->stats.retries++;
    h->stats.failures += !block;
    const nt_memory_stats stats = h->stats;
    nt_unlock(&h->mutex);
    if (!block) report_exhaustion(h, bytes, stats);
    return block;
}

_Thread_local size_t nt_bytes_requested[2];

nt_block *nt_block_new(nt_device device, size_t bytes) {
    const nt_stream *stream = device.type == NT_DEVICE_CUDA ? nt_stream_for(device) : NULL;
    nt_budget *budget = nt_budget_charge(device, bytes);
    nt_block *block = new_block(heap_of_device(device), stream, bytes);
    if (!block) {
        nt_budget_refund(budget, bytes);
        return NULL;
    }
    block->budget = budget;
    block->charged = bytes;
    nt_bytes_requested[device.type == NT_DEVICE_CUDA] += bytes;
    return block;
}

nt_block *nt_pinned_block_new(size_t bytes) {
    return new_block(heap_of(PINNED, nt_device_resolve(NT_CUDA(-1)).index), NULL, bytes);
}

void *nt_block_data(const nt_block *block) { return block->data; }

void nt_block_used_on(nt_block *block, nt_stream *stream) {
    heap *h = block->pool->heap;
    if (h->kind == HOST || thread_pool || stream == block->pool->stream ||
        stream->device.type != NT_DEVICE_CUDA)
        return;
    nt_lock(&h->mutex);
    bool known = false;
    for (size_t i = 0; i < block->user_count; i++) known |= block->users[i] == stream;
    if (!known &&
        nt_reserve(&block->users, &block->user_capacity, block->user_count + 1, sizeof(void *)))
        block->users[block->user_count++] = stream;
    nt_unlock(&h->mutex);
}

bool nt_block_has_other_users(const nt_block *block) { return block && block->user_count > 0; }

/* A use that cannot be tracked never ends: the block is lost, but not handed out too early. */
static void await_users(heap *h, nt_block *block) {
    nt_saved_error error;
    nt_error_set_aside(&error);
    block->events_left = (int)block->user_count;
    while (block->user_count) {
        const nt_stream *stream = block->users[--block->user_count];
        pending_use use = {block, nt_gpu->event_create(stream->device.index, false),
                           stream->device.index};
        if (!use.event) continue;
        nt_gpu->event_record(use.event, stream);
        nt_reserve(&h->pending, &h->pending_capacity, h->pending_count + 1, sizeof use);
        if (nt_failed()) nt_gpu->event_destroy(use.gpu, use.event);
        else h->pending[h->pending_count++] = use;
    }
    nt_error_put_back(&error);
}

void nt_block_free(nt_block *block) {
    if (!block) return;
    nt_budget_refund(block->budget, block->charged);
    block->budget = NULL;
    heap *h = block->pool->heap;
    if (h->fork_generation != nt_fork_generation()) return;
    nt_lock(&h->mutex);
    h->stats.allocations--;
    h->stats.allocated_bytes -= block->bytes;
    if (block->user_count) await_users(h, block);
    else recycle(block);
    nt_unlock(&h->mutex);
}

/* Nothing is handed out from its blocks again. They go back to the driver when the cache is
 * emptied, which waits for the replays that are under way. */
static void destroy_pool(void *object) {
    for (int gpu = 0; gpu < NT_MAX_GPUS; gpu++) {
        heap *h = atomic_load(&heaps[GPU + gpu]);
        if (!h || h->fork_generation != nt_fork_generation()) continue;
        nt_lock(&h->mutex);
        for (pool *p = h->pools; p; p = p->next)
            if (p->owner == object) p->owner = NULL;
        nt_unlock(&h->mutex);
    }
    free(object);
}

nt_memory_pool *nt_memory_pool_new(void) {
    return nt_failed() ? NULL : nt_scope_adopt(nt_object_new(sizeof(nt_memory_pool), destroy_pool));
}

void nt_set_thread_pool(nt_memory_pool *private_pool) { thread_pool = private_pool; }

const nt_memory_pool *nt_pool_of(const nt_block *block) {
    return block ? block->pool->owner : NULL;
}

void nt_set_memory_limit(nt_device device, size_t bytes) {
    heap *h = heap_of_device(nt_device_resolve(device));
    if (nt_failed()) return;
    nt_lock(&h->mutex);
    h->limit_bytes = bytes ? bytes : 1;
    nt_unlock(&h->mutex);
}

void nt_empty_cache(void) {
    for (int i = 0; i < GPU + NT_MAX_GPUS && !nt_failed(); i++) {
        heap *h = atomic_load(&heaps[i]);
        if (h && h->fork_generation == nt_fork_generation()) empty_heap(h);
    }
}

nt_memory_stats nt_memory_stats_of(nt_device device) {
    heap *h = heap_of_device(nt_device_resolve(device));
    if (nt_failed()) return (nt_memory_stats){0};
    nt_lock(&h->mutex);
    const nt_memory_stats stats = h->stats;
    nt_unlock(&h->mutex);
    return stats;
}

void nt_reset_peak_memory(nt_device device) {
    heap *h = heap_of_device(nt_device_resolve(device));
    if (nt_failed()) return;
    nt_lock(&h->mutex);
    h->stats.peak_allocated_bytes = h->stats.allocated_bytes;
    h->stats.peak_reserved_bytes = h->stats.reserved_bytes;
    nt_unlock(&h->mutex);
}

size_t nt_memory_room(nt_device device) {
    size_t free_bytes, total_bytes;
    nt_memory_info(device, &free_bytes, &total_bytes);
    heap *h = heap_of_device(nt_device_resolve(device));
    if (!h || nt_failed()) return 0;
    nt_lock(&h->mutex);
    size_t most = free_bytes + h->stats.reserved_bytes;
    if (h->limit_bytes && h->limit_bytes < most) most = h->limit_bytes;
    const size_t room = most > h->stats.allocated_bytes ? most - h->stats.allocated_bytes : 0;
    nt_unlock(&h->mutex);
    const size_t allowed = nt_budget_room(device);
    return allowed < room ? allowed : room;
}
