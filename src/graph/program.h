/* A list as the planner sees it: steps that read and write numbered buffers. */
#ifndef NT_GRAPH_PROGRAM_H
#define NT_GRAPH_PROGRAM_H

#include "base/text.h"
#include "expr/builder.h"
#include "graph/list.h"

typedef struct {
    int buffer;     /* -1 if it is absent */
    bool on_host;   /* a number that is passed by value */
    bool also_read; /* of an output: the step may read it */
    int summed_by;  /* of an output of nt_op_row_formula: 1 + the recorded sum that it is, or 0 */
    nt_layout layout;
} nt_operand;

/* How many steps apart two may be and still be joined. Their operands stay in memory meanwhile. */
#define NT_REACH 64

#define NT_POINTWISE_OPERANDS (NT_EXPR_MAX_INPUTS + NT_EXPR_MAX_RESULTS)

#define NT_ABSENT ((nt_operand){.buffer = -1})

/* The inputs of a pointwise step, but for those on the host, are expanded to its outputs' shape. */
typedef struct {
    const char *name;
    const nt_op *id;     /* NULL once it is removed */
    int source;          /* the recorded op whose attributes it runs with */
    const nt_expr *expr; /* of a step that evaluates one */
    nt_sum_kind sum;
    bool smoothed;        /* of cross-entropy: it smooths its labels */
    nt_operand *in, *out; /* one allocation; the outputs follow the inputs */
    int in_count, out_count;
    nt_text parts; /* the names of the ops in it, if they are more than one */
} nt_step;

typedef struct {
    int storage; /* its number in the list, or -1 if only the planner knows it */
    size_t bytes;
    bool has_memory;   /* it has values from before the list */
    bool held;         /* it can be read after the list */
    int reads, writes; /* operands of steps */
} nt_buffer;

typedef struct {
    nt_device device;
    nt_step *steps;
    int step_count;
    nt_buffer *buffers;
    size_t buffer_count, buffer_capacity;
} nt_program;

/* From a list whose key is complete. */
bool nt_program_decode(nt_program *program, const nt_list *list);
void nt_program_free(nt_program *program);

/* A buffer that nobody holds, or -1 after an error. */
int nt_program_new_buffer(nt_program *program, size_t bytes);
/* An empty step, before the one at `index`. All steps may move. NULL after an error. */
nt_step *nt_program_insert(nt_program *program, int index);
/* Gives the step copies of these operands, which may be its own, and keeps the buffers' counts. */
void nt_step_set_operands(nt_program *program, nt_step *step, const nt_operand *in, int in_count,
                          const nt_operand *out, int out_count);
void nt_step_remove(nt_program *program, nt_step *step);
/* Notes that `step` now does the work of `other` too, and removes that. */
void nt_step_absorb(nt_program *program, nt_step *step, nt_step *other);

bool nt_same_operand(const nt_operand *a, const nt_operand *b);
/* True proves that two layouts over one buffer have no element in common. */
bool nt_layouts_apart(const nt_layout *a, const nt_layout *b);
bool nt_covers_buffer(const nt_program *program, const nt_operand *operand);
/* Whether its buffer is a value that one step makes and nothing outside the list sees. */
bool nt_is_temporary(const nt_program *program, const nt_operand *operand);
/* The last step before `step` that writes the buffer, or NULL. `*output` gets that operand. */
nt_step *nt_last_writer(const nt_program *program, const nt_step *step, int buffer, int *output);
/* The first step after `step` that has this id and reads the buffer before it is written again. */
nt_step *nt_next_reader(const nt_program *program, const nt_step *step, int buffer,
                        const nt_op *id);
/* Whether either step reads or writes a buffer that the other writes. */
bool nt_must_keep_order(const nt_step *a, const nt_step *b);
/* Whether `step` could run just beside `other` instead, passing all the steps between them. */
bool nt_can_move(const nt_step *step, const nt_step *other);
/* Makes the two neighbours, by moving one of them, and returns the step that stayed in its place.
 * NULL if neither can move. The caller then merges the other into it. */
nt_step *nt_meeting_place(nt_step *earlier, nt_step *later);
/* Brings `earlier` just before `later`, by moving the steps between that must follow it to after
 * both. Returns its new place, or NULL, with nothing moved, if `later` must follow one of those. */
nt_step *nt_sink_to(nt_step *earlier, nt_step *later);

/* `from` and `to` are layouts of the same elements in memory, with any shapes. Turns `layout`,
 * which has from's shape, into one of to's shape, such that positions that address one element
 * through `from` and `to` address one element through the two. False if there is none. */
bool nt_carry_layout(nt_layout *layout, const nt_layout *from, const nt_layout *to);
/* The same for each operand of a pointwise step, into `operands`: inputs, then outputs. */
bool nt_carry_operands(const nt_step *step, const nt_layout *from, const nt_layout *to,
                       nt_operand *operands);

/* The rewrites, in the order that they run. */
void nt_split_overwritten_buffers(nt_program *program);
void nt_drop_dead_steps(nt_program *program);
void nt_share_repeated_steps(nt_program *program);
void nt_fuse_losses(nt_program *program);
void nt_fuse_norms(nt_program *program);
void nt_fuse_channel_norms(nt_program *program);
void nt_recompute_cheap_steps(nt_program *program);
void nt_cut_into_halves(nt_program *program);
void nt_skip_casts_before_sums(nt_program *program);
void nt_fuse_pointwise(nt_program *program);
void nt_fuse_rows(nt_program *program);
void nt_forward_copies(nt_program *program);
void nt_fuse_epilogues(nt_program *program);
void nt_fuse_sums(nt_program *program);
void nt_sum_inside_products(nt_program *program);
void nt_batch_casts(nt_program *program);

/* Starts the builder with a pointwise step's inputs and expression. */
void nt_load_step(nt_builder *builder, const nt_step *step, int *results);
/* The value that a later step would have loaded: rounded to its dtype, as the store did. */
int nt_as_stored(nt_builder *builder, int node, nt_dtype dtype);
/* Whether sparing a pass over this matrix is worth the compiling of another kernel for a product.
 */
bool nt_repays_a_product_kernel(const nt_layout *matrix);
/* Whether the step is a product that is worth a kernel of its own for what follows it. */
bool nt_suits_an_epilogue(const nt_step *product);
/* A sum's input as a contiguous [rows, width], and its output to match, if it has many rows. */
bool nt_sum_as_matrix(const nt_step *sum, nt_layout *matrix, nt_layout *totals);
/* Whether the step only copies its one input to its one output, converting the dtype or not. */
bool nt_is_copy(const nt_step *step);

#endif
