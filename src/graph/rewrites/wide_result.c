/* A matmul whose 16-bit result is only widened, as a weight's gradient is under autocast, stores
 * its float32 sums as they are. */
#include "dispatch/attrs/matmul.h"
#include "graph/rewrite.h"

/* A smaller result is cheaper to cast in a batch. Wide results do not leave during the next tile's
 * arithmetic, so that must be long. */
enum { LEAST_RESULTS = 1 << 21, LEAST_DEPTH = 4096 };

nt_step *nt_widen_result_of_matmul(nt_graph *graph, nt_step *matmul) {
    const nt_operand *a = nt_input(matmul, &nt_op_matmul, NT_MATMUL_A), *out = matmul->out;
    nt_operand wide;
    if (!a || nt_input(matmul, &nt_op_matmul, NT_MATMUL_BIAS) || matmul->epilogue.expr ||
        !nt_dtype_is_half(out->layout.dtype) || !nt_is_temporary_read(out, 1) ||
        !nt_across_copy(nt_next_consumer(out), out, &wide) || wide.layout.dtype != NT_FLOAT32 ||
        !nt_layout_is_contiguous(&wide.layout, NT_CONTIGUOUS_FORMAT))
        return NULL;
    const bool is_large = nt_layout_count(&out->layout) >= LEAST_RESULTS &&
                          a->layout.shape[a->layout.ndim - 1] >= LEAST_DEPTH;
    nt_step draft = *matmul;
    draft.out = &wide;
    return is_large || graph->forced ? nt_replace(graph, NT_STEPS(matmul, wide.step), &draft)
                                     : NULL;
}
