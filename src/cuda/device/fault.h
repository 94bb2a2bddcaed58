/* How a kernel reports a bad index without ending the process. This file is C and CUDA. */
#ifndef NT_CUDA_DEVICE_FAULT_H
#define NT_CUDA_DEVICE_FAULT_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

/* In host memory that the GPU can write. The next wait reads and clears it. */
typedef struct {
    uint32_t raised;
    const char *op; /* a host address */
    int64_t index, size;
} nt_fault;

/* A `size` that says that there is no index, and that `op` is the whole message. */
#define NT_FAULT_IS_MESSAGE (-1)

/* A member of the kernel's arguments: {device->fault, call->name}. */
typedef struct {
    nt_fault *fault;
    const char *op;
} nt_fault_sink;

#ifdef __CUDACC_RTC__
/* The first report stands. */
__device__ inline void report_bad_index(const nt_fault_sink &sink, int64_t index, int64_t size) {
    if (*(volatile uint32_t *)&sink.fault->raised || atomicExch(&sink.fault->raised, 1U)) return;
    sink.fault->index = index;
    sink.fault->size = size;
    __threadfence_system(); /* the host takes `op` as the sign of a whole report */
    sink.fault->op = sink.op;
}
#endif

#endif
