// assertion: one thread reports a flag that is false.
#include "cuda/pointwise/assertion_args.h"

extern "C" __global__ void assertion(const nt_assertion_arguments args) {
    if (!*args.holds) report_bad_index(args.sink, 0, NT_FAULT_IS_MESSAGE);
}
