/* The source of a pointwise variant, and how much work each of its threads takes. */
#include "base/compiler.h"
#include "cuda/launch/expression.h"
#include "cuda/launch/pointwise.h"

_Static_assert(NT_OPERANDS == NT_EXPR_MAX_INPUTS + NT_EXPR_MAX_RESULTS, "all operands fit");
_Static_assert(NT_MAX_SHARED_OPERANDS == NT_EXPR_MAX_INPUTS, "any input may be shared");
_Static_assert(sizeof(nt_tiled_arguments) <= 4096 && sizeof(nt_groups_arguments) <= 4096,
               "a kernel takes 4 KB of arguments");

enum {
    PACKET_BYTES = 16,
    BYTES_IN_FLIGHT = 32, /* for each thread, of all inputs together */
    MAX_UNROLL = 4
};

void nt_cuda_write_operands(nt_text *source, const nt_pointwise_variant *variant, int stored) {
    const nt_expr *expr = variant->expr;
    nt_cuda_write_expression(source, expr, "expression");
    nt_text_printf(source, "#define LAYOUT %d\n#define NT_OPERANDS %d\n", variant->layout,
                   stored + expr->input_count);
    nt_text_printf(source, "#define OUTPUTS %d\n#define SHARED %u\n", stored, variant->shared);
    nt_text_printf(source, "#define VECTOR %d\n#define UNROLL %d\n#define WIDE_OFFSETS %d\n",
                   variant->vector, variant->unroll, variant->wide_offsets);
    nt_text_printf(source, "#define NT_INPUTS(X)");
    for (int i = 0; i < expr->input_count; i++)
        nt_text_printf(source, " X(%d, element<%d>, %d)", i, expr->nodes[i].dtype,
                       variant->accesses[i]);
    nt_text_printf(source, "\n#define NT_OUTPUTS(X)");
    for (int j = 0; j < stored; j++)
        nt_text_printf(source, " X(%d, element<%d>)", j, variant->output_dtypes[j]);
    nt_text_printf(source, "\n");
}

static void write_source(nt_text *source, const void *key) {
    const nt_pointwise_variant *variant = key;
    nt_cuda_write_operands(source, variant, variant->expr->result_count);
    nt_text_printf(source, "#include \"cuda/kernels/pointwise.cuh\"\n");
}

nt_cuda_function *nt_cuda_pointwise_kernel(const nt_call *call,
                                           const nt_pointwise_variant *variant) {
    return nt_cuda_generated(call, "pointwise", write_source, variant, sizeof *variant);
}

/* The widest dtype decides. A packet of more than 16 bytes takes several accesses, each of which
 * would touch only a part of every sector. */
int nt_cuda_pointwise_vector(const nt_call *call, const nt_expr *expr) {
    int64_t widest = 1;
    for (int j = 0; j < expr->result_count; j++)
        widest = nt_max64(widest, (int64_t)nt_dtype_size(call->out[j].dtype));
    for (int i = 0; i < expr->input_count; i++)
        if (call->in[i].ndim > 0)
            widest = nt_max64(widest, (int64_t)nt_dtype_size(call->in[i].dtype));
    return PACKET_BYTES / (int)widest;
}

int nt_cuda_pointwise_unroll(const nt_pointwise_variant *variant) {
    size_t bytes = 0;
    for (int i = 0; i < variant->expr->input_count; i++)
        if (variant->accesses[i] == NT_ACCESS_RUN)
            bytes += variant->vector * nt_dtype_size(variant->expr->nodes[i].dtype);
    int unroll = 1;
    while (unroll < MAX_UNROLL && unroll * bytes < BYTES_IN_FLIGHT) unroll *= 2;
    return unroll;
}

int64_t nt_cuda_flat_blocks(const nt_pointwise_variant *variant, int64_t count) {
    return nt_ceil_div(count, (int64_t)variant->vector * variant->unroll * NT_POINTWISE_THREADS);
}
