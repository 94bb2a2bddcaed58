/* From source to a module on a GPU, by way of the cache or the compiler. */
#ifndef NT_CUDA_RUNTIME_MODULE_H
#define NT_CUDA_RUNTIME_MODULE_H

#include "cuda/runtime/device.h"
#include "cuda/runtime/sources.h"

/* nt_card_enter, and the card's target is settled: the best one that its driver loads. */
nt_card *nt_card_for_kernels(int index);

/* The CUmodule of this source on such a card. It stays loaded. NULL on failure. */
void *nt_module_of(const nt_card *card, const nt_source *source);

#endif
