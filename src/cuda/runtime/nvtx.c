#include "cuda/runtime/nvtx.h"

#include <stdio.h>

#include "base/system.h"
#include "cuda/runtime/backlog.h"
#include "cuda/runtime/libraries.h"

static int (*push)(const char *name), (*pop)(void);

static void open_library(void) {
    nt_backlog_close(); /* a launch that is put off would fall in a later op's range */
    char path[NT_PATH_BYTES];
    /* The library was renamed for CUDA 13. */
    void *library = nt_cuda_open_library_version("nvtx3interop", "cu13", 1, path);
    if (!library) library = nt_cuda_open_library_version("nvToolsExt", "nvtx", 1, path);
    if (library) {
        push = (int (*)(const char *))nt_library_symbol(library, "nvtxRangePushA");
        pop = (int (*)(void))nt_library_symbol(library, "nvtxRangePop");
    }
    if (!push || !pop)
        fputs("novatorch: NOVATORCH_NVTX is set, but NVTX was not found; install nvidia-nvtx "
              "(CUDA 13) or nvidia-nvtx-cu12 with pip\n",
              stderr);
}

void nt_nvtx_begin(const char *name) {
    static nt_once once;
    nt_run_once(&once, open_library);
    if (push && pop) push(name);
}

void nt_nvtx_end(void) {
    if (push && pop) pop();
}
