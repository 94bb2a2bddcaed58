#include "cpu/normal_pairs.h"

#include "cpu/vector/real_math.h"

void NT_VARIANT(nt_cpu_normal_pairs)(void *values, int64_t blocks, double mean, double deviation) {
    for (real *first = values; blocks > 0; blocks--, first += 2 * NT_BLOCK_PAIRS) {
        real *second = first + NT_BLOCK_PAIRS;
        NT_VECTOR_LOOP
        for (int i = 0; i < NT_BLOCK_PAIRS; i++) {
            const real radius = real_sqrt(-2 * real_log(1 - first[i]));
            const real angle = (real)(4 * NT_HALF_PI * (double)second[i]);
            first[i] = (real)(mean + deviation * (double)radius * (double)real_cos(angle, true));
            second[i] = (real)(mean + deviation * (double)radius * (double)real_sin(angle, true));
        }
    }
}
