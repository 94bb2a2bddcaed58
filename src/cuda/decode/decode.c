/* Launchers for the ops of a decoding step. On Hopper each kernel starts before the last ends. */
#include "cuda/decode/decode.h"

/* Up to this many columns, a merge costs more than reading keys again for each head does. */
#define SHORT_CACHE 1024
#define MAX_BLOCK_HEADS 2
#define HELD_KEYS 8 /* in a team's registers, unless blocks must share an SM */

static void embed(const nt_call *call) {
    const nt_array *table = &call->in[NT_EMBED_TABLE];
    const nt_array *positions = &call->in[NT_EMBED_POSITION_TABLE];
    const nt_decode_embed_args args = {.x = call->out->data,
                                       .tokens = call->in[NT_EMBED_TOKENS].data,
                                       .columns = call->in[NT_EMBED_COLUMNS].data,
                                       .padding = call->in[NT_EMBED_PADDING].data,
                                       .table = table->data,
                                       .position_table = positions->data,
                                       .vocabulary = table->shape[0],
                                       .positions =
                                           nt_array_present(positions) ? positions->shape[0] : 0,
                                       .width = table->shape[1]};
    const nt_cuda_grid grid = {{nt_ceil_div(args.width, NT_DECODE_THREADS), call->out->shape[0]},
                               .threads = {NT_DECODE_THREADS}};
    nt_cuda_launch(call,
                   nt_cuda_kernel(call, "decode/decode_embed.cu", "decode_embed",
                                  NT_DEFINES({"DTYPE", table->dtype})),
                   grid, &args, sizeof args);
}

static void attention(const nt_call *call) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_array *cache = &call->out[NT_ATTEND_CACHE], *result = &call->out[NT_ATTEND_RESULT];
    const nt_array *rotation = &call->in[NT_ATTEND_FROM_FIRST];
    const int64_t rows = cache->shape[0], capacity = cache->shape[2], depth = cache->shape[3];
    const bool rows_differ = nt_array_present(rotation) && rotation->shape[0] > 1;
    const nt_decode_attention_args args = {
        .result = result->data,
        .scratch = call->out[NT_ATTEND_SCRATCH].data,
        .cache = cache->data,
        .qkv = call->in[NT_ATTEND_QKV].data,
        .from_first = rotation->data,
        .from_second = call->in[NT_ATTEND_FROM_SECOND].data,
        .columns = call->in[NT_ATTEND_COLUMNS].data,
        .padding = call->in[NT_ATTEND_PADDING].data,
        .capacity = capacity,
        .rotation_pitch = rows_differ ? capacity * depth : 0,
        .heads = (int)(result->shape[1] / depth),
        .kv_heads = (int)(cache->shape[1] / 2),
        .interleaved = ((const nt_decode_attention_attrs *)call->attrs)->interleaved};
    int64_t heads = rows * capacity <= SHORT_CACHE ? 1 : MAX_BLOCK_HEADS;
    while (args.heads / args.kv_heads % heads != 0) heads--;
    const int64_t lanes = nt_power_of_two_from(depth / NT_DECODE_RUN);
    const int64_t unsplit_blocks = rows * args.heads / heads;
    const bool is_roomy = cache->dtype != NT_FLOAT32 && unsplit_blocks <= device->processors;
    const int64_t keys = is_roomy ? HELD_KEYS : HELD_KEYS / 2;
    const int64_t wanted = nt_max64(1, device->processors / unsplit_blocks);
    const int64_t splits = nt_min64(nt_ceil_div(capacity, NT_DECODE_THREADS / lanes * keys),
                                    nt_min64(wanted, NT_DECODE_MAX_SPLITS));
    nt_cuda_function *function = nt_cuda_kernel(
        call, "decode/decode_attention.cu", "decode_attention",
        NT_DEFINES({"DTYPE", cache->dtype}, {"RESULT_DTYPE", result->dtype}, {"DEPTH", depth},
                   {"LANES", lanes}, {"HEADS", heads}, {"KEYS", keys}));
    nt_cuda_launch_dependent(
        call, function,
        (nt_cuda_grid){{splits, args.heads / heads, rows}, .threads = {NT_DECODE_THREADS}}, &args,
        sizeof args);
}

static void sample(const nt_call *call) {
    const int64_t rows = call->in->shape[0];
    const nt_sample_args args = {.tokens = call->out[NT_SAMPLE_TOKENS].data,
                                 .columns = call->out[NT_SAMPLE_COLUMNS].data,
                                 .scratch = call->out[NT_SAMPLE_SCRATCH].data,
                                 .logits = call->in->data,
                                 .vocabulary = (int)call->in->shape[1],
                                 .rule = *(const nt_sample_rule *)call->attrs};
    if (nt_sample_filters(args.rule))
        nt_cuda_launch_dependent(
            call, nt_cuda_kernel(call, "decode/sample_cutoff.cu", "sample_cutoff", NT_NO_DEFINES),
            (nt_cuda_grid){{rows}, .threads = {NT_CUTOFF_THREADS}}, &args, sizeof args);
    const int64_t blocks =
        nt_min64(nt_ceil_div(args.vocabulary, 4 * NT_DECODE_THREADS), NT_SAMPLE_MAX_BLOCKS);
    nt_cuda_launch_dependent(
        call, nt_cuda_kernel(call, "decode/sample_draw.cu", "sample_draw", NT_NO_DEFINES),
        (nt_cuda_grid){{rows, blocks}, .threads = {NT_DECODE_THREADS}}, &args, sizeof args);
}

const nt_kernel nt_cuda_decode_embed = {.run = embed};
const nt_kernel nt_cuda_decode_attention = {.run = attention};
const nt_kernel nt_cuda_sample = {.run = sample};
