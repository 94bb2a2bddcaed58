/* Users' own kernels: the text that is compiled for one, and the types that it takes. */
#ifndef NT_CUDA_CUSTOM_CUSTOM_H
#define NT_CUDA_CUSTOM_CUSTOM_H

#include "base/text.h"
#include "cuda/custom/signature_args.h"
#include "novatorch/device.h"

/* `name` is an identifier. */
void nt_custom_text(nt_text *text, const char *source, const char *name);

/* Compiles such a text on that GPU, and waits for it. Both strings must last for good. */
bool nt_custom_signature(nt_device device, const char *text, const char *name,
                         nt_signature *signature);

#endif
