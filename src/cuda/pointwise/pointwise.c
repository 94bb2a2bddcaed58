/* nt_op_pointwise: chooses the layout and the accesses that the operands' strides allow. */
#include "cuda/pointwise/pointwise.h"

#include "base/compiler.h"
#include "cuda/runtime/walk.h"
#include "dispatch/attrs/elementwise.h"

enum {
    LEAST_TILED_EXTENT = 8, /* below it, most threads of a tile would idle */
    SQUARE_ROWS = 8,        /* the positions of dimension 1 that a thread of a tile takes */
    LEAST_COALESCED_ELEMENTS = 1 << 16 /* with fewer, a launch costs more than scattered stores */
};

typedef struct {
    const nt_call *call;
    nt_loop loop;
    nt_pointwise_variant variant;
} plan;

static const nt_array *operand(const nt_call *call, int o) {
    return o < call->out_count ? &call->out[o] : &call->in[o - call->out_count];
}

#define COPY_OF(DTYPE)                                                                          \
    {                                                                                           \
        .input_count = 1, .result_count = 1, .node_count = 1, .nodes = (const nt_expr_node[]) { \
            { .kind = NT_NODE_INPUT, .dtype = (DTYPE) }                                         \
        }                                                                                       \
    }

static const nt_expr COPIES[] = {[1] = COPY_OF(NT_UINT8),
                                 [2] = COPY_OF(NT_UINT16),
                                 [4] = COPY_OF(NT_UINT32),
                                 [8] = COPY_OF(NT_INT64)};

static bool is_copy(const nt_call *call, const nt_expr *expr) {
    if (expr->input_count != 1 || expr->result_count != 1 || expr->node_count > 2) return false;
    const nt_expr_node *result = &expr->nodes[expr->results[0]];
    const bool is_input =
        result->kind == NT_NODE_INPUT ||
        (result->kind == NT_NODE_CALL && result->primitive == NT_PRIMITIVE_identity);
    return is_input && result->dtype == call->in[0].dtype && result->dtype == call->out[0].dtype;
}

/* A copy moves integers: that keeps the bits of NaNs, and dtypes of one size share a kernel. */
static void choose_expression(plan *p) {
    const nt_call *call = p->call;
    const nt_expr *expr = ((const nt_pointwise_attrs *)call->attrs)->expr;
    if (is_copy(call, expr)) {
        p->variant.expr = &COPIES[nt_dtype_size(call->out[0].dtype)];
        p->variant.output_dtypes[0] = p->variant.expr->nodes[0].dtype;
        return;
    }
    p->variant.expr = expr;
    for (int j = 0; j < call->out_count; j++)
        p->variant.output_dtypes[j] = (uint8_t)call->out[j].dtype;
}

/* Tries packets of `vector` along dimension 0 and, if `across`, along dimension 1 for the inputs
 * that run there. One element is a packet whatever the strides, so a vector of 1 always succeeds.
 */
static bool choose_accesses(plan *p, int vector, bool across) {
    const nt_call *call = p->call;
    const nt_loop *loop = &p->loop;
    for (int j = 0; j < call->out_count; j++)
        if (vector > 1 && !nt_walk_has_packets(loop, j, &call->out[j], 0, vector)) return false;
    for (int i = 0; i < call->in_count; i++) {
        const int o = call->out_count + i;
        const nt_array *in = &call->in[i];
        uint8_t *access = &p->variant.accesses[i];
        if (in->on_host) *access = NT_ACCESS_HOST;
        else if (vector == 1 || nt_walk_has_packets(loop, o, in, 0, vector))
            *access = NT_ACCESS_RUN;
        else if (loop->strides[o][0] == 0) *access = NT_ACCESS_REPEAT;
        else if (across && nt_walk_has_packets(loop, o, in, 1, vector)) *access = NT_ACCESS_ACROSS;
        else return false;
    }
    p->variant.vector = (uint8_t)vector;
    return true;
}

static void launch(const plan *p, int64_t blocks, const void *arguments, const void *end) {
    nt_cuda_launch_dependent(p->call, nt_cuda_pointwise_kernel(p->call, &p->variant),
                             (nt_cuda_grid){.blocks = {blocks}, .threads = {NT_POINTWISE_THREADS}},
                             arguments, (size_t)((const char *)end - (const char *)arguments));
}

static void launch_flat(plan *p) {
    nt_flat_arguments arguments;
    arguments.count = p->loop.count;
    const int operand_count = p->loop.operand_count;
    for (int o = 0; o < operand_count; o++)
        arguments.words[o] = nt_operand_word(operand(p->call, o));
    p->variant.layout = NT_LAYOUT_FLAT;
    p->variant.unroll = (uint8_t)nt_cuda_pointwise_unroll(&p->variant);
    launch(p, nt_cuda_flat_blocks(&p->variant, arguments.count), &arguments,
           arguments.words + operand_count);
}

static void set_extent(nt_loop *loop, int d, int64_t extent) {
    loop->count = loop->count / loop->shape[d] * extent;
    loop->shape[d] = extent;
}

static void fill_strided(const plan *p, nt_strided_arguments *arguments) {
    nt_walk_fill(&arguments->walk, arguments->operands, &p->loop);
    for (int o = 0; o < p->loop.operand_count; o++)
        arguments->operands[o].word = nt_operand_word(operand(p->call, o));
}

static void launch_strided(plan *p, int vector) {
    nt_loop *loop = &p->loop;
    if (loop->shape[0] % vector != 0 || !choose_accesses(p, vector, false))
        choose_accesses(p, 1, false);
    p->variant.layout = NT_LAYOUT_STRIDED;
    p->variant.unroll = (uint8_t)nt_cuda_pointwise_unroll(&p->variant);
    p->variant.wide_offsets = nt_walk_is_wide(loop);
    set_extent(loop, 0, loop->shape[0] / p->variant.vector);
    for (int o = 0; o < loop->operand_count; o++) loop->strides[o][0] *= p->variant.vector;

    nt_strided_arguments arguments;
    fill_strided(p, &arguments);
    launch(p, nt_ceil_div(loop->count, (int64_t)p->variant.unroll * NT_POINTWISE_THREADS),
           &arguments, arguments.operands + loop->operand_count);
}

/* The dimension along which a transposed input runs, or 0 if tiles would not pay. */
static int crossing_dimension(const plan *p) {
    const nt_loop *loop = &p->loop;
    if (loop->shape[0] < LEAST_TILED_EXTENT) return 0;
    for (int o = p->call->out_count; o < loop->operand_count; o++) {
        if (loop->strides[o][0] <= 1) continue;
        for (int d = 1; d < loop->ndim; d++)
            if (loop->strides[o][d] == 1 && loop->shape[d] >= LEAST_TILED_EXTENT) return d;
    }
    return 0;
}

static void swap(int64_t *a, int64_t *b) {
    const int64_t held = *a;
    *a = *b;
    *b = held;
}

/* Makes `crossing` dimension 1, and sees to a third dimension. */
static void arrange_for_tiles(nt_loop *loop, int crossing) {
    swap(&loop->shape[1], &loop->shape[crossing]);
    for (int o = 0; o < loop->operand_count; o++)
        swap(&loop->strides[o][1], &loop->strides[o][crossing]);
    if (loop->ndim > 2) return;
    loop->shape[loop->ndim++] = 1;
    for (int o = 0; o < loop->operand_count; o++) loop->strides[o][2] = 0;
}

static void launch_tiled(plan *p, int vector, int crossing) {
    nt_loop *loop = &p->loop;
    arrange_for_tiles(loop, crossing);
    /* A square holds vector^2 copies of the expression, which for a long one is slow to compile. */
    const bool is_short = p->variant.expr->node_count <= 3;
    const int rows = is_short ? SQUARE_ROWS : SQUARE_ROWS / 2;
    vector = (int)nt_min64(vector, rows);
    const int64_t extents = loop->shape[0] | loop->shape[1];
    while (vector > 1 && (extents % vector != 0 || !choose_accesses(p, vector, true))) vector /= 2;
    if (vector == 1) choose_accesses(p, 1, true);
    p->variant.layout = NT_LAYOUT_TILED;
    p->variant.unroll = (uint8_t)(rows / p->variant.vector);
    p->variant.wide_offsets = nt_walk_is_wide(loop);

    nt_tiled_arguments arguments;
    arguments.extents[0] = loop->shape[0];
    arguments.extents[1] = loop->shape[1];
    set_extent(loop, 0, nt_ceil_div(loop->shape[0], (int64_t)NT_TILE_SIDE * p->variant.vector));
    set_extent(loop, 1, nt_ceil_div(loop->shape[1], (int64_t)NT_TILE_SIDE * rows));
    /* The blocks that run together then cover a squarer patch, with long runs on both sides. */
    arguments.across_first = loop->shape[1] < loop->shape[0];
    fill_strided(p, &arguments.strided);
    launch(p, loop->count, &arguments, arguments.strided.operands + loop->operand_count);
}

static void run_pointwise(const nt_call *call) {
    plan p; /* the loop is 3 KB, too much to clear for each tiny op */
    p.call = call;
    p.variant = (nt_pointwise_variant){0};
    choose_expression(&p);
    nt_loop_plan(&p.loop, call->out, call->out_count, call->in, call->in_count);
    const int vector = nt_cuda_pointwise_vector(call, p.variant.expr);

    /* The strides of a lone element mean nothing. As a run it needs no kernel of its own. */
    if (p.loop.count == 1)
        for (int o = 0; o < p.loop.operand_count; o++) p.loop.strides[o][0] = 1;

    if (p.loop.ndim == 1 && choose_accesses(&p, vector, false)) {
        launch_flat(&p);
        return;
    }
    const int crossing = crossing_dimension(&p);
    if (crossing) launch_tiled(&p, vector, crossing);
    else launch_strided(&p, vector);
}

/* An output that lies across the first would be stored element by element. */
static nt_fit fit(const nt_call *call) {
    if (call->out_count == 1 || !nt_array_count(call->out)) return NT_RUNS_FASTER;
    nt_loop loop;
    nt_loop_plan(&loop, call->out, call->out_count, NULL, 0);
    for (int j = 1; j < call->out_count && loop.count >= LEAST_COALESCED_ELEMENTS; j++)
        if (loop.strides[j][0] > LEAST_TILED_EXTENT * loop.strides[0][0]) return NT_RUNS_SLOWER;
    return NT_RUNS_FASTER;
}

const nt_kernel nt_cuda_pointwise = {.run = run_pointwise, .fit = fit};
