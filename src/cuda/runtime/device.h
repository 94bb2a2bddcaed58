/* The GPUs of this process: which can be used, and the context of each. */
#ifndef NT_CUDA_RUNTIME_DEVICE_H
#define NT_CUDA_RUNTIME_DEVICE_H

#include "cuda/runtime/driver.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/target.h"

typedef struct {
    nt_device_properties properties; /* with the capability that NOVATORCH_CUDA_ARCH leaves */
    int capability;                  /* the card's own */
    int handle;
    _Atomic(void *) context;
    /* module.c fills `target`, and the facts that follow from it, and then sets `has_target`. */
    atomic_bool has_target;
    nt_target target;
    nt_cuda_device facts;
} nt_card;

extern const nt_gpu_backend nt_cuda_backend;

/* 0 if none can be used. Sets no error. */
int nt_card_count(void);
/* NULL, with cause and cure as the error, if it cannot be used. It creates no context. */
nt_card *nt_card_at(int index);
/* The same, and makes it current on this thread. NULL after an error. */
nt_card *nt_card_enter(int index);
/* For releases: makes a card that was entered before current, whatever the thread's error. */
bool nt_card_enter_quietly(int index);
/* What one block may have on real cards of that capability. */
int64_t nt_shared_bytes_of(int capability);
nt_gpu_peaks nt_card_peaks(int index);
nt_targets nt_card_targets(const nt_card *card);
/* Turns a bad index that a kernel has reported into the thread's error. */
void nt_card_check_fault(nt_card *card);

#endif
