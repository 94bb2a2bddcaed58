// assertion: one thread reports a flag that is false.
#include "cuda/device/fault.h"

typedef struct {
    nt_fault_sink sink;
    const uint8_t *holds;
} nt_assertion_arguments;

#ifdef __CUDACC_RTC__
extern "C" __global__ void assertion(const nt_assertion_arguments args) {
    if (!*args.holds) report_bad_index(args.sink, 0, NT_FAULT_IS_MESSAGE);
}
#endif
