/* Attention on the paged cache. A page's keys are stored as [feature][token], so that its scores
 * need no sum across lanes, and its values as [token][feature]. */
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/attrs/decode.h"

#ifdef NT_BUILDING_FLOAT32
#include "cpu/vector/float_math.h"

#define MAX_DEPTH NT_DECODE_MAX_DEPTH
#define PAGE NT_PAGE_TOKENS
#define VECTORS (PAGE / NT_LANES) /* of a page's tokens, or of as many features */
#define ROWS 4                    /* queries that share one reading of the cache */

typedef struct {
    const nt_call *call;
    const nt_paged_attention_attrs *attrs;
    const nt_array *cache;
    const nt_batch_token *tokens;
    int64_t padded; /* the depth */
    int64_t pitch;  /* of a query's scores */
} attention;

static attention attention_of(const nt_call *call, const nt_array *cache) {
    const nt_paged_attention_attrs *attrs = call->attrs;
    return (attention){
        call, attrs, cache, call->in[NT_ATTEND_TOKENS].data, NT_PADDED_DEPTH(attrs->depth), 0};
}

/* `head` counts through the keys and the values. */
static int64_t start_of_page(const attention *a, int32_t table, int64_t head, int64_t position) {
    const int64_t page =
        ((const int32_t *)a->call->in[NT_ATTEND_PAGES].data)[table + position / PAGE];
    return (page * 2 * a->attrs->kv_heads + head) * PAGE * a->padded;
}

static void normalize(const attention *a, float *x, const nt_array *norm) {
    const int depth = a->attrs->depth;
    float buffer[MAX_DEPTH], squares = 0;
    const float *weight = nt_read_run(norm->data, norm->dtype, 0, depth, buffer);
    for (int i = 0; i < depth; i++) squares += x[i] * x[i];
    const float scale = 1.0F / sqrtf(squares / (float)depth + a->attrs->eps);
    for (int i = 0; i < depth; i++) x[i] *= scale * (a->attrs->norm_offset + weight[i]);
}

static void rotate(const attention *a, float *x, int64_t pairs, const float *cosines,
                   const float *sines) {
    const int step = a->attrs->interleaved ? 2 : 1;
    float *partners = x + (a->attrs->interleaved ? 1 : pairs);
    for (int64_t i = 0; i < pairs; i++) {
        const float u = x[i * step], v = partners[i * step];
        x[i * step] = u * cosines[i] - v * sines[i];
        partners[i * step] = v * cosines[i] + u * sines[i];
    }
}

static void store_key(const attention *a, int64_t first, const float *x) {
    if (a->cache->dtype == NT_FLOAT32) {
        for (int64_t i = 0; i < a->padded; i++) ((float *)a->cache->data)[first + i * PAGE] = x[i];
        return;
    }
    uint16_t rounded[MAX_DEPTH];
    nt_write_run(rounded, a->cache->dtype, 0, a->padded, x);
    for (int64_t i = 0; i < a->padded; i++)
        ((uint16_t *)a->cache->data)[first + i * PAGE] = rounded[i];
}

static void append_token(const attention *a, int64_t row) {
    const nt_array *qkv = &a->call->in[NT_ATTEND_QKV], *queries = a->call->out;
    const nt_array *frequencies = &a->call->in[NT_ATTEND_FREQUENCIES];
    const int64_t pairs = nt_array_present(frequencies) ? frequencies->shape[1] : 0;
    const nt_batch_token token = a->tokens[row];
    const int heads = a->attrs->heads, keys_end = heads + a->attrs->kv_heads;
    const int depth = a->attrs->depth, all = keys_end + a->attrs->kv_heads;
    float cosines[MAX_DEPTH / 2] = {0}, sines[MAX_DEPTH / 2] = {0};
    for (int64_t i = 0; i < pairs; i++) {
        const float angle =
            (float)token.position * ((const float *)frequencies->data)[token.is_long * pairs + i];
        cosines[i] = a->attrs->magnitude * cosf(angle);
        sines[i] = a->attrs->magnitude * sinf(angle);
    }
    float x[MAX_DEPTH] = {0};
    for (int head = 0; head < all; head++) {
        memmove(x, nt_read_run(qkv->data, qkv->dtype, (row * all + head) * depth, depth, x),
                (size_t)depth * sizeof *x);
        const nt_array *norm =
            &a->call->in[head < heads ? NT_ATTEND_QUERY_NORM : NT_ATTEND_KEY_NORM];
        if (head < keys_end && nt_array_present(norm)) normalize(a, x, norm);
        if (head < keys_end) rotate(a, x, pairs, cosines, sines);
        if (head < heads) {
            nt_write_run(queries->data, queries->dtype, (row * heads + head) * a->padded, a->padded,
                         x);
            continue;
        }
        const int64_t page = start_of_page(a, token.table, head - heads, token.position);
        const int64_t slot = token.position % PAGE;
        if (head < keys_end) store_key(a, page + slot, x);
        else nt_write_run(a->cache->data, a->cache->dtype, page + slot * a->padded, a->padded, x);
    }
}

static void append_tokens(const void *context, nt_share share) {
    for (int64_t row = share.begin; row < share.end; row++) append_token(context, row);
}

void NT_VARIANT(nt_cpu_cache_append)(const nt_call *call) {
    const attention a = attention_of(call, &call->out[NT_ATTEND_CACHE]);
    nt_parallel_for((nt_work){call->in->shape[0], 4 * call->in->shape[1], 0}, append_tokens, &a);
}

/* Queries of one text and one key head, in the order of their tokens. Between them they see the
 * keys from `begin`, which starts a page, to `end`. */
typedef struct {
    int count;
    int64_t flat_heads[ROWS], positions[ROWS];
    int32_t table;
    int64_t kv_head, begin, end;
    float *page, *scores; /* room for a page as float32, and for each query's scores */
} query_group;

static const float *read_page(const attention *a, const query_group *g, int64_t head,
                              int64_t position) {
    return nt_read_run(a->cache->data, a->cache->dtype, start_of_page(a, g->table, head, position),
                       PAGE * a->padded, g->page);
}

/* For each of `rows` rows, adds to PAGE sums the products of its `count` factors with as many
 * lines. Every sum is one chain of multiply-adds, whatever `rows` is. */
static NT_ALWAYS_INLINE void add_products(int rows, float *sums, int64_t sum_pitch,
                                          const float *factors, int64_t factor_pitch,
                                          const float *lines, int64_t line_pitch, int64_t count) {
    real_vector totals[ROWS][VECTORS];
    NT_UNROLLED
    for (int64_t i = 0; i < (int64_t)rows * VECTORS; i++)
        totals[i / VECTORS][i % VECTORS] =
            nt_load_vector(sums + i / VECTORS * sum_pitch + i % VECTORS * NT_LANES);
    for (int64_t k = 0; k < count; k++) {
        NT_UNROLLED
        for (int64_t i = 0; i < (int64_t)rows * VECTORS; i++)
            totals[i / VECTORS][i % VECTORS] +=
                factors[i / VECTORS * factor_pitch + k] *
                nt_load_vector(lines + k * line_pitch + i % VECTORS * NT_LANES);
    }
    NT_UNROLLED
    for (int64_t i = 0; i < (int64_t)rows * VECTORS; i++)
        nt_store_vector(sums + i / VECTORS * sum_pitch + i % VECTORS * NT_LANES,
                        totals[i / VECTORS][i % VECTORS]);
}

/* Turns a query's scores into weights, with zeros for the keys that it cannot see. Returns their
 * sum. */
static float weigh(const attention *a, const query_group *g, int row) {
    const int64_t oldest = nt_max64(g->positions[row] - a->attrs->window + 1, 0);
    const int64_t count = g->positions[row] + 1 - oldest;
    float *all = g->scores + row * a->pitch, *scores = all + (oldest - g->begin);
    const float cap = a->attrs->softcap;
    float scale = a->attrs->scale, top = -INFINITY, total = 0;
    if (cap > 0) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) scores[i] = nt_tanhf(scores[i] * scale / cap);
        scale = cap;
    }
    NT_VECTOR_FOLD(reduction(max : top))
    for (int64_t i = 0; i < count; i++) top = scores[i] > top ? scores[i] : top;
    NT_VECTOR_FOLD(reduction(+ : total))
    for (int64_t i = 0; i < count; i++) {
        scores[i] = nt_exp_flushedf((scores[i] - top) * scale);
        total += scores[i];
    }
    memset(all, 0, (size_t)(oldest - g->begin) * sizeof *all);
    memset(scores + count, 0, (size_t)(g->end - oldest - count) * sizeof *all);
    return total;
}

static NT_ALWAYS_INLINE void attend_rows(const attention *a, const query_group *g, int rows) {
    const nt_array *from = &a->call->in[NT_ATTEND_QKV], *result = a->call->out;
    const int64_t padded = a->padded, depth = a->attrs->depth;
    float queries[ROWS][MAX_DEPTH], sums[ROWS][MAX_DEPTH], totals[ROWS];
    for (int row = 0; row < rows; row++) {
        memmove(
            queries[row],
            nt_read_run(from->data, from->dtype, g->flat_heads[row] * padded, padded, queries[row]),
            (size_t)padded * sizeof(float));
        memset(sums[row], 0, (size_t)padded * sizeof(float));
        memset(g->scores + row * a->pitch, 0,
               (size_t)nt_round_up(g->end - g->begin, PAGE) * sizeof(float));
    }
    for (int64_t at = g->begin; at < g->end; at += PAGE)
        add_products(rows, g->scores + (at - g->begin), a->pitch, queries[0], MAX_DEPTH,
                     read_page(a, g, g->kv_head, at), PAGE, depth);
    for (int row = 0; row < rows; row++) totals[row] = weigh(a, g, row);
    for (int64_t at = g->begin; at < g->end; at += PAGE) {
        const float *values = read_page(a, g, a->attrs->kv_heads + g->kv_head, at);
        for (int64_t feature = 0; feature < padded; feature += PAGE)
            add_products(rows, sums[0] + feature, MAX_DEPTH, g->scores + (at - g->begin), a->pitch,
                         values + feature, padded, nt_min64(PAGE, g->end - at));
    }
    for (int row = 0; row < rows; row++) {
        for (int64_t i = 0; i < depth; i++) sums[row][i] /= totals[row];
        nt_write_run(result->data, result->dtype, g->flat_heads[row] * depth, depth, sums[row]);
    }
}

static void attend_group(const attention *a, query_group *g) {
    if (g->count == 0) return;
    g->begin = nt_max64(g->positions[0] - a->attrs->window + 1, 0) / PAGE * PAGE;
    g->end = g->positions[g->count - 1] + 1;
    if (g->count == 1) attend_rows(a, g, 1);
    else if (g->count == 2) attend_rows(a, g, 2);
    else if (g->count == 3) attend_rows(a, g, 3);
    else attend_rows(a, g, ROWS);
    g->count = 0;
}

/* An item is one query. They are ordered by key head, token and query head. */
static void attend_queries(const void *context, nt_share share) {
    const attention *a = context;
    const int64_t group = a->attrs->heads / a->attrs->kv_heads, rows = a->call->out->shape[0];
    query_group g = {.page = share.scratch, .scores = (float *)share.scratch + PAGE * a->padded};
    for (int64_t i = share.begin; i < share.end; i++) {
        const int64_t row = i / group % rows, kv_head = i / group / rows;
        const nt_batch_token token = a->tokens[row];
        if (g.count == ROWS || token.table != g.table || kv_head != g.kv_head) attend_group(a, &g);
        g.table = token.table;
        g.kv_head = kv_head;
        g.positions[g.count] = token.position;
        g.flat_heads[g.count++] = row * a->attrs->heads + kv_head * group + i % group;
    }
    attend_group(a, &g);
}

void NT_VARIANT(nt_cpu_paged_attention)(const nt_call *call) {
    attention a = attention_of(call, &call->in[NT_ATTEND_READ_CACHE]);
    const int64_t rows = call->out->shape[0];
    int64_t longest = 0;
    for (int64_t row = 0; row < rows; row++)
        longest = nt_max64(longest, a.tokens[row].position + 1);
    longest = nt_min64(longest, a.attrs->window);
    a.pitch = nt_round_up(longest + ROWS, PAGE) + PAGE;
    nt_parallel_for((nt_work){rows * a.attrs->heads, longest * a.padded,
                              (size_t)(PAGE * a.padded + ROWS * a.pitch) * sizeof(float)},
                    attend_queries, &a);
}

NT_CPU_FLOAT32_KERNEL(cache_append)
NT_CPU_FLOAT32_KERNEL(paged_attention)
#endif
