#include "llm/step.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "dispatch/apply.h"
#include "llm/bfloat16_copy.h"
#include "nn/decoder.h"
#include "novatorch/novatorch.h"

/* These kernels read the weights again for each few rows, so many go to the general matmul. */
#define MAX_ROWS 16
#define MAX_TILED_ROWS 256
/* From here on the tensor cores repay a launch for each norm. */
#define LEAST_TILED_ROWS 4
#define LEAST_TILED_PACKED_ROWS 2
#define OPS_PER_BLOCK 5
#define ALIGNMENT_BYTES 16

const nt_op nt_op_decode_embed = {.name = "decode_embed",
                                  .inputs = "tokens table position_table? columns padding",
                                  .outputs = "x",
                                  NT_KERNELS(decode_embed)};
const nt_op nt_op_decode_linear = {.name = "decode_linear",
                                   .inputs = "x weight scales? bias? norm_weight? norm_bias?",
                                   .outputs = "y rounded?",
                                   NT_ATTRS(nt_decode_linear_attrs, norm, ending, format),
                                   NT_KERNELS(decode_linear)};
const nt_op nt_op_decode_attention = {.name = "decode_attention",
                                      .inputs = "qkv from_first? from_second? columns padding",
                                      .outputs = "result cache scratch",
                                      NT_ATTRS(nt_decode_attention_attrs, interleaved),
                                      NT_KERNELS(decode_attention)};

typedef struct {
    const nt_op *op;
    const char *name;
    union {
        nt_decode_linear_attrs linear;
        nt_decode_attention_attrs attention;
    } attrs;
    nt_tensor *in[NT_LINEAR_INPUTS], *out[NT_ATTEND_OUTPUTS];
    int in_count, out_count;
} planned_op;

struct nt_decode_step {
    nt_object object;
    planned_op *ops; /* they own their tensors */
    int count;
    nt_tensor *logits;
    const nt_sampler *sampler;
    nt_capture *capture;
};

/* While the list is made. */
typedef struct {
    nt_decode_step *step;
    const nt_kv_cache *cache;
    const nt_decoder_config *config;
    nt_tensor *x, *qkv, *mixed, *hidden, *attention_scratch;
    nt_tensor *rounded; /* NULL unless the matmuls go to the tensor cores */
} planner;

static void destroy(void *object) {
    nt_decode_step *step = object;
    for (const planned_op *op = step->ops; op && op < step->ops + step->count; op++) {
        for (int i = 0; i < op->in_count; i++) nt_release(op->in[i]);
        for (int i = 0; i < op->out_count; i++) nt_release(op->out[i]);
    }
    nt_release(step->logits);
    nt_release(step->capture);
    free(step->ops);
    free(step);
}

/* It keeps aliases, so that a graph's addresses stay valid if a parameter gets other memory. */
static planned_op *plan(const planner *p, const nt_op *op, nt_tensors in, nt_tensors out) {
    planned_op *planned = &p->step->ops[p->step->count++];
    *planned = (planned_op){op, op->name, .in_count = in.count, .out_count = out.count};
    for (int i = 0; i < in.count; i++)
        planned->in[i] = in.items[i] ? nt_retain(nt_detach(in.items[i])) : NULL;
    for (int i = 0; i < out.count; i++) planned->out[i] = nt_retain(out.items[i]);
    return planned;
}

static void plan_linear(const planner *p, const char *name, nt_tensor *x, nt_decoder_layer norm,
                        nt_decoder_layer linear, nt_decode_ending ending, nt_tensor *y) {
    const nt_decode_norm kind =
        p->config->norm == NT_NORM_RMS ? NT_DECODE_RMS_NORM : NT_DECODE_LAYER_NORM;
    const nt_packed *packed = &linear.packed;
    nt_tensor *weight = packed->format ? packed->codes : nt_weight_for_decoding(linear.weight);
    planned_op *planned =
        plan(p, &nt_op_decode_linear,
             NT_LIST(x, weight, packed->scales, linear.bias, norm.weight, norm.bias),
             norm.weight && p->rounded ? NT_LIST(y, p->rounded) : NT_LIST(y));
    planned->name = name;
    planned->attrs.linear = (nt_decode_linear_attrs){
        norm.weight ? kind : NT_DECODE_NO_NORM, (float)p->config->norm_eps, ending, packed->format};
}

static nt_tensor *by_feature(nt_tensor *rotation) {
    return rotation ? nt_contiguous(nt_flatten(nt_select(rotation, 1, 0), 2, 3)) : NULL;
}

static void plan_block(const planner *p, int index, const nt_decoder_block *block) {
    const nt_kv_cache *cache = p->cache;
    const nt_decoder_layer no_norm = {0};
    const bool is_gated = p->config->feed_forward == NT_FEED_FORWARD_SWIGLU;
    plan_linear(p, "decode_qkv", p->x, block->attention_norm, block->qkv, NT_DECODE_STORE, p->qkv);
    plan(p, &nt_op_decode_attention,
         NT_LIST(p->qkv, by_feature(cache->rotation.from_first),
                 by_feature(cache->rotation.from_second),
                 p->step->sampler->state[NT_SAMPLE_COLUMNS], cache->padding),
         NT_LIST(p->mixed, nt_select(cache->entries, 0, index), p->attention_scratch))
        ->attrs.attention.interleaved = p->config->rotary.interleaved;
    plan_linear(p, "decode_out", p->mixed, no_norm, block->out, NT_DECODE_ADD, p->x);
    plan_linear(p, "decode_up", p->x, block->feed_forward_norm, block->up,
                is_gated ? NT_DECODE_SWIGLU : NT_DECODE_GELU, p->hidden);
    plan_linear(p, "decode_down", p->hidden, no_norm, block->down, NT_DECODE_ADD, p->x);
}

static bool uses_tensor_cores(const nt_kv_cache *cache) {
    const nt_options options = nt_decoder_options(cache->decoder);
    if (options.device.type != NT_DEVICE_CUDA || options.dtype == NT_FLOAT32 ||
        (options.dtype == NT_BFLOAT16 && nt_device_describe(options.device).major < 8))
        return false;
    const nt_packed_format format =
        nt_decoder_layers_of(cache->decoder)->blocks[0].up.packed.format;
    /* FP6 codes unpack quickly only in pairs. */
    if (format == NT_PACKED_FP6_E2M3 || format == NT_PACKED_FP6_E3M2) return true;
    return nt_size(cache->entries, 1) >= (format ? LEAST_TILED_PACKED_ROWS : LEAST_TILED_ROWS);
}

static void plan_step(nt_decode_step *step, const nt_kv_cache *cache) {
    const nt_decoder_config *c = nt_decoder_config_of(cache->decoder);
    const nt_decoder_layers *layers = nt_decoder_layers_of(cache->decoder);
    const int64_t rows = nt_size(cache->entries, 1), depth = c->d_model / c->num_heads;
    const nt_options floats = {NT_FLOAT32, nt_device_of(cache->entries)};
    const bool is_tiled = uses_tensor_cores(cache);
    const nt_options factors = is_tiled ? nt_options_of(cache->entries) : floats;
    const planner p = {
        .step = step,
        .cache = cache,
        .config = c,
        .x = nt_empty(NT_SHAPE(rows, c->d_model), floats),
        .qkv = nt_empty(NT_SHAPE(rows, (c->num_heads + 2 * c->num_kv_heads) * depth), floats),
        .rounded = is_tiled ? nt_empty(NT_SHAPE(rows, c->d_model), factors) : NULL,
        .mixed = nt_empty(NT_SHAPE(rows, c->d_model), factors),
        .hidden = nt_empty(NT_SHAPE(rows, c->d_ff), factors),
        .attention_scratch = nt_zeros(NT_SHAPE(rows, c->num_heads, NT_ATTEND_SCRATCH_WORDS(depth)),
                                      (nt_options){NT_INT32, floats.device})};
    step->logits = nt_retain(nt_empty(NT_SHAPE(rows, c->vocab_size), floats));
    step->ops = nt_allocate((size_t)c->num_layers * OPS_PER_BLOCK + 2, sizeof *step->ops);
    if (nt_failed()) return;
    nt_tensor *const *state = step->sampler->state;
    plan(&p, &nt_op_decode_embed,
         NT_LIST(state[NT_SAMPLE_TOKENS], layers->token_embedding.weight,
                 layers->position_embedding.weight, state[NT_SAMPLE_COLUMNS], cache->padding),
         NT_LIST(p.x));
    for (int i = 0; i < c->num_layers; i++) plan_block(&p, i, &layers->blocks[i]);
    plan_linear(&p, "decode_head", p.x, layers->final_norm, layers->head, NT_DECODE_STORE,
                step->logits);
}

static bool can_fuse(const nt_kv_cache *cache) {
    const nt_decoder_config *c = nt_decoder_config_of(cache->decoder);
    const int64_t depth = c->d_model / c->num_heads;
    const nt_dtype dtype = nt_dtype_of(cache->entries);
    if (nt_size(cache->entries, 1) > (uses_tensor_cores(cache) ? MAX_TILED_ROWS : MAX_ROWS) ||
        depth % NT_DECODE_RUN != 0 || depth > NT_DECODE_MAX_DEPTH || c->d_ff % NT_DECODE_RUN != 0 ||
        (dtype != NT_FLOAT32 && !nt_dtype_is_half(dtype)))
        return false;
    const nt_tensors parameters = nt_decoder_parameters(cache->decoder);
    const bool has_whole_runs = c->d_model % NT_RUN_CODES == 0 && c->d_ff % NT_RUN_CODES == 0;
    for (int i = 0; i < parameters.count; i++) {
        const nt_tensor *x = parameters.items[i];
        const bool is_codes = nt_dtype_of(x) == NT_UINT8;
        if ((is_codes ? !has_whole_runs : nt_dtype_of(x) != dtype) ||
            !nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT) || nt_address_of(x) % ALIGNMENT_BYTES != 0)
            return false;
    }
    return true;
}

nt_decode_step *nt_decode_step_new(const nt_kv_cache *cache, const nt_sampler *sampler) {
    nt_decode_step *step =
        nt_failed() || !can_fuse(cache) ? NULL : nt_object_new(sizeof *step, destroy);
    if (!step) return NULL;
    step->sampler = sampler;
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(step)) plan_step(step, cache);
    return nt_scope_end_keeping(scope, step);
}

static void apply_all(nt_decode_step *step) {
    for (planned_op *op = step->ops; op < step->ops + step->count; op++)
        nt_apply((nt_invocation){.op = op->op,
                                 .name = op->name,
                                 .attrs = &op->attrs,
                                 .in = {op->in, op->in_count},
                                 .out = op->out,
                                 .out_count = op->out_count});
    nt_sampler_draw(step->sampler, step->logits);
}

void nt_decode_step_run(nt_decode_step *step) {
    const nt_device device = nt_device_of(step->logits);
    /* The profiler and the recorder must see each op. */
    if (device.type != NT_DEVICE_CUDA || nt_kernels_are_observed || nt_recording) {
        apply_all(step);
        return;
    }
    if (!step->capture) {
        nt_capture *capture = nt_gpu->capture_begin();
        apply_all(step);
        nt_gpu->capture_end();
        if (nt_failed()) nt_release(capture);
        else step->capture = capture;
    }
    if (step->capture) nt_gpu->capture_launch(step->capture, nt_stream_for(device));
}
