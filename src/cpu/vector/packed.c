/* Packed matrices. A row is taken in chunks, whose scales are converted together. */
#include "dispatch/attrs/packed.h"

#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"

#ifdef NT_BUILDING_FLOAT32
#include "cpu/vector/packed_run.h"

enum { CODES, SCALES, X, BIAS };
enum { CHUNK_RUNS = 128, CHUNK = CHUNK_RUNS * NT_RUN_CODES };
enum { X_ROWS = 4, BAND_ROWS = 32, PREFETCH_BYTES = 2048 };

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
    const float *scales; /* run r has scales[r >> group_shift] */
    int group_shift;
    float scale_buffer[CHUNK_RUNS];
} chunk;

/* Sets `c` to the chunk that starts at this run of the row. False at the row's end. */
static NT_ALWAYS_INLINE bool find_chunk(const matrix *m, int64_t row, int64_t run, chunk *c) {
    if (run >= m->runs) return false;
    c->runs = nt_min64(CHUNK_RUNS, m->runs - run);
    c->column = run * NT_RUN_CODES;
    c->element = (row * m->runs + run) * NT_RUN_CODES;
    c->codes = m->codes + c->element / 8 * NT_CODE_BITS(m->format);
    const nt_array *all = &m->call->in[SCALES];
    c->group_shift = m->group_shift;
    c->scales = nt_read_run(all->data, all->dtype, row * m->groups + (run >> m->group_shift),
                            ((c->runs - 1) >> m->group_shift) + 1, c->scale_buffer);
    return true;
}

static NT_ALWAYS_INLINE void unpack_as(int format, const chunk *c, float *values) {
    for (int64_t r = 0; r < c->runs; r++, values += NT_RUN_CODES) {
        const float scale = c->scales[r >> c->group_shift];
        real_vector run[NT_RUN_VECTORS];
        nt_unpack_run(format, c->codes + r * 4 * NT_CODE_BITS(format), run);
        NT_UNROLLED
        for (int j = 0; j < NT_RUN_VECTORS; j++)
            nt_store_vector(values + j * NT_LANES, run[j] * scale);
    }
}

static NT_ALWAYS_INLINE void pack_as(int format, const chunk *c, const float *values) {
    const size_t run_bytes = (size_t)4 * NT_CODE_BITS(format);
    for (int64_t r = 0; r < c->runs; r++, values += NT_RUN_CODES) {
        const float scale = c->scales[r >> c->group_shift];
        uint32_t codes[NT_RUN_CODES], words[NT_MAX_RUN_WORDS] = {0};
        NT_VECTOR_LOOP
        for (int i = 0; i < NT_RUN_CODES; i++)
            codes[i] = nt_code_of_value(format, values[i] / scale);
        NT_UNROLLED
        for (int i = 0; i < NT_RUN_CODES / 2; i++) {
            nt_put_in_run(format, words, 2 * i, codes[2 * i]);
            nt_put_in_run(format, words, 2 * i + 1, codes[2 * i + 1]);
        }
        memcpy(c->codes + (size_t)r * run_bytes, words, run_bytes);
    }
}

#define FOR_FORMAT(format, function, ...)                                    \
    switch (format) {                                                        \
    case NT_CODES_INT8: function(NT_CODES_INT8, __VA_ARGS__); break;         \
    case NT_CODES_INT4: function(NT_CODES_INT4, __VA_ARGS__); break;         \
    case NT_CODES_FP6_E3M2: function(NT_CODES_FP6_E3M2, __VA_ARGS__); break; \
    case NT_CODES_FP8: function(NT_CODES_FP8, __VA_ARGS__); break;           \
    default: function(NT_CODES_FP6_E2M3, __VA_ARGS__);                       \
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
            FOR_FORMAT(m->format, unpack_as, &c, values)
            nt_write_run(out->data, out->dtype, c.element, c.runs * NT_RUN_CODES, values);
        }
}

/* Adds the chunk's products with `count` rows of x, a constant, to their sums. */
static NT_ALWAYS_INLINE void multiply_as(int format, int count, const chunk *c,
                                         const float *const *x, float *sums) {
    real_vector totals[X_ROWS] = {0};
    const uint8_t *codes = c->codes;
    for (int64_t r = 0; r < c->runs; r++, codes += 4 * NT_CODE_BITS(format)) {
        NT_PREFETCH((const void *)((uintptr_t)codes + PREFETCH_BYTES));
        real_vector run[NT_RUN_VECTORS];
        nt_unpack_run(format, codes, run);
        NT_UNROLLED
        for (int i = 0; i < count; i++) {
            const float *values = x[i] + c->column + r * NT_RUN_CODES;
            real_vector sum = run[0] * nt_load_vector(values);
            NT_UNROLLED
            for (int j = 1; j < NT_RUN_VECTORS; j++)
                sum += run[j] * nt_load_vector(values + j * NT_LANES);
            totals[i] += sum * c->scales[r >> c->group_shift];
        }
    }
    NT_UNROLLED
    for (int i = 0; i < count; i++) sums[i] += nt_sum_lanes(totals[i]);
}

/* One row of the weight times up to X_ROWS rows of x, from row `first` on. */
static void multiply_row(const matrix *m, int64_t row, const float *x, int64_t first) {
    const nt_array *bias = &m->call->in[BIAS], *out = m->call->out;
    const int64_t count = nt_min64(X_ROWS, out->shape[0] - first);
    const float *rows[X_ROWS];
    for (int i = 0; i < X_ROWS; i++)
        rows[i] = x + (first + nt_min64(i, count - 1)) * m->runs * NT_RUN_CODES;
    float sums[X_ROWS] = {0}, spare;
    chunk c;
    for (int64_t run = 0; find_chunk(m, row, run, &c); run += CHUNK_RUNS) {
        if (count == 1) FOR_FORMAT(m->format, multiply_as, 1, &c, rows, sums)
        else FOR_FORMAT(m->format, multiply_as, X_ROWS, &c, rows, sums)
    }
    const float shift =
        nt_array_present(bias) ? *nt_read_run(bias->data, bias->dtype, row, 1, &spare) : 0;
    for (int64_t i = 0; i < count; i++) {
        const float total = sums[i] + shift;
        nt_write_run(out->data, out->dtype, (first + i) * out->shape[1] + row, 1, &total);
    }
}

/* A band of the weight stays in the cache while all of x passes it. */
static void multiply_rows(const void *context, nt_share share) {
    const matrix *m = context;
    const nt_array *in = &m->call->in[X];
    const float *x = nt_read_run(in->data, in->dtype, 0, nt_array_count(in), share.scratch);
    for (int64_t band = share.begin; band < share.end; band += BAND_ROWS)
        for (int64_t first = 0; first < in->shape[0]; first += X_ROWS)
            for (int64_t row = band; row < nt_min64(band + BAND_ROWS, share.end); row++)
                multiply_row(m, row, x, first);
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

NT_CPU_FLOAT32_KERNEL(pack)
NT_CPU_FLOAT32_KERNEL(unpack)
NT_CPU_FLOAT32_KERNEL(packed_linear)
#endif
