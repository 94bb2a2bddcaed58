/* The product of a decoding step. Its time is that of reading the weight, once for all rows. */
#include "base/system.h"
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/attrs/decode.h"

#ifdef NT_BUILDING_FLOAT32
#include "cpu/vector/float_math.h"

#if defined(NT_BUILDING_AVX2) || defined(NT_BUILDING_AVX512)
#include <immintrin.h>
#endif

#define LINES 4
#define CACHE_LINE_BYTES 64
#define PREFETCH_BYTES 1024

typedef struct {
    const nt_array *weight;
    const float *x; /* after the norm */
    float *sums;    /* [rows, n] */
    int64_t rows, n, k;
} product;

static NT_ALWAYS_INLINE float weight_at(const void *line, nt_dtype dtype, int64_t i) {
    if (dtype == NT_FLOAT32) return ((const float *)line)[i];
    return nt_float_of_bits((uint32_t)((const uint16_t *)line)[i] << 16);
}

/* GCC widens a plain loop in halves and joins them through memory, which is ten times slower. */
static NT_ALWAYS_INLINE real_vector weights_at(const void *line, nt_dtype dtype, int64_t start) {
    if (dtype == NT_FLOAT32) return nt_load_vector((const float *)line + start);
#if defined(NT_BUILDING_AVX512)
    const __m256i bits = _mm256_loadu_si256((const void *)((const uint16_t *)line + start));
    return (real_vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
#elif defined(NT_BUILDING_AVX2)
    const __m128i bits = _mm_loadu_si128((const void *)((const uint16_t *)line + start));
    return (real_vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16);
#else
    float lanes[NT_LANES];
    NT_UNROLLED
    for (int64_t i = 0; i < NT_LANES; i++) lanes[i] = weight_at(line, dtype, start + i);
    return nt_load_vector(lanes);
#endif
}

static NT_ALWAYS_INLINE void add_products(real_vector *sums, const float *x,
                                          const char *const *lines, nt_dtype dtype, int64_t start) {
    const real_vector factors = nt_load_vector(x + start);
    NT_UNROLLED
    for (int line = 0; line < LINES; line++)
        sums[line] += factors * weights_at(lines[line], dtype, start);
}

/* `dtype` is float32 or bfloat16. Both add in the same order. */
static NT_ALWAYS_INLINE void dot_lines(float *totals, const float *x, const char *const *lines,
                                       nt_dtype dtype, int64_t k) {
    const int64_t size = dtype == NT_FLOAT32 ? 4 : 2;
    real_vector sums[LINES] = {0};
    int64_t i = 0;
    for (const int64_t step = CACHE_LINE_BYTES / size; i + step <= k; i += step) {
        NT_UNROLLED
        for (int line = 0; line < LINES; line++)
            NT_PREFETCH(lines[line] + i * size + PREFETCH_BYTES);
        NT_UNROLLED
        for (int64_t j = 0; j < step; j += NT_LANES) add_products(sums, x, lines, dtype, i + j);
    }
    for (; i + NT_LANES <= k; i += NT_LANES) add_products(sums, x, lines, dtype, i);
    NT_UNROLLED
    for (int line = 0; line < LINES; line++) totals[line] = nt_sum_lanes(sums[line]);
    for (; i < k; i++)
        for (int line = 0; line < LINES; line++)
            totals[line] = nt_fmaf(x[i], weight_at(lines[line], dtype, i), totals[line]);
}

/* A thread reads LINES long streams, which memory serves faster than one, or than short ones. */
static void multiply_lines(const void *context, nt_share share) {
    const product *p = context;
    const nt_dtype dtype = p->weight->dtype;
    const int64_t each = nt_ceil_div(share.end - share.begin, LINES), k = p->k;
    for (int64_t turn = 0; turn < each; turn++) {
        int64_t at[LINES];
        const char *lines[LINES];
        for (int i = 0; i < LINES; i++) {
            at[i] = nt_min64(share.begin + i * each + turn, share.end - 1);
            float *buffer = (float *)share.scratch + i * k;
            if (dtype == NT_BFLOAT16) lines[i] = nt_element(p->weight->data, dtype, at[i] * k);
            else lines[i] = (const char *)nt_read_run(p->weight->data, dtype, at[i] * k, k, buffer);
        }
        for (int64_t row = 0; row < p->rows; row++) {
            float totals[LINES];
            if (dtype == NT_BFLOAT16) dot_lines(totals, p->x + row * k, lines, NT_BFLOAT16, k);
            else dot_lines(totals, p->x + row * k, lines, NT_FLOAT32, k);
            for (int i = 0; i < LINES; i++) p->sums[row * p->n + at[i]] = totals[i];
        }
    }
}

static void multiply_packed(const nt_call *call, const product *p) {
    const nt_packed_attrs attrs = {((const nt_decode_linear_attrs *)call->attrs)->format};
    nt_array in[] = {*p->weight, call->in[NT_LINEAR_SCALES], call->in[NT_LINEAR_X], {0}};
    in[2].data = (void *)p->x;
    const nt_array out = {p->sums, (int64_t[]){p->rows, p->n}, (int64_t[]){p->n, 1}, 2, NT_FLOAT32,
                          false};
    nt_cpu_packed_linear.run(
        &(nt_call){call->name, &attrs, in, &out, NT_COUNT_OF(in), 1, .device = call->device});
}

static const float *values_of(const nt_array *array, float *buffer) {
    return nt_read_run(array->data, array->dtype, 0, array->shape[0], buffer);
}

static void add_if_present(float *x, const nt_array *terms, float *buffer) {
    if (!nt_array_present(terms)) return;
    const float *values = values_of(terms, buffer);
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < terms->shape[0]; i++) x[i] += values[i];
}

static void normalize(const nt_call *call, float *to, const float *x, int64_t k, float *buffer) {
    const nt_decode_linear_attrs *attrs = call->attrs;
    float sum = 0, squares = 0;
    if (attrs->norm == NT_DECODE_LAYER_NORM) {
        NT_VECTOR_FOLD(reduction(+ : sum))
        for (int64_t i = 0; i < k; i++) sum += x[i];
    }
    const float mean = sum / (float)k;
    NT_VECTOR_FOLD(reduction(+ : squares))
    for (int64_t i = 0; i < k; i++) squares += (x[i] - mean) * (x[i] - mean);
    const float scale = 1.0F / sqrtf(squares / (float)k + attrs->eps);
    const float *weight = values_of(&call->in[NT_LINEAR_NORM_WEIGHT], buffer);
    const float offset = attrs->offsets_norm ? 1.0F : 0.0F;
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < k; i++) to[i] = (x[i] - mean) * scale * (offset + weight[i]);
    add_if_present(to, &call->in[NT_LINEAR_NORM_BIAS], buffer);
}

static void end_row(const nt_decode_linear_attrs *attrs, float *y, const float *sums,
                    int64_t count) {
    const float cap = attrs->cap;
    switch (attrs->ending) {
    case NT_DECODE_STORE: memcpy(y, sums, (size_t)count * sizeof *y); break;
    case NT_DECODE_ADD:
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) y[i] += sums[i];
        break;
    case NT_DECODE_GELU:
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) y[i] = sums[i] * nt_sigmoidf(NT_GELU_LOGIT(sums[i]));
        break;
    case NT_DECODE_SWIGLU:
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) y[i] = sums[i] * nt_sigmoidf(sums[i]) * sums[count + i];
        break;
    case NT_DECODE_GEGLU:
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++)
            y[i] = sums[i] * nt_sigmoidf(NT_GELU_LOGIT(sums[i])) * sums[count + i];
        break;
    case NT_DECODE_SOFTCAP:
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) y[i] = cap * nt_tanhf(sums[i] / cap);
        break;
    }
}

static void multiply(const product *p) {
    nt_parallel_for((nt_work){p->n, p->rows * p->k, LINES * (size_t)p->k * sizeof(float)},
                    multiply_lines, p);
}

static void multiply_by_experts(const product *p, const int32_t *experts, int64_t uses) {
    for (int64_t row = 0; row < p->rows; row++) {
        nt_array matrix = *p->weight;
        matrix.data = nt_element(matrix.data, matrix.dtype, experts[row] * p->n * p->k);
        multiply(
            &(product){&matrix, p->x + row / uses * p->k, p->sums + row * p->n, 1, p->n, p->k});
    }
}

static float *new_floats(const nt_call *call, int64_t count) {
    float *floats = nt_aligned_new((size_t)count * sizeof(float));
    return floats ? floats : nt_fail(NT_ERROR_MEMORY, "%s: out of memory", call->name);
}

void NT_VARIANT(nt_cpu_decode_linear)(const nt_call *call) {
    const nt_decode_linear_attrs *attrs = call->attrs;
    const nt_array *x = &call->in[NT_LINEAR_X], *weight = &call->in[NT_LINEAR_WEIGHT];
    const int64_t rows = call->out->shape[0], k = x->shape[1], n = weight->shape[weight->ndim - 2];
    float *normalized = new_floats(call, (rows + 1) * (k + n));
    if (!normalized) return;
    float *sums = normalized + rows * k, *buffer = sums + rows * n;
    for (int64_t row = 0; attrs->norm && row < x->shape[0]; row++)
        normalize(call, normalized + row * k, (const float *)x->data + row * k, k, buffer);

    const product p = {weight, attrs->norm ? normalized : x->data, sums, rows, n, k};
    const int32_t *experts = call->in[NT_LINEAR_EXPERTS].data;
    if (attrs->format) multiply_packed(call, &p);
    else if (experts) multiply_by_experts(&p, experts, rows / x->shape[0]);
    else multiply(&p);

    const int64_t outputs = call->out->shape[1];
    for (int64_t row = 0; row < rows && !nt_failed(); row++) {
        add_if_present(sums + row * n, &call->in[NT_LINEAR_BIAS], buffer);
        end_row(attrs, (float *)call->out->data + row * outputs, sums + row * n, outputs);
    }
    nt_aligned_free(normalized);
}

void NT_VARIANT(nt_cpu_decode_add_norm)(const nt_call *call) {
    const int64_t k = call->out->shape[1];
    float *normalized = new_floats(call, 2 * k);
    for (int64_t row = 0; normalized && row < call->out->shape[0]; row++) {
        normalize(call, normalized, (const float *)call->in->data + row * k, k, normalized + k);
        end_row(call->attrs, (float *)call->out->data + row * k, normalized, k);
    }
    nt_aligned_free(normalized);
}

NT_CPU_FLOAT32_KERNEL(decode_linear)
NT_CPU_FLOAT32_KERNEL(decode_add_norm)
#endif
