/* Attention in blocks of queries and keys, with a running softmax.
 *
 * Scores are held transposed, a row for each key and a column for each query. So the softmax runs
 * down the columns, with no sums across a vector, and keys and values are read where they lie.
 * Forward, a task is a block of queries. Backward, it is a key head, whose gradients it alone sums.
 */
#include "dispatch/attrs/attention.h"
#include "cpu/gemm.h"
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/runs.h"
#include "dispatch/philox.h"

#ifdef NT_BUILDING_FLOAT32

#define QUERY_BLOCK 64
#define KEY_BLOCK 64
#define SCORES ((int64_t)QUERY_BLOCK * KEY_BLOCK)

enum { Q, K, V, MASK, O, STATISTICS, DO }; /* inputs */
enum { BATCH, HEADS, LENGTH, DEPTH };      /* dimensions */

/* Some consecutive queries, or keys, of one head. */
typedef struct {
    int64_t batch, head, first, count;
} span;

/* A block of queries, and the scratch in which one thread works on it. */
typedef struct {
    const nt_call *call;
    const nt_attention_attrs *attrs;
    int64_t depth;
    span queries;
    int64_t pitch; /* of what has a column for each query; the columns past the last are zero */
    uint32_t dropout_keys[QUERY_BLOCK];
    real *scaled_q, *sums;          /* [depth, pitch]; the sums are of o, or of dq */
    real *scores, *dropped;         /* [keys, pitch] */
    real *k_rows, *v_rows, *q_rows; /* for 16-bit operands: [rows, depth] */
    real *unused;
} block;

static real *take(block *b, int64_t count) {
    b->unused += count;
    return b->unused - count;
}

static int64_t block_reals(int64_t depth) {
    return (3 * QUERY_BLOCK + 2 * KEY_BLOCK) * depth + 2 * SCORES;
}

static void lay_out(block *b, const nt_call *call, void *scratch) {
    b->call = call;
    b->attrs = call->attrs;
    b->depth = call->in[Q].shape[DEPTH];
    b->unused = scratch;
    b->scaled_q = take(b, QUERY_BLOCK * b->depth);
    b->sums = take(b, QUERY_BLOCK * b->depth);
    b->q_rows = take(b, QUERY_BLOCK * b->depth);
    b->k_rows = take(b, KEY_BLOCK * b->depth);
    b->v_rows = take(b, KEY_BLOCK * b->depth);
    b->scores = take(b, SCORES);
    b->dropped = take(b, SCORES);
}

static int64_t offset_of(const nt_array *array, span rows) {
    return rows.batch * array->strides[BATCH] + rows.head * array->strides[HEADS] +
           rows.first * array->strides[LENGTH];
}

static nt_tile read_rows(const nt_array *array, span rows, real *buffer) {
    const int64_t depth = array->shape[DEPTH], pitch = array->strides[LENGTH];
    const int64_t offset = offset_of(array, rows);
    if (array->dtype == NT_REAL) return (nt_tile){(real *)array->data + offset, pitch, 1};
    for (int64_t i = 0; i < rows.count; i++)
        nt_read_run(array->data, array->dtype, offset + i * pitch, depth, buffer + i * depth);
    return (nt_tile){buffer, depth, 1};
}

static void write_rows(const nt_array *array, span rows, const real *values) {
    const int64_t depth = array->shape[DEPTH], offset = offset_of(array, rows);
    for (int64_t i = 0; i < rows.count; i++)
        nt_write_run(array->data, array->dtype, offset + i * array->strides[LENGTH], depth,
                     values + i * depth);
}

static nt_tile transposed(nt_tile tile) { return (nt_tile){tile.data, tile.across, tile.down}; }
static nt_tile by_query(const block *b, real *data) { return (nt_tile){data, b->pitch, 1}; }

static void rows_to_columns(const block *b, real *columns, nt_tile rows) {
    if (b->pitch != b->queries.count)
        memset(columns, 0, (size_t)(b->depth * b->pitch) * sizeof(real));
    NT_VARIANT(nt_cpu_copy)(by_query(b, columns), transposed(rows), b->depth, b->queries.count);
}

static void scale_all(real *values, int64_t count, real factor) {
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < count; i++) values[i] *= factor;
}

static void scale_columns(const block *b, const real *factors) {
    for (real *row = b->sums; row < b->sums + b->depth * b->pitch; row += b->pitch) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < b->pitch; i++) row[i] *= factors[i];
    }
}

static void write_sums(const block *b, const nt_array *out) {
    NT_VARIANT(nt_cpu_copy)
    ((nt_tile){b->q_rows, b->depth, 1}, transposed(by_query(b, b->sums)), b->queries.count,
     b->depth);
    write_rows(out, b->queries, b->q_rows);
}

/* c [m, n] = a [m, k] b [k, n], with c contiguous. */
static void multiply(real *c, nt_tile a, nt_tile b, int64_t m, int64_t n, int64_t k,
                     bool accumulate) {
    NT_VARIANT(nt_cpu_multiply)(&(nt_gemm){NT_REAL, m, n, k, a, b, c, n, accumulate});
}

/* Starts on the block of queries at `first`, and returns their rows. */
static nt_tile begin_queries(block *b, int64_t batch, int64_t head, int64_t first) {
    const nt_array *q = &b->call->in[Q];
    b->queries = (span){batch, head, first, nt_min64(QUERY_BLOCK, q->shape[LENGTH] - first)};
    b->pitch = b->queries.count == 1 ? 1 : nt_round_up(b->queries.count, NT_LANES);
    const nt_tile rows = read_rows(q, b->queries, b->q_rows);
    rows_to_columns(b, b->scaled_q, rows);
    scale_all(b->scaled_q, b->depth * b->pitch, (real)b->attrs->scale);
    if (b->attrs->dropout_threshold) {
        const nt_philox_block key = nt_philox(b->attrs->random.seed, b->attrs->random.offset,
                                              (uint64_t)(batch * q->shape[HEADS] + head));
        for (int64_t i = 0; i < b->pitch; i++)
            b->dropout_keys[i] = nt_attention_query_key(key, (uint32_t)(first + i));
    }
    return rows;
}

/* The keys from `first` that the block goes through next; none after the last that it may see. */
static span keys_from(const block *b, int64_t first) {
    const nt_array *k = &b->call->in[K];
    const int64_t group = b->call->in[Q].shape[HEADS] / k->shape[HEADS];
    int64_t end = k->shape[LENGTH];
    if (b->attrs->causal) end = nt_min64(end, b->queries.first + b->queries.count);
    return (span){b->queries.batch, b->queries.head / group, first,
                  nt_min64(KEY_BLOCK, end - first)};
}

static void apply_mask(const block *b, span keys) {
    const nt_array *mask = &b->call->in[MASK];
    const int64_t across = mask->strides[3], count = keys.count * b->pitch;
    const int64_t offset = offset_of(mask, b->queries) + keys.first * across;
    real gathered[SCORES], *scores = b->scores;
    if (b->pitch != b->queries.count) memset(gathered, 0, sizeof gathered);
    const nt_tile source = {nt_element(mask->data, mask->dtype, offset), across,
                            mask->strides[LENGTH]};
    nt_copy_tile(by_query(b, gathered), source, keys.count, b->queries.count,
                 nt_dtype_size(mask->dtype));
    const real *terms = nt_read_run(gathered, mask->dtype, 0, count, b->dropped);
    const bool is_bool = mask->dtype == NT_BOOL;
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < count; i++) {
        const real score = scores[i], term = terms[i];
        scores[i] = !is_bool ? score + term : term != 0 ? score : -INFINITY;
    }
}

static void compute_scores(const block *b, span keys, nt_tile k) {
    multiply(b->scores, k, by_query(b, b->scaled_q), keys.count, b->pitch, b->depth, false);
    if (nt_array_present(&b->call->in[MASK])) apply_mask(b, keys);
    if (!b->attrs->causal || keys.first + keys.count <= b->queries.first + 1) return;
    for (int64_t j = 0; j < keys.count; j++) {
        real *row = b->scores + j * b->pitch;
        const int32_t blind = (int32_t)(keys.first + j - b->queries.first),
                      pitch = (int32_t)b->pitch;
        NT_VECTOR_LOOP
        for (int32_t i = 0; i < pitch; i++) row[i] = i < blind ? -INFINITY : row[i];
    }
}

/* Returns `values` after dropout, which are in `result` if there is any. */
static real *drop_out(const block *b, span keys, real *values, real *result) {
    const uint32_t threshold = b->attrs->dropout_threshold;
    if (!threshold) return values;
    const real scale = (real)b->attrs->dropout_scale;
    const int64_t pitch = b->pitch;
    for (int64_t j = 0; j < keys.count; j++) {
        const uint32_t key = (uint32_t)(keys.first + j);
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < pitch; i++) {
            const real scaled = values[j * pitch + i] * scale;
            result[j * pitch + i] =
                nt_attention_keeps(b->dropout_keys[i], key, threshold) ? scaled : 0;
        }
    }
    return result;
}

/* A query that has seen no key subtracts zero, so that its weights are zero and not NaN. */
static real shift_for(real greatest) { return greatest == -INFINITY ? 0 : greatest; }

/* Turns each score into e^(score - shift), and adds those to the query's total. */
static void exponentiate(const block *b, int64_t key_count, const real *shifts, real *totals) {
    const int64_t pitch = b->pitch;
    for (real *row = b->scores; row < b->scores + key_count * pitch; row += pitch) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < pitch; i++)
            totals[i] += row[i] = real_exp_flushed(row[i] - shifts[i]);
    }
}

static void update_softmax(const block *b, span keys, real *greatest, real *totals) {
    const int64_t pitch = b->pitch;
    real before[QUERY_BLOCK], shifts[QUERY_BLOCK], added[QUERY_BLOCK] = {0};
    memcpy(before, greatest, sizeof before);
    for (const real *row = b->scores; row < b->scores + keys.count * pitch; row += pitch) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < pitch; i++) {
            const real score = row[i], so_far = greatest[i];
            greatest[i] = score > so_far ? score : so_far;
        }
    }
    for (int64_t i = 0; i < pitch; i++) shifts[i] = shift_for(greatest[i]);
    exponentiate(b, keys.count, shifts, added);
    real fading[QUERY_BLOCK];
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < pitch; i++) {
        fading[i] = real_exp_flushed(before[i] - shifts[i]);
        totals[i] = totals[i] * fading[i] + added[i];
    }
    if (keys.first > 0) scale_columns(b, fading);
}

typedef struct {
    real greatest, log_sum;
} statistics;

static statistics *statistics_of(const block *b, const nt_array *array) {
    const int64_t *shape = b->call->in[Q].shape;
    const int64_t head = b->queries.batch * shape[HEADS] + b->queries.head;
    return (statistics *)array->data + head * shape[LENGTH] + b->queries.first;
}

static void attend(const block *b) {
    const nt_call *call = b->call;
    real greatest[QUERY_BLOCK], totals[QUERY_BLOCK] = {0};
    for (int i = 0; i < QUERY_BLOCK; i++) greatest[i] = -INFINITY;
    for (span keys = keys_from(b, 0); keys.count > 0; keys = keys_from(b, keys.first + KEY_BLOCK)) {
        compute_scores(b, keys, read_rows(&call->in[K], keys, b->k_rows));
        update_softmax(b, keys, greatest, totals);
        multiply(b->sums, transposed(read_rows(&call->in[V], keys, b->v_rows)),
                 by_query(b, drop_out(b, keys, b->scores, b->scores)), b->depth, b->pitch,
                 keys.count, keys.first > 0);
    }
    statistics *saved = statistics_of(b, &call->out[1]);
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < b->queries.count; i++)
        saved[i] = (statistics){greatest[i], real_log(totals[i])};
    for (int i = 0; i < QUERY_BLOCK; i++) totals[i] = totals[i] == 0 ? 0 : 1 / totals[i];
    scale_columns(b, totals);
    write_sums(b, &call->out[0]);
}

static void forward_share(const void *context, nt_share share) {
    block b;
    lay_out(&b, context, share.scratch);
    const int64_t *shape = b.call->in[Q].shape, blocks = nt_ceil_div(shape[LENGTH], QUERY_BLOCK);
    for (int64_t task = share.begin; task < share.end; task++) {
        /* Early and late blocks alternate, since under a causal mask the late ones cost more. */
        const int64_t head = task / blocks, turn = task % blocks;
        const int64_t index = turn % 2 ? blocks - 1 - turn / 2 : turn / 2;
        begin_queries(&b, head / shape[HEADS], head % shape[HEADS], index * QUERY_BLOCK);
        attend(&b);
    }
}

/* The cost of one query, which for few of them is that of reading the keys and values. */
static int64_t query_cost(const nt_call *call) {
    const int64_t *shape = call->in[K].shape;
    return shape[LENGTH] * (4 + shape[DEPTH] / nt_min64(call->in[Q].shape[LENGTH], 8));
}

void NT_VARIANT(nt_cpu_attention)(const nt_call *call) {
    const int64_t *shape = call->in[Q].shape;
    const nt_work work = {shape[BATCH] * shape[HEADS] * nt_ceil_div(shape[LENGTH], QUERY_BLOCK),
                          nt_min64(shape[LENGTH], QUERY_BLOCK) * query_cost(call),
                          (size_t)block_reals(shape[DEPTH]) * sizeof(real)};
    nt_parallel_for(work, forward_share, call);
}

/* What the backward pass needs beside a block. */
typedef struct {
    real *do_rows, *do_columns; /* [queries, depth] and [depth, pitch] */
    real *dscores;              /* [keys, pitch] */
    real *dk, *dv;              /* [all keys, depth] */
    real shifts[QUERY_BLOCK], log_sums[QUERY_BLOCK];
    /* do . o: the mean of a query's weight gradients, under its weights */
    real expected[QUERY_BLOCK];
} gradients;

static nt_tile begin_gradients(const block *b, gradients *g) {
    const nt_call *call = b->call;
    const nt_tile dout = read_rows(&call->in[DO], b->queries, g->do_rows);
    const nt_tile o = read_rows(&call->in[O], b->queries, b->sums);
    const statistics *saved = statistics_of(b, &call->in[STATISTICS]);
    for (int64_t i = 0; i < b->pitch; i++) {
        const bool present = i < b->queries.count;
        g->shifts[i] = present ? shift_for(saved[i].greatest) : 0;
        g->log_sums[i] = present ? shift_for(saved[i].log_sum) : 0;
        g->expected[i] = present ? (real)nt_run_dot((real *)dout.data + i * dout.down,
                                                    (real *)o.data + i * o.down, b->depth)
                                 : 0;
    }
    rows_to_columns(b, g->do_columns, dout);
    return dout;
}

static void differentiate_scores(const block *b, const gradients *g, span keys) {
    const nt_tile v = read_rows(&b->call->in[V], keys, b->v_rows);
    multiply(g->dscores, v, by_query(b, g->do_columns), keys.count, b->pitch, b->depth, false);
    drop_out(b, keys, g->dscores, g->dscores);
    const nt_array *dmask = nt_optional(b->call->out, b->call->out_count, MASK);
    const real scale = nt_array_present(dmask) ? 1 : (real)b->attrs->scale;
    const int64_t pitch = b->pitch;
    for (int64_t j = 0; j < keys.count; j++) {
        real *weights = b->scores + j * pitch, *dscores = g->dscores + j * pitch;
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < pitch; i++) {
            const real weight = real_exp_flushed((weights[i] - g->shifts[i]) - g->log_sums[i]);
            weights[i] = weight;
            dscores[i] = weight * (dscores[i] - g->expected[i]) * scale;
        }
    }
    if (!nt_array_present(dmask)) return;
    const nt_tile rows = {b->dropped, keys.count, 1};
    NT_VARIANT(nt_cpu_copy)
    (rows, transposed(by_query(b, g->dscores)), b->queries.count, keys.count);
    for (int64_t i = 0; i < b->queries.count; i++)
        nt_write_run(dmask->data, dmask->dtype,
                     offset_of(dmask, b->queries) + i * dmask->strides[LENGTH] + keys.first,
                     keys.count, b->dropped + i * keys.count);
    scale_all(g->dscores, keys.count * pitch, (real)b->attrs->scale);
}

static void differentiate(const block *b, gradients *g, nt_tile q) {
    const int64_t depth = b->depth, count = b->queries.count;
    const nt_tile dout = begin_gradients(b, g), dscores = by_query(b, g->dscores);
    for (span keys = keys_from(b, 0); keys.count > 0; keys = keys_from(b, keys.first + KEY_BLOCK)) {
        const nt_tile k = read_rows(&b->call->in[K], keys, b->k_rows);
        compute_scores(b, keys, k);
        differentiate_scores(b, g, keys);
        const nt_tile weights = by_query(b, drop_out(b, keys, b->scores, b->dropped));
        multiply(g->dv + keys.first * depth, weights, dout, keys.count, depth, count, true);
        multiply(g->dk + keys.first * depth, dscores, q, keys.count, depth, count, true);
        multiply(b->sums, transposed(k), dscores, depth, b->pitch, keys.count, keys.first > 0);
    }
    write_sums(b, &b->call->out[Q]);
}

static void backward_share(const void *context, nt_share share) {
    block b;
    lay_out(&b, context, share.scratch);
    const int64_t *q_shape = b.call->in[Q].shape, *k_shape = b.call->in[K].shape;
    const int64_t group = q_shape[HEADS] / k_shape[HEADS], head_reals = k_shape[LENGTH] * b.depth;
    gradients g;
    g.do_rows = take(&b, QUERY_BLOCK * b.depth);
    g.do_columns = take(&b, QUERY_BLOCK * b.depth);
    g.dscores = take(&b, SCORES);
    g.dk = take(&b, head_reals);
    g.dv = take(&b, head_reals);
    for (int64_t task = share.begin; task < share.end; task++) {
        const span keys = {task / k_shape[HEADS], task % k_shape[HEADS], 0, k_shape[LENGTH]};
        memset(g.dk, 0, (size_t)head_reals * sizeof(real));
        memset(g.dv, 0, (size_t)head_reals * sizeof(real));
        for (int64_t head = keys.head * group; head < (keys.head + 1) * group; head++)
            for (int64_t first = 0; first < q_shape[LENGTH]; first += QUERY_BLOCK)
                differentiate(&b, &g, begin_queries(&b, keys.batch, head, first));
        write_rows(&b.call->out[K], keys, g.dk);
        write_rows(&b.call->out[V], keys, g.dv);
    }
}

void NT_VARIANT(nt_cpu_attention_backward)(const nt_call *call) {
    const int64_t *q_shape = call->in[Q].shape, *shape = call->in[K].shape;
    const int64_t queries = q_shape[HEADS] / shape[HEADS] * q_shape[LENGTH];
    const int64_t reals =
        block_reals(shape[DEPTH]) + 2 * (QUERY_BLOCK + shape[LENGTH]) * shape[DEPTH] + SCORES;
    const nt_work work = {shape[BATCH] * shape[HEADS], 2 * queries * query_cost(call),
                          (size_t)reals * sizeof(real)};
    nt_parallel_for(work, backward_share, call);
}

NT_CPU_FLOAT32_KERNEL(attention)
NT_CPU_FLOAT32_KERNEL(attention_backward)
#endif
