/* Compiles expressions into programs, and remembers them. */
#include "cpu/program.h"

#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/object.h"

#define NO_VALUE (-1)

typedef enum { ONCE, SPREAD, BODY } stage;

/* An operand, or what one step makes. A step's sources name values until places are given out. */
typedef struct {
    nt_program_step step;
    stage stage;
    int last_reader;
    bool is_result;
} value;

typedef struct {
    const nt_program_key *key;
    int operand_count, value_count;
    int of_node[NT_EXPR_MAX_NODES];
    value values[NT_PROGRAM_MAX_PLACES];
} builder;

static bool is_uniform(const builder *b, int index) { return b->values[index].stage == ONCE; }

static int add_value(builder *b, nt_program_step step, stage when) {
    b->values[b->value_count] = (value){.step = step, .stage = when};
    return b->value_count++;
}

static int add_move(builder *b, nt_step_kind kind, int source, nt_dtype dtype, stage when) {
    nt_program_step step = {kind, dtype, b->values[source].step.dtype, .target = 0};
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++) step.sources[slot] = source;
    return add_value(b, step, when);
}

/* A conversion or a spread that has been made already is used again. */
static int shared_move(builder *b, nt_step_kind kind, int source, nt_dtype dtype, stage when) {
    for (int i = b->operand_count; i < b->value_count; i++) {
        const nt_program_step *step = &b->values[i].step;
        if (step->kind == kind && step->sources[0] == source && step->dtype == dtype) return i;
    }
    return add_move(b, kind, source, dtype, when);
}

static int converted(builder *b, int source, nt_dtype dtype) {
    if (b->values[source].step.dtype == dtype) return source;
    return shared_move(b, NT_STEP_CONVERT, source, dtype, b->values[source].stage);
}

static int add_formula(builder *b, const nt_expr_node *node) {
    const nt_dtype compute = node->compute;
    nt_program_step step = {NT_STEP_FORMULA, compute, compute, .target = 0};
    step.loop = NT_ANY_VARIANT(nt_cpu_formulas, compute)->loops[node->primitive][node->form];
    bool uniform = true;
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++)
        if (node->arguments[slot] != NT_NO_ARGUMENT)
            uniform = uniform && is_uniform(b, b->of_node[node->arguments[slot]]);
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++) {
        step.sources[slot] = NO_VALUE;
        if (node->arguments[slot] == NT_NO_ARGUMENT) continue;
        int source = converted(b, b->of_node[node->arguments[slot]], compute);
        if (!uniform && is_uniform(b, source))
            source = shared_move(b, NT_STEP_SPREAD, source, compute, SPREAD);
        step.sources[slot] = source;
    }
    if (!step.loop)
        nt_fail(NT_ERROR_DTYPE, "%s: form %d does not compute in %s",
                nt_primitives[node->primitive].name, node->form, nt_dtype_name(compute));
    return add_value(b, step, uniform ? ONCE : BODY);
}

static nt_primitive as_logical(nt_primitive primitive) {
    if (primitive == NT_PRIMITIVE_bitwise_and) return NT_PRIMITIVE_logical_and;
    if (primitive == NT_PRIMITIVE_bitwise_or) return NT_PRIMITIVE_logical_or;
    return primitive == NT_PRIMITIVE_bitwise_xor ? NT_PRIMITIVE_logical_xor : primitive;
}

/* Masks are common, and int64 is their slowest type. A test of narrow integers is exact in float32,
 * whose loops use the widest vectors. */
static nt_expr_node with_fastest_type(const nt_expr *expr, nt_expr_node node) {
    const nt_primitive primitive =
        node.dtype == NT_BOOL ? as_logical(node.primitive) : node.primitive;
    if (node.compute != NT_INT64 || nt_primitives[primitive].takes != NT_TAKES_TEST) return node;
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++) {
        const int argument = node.arguments[slot];
        if (argument == NT_NO_ARGUMENT) continue;
        const nt_dtype dtype = expr->nodes[argument].dtype;
        const bool narrow = nt_dtype_size(dtype) <= 2 && !nt_dtype_is_float(dtype);
        if (primitive == node.primitive ? !narrow : dtype != NT_BOOL) return node;
    }
    node.primitive = (uint16_t)primitive;
    node.compute = NT_FLOAT32;
    return node;
}

static int add_call(builder *b, const nt_expr_node *node) {
    const nt_dtype dtype = node->dtype;
    if (node->primitive == NT_PRIMITIVE_identity && node->form == 0) {
        const int source = b->of_node[node->arguments[NT_SLOT_A]];
        const nt_dtype held = b->values[source].step.dtype;
        const bool exact = nt_compute_dtype(held) == node->compute;
        return converted(b, exact ? source : converted(b, source, node->compute), dtype);
    }
    const int result = add_formula(b, node);
    if (nt_primitives[node->primitive].takes == NT_TAKES_TEST)
        return result; /* 0 and 1 fit every dtype */
    return converted(b, result, nt_dtype_is_float(dtype) ? nt_compute_dtype(dtype) : dtype);
}

static int add_node(builder *b, int index) {
    const nt_expr_node *node = &b->key->expr->nodes[index];
    if (node->kind == NT_NODE_CALL) {
        const nt_expr_node call = with_fastest_type(b->key->expr, *node);
        return add_call(b, &call);
    }
    if (node->kind == NT_NODE_INPUT) return b->key->expr->result_count + index;
    nt_program_step step = {NT_STEP_CONSTANT, node->dtype, .constant = &node->value};
    for (int slot = 0; slot < NT_SLOT_COUNT; slot++) step.sources[slot] = NO_VALUE;
    return add_value(b, step, ONCE);
}

static void add_store(builder *b, int source, int output) {
    const nt_dtype dtype = b->key->out_dtypes[output];
    int store = source;
    if (is_uniform(b, source))
        store = add_move(b, NT_STEP_SPREAD, converted(b, source, dtype), dtype, BODY);
    else if (b->key->expr->result_count > 1 || source < b->operand_count ||
             source != b->value_count - 1 || b->values[source].step.dtype != dtype)
        store = add_move(b, NT_STEP_CONVERT, source, dtype, BODY);
    b->values[store].is_result = true;
    b->values[store].step.target = output;
}

static void add_stores(builder *b) {
    const nt_expr *expr = b->key->expr;
    int sources[NT_EXPR_MAX_RESULTS];
    for (int j = 0; j < expr->result_count; j++) {
        const int source = b->of_node[expr->results[j]];
        /* An earlier store may overwrite the input that this one is a copy of. */
        const bool at_risk = j > 0 && source < b->operand_count;
        const value *v = &b->values[source];
        sources[j] =
            at_risk ? add_move(b, NT_STEP_CONVERT, source, v->step.dtype, v->stage) : source;
    }
    for (int j = 0; j < expr->result_count; j++) add_store(b, sources[j], j);
}

static void add_values(builder *b) {
    const nt_expr *expr = b->key->expr;
    for (int j = 0; j < expr->result_count; j++) add_value(b, (nt_program_step){.target = j}, BODY);
    for (int i = 0; i < expr->input_count; i++) {
        const nt_program_step input = {.dtype = expr->nodes[i].dtype, .target = b->value_count};
        add_value(b, input, b->key->uniform >> i & 1U ? ONCE : BODY);
    }
    b->operand_count = b->value_count;
    for (int i = 0; i < expr->node_count; i++) b->of_node[i] = add_node(b, i);
    add_stores(b);
    for (int i = b->operand_count; i < b->value_count; i++)
        for (int slot = 0; slot < NT_SLOT_COUNT; slot++)
            if (b->values[i].step.sources[slot] != NO_VALUE)
                b->values[b->values[i].step.sources[slot]].last_reader = i;
}

/* A register of the body is used again once its value is dead. One that holds a spread value is
 * filled before the body runs, so it is never shared. */
static int take_register(builder *b, nt_program *program, int *holders, int index) {
    const value *v = &b->values[index];
    const size_t bytes = nt_dtype_size(v->step.dtype);
    if (bytes > program->register_element_bytes) program->register_element_bytes = bytes;
    int chosen = 0;
    for (; chosen < program->register_count; chosen++) {
        const value *holder = &b->values[holders[chosen]];
        if (v->stage == BODY && holder->stage == BODY && holder->last_reader < index) break;
    }
    if (chosen == program->register_count) program->register_count++;
    holders[chosen] = index;
    return chosen;
}

static void give_places(builder *b, nt_program *program) {
    int holders[NT_PROGRAM_MAX_PLACES];
    for (int i = b->operand_count; i < b->value_count; i++)
        if (is_uniform(b, i)) b->values[i].step.target = b->operand_count + program->cell_count++;
    const int first_register = b->operand_count + program->cell_count;
    for (int i = b->operand_count; i < b->value_count; i++)
        if (!is_uniform(b, i) && !b->values[i].is_result)
            b->values[i].step.target = first_register + take_register(b, program, holders, i);
}

/* A formula that calls a function is taken to cost as much as an exponential. */
static int64_t cost_of(const nt_expr *expr) {
    int64_t cost = 0;
    for (int i = 0; i < expr->node_count; i++) {
        const nt_expr_node *node = &expr->nodes[i];
        if (node->kind == NT_NODE_CALL)
            cost += strchr(nt_primitives[node->primitive].formulas[node->form], '(') ? 4 : 1;
    }
    return nt_max64(cost, 1);
}

/* Returns how many steps the stage has. */
static int emit(const builder *b, stage when, nt_program_step *steps) {
    int count = 0;
    for (int i = b->operand_count; i < b->value_count; i++) {
        if (b->values[i].stage != when) continue;
        nt_program_step step = b->values[i].step;
        for (int slot = 0; slot < NT_SLOT_COUNT; slot++) {
            const int source = step.sources[slot];
            step.sources[slot] = source == NO_VALUE ? step.target : b->values[source].step.target;
        }
        steps[count++] = step;
    }
    return count;
}

static nt_program *compile(const nt_program_key *key) {
    builder *b = nt_allocate(1, sizeof *b);
    if (!b) return NULL;
    b->key = key;
    add_values(b);
    const size_t step_bytes = (size_t)(b->value_count - b->operand_count) * sizeof(nt_program_step);
    nt_program *program = nt_failed() ? NULL : nt_allocate(1, sizeof *program + step_bytes);
    if (program) {
        program->key = *key;
        give_places(b, program);
        nt_program_step *steps = program->steps;
        steps += program->once_count = emit(b, ONCE, steps);
        steps += program->spread_count = emit(b, SPREAD, steps);
        program->body_count = emit(b, BODY, steps);
        program->cost = cost_of(key->expr);
    }
    free(b);
    return program;
}

static bool same_key(const nt_program_key *a, const nt_program_key *b) {
    return a->uniform == b->uniform && a->isa == b->isa &&
           memcmp(a->out_dtypes, b->out_dtypes, sizeof a->out_dtypes) == 0;
}

/* The list only grows, so a reader needs no lock. Two threads may both add the same program. */
const nt_program *nt_program_for(const nt_program_key *key) {
    _Atomic(nt_compiled_expr *) *first = &((nt_expr *)key->expr)->compiled;
    for (const nt_compiled_expr *known = *first; known; known = known->next)
        if (same_key(&((const nt_program *)known)->key, key)) return (const nt_program *)known;
    nt_program *program = compile(key);
    if (!program) return NULL;
    while (!atomic_compare_exchange_weak(first, &program->head.next, &program->head)) continue;
    return program;
}
