/* Where the logits would take much of the memory that is left, the output projection, cross-entropy
 * and the matmuls that read its gradient run a few rows at a time. */
#include "dispatch/attrs/chunked_loss.h"
#include "base/compiler.h"
#include "dispatch/attrs/matmul.h"
#include "graph/rewrites/cross_entropy.h"
#include "tensor/budget.h"

/* Parts of the memory that is left: what the logits may take, and what a chunk of them does. */
enum { LOGITS_SHARE = 4, CHUNK_SHARE = 16 };
/* Smaller chunks would be slower, and save little. */
enum { ROW_MULTIPLE = 128, LEAST_CHUNKED_BYTES = 1 << 20 };

typedef struct {
    nt_step *steps[5];
    int count;
    nt_operand in[NT_CHUNKED_INPUTS], out[NT_CHUNKED_OUTPUTS];
} pattern;

static nt_operand transposed(nt_operand matrix) {
    const nt_layout old = matrix.layout;
    for (int d = 0; d < 2; d++) {
        matrix.layout.shape[d] = old.shape[!d];
        matrix.layout.strides[d] = old.strides[!d];
    }
    return matrix;
}

/* A matmul with the gradient on its right is taken as the transpose of one with it on its left. */
static bool take_reader(pattern *p, const nt_operand *use, const nt_operand *dx) {
    nt_step *matmul = use->step;
    const int side = (int)(use - matmul->in), sums_rows = nt_row_dimension(use, dx) != side;
    if (p->in[NT_CHUNKED_RIGHT + sums_rows].buffer) return false;
    p->in[NT_CHUNKED_RIGHT + sums_rows] = side ? transposed(matmul->in[0]) : matmul->in[1];
    p->out[NT_CHUNKED_PRODUCT + sums_rows] = side ? transposed(*matmul->out) : *matmul->out;
    p->steps[p->count++] = matmul;
    return true;
}

static bool take_backward(pattern *p, const nt_step *forward) {
    const nt_operand *reader = forward->out[NT_LOSS_STATISTICS].next_use;
    if (!reader) return true;
    nt_step *backward = reader->step;
    if (nt_cross_entropy_behind(backward) != forward || !nt_feeds_matmuls(backward->out, false))
        return false;
    p->steps[p->count++] = backward;
    p->in[NT_CHUNKED_DLOSS] = backward->in[NT_LOSS_DLOSS];
    for (const nt_operand *use = backward->out->next_use; use; use = use->next_use)
        if (!take_reader(p, use, backward->out)) return false;
    return true;
}

nt_step *nt_chunk_linear_cross_entropy(nt_graph *graph, nt_step *forward) {
    const nt_operand *logits = nt_input(forward, &nt_op_cross_entropy, NT_LOSS_X);
    nt_step *matmul = nt_step_of(nt_last_write(logits), &nt_op_matmul);
    if (!matmul || !nt_same_operand(matmul->out, logits) ||
        logits->buffer->bytes < LEAST_CHUNKED_BYTES)
        return NULL;
    const size_t room = nt_memory_room(graph->device);
    const size_t row_bytes = logits->buffer->bytes / (size_t)logits->layout.shape[0];
    const int64_t chunk_rows =
        nt_round_up((int64_t)(room / CHUNK_SHARE / row_bytes) + 1, ROW_MULTIPLE);
    if (logits->buffer->bytes <= room / LOGITS_SHARE || chunk_rows >= logits->layout.shape[0])
        return NULL;

    pattern p = {{matmul, forward}, 2, .out = {forward->out[NT_LOSS_VALUES]}};
    for (int i = 0; i < matmul->in_count; i++) p.in[NT_CHUNKED_A + i] = matmul->in[i];
    p.in[NT_CHUNKED_TARGETS] = forward->in[NT_LOSS_TARGETS];
    if (!take_backward(&p, forward)) return NULL;
    const nt_chunked_loss_attrs attrs = {*(const nt_cross_entropy_attrs *)forward->attrs,
                                         chunk_rows};
    const nt_step draft = {.op = &nt_op_chunked_loss,
                           .name = nt_op_chunked_loss.name,
                           .attrs = &attrs,
                           .in = p.in,
                           .in_count = NT_CHUNKED_INPUTS,
                           .out = p.out,
                           .out_count = NT_CHUNKED_OUTPUTS};
    return nt_replace(graph, (nt_steps){p.steps, p.count}, &draft);
}
