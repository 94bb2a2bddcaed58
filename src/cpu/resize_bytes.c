/* Resizes 8-bit images in fixed point, as PyTorch and Pillow do. */
#include <math.h>
#include <string.h>

#include "base/compiler.h"
#include "cpu/parallel.h"
#include "dispatch/attrs/spatial.h"

enum { RUN = 256, MOST_FRACTION_BITS = 22 };

/* One axis, as the middle of [outer, inputs or outputs, inner]. */
typedef struct {
    const uint8_t *in;
    uint8_t *out;
    int64_t inputs, outputs, inner, pitch;
    const nt_span *taps;
    const int16_t *weights;
    int fraction_bits;
} pass;

/* The weights have as many bits of fraction as leave the greatest within int16_t. They are written
 * over the table's doubles, from the front. */
static void quantize(pass *p, const nt_axis *axis, const nt_tap_table *table) {
    for (int32_t i = 0; i < axis->outputs; i++) nt_fill_taps(axis, table, i, true);
    const int64_t count = (int64_t)axis->outputs * table->pitch;
    const double *exact = table->weights;
    double greatest = 0;
    for (int64_t i = 0; i < count; i++) greatest = fmax(greatest, exact[i]);
    while (p->fraction_bits < MOST_FRACTION_BITS &&
           round(ldexp(greatest, p->fraction_bits + 1)) <= INT16_MAX)
        p->fraction_bits++;
    for (int64_t i = 0; i < count; i++) {
        const int16_t weight = (int16_t)round(ldexp(exact[i], p->fraction_bits));
        memcpy((char *)table->weights + (size_t)i * sizeof weight, &weight, sizeof weight);
    }
    p->taps = table->taps, p->weights = table->weights, p->pitch = table->pitch;
}

/* `lanes` neighbours of one output. With a constant count the sums stay in registers. */
static NT_ALWAYS_INLINE void blend(const pass *p, const uint8_t *slice, int64_t output,
                                   uint8_t *restrict out, int64_t lanes) {
    const nt_span taps = p->taps[output];
    const int16_t *weights = p->weights + output * p->pitch;
    const int bits = p->fraction_bits;
    int32_t sums[RUN];
    for (int64_t lane = 0; lane < lanes; lane++) sums[lane] = 1 << bits >> 1;
    for (int32_t i = taps.begin; i < taps.end; i++)
        for (int64_t lane = 0; lane < lanes; lane++)
            sums[lane] += weights[i - taps.begin] * slice[i * p->inner + lane];
    for (int64_t lane = 0; lane < lanes; lane++)
        out[lane] = (uint8_t)nt_clamp32(sums[lane] >> bits, 0, UINT8_MAX);
}

static void resize_slices(const void *context, nt_share share) {
    const pass p = *(const pass *)context;
    for (int64_t item = share.begin; item < share.end; item++) {
        const uint8_t *slice = p.in + item * p.inputs * p.inner;
        uint8_t *out = p.out + item * p.outputs * p.inner;
        for (int64_t o = 0; o < p.outputs; o++, out += p.inner) {
            if (p.inner == 1) blend(&p, slice, o, out, 1);
            else if (p.inner == 3) blend(&p, slice, o, out, 3);
            else
                for (int64_t lane = 0; lane < p.inner; lane += RUN)
                    blend(&p, slice + lane, o, out + lane, nt_min64(RUN, p.inner - lane));
        }
    }
}

static size_t weight_bytes(const nt_axis *axis) {
    return (size_t)axis->outputs * (size_t)nt_most_taps(axis) * sizeof(double);
}

static size_t workspace_bytes(const nt_call *call) {
    const nt_axis *axis = &((const nt_resize_bytes_attrs *)call->attrs)->axis;
    return weight_bytes(axis) + (size_t)axis->outputs * sizeof(nt_span);
}

static void resize_bytes(const nt_call *call) {
    const nt_resize_bytes_attrs *attrs = call->attrs;
    const nt_axis *axis = &attrs->axis;
    const nt_tap_table table = {.taps = (nt_span *)((char *)call->workspace + weight_bytes(axis)),
                                .weights = call->workspace,
                                .pitch = nt_most_taps(axis)};
    pass p = {.in = call->in->data,
              .out = call->out->data,
              .inputs = axis->inputs,
              .outputs = axis->outputs,
              .inner = call->in->shape[2]};
    quantize(&p, axis, &table);
    const nt_work work = {call->in->shape[0], p.outputs * p.inner * p.pitch, 0};
    nt_parallel_for(work, resize_slices, &p);
}

const nt_kernel nt_cpu_resize_bytes = {.run = resize_bytes, .workspace_bytes = workspace_bytes};
