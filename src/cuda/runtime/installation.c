/* The public view of what the runtime found and chose. */
#include <stdio.h>
#include <string.h>

#include "cuda/runtime/cache.h"
#include "cuda/runtime/libraries.h"
#include "cuda/runtime/module.h"
#include "novatorch/cuda.h"

nt_cuda_installation nt_cuda_installed(void) {
    return (nt_cuda_installation){
        .driver_version = nt_driver_version(),
        .nvrtc_version = nt_nvrtc_version(),
        .oldest_version = NT_OLDEST_CUDA,
        .oldest_capability = NT_OLDEST_SM,
        .driver_problem = nt_driver_problem(),
        .nvrtc_problem = nt_nvrtc_problem(),
        .nvrtc_path = nt_nvrtc_problem() ? NULL : nt_nvrtc_path(),
        .exported_kernels = nt_cache_exported_folder(),
    };
}

static char cublaslt_path[NT_PATH_BYTES];

static void find_cublaslt(void) { nt_cuda_open_library("cublasLt", "cublas", cublaslt_path); }

const char *nt_cublaslt_path(void) {
    static nt_once once;
    nt_run_once(&once, find_cublaslt);
    return cublaslt_path[0] ? cublaslt_path : NULL;
}

static char cusolver_path[NT_PATH_BYTES];

static void find_cusolver(void) { nt_cuda_open_math_library("cusolver", cusolver_path); }

const char *nt_cusolver_path(void) {
    static nt_once once;
    nt_run_once(&once, find_cusolver);
    return cusolver_path[0] ? cusolver_path : NULL;
}

static const nt_card *card_of(nt_device device) {
    device = nt_device_resolve(device);
    if (device.type == NT_DEVICE_CUDA) return nt_card_for_kernels(device.index);
    return nt_fail(NT_ERROR_VALUE, "architecture: got the device %s; pass a GPU",
                   nt_device_text(device).str);
}

nt_label nt_cuda_architecture(nt_device device) {
    const nt_card *card = card_of(device);
    nt_label label = {""};
    if (card) snprintf(label.str, sizeof label.str, "%s", card->target.name);
    return label;
}

nt_label nt_cuda_fallback_architectures(nt_device device) {
    const nt_card *card = card_of(device);
    nt_label label = {""};
    if (!card) return label;
    const nt_targets targets = nt_card_targets(card);
    bool is_later = false;
    for (int i = 0; i < targets.count; i++) {
        const size_t used = strlen(label.str);
        if (is_later)
            snprintf(label.str + used, sizeof label.str - used, "%s%s", used ? " " : "",
                     targets.items[i].name);
        is_later |= strcmp(targets.items[i].name, card->target.name) == 0;
    }
    return label;
}
