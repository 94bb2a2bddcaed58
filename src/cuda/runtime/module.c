#include "cuda/runtime/module.h"

#include <stdlib.h>

#include "base/blocking.h"
#include "base/map.h"
#include "cuda/runtime/cache.h"
#include "cuda/runtime/waiting.h"
#include "cuda/runtime/workers.h"

struct nt_module {
    nt_chore chore;
    nt_target target;
    nt_digest digest;
    nt_mutex mutex; /* for what follows, unless a worker has it */
    char *label, *text;
    nt_image image;
    void *handle;
};

static nt_mutex lock;
static nt_map modules[NT_MAX_GPUS]; /* by digest */
/* NVRTC registers destructors during its first compilation. Workers start only after it, so that
 * the exit handler which stops them runs before those. */
static atomic_bool compiler_has_run;
/* Which of the two was exported tells whether NVRTC 13 or later made the kernels. */
static char probe_label[] = "probe",
            probe_texts[2][48] = {"extern \"C\" __global__ void probe() {}\n",
                                  "extern \"C\" __global__ void probe_13() {}\n"};

static nt_digest digest_of(const char *text, const nt_target *target) {
    const nt_source source = nt_source_of("", text);
    return nt_nvrtc_digest(&source, target);
}

static void compile(nt_module *module) {
    const nt_source source = nt_source_of(module->label, module->text);
    if (nt_busy_begin()) module->image = nt_nvrtc_compile(&source, &module->target);
    else nt_fail(NT_ERROR_RUNTIME, "the process is exiting");
    nt_busy_end();
    if (!module->image.data) return;
    nt_cache_store(module->digest, &module->target, module->image);
    compiler_has_run = true;
}

/* If this fails, the thread that needs the module compiles it again, and so gets error and log. */
static void compile_as_worker(nt_chore *chore) { compile((nt_module *)chore); }

/* Returns a CUresult, which is NT_CU_NOT_FOUND if there is no image. */
static int load(nt_module *module) {
    if (!module->image.data) module->image = nt_cache_find(module->digest, &module->target);
    if (!module->image.data && !nt_nvrtc_problem()) compile(module);
    void *handle = NULL;
    const int result =
        module->image.data ? nt_cu.cuModuleLoadData(&handle, module->image.data) : NT_CU_NOT_FOUND;
    if (result == NT_CU_SUCCESS) module->handle = handle;
    free(module->image.data);
    module->image = (nt_image){0};
    return result;
}

static void fail_to_load(int result, const char *label, const nt_target *target) {
    if (result != NT_CU_NOT_FOUND) nt_driver_fail(result, label);
    else
        nt_fail(NT_ERROR_DEVICE,
                "the kernel %s for %s is not among those exported to '%s'. Run this program, with "
                "the same shapes, dtypes and novatorch, on such a GPU with NVRTC, and repeat "
                "`novatorch cache export`, or give `novatorch deploy` this architecture and these "
                "sizes. It cannot be compiled here: %s",
                label, target->name, nt_cache_exported_folder(), nt_nvrtc_problem());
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

static void set_target(nt_card *card, const nt_target *target, bool has_nvrtc_13) {
    nt_lock(&lock);
    if (!card->has_target) {
        card->target = *target;
        card->facts.sm = target->sm;
        card->facts.processors = nt_cache_processors_for(target, card->facts.processors);
        card->facts.has_wgmma = target->has_wgmma;
        card->facts.has_nvrtc_13 = has_nvrtc_13;
        card->has_target = true;
    }
    nt_unlock(&lock);
}

/* Launchers choose their kernels by the target, so it cannot change under them. An empty kernel
 * finds out beforehand what the driver loads or, without NVRTC, what was exported. */
static bool find_target(nt_card *card) {
    const nt_targets targets = nt_card_targets(card);
    int refusal = NT_CU_SUCCESS;
    for (int i = 0; i < 2 * targets.count && !nt_failed(); i++) {
        const nt_target *target = &targets.items[i / 2];
        const bool is_13 = i % 2 == 0;
        if (nt_nvrtc_version() && is_13 != (nt_nvrtc_version() >= 13000)) continue;
        nt_module probe = {.target = *target,
                           .digest = digest_of(probe_texts[is_13], target),
                           .label = probe_label,
                           .text = probe_texts[is_13]};
        nt_blocking_begin();
        const int result = load(&probe);
        nt_blocking_end();
        if (result == NT_CU_SUCCESS) {
            set_target(card, target, is_13);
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
    else fail_to_load(NT_CU_NOT_FOUND, probe_label, &targets.items[0]);
    return false;
}

nt_card *nt_card_for_kernels(int index) {
    nt_card *card = nt_card_enter(index);
    return card && (card->has_target || find_target(card)) ? card : NULL;
}

static void free_module(nt_module *module) {
    if (!module) return;
    free(module->label);
    free(module->text);
    free(module);
}

static nt_module *add_module(const nt_card *card, const char *label, const char *text,
                             nt_digest digest) {
    nt_module *module = nt_allocate(1, sizeof *module);
    if (!module) return NULL;
    module->chore.run = compile_as_worker;
    module->target = card->target;
    module->digest = digest;
    module->label = nt_copy_string(label);
    module->text = nt_copy_string(text);
    if (!nt_failed() && nt_map_put(&modules[card->facts.index], &digest, sizeof digest, module))
        return module;
    free_module(module);
    return NULL;
}

/* The probe may have come from the cache. A real kernel would be slow, and deaf to Ctrl-C. */
static void run_compiler_once(const nt_target *target) {
    const nt_source source = nt_source_of(probe_label, probe_texts[0]);
    const nt_image image = nt_nvrtc_compile(&source, target);
    if (image.data) compiler_has_run = true;
    free(image.data);
}

static void hand_to_worker_unless_cached(nt_module *module) {
    module->image = nt_cache_find(module->digest, &module->target);
    if (module->image.data || nt_nvrtc_problem() || !nt_workers_are_allowed()) return;
    if (!compiler_has_run) run_compiler_once(&module->target);
    if (compiler_has_run) nt_workers_take(&module->chore);
}

static bool await_worker(const nt_module *module) {
    for (nt_wait wait = {0}; module->chore.is_pending;)
        if (!nt_wait_for_compiler(&wait)) return false;
    return true;
}

nt_module *nt_module_of(const nt_card *card, const char *label, const char *text,
                        bool in_background) {
    const nt_digest digest = digest_of(text, &card->target);
    nt_lock(&lock);
    nt_module *module = nt_map_get(&modules[card->facts.index], &digest, sizeof digest);
    if (!module) {
        module = add_module(card, label, text, digest);
        if (module) hand_to_worker_unless_cached(module);
    }
    nt_unlock(&lock);
    return module && (in_background || await_worker(module)) ? module : NULL;
}

bool nt_module_is_compiled(const nt_module *module) { return !module->chore.is_pending; }

void *nt_module_load(nt_module *module) {
    if (!await_worker(module)) return NULL;
    nt_lock(&module->mutex);
    const int result = module->handle ? NT_CU_SUCCESS : load(module);
    void *handle = module->handle;
    nt_unlock(&module->mutex);
    if (result != NT_CU_SUCCESS) fail_to_load(result, module->label, &module->target);
    return handle;
}
