/* What the settings of `transformers` mean for our decoder. A setting that is absent has the
 * default that it has there. */
#include "llm/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* Release 5 of `transformers` keeps all of this in rope_parameters. */
static nt_rotary rotary_of(settings s) {
    settings rope = {setting(s, "rope_scaling"), s.path};
    if (!rope.object) rope.object = setting(s, "rope_parameters");
    nt_rotary r = {.base = real(rope, "rope_theta", real(s, "rope_theta", 10000))};
    const char *key = "partial_rotary_factor";
    refuse_if(real(rope, key, real(s, key, 1)) != 1, s, key);
    enum { PLAIN, LINEAR, LLAMA3 };
    const int kind = choice(s, "rope_type", text(rope, "rope_type", text(rope, "type", "default")),
                            ONE_OF("default", "linear", "llama3"));
    if (kind != PLAIN) r.factor = real(rope, "factor", REQUIRED);
    if (kind != LLAMA3) return r;
    r.low_turns = real(rope, "low_freq_factor", REQUIRED);
    r.high_turns = real(rope, "high_freq_factor", REQUIRED);
    r.original_length = real(rope, "original_max_position_embeddings", REQUIRED);
    return r;
}

static nt_decoder_config llama_config(settings s, bool is_qwen2) {
    nt_decoder_config c = nt_gpt_config(
        integer(s, "vocab_size", REQUIRED),
        integer(s, "max_position_embeddings", is_qwen2 ? 32768 : 2048),
        integer(s, "hidden_size", REQUIRED), integer(s, "num_attention_heads", REQUIRED),
        integer(s, "num_hidden_layers", REQUIRED));
    c.d_ff = integer(s, "intermediate_size", REQUIRED);
    c.num_kv_heads = integer(s, "num_key_value_heads", c.num_heads);
    c.norm = NT_NORM_RMS;
    c.norm_eps = real(s, "rms_norm_eps", 1e-6);
    c.positions = NT_POSITIONS_ROTARY;
    c.rotary = rotary_of(s);
    c.feed_forward = NT_FEED_FORWARD_SWIGLU;
    c.bias = !is_qwen2 && flag(s, "attention_bias", false);
    c.qkv_bias = is_qwen2;
    c.tie_embeddings = flag(s, "tie_word_embeddings", false);
    choice(s, "hidden_act", text(s, "hidden_act", "silu"), ONE_OF("silu", "swish"));
    refuse_if(flag(s, "mlp_bias", false) != c.bias, s,
              "mlp_bias, which differs from attention_bias");
    refuse_if(setting(s, "head_dim") && integer(s, "head_dim", 1) * c.num_heads != c.d_model, s,
              "head_dim");
    refuse_if(real(s, "attention_dropout", 0) != 0, s, "attention_dropout");
    refuse_unless_flag(s, "use_sliding_window", false);
    return c;
}

nt_decoder_config nt_read_llm_config(const char *folder) {
    const nt_path path = nt_path_in(folder, "config.json");
    nt_json_document document = nt_read_json(path.str);
    const settings s = {document.root, path.str};
    enum { GPT2, LLAMA, QWEN2 };
    const int kind =
        choice(s, "model_type", text(s, "model_type", ""), ONE_OF("gpt2", "llama", "qwen2"));
    refuse_if(setting(s, "quantization_config"), s, "quantization_config");
    const nt_decoder_config config = kind == GPT2 ? gpt2_config(s) : llama_config(s, kind == QWEN2);
    nt_json_free(&document);
    return config;
}
