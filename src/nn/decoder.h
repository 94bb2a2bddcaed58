/* Where other folders reach into the decoder: its parameters, its layers and its forward pass. */
#ifndef NT_NN_DECODER_H
#define NT_NN_DECODER_H

#include "dispatch/attrs/decode.h"
#include "novatorch/nn.h"
#include "novatorch/quant.h"

#define NT_NAME_BYTES 64 /* of a parameter's name */

/* `fetch` returns the parameter of a name, which must have that shape, or fails.
 * `fetch_packed`, unless NULL, is asked first for the weight of each linear layer, and may return
 * one of no format. */
typedef struct {
    nt_tensor *(*fetch)(const void *context, const char *name, nt_ints shape);
    const void *context;
    nt_packed (*fetch_packed)(const void *context, const char *name, nt_ints shape);
} nt_parameter_source;

nt_decoder *nt_decoder_from(const nt_decoder_config *config, nt_parameter_source source);

typedef struct {
    nt_tensor *weight, *bias;
    nt_packed packed; /* if it has a format, it stands for the weight */
} nt_decoder_layer;

/* A layer that the design lacks is all zeros. */
typedef struct {
    nt_decoder_layer attention_norm, qkv, query_norm, key_norm, out, attention_post_norm;
    nt_decoder_layer feed_forward_norm, up, down, feed_forward_post_norm;
    nt_decoder_layer router; /* if it has a weight, those of `up` and `down` are for each expert */
    nt_attention_design attention;
    nt_rotary rotary;
} nt_decoder_block;

typedef struct {
    nt_decoder_layer token_embedding, position_embedding, final_norm, head;
    nt_decoder_block *blocks;
} nt_decoder_layers;

const nt_decoder_layers *nt_decoder_layers_of(const nt_decoder *decoder); /* borrowed */
nt_options nt_decoder_options(const nt_decoder *decoder); /* those of its activations */
bool nt_decoder_config_ok(const nt_decoder_config *config);

static inline int64_t nt_head_dim_of(const nt_decoder_config *c) {
    return c->head_dim ? c->head_dim : c->d_model / c->num_heads;
}

/* ending(linear(norm(x))). With a residual, the result is post_norm of that, added to it. */
typedef struct {
    const char *name; /* a literal, for the profiler */
    nt_decoder_layer norm, linear, post_norm;
    nt_decode_ending ending;
    nt_tensor *residual;
} nt_projection;

/* How the steps of nt_decoder_run are carried out. A function that is NULL stands for the ordinary
 * ops. The others may overwrite the residual stream. */
typedef struct nt_decoder_pass nt_decoder_pass;
struct nt_decoder_pass {
    const nt_decoder *decoder;
    double dropout;
    nt_tensor *wanted; /* unless NULL, the indices of the rows whose logits are needed */
    nt_tensor *(*project)(const nt_decoder_pass *pass, nt_tensor *x, const nt_projection *step);
    /* Only the matmul of an ordinary projection, for a packed weight. */
    nt_tensor *(*multiply)(const nt_decoder_pass *pass, nt_tensor *x,
                           const nt_decoder_layer *linear);
    nt_tensor *(*attend)(const nt_decoder_pass *pass, nt_tensor *qkv,
                         const nt_decoder_block *block);
    nt_tensor *(*add_experts)(const nt_decoder_pass *pass, nt_tensor *x,
                              const nt_decoder_block *block);
    void *context;
};

/* From the embeddings to the logits. */
nt_tensor *nt_decoder_run(const nt_decoder_pass *pass, nt_tensor *x);
/* tokens [batch, length] -> [batch, length, d_model] */
nt_tensor *nt_decoder_embed(const nt_decoder *decoder, nt_tensor *tokens);
bool nt_decoder_tokens_ok(const nt_decoder *decoder, nt_tensor *tokens);

#endif
