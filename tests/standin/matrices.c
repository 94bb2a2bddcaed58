/* ldmatrix and mma.sync. src/cuda/device/ptx.cuh describes the layouts. */
#include "standin.h"
#include "tensor/half.h"

#define ALL_LANES 0xffffffffU

typedef struct {
    unsigned *fragments;
    uint16_t row[8];
    bool transpose, done;
} matrix_load;

typedef struct {
    float *c;
    const unsigned *a;
    unsigned b[2];
    standin_operands operands;
    bool done;
} product;

static bool all_came(void *const records[]) {
    for (int lane = 0; lane < STANDIN_LANES; lane++)
        if (!records[lane]) return false;
    return true;
}

static void distribute(void *const records[]) {
    if (!all_came(records)) return;
    for (int lane = 0; lane < STANDIN_LANES; lane++) {
        matrix_load *load = records[lane];
        const int group = lane / 4, pair = 2 * (lane % 4);
        for (int matrix = 0; matrix < 4; matrix++) {
            matrix_load *const *rows = (matrix_load *const *)&records[8 * matrix];
            const unsigned low = load->transpose ? rows[pair]->row[group] : rows[group]->row[pair];
            const unsigned high =
                load->transpose ? rows[pair + 1]->row[group] : rows[group]->row[pair + 1];
            load->fragments[matrix] = high << 16 | low;
        }
        load->done = true;
    }
}

void load_matrices(unsigned *fragments, unsigned row_address, int transpose) {
    matrix_load load = {.fragments = fragments, .transpose = transpose};
    memcpy(load.row, shared_chunk(row_address), sizeof load.row);
    services.meet(ALL_LANES, &load, distribute);
    if (!load.done) fault(NT_CU_LAUNCH_FAILED, "ldmatrix by part of a warp");
}

/* A TF32 register counts as a pair with a zero, which puts it in the layout of the others. */
static void unpack(unsigned bits, standin_operands operands, float *low, float *high) {
    if (operands == STANDIN_FLOAT16) {
        *low = nt_widen_float16((uint16_t)bits);
        *high = nt_widen_float16((uint16_t)(bits >> 16));
    } else if (operands == STANDIN_BFLOAT16) {
        *low = nt_float_of_bits(bits << 16);
        *high = nt_float_of_bits(bits & 0xffff0000U);
    } else {
        *low = nt_float_of_bits(bits & ~0x1fffU);
        *high = 0.0F;
    }
}

static void multiply(void *const records[]) {
    if (!all_came(records)) return;
    float a[16][16], b[16][8], sums[16][8] = {0};
    for (int lane = 0; lane < STANDIN_LANES; lane++) {
        const product *part = records[lane];
        const int group = lane / 4, pair = 2 * (lane % 4);
        for (int i = 0; i < 4; i++) {
            float *at = &a[group + 8 * (i % 2)][pair + 8 * (i / 2)];
            unpack(part->a[i], part->operands, at, at + 1);
        }
        for (int i = 0; i < 2; i++)
            unpack(part->b[i], part->operands, &b[pair + 8 * i][group],
                   &b[pair + 8 * i + 1][group]);
    }
    for (int k = 0; k < 16; k++)
        for (int row = 0; row < 16; row++)
            for (int column = 0; column < 8; column++)
                sums[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < STANDIN_LANES; lane++) {
        product *part = records[lane];
        for (int i = 0; i < 4; i++)
            part->c[i] += sums[lane / 4 + 8 * (i / 2)][2 * (lane % 4) + i % 2];
        part->done = true;
    }
}

void mma(float *c, const unsigned *a, unsigned b0, unsigned b1, standin_operands operands) {
    product part = {c, a, {b0, b1}, operands, false};
    services.meet(ALL_LANES, &part, multiply);
    if (!part.done) fault(NT_CU_LAUNCH_FAILED, "mma.sync by part of a warp");
}
