#include "llm/step.h"

#include <stdlib.h>

#include "llm/bfloat16_copy.h"
#include "ops/ops.h"

/* The fused ops read the weights again for each few rows, so many go to the general matmul. */
#define MAX_ROWS 16
#define MAX_TILED_ROWS 32
#define MAX_TILED_PACKED_ROWS 64
#define MAX_ROWS_AN_EXPERT 4 /* on average, since each row reads its experts by itself */
/* From here on the tensor cores repay a launch for each norm. */
#define LEAST_TILED_ROWS 4
#define LEAST_TILED_PACKED_ROWS 2
#define ALIGNMENT_BYTES 16

const nt_op nt_op_decode_embed = {.name = "decode_embed",
                                  .inputs = "tokens outcomes table position_table?",
                                  .outputs = "x",
                                  NT_ATTRS(nt_decode_embed_attrs, scale),
                                  NT_KERNELS(decode_embed)};
const nt_op nt_op_decode_linear = {
    .name = "decode_linear",
    .inputs = "x weight scales? bias? norm_weight? norm_bias? experts?",
    .outputs = "y rounded?",
    NT_ATTRS(nt_decode_linear_attrs, norm, offsets_norm, ending, format, is_invariant),
    NT_KERNELS(decode_linear)};
const nt_op nt_op_decode_add_norm = {.name = "decode_add_norm",
                                     .inputs =
                                         "x weight? scales? bias? norm_weight norm_bias? experts?",
                                     .outputs = "y",
                                     NT_ATTRS(nt_decode_linear_attrs, norm, offsets_norm),
                                     NT_KERNELS(decode_add_norm)};
const nt_op nt_op_decode_route = {.name = "decode_route",
                                  .inputs = "logits",
                                  .outputs = "experts shares",
                                  NT_ATTRS(nt_decode_route_attrs, normalize),
                                  NT_KERNELS(decode_route)};
const nt_op nt_op_decode_combine = {.name = "decode_combine",
                                    .inputs = "results shares",
                                    .outputs = "y",
                                    NT_KERNELS(decode_combine)};
const nt_op nt_op_round_rows = {.name = "round_rows",
                                .inputs = "x",
                                .outputs = "values scales",
                                .takes_float8 = true,
                                NT_CUDA_KERNEL(round_rows)};

/* One run of the decoder. */
typedef struct {
    nt_stepper *stepper;
    const nt_batch *batch;
    const nt_decoder_config *config;
    nt_options options; /* of the parameters */
    bool is_fused, has_float8_cores;
    nt_dtype factors; /* of a fused matmul's input: the parameters' on the tensor cores */
} step;

/* ---- Tensors that outlive a step, as those of a graph must ---- */

typedef struct {
    const void *owner; /* a parameter, or the literal that names an activation */
    int64_t width, dtype;
} tensor_key;

static nt_tensor *keep(nt_stepper *stepper, tensor_key key, nt_tensor *x) {
    return x && nt_map_put(&stepper->tensors, &key, sizeof key, x) ? nt_retain(x) : NULL;
}

static nt_tensor *weight_for(const step *s, nt_tensor *weight) {
    const tensor_key key = {.owner = weight};
    nt_tensor *known = nt_map_get(&s->stepper->tensors, &key, sizeof key);
    return known ? known : keep(s->stepper, key, nt_weight_for_decoding(weight));
}

/* [rows * uses, width]. All layers, and all steps that can become graphs, share its memory. */
static nt_tensor *activation(const step *s, const char *name, int64_t rows, int64_t uses,
                             int64_t width, nt_dtype dtype) {
    const nt_options options = {dtype, s->options.device};
    const int64_t most = nt_min64(s->stepper->max_rows, MAX_TILED_PACKED_ROWS);
    if (!s->is_fused || rows > most || options.device.type != NT_DEVICE_CUDA)
        return nt_empty(NT_SHAPE(rows * uses, width), options);
    const tensor_key key = {name, width, dtype};
    nt_tensor *all = nt_map_get(&s->stepper->tensors, &key, sizeof key);
    if (!all) all = keep(s->stepper, key, nt_empty(NT_SHAPE(most * uses, width), options));
    return nt_narrow(all, 0, 0, rows * uses);
}

/* ---- The steps of the decoder ---- */

static nt_decode_linear_attrs attributes_of(const step *s, nt_decoder_layer norm,
                                            nt_decode_ending ending) {
    const nt_norm_kind kind = s->config->norm;
    return (nt_decode_linear_attrs){.norm = !norm.weight            ? NT_DECODE_NO_NORM
                                            : kind == NT_NORM_LAYER ? NT_DECODE_LAYER_NORM
                                                                    : NT_DECODE_RMS_NORM,
                                    .offsets_norm = norm.weight && kind == NT_NORM_OFFSET_RMS,
                                    .eps = (float)s->config->norm_eps,
                                    .cap = (float)s->config->logit_softcap,
                                    .ending = ending,
                                    .is_invariant = s->batch->is_invariant};
}

static void multiply(const step *s, nt_tensor *x, const nt_projection *p, nt_tensor *experts,
                     nt_tensor *y) {
    const nt_packed *packed = &p->linear.packed;
    nt_decode_linear_attrs attrs =
        attributes_of(s, p->norm, y == p->residual ? NT_DECODE_ADD : p->ending);
    attrs.format = packed->format;
    const bool rounds = p->norm.weight && s->factors != NT_FLOAT32 && !experts;
    nt_tensor *rounded =
        rounds ? activation(s, "rounded", nt_size(x, 0), 1, nt_size(x, 1), s->factors) : NULL;
    nt_apply_into(&nt_op_decode_linear, p->name, &attrs,
                  NT_LIST(x, packed->format ? packed->codes : weight_for(s, p->linear.weight),
                          packed->scales, p->linear.bias, p->norm.weight, p->norm.bias, experts),
                  rounds ? NT_LIST(y, rounded) : NT_LIST(y));
}

static nt_tensor *project(const nt_decoder_pass *pass, nt_tensor *x, const nt_projection *p) {
    const step *s = pass->context;
    if (p->residual && !p->post_norm.weight) {
        multiply(s, x, p, NULL, p->residual);
        return p->residual;
    }
    const int64_t lines = nt_size(p->linear.weight ? p->linear.weight : p->linear.packed.codes, 0);
    const bool is_gated = NT_IS_GATED(p->ending),
               is_hidden = is_gated || p->ending == NT_DECODE_GELU;
    nt_tensor *y = activation(s, p->name, nt_size(x, 0), 1, is_gated ? lines / 2 : lines,
                              is_hidden ? s->factors : NT_FLOAT32);
    multiply(s, x, p, NULL, y);
    if (!p->residual) return y;
    const nt_decode_linear_attrs attrs = attributes_of(s, p->post_norm, NT_DECODE_ADD);
    nt_apply_into(&nt_op_decode_add_norm, NULL, &attrs,
                  NT_LIST(y, NULL, NULL, NULL, p->post_norm.weight, p->post_norm.bias, NULL),
                  NT_LIST(p->residual));
    return p->residual;
}

static nt_tensor *add_experts(const nt_decoder_pass *pass, nt_tensor *x,
                              const nt_decoder_block *b) {
    const step *s = pass->context;
    const int64_t rows = nt_size(x, 0), chosen = s->config->experts_per_token;
    const nt_projection router = {"decode_router", b->feed_forward_norm, .linear = b->router};
    const nt_projection up = {"decode_experts_up", b->feed_forward_norm, b->up,
                              .ending = NT_DECODE_SWIGLU};
    const nt_projection down = {"decode_experts_down", .linear = b->down};
    nt_tensor *experts = activation(s, "experts", rows, 1, chosen, NT_INT32);
    nt_tensor *shares = activation(s, "shares", rows, 1, chosen, NT_FLOAT32);
    nt_tensor *hidden =
        activation(s, up.name, rows, chosen, nt_size(b->down.weight, 2), NT_FLOAT32);
    nt_tensor *results = activation(s, down.name, rows, chosen, s->config->d_model, NT_FLOAT32);
    nt_apply_into(&nt_op_decode_route, NULL, &(nt_decode_route_attrs){s->config->normalize_routing},
                  NT_LIST(project(pass, x, &router)), NT_LIST(experts, shares));
    multiply(s, x, &up, experts, hidden);
    multiply(s, hidden, &down, experts, results);
    nt_apply_into(&nt_op_decode_combine, NULL, NULL, NT_LIST(results, shares), NT_LIST(x));
    return x;
}

/* Many rows go to the float8 tensor cores, and so are rounded like the weight. */
static nt_tensor *multiply_in_float8(const nt_decoder_pass *pass, nt_tensor *x,
                                     const nt_decoder_layer *linear) {
    const step *s = pass->context;
    const nt_packed *weight = &linear->packed;
    if (weight->format != NT_PACKED_FP8 || nt_size(weight->scales, 1) != 1 ||
        weight->columns % NT_RUN_CODES != 0 || nt_size(x, 0) <= MAX_TILED_ROWS)
        return nt_packed_linear(x, weight, linear->bias);
    const tensor_key key = {.owner = weight->scales};
    nt_tensor *columns = nt_map_get(&s->stepper->tensors, &key, sizeof key);
    if (!columns)
        columns =
            keep(s->stepper, key, nt_view(nt_cast(weight->scales, NT_FLOAT32), NT_SHAPE(1, -1)));
    nt_tensor *values = nt_empty(nt_shape(x), (nt_options){NT_FLOAT8_E4M3FN, s->options.device});
    nt_tensor *rows =
        nt_empty(NT_SHAPE(nt_size(x, 0), 1), (nt_options){NT_FLOAT32, s->options.device});
    nt_apply_into(&nt_op_round_rows, NULL, NULL, NT_LIST(nt_contiguous(x)), NT_LIST(values, rows));
    return nt_scaled_mm(
        values, nt_transpose(nt_view_dtype(weight->codes, NT_FLOAT8_E4M3FN), 0, 1), rows, columns,
        (nt_scaled_mm_options){linear->bias, s->options.dtype, .fast_accumulation = true});
}

static nt_tensor *attend(const nt_decoder_pass *pass, nt_tensor *qkv, const nt_decoder_block *b) {
    const step *s = pass->context;
    nt_kv_cache *cache = s->stepper->cache;
    const int64_t rows = nt_size(s->batch->tokens, 0), heads = s->config->num_heads;
    const nt_cached_attention how = {.layer =
                                         (int)(b - nt_decoder_layers_of(pass->decoder)->blocks),
                                     .design = &b->attention,
                                     .query_norm = b->query_norm.weight,
                                     .key_norm = b->key_norm.weight,
                                     .eps = s->config->norm_eps,
                                     .norm_offset = s->config->norm == NT_NORM_OFFSET_RMS};
    nt_tensor *mixed = activation(s, "mixed", rows, 1, heads * cache->depth, s->factors);
    nt_kv_cache_attend(
        cache, s->batch, &how, qkv, mixed,
        activation(s, "queries", rows, 1, heads * NT_PADDED_DEPTH(cache->depth), s->options.dtype));
    return mixed;
}

static void run(step *s) {
    const nt_stepper *stepper = s->stepper;
    const nt_batch *batch = s->batch;
    const nt_decoder_layers *layers = nt_decoder_layers_of(stepper->decoder);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = activation(s, "residual", nt_size(batch->tokens, 0), 1, s->config->d_model,
                              s->is_fused ? NT_FLOAT32 : s->options.dtype);
    const double scale = s->config->embedding_scale;
    nt_tensor *positions = layers->position_embedding.weight;
    nt_apply_into(
        &nt_op_decode_embed, NULL, &(nt_decode_embed_attrs){scale != 0 ? (float)scale : 1},
        NT_LIST(batch->tokens, stepper->outcomes, nt_contiguous(layers->token_embedding.weight),
                positions ? nt_contiguous(nt_cast(positions, s->options.dtype)) : NULL),
        NT_LIST(x));
    const nt_decoder_pass pass = {.decoder = stepper->decoder,
                                  .wanted = batch->is_decoding ? NULL : batch->wanted,
                                  .project = s->is_fused ? project : NULL,
                                  .multiply = s->has_float8_cores ? multiply_in_float8 : NULL,
                                  .attend = attend,
                                  .add_experts = s->is_fused ? add_experts : NULL,
                                  .context = s};
    nt_tensor *logits = nt_decoder_run(&pass, x);
    if (nt_size(batch->rules, 0) > 0)
        nt_draw_tokens(logits, batch->rules, batch->sampling, stepper->outcomes, stepper->scratch);
    nt_scope_end(scope);
}

/* ---- Which way a step goes ---- */

static bool suits_fused_ops(const nt_decoder *decoder) {
    const nt_decoder_config *c = nt_decoder_config_of(decoder);
    const nt_tensors parameters = nt_decoder_parameters(decoder);
    const int64_t summed = c->d_model | c->d_ff | c->d_expert | c->num_heads * nt_head_dim_of(c);
    for (int i = 0; i < parameters.count; i++) {
        const nt_tensor *x = parameters.items[i];
        const bool is_codes = nt_dtype_of(x) == NT_UINT8;
        if (summed % (is_codes ? NT_RUN_CODES : NT_DECODE_RUN) != 0 ||
            (!is_codes && nt_dtype_of(x) != nt_decoder_options(decoder).dtype) ||
            !nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT) || nt_address_of(x) % ALIGNMENT_BYTES != 0)
            return false;
    }
    return true;
}

static void choose_ops(step *s) {
    const nt_packed_format format =
        nt_decoder_layers_of(s->stepper->decoder)->blocks->qkv.packed.format;
    const bool is_invariant = s->batch->is_invariant;
    const int64_t rows = nt_size(s->batch->tokens, 0);
    const bool is_half = s->options.device.type == NT_DEVICE_CUDA && s->options.dtype != NT_FLOAT32;
    /* Codes that are floats unpack quickly only in pairs. */
    const bool needs_pairs = format && format != NT_PACKED_INT8 && format != NT_PACKED_INT4;
    const bool is_tiled = is_half &&
                          (s->options.dtype == NT_FLOAT16 || s->stepper->capability >= 80) &&
                          (is_invariant || needs_pairs ||
                           rows >= (format ? LEAST_TILED_PACKED_ROWS : LEAST_TILED_ROWS));
    s->has_float8_cores =
        is_half && format == NT_PACKED_FP8 && s->stepper->capability >= 89 && !is_invariant;
    int64_t most = !is_tiled                        ? MAX_ROWS
                   : format && !s->has_float8_cores ? MAX_TILED_PACKED_ROWS
                                                    : MAX_TILED_ROWS;
    if (s->config->num_experts)
        most = nt_min64(most,
                        MAX_ROWS_AN_EXPERT * s->config->num_experts / s->config->experts_per_token);
    s->is_fused = s->stepper->can_fuse && (is_invariant || rows <= most);
    s->factors = s->is_fused && !is_tiled ? NT_FLOAT32 : s->options.dtype;
}

/* Fused ops allocate nothing once they have run, so their launches are captured. The ordinary ops'
 * launchers run each time, and the runtime replays what they launch. */
typedef struct {
    nt_capture *capture;
    void *launches;
} graph;

static void free_graph(void *memory) {
    graph *g = memory;
    nt_release(g->capture);
    if (g->launches) nt_gpu->batch_forget(g->launches);
    free(g);
}

static void run_as_graph(step *s) {
    const int64_t rows = nt_size(s->batch->tokens, 0);
    const int64_t key[] = {rows, s->batch->sampling.filters, s->batch->sampling.scores};
    graph *g = nt_map_get(&s->stepper->graphs, key, sizeof key);
    if (!g) {
        run(s);
        g = nt_failed() ? NULL : nt_allocate(1, sizeof *g);
        if (g && !nt_map_put(&s->stepper->graphs, key, sizeof key, g)) free(g);
        return;
    }
    if (!s->is_fused || rows > MAX_TILED_PACKED_ROWS) {
        const bool is_batched = nt_gpu->batch_begin(&g->launches);
        run(s);
        if (is_batched) nt_gpu->batch_end();
        return;
    }
    if (!g->capture) {
        nt_capture *capture = nt_gpu->capture_begin();
        run(s);
        nt_gpu->capture_end();
        if (nt_failed()) nt_release(capture);
        else g->capture = capture;
    }
    if (g->capture) nt_gpu->capture_launch(g->capture, nt_stream_for(s->options.device));
}

void nt_stepper_run(nt_stepper *stepper, const nt_batch *batch) {
    if (nt_failed()) return;
    step s = {stepper, batch, nt_decoder_config_of(stepper->decoder),
              .options = nt_decoder_options(stepper->decoder)};
    choose_ops(&s);
    /* The profiler and the recorder must see each op. */
    if (s.options.device.type == NT_DEVICE_CUDA && batch->is_decoding && !nt_kernels_are_observed &&
        !nt_recording)
        run_as_graph(&s);
    else run(&s);
}

void nt_stepper_free(nt_stepper *stepper) {
    nt_map_clear(&stepper->graphs, free_graph);
    nt_map_clear(&stepper->tensors, nt_release);
}

bool nt_stepper_refresh(nt_stepper *stepper, bool is_invariant) {
    const nt_tensors parameters = nt_decoder_parameters(stepper->decoder);
    uint64_t places = 1 + is_invariant, writes = 0;
    bool has_codes = false;
    for (int i = 0; i < parameters.count; i++) {
        /* This also runs an update that a compiled call has put off. */
        const uintptr_t address =
            (uintptr_t)nt_first_element(parameters.items[i], false, "generating");
        places = nt_hash(&address, sizeof address, places);
        writes += parameters.items[i]->storage->writes;
        has_codes |= nt_dtype_of(parameters.items[i]) == NT_UINT8;
    }
    const bool has_changed = places != stepper->places || writes != stepper->writes;
    /* A graph reads floats where they lie. But the CPU may have copies, and so may scales. */
    const nt_device device = nt_decoder_options(stepper->decoder).device;
    const bool may_have_copies = device.type == NT_DEVICE_CPU || has_codes;
    if (places != stepper->places || (has_changed && may_have_copies)) {
        nt_stepper_free(stepper);
        stepper->can_fuse = suits_fused_ops(stepper->decoder);
        if (device.type == NT_DEVICE_CUDA)
            stepper->capability = nt_gpu->peaks(device.index).capability;
    }
    stepper->places = places;
    stepper->writes = writes;
    return has_changed;
}
