#include "cuda/runtime/module.h"

#include <stdlib.h>

#include "base/map.h"
#include "cuda/runtime/cache.h"

static nt_mutex lock;
static nt_map modules[NT_MAX_GPUS]; /* by digest */

/* Empty, with no error, if only a missing compiler could make it. */
static nt_image image_of(const nt_source *source, const nt_target *target, nt_digest digest) {
    nt_image image = nt_cache_find(digest, target);
    if (image.data || nt_nvrtc_problem()) return image;
    image = nt_nvrtc_compile(source, target);
    if (image.data) nt_cache_store(digest, target, image);
    return image;
}

/* Returns a CUresult, which is NT_CU_NOT_FOUND if there is no image. */
static int load(void **module, const nt_source *source, const nt_target *target, nt_digest digest) {
    nt_blocking_begin();
    const nt_image image = image_of(source, target, digest);
    const int result = image.data ? nt_cu.cuModuleLoadData(module, image.data) : NT_CU_NOT_FOUND;
    free(image.data);
    nt_blocking_end();
    return result;
}

static void fail_to_load(int result, const nt_source *source, const nt_target *target) {
    if (result != NT_CU_NOT_FOUND) nt_driver_fail(result, source->label);
    else
        nt_fail(NT_ERROR_DEVICE,
                "the kernel %s for %s is not among those exported to '%s'. Run this program, with "
                "the same shapes, dtypes and novatorch, on such a GPU with NVRTC, and repeat "
                "`novatorch cache export`. It cannot be compiled here: %s",
                source->label, target->name, nt_cache_exported_folder(), nt_nvrtc_problem());
}

static bool is_refusal(int result) {
    switch (result) {
    case NT_CU_INVALID_IMAGE:
    case NT_CU_NO_BINARY_FOR_GPU:
    case NT_CU_INVALID_PTX:
    case NT_CU_JIT_COMPILER_NOT_FOUND:
    case NT_CU_UNSUPPORTED_PTX_VERSION:
    case NT_CU_JIT_DISABLED:
    case NT_CU_INVALID_SOURCE: return true;
    default: return false;
    }
}

static void set_target(nt_card *card, const nt_target *target) {
    nt_lock(&lock);
    if (!card->has_target) {
        card->target = *target;
        card->facts.sm = target->sm;
        card->facts.has_wgmma = target->has_wgmma;
        card->has_target = true;
    }
    nt_unlock(&lock);
}

/* Launchers choose their kernels by the target, so it cannot change under them. An empty kernel
 * finds out beforehand what the driver loads or, without NVRTC, what was exported. */
static bool settle_target(nt_card *card) {
    const nt_source probe = nt_source_of("probe", "extern \"C\" __global__ void probe() {}\n");
    const nt_targets targets = nt_card_targets(card);
    int refusal = NT_CU_SUCCESS;
    for (int i = 0; i < targets.count && !nt_failed(); i++) {
        void *module = NULL;
        const nt_target *target = &targets.items[i];
        const int result = load(&module, &probe, target, nt_nvrtc_digest(&probe, target));
        if (result == NT_CU_SUCCESS) {
            set_target(card, target);
            return true;
        }
        if (is_refusal(result)) refusal = result;
        else if (result != NT_CU_NOT_FOUND) nt_driver_fail(result, "loading a kernel");
    }
    const int driver = nt_driver_version();
    if (refusal != NT_CU_SUCCESS || targets.count == 0)
        nt_fail(NT_ERROR_DEVICE,
                "the driver loads kernels for no architecture of %s (CUDA error %d). It runs CUDA "
                "%d.%d; update it, or compile with an NVRTC no newer than that",
                card->properties.name, refusal, driver / 1000, driver % 1000 / 10);
    else fail_to_load(NT_CU_NOT_FOUND, &probe, &targets.items[0]);
    return false;
}

nt_card *nt_card_for_kernels(int index) {
    nt_card *card = nt_card_enter(index);
    return card && (card->has_target || settle_target(card)) ? card : NULL;
}

/* No lock is held while compiling, so threads compile in parallel, and at worst the same source. */
void *nt_module_of(const nt_card *card, const nt_source *source) {
    nt_map *loaded = &modules[card->facts.index];
    const nt_digest digest = nt_nvrtc_digest(source, &card->target);
    nt_lock(&lock);
    void *module = nt_map_get(loaded, &digest, sizeof digest);
    nt_unlock(&lock);
    if (module) return module;

    const int result = load(&module, source, &card->target, digest);
    if (result != NT_CU_SUCCESS) {
        fail_to_load(result, source, &card->target);
        return NULL;
    }
    nt_lock(&lock);
    void *rival = nt_map_get(loaded, &digest, sizeof digest);
    if (!rival) nt_map_put(loaded, &digest, sizeof digest, module);
    nt_unlock(&lock);
    return rival ? rival : module;
}
