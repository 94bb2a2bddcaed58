/* Attention that a program has written out, as softmax(f(q k^T)) v, where f scales and masks. */
#ifndef NT_GRAPH_REWRITES_ATTENTION_H
#define NT_GRAPH_REWRITES_ATTENTION_H

#include "graph/rewrite.h"

enum { NT_MOST_SCORE_STEPS = 8, NT_MOST_SCORE_INPUTS = 3 };
enum { NT_SCORES_CAST = 1, NT_SCORES_SCALED = 2, NT_SCORES_ADDED = 4, NT_SCORES_FILLED = 8 };

/* One step of f. It scales by one number, adds a tensor, or fills some scores with -inf. */
typedef struct {
    unsigned kind;
    const nt_operand *scores;            /* one of its inputs */
    nt_operand in[NT_MOST_SCORE_INPUTS]; /* all of them, in the shape `unfolded` */
} nt_score_step;

/* A matmul, transposed if need be, so that the scores or the weights are `left`. */
typedef struct {
    nt_step *step; /* NULL if there is none */
    nt_operand left, right, out;
} nt_score_product;

/* The matrices are [batch * heads, length, depth]. */
typedef struct {
    nt_layout scores;   /* [batch, heads, queries, keys] */
    nt_layout unfolded; /* the same, with as many dimensions as the step that has most */
    nt_operand q, k;
    nt_score_step steps[NT_MOST_SCORE_STEPS]; /* the last one first */
    int step_count;
    unsigned kinds;
    nt_score_product output, dq, dk, dv; /* output.right is v */
    nt_operand output_gradient;
    nt_step *softmax_backward, *first_backward; /* NULL without a backward pass */
    bool shows_gradient; /* something else reads the scores' gradient, as a learned bias does */
    const nt_step *last;
} nt_written_attention;

/* Whether the softmax is that of such attention, and nothing else reads the scores, the weights or
 * the weights' gradient. All the operands that it finds keep their values up to the step `last`. */
bool nt_find_attention(nt_written_attention *found, const nt_step *softmax);

#endif
