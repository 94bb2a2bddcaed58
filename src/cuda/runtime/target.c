#include "cuda/runtime/target.h"

#include <stdio.h>

#include "base/compiler.h"
#include "cuda/runtime/nvrtc.h"

#define HOPPER 90
#define FIRST_NVRTC_WITH_WGMMA 12000

static const int families[] = {120, 100, 90, 89, 86, 80, NT_OLDEST_SM};

static void add(nt_targets *targets, int sm, bool is_ptx, bool has_wgmma) {
    nt_target *target = &targets->items[targets->count++];
    *target = (nt_target){.sm = sm, .is_ptx = is_ptx, .has_wgmma = has_wgmma};
    snprintf(target->name, sizeof target->name, "%s_%d%s", is_ptx ? "compute" : "sm", sm,
             has_wgmma ? "a" : "");
}

/* Machine code runs within one major capability, and PTX on anything newer. */
static void add_forms(nt_targets *targets, int sm, int capability) {
    const int version = nt_nvrtc_version();
    if (version && !nt_nvrtc_supports(sm)) return;
    if (sm == HOPPER && capability == HOPPER && (!version || version >= FIRST_NVRTC_WITH_WGMMA))
        add(targets, sm, false, true);
    if (sm / 10 == capability / 10) add(targets, sm, false, false);
    add(targets, sm, true, false);
}

nt_targets nt_targets_for(int capability, int newest) {
    nt_targets targets = {0};
    if (newest >= NT_OLDEST_SM) add_forms(&targets, newest, capability);
    for (int i = 0; i < NT_COUNT_OF(families); i++)
        if (families[i] < newest) add_forms(&targets, families[i], capability);
    return targets;
}
