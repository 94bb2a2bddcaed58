/* Matrix products, for every kernel that needs one. */
#ifndef NT_CPU_GEMM_H
#define NT_CPU_GEMM_H

#include "cpu/convert.h"

/* c = a b, or c += a b. No size is 0, and c overlaps neither factor. */
typedef struct {
    nt_dtype dtype; /* float32, float64 or int64 */
    int64_t m, n, k;
    nt_tile a, b; /* [m, k] and [k, n], with any strides; those with a unit stride are fastest */
    void *c;      /* [m, n], with contiguous rows */
    int64_t c_pitch;
    bool accumulate;
} nt_gemm;

/* Uses all the threads that the product is worth, or just the caller inside a parallel loop. It
 * allocates nothing and cannot fail. */
void nt_cpu_gemm(const nt_gemm *product);

/* Our own kernel, on the calling thread. Code in vector/ calls it for blocks that are in cache; it
 * is fastest when b's rows are contiguous and n is a multiple of NT_LANES. */
typedef void nt_gemm_function(const nt_gemm *product);
NT_DECLARE_VARIANTS(nt_gemm_function, nt_cpu_multiply);

/* The cost of the product, for nt_work. */
double nt_gemm_cost(const nt_gemm *product);

/* A grid of tiles over a product's result. */
typedef struct {
    int64_t rows, columns; /* of a tile */
    int64_t down, across;  /* how many tiles */
} nt_gemm_grid;

/* About `count` tiles, as nearly square as can be. */
nt_gemm_grid nt_gemm_cut(const nt_gemm *product, int64_t count);

/* The product that makes tile `index`. Its dtype may be a 16-bit float here. */
nt_gemm nt_gemm_tile(const nt_gemm *product, nt_gemm_grid grid, int64_t index);

#endif
