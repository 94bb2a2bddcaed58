/* Under which names, and in which parts, a checkpoint of `transformers` holds our parameters. */
#ifndef NT_LLM_STORED_NAMES_H
#define NT_LLM_STORED_NAMES_H

#include "novatorch/nn.h"

#define NT_MAX_STORED_PARTS 3
#define NT_STORED_HEAD "lm_head.weight"

/* Our parameter is its parts, joined along their rows. */
typedef struct {
    char names[NT_MAX_STORED_PARTS][160];
    int count;
    bool transposed;
} nt_stored_form;

/* `name` is the decoder's. A parameter with three dimensions is stored for each `expert`. */
nt_stored_form nt_stored_form_of(const nt_decoder_config *config, const char *name, int ndim,
                                 int expert);
/* Whether `transformers` has names for such a decoder. Otherwise it is an error. */
bool nt_has_stored_names(const nt_decoder_config *config);

#endif
