/* The two places where other rooms reach into the decoder: its parameters, and its attention. */
#ifndef NT_NN_DECODER_H
#define NT_NN_DECODER_H

#include "novatorch/nn.h"

#define NT_NAME_BYTES 64 /* of a parameter's name */

/* `fetch` returns the parameter of a name, which must have that shape, or fails. */
typedef struct {
    nt_tensor *(*fetch)(const void *context, const char *name, nt_ints shape);
    const void *context;
} nt_parameter_source;

nt_decoder *nt_decoder_from(const nt_decoder_config *config, nt_parameter_source source);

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
