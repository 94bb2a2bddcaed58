/* Where other rooms reach into the decoder: its parameters, its layers and its attention. */
#ifndef NT_NN_DECODER_H
#define NT_NN_DECODER_H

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

typedef struct {
    nt_decoder_layer attention_norm, qkv, out, feed_forward_norm, up, down;
} nt_decoder_block;

typedef struct {
    nt_decoder_layer token_embedding, position_embedding, final_norm, head;
    nt_decoder_block *blocks;
} nt_decoder_layers;

const nt_decoder_layers *nt_decoder_layers_of(const nt_decoder *decoder); /* borrowed */
nt_options nt_decoder_options(const nt_decoder *decoder); /* those of its activations */

typedef struct {
    bool training;
    bool last_only;       /* logits [batch, vocab_size], for the last token of each row */
    nt_tensor *positions; /* of the tokens, for learned positions; NULL counts from 0 */
    /* Unless NULL, it stands for nt_self_attention, rotary positions included. */
    nt_tensor *(*attend)(void *context, int layer, nt_tensor *qkv);
    void *context;
} nt_decoder_pass;

nt_tensor *nt_decoder_run(const nt_decoder *decoder, nt_tensor *tokens,
                          const nt_decoder_pass *pass);

#endif
