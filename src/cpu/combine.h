/* Combining values into an array, as a scatter does. */
#ifndef NT_CPU_COMBINE_H
#define NT_CPU_COMBINE_H

#include "cpu/convert.h"
#include "dispatch/both/combining.h"

#define NT_SKIPPED (-1)

/* Combines values[i], in order, into element offsets[i] of the array, unless that is NT_SKIPPED.
 * Without `offsets` it is element i, and the values are contiguous. Both have the variant's type.
 */
typedef void nt_combine_function(nt_combine combine, void *array, const int64_t *offsets,
                                 nt_tile values, int64_t count);
NT_DECLARE_VARIANTS(nt_combine_function, nt_cpu_combine);

#endif
