/* The source of a pointwise variant, and how much work each of its threads takes. */
#include "base/compiler.h"
#include "cuda/pointwise/expression.h"
#include "cuda/pointwise/pointwise.h"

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
    nt_text_printf(source, "#include \"cuda/pointwise/pointwise.cuh\"\n");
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

static bool varies_along_rows(const nt_array *array) {
    return !array->on_host && array->strides[1] != 0;
}

static bool has_packets(const nt_array *array, int64_t vector) {
    return array->strides[1] == 1 && array->strides[0] % vector == 0 &&
           (uintptr_t)array->data % ((size_t)vector * nt_dtype_size(array->dtype)) == 0;
}

void nt_cuda_choose_row_accesses(nt_pointwise_variant *variant, const nt_call *call,
                                 const nt_array *stored, int stored_count, int64_t width) {
    int64_t vector = PACKET_BYTES / 2;
    for (int pass = 0; pass < 2; pass++) {
        for (int o = 0; o < stored_count + call->in_count; o++) {
            const nt_array *array = o < stored_count ? &stored[o] : &call->in[o - stored_count];
            if (!varies_along_rows(array)) continue;
            vector = nt_min64(vector, PACKET_BYTES / (int64_t)nt_dtype_size(array->dtype));
            if (pass == 1 && !has_packets(array, vector)) vector = 1;
        }
    }
    variant->vector = (uint8_t)(width % vector == 0 ? vector : 1);
    for (int i = 0; i < call->in_count; i++)
        variant->accesses[i] = call->in[i].on_host               ? NT_ACCESS_HOST
                               : varies_along_rows(&call->in[i]) ? NT_ACCESS_RUN
                                                                 : NT_ACCESS_REPEAT;
}

int64_t nt_cuda_flat_blocks(const nt_pointwise_variant *variant, int64_t count) {
    return nt_ceil_div(count, (int64_t)variant->vector * variant->unroll * NT_POINTWISE_THREADS);
}
