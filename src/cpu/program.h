/* An expression compiled into steps, each a loop over a block of elements that stays in cache. */
#ifndef NT_CPU_PROGRAM_H
#define NT_CPU_PROGRAM_H

#include "cpu/formulas.h"

/* A node takes up to four values (its result, its rounding, and two conversions for its readers),
 * and one that is uniform may be spread over a block in each of the three compute dtypes. */
#define NT_PROGRAM_MAX_PLACES (8 * NT_EXPR_MAX_NODES + 4 * NT_EXPR_MAX_RESULTS)

typedef enum {
    NT_STEP_FORMULA,
    NT_STEP_CONVERT,
    NT_STEP_SPREAD, /* copies one element over the block */
    NT_STEP_CONSTANT
} nt_step_kind;

/* Steps name places: first the outputs, then the inputs, then cells of one element, and then
 * registers of a block. */
typedef struct {
    nt_step_kind kind;
    nt_dtype dtype, source_dtype;
    int target, sources[NT_SLOT_COUNT];
    nt_formula_loop *loop;
    const void *constant;
} nt_program_step;

/* What a program is compiled for. */
typedef struct {
    const nt_expr *expr;
    uint32_t uniform; /* bit i: input i has the same value at every element */
    uint8_t isa;
    uint8_t out_dtypes[NT_EXPR_MAX_RESULTS];
} nt_program_key;

/* Work on uniform values is done once, by the set-up steps. Those in `once` run on one element and
 * those in `spread` on the largest block. The body then runs for each block. It writes an output
 * only after it has read every input. */
typedef struct nt_program {
    nt_compiled_expr head;
    nt_program_key key;
    int cell_count, register_count;
    size_t register_element_bytes;
    int once_count, spread_count, body_count;
    int64_t cost; /* of one element, for nt_work */
    nt_program_step steps[];
} nt_program;

/* A program lives as long as its expression. NULL after an error. */
const nt_program *nt_program_for(const nt_program_key *key);

#endif
