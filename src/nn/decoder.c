/* The decoder's parameters. python/novatorch/gpt.py has the same tree as modules. */
#include "nn/decoder.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/object.h"
#include "novatorch/novatorch.h"

#define MAX_LAYERS 4096
#define MAX_SIZE INT32_MAX /* so that no product of two sizes overflows */
#define TENSORS_PER_BLOCK 24
#define TENSORS_OUTSIDE_BLOCKS 6
#define INITIAL_STD 0.02 /* GPT-2's */

typedef nt_decoder_layer layer;
typedef nt_decoder_block block;

typedef struct {
    char str[2 * NT_NAME_BYTES];
} long_name;

struct nt_decoder {
    nt_object object;
    nt_decoder_config config;
    nt_parameter_source source; /* while it is being built */
    nt_decoder_layers layers;
    /* The state owns the tensors. The head comes last, so a tied one is easy to leave out. */
    char **names;
    nt_tensor **tensors;
    int count;
};

nt_decoder_config nt_gpt_config(int64_t vocab_size, int64_t max_seq_len, int64_t d_model,
                                int64_t num_heads, int64_t num_layers) {
    return (nt_decoder_config){.vocab_size = vocab_size,
                               .max_seq_len = max_seq_len,
                               .d_model = d_model,
                               .num_heads = num_heads,
                               .num_layers = num_layers,
                               .d_ff = 4 * d_model,
                               .num_kv_heads = num_heads,
                               .norm_eps = 1e-5,
                               .rotary = {.base = 10000},
                               .bias = true,
                               .tie_embeddings = true,
                               .use_flash_attn = true};
}

bool nt_decoder_config_ok(const nt_decoder_config *c) {
    const int64_t sizes[] = {c->vocab_size, c->max_seq_len, c->d_model,     c->num_heads,
                             c->num_layers, c->d_ff,        c->num_kv_heads};
    for (int i = 0; i < NT_COUNT_OF(sizes); i++)
        if (sizes[i] < 1 || sizes[i] > MAX_SIZE || c->num_layers > MAX_LAYERS)
            return nt_fail(
                NT_ERROR_VALUE,
                "decoder: every size must be from 1 to %d, with at most %d layers; start "
                "from nt_gpt_config",
                MAX_SIZE, MAX_LAYERS);
    if ((!c->head_dim && c->d_model % c->num_heads != 0) || c->num_heads % c->num_kv_heads != 0)
        nt_fail(NT_ERROR_VALUE,
                "decoder: got d_model %lld, num_heads %lld and num_kv_heads %lld; each must be a "
                "multiple of the next",
                (long long)c->d_model, (long long)c->num_heads, (long long)c->num_kv_heads);
    const int64_t optional[] = {c->head_dim, c->sliding_window, c->num_experts, c->d_expert};
    for (int i = 0; i < NT_COUNT_OF(optional); i++)
        if (optional[i] < 0 || optional[i] > MAX_SIZE || c->head_dim > MAX_SIZE / c->num_heads)
            nt_fail(NT_ERROR_VALUE,
                    "decoder: head_dim * num_heads, sliding_window, num_experts and d_expert must "
                    "be from 0 to %d",
                    MAX_SIZE);
    if (c->num_experts && (c->experts_per_token < 1 || c->experts_per_token > c->num_experts ||
                           c->feed_forward != NT_FEED_FORWARD_SWIGLU || c->post_norms))
        nt_fail(NT_ERROR_VALUE, "decoder: experts need SwiGLU, no post_norms, and an "
                                "experts_per_token from 1 to num_experts");
    if (c->qk_norm && c->norm == NT_NORM_LAYER)
        nt_fail(NT_ERROR_VALUE, "decoder: qk_norm needs RMS norms");
    return !nt_failed();
}

static bool ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text), ending_length = strlen(ending);
    return length >= ending_length && strcmp(text + length - ending_length, ending) == 0;
}

nt_tensor *nt_decoder_init_(nt_tensor *parameter, const char *name, int64_t num_layers) {
    /* Every layer adds two terms to the residual stream, whose variance should not grow
     * with them. */
    const bool is_residual = ends_with(name, ".out.weight") || ends_with(name, ".down.weight") ||
                             ends_with(name, ".experts_down");
    const double std = is_residual ? INITIAL_STD / sqrt(2 * (double)num_layers) : INITIAL_STD;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *values = nt_detach(parameter);
    if (ends_with(name, ".bias")) nt_fill_(values, 0);
    else if (ends_with(name, "norm.weight")) nt_fill_(values, 1);
    else nt_normal_(values, 0, std, NULL);
    return nt_scope_end_keeping(scope, parameter);
}

static nt_tensor *add_to_state(nt_decoder *d, const char *name, nt_tensor *tensor) {
    d->names[d->count] = nt_copy_string(name);
    d->tensors[d->count++] = nt_retain(tensor);
    return tensor;
}

static void check_shape(const char *name, const nt_tensor *parameter, nt_ints shape) {
    const nt_tensor *wanted = nt_empty(shape, (nt_options){.device = {NT_DEVICE_META, 0}});
    if (wanted && !nt_same_shape(parameter, wanted))
        nt_fail(NT_ERROR_SHAPE, "decoder: '%s' is %s, but the configuration makes it %s", name,
                nt_shape_text(parameter).str, nt_shape_text(wanted).str);
}

static nt_tensor *new_parameter(nt_decoder *d, const char *prefix, const char *layer_name,
                                const char *role, nt_ints shape) {
    char name[NT_NAME_BYTES];
    snprintf(name, sizeof name, "%s%s.%s", prefix, layer_name, role);
    nt_tensor *parameter = nt_failed() ? NULL : d->source.fetch(d->source.context, name, shape);
    check_shape(name, parameter, shape);
    return add_to_state(d, name, parameter);
}

static layer new_layer(nt_decoder *d, const char *prefix, const char *name, nt_ints shape,
                       bool has_bias) {
    layer made = {.weight = new_parameter(d, prefix, name, "weight", shape)};
    if (has_bias) made.bias = new_parameter(d, prefix, name, "bias", NT_SHAPE(shape.items[0]));
    return made;
}

static long_name suffixed(const char *name, const char *suffix) {
    long_name whole;
    snprintf(whole.str, sizeof whole.str, "%s_%s", name, suffix);
    return whole;
}

static layer new_linear(nt_decoder *d, const char *prefix, const char *name, nt_ints shape,
                        bool has_bias) {
    char weight_name[NT_NAME_BYTES];
    snprintf(weight_name, sizeof weight_name, "%s%s.weight", prefix, name);
    layer made = {0};
    if (d->source.fetch_packed && !nt_failed())
        made.packed = d->source.fetch_packed(d->source.context, weight_name, shape);
    if (!made.packed.format || nt_failed()) return new_layer(d, prefix, name, shape, has_bias);

    /* Unpacking on the meta device checks the codes against the scales. */
    const nt_options meta = {.device = {NT_DEVICE_META, 0}};
    const nt_packed outline = {made.packed.format, shape.items[1],
                               nt_empty_like(made.packed.codes, meta, NT_CONTIGUOUS_FORMAT),
                               nt_empty_like(made.packed.scales, meta, NT_CONTIGUOUS_FORMAT)};
    check_shape(weight_name, nt_unpack(&outline, NT_DTYPE_DEFAULT), shape);
    add_to_state(d, suffixed(weight_name, nt_packed_format_name(made.packed.format)).str,
                 made.packed.codes);
    add_to_state(d, suffixed(weight_name, "scales").str, made.packed.scales);
    if (has_bias) made.bias = new_parameter(d, prefix, name, "bias", NT_SHAPE(shape.items[0]));
    return made;
}

static layer new_norm(nt_decoder *d, const char *prefix, const char *name) {
    const nt_decoder_config *c = &d->config;
    return new_layer(d, prefix, name, NT_SHAPE(c->d_model), c->bias && c->norm == NT_NORM_LAYER);
}

static bool has(const bool *layers, int index) {
    return index < NT_MAX_VARIED_LAYERS && layers[index];
}

static void build_attention(nt_decoder *d, block *b, const char *prefix, int index) {
    const nt_decoder_config *c = &d->config;
    const int64_t depth = nt_head_dim_of(c), heads = c->num_heads + 2 * c->num_kv_heads;
    b->qkv = new_linear(d, prefix, "attention.qkv", NT_SHAPE(heads * depth, c->d_model),
                        c->bias || c->qkv_bias);
    b->out =
        new_linear(d, prefix, "attention.out", NT_SHAPE(c->d_model, c->num_heads * depth), c->bias);
    if (c->qk_norm) {
        b->query_norm = new_layer(d, prefix, "attention.query_norm", NT_SHAPE(depth), false);
        b->key_norm = new_layer(d, prefix, "attention.key_norm", NT_SHAPE(depth), false);
    }
    const bool slides = has(c->sliding_layers, index);
    const bool rotates = c->positions == NT_POSITIONS_ROTARY && !has(c->unrotated_layers, index);
    b->rotary = c->rotary;
    if (slides && c->sliding_rope_base != 0)
        b->rotary = (nt_rotary){.base = c->sliding_rope_base, .interleaved = c->rotary.interleaved};
    b->attention = (nt_attention_design){.heads = c->num_heads,
                                         .kv_heads = c->num_kv_heads,
                                         .rotary = rotates ? &b->rotary : NULL,
                                         .window = slides ? c->sliding_window : 0,
                                         .scale = c->attention_scale,
                                         .softcap = c->attention_softcap};
}

static void build_feed_forward(nt_decoder *d, block *b, const char *prefix, int index) {
    const nt_decoder_config *c = &d->config;
    const int64_t width = c->d_model, experts = c->num_experts;
    if (experts && !has(c->dense_layers, index)) {
        const int64_t hidden = c->d_expert ? c->d_expert : c->d_ff;
        const char *name = "feed_forward";
        b->router.weight = new_parameter(d, prefix, name, "router", NT_SHAPE(experts, width));
        b->up.weight =
            new_parameter(d, prefix, name, "experts_up", NT_SHAPE(experts, 2 * hidden, width));
        b->down.weight =
            new_parameter(d, prefix, name, "experts_down", NT_SHAPE(experts, width, hidden));
        return;
    }
    const int64_t up_width = c->feed_forward == NT_FEED_FORWARD_GELU ? c->d_ff : 2 * c->d_ff;
    b->up = new_linear(d, prefix, "feed_forward.up", NT_SHAPE(up_width, width), c->bias);
    b->down = new_linear(d, prefix, "feed_forward.down", NT_SHAPE(width, c->d_ff), c->bias);
}

static void build_block(nt_decoder *d, int index) {
    char prefix[NT_NAME_BYTES / 2];
    snprintf(prefix, sizeof prefix, "blocks.%d.", index);
    block *b = &d->layers.blocks[index];
    b->attention_norm = new_norm(d, prefix, "attention_norm");
    build_attention(d, b, prefix, index);
    b->feed_forward_norm = new_norm(d, prefix, "feed_forward_norm");
    build_feed_forward(d, b, prefix, index);
    if (!d->config.post_norms) return;
    b->attention_post_norm = new_norm(d, prefix, "attention_post_norm");
    b->feed_forward_post_norm = new_norm(d, prefix, "feed_forward_post_norm");
}

static void build(nt_decoder *d) {
    const nt_decoder_config *c = &d->config;
    const size_t most = (size_t)c->num_layers * TENSORS_PER_BLOCK + TENSORS_OUTSIDE_BLOCKS;
    d->names = nt_allocate(most, sizeof(char *));
    d->tensors = nt_allocate(most, sizeof(nt_tensor *));
    d->layers.blocks = nt_allocate((size_t)c->num_layers, sizeof(block));
    if (nt_failed()) return;
    const nt_ints table = NT_SHAPE(c->vocab_size, c->d_model);
    d->layers.token_embedding = new_layer(d, "", "token_embedding", table, false);
    if (c->positions == NT_POSITIONS_LEARNED)
        d->layers.position_embedding =
            new_layer(d, "", "position_embedding", NT_SHAPE(c->max_seq_len, c->d_model), false);
    for (int i = 0; i < c->num_layers; i++) build_block(d, i);
    d->layers.final_norm = new_norm(d, "", "final_norm");
    if (c->tie_embeddings)
        d->layers.head.weight = add_to_state(d, "head.weight", d->layers.token_embedding.weight);
    else d->layers.head = new_linear(d, "", "head", table, false);
}

static void destroy(void *object) {
    nt_decoder *d = object;
    for (int i = 0; i < d->count; i++) {
        free(d->names[i]);
        nt_release(d->tensors[i]);
    }
    free((void *)d->names);
    free((void *)d->tensors);
    free(d->layers.blocks);
    free(d);
}

nt_decoder *nt_decoder_from(const nt_decoder_config *config, nt_parameter_source source) {
    nt_decoder *d = nt_decoder_config_ok(config) ? nt_object_new(sizeof *d, destroy) : NULL;
    if (!d) return NULL;
    d->config = *config;
    d->source = source;
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(d)) build(d);
    return nt_scope_end_keeping(scope, d);
}

typedef struct {
    nt_options options;
    const nt_decoder_config *config;
} fresh_values;

static nt_tensor *fetch_fresh(const void *context, const char *name, nt_ints shape) {
    const fresh_values *how = context;
    if (how->config->norm == NT_NORM_OFFSET_RMS && ends_with(name, "norm.weight"))
        return nt_parameter(nt_zeros(shape, how->options));
    return nt_parameter(
        nt_decoder_init_(nt_empty(shape, how->options), name, how->config->num_layers));
}

nt_decoder *nt_decoder_new(const nt_decoder_config *config, nt_options options) {
    const fresh_values how = {options, config};
    return nt_decoder_from(config, (nt_parameter_source){fetch_fresh, &how, NULL});
}

static nt_tensor *find_named(const nt_named_tensors *state, const char *name) {
    for (int i = 0; i < state->count; i++)
        if (strcmp(state->names[i], name) == 0) return state->items[i];
    return NULL;
}

static nt_tensor *fetch_named(const void *context, const char *name, nt_ints shape) {
    (void)shape;
    nt_tensor *found = find_named(context, name);
    return found ? found : nt_fail(NT_ERROR_VALUE, "decoder: the state has no '%s'", name);
}

static nt_packed fetch_named_packed(const void *context, const char *name, nt_ints shape) {
    nt_tensor *scales = find_named(context, suffixed(name, "scales").str);
    for (nt_packed_format format = NT_PACKED_NONE + 1; scales && format < NT_PACKED_FORMAT_COUNT;
         format++) {
        nt_tensor *codes = find_named(context, suffixed(name, nt_packed_format_name(format)).str);
        if (codes) return (nt_packed){format, shape.items[1], codes, scales};
    }
    return (nt_packed){0};
}

nt_decoder *nt_decoder_over(const nt_decoder_config *config, nt_named_tensors state) {
    return nt_decoder_from(config, (nt_parameter_source){fetch_named, &state, fetch_named_packed});
}

const nt_decoder_config *nt_decoder_config_of(const nt_decoder *decoder) {
    return decoder ? &decoder->config : nt_fail(NT_ERROR_VALUE, "decoder: got NULL");
}

const nt_decoder_layers *nt_decoder_layers_of(const nt_decoder *decoder) {
    return &decoder->layers;
}

nt_options nt_decoder_options(const nt_decoder *decoder) {
    return nt_options_of(decoder->layers.final_norm.weight);
}

nt_tensors nt_decoder_parameters(const nt_decoder *decoder) {
    if (!decoder) return NT_NO_TENSORS;
    return (nt_tensors){decoder->tensors, decoder->count - decoder->config.tie_embeddings};
}

nt_named_tensors nt_decoder_state(const nt_decoder *decoder) {
    if (!decoder) return (nt_named_tensors){0};
    return (nt_named_tensors){(const char *const *)decoder->names, decoder->tensors,
                              decoder->count};
}
