/* The key of recorded ops, and the graph that it describes. It is a stream of words:
 *     op:       descriptor, name, in_count, out_count, each attribute of its schema, each operand
 *     operand:  storage (-1 ends an absent one), dtype, flags, ndim, offset, sizes..., strides...
 * and after the last op NT_FLAG_DETERMINISTIC, and for each storage its bytes and flags. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/graph.h"

enum { ON_HOST = 1, ALSO_READ = 2, MINUS_INFINITY = 4 };
enum { HAS_MEMORY = 1, HELD = 2 };

static size_t words_of(size_t bytes) { return (bytes + sizeof(int64_t) - 1) / sizeof(int64_t); }

size_t nt_key_most_words(const nt_invocation *call) {
    const size_t operands = (size_t)call->in.count + (size_t)call->out_count;
    return 4 + call->op->attrs_bytes + operands * (5 + 2 * NT_MAX_DIMS);
}

static int64_t *put_operand(int64_t *word, const nt_tensor *x, int64_t flags) {
    *word++ = x ? x->storage->recorded_index : -1;
    if (!x) return word;
    *word++ = x->layout.dtype;
    *word++ = flags;
    *word++ = x->layout.ndim;
    *word++ = x->layout.offset;
    for (int d = 0; d < x->layout.ndim; d++) *word++ = x->layout.shape[d];
    for (int d = 0; d < x->layout.ndim; d++) *word++ = x->layout.strides[d];
    return word;
}

/* A plan knows this much of a number, since a score that is filled with it is masked. */
static bool is_minus_infinity(const nt_tensor *x) {
    return x && x->is_number && x->layout.dtype == NT_FLOAT64 &&
           *(const double *)x->storage->data == -(double)INFINITY;
}

void nt_key_add_op(nt_recorded *ops, const nt_invocation *call, const bool *in_place) {
    int64_t *word = ops->key + ops->key_length;
    *word++ = (intptr_t)call->op;
    *word++ = (intptr_t)call->name;
    *word++ = call->in.count;
    *word++ = call->out_count;
    for (const nt_attribute *a = call->op->attributes; a && a->name; word += words_of(a++->bytes)) {
        word[words_of(a->bytes) - 1] = 0;
        memcpy(word, (const char *)call->attrs + a->offset, a->bytes);
    }
    for (int i = 0; i < call->in.count; i++) {
        const nt_tensor *x = call->in.items[i];
        const bool on_host = x && call->device.type == NT_DEVICE_CUDA && nt_is_host_scalar(x);
        word = put_operand(word, x,
                           (on_host ? ON_HOST : 0) | (is_minus_infinity(x) ? MINUS_INFINITY : 0));
    }
    for (int i = 0; i < call->out_count; i++)
        word =
            put_operand(word, call->out[i], in_place[i] && !call->op->overwrites ? ALSO_READ : 0);
    ops->key_length = (size_t)(word - ops->key);
}

bool nt_key_complete(nt_recorded *ops) {
    if (!nt_reserve(&ops->key, &ops->key_capacity, ops->key_length + 1 + 2 * ops->storage_count,
                    sizeof *ops->key))
        return false;
    ops->key[ops->key_length++] = nt_flag_get(NT_FLAG_DETERMINISTIC);
    for (size_t b = 0; b < ops->storage_count; b++) {
        const nt_storage *storage = ops->storages[b];
        const bool held = storage->exposed || !nt_has_one_reference(storage);
        ops->key[ops->key_length++] = (int64_t)storage->bytes;
        ops->key[ops->key_length++] = (storage->deferred ? 0 : HAS_MEMORY) | (held ? HELD : 0);
    }
    return true;
}

static const int64_t *take_operand(const int64_t *word, const nt_graph *graph,
                                   nt_operand *operand) {
    *operand = (nt_operand){0};
    const int64_t storage = *word++;
    if (storage < 0) return word;
    nt_layout *layout = &operand->layout;
    operand->buffer = graph->buffers[storage];
    layout->dtype = (nt_dtype)*word++;
    operand->on_host = *word & ON_HOST;
    operand->is_minus_infinity = *word & MINUS_INFINITY;
    operand->also_read = *word++ & ALSO_READ;
    layout->ndim = (int)*word++;
    layout->offset = *word++;
    for (int d = 0; d < layout->ndim; d++) layout->shape[d] = *word++;
    for (int d = 0; d < layout->ndim; d++) layout->strides[d] = *word++;
    return word;
}

typedef struct {
    nt_operand *operands;
    int64_t *attrs;
    size_t operand_capacity, attrs_capacity;
} scratch;

static const int64_t *take_step(const int64_t *word, nt_graph *graph, int source, scratch *room) {
    nt_step step = {.op = (const nt_op *)(intptr_t)word[0],
                    .name = (const char *)(intptr_t)word[1],
                    .source = source,
                    .in_count = (int)word[2],
                    .out_count = (int)word[3]};
    word += 4;
    const int count = step.in_count + step.out_count;
    if (!nt_reserve(&room->operands, &room->operand_capacity, (size_t)count + 1, sizeof *step.in) ||
        !nt_reserve(&room->attrs, &room->attrs_capacity, words_of(step.op->attrs_bytes) + 1,
                    sizeof *room->attrs))
        return NULL;
    step.attrs = memset(room->attrs, 0, step.op->attrs_bytes);
    for (const nt_attribute *a = step.op->attributes; a && a->name; word += words_of(a++->bytes))
        memcpy((char *)room->attrs + a->offset, word, a->bytes);
    step.in = room->operands;
    step.out = step.in + step.in_count;
    for (int i = 0; i < count; i++) word = take_operand(word, graph, &step.in[i]);
    for (int i = 0; nt_is_pointwise(&step) && i < step.in_count; i++)
        if (!step.in[i].on_host) nt_expand_to(&step.in[i].layout, &step.out->layout);
    return nt_graph_insert(graph, NULL, &step) ? word : NULL;
}

bool nt_graph_of(nt_graph *graph, const nt_recorded *ops) {
    *graph = (nt_graph){.device = ops->stream->device, .forced = nt_fusion_is_forced()};
    const int64_t *word = ops->key + ops->key_length - 2 * ops->storage_count;
    for (size_t b = 0; b < ops->storage_count; b++, word += 2) {
        nt_buffer *buffer = nt_graph_new_buffer(graph, (size_t)word[0]);
        if (!buffer) return false;
        buffer->is_recorded = true;
        buffer->has_memory = word[1] & HAS_MEMORY;
        buffer->held = word[1] & HELD;
    }
    scratch room = {0};
    word = ops->key;
    for (int i = 0; word && i < ops->op_count; i++) word = take_step(word, graph, 1 + i, &room);
    for (size_t b = 0; b < graph->buffer_count; b++)
        graph->buffers[b]->was_written = graph->buffers[b]->writes;
    free(room.operands);
    free(room.attrs);
    return word != NULL;
}
