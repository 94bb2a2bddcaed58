/* What the settings of `transformers` mean for our decoder. A setting that is absent has the
 * default that it has there. */
#include "llm/config.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "nn/decoder.h"
#include "nn/transformer.h"

#define MAX_JSON_BYTES ((size_t)16 << 20)
#define REQUIRED (-1)

nt_path nt_path_in(const char *folder, const char *name) {
    nt_path path;
    if (snprintf(path.str, sizeof path.str, "%s/%s", folder, name) >= (int)sizeof path.str)
        nt_fail(NT_ERROR_IO, "the path of %.200s in %.200s is too long", name, folder);
    return path;
}

nt_json_document nt_read_json(const char *path) {
    size_t bytes = 0;
    char *text = nt_failed() ? NULL : nt_read_file(path, MAX_JSON_BYTES, &bytes);
    const nt_json_document document = nt_json_parse(text, bytes, path);
    free(text);
    return document;
}

typedef struct {
    const nt_json *object;
    const char *path;
} settings;

/* NULL if it is absent or null. */
static const nt_json *setting(settings s, const char *key) {
    const nt_json *value = nt_json_member(s.object, key);
    return nt_json_is(value, NT_JSON_NULL) ? NULL : value;
}

static const nt_json *setting_of_kind(settings s, const char *key, nt_json_kind kind,
                                      const char *wanted) {
    const nt_json *value = setting(s, key);
    if (value && value->kind != kind)
        return nt_fail(NT_ERROR_FORMAT, "%s: %s must be %s", s.path, key, wanted);
    return value;
}

static int64_t integer(settings s, const char *key, int64_t fallback) {
    const nt_json *value = setting_of_kind(s, key, NT_JSON_INTEGER, "a whole number");
    if (value && (value->integer < 1 || value->integer > INT32_MAX)) {
        nt_fail(NT_ERROR_FORMAT, "%s: %s is %lld, which is no size", s.path, key,
                (long long)value->integer);
        return 1;
    }
    if (!value && fallback == REQUIRED) nt_fail(NT_ERROR_FORMAT, "%s lacks %s", s.path, key);
    return value ? value->integer : fallback;
}

static double real(settings s, const char *key, double fallback) {
    const nt_json *value = setting(s, key);
    if (nt_json_is(value, NT_JSON_INTEGER)) return (double)value->integer;
    value = setting_of_kind(s, key, NT_JSON_REAL, "a number");
    if (!value && fallback == REQUIRED) nt_fail(NT_ERROR_FORMAT, "%s lacks %s", s.path, key);
    return value ? value->real : fallback;
}

static bool flag(settings s, const char *key, bool fallback) {
    const nt_json *value = setting_of_kind(s, key, NT_JSON_BOOLEAN, "true or false");
    return value ? value->boolean : fallback;
}

static const char *text(settings s, const char *key, const char *fallback) {
    const nt_json *value = setting_of_kind(s, key, NT_JSON_STRING, "a string");
    return value ? value->string : fallback;
}

static void refuse_if(bool unhandled, settings s, const char *key) {
    if (unhandled)
        nt_fail(NT_ERROR_UNSUPPORTED, "%s: novatorch does not handle this model's setting of %s",
                s.path, key);
}

static void refuse_unless_flag(settings s, const char *key, bool handled) {
    refuse_if(flag(s, key, handled) != handled, s, key);
}

/* The place of a setting's value among `choices`, which end with NULL. */
static int choice(settings s, const char *key, const char *value, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (strcmp(value, choices[i]) == 0) return i;
    nt_text handled = {0};
    for (int i = 0; choices[i]; i++) nt_text_printf(&handled, "%s%s", i ? ", " : "", choices[i]);
    nt_fail(NT_ERROR_UNSUPPORTED, "%s: %s is '%.100s', and novatorch handles only %s", s.path, key,
            value, handled.str ? handled.str : "others");
    nt_text_free(&handled);
    return 0;
}

#define ONE_OF(...) ((const char *const[]){__VA_ARGS__, NULL})

static nt_decoder_config gpt2_config(settings s) {
    nt_decoder_config c = nt_gpt_config(integer(s, "vocab_size", 50257),
                                        integer(s, "n_positions", 1024), integer(s, "n_embd", 768),
                                        integer(s, "n_head", 12), integer(s, "n_layer", 12));
    c.d_ff = integer(s, "n_inner", c.d_ff);
    c.norm_eps = real(s, "layer_norm_epsilon", 1e-5);
    c.dropout = real(s, "resid_pdrop", 0.1);
    c.tie_embeddings = flag(s, "tie_word_embeddings", true);
    choice(s, "activation_function", text(s, "activation_function", "gelu_new"),
           ONE_OF("gelu_new", "gelu_pytorch_tanh", "gelu_fast"));
    refuse_unless_flag(s, "scale_attn_weights", true);
    refuse_unless_flag(s, "scale_attn_by_inverse_layer_idx", false);
    refuse_unless_flag(s, "add_cross_attention", false);
    return c;
}

static double yarn_growth(double factor, double weight) {
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static void read_yarn(nt_rotary *r, settings rope, int64_t context) {
    r->original_length = real(rope, "original_max_position_embeddings", (double)context);
    r->factor = real(rope, "factor", (double)context / r->original_length);
    r->low_turns = real(rope, "beta_slow", 1);
    r->high_turns = real(rope, "beta_fast", 32);
    r->yarn_truncates = flag(rope, "truncate", true);
    const double own = real(rope, "mscale", 0), of_all = real(rope, "mscale_all_dim", 0);
    r->magnitude =
        real(rope, "attention_factor",
             own != 0 && of_all != 0 ? yarn_growth(r->factor, own) / yarn_growth(r->factor, of_all)
                                     : yarn_growth(r->factor, 1));
}

static void read_longrope(nt_rotary *r, settings s, settings rope, const nt_decoder_config *c) {
    const char *key = "original_max_position_embeddings";
    r->original_length = (double)integer(setting(s, key) ? s : rope, key, REQUIRED);
    const double factor = real(rope, "factor", (double)c->max_seq_len / r->original_length);
    r->magnitude = real(rope, "attention_factor",
                        factor <= 1 ? 1 : sqrt(1 + log(factor) / log(r->original_length)));
    const int64_t pairs = nt_failed() ? 0 : nt_turned_width(nt_head_dim_of(c), r) / 2;
    for (int is_long = 0; is_long < 2; is_long++) {
        key = is_long ? "long_factor" : "short_factor";
        const nt_json *list = setting(rope, key);
        bool fits =
            nt_json_is(list, NT_JSON_ARRAY) && list->count == pairs && pairs <= NT_MAX_ROTARY_PAIRS;
        for (int i = 0; fits && i < pairs; i++) {
            const nt_json *item = list + 1 + i;
            r->pair_factors[is_long][i] = item->kind == NT_JSON_INTEGER ? (float)item->integer
                                          : item->kind == NT_JSON_REAL  ? (float)item->real
                                                                        : 0;
            fits = r->pair_factors[is_long][i] > 0;
        }
        if (!fits)
            nt_fail(NT_ERROR_FORMAT, "%s: %s must list %lld positive numbers", s.path, key,
                    (long long)pairs);
    }
}

/* Release 5 of `transformers` keeps all of this in rope_parameters, and there for each kind of
 * layer if they differ. */
static settings rope_settings(settings s, const char *kind_of_layer) {
    settings rope = {setting(s, "rope_parameters"), s.path};
    if (setting(rope, kind_of_layer)) rope.object = setting(rope, kind_of_layer);
    return rope;
}

static nt_rotary rotary_of(settings s, const nt_decoder_config *c, double usual_base,
                           bool is_phi3) {
    settings rope = rope_settings(s, "full_attention");
    const double base = real(rope, "rope_theta", real(s, "rope_theta", usual_base));
    if (setting(s, "rope_scaling")) rope.object = setting(s, "rope_scaling");
    nt_rotary r = {.base = real(rope, "rope_theta", base)};
    const char *key = "partial_rotary_factor";
    const double fraction = real(rope, key, real(s, key, 1));
    refuse_if(fraction != 1 && (!is_phi3 || fraction <= 0), s, key);
    r.fraction = fraction == 1 ? 0 : fraction;
    enum { PLAIN, LINEAR, LLAMA3, YARN, LONGROPE };
    int kind = choice(s, "rope_type", text(rope, "rope_type", text(rope, "type", "default")),
                      ONE_OF("default", "linear", "llama3", "yarn", "longrope", "su"));
    if (kind > LONGROPE || (is_phi3 && kind == YARN)) kind = LONGROPE; /* its older names */
    if (kind == LONGROPE) read_longrope(&r, s, rope, c);
    else if (kind == YARN) read_yarn(&r, rope, c->max_seq_len);
    else if (kind != PLAIN) r.factor = real(rope, "factor", REQUIRED);
    if (kind != LLAMA3) return r;
    r.low_turns = real(rope, "low_freq_factor", REQUIRED);
    r.high_turns = real(rope, "high_freq_factor", REQUIRED);
    r.original_length = real(rope, "original_max_position_embeddings", REQUIRED);
    return r;
}

/* For a setting whose null turns it off, and whose absence does not. */
static bool is_null(settings s, const char *key) {
    return nt_json_is(nt_json_member(s.object, key), NT_JSON_NULL);
}

static int64_t window_of(settings s, int64_t usual) {
    return is_null(s, "sliding_window") ? 0 : integer(s, "sliding_window", usual);
}

static void slide_from(nt_decoder_config *c, int64_t window, int64_t first_layer) {
    c->sliding_window = window;
    for (int64_t i = 0; i < c->num_layers; i++) c->sliding_layers[i] = window && i >= first_layer;
}

/* NULL if it is absent. */
static const nt_json *list_for_layers(settings s, const char *key, const nt_decoder_config *c) {
    const nt_json *list = setting_of_kind(s, key, NT_JSON_ARRAY, "a list");
    if (list && list->count < c->num_layers)
        return nt_fail(NT_ERROR_FORMAT, "%s: %s must have an item for each layer", s.path, key);
    return list;
}

/* Where the list of layer types stands, it decides over any pattern. */
static void read_layer_types(settings s, nt_decoder_config *c) {
    const nt_json *list = list_for_layers(s, "layer_types", c);
    const nt_json *item = list ? list + 1 : NULL;
    for (int64_t i = 0; item && i < c->num_layers; i++, item += item->span)
        c->sliding_layers[i] =
            choice(s, "layer_types", item->kind == NT_JSON_STRING ? item->string : "",
                   ONE_OF("full_attention", "sliding_attention")) &&
            c->sliding_window;
}

static void read_llama(settings s, nt_decoder_config *c) {
    c->bias = flag(s, "attention_bias", false);
    refuse_if(flag(s, "mlp_bias", false) != c->bias, s,
              "mlp_bias, which differs from attention_bias");
}

static void read_mistral(settings s, nt_decoder_config *c) { slide_from(c, window_of(s, 4096), 0); }

static int64_t qwen_window(settings s) {
    return flag(s, "use_sliding_window", false) ? window_of(s, 4096) : 0;
}

static void read_qwen_windows(settings s, nt_decoder_config *c) {
    slide_from(c, qwen_window(s), (int64_t)fmin(real(s, "max_window_layers", 28), INT32_MAX));
    read_layer_types(s, c);
}

static void read_qwen2(settings s, nt_decoder_config *c) {
    c->qkv_bias = true;
    read_qwen_windows(s, c);
}

static void read_qwen3(settings s, nt_decoder_config *c) {
    c->qk_norm = true;
    refuse_unless_flag(s, "attention_bias", false);
    read_qwen_windows(s, c);
}

static void read_qwen3_moe(settings s, nt_decoder_config *c) {
    c->qk_norm = true;
    refuse_unless_flag(s, "attention_bias", false);
    slide_from(c, qwen_window(s), 0);
    c->num_experts = integer(s, "num_local_experts", integer(s, "num_experts", 128));
    c->experts_per_token = integer(s, "num_experts_per_tok", 8);
    c->d_expert = integer(s, "moe_intermediate_size", 768);
    c->normalize_routing = flag(s, "norm_topk_prob", false);
    const int64_t period = integer(s, "decoder_sparse_step", 1);
    for (int64_t i = 0; i < c->num_layers; i++) c->dense_layers[i] = (i + 1) % period != 0;
    const nt_json *dense = setting_of_kind(s, "mlp_only_layers", NT_JSON_ARRAY, "a list");
    if (!dense) return;
    NT_JSON_EACH(item, dense) {
        if (item->kind == NT_JSON_INTEGER && item->integer >= 0 && item->integer < c->num_layers)
            c->dense_layers[item->integer] = true;
    }
}

static void read_mixtral(settings s, nt_decoder_config *c) {
    slide_from(c, window_of(s, 0), 0);
    c->num_experts = integer(s, "num_local_experts", 8);
    c->experts_per_token = integer(s, "num_experts_per_tok", 2);
    c->normalize_routing = true;
    c->checkpoint_names = NT_NAMES_MIXTRAL;
    refuse_if(real(s, "router_jitter_noise", 0) != 0, s, "router_jitter_noise");
}

static void read_phi3(settings s, nt_decoder_config *c) {
    slide_from(c, window_of(s, 0), 0);
    c->checkpoint_names = NT_NAMES_PHI3;
    c->dropout = real(s, "resid_pdrop", 0);
}

static void read_smollm3(settings s, nt_decoder_config *c) {
    read_llama(s, c);
    c->sliding_window = flag(s, "use_sliding_window", false) ? window_of(s, 0) : 0;
    const int64_t period = integer(s, "no_rope_layer_interval", 4);
    const nt_json *list = list_for_layers(s, "no_rope_layers", c);
    const nt_json *item = list ? list + 1 : NULL; /* despite the name, 1 is a layer that rotates */
    for (int64_t i = 0; i < c->num_layers; i++, item = item ? item + item->span : NULL) {
        if (item && item->kind != NT_JSON_INTEGER)
            nt_fail(NT_ERROR_FORMAT, "%s: no_rope_layers must hold 0 and 1", s.path);
        c->unrotated_layers[i] = item ? item->integer == 0 : (i + 1) % period == 0;
        c->sliding_layers[i] = c->unrotated_layers[i] && c->sliding_window;
    }
    read_layer_types(s, c);
}

static double cap_of(settings s, const char *key, double usual) {
    return is_null(s, key) ? 0 : real(s, key, usual);
}

/* Every layer has the window, except the last of each `period`. */
static void read_gemma(settings s, nt_decoder_config *c, int64_t period) {
    c->norm = NT_NORM_OFFSET_RMS;
    c->post_norms = true;
    c->feed_forward = NT_FEED_FORWARD_GEGLU;
    c->embedding_scale = sqrt((double)c->d_model);
    c->attention_scale = 1 / sqrt(real(s, "query_pre_attn_scalar", 256));
    c->sliding_window = window_of(s, 4096);
    for (int64_t i = 0; i < c->num_layers; i++)
        c->sliding_layers[i] = c->sliding_window && (i + 1) % period != 0;
    read_layer_types(s, c);
    choice(s, "hidden_activation", text(s, "hidden_activation", "gelu_pytorch_tanh"),
           ONE_OF("gelu_pytorch_tanh", "gelu_new", "gelu_fast"));
    refuse_unless_flag(s, "attention_bias", false);
    refuse_unless_flag(s, "use_bidirectional_attention", false);
}

static void read_gemma2(settings s, nt_decoder_config *c) {
    read_gemma(s, c, 2);
    c->attention_softcap = cap_of(s, "attn_logit_softcapping", 50);
    c->logit_softcap = cap_of(s, "final_logit_softcapping", 30);
}

static void read_gemma3(settings s, nt_decoder_config *c) {
    read_gemma(s, c, integer(s, "sliding_window_pattern", 6));
    c->qk_norm = true;
    c->logit_softcap = cap_of(s, "final_logit_softcapping", 0);
    const settings local = rope_settings(s, "sliding_attention");
    c->sliding_rope_base = real(local, "rope_theta", real(s, "rope_local_base_freq", 10000));
    choice(s, "the rope_type of sliding_attention", text(local, "rope_type", "default"),
           ONE_OF("default"));
}

/* Each is Llama, with its own defaults and what its function reads. A count of 0 follows from the
 * other sizes. */
static const struct architecture {
    const char *name;
    void (*read)(settings s, nt_decoder_config *c);
    int64_t context, kv_heads, head_dim;
    double rope_base, eps;
    bool ties;
    int64_t vocabulary, heads; /* 0 if a checkpoint must give it */
} architectures[] = {
    {"llama", read_llama, 2048, .rope_base = 1e4, .eps = 1e-6},
    {"mistral", read_mistral, 131072, .kv_heads = 8, .rope_base = 1e4, .eps = 1e-6},
    {"mixtral", read_mixtral, 131072, .kv_heads = 8, .rope_base = 1e6, .eps = 1e-5},
    {"qwen2", read_qwen2, 32768, .rope_base = 1e4, .eps = 1e-6},
    {"qwen3", read_qwen3, 32768, .head_dim = 128, .rope_base = 1e4, .eps = 1e-6},
    {"qwen3_moe", read_qwen3_moe, 32768, .kv_heads = 4, .rope_base = 1e4, .eps = 1e-6},
    {"phi3", read_phi3, 4096, .rope_base = 1e4, .eps = 1e-5},
    {"smollm3", read_smollm3, 32768, .kv_heads = 4, .rope_base = 2e6, .eps = 1e-6, .ties = true},
    {"gemma2", read_gemma2, 8192, .kv_heads = 4, .head_dim = 256, .rope_base = 1e4, .eps = 1e-6,
     .ties = true},
    {"gemma3_text", read_gemma3, 131072, .kv_heads = 4, .head_dim = 256, .rope_base = 1e6,
     .eps = 1e-6, .ties = true, .vocabulary = 262208, .heads = 8},
};

static nt_decoder_config rotary_config(settings s, const struct architecture *kind) {
    nt_decoder_config c = nt_gpt_config(
        integer(s, "vocab_size", kind->vocabulary ? kind->vocabulary : REQUIRED),
        integer(s, "max_position_embeddings", kind->context), integer(s, "hidden_size", REQUIRED),
        integer(s, "num_attention_heads", kind->heads ? kind->heads : REQUIRED),
        integer(s, "num_hidden_layers", REQUIRED));
    const char *key = "num_key_value_heads";
    c.num_kv_heads =
        integer(s, key, kind->kv_heads && !is_null(s, key) ? kind->kv_heads : c.num_heads);
    c.head_dim = integer(s, "head_dim", kind->head_dim);
    if (c.head_dim * c.num_heads == c.d_model) c.head_dim = 0;
    c.d_ff = integer(s, "intermediate_size", REQUIRED);
    c.norm = NT_NORM_RMS;
    c.norm_eps = real(s, "rms_norm_eps", kind->eps);
    c.positions = NT_POSITIONS_ROTARY;
    c.rotary = rotary_of(s, &c, kind->rope_base, kind->read == read_phi3);
    c.feed_forward = NT_FEED_FORWARD_SWIGLU;
    c.bias = false;
    c.tie_embeddings = flag(s, "tie_word_embeddings", kind->ties);
    refuse_if(real(s, "attention_dropout", 0) != 0, s, "attention_dropout");
    refuse_if(c.num_layers > NT_MAX_VARIED_LAYERS, s, "num_hidden_layers");
    if (!nt_failed()) kind->read(s, &c);
    if (c.feed_forward == NT_FEED_FORWARD_SWIGLU)
        choice(s, "hidden_act", text(s, "hidden_act", "silu"), ONE_OF("silu", "swish"));
    return c;
}

nt_decoder_config nt_read_llm_config(const char *folder) {
    const nt_path path = nt_path_in(folder, "config.json");
    nt_json_document document = nt_read_json(path.str);
    settings s = {document.root, path.str};
    refuse_if(setting(s, "quantization_config"), s, "quantization_config");
    const char *type = text(s, "model_type", "");
    if (strcmp(type, "gemma3") == 0) { /* it also reads images, and this is its decoder */
        type = "gemma3_text";
        s.object = setting_of_kind(s, "text_config", NT_JSON_OBJECT, "an object");
    }
    const char *names[NT_COUNT_OF(architectures) + 2] = {"gpt2"};
    for (int i = 0; i < NT_COUNT_OF(architectures); i++) names[i + 1] = architectures[i].name;
    const int kind = choice(s, "model_type", type, names);
    const nt_decoder_config config =
        kind == 0 ? gpt2_config(s) : rotary_config(s, &architectures[kind - 1]);
    nt_json_free(&document);
    return config;
}
