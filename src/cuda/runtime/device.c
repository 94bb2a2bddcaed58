#include "cuda/runtime/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/files.h"
#include "cuda/device/fault.h"
#include "cuda/runtime/cache.h"
#include "novatorch/cuda.h"

#define TOO_OLD                                                                                   \
    "%s has compute capability %d.%d, and novatorch needs 7.5 (RTX 20 series, T4) or newer; use " \
    "a newer card, or the CPU"

static nt_card cards[NT_MAX_GPUS];
static int card_count;
static char survey_problem[NT_MESSAGE_BYTES];

#define SET_PROBLEM(...) snprintf(survey_problem, sizeof survey_problem, __VA_ARGS__)

static int attribute(const nt_card *card, int which) {
    int value = 0;
    nt_cu.cuDeviceGetAttribute(&value, which, card->handle);
    return value;
}

/* NOVATORCH_CUDA_ARCH as "80", "8.0" or "sm_80". 0 if it is unset, and -1 if it is malformed. */
static int chosen_capability(void) {
    const char *text = nt_env("NOVATORCH_CUDA_ARCH");
    if (!text) return 0;
    char *end = NULL;
    long value = strtol(text + (strncmp(text, "sm_", 3) == 0 ? 3 : 0), &end, 10);
    if (value < 0 || value > 999) return -1;
    if (end[0] == '.' && end[1] >= '0' && end[1] <= '9' && !end[2])
        value = 10 * value + end[1] - '0';
    else if (end[0]) return -1;
    return value >= NT_OLDEST_SM ? (int)value : -1;
}

int64_t nt_shared_bytes_of(int capability) {
    const int64_t kilobytes = capability < 80                        ? 64
                              : capability == 80                     ? 163
                              : capability < 90 || capability >= 120 ? 99
                                                                     : 227;
    return kilobytes * 1024;
}

static void describe_card(nt_card *card, int index, int chosen) {
    nt_device_properties *properties = &card->properties;
    nt_cu.cuDeviceGet(&card->handle, index);
    nt_cu.cuDeviceGetName(properties->name, sizeof properties->name, card->handle);
    nt_cu.cuDeviceTotalMem_v2(&properties->total_bytes, card->handle);
    properties->processors = attribute(card, NT_CU_PROCESSORS);
    properties->l2_bytes = (size_t)attribute(card, NT_CU_L2_BYTES);
    card->capability = 10 * attribute(card, NT_CU_MAJOR) + attribute(card, NT_CU_MINOR);

    const bool lowered = chosen && chosen < card->capability;
    properties->major = (lowered ? chosen : card->capability) / 10;
    properties->minor = (lowered ? chosen : card->capability) % 10;
    int64_t shared_bytes = attribute(card, NT_CU_BLOCK_SHARED_BYTES);
    if (lowered) shared_bytes = nt_min64(shared_bytes, nt_shared_bytes_of(chosen));
    card->facts = (nt_cuda_device){
        .index = index, .processors = properties->processors, .shared_bytes = (size_t)shared_bytes};
}

static void check_kernel_supply(void) {
    const char *exported = nt_cache_exported_folder();
    if (exported && !nt_file_status_of(exported).is_folder)
        SET_PROBLEM("NOVATORCH_KERNELS is '%.1000s', which is not a folder; name the one that "
                    "`novatorch cache export` wrote, or unset it",
                    exported);
    else if (!exported && nt_nvrtc_problem()) SET_PROBLEM("%s", nt_nvrtc_problem());
}

static void survey(void) {
    const int chosen = chosen_capability();
    nt_cu.cuDeviceGetCount(&card_count);
    card_count = (int)nt_min64(card_count, NT_MAX_GPUS);
    bool any_new_enough = false;
    for (int index = 0; index < card_count; index++) {
        describe_card(&cards[index], index, chosen > 0 ? chosen : 0);
        any_new_enough |= cards[index].capability >= NT_OLDEST_SM;
    }
    const nt_device_properties *first = &cards[0].properties;
    if (card_count == 0)
        SET_PROBLEM("NVIDIA's driver sees no GPU; check that `nvidia-smi` lists it");
    else if (!any_new_enough) SET_PROBLEM(TOO_OLD, first->name, first->major, first->minor);
    else if (chosen < 0)
        SET_PROBLEM("NOVATORCH_CUDA_ARCH is '%.100s'; set it to a compute capability from 75 on, "
                    "such as 80, or unset it",
                    nt_env("NOVATORCH_CUDA_ARCH"));
    else check_kernel_supply();
}

static const char *problem(void) {
    static nt_once once;
    const char *of_driver = nt_driver_problem();
    if (of_driver) return of_driver;
    nt_run_once(&once, survey);
    return survey_problem[0] ? survey_problem : NULL;
}

const char *nt_cuda_problem(void) { return nt_driver_lacks_card() ? NULL : problem(); }

int nt_card_count(void) { return problem() ? 0 : card_count; }

nt_card *nt_card_at(int index) {
    const char *cause = problem();
    if (cause && nt_driver_lacks_card())
        return nt_fail(NT_ERROR_DEVICE,
                       "cuda: no NVIDIA GPU was found, so use the CPU; if this "
                       "machine has one: %s",
                       cause);
    if (cause) return nt_fail(NT_ERROR_DEVICE, "cuda: %s", cause);
    if (index < 0 || index >= card_count)
        return nt_fail(NT_ERROR_DEVICE, "cuda:%d: invalid device ordinal; the GPUs are 0 to %d",
                       index, card_count - 1);
    const nt_device_properties *properties = &cards[index].properties;
    if (cards[index].capability < NT_OLDEST_SM)
        return nt_fail(NT_ERROR_DEVICE, "cuda:%d: " TOO_OLD, index, properties->name,
                       properties->major, properties->minor);
    return &cards[index];
}

/* The primary context is the one that other libraries in the process use too. Slow as this is, it
 * does not pause the host language: the allocator may be holding its lock. */
static bool create_context(nt_card *card) {
    static nt_mutex creating;
    void *context = NULL;
    nt_lock(&creating);
    if (!card->context &&
        nt_driver_ok(nt_cu.cuDevicePrimaryCtxRetain(&context, card->handle), "opening the GPU") &&
        nt_driver_ok(nt_cu.cuCtxSetCurrent(context), "opening the GPU") &&
        nt_driver_ok(nt_cu.cuMemHostAlloc(&card->facts.fault, sizeof(nt_fault),
                                          NT_CU_HOST_PORTABLE_AND_MAPPED),
                     "opening the GPU")) {
        memset(card->facts.fault, 0, sizeof(nt_fault));
        card->context = context;
    }
    nt_unlock(&creating);
    return !nt_failed();
}

/* Asks rather than remembers, since another library may have changed the thread's context. */
static int make_current(const nt_card *card) {
    void *context = card->context, *current = NULL;
    nt_cu.cuCtxGetCurrent(&current);
    return current == context ? NT_CU_SUCCESS : nt_cu.cuCtxSetCurrent(context);
}

nt_card *nt_card_enter(int index) {
    nt_card *card = nt_failed() ? NULL : nt_card_at(index);
    if (!card || !nt_driver_is_sound() || (!card->context && !create_context(card))) return NULL;
    return nt_driver_ok(make_current(card), "selecting the GPU") ? card : NULL;
}

bool nt_card_enter_quietly(int index) {
    return !problem() && cards[index].context && make_current(&cards[index]) == NT_CU_SUCCESS;
}

nt_gpu_peaks nt_card_peaks(int index) {
    const nt_card *card = &cards[index];
    /* Memory moves data on both edges of its clock. */
    const double transfers_per_second = 2e3 * attribute(card, NT_CU_MEMORY_CLOCK_KHZ);
    return (nt_gpu_peaks){card->capability,
                          1e3 * attribute(card, NT_CU_CLOCK_KHZ) * card->properties.processors,
                          transfers_per_second * attribute(card, NT_CU_MEMORY_BUS_BITS) / 8};
}

nt_targets nt_card_targets(const nt_card *card) {
    return nt_targets_for(card->capability, 10 * card->properties.major + card->properties.minor);
}

void nt_card_check_fault(nt_card *card) {
    volatile nt_fault *fault = card->facts.fault;
    const char *op = fault->op; /* written last, so a report that is still under way waits */
    if (!op || nt_failed()) return;
    if (fault->size == NT_FAULT_IS_MESSAGE) nt_fail(NT_ERROR_RUNTIME, "%s", op);
    else nt_fail_index(op, fault->index, fault->size);
    fault->op = NULL;
    fault->raised = 0;
}
