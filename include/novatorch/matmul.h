/* Which kernel multiplies matrices on a GPU. Normally the library chooses. */
#ifndef NOVATORCH_MATMUL_H
#define NOVATORCH_MATMUL_H

#include "novatorch/core.h"

/* The name of each kernel, such as "mma_128x128"; NULL past the last. */
NT_API const char *nt_matmul_kernel_name(int index);

/* Makes every thread use one kernel, or the best of a family such as "mma", for the products that
 * it can do; others run as usual. NULL or "" ends that. NOVATORCH_MATMUL gives the first value. */
NT_API void nt_force_matmul_kernel(const char *name);

/* The kernel of this thread's latest product on a GPU; "" if there was none. */
NT_API const char *nt_last_matmul_kernel(void);

#endif
