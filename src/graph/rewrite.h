/* What rewrites are written with: the matcher, and nt_replace.
 *
 * A rule looks at one step. If its pattern is there, it builds a draft and returns what nt_replace
 * gives. The matcher passes NULL along, so a pattern is a few calls and then one test. */
#ifndef NT_GRAPH_REWRITE_H
#define NT_GRAPH_REWRITE_H

#include "graph/graph.h"

/* Returns the step that it made, which it is then shown too, or NULL. */
typedef nt_step *nt_rule(nt_graph *graph, nt_step *step);

/* Runs every pass, or if not `all`, only the one that drops dead steps. */
void nt_run_passes(nt_graph *graph, bool all);
/* Fails, naming the pass that ran last, unless the graph is sound. */
bool nt_verify(const nt_graph *graph, const char *pass);

/* ---- The matcher ---- */

/* How many recorded ops apart two steps may be and still be fused, since their operands stay in
 * memory meanwhile. */
#define NT_REACH 64

static inline bool nt_are_within(const nt_step *a, const nt_step *b, int ops) {
    const int64_t most = ops * NT_STEP_SPACING;
    return a->position - b->position <= most && b->position - a->position <= most;
}

/* Input `index` of the step, if the step is of that op and has the operand. */
nt_operand *nt_input(const nt_step *step, const nt_op *op, int index);
/* The operand's step, if it is of that op. */
nt_step *nt_step_of(const nt_operand *operand, const nt_op *op);

/* The last output before the operand's step that writes its buffer. */
nt_operand *nt_last_write(const nt_operand *operand);
/* The same, if it is within reach. */
nt_operand *nt_producer(const nt_operand *operand);
/* The next input within reach that reads the operand's buffer, before that is written again. Pass
 * the result to get the one after it. */
nt_operand *nt_next_consumer(const nt_operand *operand);

/* Whether nothing has written the input's buffer from the step `since` on. */
bool nt_is_unchanged_since(const nt_operand *input, const nt_step *since);
/* Whether nothing writes the operand's buffer after its step, up to and including `last`. */
bool nt_keeps_value(const nt_operand *operand, const nt_step *last);

/* Whether it is its step's output 0, or a result of the epilogue that took that. */
bool nt_is_result(const nt_operand *operand);
/* Whether its buffer is a value that one step makes and nothing outside the graph sees. */
bool nt_is_temporary(const nt_operand *operand);
/* Whether, beyond that, exactly so many inputs read it. */
bool nt_is_temporary_read(const nt_operand *operand, int reads);
/* Whether the step only copies its one input to its one output, converting the dtype or not. */
bool nt_is_copy(const nt_step *step);
bool nt_is_plain_copy(const nt_step *step); /* one that converts nothing */
/* The one primitive that a pointwise step applies to its inputs, in their order, before a cast or
 * not. NT_PRIMITIVE_COUNT for any other step. */
int nt_primitive_of(const nt_step *step);
/* What a reduction with nothing fused into it divides its sum by. 0 for any other step. */
double nt_divisor_of_sum(const nt_step *step);

/* ---- Layouts ---- */

bool nt_same_layout(const nt_layout *a, const nt_layout *b);
bool nt_same_operand(const nt_operand *a, const nt_operand *b);
/* False proves that the two have no element in common. */
bool nt_may_overlap(const nt_operand *a, const nt_operand *b);
bool nt_covers_buffer(const nt_operand *operand);
/* `from` and `to` are layouts of the same elements in memory, with any shapes. Turns `layout`,
 * which has from's shape, into one of to's shape, such that positions that address one element
 * through `from` and `to` address one element through the two. False if there is none. */
bool nt_carry_layout(nt_layout *layout, const nt_layout *from, const nt_layout *to);
/* `from`, which is dense at offset 0, and `to` are layouts of one shape. Turns a view of some of
 * from's elements into one of the same elements of `to`. False, with no change, if there is none.
 */
bool nt_move_view(nt_layout *view, const nt_layout *from, const nt_layout *to);
/* The other operand of a copy, in the shape of `like`, which is `operand` as another step sees it.
 * False if the step of `operand` is no copy. */
bool nt_across_copy(const nt_operand *operand, const nt_operand *like, nt_operand *other);
/* A packed operand of the model's shape, dtype and order of dimensions, in a new buffer. */
nt_operand nt_new_operand(nt_graph *graph, const nt_layout *model);

/* ---- Replacing ---- */

typedef struct {
    nt_step *const *items; /* in any order */
    int count;
} nt_steps;

#define NT_STEPS(...) \
    ((nt_steps){(nt_step *[]){__VA_ARGS__}, sizeof((nt_step *[]){__VA_ARGS__}) / sizeof(nt_step *)})
/* In a draft. */
#define NT_OPERANDS(side, ...)           \
    .side = (nt_operand[]){__VA_ARGS__}, \
    .side##_count = sizeof((nt_operand[]){__VA_ARGS__}) / sizeof(nt_operand)

/* Puts the draft in the place of the old steps, and returns it. It changes nothing, and returns
 * NULL, unless all of this holds:
 * - Whatever the old steps wrote, and something else may read, the draft writes too.
 * - The draft's outputs overlap its other operands only as its op allows.
 * - The steps between the old ones can run before or after all of them. Those that must follow
 *   are moved.
 * - An input that was copied from an earlier step has not been written since.
 * - The back end can run the draft, and faster than the old steps. */
nt_step *nt_replace(nt_graph *graph, nt_steps old, const nt_step *draft);

/* Parts of that, which the verifier shares. */
bool nt_aliasing_is_allowed(const nt_step *step);
nt_fit nt_fit_of(const nt_graph *graph, const nt_step *step);

#endif
