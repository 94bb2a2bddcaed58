/* The compiler's form of recorded ops: a sequence of steps that read and write buffers. */
#ifndef NT_GRAPH_GRAPH_H
#define NT_GRAPH_GRAPH_H

#include "base/text.h"
#include "dispatch/attrs/elementwise.h"
#include "graph/recorded.h"

typedef struct nt_step nt_step;
typedef struct nt_operand nt_operand;

typedef struct {
    int index; /* in the graph; if it `is_recorded`, also that of its storage */
    size_t bytes;
    bool is_recorded, was_written; /* by the recorded ops */
    bool has_memory;               /* it has values from before the graph */
    bool held;                     /* it can be read after the graph */
    bool is_planned;               /* layout planning chose its order, or an op demanded it */
    int reads, writes;
    nt_operand *first_use, *last_use; /* in the order of their steps */
    nt_operand *edited_use;           /* near the last edit, where the next will likely be */
} nt_buffer;

/* A zeroed operand is absent. One with a layout but no buffer stays in registers. */
struct nt_operand {
    nt_buffer *buffer;
    nt_layout layout;
    double divisor; /* of an expression's output: unless 0, it gets a sum, divided by this */
    bool on_host;   /* a number that is passed by value */
    bool is_minus_infinity; /* a number with that value, on any device */
    bool also_read;         /* of an output: the step may read it */

    /* The graph sets these. A copy keeps `step`, which tells nt_replace where it came from. */
    bool is_output;
    nt_step *step;
    nt_operand *previous_use, *next_use;
};

/* As nt_stage, which has the contract. */
typedef struct {
    const nt_expr *expr;
    nt_operand *in, *out;
} nt_step_stage;

/* One call of a kernel. The inputs of an expression, but for those on the host, are expanded to the
 * shape of its outputs. A draft is a step outside the graph, which owns nothing. */
struct nt_step {
    const nt_op *op; /* NULL once it is removed */
    const char *name;
    const void *attrs; /* of a recorded op, only the members in its schema */
    int source;        /* 1 + the recorded op whose attributes each run takes, or 0 */
    nt_operand *in, *out;
    int in_count, out_count;
    nt_step_stage prologue, epilogue;

    /* The graph sets these. */
    nt_operand *operands; /* all of the above */
    int operand_count;
    bool decomposes;               /* no kernel runs it */
    bool is_replaced, must_follow; /* only inside nt_replace */
    nt_text parts;                 /* the names of the ops in it, if they are more than one */
    int64_t position;              /* it rises by NT_STEP_SPACING with each recorded op */
    nt_step *previous, *next;
};

#define NT_STEP_SPACING ((int64_t)1 << 24)

typedef struct {
    nt_device device;
    bool forced; /* see nt_fusion_is_forced */
    nt_step *first, *last;
    int step_count;
    nt_buffer **buffers;
    size_t buffer_count, buffer_capacity;
} nt_graph;

/* From ops whose key is complete. Free the graph even if it fails. */
bool nt_graph_of(nt_graph *graph, const nt_recorded *ops);
void nt_graph_free(nt_graph *graph);

/* These return NULL after an error. Nobody holds a new buffer. */
nt_buffer *nt_graph_new_buffer(nt_graph *graph, size_t bytes);
/* A copy of the draft, before the step `next` or, with NULL, at the end. */
nt_step *nt_graph_insert(nt_graph *graph, nt_step *next, const nt_step *draft);
/* Makes the step a copy of the draft, which may point into the step itself. */
nt_step *nt_step_assign(nt_step *step, const nt_step *draft);
/* A draft that owns its operands, attributes and expressions. False after an error. */
bool nt_step_copy(nt_step *copy, const nt_step *draft);
void nt_step_free_copy(nt_step *copy);
void nt_step_adopt(nt_step *step, nt_step made); /* makes such a copy the step */

/* A removed step keeps its place until nt_graph_sweep, so that a loop over the steps can go on. */
void nt_step_remove(nt_step *step);
void nt_graph_sweep(nt_graph *graph);
void nt_graph_move(nt_graph *graph, nt_step *step, nt_step *next);
void nt_operand_set_buffer(nt_operand *operand, nt_buffer *buffer);

static inline bool nt_is_pointwise(const nt_step *step) {
    return step && step->op == &nt_op_pointwise;
}

/* Of a step whose op has one among its attributes. */
static inline const nt_expr *nt_expr_of(const nt_step *step) {
    return nt_expr_among(step->op, step->attrs);
}

static inline const char *nt_parts_of(const nt_step *step) {
    return step->parts.str ? step->parts.str : step->name;
}

/* Gives the layout the target's shape, with zero strides where it is broadcast. */
void nt_expand_to(nt_layout *layout, const nt_layout *target);

/* The step as its kernel sees it. `arrays` has an item for each of its operands, and gets all but
 * their addresses. */
nt_call nt_call_of(const nt_graph *graph, const nt_step *step, nt_array *arrays);

#endif
