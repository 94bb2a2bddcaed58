/* Graphs that a program captures by hand. A graph is a list of kernel calls, and a replay runs
 * their launchers inside a batch, as a compiled plan does. So the runtime makes the CUDA graphs,
 * and a vendor library, the autotuner and a new random state work as they do anywhere else. */
#include "novatorch/cuda_graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "dispatch/capture.h"
#include "ops/ops.h"
#include "tensor/pool.h"

typedef struct {
    const nt_op *op; /* NULL between two parts */
    nt_call call;
} step;

typedef struct {
    nt_generator *generator;
    uint64_t origin, count;
    nt_random_state first;
} draws;

struct nt_cuda_graph {
    nt_object object;
    nt_device device;
    nt_memory_pool *pool;
    step *steps;
    draws *draws;
    void **copies;  /* the memory that the steps point to */
    void **batches; /* the runtime's memory of each part */
    size_t step_count, step_capacity, draw_count, draw_capacity, copy_count, copy_capacity;
    size_t part_count, batch_capacity;
    nt_map kept; /* storages from outside the pool, and expressions, by their addresses */
};

static _Thread_local nt_cuda_graph *open_graph;

static void destroy(void *object) {
    nt_cuda_graph *graph = object;
    for (size_t i = 0; i < graph->part_count; i++) nt_gpu->batch_forget(graph->batches[i]);
    for (size_t i = 0; i < graph->copy_count; i++) free(graph->copies[i]);
    for (size_t i = 0; i < graph->draw_count; i++) nt_release(graph->draws[i].generator);
    nt_map_clear(&graph->kept, nt_release);
    nt_release(graph->pool);
    free(graph->batches);
    free(graph->copies);
    free(graph->draws);
    free(graph->steps);
    free(graph);
}

static void keep(const void *object) {
    nt_map *kept = &open_graph->kept;
    if (object && !nt_map_get(kept, &object, sizeof object) &&
        nt_map_put(kept, &object, sizeof object, (void *)object))
        nt_retain((void *)object);
}

/* The program may drop a tensor that the graph still reads or writes. What lies in a pool is safe,
 * and must not be kept, or later temporaries could not reuse its memory. */
static void keep_operands(const nt_invocation *call) {
    for (int i = 0; call->device.type == NT_DEVICE_CUDA && i < call->in.count + call->out_count;
         i++) {
        const nt_tensor *x = i < call->in.count ? call->in.items[i] : call->out[i - call->in.count];
        const nt_storage *storage = x ? x->storage : NULL;
        if (storage && (storage->device.type == NT_DEVICE_CUDA || storage->pinned) &&
            !storage->deferred && nt_pool_of(storage->block) != open_graph->pool)
            keep(storage);
    }
}

static void *copy_of(const void *data, size_t bytes) {
    nt_cuda_graph *graph = open_graph;
    if (!bytes ||
        !nt_reserve(&graph->copies, &graph->copy_capacity, graph->copy_count + 1, sizeof(void *)))
        return NULL;
    void *copy = graph->copies[graph->copy_count++] = nt_allocate(1, bytes);
    return copy ? memcpy(copy, data, bytes) : NULL;
}

static nt_array *copy_arrays(const nt_array *arrays, int count) {
    nt_array *copies = copy_of(arrays, (size_t)count * sizeof *arrays);
    for (nt_array *array = copies; copies && array < copies + count; array++) {
        array->shape = copy_of(array->shape, (size_t)array->ndim * sizeof(int64_t));
        array->strides = copy_of(array->strides, (size_t)array->ndim * sizeof(int64_t));
        if (array->on_host) array->data = copy_of(array->data, nt_dtype_size(array->dtype));
    }
    return copies;
}

static nt_stage copy_stage(nt_stage stage) {
    keep(stage.expr);
    return stage.expr ? (nt_stage){stage.expr, copy_arrays(stage.in, stage.expr->input_count),
                                   copy_arrays(stage.out, stage.expr->result_count)}
                      : stage;
}

static void append(step added) {
    nt_cuda_graph *graph = open_graph;
    if (!nt_failed() &&
        nt_reserve(&graph->steps, &graph->step_capacity, graph->step_count + 1, sizeof added))
        graph->steps[graph->step_count++] = added;
}

static void take_kernel(const nt_op *op, const nt_call *call) {
    if (!nt_same_device(call->device, open_graph->device))
        nt_fail(NT_ERROR_RUNTIME, "%s: it runs on %s, but the graph that is captured is for %s",
                call->name, nt_device_text(call->device).str,
                nt_device_text(open_graph->device).str);
    else if (call->attrs && !op->attrs_bytes)
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: a CUDA graph cannot capture it; call it between graphs",
                call->name);
    if (nt_failed()) return;
    nt_call copy = *call;
    keep(nt_expr_among(op, call->attrs));
    copy.attrs = copy_of(call->attrs, op->attrs_bytes);
    copy.in = copy_arrays(call->in, call->in_count);
    copy.out = copy_arrays(call->out, call->out_count);
    copy.prologue = copy_stage(call->prologue);
    copy.epilogue = copy_stage(call->epilogue);
    append((step){op, copy});
}

static nt_tensor *host_operand(nt_tensor *x, bool is_read, bool non_blocking) {
    if (x->storage->pinned && (is_read || non_blocking)) return x;
    if (!is_read)
        return nt_fail(NT_ERROR_RUNTIME,
                       "a value on the GPU cannot be read while a CUDA graph is captured, since it "
                       "is not computed yet; keep item(), printing and ops whose result's size "
                       "depends on the data outside the capture");
    x = nt_clone(x, NT_PRESERVE_FORMAT);
    if (x) keep(x->storage);
    return x;
}

static nt_random_state take_draw(nt_generator *generator, nt_random_state state, int64_t count) {
    nt_cuda_graph *graph = open_graph;
    size_t at = 0;
    while (at < graph->draw_count && graph->draws[at].generator != generator) at++;
    if (at == graph->draw_count) {
        if (!nt_reserve(&graph->draws, &graph->draw_capacity, at + 1, sizeof(draws))) return state;
        graph->draws[graph->draw_count++] =
            (draws){.generator = nt_retain(generator), .origin = nt_new_origin(), .first = state};
    }
    draws *own = &graph->draws[at];
    const uint64_t distance = state.offset - own->first.offset;
    if (state.seed != own->first.seed || distance > INT32_MAX)
        nt_fail(NT_ERROR_RUNTIME, "a generator cannot be seeded while a CUDA graph is captured");
    else if (distance + (uint64_t)count > own->count) own->count = distance + (uint64_t)count;
    return nt_relative_state(own->origin, (uint32_t)distance);
}

static bool add_part(nt_cuda_graph *graph) {
    if (!nt_reserve(&graph->batches, &graph->batch_capacity, graph->part_count + 1, sizeof(void *)))
        return false;
    graph->batches[graph->part_count++] = NULL;
    return true;
}

nt_cuda_graph *nt_cuda_graph_begin(nt_memory_pool *pool) {
    static const nt_capture_hooks hooks = {keep_operands, take_kernel, host_operand, take_draw};
    if (open_graph || !pool)
        return nt_fail(NT_ERROR_RUNTIME, "capture_begin: %s",
                       pool ? "this thread is capturing a graph already" : "pass a memory pool");
    nt_finish_recorded("a graph's capture began");
    const nt_device device = nt_device_resolve(NT_CUDA(-1));
    nt_cuda_graph *graph =
        nt_failed() ? NULL : nt_scope_adopt(nt_object_new(sizeof *graph, destroy));
    if (!graph || !add_part(graph)) return NULL;
    graph->device = device;
    graph->pool = nt_retain(pool);
    nt_autocast_clear_cache(); /* each cast must be in the graph, and none be used outside it */
    nt_set_thread_pool(pool);
    nt_capturing = &hooks;
    return open_graph = nt_retain(graph);
}

bool nt_is_capturing(void) { return nt_capturing != NULL; }

void nt_cuda_graph_divide(void) {
    nt_finish_recorded("a graph was divided");
    if (!open_graph) nt_fail(NT_ERROR_RUNTIME, "graph_divide: no graph is being captured");
    else if (add_part(open_graph)) append((step){0});
}

void nt_cuda_graph_end(void) {
    nt_cuda_graph *graph = open_graph;
    if (!graph) {
        nt_fail(NT_ERROR_RUNTIME, "capture_end: this thread is not capturing a graph");
        return;
    }
    nt_finish_recorded("a graph's capture ended");
    nt_autocast_clear_cache();
    for (size_t i = 0; i < graph->draw_count; i++) /* nothing has been drawn yet */
        nt_return_random(graph->draws[i].generator, graph->draws[i].first);
    nt_set_thread_pool(NULL);
    nt_capturing = NULL;
    open_graph = NULL;
    nt_release(graph);
}

void nt_cuda_graph_replay(nt_cuda_graph *graph, int part) {
    if (!graph || part < 0 || (size_t)part >= graph->part_count)
        nt_fail(NT_ERROR_VALUE, "replay: the graph has no part %d", part);
    else if (open_graph)
        nt_fail(NT_ERROR_RUNTIME, "replay: a graph cannot be replayed during a capture");
    nt_finish_recorded("a graph was replayed");
    if (nt_failed()) return;
    nt_autocast_clear_cache(); /* the graph may change a parameter unseen */
    for (const draws *own = graph->draws; part == 0 && own < graph->draws + graph->draw_count;
         own++)
        nt_move_origin(own->origin,
                       nt_take_random(own->generator, graph->device, (int64_t)own->count));
    nt_stream *stream = nt_stream_for(graph->device);
    const bool is_batched = nt_gpu->batch_begin(&graph->batches[part]);
    for (size_t i = 0; i < graph->step_count && part >= 0 && !nt_failed(); i++) {
        nt_call call = graph->steps[i].call;
        call.stream = stream;
        if (!graph->steps[i].op) part--;
        else if (part == 0) nt_run_kernel(graph->steps[i].op, &call);
    }
    if (is_batched) nt_gpu->batch_end();
}
