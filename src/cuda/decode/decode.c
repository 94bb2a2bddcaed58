/* Launchers for the small ops of a decoding step. On Hopper each starts before the last ends. */
#include "cuda/decode/decode.h"

#define SAMPLE_BLOCKS 2048 /* over all rows, once there are enough of them to fill the GPU */

static void embed(const nt_call *call) {
    const nt_array *table = &call->in[NT_EMBED_TABLE];
    const nt_array *positions = &call->in[NT_EMBED_POSITION_TABLE];
    const nt_decode_embed_args args = {
        .x = call->out->data,
        .tokens = call->in[NT_EMBED_TOKENS].data,
        .outcomes = call->in[NT_EMBED_OUTCOMES].data,
        .table = table->data,
        .position_table = positions->data,
        .vocabulary = table->shape[0],
        .positions = nt_array_present(positions) ? positions->shape[0] : 0,
        .width = table->shape[1],
        .scale = ((const nt_decode_embed_attrs *)call->attrs)->scale};
    const nt_cuda_grid grid = {{call->out->shape[0], nt_ceil_div(args.width, NT_DECODE_THREADS)},
                               .threads = {NT_DECODE_THREADS}};
    nt_cuda_launch(
        call,
        nt_cuda_kernel(call, "decode/decode_embed.cu", "decode_embed",
                       NT_DEFINES({"DTYPE", table->dtype}, {"X_DTYPE", call->out->dtype})),
        grid, &args, sizeof args);
}

static void route(const nt_call *call) {
    const nt_decode_experts_args args = {
        .experts = call->out[0].data,
        .shares = call->out[1].data,
        .x = call->in->data,
        .width = (int)call->in->shape[1],
        .chosen = (int)call->out->shape[1],
        .normalize = ((const nt_decode_route_attrs *)call->attrs)->normalize};
    nt_cuda_launch_dependent(
        call, nt_cuda_kernel(call, "decode/decode_experts.cu", "decode_route", NT_NO_DEFINES),
        (nt_cuda_grid){{call->in->shape[0]}, .threads = {32}}, &args, sizeof args);
}

static void combine(const nt_call *call) {
    const nt_decode_experts_args args = {.y = call->out->data,
                                         .shares = call->in[1].data,
                                         .x = call->in[0].data,
                                         .width = (int)call->out->shape[1],
                                         .chosen = (int)call->in[1].shape[1]};
    const nt_cuda_grid grid = {{call->out->shape[0], nt_ceil_div(args.width, NT_DECODE_THREADS)},
                               .threads = {NT_DECODE_THREADS}};
    nt_cuda_launch_dependent(
        call, nt_cuda_kernel(call, "decode/decode_experts.cu", "decode_combine", NT_NO_DEFINES),
        grid, &args, sizeof args);
}

static void round_rows(const nt_call *call) {
    const nt_array *x = call->in;
    const nt_round_rows_args args = {call->out[0].data, call->out[1].data, x->data,
                                     (int)x->shape[1]};
    const int64_t runs = nt_ceil_div(args.k, (int64_t)NT_DECODE_RUN * NT_DECODE_THREADS);
    nt_cuda_launch_dependent(call,
                             nt_cuda_kernel(call, "decode/round_rows.cu", "round_rows",
                                            NT_DEFINES({"DTYPE", x->dtype}, {"RUNS", runs})),
                             (nt_cuda_grid){{x->shape[0]}, .threads = {NT_DECODE_THREADS}}, &args,
                             sizeof args);
}

static void sample(const nt_call *call) {
    const nt_sample_attrs *attrs = call->attrs;
    const nt_array *logits = &call->in[NT_SAMPLE_LOGITS];
    const int64_t rows = logits->shape[0];
    const nt_sample_args args = {.outcomes = call->out[NT_SAMPLE_OUTCOMES].data,
                                 .scratch = call->out[NT_SAMPLE_SCRATCH].data,
                                 .logits = logits->data,
                                 .rules = call->in[NT_SAMPLE_RULES].data,
                                 .vocabulary = (int)logits->shape[1]};
    const nt_defines defines = NT_DEFINES({"DTYPE", logits->dtype});
    const nt_cuda_grid by_rows = {{rows}, .threads = {NT_CUTOFF_THREADS}};
    if (attrs->filters)
        nt_cuda_launch_dependent(
            call, nt_cuda_kernel(call, "decode/sample_cutoff.cu", "sample_cutoff", defines),
            by_rows, &args, sizeof args);
    const int64_t blocks =
        nt_min64(nt_ceil_div(args.vocabulary, 4 * NT_DECODE_THREADS),
                 nt_min64(nt_ceil_div(SAMPLE_BLOCKS, rows), NT_SAMPLE_MAX_BLOCKS));
    nt_cuda_launch_dependent(
        call, nt_cuda_kernel(call, "decode/sample_draw.cu", "sample_draw", defines),
        (nt_cuda_grid){{rows, blocks}, .threads = {NT_DECODE_THREADS}}, &args, sizeof args);
    if (attrs->scores)
        nt_cuda_launch_dependent(
            call, nt_cuda_kernel(call, "decode/sample_score.cu", "sample_score", defines), by_rows,
            &args, sizeof args);
}

const nt_kernel nt_cuda_decode_embed = {.run = embed};
const nt_kernel nt_cuda_decode_route = {.run = route};
const nt_kernel nt_cuda_decode_combine = {.run = combine};
const nt_kernel nt_cuda_round_rows = {.run = round_rows};
const nt_kernel nt_cuda_sample = {.run = sample};
