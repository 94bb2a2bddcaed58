/* The decoder of C programs. python/novatorch/gpt.py builds the same tree from modules. */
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
#define TENSORS_PER_BLOCK 16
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

static bool config_ok(const nt_decoder_config *c) {
    const int64_t sizes[] = {c->vocab_size, c->max_seq_len, c->d_model,     c->num_heads,
                             c->num_layers, c->d_ff,        c->num_kv_heads};
    for (int i = 0; i < NT_COUNT_OF(sizes); i++)
        if (sizes[i] < 1 || sizes[i] > MAX_SIZE || c->num_layers > MAX_LAYERS)
            return nt_fail(
                NT_ERROR_VALUE,
                "decoder: every size must be from 1 to %d, with at most %d layers; start "
                "from nt_gpt_config",
                MAX_SIZE, MAX_LAYERS);
    if (c->d_model % c->num_heads != 0 || c->num_heads % c->num_kv_heads != 0)
        nt_fail(NT_ERROR_VALUE,
                "decoder: got d_model %lld, num_heads %lld and num_kv_heads %lld; each must be a "
                "multiple of the next",
                (long long)c->d_model, (long long)c->num_heads, (long long)c->num_kv_heads);
    return !nt_failed();
}

static bool ends_with(const char *text, const char *ending) {
    const size_t length = strlen(text), ending_length = strlen(ending);
    return length >= ending_length && strcmp(text + length - ending_length, ending) == 0;
}

nt_tensor *nt_decoder_init_(nt_tensor *parameter, const char *name, int64_t num_layers) {
    /* Every layer adds two terms to the residual stream, whose variance should not grow
     * with them. */
    const bool is_residual = ends_with(name, ".out.weight") || ends_with(name, ".down.weight");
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

static block new_block(nt_decoder *d, int index) {
    const nt_decoder_config *c = &d->config;
    const int64_t width = c->d_model;
    const int64_t qkv_width = width + 2 * c->num_kv_heads * (width / c->num_heads);
    const int64_t up_width = c->feed_forward == NT_FEED_FORWARD_SWIGLU ? 2 * c->d_ff : c->d_ff;
    char prefix[NT_NAME_BYTES / 2];
    snprintf(prefix, sizeof prefix, "blocks.%d.", index);
    block b;
    b.attention_norm = new_norm(d, prefix, "attention_norm");
    b.qkv =
        new_linear(d, prefix, "attention.qkv", NT_SHAPE(qkv_width, width), c->bias || c->qkv_bias);
    b.out = new_linear(d, prefix, "attention.out", NT_SHAPE(width, width), c->bias);
    b.feed_forward_norm = new_norm(d, prefix, "feed_forward_norm");
    b.up = new_linear(d, prefix, "feed_forward.up", NT_SHAPE(up_width, width), c->bias);
    b.down = new_linear(d, prefix, "feed_forward.down", NT_SHAPE(width, c->d_ff), c->bias);
    return b;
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
    for (int i = 0; i < c->num_layers; i++) d->layers.blocks[i] = new_block(d, i);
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
    nt_decoder *d = config_ok(config) ? nt_object_new(sizeof *d, destroy) : NULL;
    if (!d) return NULL;
    d->config = *config;
    d->source = source;
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(d)) build(d);
    return nt_scope_end_keeping(scope, d);
}

typedef struct {
    nt_options options;
    int64_t num_layers;
} fresh_values;

static nt_tensor *fetch_fresh(const void *context, const char *name, nt_ints shape) {
    const fresh_values *how = context;
    return nt_parameter(nt_decoder_init_(nt_empty(shape, how->options), name, how->num_layers));
}

nt_decoder *nt_decoder_new(const nt_decoder_config *config, nt_options options) {
    const fresh_values how = {options, config->num_layers};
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

static nt_tensor *project(nt_tensor *x, layer linear) {
    return linear.packed.format ? nt_packed_linear(x, &linear.packed, linear.bias)
                                : nt_linear(x, linear.weight, linear.bias);
}

static nt_tensor *normalize(const nt_decoder_config *c, nt_tensor *x, layer norm) {
    if (c->norm == NT_NORM_RMS)
        return nt_rms_norm(x, NT_SHAPE(c->d_model), norm.weight, c->norm_eps);
    return nt_layer_norm(x, NT_SHAPE(c->d_model), norm.weight, norm.bias, c->norm_eps);
}

static nt_tensor *attend(const nt_decoder *d, int index, nt_tensor *x,
                         const nt_decoder_pass *pass) {
    const nt_decoder_config *c = &d->config;
    const block *b = &d->layers.blocks[index];
    nt_tensor *qkv = project(normalize(c, x, b->attention_norm), b->qkv);
    if (pass->attend) return project(pass->attend(pass->context, index, qkv), b->out);
    const nt_attention_options options = {.causal = true,
                                          .dropout = pass->training ? c->dropout : 0,
                                          .decompose = !c->use_flash_attn};
    const nt_rotary *rotary = c->positions == NT_POSITIONS_ROTARY ? &c->rotary : NULL;
    return project(nt_self_attention(qkv, c->num_heads, c->num_kv_heads, rotary, &options), b->out);
}

static nt_tensor *feed_forward(const nt_decoder_config *c, const block *b, nt_tensor *x) {
    nt_tensor *up = project(normalize(c, x, b->feed_forward_norm), b->up);
    return project(c->feed_forward == NT_FEED_FORWARD_SWIGLU ? nt_swiglu(up) : nt_gelu_tanh(up),
                   b->down);
}

static nt_tensor *embed(const nt_decoder *d, nt_tensor *tokens, nt_tensor *positions) {
    nt_tensor *x =
        nt_embedding(nt_as_ids(tokens), d->layers.token_embedding.weight, NT_NO_PADDING_INDEX);
    nt_tensor *table = d->layers.position_embedding.weight;
    if (!table) return x;
    return nt_add(x, positions ? nt_embedding(positions, table, NT_NO_PADDING_INDEX)
                               : nt_narrow(table, 0, 0, nt_size(tokens, 1)));
}

nt_tensor *nt_decoder_run(const nt_decoder *decoder, nt_tensor *tokens,
                          const nt_decoder_pass *pass) {
    const nt_decoder_config *c = &decoder->config;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = nt_dropout(embed(decoder, tokens, pass->positions), c->dropout, pass->training);
    for (int i = 0; i < c->num_layers; i++) {
        const nt_scope inner = nt_scope_begin();
        x = nt_add(x, nt_dropout(attend(decoder, i, x, pass), c->dropout, pass->training));
        x = nt_add(x, nt_dropout(feed_forward(c, &decoder->layers.blocks[i], x), c->dropout,
                                 pass->training));
        x = nt_scope_end_keeping(inner, x);
    }
    if (pass->last_only) x = nt_select(x, 1, -1);
    return nt_scope_end_keeping(
        scope, project(normalize(c, x, decoder->layers.final_norm), decoder->layers.head));
}

static bool tokens_ok(const nt_decoder *decoder, nt_tensor *tokens) {
    if (!nt_inputs_ok("decoder", tokens)) return false;
    if (!decoder) nt_fail(NT_ERROR_VALUE, "decoder: got NULL; pass one from nt_decoder_new");
    if (nt_ndim(tokens) != 2 || nt_size(tokens, 1) == 0)
        nt_fail(NT_ERROR_SHAPE, "decoder: got tokens %s; pass them as [batch, length], not empty",
                nt_shape_text(tokens).str);
    return decoder && !nt_failed();
}

nt_tensor *nt_decoder_forward(const nt_decoder *decoder, nt_tensor *tokens, bool training) {
    if (!tokens_ok(decoder, tokens)) return NULL;
    if (nt_size(tokens, 1) > decoder->config.max_seq_len)
        return nt_fail(NT_ERROR_VALUE,
                       "decoder: got tokens %s; pass at most max_seq_len, %lld, a row",
                       nt_shape_text(tokens).str, (long long)decoder->config.max_seq_len);
    return nt_decoder_run(decoder, tokens, &(nt_decoder_pass){.training = training});
}

nt_tensor *nt_decoder_generate(const nt_decoder *decoder, nt_tensor *prompt, int64_t count,
                               const nt_sampling *sampling) {
    if (!tokens_ok(decoder, prompt)) return NULL;
    if (count < 0 || count > MAX_SIZE)
        return nt_fail(NT_ERROR_VALUE, "generate: cannot make %lld tokens", (long long)count);
    const int64_t given = nt_size(prompt, 1);
    const nt_scope scope = nt_scope_begin();
    const bool grad_was_on = nt_set_grad_enabled(false);
    nt_tensor *tokens = nt_empty(NT_SHAPE(nt_size(prompt, 0), given + count),
                                 (nt_options){NT_INT64, nt_decoder_options(decoder).device});
    nt_copy_(nt_narrow(tokens, 1, 0, given), nt_as_ids(prompt), false);
    for (int64_t end = given; end < given + count && !nt_failed(); end++) {
        const nt_scope step = nt_scope_begin();
        const int64_t start = nt_max64(0, end - decoder->config.max_seq_len);
        nt_tensor *logits = nt_decoder_run(decoder, nt_slice(tokens, 1, start, end, 1),
                                           &(nt_decoder_pass){.last_only = true});
        nt_tensor *next = nt_sample(logits, sampling);
        nt_copy_(nt_narrow(tokens, 1, end, 1), next, false);
        nt_scope_end(step);
    }
    nt_set_grad_enabled(grad_was_on);
    return nt_scope_end_keeping(scope, tokens);
}
