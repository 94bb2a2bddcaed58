/* The decoder's forward pass, for training and for generation alike. A pass may put fused kernels
 * or a KV cache in the place of single steps, but their order stands only here. */
#include "nn/decoder.h"
#include "nn/transformer.h"
#include "novatorch/novatorch.h"

/* Over the last dimension. A norm with no weight is absent. */
static nt_tensor *normalize(const nt_decoder_config *c, nt_tensor *x, nt_decoder_layer norm) {
    if (!norm.weight) return x;
    const nt_ints shape = nt_shape(norm.weight);
    if (c->norm == NT_NORM_LAYER)
        return nt_layer_norm(x, shape, norm.weight, norm.bias, c->norm_eps);
    if (c->norm == NT_NORM_RMS) return nt_rms_norm(x, shape, norm.weight, c->norm_eps);
    return nt_evaluate("x * (1 + weight)", "x weight",
                       NT_LIST(nt_rms_norm(x, shape, NULL, c->norm_eps), norm.weight));
}

static nt_tensor *project(const nt_decoder_pass *pass, nt_tensor *x, const nt_projection *step) {
    if (pass->project) return pass->project(pass, x, step);
    const nt_decoder_config *c = nt_decoder_config_of(pass->decoder);
    const nt_decoder_layer *linear = &step->linear;
    x = normalize(c, x, step->norm);
    if (step->residual && linear->weight && !step->post_norm.weight && !nt_grad_enabled() &&
        pass->dropout == 0)
        return nt_linear_evaluate(x, linear->weight, linear->bias, "y + x", "y x",
                                  NT_LIST(step->residual));
    nt_tensor *y = !linear->packed.format ? nt_linear(x, linear->weight, linear->bias)
                   : pass->multiply       ? pass->multiply(pass, x, linear)
                                          : nt_packed_linear(x, &linear->packed, linear->bias);
    if (step->residual)
        return nt_add(step->residual,
                      normalize(c, nt_dropout(y, pass->dropout, true), step->post_norm));
    switch (step->ending) {
    case NT_DECODE_GELU: return nt_gelu_tanh(y);
    case NT_DECODE_SWIGLU: return nt_swiglu(y);
    case NT_DECODE_GEGLU: return nt_gated("geglu", y, "gelu_tanh(gate) * up");
    case NT_DECODE_SOFTCAP: return nt_soft_cap(y, c->logit_softcap);
    default: return y;
    }
}

static nt_tensor *attend(const nt_decoder_pass *pass, nt_tensor *qkv, const nt_decoder_block *b) {
    if (pass->attend) return pass->attend(pass, qkv, b);
    const nt_decoder_config *c = nt_decoder_config_of(pass->decoder);
    if (c->qk_norm) {
        const nt_tensors heads =
            nt_split_with_sizes(nt_unflatten(qkv, 2, NT_INTS(-1, nt_head_dim_of(c))),
                                NT_INTS(c->num_heads, c->num_kv_heads, c->num_kv_heads), 2);
        if (nt_failed()) return NULL;
        qkv = nt_cat(NT_LIST(normalize(c, heads.items[0], b->query_norm),
                             normalize(c, heads.items[1], b->key_norm), heads.items[2]),
                     2);
        qkv = nt_flatten(qkv, 2, 3);
    }
    const nt_attention_options options = {
        .causal = true, .dropout = pass->dropout, .decompose = !c->use_flash_attn};
    return nt_decoder_attention(qkv, &b->attention, &options);
}

static nt_tensor *add_experts(const nt_decoder_pass *pass, nt_tensor *x,
                              const nt_decoder_block *b) {
    if (pass->add_experts) return pass->add_experts(pass, x, b);
    const nt_decoder_config *c = nt_decoder_config_of(pass->decoder);
    nt_tensor *y =
        nt_mixture_of_experts(normalize(c, x, b->feed_forward_norm), b->router.weight, b->up.weight,
                              b->down.weight, c->experts_per_token, c->normalize_routing);
    return nt_add(x, nt_dropout(y, pass->dropout, true));
}

static nt_tensor *run_block(const nt_decoder_pass *pass, nt_tensor *x, const nt_decoder_block *b) {
    static const nt_decode_ending activations[] = {[NT_FEED_FORWARD_GELU] = NT_DECODE_GELU,
                                                   [NT_FEED_FORWARD_SWIGLU] = NT_DECODE_SWIGLU,
                                                   [NT_FEED_FORWARD_GEGLU] = NT_DECODE_GEGLU};
    const nt_projection qkv = {"decode_qkv", .norm = b->attention_norm, .linear = b->qkv};
    const nt_projection out = {"decode_out", .linear = b->out, .post_norm = b->attention_post_norm,
                               .residual = x};
    x = project(pass, attend(pass, project(pass, x, &qkv), b), &out);
    if (b->router.weight) return add_experts(pass, x, b);
    const nt_projection up = {"decode_up", .norm = b->feed_forward_norm, .linear = b->up,
                              .ending =
                                  activations[nt_decoder_config_of(pass->decoder)->feed_forward]};
    const nt_projection down = {"decode_down", .linear = b->down,
                                .post_norm = b->feed_forward_post_norm, .residual = x};
    return project(pass, project(pass, x, &up), &down);
}

nt_tensor *nt_decoder_run(const nt_decoder_pass *pass, nt_tensor *x) {
    const nt_decoder_config *c = nt_decoder_config_of(pass->decoder);
    const nt_decoder_layers *layers = nt_decoder_layers_of(pass->decoder);
    /* Each block's input is freed before the next but one starts. */
    nt_retain(x);
    for (int i = 0; i < c->num_layers && !nt_failed(); i++) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *next = nt_retain(run_block(pass, x, &layers->blocks[i]));
        nt_scope_end(scope);
        nt_release(x);
        x = next;
    }
    const nt_scope scope = nt_scope_begin();
    const nt_projection head = {"decode_head", .norm = layers->final_norm, .linear = layers->head,
                                .ending =
                                    c->logit_softcap != 0 ? NT_DECODE_SOFTCAP : NT_DECODE_STORE};
    nt_tensor *logits =
        project(pass, pass->wanted ? nt_index_select(x, -2, pass->wanted) : x, &head);
    nt_release(x);
    return nt_scope_end_keeping(scope, logits);
}

nt_tensor *nt_decoder_embed(const nt_decoder *decoder, nt_tensor *tokens) {
    const nt_decoder_layers *layers = nt_decoder_layers_of(decoder);
    const double scale = nt_decoder_config_of(decoder)->embedding_scale;
    nt_tensor *x =
        nt_embedding(nt_as_ids(tokens), layers->token_embedding.weight, NT_NO_PADDING_INDEX);
    if (scale != 0) x = nt_mul(x, nt_number(scale));
    nt_tensor *table = layers->position_embedding.weight;
    return table ? nt_add(x, nt_narrow(table, 0, 0, nt_size(tokens, 1))) : x;
}

bool nt_decoder_tokens_ok(const nt_decoder *decoder, nt_tensor *tokens) {
    if (!nt_inputs_ok("decoder", tokens)) return false;
    if (!decoder) nt_fail(NT_ERROR_VALUE, "decoder: got NULL; pass one from nt_decoder_new");
    if (nt_ndim(tokens) != 2 || nt_size(tokens, 1) == 0)
        nt_fail(NT_ERROR_SHAPE, "decoder: got tokens %s; pass them as [batch, length], not empty",
                nt_shape_text(tokens).str);
    return decoder && !nt_failed();
}

nt_tensor *nt_decoder_forward(const nt_decoder *decoder, nt_tensor *tokens, bool training) {
    if (!nt_decoder_tokens_ok(decoder, tokens)) return NULL;
    const nt_decoder_config *c = nt_decoder_config_of(decoder);
    if (nt_size(tokens, 1) > c->max_seq_len)
        return nt_fail(NT_ERROR_VALUE,
                       "decoder: got tokens %s; pass at most max_seq_len, %lld, a row",
                       nt_shape_text(tokens).str, (long long)c->max_seq_len);
    const nt_decoder_pass pass = {.decoder = decoder, .dropout = training ? c->dropout : 0};
    const nt_scope scope = nt_scope_begin();
    nt_tensor *x = nt_dropout(nt_decoder_embed(decoder, tokens), pass.dropout, true);
    return nt_scope_end_keeping(scope, nt_decoder_run(&pass, x));
}
