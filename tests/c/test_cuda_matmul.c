/* Each kernel for matrix products, against sums in double. An argument is the start of their names,
 * or a share such as 2/8, so that several processes can divide the compiling.
 *
 * The operands are small integers, so every order of summing is exact and results must be equal.
 * NaN fills the memory around them, so reading or writing past an edge shows. */
#include <stdlib.h>

#include "base/compiler.h"
#include "cuda/matmul/matmul.h"
#include "dispatch/attrs/matmul.h"
#include "expr/builder.h"
#include "gpu.h"
#include "tensor/half.h"
#include "tensor/minifloat.h"

typedef enum {
    PLAIN = 0,
    A_TURNED = 1,
    B_TURNED = 2,
    BIAS = 4,
    SHIFTED = 8,
    PADDED = 16,
    ONE_B = 32,
    EPILOGUE = 64 /* the result is relu(y) * 2 + skip */
} trait;

typedef struct {
    int64_t batch, m, n, k;
    int traits;
} problem;

typedef struct {
    nt_dtype dtype;
    nt_dtype result;
    bool rough; /* TF32, or fast sums of float8 */
} precision;

static const precision BFLOAT16 = {NT_BFLOAT16, NT_BFLOAT16, false},
                       FLOAT16 = {NT_FLOAT16, NT_FLOAT16, false},
                       TF32 = {NT_FLOAT32, NT_FLOAT32, true},
                       FLOAT32 = {NT_FLOAT32, NT_FLOAT32, false},
                       FLOAT64 = {NT_FLOAT64, NT_FLOAT64, false}, INT8 = {NT_INT8, NT_INT32, false},
                       FLOAT8 = {NT_FLOAT8_E4M3FN, NT_BFLOAT16, false},
                       FAST_FLOAT8 = {NT_FLOAT8_E5M2, NT_FLOAT16, true};

/* What stands for NaN among integers. */
enum { INT8_GUARD = 99, INT32_GUARD = INT32_MIN };

/* Matrices in a block of their own, with its twin on the host. */
typedef struct {
    int64_t shape[3], strides[3], offset, count;
    nt_dtype dtype;
    double *values;
    char *device;
} matrices;

static uint64_t random_state = 1;

static int64_t random_below(int64_t bound) {
    random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (int64_t)(random_state >> 33) % bound;
}

static void store(void *to, nt_dtype dtype, double value) {
    if (dtype == NT_FLOAT64) *(double *)to = value;
    else if (dtype == NT_FLOAT32) *(float *)to = (float)value;
    else if (dtype == NT_FLOAT16) *(uint16_t *)to = nt_round_to_float16((float)value);
    else if (dtype == NT_BFLOAT16) *(uint16_t *)to = nt_round_to_bfloat16((float)value);
    else if (dtype == NT_FLOAT8_E4M3FN) *(uint8_t *)to = nt_round_to_float8_e4m3fn((float)value);
    else if (dtype == NT_FLOAT8_E5M2) *(uint8_t *)to = nt_round_to_float8_e5m2((float)value);
    else if (dtype == NT_INT8) *(int8_t *)to = (int8_t)(isnan(value) ? INT8_GUARD : value);
    else *(int32_t *)to = (int32_t)(isnan(value) ? INT32_GUARD : value);
}

static double rounded(nt_dtype dtype, double value) {
    union {
        double wide;
        float single;
        uint16_t half;
    } element;
    store(&element, dtype, value);
    return nt_load_double(&element, dtype);
}

static double *at(const matrices *x, int64_t batch, int64_t row, int64_t column) {
    return &x->values[x->offset + batch * x->strides[0] + row * x->strides[1] +
                      column * x->strides[2]];
}

static matrices lay_out(nt_dtype dtype, int64_t batch, int64_t rows, int64_t columns, bool turned,
                        int traits) {
    const int64_t length = turned ? rows : columns, lines = turned ? columns : rows;
    const int64_t run = nt_dtype_size(dtype) == 1 ? 16 : 8;
    const int64_t pitch = traits & PADDED ? nt_round_up(length + 1, run) : length;
    matrices x = {{batch, rows, columns},
                  {traits & ONE_B ? 0 : lines * pitch, turned ? 1 : pitch, turned ? pitch : 1},
                  traits & SHIFTED ? run + 1 : run,
                  batch * lines * pitch + 2 * run,
                  dtype,
                  NULL,
                  NULL};
    x.values = nt_scope_alloc((size_t)x.count, sizeof *x.values);
    for (int64_t i = 0; i < x.count; i++) x.values[i] = (double)NAN;
    return x;
}

static void fill(matrices *x, double unit, int64_t levels) {
    for (int64_t batch = 0; batch < x->shape[0]; batch++)
        for (int64_t row = 0; row < x->shape[1]; row++)
            for (int64_t column = 0; column < x->shape[2]; column++)
                *at(x, batch, row, column) =
                    rounded(x->dtype, unit * (double)(random_below(2 * levels + 1) - levels));
}

static nt_array upload(matrices *x) {
    const size_t item_bytes = nt_dtype_size(x->dtype), bytes = (size_t)x->count * item_bytes;
    char *host = nt_scope_alloc(bytes, 1);
    for (int64_t i = 0; i < x->count; i++)
        store(host + (size_t)i * item_bytes, x->dtype, x->values[i]);
    x->device = nt_gpu->allocate(0, bytes);
    nt_gpu->copy(x->device, host, bytes, NT_HOST_TO_DEVICE, nt_default_stream(NT_CUDA(0)));
    return (nt_array){
        x->device + (size_t)x->offset * item_bytes, x->shape, x->strides, 3, x->dtype, false};
}

static void download(matrices *x) {
    const size_t item_bytes = nt_dtype_size(x->dtype), bytes = (size_t)x->count * item_bytes;
    char *host = nt_scope_alloc(bytes, 1);
    nt_gpu->copy(host, x->device, bytes, NT_DEVICE_TO_HOST, nt_default_stream(NT_CUDA(0)));
    nt_synchronize(NT_CUDA(0));
    for (int64_t i = 0; host && i < x->count; i++) {
        const double value = nt_load_double(host + (size_t)i * item_bytes, x->dtype);
        x->values[i] = value == INT32_GUARD ? (double)NAN : value;
    }
}

typedef struct {
    matrices a, b, bias, out, skip, a_scale, b_scale;
    bool scaled;
} operands;

static operands operands_of(problem p, precision kind, double unit, int64_t levels) {
    const nt_dtype dtype = kind.dtype;
    operands x = {lay_out(dtype, p.batch, p.m, p.k, p.traits & A_TURNED, p.traits & ~ONE_B),
                  lay_out(dtype, p.batch, p.k, p.n, p.traits & B_TURNED, p.traits),
                  lay_out(kind.result, 1, 1, p.n, false, p.traits & SHIFTED),
                  lay_out(kind.result, p.batch, p.m, p.n, false, p.traits & SHIFTED),
                  lay_out(kind.result, p.batch, p.m, p.n, false, p.traits),
                  lay_out(NT_FLOAT32, 1, 1, p.m, false, p.traits & SHIFTED),
                  lay_out(NT_FLOAT32, 1, 1, p.n, false, p.traits & SHIFTED),
                  nt_dtype_is_float8(dtype)};
    fill(&x.a_scale, 0.5, 3);
    fill(&x.b_scale, 0.5, 3);
    fill(&x.skip, 1, 8);
    fill(&x.a, unit, levels);
    fill(&x.b, unit, levels);
    fill(&x.bias, p.traits & BIAS ? 1 : 0, 8);
    return x;
}

static const nt_expr *epilogue_in(nt_dtype dtype) {
    nt_names names;
    nt_builder builder;
    nt_builder_init(&builder, "test");
    nt_builder_input(&builder, dtype, NT_RANK_TENSOR);
    nt_builder_input(&builder, dtype, NT_RANK_TENSOR);
    nt_builder_input(&builder, NT_FLOAT64, NT_RANK_NUMBER);
    nt_names_init(&names, "test", "y skip two", 3);
    const int result = nt_parse_formula(&builder, "relu(y) * two + skip", &names);
    return nt_builder_finish(&builder, &result, 1, NULL);
}

static void multiply(operands *x, problem p, precision kind) {
    double two = 2;
    nt_array in[NT_MATMUL_INPUTS] = {upload(&x->a), upload(&x->b)};
    if (p.traits & BIAS) in[NT_MATMUL_BIAS] = upload(&x->bias);
    if (x->scaled) {
        in[NT_MATMUL_A_SCALE] = upload(&x->a_scale);
        in[NT_MATMUL_B_SCALE] = upload(&x->b_scale);
    }
    const nt_array out = upload(&x->out);
    nt_array own = out, inputs[3];
    nt_call call = test_call();
    call.attrs = &(nt_matmul_attrs){kind.rough, kind.rough};
    call.in = in;
    call.in_count = nt_dtype_size(kind.dtype) == 1 ? NT_MATMUL_INPUTS : NT_MATMUL_BIAS + 1;
    call.out = &own;
    call.out_count = 1;
    if (p.traits & EPILOGUE) {
        own.data = NULL;
        inputs[0] = own;
        inputs[1] = upload(&x->skip);
        inputs[2] = (nt_array){.data = &two, .dtype = NT_FLOAT64, .on_host = true};
        call.epilogue = (nt_stage){epilogue_in(kind.result), inputs, &out};
    }
    nt_matmul_job job;
    if (nt_matmul_job_of(&call, &job)) {
        call.workspace = nt_gpu->allocate(0, nt_matmul_workspace(&job) + 1);
        nt_matmul_run_best(&job);
    }
    download(&x->out);
    if (call.workspace) nt_gpu->release(0, call.workspace);
    matrices *all[] = {&x->a, &x->b, &x->bias, &x->out, &x->skip, &x->a_scale, &x->b_scale};
    for (int i = 0; i < NT_COUNT_OF(all); i++) {
        if (all[i]->device) nt_gpu->release(0, all[i]->device);
        all[i]->device = NULL;
    }
}

/* The greatest error, or infinity if anything outside the result was written. */
static double error_of(const operands *x, problem p) {
    double worst = 0;
    for (int64_t index = -x->out.offset; index < x->out.count - x->out.offset; index++) {
        const double got = x->out.values[x->out.offset + index];
        const int64_t batch = index / p.n / p.m, row = index / p.n % p.m, column = index % p.n;
        if (index < 0 || batch >= p.batch) {
            if (!isnan(got)) return (double)INFINITY;
            continue;
        }
        double want = 0;
        for (int64_t k = 0; k < p.k; k++)
            want += *at(&x->a, batch, row, k) * *at(&x->b, batch, k, column);
        if (x->scaled) want *= *at(&x->a_scale, 0, 0, row) * *at(&x->b_scale, 0, 0, column);
        want += *at(&x->bias, 0, 0, column);
        if (p.traits & EPILOGUE)
            want = fmax(rounded(x->out.dtype, want), 0) * 2 + *at(&x->skip, batch, row, column);
        if (isnan(got)) return (double)INFINITY;
        worst = fmax(worst, fabs(got - rounded(x->out.dtype, want)));
    }
    return worst;
}

/* False if the forced kernel left the product to another. */
static bool check_product(const char *kernel, problem p, precision kind) {
    if (nt_failed()) return false; /* a scope gives no memory after an error */
    const nt_scope scope = nt_scope_begin();
    if (kind.result == NT_INT32) p.traits &= ~(BIAS | EPILOGUE);
    operands x = operands_of(p, kind, 1, 3);
    multiply(&x, p, kind);
    const double error = nt_failed() ? (double)NAN : error_of(&x, p);
    if (!CHECK(error == 0))
        printf("  %s is off by %g: %s%s, %d of %d x %d x %d, traits %d\n", nt_last_matmul_kernel(),
               error, nt_dtype_name(kind.dtype), kind.rough ? ", roughly" : "", (int)p.batch,
               (int)p.m, (int)p.n, (int)p.k, p.traits);
    nt_scope_end(scope);
    return strcmp(nt_last_matmul_kernel(), kernel) == 0;
}

/* Between them: each transposition, each kind of edge, packing, batches, and a k that is split. */
static const problem PROBLEMS[] = {
    {1, 136, 264, 200, B_TURNED | BIAS},
    {2, 33, 65, 71, A_TURNED | SHIFTED | BIAS},
    {1, 8, 72, 6000, A_TURNED | B_TURNED | BIAS},
    {3, 72, 3, 43, PADDED | ONE_B},
    {1, 200, 136, 72, PLAIN},
    {2, 200, 264, 136, A_TURNED},
    {1, 1, 1, 1, BIAS},
    {1, 1, 1, 9001, SHIFTED},
    {2, 5, 65, 3001, B_TURNED | BIAS},
    {1, 264, 1, 520, BIAS},
    {1, 1, 520, 264, PLAIN},
    {1, 67, 70, 1, PLAIN},
    {1, 131, 259, 130, A_TURNED | B_TURNED | PADDED},
    {2, 136, 264, 200, B_TURNED | BIAS | EPILOGUE},
    {2, 33, 65, 71, EPILOGUE | ONE_B},
    {1, 8, 72, 6000, A_TURNED | B_TURNED | BIAS | EPILOGUE},
};

/* More tiles than SMs, and splits of uneven length. */
static const problem LARGE_PROBLEMS[] = {{40, 264, 392, 72, B_TURNED | BIAS},
                                         {70, 130, 257, 24, B_TURNED | BIAS},
                                         {54, 130, 16, 4096, A_TURNED},
                                         {140, 130, 264, 72, B_TURNED | EPILOGUE}};

static const char *wanted = "";

static bool is_wanted(int kernel) {
    if (strchr(wanted, '/')) return is_in_share(wanted, kernel);
    return strncmp(nt_matmul_kernel_name(kernel), wanted, strlen(wanted)) == 0;
}

/* Float32 keeps its digits unless TF32 is allowed. Cutting operands to TF32, and not rounding them,
 * would double the second error. */
static void check_rounding(void) {
    if (nt_failed()) return;
    const problem p = PROBLEMS[0];
    operands x = operands_of(p, FLOAT32, 0x1p-20, 1 << 20);
    multiply(&x, p, FLOAT32);
    CHECK(error_of(&x, p) < 3e-5);
    multiply(&x, p, TF32);
    CHECK(error_of(&x, p) < 8e-3);
}

/* Operands of one byte are always turned k-major, so few forms of a kernel serve them. */
static int check_narrow_products(const char *kernel) {
    if (!check_product(kernel, PROBLEMS[0], FAST_FLOAT8)) return 0;
    return 1 + check_product(kernel, PROBLEMS[0], INT8) + check_product(kernel, PROBLEMS[2], INT8) +
           check_product(kernel, PROBLEMS[1], FLOAT8) + check_product(kernel, PROBLEMS[13], FLOAT8);
}

/* A forced kernel that declines a product leaves it to another, which would hide it from tests. */
static bool may_decline_all(const char *kernel) {
    const int major = nt_device_describe(NT_CUDA(0)).major;
    if (strstr(kernel, "hopper_")) return major != 9;
    if (strcmp(kernel, "mma_128x256") == 0) { /* its three stages need 144 KiB */
        const nt_call call = test_call();
        return nt_cuda_device_of(&call)->shared_bytes < 144 << 10;
    }
    if (strstr(kernel, "mma_")) return major < 8;
    return strcmp(kernel, "cublaslt") == 0 || strcmp(kernel, "cutlass") == 0;
}

static void test_thoroughly(const char *kernel) {
    const precision kinds[] = {BFLOAT16, TF32, FLOAT16, FLOAT32, FLOAT64};
    int done = check_narrow_products(kernel), taken = 0;
    for (int i = 0; i < NT_COUNT_OF(kinds); i++) {
        if (!check_product(kernel, PROBLEMS[0], kinds[i])) continue;
        for (int j = 1; j < (taken < 2 ? NT_COUNT_OF(PROBLEMS) : 3); j++)
            done += check_product(kernel, PROBLEMS[j], kinds[i]);
        for (int j = 0; taken == 0 && !on_standin() && j < NT_COUNT_OF(LARGE_PROBLEMS); j++)
            done += check_product(kernel, LARGE_PROBLEMS[j], kinds[i]);
        taken++;
    }
    CHECK(taken > 0 || may_decline_all(kernel));
    check_rounding();
    printf("%s did %d products\n", kernel, done + taken);
}

static void test_every_kernel(void) {
    for (int i = 0; nt_matmul_kernel_name(i); i++) {
        if (!is_wanted(i)) continue;
        nt_force_matmul_kernel(nt_matmul_kernel_name(i));
        test_thoroughly(nt_matmul_kernel_name(i));
    }
}

static void test_a_sample_of_kernels(void) {
    const struct {
        const char *kernel;
        int problem;
        precision kind;
    } sample[] = {
        {"mma_128x256", 0, BFLOAT16},   {"mma_128x128", 1, TF32},     {"mma_64x64", 2, BFLOAT16},
        {"turing_128x128", 4, FLOAT16}, {"simt_128x128", 0, FLOAT32}, {"simt_64x64", 1, FLOAT64},
        {"skinny_4", 3, BFLOAT16},      {"skinny_1", 10, FLOAT32},    {"mma_64x64", 13, FLOAT16},
        {"simt_64x64", 14, FLOAT32},    {"mma_64x64", 15, BFLOAT16},  {"mma_64x64", 1, FLOAT8},
        {"turing_64x64", 2, INT8}};
    for (int i = 0; i < NT_COUNT_OF(sample); i++) {
        nt_force_matmul_kernel(sample[i].kernel);
        const bool ran =
            check_product(sample[i].kernel, PROBLEMS[sample[i].problem], sample[i].kind);
        CHECK(ran || nt_device_describe(NT_CUDA(0)).major != 8);
    }
    nt_force_matmul_kernel(NULL);
    check_rounding();
}

static void test_an_unknown_name_lists_the_kernels(void) {
    nt_force_matmul_kernel("mma_");
    CHECK_ERROR(NT_ERROR_VALUE, "mma_128x128, mma_64x64");
}

int main(int argc, char **argv) {
    skip_without_gpu();
    setvbuf(stdout, NULL, _IONBF, 0);
    wanted = argc > 1 ? argv[1] : "";
    nt_flag_set(NT_FLAG_DETERMINISTIC, true);
    RUN(test_an_unknown_name_lists_the_kernels);
    /* The stand-in takes about a second to compile each variant of a kernel. */
    if (on_standin() && argc == 1) RUN(test_a_sample_of_kernels);
    else RUN(test_every_kernel);

    return finish();
}
