/* cuDNN 9 as a candidate for convolutions, through the calls that take one descriptor an operand.
 */
#include <stdlib.h>

#include "base/map.h"
#include "base/system.h"
#include "cuda/conv/conv.h"
#include "cuda/matmul/matmul.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/libraries.h"
#include "novatorch/conv.h"

/* The values of cudnn_graph.h and cudnn_cnn.h that we use. */
enum { DATA_FLOAT32 = 0, DATA_FLOAT64 = 1, DATA_FLOAT16 = 2, DATA_BFLOAT16 = 9 };
enum { TENSOR_OP_MATH = 1, FMA_MATH = 3 };
enum { CHANNELS_LAST = 1, CROSS_CORRELATION = 1, DETERMINISTIC = 1 };

#define MAJOR_VERSION 9
#define WORKSPACE_BYTES ((size_t)128 << 20)
#define MAX_SUGGESTIONS 10
#define MAX_PREPARED 4096 /* then the table starts afresh */

/* cudnnConvolutionFwdAlgoPerf_t and its two twins. */
typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): the layout is cuDNN's */
    int algorithm, status;
    float time;
    size_t workspace_bytes;
    int determinism, math, reserved[3];
} suggestion;

/* Each returns 0 for success. The three passes have calls of one form, on two inputs and an output.
 */
#define SUGGEST                                                                     \
    (void *handle, void *a, void *b, void *conv, void *out, int wanted, int *count, \
     suggestion *found)
#define MEASURE \
    (void *handle, void *a, void *b, void *conv, void *out, int algorithm, size_t *bytes)
#define EXECUTE                                                                                 \
    (void *handle, const void *alpha, void *a, const void *a_data, void *b, const void *b_data, \
     void *conv, int algorithm, void *workspace, size_t workspace_bytes, const void *beta,      \
     void *out, void *out_data)
#define CALLS(X)                                                                                 \
    X(Create, (void **handle))                                                                   \
    X(SetStream, (void *handle, void *stream))                                                   \
    X(CreateTensorDescriptor, (void **tensor))                                                   \
    X(SetTensorNdDescriptorEx, (void *tensor, int format, int type, int ndim, const int *shape)) \
    X(DestroyTensorDescriptor, (void *tensor))                                                   \
    X(CreateFilterDescriptor, (void **filter))                                                   \
    X(SetFilterNdDescriptor, (void *filter, int type, int format, int ndim, const int *shape))   \
    X(DestroyFilterDescriptor, (void *filter))                                                   \
    X(CreateConvolutionDescriptor, (void **conv))                                                \
    X(SetConvolutionNdDescriptor, (void *conv, int axes, const int *padding, const int *stride,  \
                                   const int *dilation, int mode, int type))                     \
    X(SetConvolutionMathType, (void *conv, int math))                                            \
    X(DestroyConvolutionDescriptor, (void *conv))                                                \
    X(AddTensor, (void *handle, const void *alpha, void *bias, const void *bias_data,            \
                  const void *beta, void *out, void *out_data))                                  \
    X(GetConvolutionForwardAlgorithm_v7, SUGGEST)                                                \
    X(GetConvolutionBackwardDataAlgorithm_v7, SUGGEST)                                           \
    X(GetConvolutionBackwardFilterAlgorithm_v7, SUGGEST)                                         \
    X(GetConvolutionForwardWorkspaceSize, MEASURE)                                               \
    X(GetConvolutionBackwardDataWorkspaceSize, MEASURE)                                          \
    X(GetConvolutionBackwardFilterWorkspaceSize, MEASURE)                                        \
    X(ConvolutionForward, EXECUTE)                                                               \
    X(ConvolutionBackwardData, EXECUTE)                                                          \
    X(ConvolutionBackwardFilter, EXECUTE)

#define MEMBER(name, parameters) int(*name) parameters;
static struct { CALLS(MEMBER) } dnn;

typedef struct {
    void *x, *w, *y, *bias, *conv;
    int algorithm;
    bool usable;
} prepared;

/* A pass's calls, with its descriptors and arrays in their order. */
typedef struct {
    int(*suggest) SUGGEST;
    int(*measure) MEASURE;
    int(*execute) EXECUTE;
    void *a, *b, *out, *a_data, *b_data, *out_data;
} pass_calls;

static atomic_bool tried;
static atomic_int version; /* 0 unless it is loaded */
static nt_mutex lock; /* held through a call too, since threads share a handle and set its stream */
static void *handles[NT_MAX_GPUS];
static nt_map known[NT_MAX_GPUS];

/* 0 if the library, or that call of it, is missing. */
static int ask_version(void *library, const char *call) {
    size_t (*ask)(void) = library ? (size_t(*)(void))nt_library_symbol(library, call) : NULL;
    return ask ? (int)ask() : 0;
}

static void open_library(void) {
    char path[NT_PATH_BYTES];
    void *library = nt_cuda_open_library_version("cudnn", "cudnn", MAJOR_VERSION, path);
    const int cuda_version = ask_version(library, "cudnnGetCudartVersion");
    bool complete = cuda_version > 0 && cuda_version / 1000 <= nt_driver_version() / 1000;
#define FIND(name, parameters) \
    complete =                 \
        complete && (dnn.name = (int(*) parameters)nt_library_symbol(library, "cudnn" #name));
    CALLS(FIND)
    version = complete ? ask_version(library, "cudnnGetVersion") : 0;
    tried = true;
}

/* cuDNN opens cuBLASLt by name, and ends the process if it cannot. */
static bool load(void) {
    static nt_once once;
    if (tried) return version != 0;
    if (!nt_cublaslt_candidates->load()) return false;
    nt_blocking_begin();
    nt_run_once(&once, open_library);
    nt_blocking_end();
    return version != 0;
}

int nt_cudnn_version(void) {
    return nt_cuda_vendor_allowed() && nt_cuda_device_count() > 0 && load() ? version : 0;
}

static bool accepts(const nt_conv_job *job, size_t *workspace_bytes) {
    const nt_conv *conv = &job->conv;
    const nt_conv_shape *shape = &conv->shape;
    for (int a = 0; a < NT_CONV_AXES; a++) { /* it pads both ends alike */
        const nt_conv_axis *axis = &shape->axes[a];
        const int64_t room =
            axis->x + 2 * (int64_t)axis->padding - (int64_t)(axis->taps - 1) * axis->dilation;
        if (room < 1 || axis->y != (room - 1) / axis->stride + 1) return false;
    }
    const bool counts_fit = (int64_t)conv->x_pixels * shape->channels <= INT32_MAX &&
                            (int64_t)conv->y_pixels * shape->filters <= INT32_MAX;
    /* With groups these calls are slow, and some channels-last results come out wrong. */
    if (shape->groups > 1 || conv->out_dtype != shape->dtype || !job->aligned || !counts_fit ||
        !nt_cuda_vendor_allowed())
        return false;
    *workspace_bytes = WORKSPACE_BYTES;
    return true;
}

/* The calls of the pass `kind`, which makes `out` from `a` and `b`. */
#define PASS(kind, a, b, out)                                                            \
    (pass_calls) {                                                                       \
        dnn.GetConvolution##kind##Algorithm_v7, dnn.GetConvolution##kind##WorkspaceSize, \
            dnn.Convolution##kind, p->a, p->b, p->out, conv->a, conv->b, conv->out       \
    }

static pass_calls calls_of(const nt_conv *conv, const prepared *p) {
    if (conv->shape.pass == NT_CONV_FORWARD) return PASS(Forward, x, w, y);
    if (conv->shape.pass == NT_CONV_TRANSPOSED) return PASS(BackwardData, w, y, x);
    return PASS(BackwardFilter, x, y, w);
}

static int type_of(nt_dtype dtype) {
    if (dtype == NT_FLOAT16) return DATA_FLOAT16;
    if (dtype == NT_BFLOAT16) return DATA_BFLOAT16;
    return dtype == NT_FLOAT32 ? DATA_FLOAT32 : DATA_FLOAT64;
}

static bool describe_tensor(void **tensor, nt_dtype dtype, int ndim, const int *shape) {
    return !dnn.CreateTensorDescriptor(tensor) &&
           !dnn.SetTensorNdDescriptorEx(*tensor, CHANNELS_LAST, type_of(dtype), ndim, shape);
}

static bool describe(const nt_conv_shape *shape, prepared *p) {
    const int axes = nt_conv_is_flat(shape) ? 2 : 3, ndim = 2 + axes;
    const int channels = shape->channels, filters = shape->filters;
    int x[5] = {shape->batch, channels}, w[5] = {filters, channels}, y[5] = {shape->batch, filters};
    const int bias[5] = {1, shape->pass == NT_CONV_TRANSPOSED ? channels : filters, 1, 1, 1};
    int padding[NT_CONV_AXES], stride[NT_CONV_AXES], dilation[NT_CONV_AXES];
    for (int d = 0; d < axes; d++) {
        const nt_conv_axis *axis = &shape->axes[NT_CONV_AXES - axes + d];
        x[2 + d] = axis->x;
        w[2 + d] = axis->taps;
        y[2 + d] = axis->y;
        padding[d] = axis->padding;
        stride[d] = axis->stride;
        dilation[d] = axis->dilation;
    }
    const nt_dtype dtype = shape->dtype;
    return describe_tensor(&p->x, dtype, ndim, x) && describe_tensor(&p->y, dtype, ndim, y) &&
           describe_tensor(&p->bias, dtype, ndim, bias) && !dnn.CreateFilterDescriptor(&p->w) &&
           !dnn.SetFilterNdDescriptor(p->w, type_of(dtype), CHANNELS_LAST, ndim, w) &&
           !dnn.CreateConvolutionDescriptor(&p->conv) &&
           !dnn.SetConvolutionNdDescriptor(p->conv, axes, padding, stride, dilation,
                                           CROSS_CORRELATION, type_of(nt_compute_dtype(dtype))) &&
           !dnn.SetConvolutionMathType(
               p->conv, nt_dtype_size(dtype) == 2 || shape->tf32 ? TENSOR_OP_MATH : FMA_MATH);
}

/* The best by the library's estimate of those that repeat bit for bit and fit the workspace. */
static bool choose_algorithm(void *handle, const nt_conv *conv, prepared *p) {
    const pass_calls calls = calls_of(conv, p);
    suggestion found[MAX_SUGGESTIONS];
    int count = 0;
    if (calls.suggest(handle, calls.a, calls.b, p->conv, calls.out, MAX_SUGGESTIONS, &count, found))
        return false;
    for (int i = 0; i < count; i++) {
        size_t bytes = 0;
        p->algorithm = found[i].algorithm;
        if (found[i].status == 0 && found[i].determinism == DETERMINISTIC &&
            !calls.measure(handle, calls.a, calls.b, p->conv, calls.out, p->algorithm, &bytes) &&
            bytes <= WORKSPACE_BYTES)
            return true;
    }
    return false;
}

static void release_prepared(void *object) {
    prepared *p = object;
    if (p->x) dnn.DestroyTensorDescriptor(p->x);
    if (p->y) dnn.DestroyTensorDescriptor(p->y);
    if (p->bias) dnn.DestroyTensorDescriptor(p->bias);
    if (p->w) dnn.DestroyFilterDescriptor(p->w);
    if (p->conv) dnn.DestroyConvolutionDescriptor(p->conv);
    free(p);
}

/* Valid while the lock is held. NULL if the library cannot start, or after an error. */
static prepared *prepare(const nt_conv_job *job) {
    const nt_conv_shape *shape = &job->conv.shape;
    const int index = job->device->index;
    prepared *p = nt_map_get(&known[index], shape, sizeof *shape);
    if (p || (!handles[index] && dnn.Create(&handles[index]))) return p;
    if (known[index].count >= MAX_PREPARED) nt_map_clear(&known[index], release_prepared);
    p = nt_allocate(1, sizeof *p);
    if (!p) return NULL;
    p->usable = describe(shape, p) && choose_algorithm(handles[index], &job->conv, p);
    if (nt_map_put(&known[index], shape, sizeof *shape, p)) return p;
    release_prepared(p);
    return NULL;
}

static bool execute(const nt_conv_job *job, const prepared *p) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    const bool wide = job->conv.shape.dtype == NT_FLOAT64;
    const void *zero = wide ? (const void *)&doubles[0] : &floats[0],
               *one = wide ? (const void *)&doubles[1] : &floats[1];
    void *handle = handles[job->device->index];
    const pass_calls calls = calls_of(&job->conv, p);
    return !dnn.SetStream(handle, job->call->stream->handle) &&
           !calls.execute(handle, one, calls.a, calls.a_data, calls.b, calls.b_data, p->conv,
                          p->algorithm, job->call->workspace, WORKSPACE_BYTES, zero, calls.out,
                          calls.out_data) &&
           !(job->conv.bias &&
             dnn.AddTensor(handle, one, p->bias, job->conv.bias, one, calls.out, calls.out_data));
}

static bool run(const nt_conv_job *job) {
    if (nt_failed() || !load() || !nt_cuda_flush(job->call)) return false;
    nt_lock(&lock);
    prepared *p = prepare(job);
    const bool done = p && p->usable && execute(job, p);
    if (p) p->usable = done;
    nt_unlock(&lock);
    return done;
}

const nt_conv_candidate nt_conv_cudnn = {"cudnn", accepts, run, load};
