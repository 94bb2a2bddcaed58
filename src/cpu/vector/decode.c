/* The embedding and the attention of a decoding step. */
#include "dispatch/attrs/decode.h"

#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"

#ifdef NT_BUILDING_FLOAT32
#include "cpu/vector/float_math.h"

#define RUN NT_DECODE_MAX_DEPTH

static void add_embedding(float *x, const nt_array *table, int64_t index) {
    const int64_t width = table->shape[1];
    const int64_t first = nt_max64(nt_min64(index, table->shape[0] - 1), 0) * width;
    for (int64_t start = 0; start < width; start += RUN) {
        float buffer[RUN];
        const int64_t count = nt_min64(RUN, width - start);
        const float *values = nt_read_run(table->data, table->dtype, first + start, count, buffer);
        for (int64_t i = 0; i < count; i++) x[start + i] += values[i];
    }
}

void NT_VARIANT(nt_cpu_decode_embed)(const nt_call *call) {
    const int64_t *tokens = call->in[NT_EMBED_TOKENS].data;
    const int64_t *columns = call->in[NT_EMBED_COLUMNS].data;
    const int64_t *padding = call->in[NT_EMBED_PADDING].data;
    const int64_t width = call->out->shape[1];
    for (int64_t row = 0; row < call->out->shape[0]; row++) {
        float *x = memset((float *)call->out->data + row * width, 0, (size_t)width * sizeof *x);
        add_embedding(x, &call->in[NT_EMBED_TABLE], tokens[row]);
        if (nt_array_present(&call->in[NT_EMBED_POSITION_TABLE]))
            add_embedding(x, &call->in[NT_EMBED_POSITION_TABLE], columns[row] - padding[row]);
    }
}

typedef struct {
    const nt_call *call;
    const nt_array *cache;
    const int64_t *columns, *padding;
    int64_t heads, kv_heads, capacity, depth;
} attention;

/* `head` counts through the queries, the keys and the values. */
static const float *fresh_head(const attention *a, int64_t row, int64_t head) {
    return (const float *)a->call->in[NT_ATTEND_QKV].data +
           (row * (a->heads + 2 * a->kv_heads) + head) * a->depth;
}

/* `head` counts through the keys and the values. */
static int64_t place_in_cache(const attention *a, int64_t row, int64_t head, int64_t column) {
    return ((row * 2 * a->kv_heads + head) * a->capacity + column) * a->depth;
}

static const float *rotated_head(const attention *a, int64_t row, int64_t head, float *to) {
    const float *x = fresh_head(a, row, head);
    const nt_array *tables = &a->call->in[NT_ATTEND_FROM_FIRST];
    if (!nt_array_present(tables)) return x;
    const int64_t at =
        ((tables->shape[0] > 1 ? row : 0) * a->capacity + a->columns[row]) * a->depth;
    float buffers[2][RUN];
    const float *from_first = nt_read_run(tables[0].data, tables->dtype, at, a->depth, buffers[0]);
    const float *from_second = nt_read_run(tables[1].data, tables->dtype, at, a->depth, buffers[1]);
    const bool interleaved = ((const nt_decode_attention_attrs *)a->call->attrs)->interleaved;
    for (int64_t pair = 0; pair < a->depth / 2; pair++) {
        const int64_t u = interleaved ? 2 * pair : pair, v = u + (interleaved ? 1 : a->depth / 2);
        to[u] = x[u] * from_first[u] + x[v] * from_second[u];
        to[v] = x[u] * from_first[v] + x[v] * from_second[v];
    }
    return to;
}

static void append_to_cache(const attention *a, int64_t row) {
    for (int64_t head = 0; head < 2 * a->kv_heads; head++) {
        float buffer[RUN];
        const float *x = head < a->kv_heads ? rotated_head(a, row, a->heads + head, buffer)
                                            : fresh_head(a, row, a->heads + head);
        nt_write_run(a->cache->data, a->cache->dtype, place_in_cache(a, row, head, a->columns[row]),
                     a->depth, x);
    }
}

static float dot(const float *a, const float *b, int64_t count) {
    real_vector sums = {0};
    int64_t i = 0;
    for (; i + NT_LANES <= count; i += NT_LANES)
        sums += nt_load_vector(a + i) * nt_load_vector(b + i);
    float sum = nt_sum_lanes(sums);
    for (; i < count; i++) sum += a[i] * b[i];
    return sum;
}

/* Turns scores into weights, and returns their sum. */
static float weigh(float *scores, int64_t count, float scale) {
    float top = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++) top = scores[i] > top ? scores[i] : top;
    NT_VECTOR_FOLD(reduction(+ : total))
    for (int64_t i = 0; i < count; i++) {
        scores[i] = nt_exp_flushedf((scores[i] - top) * scale);
        total += scores[i];
    }
    return total;
}

static void attend_head(const attention *a, int64_t row, int64_t head, float *scores) {
    const int64_t depth = a->depth, kv_head = head / (a->heads / a->kv_heads);
    const int64_t count = a->columns[row] + 1 - a->padding[row];
    const int64_t keys = place_in_cache(a, row, kv_head, a->padding[row]);
    const int64_t values = place_in_cache(a, row, a->kv_heads + kv_head, a->padding[row]);
    const void *cache = a->cache->data;
    float rotated[RUN], buffer[RUN], sums[RUN] = {0};
    const float *query = rotated_head(a, row, head, rotated);
    for (int64_t i = 0; i < count; i++)
        scores[i] =
            dot(query, nt_read_run(cache, a->cache->dtype, keys + i * depth, depth, buffer), depth);
    const float total = weigh(scores, count, 1.0F / sqrtf((float)depth));
    for (int64_t i = 0; i < count; i++) {
        const float *value = nt_read_run(cache, a->cache->dtype, values + i * depth, depth, buffer);
        NT_VECTOR_LOOP
        for (int64_t j = 0; j < depth; j++) sums[j] += scores[i] * value[j];
    }
    float *result = (float *)a->call->out[NT_ATTEND_RESULT].data + (row * a->heads + head) * depth;
    for (int64_t j = 0; j < depth; j++) result[j] = sums[j] / total;
}

static void attend_heads(const void *context, nt_share share) {
    const attention *a = context;
    for (int64_t i = share.begin; i < share.end; i++)
        attend_head(a, i / a->heads, i % a->heads, share.scratch);
}

void NT_VARIANT(nt_cpu_decode_attention)(const nt_call *call) {
    const nt_array *cache = &call->out[NT_ATTEND_CACHE];
    const attention a = {.call = call,
                         .cache = cache,
                         .columns = call->in[NT_ATTEND_COLUMNS].data,
                         .padding = call->in[NT_ATTEND_PADDING].data,
                         .heads = call->out[NT_ATTEND_RESULT].shape[1] / cache->shape[3],
                         .kv_heads = cache->shape[1] / 2,
                         .capacity = cache->shape[2],
                         .depth = cache->shape[3]};
    const int64_t rows = cache->shape[0];
    for (int64_t row = 0; row < rows; row++) append_to_cache(&a, row);
    nt_parallel_for(
        (nt_work){rows * a.heads, 2 * a.columns[0] * a.depth, (size_t)a.capacity * sizeof(float)},
        attend_heads, &a);
}

NT_CPU_FLOAT32_KERNEL(decode_embed)
NT_CPU_FLOAT32_KERNEL(decode_attention)
#endif
