/* Waits that Ctrl-C can end. The driver's own cannot be, so we ask it again and again. */
#ifndef NT_CUDA_RUNTIME_WAITING_H
#define NT_CUDA_RUNTIME_WAITING_H

#include <stdbool.h>

/* Ready when zeroed. */
typedef struct {
    bool is_deaf;          /* to Ctrl-C, since its caller holds a lock or must not fail */
    double started, asked; /* `asked`: when it last looked for Ctrl-C */
} nt_wait;

/* Each pauses between two looks at what is awaited, and is false, with the error set, if the user
 * cancelled. They take the host language's lock, so hold none that its holder may want. */
bool nt_wait_for_compiler(nt_wait *wait);
/* It adds under 1% to the wait, and spins at first, as the driver would. */
bool nt_wait_for_gpu(nt_wait *wait);

#endif
