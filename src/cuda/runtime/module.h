/* From source to a module on a GPU, by way of the cache or the compiler. */
#ifndef NT_CUDA_RUNTIME_MODULE_H
#define NT_CUDA_RUNTIME_MODULE_H

#include "cuda/runtime/device.h"

/* nt_card_enter, and the card's target is chosen: the best one that its driver loads. */
nt_card *nt_card_for_kernels(int index);

/* A source on its way to such a card. There is one for each, which lasts for good. */
typedef struct nt_module nt_module;

/* It copies both strings. A worker compiles what the cache lacks, so that a wait for it can be
 * cancelled. Unless `in_background`, this waits. */
nt_module *nt_module_of(const nt_card *card, const char *label, const char *text,
                        bool in_background);
/* False while a worker is to compile it. */
bool nt_module_is_compiled(const nt_module *module);
/* The CUmodule, once it is compiled, here if need be, and loaded. Its card is current. NULL on
 * failure, after which it may be tried again. It does not pause the host language. */
void *nt_module_load(nt_module *module);

#endif
