/* Launchers for attention on the paged cache. */
#include "cuda/decode/decode.h"

#define LOG2_E 1.4426950408889634F

/* Up to this many columns, a merge costs more than reading keys again for each head does. */
#define SHORT_CACHE 1024
#define MAX_BLOCK_HEADS 2
#define HELD_KEYS 8 /* in a team's registers, unless blocks must share an SM */

#define WARP_ROWS 16
#define PROMPT_WARPS 4

static nt_paged_attention_args arguments_of(const nt_call *call, const nt_array *cache) {
    const nt_paged_attention_attrs *attrs = call->attrs;
    const nt_array *frequencies = &call->in[NT_ATTEND_FREQUENCIES];
    return (nt_paged_attention_args){
        .result = call->out[NT_ATTEND_RESULT].data,
        .cache = cache->data,
        .qkv = call->in[NT_ATTEND_QKV].data,
        .query_norm = call->in[NT_ATTEND_QUERY_NORM].data,
        .key_norm = call->in[NT_ATTEND_KEY_NORM].data,
        .frequencies = frequencies->data,
        .tokens = call->in[NT_ATTEND_TOKENS].data,
        .pages = call->in[NT_ATTEND_PAGES].data,
        .heads = attrs->heads,
        .kv_heads = attrs->kv_heads,
        .window = attrs->window,
        .pairs = nt_array_present(frequencies) ? (int)frequencies->shape[1] : 0,
        .scale = attrs->scale * LOG2_E,
        .softcap = attrs->softcap * LOG2_E,
        .magnitude = attrs->magnitude,
        .eps = attrs->eps,
        .norm_offset = attrs->norm_offset,
        .interleaved = attrs->interleaved};
}

/* How many of the query heads that share a key go to one block. */
static int heads_of_block(const nt_paged_attention_attrs *attrs, int most) {
    while (attrs->heads / attrs->kv_heads % most != 0) most--;
    return most;
}

static void append(const nt_call *call) {
    const nt_paged_attention_attrs *attrs = call->attrs;
    const nt_array *cache = &call->out[NT_ATTEND_CACHE], *qkv = &call->in[NT_ATTEND_QKV];
    const nt_paged_attention_args args = arguments_of(call, cache);
    nt_cuda_function *function =
        nt_cuda_kernel(call, "decode/cache_append.cu", "cache_append",
                       NT_DEFINES({"DTYPE", cache->dtype}, {"QKV_DTYPE", qkv->dtype},
                                  {"HEAD_DIM", attrs->depth}, {"QK_NORM", args.key_norm != NULL}));
    nt_cuda_launch_dependent(call, function,
                             (nt_cuda_grid){{qkv->shape[0]}, .threads = {NT_DECODE_THREADS}}, &args,
                             sizeof args);
}

/* For the rows from `first` to `end`. Only the head size and the dtype decide `columns`, since
 * that decides how sums are rounded. */
static void attend_in_tiles(const nt_call *call, int first, int end, bool are_singles) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device || first == end) return;
    const nt_paged_attention_attrs *attrs = call->attrs;
    const nt_array *cache = &call->in[NT_ATTEND_READ_CACHE];
    const int depth = NT_PADDED_DEPTH(attrs->depth), heads = heads_of_block(attrs, WARP_ROWS);
    const int row_bytes = depth * (int)nt_dtype_size(cache->dtype);
    const int columns = row_bytes <= 128 ? 64 : row_bytes <= 512 ? 32 : 16;
    const int room = (int)device->shared_bytes / (row_bytes + 16); /* in rows of a tile */
    int warps = are_singles ? 1 : PROMPT_WARPS;
    while (warps > 1 && warps * WARP_ROWS + 2 * columns > room) warps /= 2;
    const int stages = warps * WARP_ROWS + 4 * columns <= room ? 2 : 1;

    nt_paged_attention_args args = arguments_of(call, cache);
    args.first = first;
    args.end = end;
    args.tile_tokens = are_singles ? 1 : warps * WARP_ROWS / heads;
    nt_cuda_function *function = nt_cuda_kernel(
        call, "decode/paged_attention.cu", "paged_attention",
        NT_DEFINES({"ELEMENT", cache->dtype}, {"RESULT_DTYPE", call->out->dtype},
                   {"HEAD_DIM", attrs->depth}, {"DEPTH", depth}, {"HEADS", heads},
                   {"SOFTCAP", attrs->softcap > 0}, {"ROW_WARPS", warps}, {"COLUMNS", columns},
                   {"STAGES", stages}, {"STRIPS", 1}, {"SLICES", 1}, {"MASK", 0}, {"PACKED", 0},
                   {"DROPOUT", 0}, {"FOLD_SCALE", 0}));
    const nt_cuda_grid grid = {
        .blocks = {nt_ceil_div(end - first, args.tile_tokens), attrs->heads / heads},
        .threads = {32 * warps},
        .shared_bytes =
            (size_t)(warps * WARP_ROWS + 2 * stages * columns) * (size_t)(row_bytes + 16)};
    nt_cuda_launch_dependent(call, function, grid, &args, sizeof args);
}

static void paged_attention(const nt_call *call) {
    const int singles = ((const nt_paged_attention_attrs *)call->attrs)->singles;
    attend_in_tiles(call, 0, singles, true);
    attend_in_tiles(call, singles, (int)call->out->shape[0], false);
}

static void decode_attention(const nt_call *call) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return;
    const nt_paged_attention_attrs *attrs = call->attrs;
    const nt_array *cache = &call->out[NT_ATTEND_CACHE], *result = &call->out[NT_ATTEND_RESULT];
    nt_paged_attention_args args = arguments_of(call, cache);
    args.scratch = call->out[NT_ATTEND_SCRATCH].data;
    const int64_t rows = result->shape[0];
    const int heads =
        heads_of_block(attrs, rows * args.window <= SHORT_CACHE ? 1 : MAX_BLOCK_HEADS);
    const int64_t lanes = nt_power_of_two_from(NT_PADDED_DEPTH(attrs->depth) / NT_DECODE_RUN);
    const int64_t unsplit_blocks = rows * args.heads / heads;
    const bool is_roomy = cache->dtype != NT_FLOAT32 && unsplit_blocks <= device->processors;
    const int64_t keys = is_roomy ? HELD_KEYS : HELD_KEYS / 2;
    const int64_t wanted = nt_max64(1, device->processors / unsplit_blocks);
    const int64_t splits = nt_min64(nt_ceil_div(args.window, NT_DECODE_THREADS / lanes * keys),
                                    nt_min64(wanted, NT_DECODE_MAX_SPLITS));
    nt_cuda_function *function = nt_cuda_kernel(
        call, "decode/decode_attention.cu", "decode_attention",
        NT_DEFINES({"DTYPE", cache->dtype}, {"QKV_DTYPE", call->in[NT_ATTEND_QKV].dtype},
                   {"RESULT_DTYPE", result->dtype}, {"HEAD_DIM", attrs->depth},
                   {"QK_NORM", args.key_norm != NULL}, {"SOFTCAP", attrs->softcap > 0},
                   {"LANES", lanes}, {"HEADS", heads}, {"KEYS", keys}));
    nt_cuda_launch_dependent(
        call, function,
        (nt_cuda_grid){{splits, args.heads / heads, rows}, .threads = {NT_DECODE_THREADS}}, &args,
        sizeof args);
}

const nt_kernel nt_cuda_cache_append = {.run = append};
const nt_kernel nt_cuda_paged_attention = {.run = paged_attention};
const nt_kernel nt_cuda_decode_attention = {.run = decode_attention};
