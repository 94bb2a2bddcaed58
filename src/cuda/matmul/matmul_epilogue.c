#include "cuda/matmul/matmul_epilogue.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "cuda/pointwise/expression.h"
#include "dispatch/attrs/matmul.h"

static_assert(NT_EPILOGUE_INPUTS == NT_MATMUL_MAX_OPERANDS &&
                  NT_EPILOGUE_RESULTS == NT_MATMUL_MAX_RESULTS,
              "the kernels have room for what the op allows");

/* It has no padding. */
typedef struct {
    const char *file;
    const nt_expr *expr;
    nt_define defines[NT_MAX_MATMUL_DEFINES];
    uint8_t accesses[NT_EPILOGUE_INPUTS];
} source_key;

/* Input 0 of the formula is the product, so input i is operand i - 1 of the arguments. */
static void write_inputs(nt_text *source, const source_key *key) {
    for (int i = 1; i < key->expr->input_count; i++)
        nt_text_printf(source, "    epilogue_input<element<%d>, N, %d> input%d;\n",
                       key->expr->nodes[i].dtype, key->accesses[i - 1], i);
    nt_text_printf(source, "    template <class F> NT_DEVICE void each_input(F visit) {\n");
    for (int i = 1; i < key->expr->input_count; i++)
        nt_text_printf(source, "        visit(input%d, %d);\n", i, i - 1);
    nt_text_printf(source, "    }\n");
}

static void write_evaluate(nt_text *source, const nt_expr *expr) {
    nt_text_printf(source, "    template <class P, class F>\n"
                           "    NT_DEVICE void evaluate(const nt_matmul_args &args, "
                           "const P &product, F store) {\n");
    for (int i = 0; i < expr->input_count; i++) {
        nt_text_printf(source, "        decltype(formula::input%d) in%d[N];\n", i, i);
        if (i == 0) nt_text_printf(source, "        product.unpack(in0);\n");
        else
            nt_text_printf(source, "        input%d.unpack(args.inputs[%d], in%d);\n", i, i - 1, i);
    }
    for (int j = 0; j < expr->result_count; j++)
        nt_text_printf(source, "        decltype(formula::result%d) out%d[N];\n", j, j);
    nt_text_printf(
        source, "#pragma unroll\n        for (int i = 0; i < N; i++) {\n            formula f;\n");
    for (int i = 0; i < expr->input_count; i++)
        nt_text_printf(source, "            f.input%d = in%d[i];\n", i, i);
    nt_text_printf(source, "            f.evaluate();\n");
    for (int j = 0; j < expr->result_count; j++)
        nt_text_printf(source, "            out%d[i] = f.result%d;\n", j, j);
    nt_text_printf(source, "        }\n");
    for (int j = 0; j < expr->result_count; j++) {
        if (expr->results[j] == 0) nt_text_printf(source, "        store(%d, product);\n", j);
        else
            nt_text_printf(source, "        store(%d, packet<element<%d>, N>::pack(out%d));\n", j,
                           expr->nodes[expr->results[j]].dtype, j);
    }
    nt_text_printf(source, "    }\n");
}

static void write_source(nt_text *source, const void *bytes) {
    source_key key;
    memcpy(&key, bytes, sizeof key);
    nt_cuda_write_expression(source, key.expr, "formula");
    nt_text_printf(
        source,
        "#include \"cuda/matmul/matmul_epilogue.cuh\"\ntemplate <int N> struct epilogue {\n");
    write_inputs(source, &key);
    write_evaluate(source, key.expr);
    nt_text_printf(source, "};\n");
    for (int i = 0; i < NT_MAX_MATMUL_DEFINES && key.defines[i].name; i++)
        nt_text_printf(source, "#define %s %" PRId64 "\n", key.defines[i].name,
                       key.defines[i].value);
    nt_text_printf(source, "#include \"cuda/%s\"\n", key.file);
}

/* Along the result's dimension `back` from its last; zero where the operand is broadcast. */
static int64_t stride_of(const nt_array *operand, int back) {
    const int dim = operand->ndim - 1 - back;
    return dim >= 0 && operand->shape[dim] > 1 ? operand->strides[dim] : 0;
}

static uint8_t describe_input(const nt_product_shape *shape, const nt_array *operand,
                              nt_epilogue_input *input) {
    if (operand->on_host) {
        const nt_dtype compute = nt_compute_dtype(operand->dtype);
        if (compute == NT_FLOAT32)
            input->value.single = (float)nt_load_double(operand->data, operand->dtype);
        else if (compute == NT_FLOAT64)
            input->value.real = nt_load_double(operand->data, operand->dtype);
        else input->value.integer = nt_load_integer(operand->data, operand->dtype);
        return NT_ACCESS_VALUE;
    }
    input->data = operand->data;
    input->batch_stride = stride_of(operand, 2);
    input->row_stride = stride_of(operand, 1);
    input->column_stride = stride_of(operand, 0);
    const int64_t run = 16 / (int64_t)nt_dtype_size(shape->result_dtype);
    const bool whole_runs = shape->aligned_out && input->column_stride == 1 &&
                            (uintptr_t)operand->data % 16 == 0 &&
                            (input->batch_stride | input->row_stride) % run == 0;
    return whole_runs ? NT_ACCESS_RUNS : NT_ACCESS_STRIDED;
}

bool nt_epilogue_matrices(const nt_product *product, nt_matmul_operand *inputs, int *count) {
    const nt_product_shape *shape = &product->shape;
    bool plain = shape->aligned_out && nt_dtype_is_half(shape->result_dtype);
    for (int j = 0; j < product->result_count; j++)
        plain = plain && nt_dtype_is_half(product->results[j].dtype);
    *count = 0;
    for (int i = 0; plain && i < product->epilogue->input_count - 1; i++) {
        const nt_array *operand = &product->call->epilogue.in[1 + i];
        nt_epilogue_input input;
        const uint8_t access = describe_input(shape, operand, &input);
        if (access == NT_ACCESS_VALUE) continue;
        plain = access == NT_ACCESS_RUNS && nt_dtype_is_half(operand->dtype) &&
                input.row_stride >= shape->n && (shape->batch == 1 || input.batch_stride > 0);
        inputs[(*count)++] = (nt_matmul_operand){input.data, input.row_stride, input.batch_stride};
    }
    return plain;
}

nt_cuda_function *nt_epilogue_kernel(const nt_product *product, const char *file, const char *entry,
                                     nt_defines defines, nt_matmul_args *args) {
    const nt_call *call = product->call;
    source_key key = {.file = file, .expr = product->epilogue};
    memcpy(key.defines, defines.items, (size_t)defines.count * sizeof *defines.items);
    for (int i = 0; i < key.expr->input_count - 1; i++)
        key.accesses[i] =
            describe_input(&product->shape, &product->call->epilogue.in[1 + i], &args->inputs[i]);
    for (int j = 0; j < product->result_count; j++) args->results[j] = product->results[j].data;
    return nt_cuda_generated(call, entry, write_source, &key, sizeof key);
}
