#include "llm/stored_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

typedef enum { LLAMA, GPT2, GEMMA, PHI3, MIXTRAL } family;

/* A family has Llama's names where it lists none. Llama keeps apart what we join along the rows.
 * The name of an expert's layer goes on with its number. */
static const struct stored_layer {
    family family;
    const char *ours, *theirs[NT_MAX_STORED_PARTS], *experts;
} layers[] = {
    {GPT2, "token_embedding", .theirs = {"wte"}},
    {GPT2, "position_embedding", .theirs = {"wpe"}},
    {GPT2, "final_norm", .theirs = {"ln_f"}},
    {GPT2, "attention_norm", .theirs = {"ln_1"}},
    {GPT2, "attention.qkv", .theirs = {"attn.c_attn"}},
    {GPT2, "attention.out", .theirs = {"attn.c_proj"}},
    {GPT2, "feed_forward_norm", .theirs = {"ln_2"}},
    {GPT2, "feed_forward.up", .theirs = {"mlp.c_fc"}},
    {GPT2, "feed_forward.down", .theirs = {"mlp.c_proj"}},
    {GEMMA, "attention_post_norm", .theirs = {"post_attention_layernorm"}},
    {GEMMA, "feed_forward_norm", .theirs = {"pre_feedforward_layernorm"}},
    {GEMMA, "feed_forward_post_norm", .theirs = {"post_feedforward_layernorm"}},
    {PHI3, "attention.qkv", .theirs = {"self_attn.qkv_proj"}},
    {PHI3, "feed_forward.up", .theirs = {"mlp.gate_up_proj"}},
    {MIXTRAL, "feed_forward.router", .theirs = {"block_sparse_moe.gate"}},
    {MIXTRAL, "feed_forward.experts_up", {"w1", "w3"}, "block_sparse_moe.experts"},
    {MIXTRAL, "feed_forward.experts_down", {"w2"}, "block_sparse_moe.experts"},
    {LLAMA, "token_embedding", .theirs = {"embed_tokens"}},
    {LLAMA, "final_norm", .theirs = {"norm"}},
    {LLAMA, "attention_norm", .theirs = {"input_layernorm"}},
    {LLAMA, "attention.qkv",
     .theirs = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
    {LLAMA, "attention.query_norm", .theirs = {"self_attn.q_norm"}},
    {LLAMA, "attention.key_norm", .theirs = {"self_attn.k_norm"}},
    {LLAMA, "attention.out", .theirs = {"self_attn.o_proj"}},
    {LLAMA, "feed_forward_norm", .theirs = {"post_attention_layernorm"}},
    {LLAMA, "feed_forward.up", .theirs = {"mlp.gate_proj", "mlp.up_proj"}},
    {LLAMA, "feed_forward.down", .theirs = {"mlp.down_proj"}},
    {LLAMA, "feed_forward.router", .theirs = {"mlp.gate"}},
    {LLAMA, "feed_forward.experts_up", {"gate_proj", "up_proj"}, "mlp.experts"},
    {LLAMA, "feed_forward.experts_down", {"down_proj"}, "mlp.experts"},
};

static family family_of(const nt_decoder_config *c) {
    if (c->positions == NT_POSITIONS_LEARNED) return GPT2;
    if (c->post_norms) return GEMMA;
    if (c->checkpoint_names == NT_NAMES_PHI3) return PHI3;
    return c->checkpoint_names == NT_NAMES_MIXTRAL ? MIXTRAL : LLAMA;
}

/* `name` is "LAYER" or "LAYER.ROLE". */
static const struct stored_layer *layer_named(family wanted, const char *name) {
    for (const struct stored_layer *layer = layers; layer < layers + NT_COUNT_OF(layers); layer++) {
        const size_t length = strlen(layer->ours);
        if ((layer->family == wanted || layer->family == LLAMA) &&
            strncmp(name, layer->ours, length) == 0 && (!name[length] || name[length] == '.'))
            return layer;
    }
    return NULL;
}

nt_stored_form nt_stored_form_of(const nt_decoder_config *config, const char *name, int ndim,
                                 int expert) {
    const family kind = family_of(config);
    char block[32] = "", within[64] = "";
    if (strncmp(name, "blocks.", strlen("blocks.")) == 0) {
        char *after;
        const int number = (int)strtol(name + strlen("blocks."), &after, 10);
        snprintf(block, sizeof block, "%s.%d.", kind == GPT2 ? "h" : "layers", number);
        name = after + 1;
    }
    const struct stored_layer *layer = layer_named(kind, name);
    if (!layer) return (nt_stored_form){{NT_STORED_HEAD}, 1, false};
    if (layer->experts) snprintf(within, sizeof within, "%s.%d.", layer->experts, expert);
    const char *role = name + strlen(layer->ours);
    nt_stored_form form = {.transposed = kind == GPT2 && block[0] && ndim == 2};
    for (; form.count < NT_MAX_STORED_PARTS && layer->theirs[form.count]; form.count++)
        snprintf(form.names[form.count], sizeof form.names[0], "%s.%s%s%s%s",
                 kind == GPT2 ? "transformer" : "model", block, within, layer->theirs[form.count],
                 *role ? role : ".weight");
    return form;
}

bool nt_has_stored_names(const nt_decoder_config *c) {
    const bool as_gpt2 = c->norm == NT_NORM_LAYER && c->feed_forward == NT_FEED_FORWARD_GELU &&
                         c->bias && c->num_kv_heads == c->num_heads && !c->post_norms;
    const bool as_llama = c->norm != NT_NORM_LAYER && c->feed_forward != NT_FEED_FORWARD_GELU &&
                          !c->rotary.interleaved;
    return (family_of(c) == GPT2 ? as_gpt2 : as_llama) ||
           nt_fail(NT_ERROR_UNSUPPORTED,
                   "llm_save_weights: `transformers` has no model of this design; use nt_save");
}
