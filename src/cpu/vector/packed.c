/* Packed matrices. A row is unpacked in chunks that stay in the first-level cache. */
#include "dispatch/attrs/packed.h"

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/vector/real.h"

#ifdef NT_BUILDING_FLOAT32

enum { CODES, SCALES, X, BIAS };
enum { CHUNK_RUNS = 32, CHUNK = CHUNK_RUNS * NT_RUN_CODES, MOST_AT_ONCE = 16 };

typedef struct {
    const nt_call *call;
    uint8_t *codes;
    int format, group_shift;
    int64_t runs, groups;
} matrix;

static matrix matrix_of(const nt_call *call, const nt_array *codes) {
    const int format = (int)((const nt_packed_attrs *)call->attrs)->format;
    const int64_t runs = codes->shape[1] / (4 * NT_CODE_BITS(format));
    const int64_t groups = call->in[SCALES].shape[1];
    return (matrix){call, codes->data, format, nt_group_shift(runs, groups), runs, groups};
}

typedef struct {
    int64_t runs;
    int64_t column;  /* of its first value, in its row */
    int64_t element; /* the same, in the whole matrix */
    uint8_t *codes;
    float scales[CHUNK_RUNS]; /* one for each run */
} chunk;

/* Sets `c` to the chunk that starts at this run of the row. False at the row's end. */
static NT_ALWAYS_INLINE bool find_chunk(const matrix *m, int64_t row, int64_t run, chunk *c) {
    if (run >= m->runs) return false;
    c->runs = nt_min64(CHUNK_RUNS, m->runs - run);
    c->column = run * NT_RUN_CODES;
    c->element = (row * m->runs + run) * NT_RUN_CODES;
    c->codes = m->codes + c->element / 8 * NT_CODE_BITS(m->format);
    const nt_array *all = &m->call->in[SCALES];
    float buffer[CHUNK_RUNS];
    const float *scales =
        nt_read_run(all->data, all->dtype, row * m->groups + (run >> m->group_shift),
                    ((c->runs - 1) >> m->group_shift) + 1, buffer);
    for (int64_t r = 0; r < c->runs; r++) c->scales[r] = scales[r >> m->group_shift];
    return true;
}

/* A byte for each code, whose low bits it is. Loops over whole bytes vectorise. */
static NT_ALWAYS_INLINE const uint8_t *spread(const chunk *c, int bits, uint8_t *restrict bytes) {
    const uint8_t *restrict from = c->codes;
    if (bits == 8) return from;
    if (bits == 4) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < c->runs * 16; i++)
            bytes[2 * i] = from[i], bytes[2 * i + 1] = from[i] >> 4;
    } else {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < c->runs * 8; i++) {
            const uint8_t first = from[3 * i], second = from[3 * i + 1], third = from[3 * i + 2];
            bytes[4 * i] = first;
            bytes[4 * i + 1] = (uint8_t)(first >> 6 | second << 2);
            bytes[4 * i + 2] = (uint8_t)(second >> 4 | third << 4);
            bytes[4 * i + 3] = third >> 2;
        }
    }
    return bytes;
}

static NT_ALWAYS_INLINE void unpack_as(int format, const chunk *c, float *restrict values) {
    uint8_t buffer[CHUNK];
    const uint8_t *codes = spread(c, NT_CODE_BITS(format), buffer);
    for (int64_t r = 0; r < c->runs; r++, codes += NT_RUN_CODES, values += NT_RUN_CODES) {
        const float scale = c->scales[r];
        NT_VECTOR_LOOP
        for (int i = 0; i < NT_RUN_CODES; i++)
            values[i] = nt_value_of_code(format, codes[i]) * scale;
    }
}

static NT_ALWAYS_INLINE void pack_as(int format, const chunk *c, const float *values) {
    const size_t run_bytes = (size_t)4 * NT_CODE_BITS(format);
    for (int64_t r = 0; r < c->runs; r++, values += NT_RUN_CODES) {
        const float scale = c->scales[r];
        uint32_t codes[NT_RUN_CODES], words[NT_MAX_RUN_WORDS] = {0};
        NT_VECTOR_LOOP
        for (int i = 0; i < NT_RUN_CODES; i++)
            codes[i] = nt_code_of_value(format, values[i] / scale);
        for (int i = 0; i < NT_RUN_CODES; i++) nt_put_in_run(format, words, i, codes[i]);
        memcpy(c->codes + (size_t)r * run_bytes, words, run_bytes);
    }
}

#define FOR_FORMAT(format, function, ...)                                    \
    switch (format) {                                                        \
    case NT_CODES_INT8: function(NT_CODES_INT8, __VA_ARGS__); break;         \
    case NT_CODES_INT4: function(NT_CODES_INT4, __VA_ARGS__); break;         \
    case NT_CODES_FP6_E3M2: function(NT_CODES_FP6_E3M2, __VA_ARGS__); break; \
    default: function(NT_CODES_FP6_E2M3, __VA_ARGS__);                       \
    }

static void unpack_chunk(int format, const chunk *c, float *values) {
    FOR_FORMAT(format, unpack_as, c, values)
}

static void pack_rows(const void *context, nt_share share) {
    const matrix *m = context;
    const nt_array *in = m->call->in;
    float buffer[CHUNK];
    chunk c;
    for (int64_t row = share.begin; row < share.end; row++)
        for (int64_t run = 0; find_chunk(m, row, run, &c); run += CHUNK_RUNS) {
            const float *values =
                nt_read_run(in->data, in->dtype, c.element, c.runs * NT_RUN_CODES, buffer);
            FOR_FORMAT(m->format, pack_as, &c, values)
        }
}

static void unpack_rows(const void *context, nt_share share) {
    const matrix *m = context;
    const nt_array *out = m->call->out;
    float buffer[CHUNK];
    chunk c;
    for (int64_t row = share.begin; row < share.end; row++)
        for (int64_t run = 0; find_chunk(m, row, run, &c); run += CHUNK_RUNS) {
            float *values = nt_run_target(out->data, out->dtype, c.element, buffer);
            unpack_chunk(m->format, &c, values);
            nt_write_run(out->data, out->dtype, c.element, c.runs * NT_RUN_CODES, values);
        }
}

static float dot(const float *a, const float *b, int64_t count) {
    enum { PARTS = NT_RUN_CODES / NT_LANES };
    real_vector sums[PARTS] = {0};
    for (int64_t i = 0; i < count; i += NT_RUN_CODES) {
        NT_UNROLLED
        for (int64_t j = 0; j < PARTS; j++)
            sums[j] += nt_load_vector(a + i + j * NT_LANES) * nt_load_vector(b + i + j * NT_LANES);
    }
    for (int j = 1; j < PARTS; j++) sums[0] += sums[j];
    return nt_sum_lanes(sums[0]);
}

/* One row of the weight times `count` rows of x, from row `first` on. */
static void multiply_row(const matrix *m, int64_t row, const float *x, int64_t first,
                         int64_t count) {
    const nt_array *bias = &m->call->in[BIAS], *out = m->call->out;
    const int64_t columns = m->runs * NT_RUN_CODES;
    _Alignas(64) float weights[CHUNK];
    float sums[MOST_AT_ONCE] = {0}, spare;
    chunk c;
    for (int64_t run = 0; find_chunk(m, row, run, &c); run += CHUNK_RUNS) {
        unpack_chunk(m->format, &c, weights);
        for (int64_t i = 0; i < count; i++)
            sums[i] += dot(weights, x + (first + i) * columns + c.column, c.runs * NT_RUN_CODES);
    }
    const float shift =
        nt_array_present(bias) ? *nt_read_run(bias->data, bias->dtype, row, 1, &spare) : 0;
    for (int64_t i = 0; i < count; i++) {
        const float total = sums[i] + shift;
        nt_write_run(out->data, out->dtype, (first + i) * out->shape[1] + row, 1, &total);
    }
}

static void multiply_rows(const void *context, nt_share share) {
    const matrix *m = context;
    const nt_array *in = &m->call->in[X];
    const float *x = nt_read_run(in->data, in->dtype, 0, nt_array_count(in), share.scratch);
    for (int64_t first = 0; first < in->shape[0]; first += MOST_AT_ONCE)
        for (int64_t row = share.begin; row < share.end; row++)
            multiply_row(m, row, x, first, nt_min64(MOST_AT_ONCE, in->shape[0] - first));
}

void NT_VARIANT(nt_cpu_pack)(const nt_call *call) {
    const matrix m = matrix_of(call, call->out);
    nt_parallel_for((nt_work){call->out->shape[0], 4 * m.runs * NT_RUN_CODES, 0}, pack_rows, &m);
}

void NT_VARIANT(nt_cpu_unpack)(const nt_call *call) {
    const matrix m = matrix_of(call, call->in);
    nt_parallel_for((nt_work){call->in->shape[0], m.runs * NT_RUN_CODES, 0}, unpack_rows, &m);
}

void NT_VARIANT(nt_cpu_packed_linear)(const nt_call *call) {
    const matrix m = matrix_of(call, call->in);
    const nt_array *x = &call->in[X];
    const size_t scratch = x->dtype == NT_FLOAT32 ? 0 : (size_t)nt_array_count(x) * sizeof(float);
    const int64_t cost = x->shape[1] * (4 + x->shape[0]) / 8;
    nt_parallel_for((nt_work){call->in->shape[0], cost, scratch}, multiply_rows, &m);
}

#endif
