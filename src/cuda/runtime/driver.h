/* NVIDIA's driver, opened at first use. The prototypes are ours, so building needs no toolkit. */
#ifndef NT_CUDA_RUNTIME_DRIVER_H
#define NT_CUDA_RUNTIME_DRIVER_H

#include "base/system.h"
#include "novatorch/core.h"

/* A CUDA version is 1000 * major + 10 * minor. */
#define NT_OLDEST_CUDA 11080

/* CUresult */
enum {
    NT_CU_SUCCESS = 0,
    NT_CU_INVALID_VALUE = 1,
    NT_CU_OUT_OF_MEMORY = 2,
    NT_CU_STUB_LIBRARY = 34,
    NT_CU_NO_DEVICE = 100,
    NT_CU_INVALID_IMAGE = 200,
    NT_CU_INVALID_CONTEXT = 201,
    NT_CU_NO_BINARY_FOR_GPU = 209,
    NT_CU_INVALID_PTX = 218,
    NT_CU_JIT_COMPILER_NOT_FOUND = 221,
    NT_CU_UNSUPPORTED_PTX_VERSION = 222,
    NT_CU_JIT_DISABLED = 223,
    NT_CU_CONTAINED = 226,
    NT_CU_INVALID_SOURCE = 300,
    NT_CU_INVALID_HANDLE = 400,
    NT_CU_NOT_FOUND = 500,
    NT_CU_NOT_READY = 600,
    NT_CU_ILLEGAL_ADDRESS = 700,
    NT_CU_LAUNCH_TIMEOUT = 702,
    NT_CU_PEER_ACCESS_ALREADY_ENABLED = 704,
    NT_CU_ASSERT = 710,
    NT_CU_TOO_MANY_PEERS = 711,
    NT_CU_HARDWARE_STACK_ERROR = 714,
    NT_CU_MISALIGNED_ADDRESS = 716,
    NT_CU_LAUNCH_FAILED = 719,
    NT_CU_TENSOR_MEMORY_LEAK = 721,
    NT_CU_MPS_CLIENT_TERMINATED = 810,
    NT_CU_EXTERNAL_DEVICE = 911
};

/* CUdevice_attribute */
enum {
    NT_CU_CLOCK_KHZ = 13,
    NT_CU_PROCESSORS = 16,
    NT_CU_MEMORY_CLOCK_KHZ = 36,
    NT_CU_MEMORY_BUS_BITS = 37,
    NT_CU_L2_BYTES = 38,
    NT_CU_MAJOR = 75,
    NT_CU_MINOR = 76,
    NT_CU_BLOCK_SHARED_BYTES = 97
};

/* CUpointer_attribute */
enum { NT_CU_POINTER_DEVICE = 9 };

/* CUfunction_attribute */
enum { NT_CU_STATIC_SHARED_BYTES = 1, NT_CU_DYNAMIC_SHARED_BYTES = 8 };

enum {
    NT_CU_HOST_PORTABLE_AND_MAPPED = 3,
    NT_CU_STREAM_NON_BLOCKING = 1,
    NT_CU_EVENT_UNTIMED = 2,
    NT_CU_CLUSTER_DIMENSION = 4,
    NT_CU_PROGRAMMATIC_SERIALIZATION = 6
};

/* CUlaunchAttribute */
typedef struct {
    int id;
    _Alignas(8) unsigned value[16];
} nt_cu_launch_attribute;

/* CUlaunchConfig */
typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    void *stream;
    nt_cu_launch_attribute *attributes;
    unsigned attribute_count;
} nt_cu_launch;

/* CUDA_KERNEL_NODE_PARAMS_v1 */
typedef struct {
    void *function;
    unsigned blocks[3], threads[3], shared_bytes;
    void **arguments, **extra;
} nt_cu_kernel_node;

/* CUDA_MEMSET_NODE_PARAMS */
typedef struct {
    void *memory;
    size_t pitch;
    unsigned value, element_bytes;
    size_t width, height;
} nt_cu_memset_node;

/* Each returns a CUresult. Handles and device addresses are pointers. The names are the exported
 * ones, since cuda.h adds the suffixes by macro and a bare name is an obsolete function. */
#define NT_DRIVER_CALLS(X)                                                                      \
    X(cuInit, (unsigned flags))                                                                 \
    X(cuGetErrorString, (int result, const char **text))                                        \
    X(cuDeviceGetCount, (int *count))                                                           \
    X(cuDeviceGet, (int *device, int index))                                                    \
    X(cuDeviceGetName, (char *name, int bytes, int device))                                     \
    X(cuDeviceGetAttribute, (int *value, int attribute, int device))                            \
    X(cuDeviceTotalMem_v2, (size_t * bytes, int device))                                        \
    X(cuDevicePrimaryCtxRetain, (void **context, int device))                                   \
    X(cuCtxGetCurrent, (void **context))                                                        \
    X(cuCtxSetCurrent, (void *context))                                                         \
    X(cuDeviceCanAccessPeer, (int *can, int device, int peer))                                  \
    X(cuCtxEnablePeerAccess, (void *peer_context, unsigned flags))                              \
    X(cuCtxSynchronize, (void))                                                                 \
    X(cuMemGetInfo_v2, (size_t * free_bytes, size_t * total_bytes))                             \
    X(cuMemAlloc_v2, (void **memory, size_t bytes))                                             \
    X(cuPointerGetAttribute, (void *value, int attribute, const void *address))                 \
    X(cuMemFree_v2, (void *memory))                                                             \
    X(cuMemHostAlloc, (void **memory, size_t bytes, unsigned flags))                            \
    X(cuMemFreeHost, (void *memory))                                                            \
    X(cuMemcpyHtoDAsync_v2, (void *to, const void *from, size_t bytes, void *stream))           \
    X(cuMemcpyDtoHAsync_v2, (void *to, const void *from, size_t bytes, void *stream))           \
    X(cuMemcpyDtoDAsync_v2, (void *to, const void *from, size_t bytes, void *stream))           \
    X(cuMemsetD8Async, (void *memory, unsigned char value, size_t bytes, void *stream))         \
    X(cuStreamCreateWithPriority, (void **stream, unsigned flags, int priority))                \
    X(cuStreamQuery, (void *stream))                                                            \
    X(cuStreamSynchronize, (void *stream))                                                      \
    X(cuStreamWaitEvent, (void *stream, void *event, unsigned flags))                           \
    X(cuEventCreate, (void **event, unsigned flags))                                            \
    X(cuEventDestroy_v2, (void *event))                                                         \
    X(cuEventRecord, (void *event, void *stream))                                               \
    X(cuEventQuery, (void *event))                                                              \
    X(cuEventSynchronize, (void *event))                                                        \
    X(cuEventElapsedTime, (float *milliseconds, void *start, void *end))                        \
    X(cuModuleLoadData, (void **module, const void *image))                                     \
    X(cuModuleGetFunction, (void **function, void *module, const char *name))                   \
    X(cuFuncGetAttribute, (int *value, int attribute, void *function))                          \
    X(cuFuncSetAttribute, (void *function, int attribute, int value))                           \
    X(cuGraphCreate, (void **graph, unsigned flags))                                            \
    X(cuGraphDestroy, (void *graph))                                                            \
    X(cuGraphAddKernelNode, (void **node, void *graph, void *const *after, size_t count,        \
                             const nt_cu_kernel_node *kernel))                                  \
    X(cuGraphAddMemsetNode, (void **node, void *graph, void *const *after, size_t count,        \
                             const nt_cu_memset_node *fill, void *context))                     \
    X(cuGraphKernelNodeSetAttribute, (void *node, int id, const unsigned *value))               \
    X(cuGraphInstantiateWithFlags, (void **executable, void *graph, unsigned long long flags))  \
    X(cuGraphExecDestroy, (void *executable))                                                   \
    X(cuGraphExecKernelNodeSetParams,                                                           \
      (void *executable, void *node, const nt_cu_kernel_node *kernel))                          \
    X(cuGraphExecMemsetNodeSetParams,                                                           \
      (void *executable, void *node, const nt_cu_memset_node *fill, void *context))             \
    X(cuGraphLaunch, (void *executable, void *stream))                                          \
    X(cuLaunchKernel, (void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, \
                       unsigned threads_x, unsigned threads_y, unsigned threads_z,              \
                       unsigned shared_bytes, void *stream, void **arguments, void **extra))    \
    X(cuLaunchKernelEx,                                                                         \
      (const nt_cu_launch *launch, void *function, void **arguments, void **extra))

#define NT_CALL_MEMBER(name, parameters) int(*name) parameters;

typedef struct {
    NT_DRIVER_CALLS(NT_CALL_MEMBER)
    /* NULL before CUDA 12.4 */
    int (*cuFuncGetParamInfo)(void *function, size_t index, size_t *offset, size_t *bytes);
} nt_driver_calls;

/* Filled once nt_driver_problem has returned NULL. */
extern nt_driver_calls nt_cu;

/* Starts the driver, the first time. NULL if it works; otherwise cause and cure. Sets no error. */
const char *nt_driver_problem(void);
/* Whether nt_driver_problem has been called. */
bool nt_driver_was_sought(void);
/* Whether the driver's trouble is only that the machine has no NVIDIA card, or hides it. */
bool nt_driver_lacks_card(void);
/* The newest CUDA that the driver runs; 0 if there is no driver. */
int nt_driver_version(void);
/* Any further call, by its exported name. NULL, with no error set, if this driver lacks it. */
nt_symbol nt_driver_symbol(const char *name);

/* Sets the thread's error from a CUresult. `what` names the op or the step. Returns false. */
bool nt_driver_fail(int result, const char *what);
/* False, with an error that names it, once a call has met an error that ends all use of the GPU. */
bool nt_driver_is_sound(void);

static inline bool nt_driver_ok(int result, const char *what) {
    return result == NT_CU_SUCCESS || nt_driver_fail(result, what);
}

#endif
