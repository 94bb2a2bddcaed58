/* A matrix product with a formula, and which kernel multiplies matrices on a GPU. */
#ifndef NOVATORCH_MATMUL_H
#define NOVATORCH_MATMUL_H

#include "novatorch/tensor.h"

/* nt_evaluate on nt_linear(x, weight, bias) and `operands`. The first of `names` is the product's:
 * nt_linear_evaluate(x, w, b, "gelu(y) + skip", "y skip", NT_LIST(skip)). On a GPU it is one kernel
 * if no gradient is needed, there are at most 8 operands, and none is larger than the product. */
NT_API nt_tensor *nt_linear_evaluate(nt_tensor *x, nt_tensor *weight, nt_tensor *bias,
                                     const char *text, const char *names, nt_tensors operands);

/* The name of each kernel, such as "mma_128x128"; NULL past the last. */
NT_API const char *nt_matmul_kernel_name(int index);

/* Makes every thread use one kernel, the best of a family such as "mma", or the best of our "own",
 * for the products that it can do; others run as usual. NULL or "" ends that. NOVATORCH_MATMUL
 * gives the first value. Call it while no other thread multiplies. */
NT_API void nt_force_matmul_kernel(const char *name);

/* The kernel of this thread's latest product on a GPU; "" if there was none. */
NT_API const char *nt_last_matmul_kernel(void);

#endif
