/* The one place that knows every room. It fills the tables through which a room calls
 * those below. */
#include "autograd/node.h"
#include "base/system.h"
#include "cpu/variant.h"
#include "cuda/runtime/device.h"
#include "graph/recorded.h"
#include "ops/ops.h"
#include "profile/profile.h"
#include "tensor/backend.h"

static void fill_tables(void) {
    nt_cpu_isa = nt_cpu_best_isa();
    nt_gpu = &nt_cuda_backend;
    nt_ops_register();
    nt_autograd_register();
    nt_hooks.to_dense = nt_to_dense;
    nt_graph_register();
    nt_profiler_register();
}

void nt_startup(void) {
    static nt_once once;
    nt_run_once(&once, fill_tables);
}
