/* The plug-in that NOVATORCH_CUTLASS names, as a candidate for matmuls. */
#include <stdio.h>

#include "base/system.h"
#include "cuda/matmul/cutlass_call.h"
#include "cuda/matmul/matmul_tiles.h"
#include "cuda/runtime/libraries.h"

#define VARIABLE "NOVATORCH_CUTLASS"
#define WORKSPACE_BYTES ((size_t)1 << 16)

typedef int plug_in_function(const nt_cutlass_call *call);

/* By whether the dtype is bfloat16, whether a is k-major, and whether b is. */
static plug_in_function *functions[2][2][2];
static char problem[512] = "it has none of the plug-in's functions";
static bool loaded;

static void open_plug_in(void) {
    void *library = nt_library_open(nt_env(VARIABLE));
    if (!library) snprintf(problem, sizeof problem, "%s", nt_library_problem());
    for (int i = 0; library && i < 8; i++) {
        const int is_bfloat16 = i / 4, a = i / 2 % 2, b = i % 2;
        char name[64];
        snprintf(name, sizeof name, "nt_cutlass_%s_%c%c", is_bfloat16 ? "bfloat16" : "float16",
                 "mk"[a], "mk"[b]);
        functions[is_bfloat16][a][b] = (plug_in_function *)nt_library_symbol(library, name);
        loaded |= functions[is_bfloat16][a][b] != NULL;
    }
}

/* The user asked for this library, so its absence is an error. */
static bool load(void) {
    static nt_once once;
    nt_run_once(&once, open_plug_in);
    if (!loaded)
        nt_fail(NT_ERROR_DEVICE,
                "matmul: cannot use the plug-in that " VARIABLE
                " names: %s; build it with the Makefile in plugins/cutlass, or unset the variable",
                problem);
    return loaded;
}

static bool configure(const nt_matmul_job *job, nt_matmul_config *config) {
    const nt_matmul_shape *shape = &job->shape;
    const bool broadcasts = shape->batch > 1 && (shape->a.same_matrix || shape->b.same_matrix);
    config->workspace_bytes = WORKSPACE_BYTES;
    return nt_env(VARIABLE) && nt_cuda_vendor_allowed() && job->device->has_wgmma &&
           nt_dtype_size(shape->dtype) == 2 && shape->result_dtype == shape->dtype &&
           !shape->has_epilogue && !broadcasts && shape->aligned_out && nt_a_is_whole_runs(shape) &&
           nt_b_is_whole_runs(shape) &&
           (shape->batch | shape->m | shape->n | shape->k) <= INT32_MAX;
}

static bool run(const nt_matmul_job *job, const nt_matmul_config *config) {
    if (nt_failed() || !load() || !nt_cuda_flush(job->call)) return false;
    const nt_matmul_shape *shape = &job->shape;
    plug_in_function *function =
        functions[shape->dtype == NT_BFLOAT16][shape->a.k_major][shape->b.k_major];
    const nt_cutlass_call call = {job->a,
                                  job->b,
                                  job->bias,
                                  job->out,
                                  (int)shape->batch,
                                  (int)shape->m,
                                  (int)shape->n,
                                  (int)shape->k,
                                  job->device->index,
                                  job->device->processors,
                                  job->call->stream->handle,
                                  job->call->workspace,
                                  config->workspace_bytes};
    return function && function(&call) == 0;
}

const nt_matmul_candidate nt_cutlass_candidates[] = {{"cutlass", configure, run, load, NULL}, {0}};
