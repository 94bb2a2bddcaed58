/* cuBLASLt as a candidate for matmuls. It is column-major, so it is asked for the transposed
 * result: its A is our b. */
#include <stdlib.h>

#include "base/compiler.h"
#include "base/map.h"
#include "base/system.h"
#include "cuda/matmul/matmul.h"
#include "cuda/runtime/libraries.h"

/* The values of cublasLt.h and library_types.h that we use. */
enum { TYPE_FLOAT32 = 0, TYPE_FLOAT64 = 1, TYPE_FLOAT16 = 2, TYPE_BFLOAT16 = 14 };
enum { COMPUTE_FLOAT32 = 68, COMPUTE_FLOAT64 = 70, COMPUTE_TF32 = 77 };
enum { DESC_TRANSPOSE_A = 3, DESC_TRANSPOSE_B = 4, DESC_EPILOGUE = 7, DESC_BIAS = 8 };
enum { LAYOUT_BATCH = 5, LAYOUT_BATCH_STRIDE = 6 };
enum { PREFER_WORKSPACE = 1, PREFER_REDUCTIONS = 3, PREFER_FIRST_ALIGNMENT = 5 };
enum { EPILOGUE_BIAS = 4, REDUCE_IN_COMPUTE_TYPE = 2 };

#define LARGE_WORKSPACE_BYTES ((size_t)32 << 20) /* what NVIDIA advises for Hopper */
#define SMALL_WORKSPACE_BYTES ((size_t)1 << 19)
#define LARGE_MULTIPLY_ADDS 1e8
#define MAX_PREPARED 4096 /* then the table starts afresh */

/* cublasLtMatmulHeuristicResult_t */
typedef struct {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int state;
    float waves;
    int reserved[4];
} suggestion;

/* Each returns 0 for success. */
#define CALLS(X)                                                                                   \
    X(Create, (void **handle))                                                                     \
    X(MatmulDescCreate, (void **operation, int compute, int scale_type))                           \
    X(MatmulDescSetAttribute, (void *operation, int attribute, const void *value, size_t bytes))   \
    X(MatmulDescDestroy, (void *operation))                                                        \
    X(MatrixLayoutCreate,                                                                          \
      (void **layout, int type, uint64_t rows, uint64_t columns, int64_t pitch))                   \
    X(MatrixLayoutSetAttribute, (void *layout, int attribute, const void *value, size_t bytes))    \
    X(MatrixLayoutDestroy, (void *layout))                                                         \
    X(MatmulPreferenceCreate, (void **preference))                                                 \
    X(MatmulPreferenceSetAttribute,                                                                \
      (void *preference, int attribute, const void *value, size_t bytes))                          \
    X(MatmulPreferenceDestroy, (void *preference))                                                 \
    X(MatmulAlgoGetHeuristic, (void *handle, void *operation, void *a, void *b, void *c, void *d,  \
                               void *preference, int wanted, suggestion *found, int *found_count)) \
    X(Matmul, (void *handle, void *operation, const void *alpha, const void *a, void *a_layout,    \
               const void *b, void *b_layout, const void *beta, const void *c, void *c_layout,     \
               void *d, void *d_layout, const void *algorithm, void *workspace,                    \
               size_t workspace_bytes, void *stream))

#define MEMBER(name, parameters) int(*name) parameters;
static struct { CALLS(MEMBER) } lt;

/* All that the descriptors and the algorithm depend on. It has no padding. */
typedef struct {
    nt_matmul_shape shape;
    int64_t a_pitch, a_batch_stride, b_pitch, b_batch_stride;
    uint32_t alignments[4]; /* in bytes, of the library's A, B, C and D */
} prepared_key;

typedef struct {
    void *operation, *a, *b, *out;
    suggestion best;
    bool usable;
} prepared;

static atomic_bool tried, loaded;
/* Held through a call too, since the bias is set in a descriptor that threads share. */
static nt_mutex lock;
static void *handles[NT_MAX_GPUS];
static nt_map known[NT_MAX_GPUS];

static void open_library(void) {
    char path[NT_PATH_BYTES];
    void *library = nt_cuda_open_library("cublasLt", "cublas", path);
    bool complete = library != NULL;
#define FIND(name, parameters) \
    complete =                 \
        complete && (lt.name = (int(*) parameters)nt_library_symbol(library, "cublasLt" #name));
    CALLS(FIND)
    loaded = complete;
    tried = true;
}

static bool load(void) {
    static nt_once once;
    if (tried) return loaded;
    nt_blocking_begin();
    nt_run_once(&once, open_library);
    nt_blocking_end();
    return loaded;
}

static size_t library_workspace(const nt_matmul_shape *shape) {
    const double multiply_adds = (double)(shape->batch * shape->m * shape->n) * (double)shape->k;
    return multiply_adds < LARGE_MULTIPLY_ADDS ? SMALL_WORKSPACE_BYTES : LARGE_WORKSPACE_BYTES;
}

/* Where our kernels may be much slower than the library's, a fusion must not force them. So an
 * epilogue runs apart, on a result in the workspace. Hopper's kernels need not pay that memory. */
static bool configure(const nt_matmul_job *job, nt_matmul_config *config) {
    const nt_matmul_shape *shape = &job->shape;
    const int64_t stored = shape->has_epilogue ? shape->batch * shape->m * shape->n : 0;
    config->workspace_bytes =
        library_workspace(shape) + (size_t)stored * nt_dtype_size(shape->result_dtype);
    return nt_cuda_vendor_allowed() && !(shape->has_epilogue && job->device->has_wgmma) &&
           shape->result_dtype == shape->dtype &&
           (shape->batch | shape->m | shape->n | shape->k) <= INT32_MAX;
}

/* The library takes 256 bytes for granted unless it is told the truth. */
static uint32_t alignment_of(uintptr_t address) {
    const uintptr_t bits = address | 256;
    return (uint32_t)(bits & (~bits + 1));
}

static prepared_key key_of(const nt_matmul_job *job) {
    const nt_matmul_operand *a = &job->a, *b = &job->b;
    const uint32_t out = alignment_of((uintptr_t)job->out | (uintptr_t)job->bias);
    return (prepared_key){
        job->shape,
        a->pitch,
        a->batch_stride,
        b->pitch,
        b->batch_stride,
        {alignment_of((uintptr_t)b->data), alignment_of((uintptr_t)a->data), out, out}};
}

static int type_of(nt_dtype dtype) {
    if (dtype == NT_FLOAT16) return TYPE_FLOAT16;
    if (dtype == NT_BFLOAT16) return TYPE_BFLOAT16;
    return dtype == NT_FLOAT32 ? TYPE_FLOAT32 : TYPE_FLOAT64;
}

static bool describe_matrix(void **layout, const nt_matmul_shape *shape, int64_t length,
                            int64_t lines, nt_matmul_operand matrix) {
    const int32_t batch = (int32_t)shape->batch;
    return !lt.MatrixLayoutCreate(layout, type_of(shape->dtype), (uint64_t)length, (uint64_t)lines,
                                  matrix.pitch) &&
           !lt.MatrixLayoutSetAttribute(*layout, LAYOUT_BATCH, &batch, sizeof batch) &&
           !lt.MatrixLayoutSetAttribute(*layout, LAYOUT_BATCH_STRIDE, &matrix.batch_stride,
                                        sizeof matrix.batch_stride);
}

static bool describe_matrices(prepared *entry, const nt_matmul_job *job) {
    const nt_matmul_shape *shape = &job->shape;
    const int64_t m = shape->m, n = shape->n, k = shape->k;
    return describe_matrix(&entry->a, shape, shape->a.k_major ? k : m, shape->a.k_major ? m : k,
                           job->a) &&
           describe_matrix(&entry->b, shape, shape->b.k_major ? k : n, shape->b.k_major ? n : k,
                           job->b) &&
           describe_matrix(&entry->out, shape, n, m, (nt_matmul_operand){NULL, n, m * n});
}

static bool set_choice(void *operation, int attribute, int32_t value) {
    return !lt.MatmulDescSetAttribute(operation, attribute, &value, sizeof value);
}

static bool set_bias(void *operation, const void *bias) {
    return !bias ||
           !lt.MatmulDescSetAttribute(operation, DESC_BIAS, (const void *)&bias, sizeof bias);
}

static bool describe_operation(prepared *entry, const nt_matmul_job *job) {
    const nt_matmul_shape *shape = &job->shape;
    const int single = shape->tf32 ? COMPUTE_TF32 : COMPUTE_FLOAT32;
    return !lt.MatmulDescCreate(&entry->operation,
                                shape->dtype == NT_FLOAT64 ? COMPUTE_FLOAT64 : single,
                                type_of(nt_compute_dtype(shape->dtype))) &&
           set_choice(entry->operation, DESC_TRANSPOSE_A, shape->b.k_major) &&
           set_choice(entry->operation, DESC_TRANSPOSE_B, !shape->a.k_major) &&
           (!shape->has_bias || set_choice(entry->operation, DESC_EPILOGUE, EPILOGUE_BIAS)) &&
           set_bias(entry->operation, job->bias);
}

static bool find_algorithm(prepared *entry, void *handle, const prepared_key *key,
                           uint64_t workspace_bytes) {
    void *preference = NULL;
    if (lt.MatmulPreferenceCreate(&preference)) return false;
    const uint32_t reductions = REDUCE_IN_COMPUTE_TYPE;
    int status = lt.MatmulPreferenceSetAttribute(preference, PREFER_WORKSPACE, &workspace_bytes,
                                                 sizeof workspace_bytes);
    status |= lt.MatmulPreferenceSetAttribute(preference, PREFER_REDUCTIONS, &reductions,
                                              sizeof reductions);
    for (int i = 0; i < NT_COUNT_OF(key->alignments); i++)
        status |= lt.MatmulPreferenceSetAttribute(preference, PREFER_FIRST_ALIGNMENT + i,
                                                  &key->alignments[i], sizeof key->alignments[i]);
    int found = 0;
    status |= lt.MatmulAlgoGetHeuristic(handle, entry->operation, entry->b, entry->a, entry->out,
                                        entry->out, preference, 1, &entry->best, &found);
    lt.MatmulPreferenceDestroy(preference);
    return status == 0 && found > 0;
}

static void forget(void *value) {
    prepared *entry = value;
    if (entry->operation) lt.MatmulDescDestroy(entry->operation);
    if (entry->a) lt.MatrixLayoutDestroy(entry->a);
    if (entry->b) lt.MatrixLayoutDestroy(entry->b);
    if (entry->out) lt.MatrixLayoutDestroy(entry->out);
    free(entry);
}

static prepared *prepare(const nt_matmul_job *job, size_t workspace_bytes) {
    const int index = job->device->index;
    const prepared_key key = key_of(job);
    prepared *entry = nt_map_get(&known[index], &key, sizeof key);
    if (entry) return entry;
    if (known[index].count >= MAX_PREPARED) nt_map_clear(&known[index], forget);
    entry = nt_allocate(1, sizeof *entry);
    if (!entry) return NULL;
    entry->usable = (handles[index] || !lt.Create(&handles[index])) &&
                    describe_operation(entry, job) && describe_matrices(entry, job) &&
                    find_algorithm(entry, handles[index], &key, workspace_bytes);
    if (nt_map_put(&known[index], &key, sizeof key, entry)) return entry;
    forget(entry);
    return NULL;
}

static bool multiply(const nt_matmul_job *job, const prepared *entry, size_t workspace_bytes) {
    static const float singles[] = {1, 0};
    static const double doubles[] = {1, 0};
    const bool wide = job->shape.dtype == NT_FLOAT64;
    const void *one = wide ? (const void *)doubles : singles,
               *zero = wide ? (const void *)&doubles[1] : &singles[1];
    return set_bias(entry->operation, job->bias) &&
           !lt.Matmul(handles[job->device->index], entry->operation, one, job->b.data, entry->b,
                      job->a.data, entry->a, zero, job->out, entry->out, job->out, entry->out,
                      entry->best.algorithm, job->call->workspace, workspace_bytes,
                      job->call->stream->handle);
}

/* Whatever the library refuses, one of our kernels does, and reports if the GPU is at fault. */
static bool run(const nt_matmul_job *job, const nt_matmul_config *config) {
    (void)config;
    if (nt_failed() || !load() || !nt_cuda_flush(job->call)) return false;
    const size_t workspace_bytes = library_workspace(&job->shape);
    nt_matmul_job plain = *job;
    if (job->shape.has_epilogue) plain.out = (char *)job->call->workspace + workspace_bytes;
    nt_lock(&lock);
    prepared *entry = prepare(&plain, workspace_bytes);
    const bool done = entry && entry->usable && multiply(&plain, entry, workspace_bytes);
    if (entry) entry->usable = done;
    nt_unlock(&lock);
    if (done && job->shape.has_epilogue) {
        nt_array result = *job->call->out;
        result.data = plain.out;
        nt_run_epilogue_apart(job->call, &result);
    }
    return done;
}

const nt_matmul_candidate nt_cublaslt_candidates[] = {{"cublaslt", configure, run, load, NULL},
                                                      {0}};
