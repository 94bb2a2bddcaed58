/* Random fills and dropout. A value depends only on its index, so any split over threads agrees. */
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/attrs/elementwise.h"
#include "dispatch/philox.h"

#define RUN 1024 /* elements; a whole number of blocks for every use */
#define BLOCK_BYTES ((int64_t)sizeof(nt_philox_block))

/* The blocks for `count` elements from `start`, which take `bytes` of randomness each. */
static void generate(nt_philox_block *blocks, nt_random_state state, int64_t start, int64_t count,
                     int64_t bytes) {
    const uint64_t first = (uint64_t)(start * bytes / BLOCK_BYTES);
    const int64_t block_count = nt_ceil_div(count * bytes, BLOCK_BYTES);
    for (int64_t i = 0; i < block_count; i++) {
        const nt_philox_block block = nt_philox(state.seed, state.offset, first + (uint64_t)i);
        for (int lane = 0; lane < 4; lane++) blocks[i].word[lane] = block.word[lane];
    }
}

#ifdef NT_BUILDING_FLOAT32
static void draw_block(real *values, nt_philox_block block, bool normal) {
    for (int lane = 0; normal && lane < 4; lane += 2)
        nt_normal_floats(block.word[lane], block.word[lane + 1], values + lane);
    for (int lane = 0; !normal && lane < 4; lane++) values[lane] = nt_unit_float(block.word[lane]);
}
#else
static void draw_block(real *values, nt_philox_block block, bool normal) {
    if (normal) nt_normal_doubles(block, values);
    for (int lane = 0; !normal && lane < 2; lane++)
        values[lane] = nt_unit_double(nt_philox_wide(block, lane));
}
#endif

static void round_to(nt_dtype dtype, real *values, int64_t count) {
    if (dtype == NT_REAL) return;
    uint16_t narrow[RUN];
    NT_VARIANT(nt_cpu_store)(narrow, dtype, values, count);
    NT_VARIANT(nt_cpu_load)(values, narrow, dtype, count);
}

static void draw_floats(const nt_call *call, int64_t start, int64_t count) {
    const nt_random_attrs *attrs = call->attrs;
    const bool normal = attrs->distribution == NT_DRAW_NORMAL;
    const int64_t lanes = BLOCK_BYTES / (int64_t)sizeof(real);
    nt_philox_block blocks[RUN / 2];
    real values[RUN];
    generate(blocks, attrs->random, start, count, sizeof(real));
    for (int64_t i = 0; i * lanes < count; i++) draw_block(values + i * lanes, blocks[i], normal);
    const real shift = (real)attrs->shift, scale = (real)attrs->scale;
    for (int64_t i = 0; i < count; i++) values[i] = shift + scale * values[i];
    if (!normal) {
        real limit = (real)(attrs->shift + attrs->scale);
        round_to(call->out->dtype, &limit, 1);
        round_to(call->out->dtype, values, count);
        for (int64_t i = 0; i < count; i++) values[i] = values[i] >= limit ? shift : values[i];
    }
    nt_write_run(call->out->data, call->out->dtype, start, count, values);
}

static void draw_integers(const nt_call *call, int64_t start, int64_t count) {
    const nt_random_attrs *attrs = call->attrs;
    nt_philox_block blocks[RUN / 2];
    uint64_t values[RUN];
    generate(blocks, attrs->random, start, count, sizeof(uint64_t));
    for (int64_t i = 0; i < count; i++) {
        const uint64_t draw = nt_philox_wide(blocks[i / 2], (int)(i % 2));
        values[i] = (uint64_t)attrs->low + (attrs->span ? draw % attrs->span : draw);
    }
    const nt_dtype dtype = call->out->dtype;
    nt_convert(nt_element(call->out->data, dtype, start), dtype, values, NT_INT64, count);
}

static void drop(const nt_call *call, int64_t start, int64_t count) {
    const nt_dropout_attrs *attrs = call->attrs;
    const nt_dtype dtype = call->in->dtype;
    nt_philox_block blocks[RUN / 8];
    real kept[RUN], buffer[RUN];
    generate(blocks, attrs->random, start, count, sizeof(uint16_t));
    for (int64_t i = 0; i * 8 < count; i++)
        for (int lane = 0; lane < 8; lane++)
            kept[i * 8 + lane] = nt_dropout_keeps(blocks[i], lane, attrs->threshold);
    const real *x = nt_read_run(call->in->data, dtype, start, count, buffer),
               scale = (real)attrs->scale;
    real *y = nt_run_target(call->out->data, dtype, start, buffer);
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < count; i++) {
        const real scaled = x[i] * scale;
        y[i] = kept[i] != 0 ? scaled : 0;
    }
    nt_write_run(call->out->data, dtype, start, count, y);
}

typedef struct {
    const nt_call *call;
    void (*fill)(const nt_call *call, int64_t start, int64_t count);
    int64_t count;
} filling;

static void fill_runs(const void *context, nt_share share) {
    const filling *work = context;
    for (int64_t run = share.begin; run < share.end; run++)
        work->fill(work->call, run * RUN, nt_min64(RUN, work->count - run * RUN));
}

static void fill_all(filling work, int64_t element_cost) {
    work.count = nt_array_count(work.call->out);
    nt_parallel_for((nt_work){nt_ceil_div(work.count, RUN), RUN * element_cost, 0}, fill_runs,
                    &work);
}

void NT_VARIANT(nt_cpu_random)(const nt_call *call) {
    const bool integers = ((const nt_random_attrs *)call->attrs)->distribution == NT_DRAW_INTEGER;
    fill_all((filling){call, integers ? draw_integers : draw_floats, 0}, 16);
}

void NT_VARIANT(nt_cpu_dropout)(const nt_call *call) { fill_all((filling){call, drop, 0}, 4); }

NT_CPU_KERNEL(random, NT_FLOAT_VARIANT, call->out->dtype)
NT_CPU_KERNEL(dropout, NT_FLOAT_VARIANT, call->in->dtype)
