/* Runs the program of an expression over arrays: flat ones in blocks, and strided ones in tiles. */
#include <string.h>

#include "base/compiler.h"
#include "cpu/convert.h"
#include "cpu/cursor.h"
#include "cpu/parallel.h"
#include "cpu/program.h"
#include "dispatch/attrs/elementwise.h"

/* A block is long enough to hide the cost of a step, and short enough that the few registers of a
 * typical program stay in the first-level cache. */
#define BLOCK_ELEMENTS 1024
#define ARENA_WORDS 8192
#define CROSSING_SIDE 32 /* of a tile whose operands disagree about which way memory runs */

/* One thread's state. Operands are numbered as places are: outputs, then inputs. */
typedef struct {
    const nt_program *program;
    int operand_count;
    int64_t element_bytes[NT_LOOP_MAX_OPERANDS];
    void *places[NT_PROGRAM_MAX_PLACES];
    char *unused; /* of the arena */
    _Alignas(64) int64_t arena[ARENA_WORDS];
} machine;

static bool is_uniform(const nt_program *program, int operand) {
    const int input = operand - program->key.expr->result_count;
    return input >= 0 && (program->key.uniform >> input & 1U);
}

static nt_dtype dtype_of(const nt_program *program, int operand) {
    const nt_expr *expr = program->key.expr;
    return operand < expr->result_count ? program->key.out_dtypes[operand]
                                        : expr->nodes[operand - expr->result_count].dtype;
}

/* The longest block for which the arena holds the registers and `buffer_count` more. */
static int64_t block_capacity(const nt_program *program, int buffer_count) {
    const size_t element_bytes = (size_t)program->register_count * program->register_element_bytes +
                                 (size_t)buffer_count * sizeof(int64_t);
    const size_t free_bytes = (size_t)(ARENA_WORDS - program->cell_count) * sizeof(int64_t);
    int64_t block = BLOCK_ELEMENTS;
    while ((size_t)block * element_bytes > free_bytes) block /= 2;
    return block;
}

static void *take(machine *m, size_t bytes) {
    m->unused += bytes;
    return m->unused - bytes;
}

static void run_steps(const nt_program_step *steps, int step_count, void *const *places,
                      int64_t count) {
    for (const nt_program_step *step = steps; step < steps + step_count; step++) {
        void *target = places[step->target], *sources[NT_SLOT_COUNT];
        for (int slot = 0; slot < NT_SLOT_COUNT; slot++)
            sources[slot] = places[step->sources[slot]];
        switch (step->kind) {
        case NT_STEP_FORMULA: step->loop(target, sources, count); break;
        case NT_STEP_CONVERT:
            nt_convert(target, step->dtype, sources[0], step->source_dtype, count);
            break;
        case NT_STEP_SPREAD:
            nt_copy_tile((nt_tile){target, 0, 1}, (nt_tile){sources[0], 0, 0}, 1, count,
                         nt_dtype_size(step->dtype));
            break;
        case NT_STEP_CONSTANT: memcpy(target, step->constant, sizeof(int64_t));
        }
    }
}

/* Readies the machine for blocks of up to `longest` elements, in registers of `capacity`. */
static void start(machine *m, const nt_program *program, void *const *operands, int64_t capacity,
                  int64_t longest) {
    m->program = program;
    m->operand_count = program->key.expr->result_count + program->key.expr->input_count;
    m->unused = (char *)m->arena;
    void **place = m->places;
    for (int i = 0; i < m->operand_count; i++) *place++ = operands[i];
    for (int i = 0; i < program->cell_count; i++) *place++ = &m->arena[ARENA_WORDS - 1 - i];
    for (int i = 0; i < program->register_count; i++)
        *place++ = take(m, (size_t)capacity * program->register_element_bytes);
    run_steps(program->steps, program->once_count, m->places, 1);
    run_steps(program->steps + program->once_count, program->spread_count, m->places, longest);
}

/* An operand's step from one element to the next, which is 0 if it is uniform. */
static void measure_operands(machine *m) {
    for (int i = 0; i < m->operand_count; i++)
        m->element_bytes[i] =
            is_uniform(m->program, i) ? 0 : (int64_t)nt_dtype_size(dtype_of(m->program, i));
}

static void run_body(machine *m, int64_t count) {
    const nt_program *program = m->program;
    const nt_program_step *body = program->steps + program->once_count + program->spread_count;
    run_steps(body, program->body_count, m->places, count);
}

static void run_flat(machine *m, void *const *operands, int64_t begin, int64_t end, int64_t block) {
    for (int64_t at = begin; at < end; at += block) {
        for (int i = 0; i < m->operand_count; i++)
            m->places[i] = (char *)operands[i] + at * m->element_bytes[i];
        run_body(m, nt_min64(block, end - at));
    }
}

typedef struct {
    const nt_call *call;
    const nt_program *program;
    void *operands[NT_LOOP_MAX_OPERANDS];
} job;

static void run_flat_share(const void *context, nt_share share) {
    const job *work = context;
    const int64_t capacity = block_capacity(work->program, 0), count = share.end - share.begin;
    machine m;
    start(&m, work->program, work->operands, capacity, nt_min64(capacity, count));
    if (share.begin == 0 && count <= capacity) {
        run_body(&m, count);
        return;
    }
    measure_operands(&m);
    run_flat(&m, work->operands, share.begin, share.end,
             work->program->register_count ? capacity : count);
}

/* The two innermost dimensions are cut into tiles, each of which is one block. An operand that is
 * not contiguous across a tile goes through a buffer. */
typedef struct {
    const job *job;
    nt_loop elements, tiles;
    int64_t rows, columns, capacity;
    bool plain_copy;
} tiling;

static nt_tile tile_at(const tiling *plan, const machine *m, const nt_cursor *cursor, int operand) {
    const int64_t *strides = plan->elements.strides[operand];
    char *data = plan->job->operands[operand];
    return (nt_tile){data + cursor->offsets[operand] * m->element_bytes[operand], strides[1],
                     strides[0]};
}

static void run_tile(const tiling *plan, machine *m, const nt_cursor *cursor, void **buffers) {
    const int64_t *shape = plan->elements.shape;
    const int64_t columns = nt_min64(plan->columns, shape[0] - cursor->position[0] * plan->columns);
    const int64_t rows = nt_min64(plan->rows, shape[1] - cursor->position[1] * plan->rows);
    if (plan->plain_copy) {
        nt_copy_tile(tile_at(plan, m, cursor, 0), tile_at(plan, m, cursor, 1), rows, columns,
                     (size_t)m->element_bytes[0]);
        return;
    }
    const int out_count = plan->job->call->out_count;
    for (int i = 0; i < m->operand_count; i++) {
        if (m->element_bytes[i] == 0) continue;
        const nt_tile tile = tile_at(plan, m, cursor, i);
        const bool contiguous = tile.across == 1 && (rows == 1 || tile.down == columns);
        m->places[i] = contiguous ? tile.data : buffers[i];
        if (!contiguous && i >= out_count)
            nt_copy_tile((nt_tile){buffers[i], columns, 1}, tile, rows, columns,
                         (size_t)m->element_bytes[i]);
    }
    run_body(m, rows * columns);
    for (int i = 0; i < out_count; i++)
        if (m->places[i] == buffers[i])
            nt_copy_tile(tile_at(plan, m, cursor, i), (nt_tile){buffers[i], columns, 1}, rows,
                         columns, (size_t)m->element_bytes[i]);
}

static void run_tiled_share(const void *context, nt_share share) {
    const tiling *plan = context;
    machine m;
    start(&m, plan->job->program, plan->job->operands, plan->capacity, plan->rows * plan->columns);
    measure_operands(&m);
    void *buffers[NT_LOOP_MAX_OPERANDS];
    for (int i = 0; i < m.operand_count; i++)
        buffers[i] = take(&m, (size_t)plan->capacity * sizeof(int64_t));
    nt_cursor cursor;
    nt_cursor_seek(&cursor, &plan->tiles, share.begin);
    for (int64_t tile = share.begin; tile < share.end; tile++, nt_cursor_advance(&cursor, 1))
        run_tile(plan, &m, &cursor, buffers);
}

static void swap(int64_t *items, int a, int b) {
    const int64_t first = items[a];
    items[a] = items[b];
    items[b] = first;
}

/* If an operand's memory runs along an outer dimension, makes that the second, and returns true. */
static bool bring_in_crossing(nt_loop *loop) {
    for (int i = 0; i < loop->operand_count; i++) {
        for (int d = 1; d < loop->ndim && loop->strides[i][0] > 1; d++) {
            if (loop->strides[i][d] != 1) continue;
            swap(loop->shape, 1, d);
            for (int k = 0; k < loop->operand_count; k++) swap(loop->strides[k], 1, d);
            return true;
        }
    }
    return false;
}

static void cut_into_tiles(tiling *plan) {
    nt_loop *loop = &plan->elements, *tiles = &plan->tiles;
    const bool crossing = bring_in_crossing(loop);
    if (loop->ndim == 1) {
        loop->shape[loop->ndim++] = 1;
        for (int i = 0; i < loop->operand_count; i++) loop->strides[i][1] = 0;
    }
    const int64_t wanted_rows = crossing ? nt_min64(CROSSING_SIDE, loop->shape[1]) : 1;
    plan->columns = nt_min64(loop->shape[0], nt_max64(plan->capacity / wanted_rows, 1));
    plan->rows = nt_min64(loop->shape[1], plan->capacity / plan->columns);
    tiles->ndim = loop->ndim;
    tiles->operand_count = loop->operand_count;
    tiles->count = 1;
    for (int d = 0; d < loop->ndim; d++) {
        const int64_t side = d == 0 ? plan->columns : d == 1 ? plan->rows : 1;
        tiles->count *= tiles->shape[d] = nt_ceil_div(loop->shape[d], side);
        for (int i = 0; i < loop->operand_count; i++)
            tiles->strides[i][d] = loop->strides[i][d] * side;
    }
}

static bool is_plain_copy(const nt_program *program) {
    const nt_program_step *step = program->steps;
    return program->once_count == 0 && program->body_count == 1 && step->kind == NT_STEP_CONVERT &&
           step->dtype == step->source_dtype && step->sources[0] == 1;
}

static bool loop_is_flat(const nt_loop *loop, const nt_program *program) {
    for (int i = 0; i < loop->operand_count; i++)
        if (!is_uniform(program, i) && loop->strides[i][0] != 1) return false;
    return loop->ndim == 1;
}

static void run_strided(const job *work) {
    const nt_call *call = work->call;
    const nt_program *program = work->program;
    tiling plan;
    nt_loop_plan(&plan.elements, call->out, call->out_count, call->in, call->in_count);
    if (loop_is_flat(&plan.elements, program)) {
        nt_parallel_for((nt_work){plan.elements.count, program->cost, 0}, run_flat_share, work);
        return;
    }
    plan.job = work;
    plan.capacity = block_capacity(program, plan.elements.operand_count);
    plan.plain_copy = is_plain_copy(program);
    cut_into_tiles(&plan);
    const int64_t tile_cost = plan.rows * plan.columns * (program->cost + 1);
    nt_parallel_for((nt_work){plan.tiles.count, tile_cost, 0}, run_tiled_share, &plan);
}

static bool has_one_value(const nt_array *array) {
    for (int d = 0; d < array->ndim; d++)
        if (array->shape[d] != 1 && array->strides[d] != 0) return false;
    return true;
}

static bool is_row_major(const nt_array *array, int64_t count) {
    int64_t stride = 1;
    for (int d = array->ndim - 1; d >= 0; stride *= array->shape[d--])
        if (array->shape[d] != 1 && array->strides[d] != stride) return false;
    return stride == count;
}

static const nt_program *program_of(const nt_call *call, uint32_t uniform) {
    const nt_expr *expr = ((const nt_pointwise_attrs *)call->attrs)->expr;
    nt_program_key key = {expr, uniform, (uint8_t)nt_cpu_isa, {0}};
    for (int j = 0; j < expr->result_count; j++) key.out_dtypes[j] = (uint8_t)call->out[j].dtype;
    return nt_program_for(&key);
}

static void run_pointwise(const nt_call *call) {
    const int64_t count = nt_array_count(call->out);
    job work;
    work.call = call;
    uint32_t uniform = 0;
    bool flat = true;
    for (int j = 0; j < call->out_count; j++) {
        work.operands[j] = call->out[j].data;
        flat = flat && is_row_major(&call->out[j], count);
    }
    for (int i = 0; i < call->in_count; i++) {
        work.operands[call->out_count + i] = call->in[i].data;
        if (count > 1 && has_one_value(&call->in[i])) uniform |= 1U << i;
        else flat = flat && is_row_major(&call->in[i], count);
    }
    work.program = program_of(call, uniform);
    if (!work.program) return;
    if (flat) nt_parallel_for((nt_work){count, work.program->cost, 0}, run_flat_share, &work);
    else run_strided(&work);
}

static void find_group(const nt_call *call, int group, void **operands) {
    const nt_pointwise_attrs *attrs = call->attrs;
    const int results = attrs->expr->result_count, own = attrs->expr->input_count - attrs->shared;
    for (int j = 0; j < results; j++) operands[j] = call->out[group * results + j].data;
    for (int i = 0; i < attrs->expr->input_count; i++)
        operands[results + i] = call->in[i < attrs->shared ? i : group * own + i].data;
}

/* The share is of all the groups' elements laid end to end. */
static void run_groups_share(const void *context, nt_share share) {
    const job *work = context;
    const int results = work->program->key.expr->result_count;
    const int64_t capacity = block_capacity(work->program, 0);
    machine m;
    start(&m, work->program, work->operands, capacity, nt_min64(capacity, share.end - share.begin));
    measure_operands(&m);
    int64_t passed = 0;
    for (int group = 0; passed < share.end; group++) {
        const int64_t count = nt_array_count(&work->call->out[group * results]);
        void *operands[NT_LOOP_MAX_OPERANDS];
        find_group(work->call, group, operands);
        run_flat(&m, operands, nt_max64(share.begin - passed, 0),
                 nt_min64(share.end - passed, count), capacity);
        passed += count;
    }
}

static void run_foreach(const nt_call *call) {
    const nt_pointwise_attrs *attrs = call->attrs;
    job work = {call, program_of(call, (1U << attrs->shared) - 1), {NULL}};
    if (!work.program) return;
    find_group(call, 0, work.operands);
    int64_t count = 0;
    for (int j = 0; j < call->out_count; j += attrs->expr->result_count)
        count += nt_array_count(&call->out[j]);
    nt_parallel_for((nt_work){count, work.program->cost, 0}, run_groups_share, &work);
}

const nt_kernel nt_cpu_pointwise = {.run = run_pointwise};
const nt_kernel nt_cpu_foreach = {.run = run_foreach};
