/* nt_op_pointwise_sum. */
#include "cuda/reduce/pointwise_sum_args.h"

#include "cuda/pointwise/pointwise.h"
#include "cuda/reduce/reduce.h"
#include "cuda/runtime/teams.h"
#include "cuda/runtime/walk.h"
#include "dispatch/attrs/reduce.h"

enum { BLOCKS_PER_PROCESSOR = 4, PACKETS_PER_THREAD = 4 };

/* It is compared as bytes, and has no padding. */
typedef struct {
    nt_pointwise_variant pointwise;
    int32_t along_rows, sum_dtype;
} variant;

typedef struct {
    variant variant;
    int64_t rows, width;
    nt_cuda_grid grid;
} plan;

static void write_source(nt_text *source, const void *key) {
    const variant *v = key;
    const int stored = v->pointwise.expr->result_count - 1;
    nt_cuda_write_operands(source, &v->pointwise, stored);
    nt_text_printf(source, "#define SUMMED result%d\n#define SUM_DTYPE %d\n#define ALONG_ROWS %d\n",
                   stored, v->sum_dtype, v->along_rows);
    nt_text_printf(source, "#include \"cuda/reduce/pointwise_sum.cuh\"\n");
}

/* The stored outputs, then the inputs. */
static const nt_array *operand(const nt_call *call, int o) {
    return o < call->out_count - 1 ? &call->out[o] : &call->in[o - (call->out_count - 1)];
}

static int operand_count(const nt_call *call) { return call->out_count - 1 + call->in_count; }

static void choose_accesses(const nt_call *call, plan *p) {
    nt_pointwise_variant *v = &p->variant.pointwise;
    nt_cuda_choose_row_accesses(v, call, call->out, call->out_count - 1, p->width);
    for (int j = 0; j < call->out_count - 1; j++) v->output_dtypes[j] = (uint8_t)call->out[j].dtype;
    v->unroll = (uint8_t)nt_cuda_pointwise_unroll(v);
}

static bool make_plan(const nt_call *call, plan *p) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    const nt_array *sums = &call->out[call->out_count - 1];
    if (!device) return false;
    *p = (plan){.variant = {.pointwise.expr = ((const nt_pointwise_sum_attrs *)call->attrs)->expr,
                            .along_rows = sums->shape[1] == 1,
                            .sum_dtype = (int32_t)sums->dtype}};
    const nt_array *array = call->in;
    while (array->on_host) array++;
    p->rows = array->shape[0];
    p->width = array->shape[1];
    choose_accesses(call, p);
    const int64_t packets = p->width / p->variant.pointwise.vector;
    const int across =
        p->variant.along_rows
            ? nt_power_of_two_for(nt_ceil_div(packets, PACKETS_PER_THREAD), NT_POINTWISE_THREADS)
            : nt_power_of_two_for(packets, NT_WARP_THREADS);
    const int down = NT_POINTWISE_THREADS / across;
    const int64_t bands = nt_ceil_div(packets, across), groups = nt_ceil_div(p->rows, down);
    const int64_t splits =
        nt_min64(groups, nt_max64(1, (int64_t)BLOCKS_PER_PROCESSOR * device->processors / bands));
    p->grid = (nt_cuda_grid){
        .blocks = {p->variant.along_rows ? groups : bands, p->variant.along_rows ? 1 : splits},
        .threads = {across, down}};
    return true;
}

static size_t workspace_bytes(const nt_call *call) {
    plan p;
    return make_plan(call, &p) && !p.variant.along_rows
               ? (size_t)(p.grid.blocks[1] * p.width) * sizeof(float)
               : 0;
}

static void run(const nt_call *call) {
    plan p;
    if (!make_plan(call, &p)) return;
    const nt_array *sums = &call->out[call->out_count - 1];
    const int vector = p.variant.pointwise.vector;
    nt_pointwise_sum_arguments arguments = {
        .rows = p.rows,
        .packets = p.width / vector,
        .divisor = (float)((const nt_pointwise_sum_attrs *)call->attrs)->divisor,
        .sums = p.variant.along_rows ? sums->data : call->workspace};
    for (int o = 0; o < operand_count(call); o++) {
        const nt_array *array = operand(call, o);
        arguments.operands[o].word = nt_operand_word(array);
        if (array->on_host) continue;
        arguments.operands[o].row_stride = array->strides[0];
        arguments.operands[o].packet_stride = array->strides[1] * vector;
    }
    nt_cuda_launch(
        call, nt_cuda_generated(call, "pointwise_sum", write_source, &p.variant, sizeof p.variant),
        p.grid, &arguments,
        (size_t)((char *)(arguments.operands + operand_count(call)) - (char *)&arguments));
    if (p.variant.along_rows) return;
    nt_call second_stage = *call;
    second_stage.out = sums;
    nt_cuda_sum_workspace(&second_stage, p.grid.blocks[1], NT_FLOAT32);
}

const nt_kernel nt_cuda_pointwise_sum = {.run = run, .workspace_bytes = workspace_bytes};
