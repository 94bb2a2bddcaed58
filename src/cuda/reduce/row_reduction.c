/* nt_op_row_reduction. */
#include "cuda/reduce/row_reduction_args.h"

#include "cuda/pointwise/pointwise.h"
#include "cuda/reduce/reduce.h"
#include "cuda/runtime/teams.h"
#include "cuda/runtime/walk.h"
#include "dispatch/attrs/row_reduction.h"

enum { HELD_VALUES = 8, USUAL_THREADS = 256 };

/* A row must fit in the registers of a block. With fewer rows most of a GPU would be idle, and a
 * narrower one would leave the lanes of a warp without full loads. */
enum {
    MOST_WIDTH = 2 * HELD_VALUES * NT_ROW_REDUCTION_THREADS,
    LEAST_ROWS = 128,
    LEAST_WIDTH = 16
};

/* It is compared as bytes, and has no padding. */
typedef struct {
    nt_pointwise_variant pointwise;
    uint8_t kinds[NT_EXPR_MAX_RESULTS];   /* nt_result */
    uint8_t feedback[NT_EXPR_MAX_INPUTS]; /* 1 + the output that an input is, or 0 */
    uint8_t indices[NT_OPERANDS];         /* as in the attributes, but for each operand in turn */
} variant;

typedef struct {
    variant variant;
    int64_t rows, width;
    int column_sums;
    nt_cuda_grid grid;
} plan;

static void write_source(nt_text *source, const void *key) {
    const variant *v = key;
    const nt_expr *expr = v->pointwise.expr;
    nt_cuda_write_operands(source, &v->pointwise, expr->result_count);
    nt_text_printf(source, "#define NT_RESULTS(X)");
    for (int j = 0; j < expr->result_count; j++)
        nt_text_printf(source, " X(%d, element<%d>, %d)", j, v->pointwise.output_dtypes[j],
                       v->kinds[j]);
    nt_text_printf(source, "\n#define NT_FEEDBACK(X)");
    for (int i = 0; i < expr->input_count; i++)
        if (v->feedback[i]) nt_text_printf(source, " X(%d, %d)", v->feedback[i] - 1, i);
    nt_text_printf(source, "\n#define NT_INDEX_OF(o) (");
    for (int o = 0; o < NT_OPERANDS; o++)
        if (v->indices[o]) nt_text_printf(source, "o == %d ? %d : ", o, v->indices[o]);
    nt_text_printf(source, "0)\n#include \"cuda/reduce/row_reduction.cuh\"\n");
}

static void describe_operands(const nt_call *call, plan *p) {
    const nt_row_reduction_attrs *attrs = call->attrs;
    variant *v = &p->variant;
    int stored_count = 0;
    nt_array stored[NT_EXPR_MAX_RESULTS], in[NT_EXPR_MAX_INPUTS];
    nt_call matrices = *call; /* without the indices, or a table's third dimension */
    matrices.in = in, matrices.in_count = attrs->expr->input_count;
    for (int i = 0; i < matrices.in_count; i++) {
        in[i] = call->in[i];
        if ((v->indices[call->out_count + i] = attrs->indices[i])) in[i].ndim = 2;
    }
    for (int j = 0; j < call->out_count; j++) {
        const bool of_row = call->out[j].strides[1] == 0;
        if (attrs->divisors[j] != 0)
            v->kinds[j] = of_row ? NT_RESULT_ROW_SUM : NT_RESULT_COLUMN_SUM;
        else v->kinds[j] = of_row ? NT_RESULT_OF_ROW : NT_RESULT_FULL;
        if ((v->indices[j] = attrs->indices[NT_EXPR_MAX_INPUTS + j]))
            v->kinds[j] = NT_RESULT_SCATTERED;
        v->pointwise.output_dtypes[j] = (uint8_t)call->out[j].dtype;
        p->column_sums += v->kinds[j] == NT_RESULT_COLUMN_SUM;
        stored[stored_count] = call->out[j], stored[stored_count].ndim = 2;
        stored_count += v->kinds[j] == NT_RESULT_FULL || v->indices[j];
    }
    nt_cuda_choose_row_accesses(&v->pointwise, &matrices, stored, stored_count, p->width);
    for (int i = 0; i < matrices.in_count; i++)
        for (int j = 0; j < call->out_count; j++)
            if (v->kinds[j] == NT_RESULT_ROW_SUM && call->in[i].data == call->out[j].data) {
                v->feedback[i] = (uint8_t)(1 + j);
                v->pointwise.accesses[i] = NT_ACCESS_HOST; /* so that nothing is loaded */
            }
}

static int64_t rows_of(const nt_call *call) {
    const int inputs = ((const nt_row_reduction_attrs *)call->attrs)->expr->input_count;
    return call->in_count > inputs ? call->in[inputs].shape[0] : call->out->shape[0];
}

static bool make_plan(const nt_call *call, plan *p) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return false;
    *p = (plan){.variant.pointwise.expr = ((const nt_row_reduction_attrs *)call->attrs)->expr,
                .rows = rows_of(call),
                .width = call->out->shape[1]};
    describe_operands(call, p);
    const int share = p->width > (int64_t)HELD_VALUES * NT_ROW_REDUCTION_THREADS ? 2 : 1;
    p->variant.pointwise.unroll = (uint8_t)(share * HELD_VALUES / p->variant.pointwise.vector);
    const int team = nt_team_for(nt_ceil_div(p->width, (int64_t)share * HELD_VALUES));
    const int teams = (int)nt_max64(1, USUAL_THREADS / team);
    const int64_t groups = nt_ceil_div(p->rows, teams);
    const int64_t resident =
        (int64_t)device->processors * (2 * NT_ROW_REDUCTION_THREADS / share / (team * teams));
    p->grid = (nt_cuda_grid){.blocks = {nt_min64(groups, p->column_sums ? resident : INT32_MAX)},
                             .threads = {team, teams}};
    return true;
}

static size_t partial_bytes(const plan *p) {
    return (size_t)nt_round_up(p->grid.blocks[0] * p->width * (int64_t)sizeof(float), 256);
}

static size_t workspace_bytes(const nt_call *call) {
    plan p;
    return make_plan(call, &p) ? (size_t)p.column_sums * partial_bytes(&p) : 0;
}

static void finish_column_sum(const nt_call *call, const plan *p, int output, void *partials) {
    nt_array sums = call->out[output];
    sums.shape = (const int64_t[]){1, p->width};
    nt_call second_stage = *call;
    second_stage.out = &sums;
    second_stage.workspace = partials;
    nt_cuda_sum_workspace(&second_stage, p->grid.blocks[0], NT_FLOAT32);
}

static void run(const nt_call *call) {
    const nt_row_reduction_attrs *attrs = call->attrs;
    plan p;
    if (!make_plan(call, &p)) return;
    const int count = call->out_count + attrs->expr->input_count;
    nt_row_reduction_arguments args = {.rows = p.rows,
                                       .packets = (int)(p.width / p.variant.pointwise.vector),
                                       .sink = {nt_cuda_device_of(call)->fault, call->name}};
    char *partials[NT_EXPR_MAX_RESULTS] = {0};
    for (int o = 0, sums = 0; o < count; o++) {
        const bool is_output = o < call->out_count;
        const nt_array *array = is_output ? &call->out[o] : &call->in[o - call->out_count];
        args.operands[o].word = nt_operand_word(array);
        args.operands[o].row_stride = array->on_host ? 0 : array->strides[0];
        const int k = p.variant.indices[o] - 1;
        if (k >= 0) {
            const nt_array *index = &call->in[attrs->expr->input_count + k];
            args.indices[k].rows = index->data;
            args.indices[k].stride = index->strides[0];
            args.indices[k].table_rows = array->shape[0];
            args.indices[k].wrap = attrs->wraps >> k & 1 ? array->shape[0] : 0;
        }
        if (is_output) args.operands[o].divisor = (float)attrs->divisors[o];
        if (!is_output || p.variant.kinds[o] != NT_RESULT_COLUMN_SUM) continue;
        partials[o] = (char *)call->workspace + (size_t)sums++ * partial_bytes(&p);
        args.operands[o].word = (uintptr_t)partials[o];
    }
    nt_cuda_launch_dependent(
        call, nt_cuda_generated(call, "row_reduction", write_source, &p.variant, sizeof p.variant),
        p.grid, &args, (size_t)((char *)(args.operands + count) - (char *)&args));
    for (int j = 0; j < call->out_count; j++)
        if (partials[j]) finish_column_sum(call, &p, j, partials[j]);
}

static nt_fit fit(const nt_call *call) {
    const int64_t rows = rows_of(call), width = call->out->shape[1];
    for (int j = 0; j < call->out_count; j++)
        if (call->out[j].ndim > 2 && nt_flag_get(NT_FLAG_DETERMINISTIC)) return NT_CANNOT_RUN;
    if (width > MOST_WIDTH) return NT_CANNOT_RUN;
    return rows >= LEAST_ROWS && width >= LEAST_WIDTH ? NT_RUNS_FASTER : NT_RUNS_SLOWER;
}

const nt_kernel nt_cuda_row_reduction = {
    .run = run, .workspace_bytes = workspace_bytes, .fit = fit};
