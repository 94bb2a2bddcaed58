#include "cuda/pointwise/stage.h"

#include <assert.h>
#include <inttypes.h>

#include "cuda/pointwise/expression.h"
#include "cuda/runtime/walk.h"
#include "dispatch/attrs/elementwise.h"

enum { MOST_DEFINES = 20, LONGEST_PACKET = 8 };

/* ---- Planning ---- */

static bool is_aligned(const nt_array *array, int64_t vector) {
    const uintptr_t bytes = (uintptr_t)vector * nt_dtype_size(array->dtype);
    return (uintptr_t)array->data % (bytes < 16 ? bytes : 16) == 0;
}

static void plan_plain(nt_cuda_stage *plan, const nt_array *own, int in_memory) {
    *plan = (nt_cuda_stage){.variant.dims = 1,
                            .is_possible = true,
                            .vector = LONGEST_PACKET,
                            .arrays_read = !in_memory};
    plan->variant.dtypes[!in_memory] = (uint8_t)nt_compute_dtype(own->dtype); /* no rounding */
    plan->variant.dtypes[in_memory] = (uint8_t)own->dtype;
    plan->variant.accesses[in_memory] = NT_STAGE_ALIKE;
    plan->args.words[in_memory] = (uintptr_t)own->data;
    while (plan->vector > 1 && !is_aligned(own, plan->vector)) plan->vector /= 2;
}

/* Operand 0 of the loop is the op's own array, and operand `o` is this one. */
static nt_stage_access access_of(const nt_loop *loop, int o, const nt_array *array,
                                 bool is_result) {
    if (array->on_host) return NT_STAGE_HOST;
    if (!array->data) return NT_STAGE_OWN;
    bool alike = true, repeats = false;
    for (int d = 0; d < loop->ndim; d++) {
        alike &= loop->strides[o][d] == loop->strides[0][d];
        repeats |= loop->strides[o][d] == 0;
    }
    if (alike) return NT_STAGE_ALIKE;
    if (repeats && is_result) return NT_STAGE_SUMMED;
    return loop->strides[o][0] == 0 ? NT_STAGE_REPEAT : NT_STAGE_PACKET;
}

static bool allows_packets(const nt_loop *loop, int o, const nt_array *array,
                           nt_stage_access access, int vector) {
    if (access == NT_STAGE_ALIKE) return is_aligned(array, vector);
    if (access != NT_STAGE_PACKET && access != NT_STAGE_REPEAT) return true;
    const bool whole = loop->ndim == 1 || loop->shape[0] % vector == 0;
    return whole && (access == NT_STAGE_REPEAT || nt_walk_has_packets(loop, o, array, 0, vector));
}

static bool is_dense(const nt_loop *loop) {
    int64_t span = 1;
    for (int d = 0; d < loop->ndim; span *= loop->shape[d++])
        if (loop->strides[0][d] != span && loop->count > 1) return false;
    return true;
}

static void plan_operand(nt_cuda_stage *plan, const nt_loop *loop, int o, const nt_array *array,
                         bool is_result) {
    const nt_stage_access access = access_of(loop, 1 + o, array, is_result);
    plan->variant.dtypes[o] = (uint8_t)array->dtype;
    plan->variant.accesses[o] = (uint8_t)access;
    plan->args.words[o] = nt_operand_word(array);
    while (plan->vector > 1 && !allows_packets(loop, 1 + o, array, access, plan->vector))
        plan->vector /= 2;
    bool is_large = access == NT_STAGE_ALIKE || access == NT_STAGE_PACKET;
    for (int d = 0; d < loop->ndim; d++) is_large &= loop->strides[1 + o][d] != 0;
    plan->arrays_read += is_large && !is_result;
    if (access == NT_STAGE_SUMMED) {
        plan->is_possible &= !plan->summed;
        plan->summed = array;
    }
    if (access != NT_STAGE_PACKET && access != NT_STAGE_REPEAT) return;
    plan->is_possible &= loop->ndim <= NT_STAGE_DIMS && !nt_walk_is_wide(loop);
    plan->variant.dims = loop->ndim;
    for (int d = 0; plan->is_possible && d < loop->ndim; d++) {
        plan->args.strides[o][d] = (uint32_t)loop->strides[1 + o][d];
        if (d < loop->ndim - 1) plan->args.sizes[d] = nt_divisor_of(loop->shape[d]);
    }
}

static void plan_fused(nt_cuda_stage *plan, const nt_stage *stage, const nt_array *own) {
    const int inputs = stage->expr->input_count, count = inputs + stage->expr->result_count;
    *plan = (nt_cuda_stage){.variant = {.expr = stage->expr, .dims = 1}, .vector = LONGEST_PACKET};
    if (count > NT_STAGE_OPERANDS || nt_array_count(own) == 0) return;
    nt_array arrays[NT_STAGE_OPERANDS] = {0};
    for (int o = 0; o < count; o++) arrays[o] = o < inputs ? stage->in[o] : stage->out[o - inputs];
    nt_loop loop;
    nt_loop_plan(&loop, own, 1, arrays, count);
    plan->is_possible = is_dense(&loop);
    for (int o = 0; o < count; o++)
        plan_operand(plan, &loop, o, o < inputs ? &stage->in[o] : &stage->out[o - inputs],
                     o >= inputs);
}

void nt_prepare_prologue(nt_cuda_stage *plan, const nt_stage *stage, const nt_array *own) {
    if (stage->expr) plan_fused(plan, stage, own);
    else plan_plain(plan, own, 0);
}

void nt_prepare_epilogue(nt_cuda_stage *plan, const nt_stage *stage, const nt_array *own) {
    if (stage->expr) plan_fused(plan, stage, own);
    else plan_plain(plan, own, 1);
}

nt_fit nt_fit_of_stage(const nt_cuda_stage *plan, int vector, int most_arrays) {
    if (!plan->variant.expr) return NT_RUNS_FASTER;
    if (!plan->is_possible || plan->summed) return NT_CANNOT_RUN;
    return plan->vector >= vector && plan->arrays_read <= most_arrays ? NT_RUNS_FASTER
                                                                      : NT_RUNS_SLOWER;
}

void nt_run_epilogue_apart(const nt_call *call, const nt_array *result) {
    const nt_stage *stage = &call->epilogue;
    nt_array in[NT_EXPR_MAX_INPUTS];
    nt_call apart = *call;
    apart.epilogue = (nt_stage){0};
    apart.attrs = &(nt_pointwise_attrs){.expr = stage->expr};
    apart.in = in, apart.in_count = stage->expr->input_count;
    apart.out = stage->out, apart.out_count = stage->expr->result_count;
    for (int i = 0; i < apart.in_count; i++) in[i] = stage->in[i].data ? stage->in[i] : *result;
    nt_cuda_pointwise.run(&apart);
}

/* ---- The source ---- */

/* It has no padding. Only the defines that are there are compared. */
typedef struct {
    const char *file;
    nt_stage_variant prologue, epilogue;
    int64_t define_count;
    nt_define defines[MOST_DEFINES];
} source_key;

static void write_operands(nt_text *source, const char *list, const nt_stage_variant *variant,
                           int first, int count) {
    nt_text_printf(source, "#define %s(X)", list);
    for (int i = 0; i < count; i++)
        nt_text_printf(source, " X(%d, element<%d>, %d)", i, variant->dtypes[first + i],
                       variant->accesses[first + i]);
    nt_text_printf(source, "\n");
}

static void write_stage(nt_text *source, const char *name, const char *expression,
                        const nt_stage_variant *variant) {
    const nt_expr *expr = variant->expr;
    const int inputs = expr ? expr->input_count : 1;
    if (expr) nt_cuda_write_expression(source, expr, expression);
    else
        nt_text_printf(source,
                       "struct %s {\n    wide<element<%d>> input0, result0;\n"
                       "    NT_DEVICE void evaluate() { result0 = input0; }\n};\n",
                       expression, variant->dtypes[0]);
    write_operands(source, "NT_STAGE_INPUTS", variant, 0, inputs);
    write_operands(source, "NT_STAGE_RESULTS", variant, inputs, expr ? expr->result_count : 1);
    nt_text_printf(
        source,
        "template <int N> struct %s {\nusing expression = %s;\n"
        "static constexpr int INPUTS = %d, DIMS = %d;\n#include \"cuda/device/stage.cuh\"\n};\n",
        name, expression, inputs, variant->dims);
}

static void write_source(nt_text *source, const void *bytes) {
    const source_key *key = bytes;
    nt_text_printf(source, "#include \"cuda/device/stage_operands.cuh\"\n");
    if (key->prologue.dims) write_stage(source, "prologue", "before", &key->prologue);
    write_stage(source, "epilogue", "after", &key->epilogue);
    nt_text_printf(source, "#define HAS_PROLOGUE %d\n#define HAS_EPILOGUE %d\n",
                   key->prologue.expr != NULL, key->epilogue.expr != NULL);
    for (int i = 0; i < key->define_count; i++)
        nt_text_printf(source, "#define %s %" PRId64 "\n", key->defines[i].name,
                       key->defines[i].value);
    nt_text_printf(source, "#include \"cuda/%s\"\n", key->file);
}

nt_cuda_function *nt_cuda_staged_kernel(const nt_call *call, const char *file, const char *entry,
                                        nt_defines defines, const nt_cuda_stage *prologue,
                                        const nt_cuda_stage *epilogue) {
    source_key key = {file,
                      prologue ? prologue->variant : (nt_stage_variant){0},
                      epilogue->variant,
                      defines.count,
                      {{0}}};
    const size_t define_bytes = (size_t)defines.count * sizeof *defines.items;
    assert(define_bytes <= sizeof key.defines);
    memcpy(key.defines, defines.items, define_bytes);
    return nt_cuda_generated(call, entry, write_source, &key,
                             offsetof(source_key, defines) + define_bytes);
}
