/* This file is built also for int64. */
/* Our matrix product. A tile of c stays in registers while a panel of b, held in the first-level
 * cache, meets a few rows of a, which are read where they lie, one broadcast element at a time. */
#include "cpu/gemm.h"

#include "cpu/vector/runs.h"

#define TILE_ROWS 6
#if NT_VECTOR_BYTES == 64 /* 32 registers, not 16 */
#define TILE_VECTORS 4
#define PANEL_DEPTH 128
#else
#define TILE_VECTORS 2
#define PANEL_DEPTH 256 /* narrower panels can be deeper, so c is read and written less often */
#endif
#define PANEL_COLUMNS (TILE_VECTORS * NT_LANES)
#define BLOCK_DEPTH 128
#define BLOCK_ROWS (768 / (int64_t)sizeof(real)) /* so that a packed block of a takes 96 KB */
#define DOT_SIDE 3 /* up to this many rows or columns, transposing b costs more than it saves */

typedef struct {
    int64_t depth;
    const real *a, *b;
    real *c;
    int64_t a_down, a_across, b_pitch, c_pitch;
    bool accumulate;
} tile;

static NT_ALWAYS_INLINE void multiply_in_registers(const tile *t, int rows, int vectors) {
    real_vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    const real *a = t->a, *b = t->b;
    NT_UNROLLED
    for (int i = 0; i < rows * vectors; i++)
        NT_PREFETCH(t->c + i / vectors * t->c_pitch + i % vectors * NT_LANES);
    for (int64_t p = 0; p < t->depth; p++) {
        real_vector line[TILE_VECTORS];
        NT_UNROLLED
        for (int j = 0; j < vectors; j++)
            line[j] = nt_load_vector(b + p * t->b_pitch + j * NT_LANES);
        NT_UNROLLED
        for (int i = 0; i < rows; i++) {
            const real factor = a[i * t->a_down + p * t->a_across];
            NT_UNROLLED
            for (int j = 0; j < vectors; j++) sums[i][j] += factor * line[j];
        }
    }
    /* A copy, since for all the compiler knows the stores below could change `t`. */
    const tile out = *t;
    NT_UNROLLED
    for (int i = 0; i < rows; i++) {
        NT_UNROLLED
        for (int j = 0; j < vectors; j++) {
            real *c = out.c + i * out.c_pitch + j * NT_LANES;
            nt_store_vector(c, out.accumulate ? sums[i][j] + nt_load_vector(c) : sums[i][j]);
        }
    }
}

static NT_ALWAYS_INLINE void multiply_rows(const tile *t, int rows, int64_t vectors) {
    if (vectors == 1) multiply_in_registers(t, rows, 1);
    else if (TILE_VECTORS == 2 || vectors == 2) multiply_in_registers(t, rows, 2);
    else if (vectors == 3) multiply_in_registers(t, rows, TILE_VECTORS - 1);
    else multiply_in_registers(t, rows, TILE_VECTORS);
}

static NT_NO_INLINE void multiply_tile(const tile *t, int64_t rows, int64_t vectors) {
    switch (rows) {
    case 1: multiply_rows(t, 1, vectors); break;
    case 2: multiply_rows(t, 2, vectors); break;
    case 4: multiply_rows(t, 4, vectors); break;
    default: multiply_rows(t, TILE_ROWS, vectors);
    }
}

/* The last columns of c do not fill a vector, so they go through a buffer. */
static void multiply_ragged_tile(tile t, int64_t rows, int64_t columns) {
    real buffer[TILE_ROWS * PANEL_COLUMNS];
    const tile out = t;
    t.c = buffer;
    t.c_pitch = PANEL_COLUMNS;
    t.accumulate = false;
    multiply_tile(&t, rows, nt_ceil_div(columns, NT_LANES));
    for (int64_t i = 0; i < rows; i++) {
        real *c = out.c + i * out.c_pitch;
        for (int64_t j = 0; j < columns; j++)
            c[j] = buffer[i * PANEL_COLUMNS + j] + (out.accumulate ? c[j] : 0);
    }
}

static void multiply_panel(tile t, int64_t rows, int64_t columns) {
    const tile first = t;
    for (int64_t done = 0, step = 0; done < rows; done += step) {
        const int64_t left = rows - done;
        step = left >= TILE_ROWS && left != 8 ? TILE_ROWS : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        t.a = first.a + done * t.a_down;
        t.c = first.c + done * t.c_pitch;
        if (columns % NT_LANES == 0) multiply_tile(&t, step, columns / NT_LANES);
        else multiply_ragged_tile(t, step, columns);
    }
}

/* `t` has its part of a, and c's first column; this goes through the panels of b. */
static void multiply_block(tile t, nt_tile b, int64_t rows, int64_t n) {
    _Alignas(64) real panel[PANEL_DEPTH * PANEL_COLUMNS];
    /* Rows far apart compete for the same cache lines, which matters if they are read often. */
    const bool in_place = b.across == 1 && (b.down <= 2 * PANEL_COLUMNS || rows <= 4 * TILE_ROWS);
    real *c = t.c;
    for (int64_t column = 0; column < n; column += PANEL_COLUMNS) {
        const int64_t columns = nt_min64(PANEL_COLUMNS, n - column);
        const nt_tile source = {(real *)b.data + column * b.across, b.down, b.across};
        t.b = source.data;
        t.b_pitch = b.down;
        if (!in_place || columns % NT_LANES) {
            t.b = panel;
            t.b_pitch = nt_round_up(columns, NT_LANES);
            if (columns % NT_LANES) memset(panel, 0, (size_t)(t.depth * t.b_pitch) * sizeof(real));
            NT_VARIANT(nt_cpu_copy)((nt_tile){panel, t.b_pitch, 1}, source, t.depth, columns);
        }
        t.c = c + column;
        multiply_panel(t, rows, columns);
    }
}

static NT_NO_INLINE void multiply_packed_block(tile t, nt_tile b, int64_t rows, int64_t n) {
    _Alignas(64) real block[BLOCK_ROWS * BLOCK_DEPTH];
    const nt_tile a = {(real *)t.a, t.a_down, t.a_across};
    NT_VARIANT(nt_cpu_copy)((nt_tile){block, t.depth, 1}, a, rows, t.depth);
    t.a = block;
    t.a_down = t.depth;
    t.a_across = 1;
    multiply_block(t, b, rows, n);
}

static void multiply_in_blocks(const nt_gemm *p) {
    const bool pack = p->a.across > 1 && p->n > 2 * PANEL_COLUMNS;
    const int64_t depth = pack ? BLOCK_DEPTH : PANEL_DEPTH;
    for (int64_t row = 0, rows = 0; row < p->m; row += rows) {
        /* Each block packs b, which a last one of a few rows would not repay. */
        rows = p->m - row <= BLOCK_ROWS + (pack ? 0 : BLOCK_ROWS / 2) ? p->m - row : BLOCK_ROWS;
        for (int64_t start = 0; start < p->k; start += depth) {
            const nt_tile b = {(real *)p->b.data + start * p->b.down, p->b.down, p->b.across};
            const tile t = {.depth = nt_min64(depth, p->k - start),
                            .a = (const real *)p->a.data + row * p->a.down + start * p->a.across,
                            .a_down = p->a.down,
                            .a_across = p->a.across,
                            .c = (real *)p->c + row * p->c_pitch,
                            .c_pitch = p->c_pitch,
                            .accumulate = p->accumulate || start > 0};
            if (pack) multiply_packed_block(t, b, rows, p->n);
            else multiply_block(t, b, rows, p->n);
        }
    }
}

/* For contiguous rows of a and columns of b. The larger factor is read once. */
static void multiply_by_dots(const nt_gemm *p) {
    const bool wide = p->n > p->m;
    for (int64_t outer = 0; outer < (wide ? p->n : p->m); outer++) {
        for (int64_t inner = 0; inner < (wide ? p->m : p->n); inner++) {
            const int64_t i = wide ? inner : outer, j = wide ? outer : inner;
            const real dot = (real)nt_run_dot((const real *)p->a.data + i * p->a.down,
                                              (const real *)p->b.data + j * p->b.across, p->k);
            real *c = (real *)p->c + i * p->c_pitch + j;
            *c = p->accumulate ? *c + dot : dot;
        }
    }
}

void NT_VARIANT(nt_cpu_multiply)(const nt_gemm *product) {
    const nt_gemm *p = product;
    if (p->a.across == 1 && p->b.down == 1 && nt_min64(p->m, p->n) <= DOT_SIDE &&
        p->k >= NT_LANES) {
        multiply_by_dots(p);
    } else if (p->n == 1 && p->c_pitch == 1) { /* as a row, the result fills the vectors */
        const nt_tile a = {p->b.data, p->b.across, p->b.down};
        const nt_tile b = {p->a.data, p->a.across, p->a.down};
        multiply_in_blocks(&(nt_gemm){p->dtype, 1, p->m, p->k, a, b, p->c, p->m, p->accumulate});
    } else {
        multiply_in_blocks(p);
    }
}
