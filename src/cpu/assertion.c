#include "dispatch/attrs/assertion.h"

static void run(const nt_call *call) {
    if (!*(const uint8_t *)call->in->data) nt_fail(NT_ERROR_RUNTIME, "%s", call->name);
}

const nt_kernel nt_cpu_assertion = {.run = run};
