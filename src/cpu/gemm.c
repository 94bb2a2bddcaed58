/* Spreads a product over the threads, and chooses between OpenBLAS and our own kernel. */
#include "cpu/gemm.h"

#include <math.h>

#include "base/compiler.h"
#include "cpu/blas.h"
#include "cpu/parallel.h"

#define MULTIPLY_ADDS_PER_UNIT 16
#define LEAST_BLAS_COST 65536
/* Tiles are cut at multiples of what the kernels hold in registers. */
#define ROW_GRAIN 12
#define COLUMN_GRAIN 16

double nt_gemm_cost(const nt_gemm *product) {
    const double m = (double)product->m, n = (double)product->n, k = (double)product->k;
    return m * n * k / MULTIPLY_ADDS_PER_UNIT + (m * n + m * k + k * n) / 2;
}

nt_gemm_grid nt_gemm_cut(const nt_gemm *product, int64_t count) {
    nt_gemm_grid best = {product->m, product->n, 1, 1};
    double least = HUGE_VAL;
    for (int64_t down = 1; count > 1 && down <= count; down++) {
        const int64_t rows = nt_round_up(nt_ceil_div(product->m, down), ROW_GRAIN);
        const int64_t columns = nt_round_up(nt_ceil_div(product->n, count / down), COLUMN_GRAIN);
        const nt_gemm tile = {
            .m = nt_min64(rows, product->m), .n = nt_min64(columns, product->n), .k = product->k};
        if (nt_gemm_cost(&tile) >= least) continue;
        least = nt_gemm_cost(&tile);
        best = (nt_gemm_grid){tile.m, tile.n, nt_ceil_div(product->m, rows),
                              nt_ceil_div(product->n, columns)};
    }
    return best;
}

nt_gemm nt_gemm_tile(const nt_gemm *product, nt_gemm_grid grid, int64_t index) {
    const int64_t row = index / grid.across * grid.rows,
                  column = index % grid.across * grid.columns;
    nt_gemm tile = *product;
    tile.m = nt_min64(grid.rows, product->m - row);
    tile.n = nt_min64(grid.columns, product->n - column);
    tile.a.data = nt_element(tile.a.data, tile.dtype, row * tile.a.down);
    tile.b.data = nt_element(tile.b.data, tile.dtype, column * tile.b.across);
    tile.c = nt_element(tile.c, tile.dtype, row * tile.c_pitch + column);
    return tile;
}

/* OpenBLAS takes milliseconds to load, and packs both factors. That pays only when every side is
 * long, and the wider our own kernel's vectors are, the longer they must be. */
static bool suits_blas(const nt_gemm *product) {
    static const int64_t least_side[NT_ISA_COUNT] = {8, 128, 768};
    const nt_isa isa = product->dtype == NT_FLOAT32 ? nt_cpu_isa : NT_ISA_BASELINE;
    return product->dtype != NT_INT64 && nt_gemm_cost(product) >= LEAST_BLAS_COST &&
           nt_min64(nt_min64(product->m, product->n), product->k) >= least_side[isa];
}

typedef struct {
    const nt_gemm *product;
    nt_gemm_grid grid;
    bool with_blas;
} tiled_product;

static void multiply_tiles(const void *context, nt_share share) {
    const tiled_product *work = context;
    for (int64_t index = share.begin; index < share.end; index++) {
        const nt_gemm tile = nt_gemm_tile(work->product, work->grid, index);
        if (!work->with_blas || !nt_blas_multiply(&tile))
            NT_ANY_VARIANT(nt_cpu_multiply, tile.dtype)(&tile);
    }
}

void nt_cpu_gemm(const nt_gemm *product) {
    const double cost = nt_gemm_cost(product);
    const tiled_product work = {product, nt_gemm_cut(product, nt_threads_for(cost)),
                                suits_blas(product) && nt_blas_begin()};
    const int64_t tiles = work.grid.down * work.grid.across;
    nt_parallel_for((nt_work){tiles, (int64_t)ceil(cost / (double)tiles), 0}, multiply_tiles,
                    &work);
    if (work.with_blas) nt_blas_end();
}
