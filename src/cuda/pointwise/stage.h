/* Prologues and epilogues for any kernel that knows the offset of each packet in its own array.
 * device/stage.cuh is the kernel's side. An op with no such stage gets a plain one, which only
 * loads its input 0 or stores its output 0, so that a kernel has one path. */
#ifndef NT_CUDA_POINTWISE_STAGE_H
#define NT_CUDA_POINTWISE_STAGE_H

#include "cuda/device/stage_args.h"
#include "cuda/runtime/launch.h"

/* All that a stage's source depends on. It is compared as bytes, and has no padding. */
typedef struct {
    const nt_expr *expr; /* NULL if it is plain */
    int32_t dims;
    uint8_t dtypes[NT_STAGE_OPERANDS], accesses[NT_STAGE_OPERANDS];
} nt_stage_variant;

typedef struct {
    nt_stage_variant variant;
    nt_stage_args args;
    bool is_possible;
    int vector;      /* the longest packet that all its operands allow; a power of two, at most 8 */
    int arrays_read; /* the inputs that are as large as the op's own array */
    const nt_array *summed; /* its one summed result, or NULL */
} nt_cuda_stage;

/* `own` is the op's input 0 or output 0. */
void nt_prepare_prologue(nt_cuda_stage *plan, const nt_stage *stage, const nt_array *own);
void nt_prepare_epilogue(nt_cuda_stage *plan, const nt_stage *stage, const nt_array *own);

/* For a kernel that works in packets of `vector`, has registers for so many large inputs of a
 * stage, and adds up no result. */
nt_fit nt_fit_of_stage(const nt_cuda_stage *plan, int vector, int most_arrays);

static inline nt_fit nt_worse_fit(nt_fit a, nt_fit b) { return a < b ? a : b; }

/* For a kernel that takes no epilogue: runs the call's as a pointwise op on `result`, where the
 * kernel has stored its output 0. */
void nt_run_epilogue_apart(const nt_call *call, const nt_array *result);

/* nt_cuda_kernel for a file that uses the two. It also gets HAS_PROLOGUE and HAS_EPILOGUE, which
 * are 0 for a plain stage. `prologue` is NULL if the file uses none. */
nt_cuda_function *nt_cuda_staged_kernel(const nt_call *call, const char *file, const char *entry,
                                        nt_defines defines, const nt_cuda_stage *prologue,
                                        const nt_cuda_stage *epilogue);

#endif
