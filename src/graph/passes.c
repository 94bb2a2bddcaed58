/* The passes over a graph, in their order, and why that is the order. */
#include "base/compiler.h"
#include "dispatch/attrs/reduce.h"
#include "graph/rewrite.h"

typedef enum {
    EVERYWHERE = 0,
    BACKWARDS = 1, /* it goes from the last step to the first */
    ONLY_GPU = 2,  /* it pays where launches are dear and arithmetic is cheap */
    ONLY_REDUCTIONS = 4,
    NO_REDUCTIONS = 8,
} pass_flags;

/* Each rule is in the file of rewrites/ that its first argument names. */
/* clang-format off */
#define PASSES(X)                                                                                  \
    /* First come those that make values plain and remove steps, so that the others see through    \
     * in-place ops and can count readers. */                                                      \
    X(in_place, nt_split_overwritten_buffer, EVERYWHERE)                                           \
    X(dead_steps, nt_drop_dead_step, BACKWARDS)                                                    \
    /* Layouts are settled while every step is still one op. */                                    \
    X(channels_last, nt_plan_channels_last, EVERYWHERE)                                            \
    X(copies, nt_skip_copy, EVERYWHERE)                                                            \
    /* Attention is recognised while each of its steps is still one op. */                         \
    X(attention, nt_fuse_attention, EVERYWHERE)                                                    \
    X(dead_steps, nt_drop_dead_step, BACKWARDS)                                                    \
    X(repeated_steps, nt_share_repeated_step, EVERYWHERE)                                          \
    /* These look for lone casts and plain matmuls, which later fusion would hide. The projection  \
     * saves more than the loss alone, so it has the first pick. */                                \
    X(widening, nt_skip_widening_of_logits, ONLY_GPU)                                              \
    X(widening, nt_skip_widening_before_sum, ONLY_GPU)                                             \
    X(chunked_loss, nt_chunk_linear_cross_entropy, EVERYWHERE)                                     \
    X(linear_cross_entropy, nt_fuse_linear_cross_entropy, EVERYWHERE)                              \
    X(cross_entropy, nt_fuse_cross_entropy_with_gradient, EVERYWHERE)                              \
    X(matmul_sum, nt_fuse_sum_of_matmuls, ONLY_GPU)                                                \
    /* These add small steps, for pointwise fusion to absorb. Recomputing goes backwards, since a  \
     * repeated step is in turn a late reader of those that feed it. */                            \
    X(recompute, nt_recompute_cheap_step, BACKWARDS | ONLY_GPU)                                    \
    X(dead_steps, nt_drop_dead_step, BACKWARDS)                                                    \
    X(halves, nt_cut_into_halves, EVERYWHERE)                                                      \
    /* Pointwise steps grow as far as they can, so that each op below takes a whole expression. A  \
     * row reduction saves several passes over memory, so it picks before those ops. */            \
    X(pointwise, nt_fuse_pointwise_producer, EVERYWHERE)                                           \
    X(pointwise, nt_fuse_pointwise_sibling, EVERYWHERE)                                            \
    X(row_reduction, nt_grow_row_reduction, EVERYWHERE)                                            \
    X(copies, nt_forward_copy, EVERYWHERE)                                                         \
    /* Between a matmul and a norm, an expression is free in the norm, which memory bounds, while  \
     * in the matmul it holds up the tensor cores. So prologues come before epilogues. */          \
    X(prologue, nt_fuse_prologue, NO_REDUCTIONS)                                                   \
    X(epilogue, nt_fuse_epilogue, NO_REDUCTIONS)                                                   \
    X(norm_output, nt_recompute_norm_output, EVERYWHERE)                                           \
    /* A sum that joins another kernel needs no launch. Only the others take in expressions. */    \
    X(sums, nt_fuse_sum, EVERYWHERE)                                                               \
    X(prologue, nt_fuse_prologue, ONLY_REDUCTIONS)                                                 \
    X(epilogue, nt_fuse_epilogue, ONLY_REDUCTIONS)                                                 \
    /* An expression that has found no other op may take in gathers and a scatter. */              \
    X(indexed_rows, nt_fuse_indexed_rows, ONLY_GPU)                                                \
    X(dead_steps, nt_drop_dead_step, BACKWARDS)                                                    \
    /* Last, for the casts that nothing has taken. */                                              \
    X(wide_result, nt_widen_result_of_matmul, ONLY_GPU)                                            \
    X(batch_casts, nt_batch_casts, ONLY_GPU)
/* clang-format on */

typedef struct {
    const char *name;
    nt_rule *rule;
    unsigned flags;
} pass;

#define DECLARE(file, rule, flags) nt_rule rule;
#define ENTRY(file, rule, flags) {#file, rule, flags},
PASSES(DECLARE) // NOLINT(readability-redundant-declaration): some rules run twice
static const pass passes[] = {PASSES(ENTRY)};

static void run_pass(nt_graph *graph, const pass *p) {
    if (p->flags & ONLY_GPU && graph->device.type == NT_DEVICE_CPU && !graph->forced) return;
    const bool backwards = p->flags & BACKWARDS;
    for (nt_step *at = backwards ? graph->last : graph->first; at && !nt_failed();
         at = backwards ? at->previous : at->next) {
        if (!at->op || p->flags & (at->op == &nt_op_reduce ? NO_REDUCTIONS : ONLY_REDUCTIONS))
            continue;
        for (nt_step *step = at; step && !nt_failed();) {
            const nt_scope scope = nt_scope_begin(); /* for the expressions that it tries */
            step = p->rule(graph, step);
            nt_scope_end(scope);
        }
    }
    nt_graph_sweep(graph);
    if (graph->forced && !nt_failed()) nt_verify(graph, p->name);
}

void nt_run_passes(nt_graph *graph, bool all) {
    if (!all) run_pass(graph, &(pass){"dead_steps", nt_drop_dead_step, BACKWARDS});
    for (int i = 0; all && i < NT_COUNT_OF(passes); i++) run_pass(graph, &passes[i]);
}
