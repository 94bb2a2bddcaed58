#include "cuda/runtime/waiting.h"

#include "base/object.h"
#include "base/system.h"

#define ASK_SECONDS 0.05
#define COMPILER_POLL_SECONDS 5e-4
#define GPU_POLL_SHARE 1e-3 /* of the wait so far; a query holds up other threads' launches */
#define GPU_SPIN_SECONDS 0.25
#define GPU_SLEEP_SECONDS 5e-4

static bool goes_on(nt_wait *wait, double now) {
    if (wait->started == 0) wait->started = wait->asked = now;
    if (wait->is_deaf || now - wait->asked < ASK_SECONDS) return true;
    wait->asked = now;
    return !nt_cancelled();
}

bool nt_wait_for_compiler(nt_wait *wait) {
    nt_sleep(COMPILER_POLL_SECONDS);
    return goes_on(wait, nt_seconds());
}

bool nt_wait_for_gpu(nt_wait *wait) {
    const double now = nt_seconds();
    if (!goes_on(wait, now)) return false;
    const double waited = now - wait->started;
    if (waited > GPU_SPIN_SECONDS) nt_sleep(GPU_SLEEP_SECONDS);
    else
        while (nt_seconds() < now + GPU_POLL_SHARE * waited) continue;
    return true;
}
