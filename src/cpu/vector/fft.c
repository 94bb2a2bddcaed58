/* Stockham's Fourier transform, whose passes alternate between two buffers and need no reordering.
 * Neighbouring lines are interleaved there, so that loops run across them. Swapping the real and
 * imaginary parts before and after makes the inverse. */
#include "dispatch/attrs/fft.h"

#include <math.h>

#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"

#define MOST_LANES 16
#define CACHED_VALUES 32768
#define FINE_TURNS 256

typedef struct {
    real re, im;
} number;

typedef struct {
    real *re, *im;
} parts;

typedef struct {
    const nt_call *call;
    const number *roots; /* exp(-2 pi i k / length) */
    int64_t lines, lanes;
} transform;

static NT_ALWAYS_INLINE number times(number a, number b) {
    return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/* Each is the product in double of a coarse turn and a fine one, which spares most sines. */
static void fill_roots(number *roots, int64_t length) {
    const double step = -2 * acos(-1) / (double)length;
    double fine[FINE_TURNS][2];
    for (int k = 0; k < nt_min64(FINE_TURNS, length); k++)
        fine[k][0] = cos(k * step), fine[k][1] = sin(k * step);
    for (int64_t first = 0; first < length; first += FINE_TURNS) {
        const double c = cos((double)first * step), s = sin((double)first * step);
        for (int64_t k = 0; k < nt_min64(FINE_TURNS, length - first); k++)
            roots[first + k] = (number){(real)(c * fine[k][0] - s * fine[k][1]),
                                        (real)(c * fine[k][1] + s * fine[k][0])};
    }
}

/* Value j of the transform of the `radix` values x, whose roots of unity are `units`. */
static NT_ALWAYS_INLINE number butterfly(int radix, const number *x, const number *units, int j) {
    if (radix == 2 || radix == 4) {
        const real sign = j % 2 ? -1 : 1, late = j < 2 ? 1 : -1;
        const int half = radix / 2;
        const number even = {x[0].re + sign * x[half].re, x[0].im + sign * x[half].im};
        if (radix == 2) return even;
        const number odd = {late * (x[1].re + sign * x[3].re), late * (x[1].im + sign * x[3].im)};
        return j % 2 ? (number){even.re + odd.im, even.im - odd.re}
                     : (number){even.re + odd.re, even.im + odd.im};
    }
    number sum = x[0];
    NT_UNROLLED
    for (int r = 1; r < radix; r++) {
        const number term = times(x[r], units[r * j % radix]);
        sum.re += term.re, sum.im += term.im;
    }
    return sum;
}

/* Splits each of `width` interleaved transforms of `left` values into `radix` shorter ones. */
static NT_ALWAYS_INLINE void split(int radix, const transform *t, parts to, parts from,
                                   int64_t left, int64_t width) {
    const int64_t length = ((const nt_fft_attrs *)t->call->attrs)->length, rest = left / radix,
                  spacing = length / left;
    number units[NT_FFT_LARGEST_PRIME], turns[NT_FFT_LARGEST_PRIME];
    for (int j = 0; j < radix; j++) units[j] = t->roots[j * (length / radix)];
    for (int64_t p = 0; p < rest; p++) {
        for (int j = 0; j < radix; j++) turns[j] = t->roots[p * j * spacing];
        NT_INDEPENDENT_LOOP
        for (int64_t q = 0; q < width; q++) {
            number x[NT_FFT_LARGEST_PRIME];
            NT_UNROLLED
            for (int r = 0; r < radix; r++) {
                const int64_t at = q + width * (p + r * rest);
                x[r] = (number){from.re[at], from.im[at]};
            }
            NT_UNROLLED
            for (int j = 0; j < radix; j++) {
                const number sum = butterfly(radix, x, units, j),
                             y = j ? times(sum, turns[j]) : sum;
                const int64_t at = q + width * (radix * p + j);
                to.re[at] = y.re, to.im[at] = y.im;
            }
        }
    }
}

/* Copies `lanes` lines, from `first` on, between an operand and a buffer. */
static NT_ALWAYS_INLINE void move_lines(const nt_call *call, bool stores, parts buffer,
                                        int64_t first, int64_t lanes) {
    const nt_fft_attrs *attrs = call->attrs;
    const nt_array *array = stores ? call->out : call->in;
    const int64_t count = array->shape[1], inner = array->shape[2],
                  reals = array->dtype == NT_REAL ? 1 : 2;
    const bool doubles = attrs->doubles && stores != attrs->inverse;
    if (attrs->inverse) buffer = (parts){buffer.im, buffer.re};
    int64_t starts[MOST_LANES];
    for (int64_t q = 0; q < lanes; q++)
        starts[q] = ((first + q) / inner * count * inner + (first + q) % inner) * reals;
    for (int64_t i = 0; i < count; i++) {
        const real factor =
            (stores ? (real)attrs->scale : 1) * (doubles && i > 0 && 2 * i < attrs->length ? 2 : 1);
        for (int64_t q = 0; q < lanes; q++) {
            real *value = (real *)array->data + starts[q] + i * inner * reals;
            const int64_t at = i * lanes + q;
            if (stores) value[0] = factor * buffer.re[at];
            else buffer.re[at] = factor * value[0];
            if (stores && reals == 2) value[1] = factor * buffer.im[at];
            else if (reals == 2) buffer.im[at] = factor * value[1];
        }
    }
}

static void transform_share(const void *context, nt_share share) {
    const transform *t = context;
    const int64_t length = ((const nt_fft_attrs *)t->call->attrs)->length;
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t first = task * t->lanes, lanes = nt_min64(t->lanes, t->lines - first),
                      size = length * lanes;
        real *scratch = memset(share.scratch, 0, 2 * (size_t)size * sizeof(real));
        parts from = {scratch, scratch + size}, to = {scratch + 2 * size, scratch + 3 * size};
        move_lines(t->call, false, from, first, lanes);
        for (int64_t left = length, width = lanes; left > 1;) {
            const int radix = nt_fft_radix(left, 4);
            if (radix == 4) split(4, t, to, from, left, width);
            else if (radix == 2) split(2, t, to, from, left, width);
            else if (radix == 3) split(3, t, to, from, left, width);
            else if (radix == 5) split(5, t, to, from, left, width);
            else split(NT_FFT_LARGEST_PRIME, t, to, from, left, width);
            const parts done = to;
            to = from, from = done;
            left /= radix, width *= radix;
        }
        move_lines(t->call, true, from, first, lanes);
    }
}

void NT_VARIANT(nt_cpu_fft)(const nt_call *call) {
    const int64_t length = ((const nt_fft_attrs *)call->attrs)->length;
    transform t = {call, call->workspace, call->out->shape[0] * call->out->shape[2], MOST_LANES};
    while (t.lanes > 1 && t.lanes * length > CACHED_VALUES) t.lanes /= 2;
    fill_roots(call->workspace, length);
    const int64_t size = t.lanes * length;
    nt_parallel_for(
        (nt_work){nt_ceil_div(t.lines, t.lanes), 16 * size, 4 * (size_t)size * sizeof(real)},
        transform_share, &t);
}

#ifdef NT_BUILDING_BASELINE
static size_t roots_bytes(const nt_call *call) {
    return (size_t)((const nt_fft_attrs *)call->attrs)->length * 2 *
           nt_dtype_size(nt_real_dtype(call->in->dtype));
}
#endif

NT_CPU_KERNEL(fft, NT_FLOAT_VARIANT, nt_real_dtype(call->in->dtype), .workspace_bytes = roots_bytes)
