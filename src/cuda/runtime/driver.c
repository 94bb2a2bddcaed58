#include "cuda/runtime/driver.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/host.h"
#include "cuda/runtime/dry_driver.h"
#include "novatorch/cuda.h"

#define NVIDIA_PCI_VENDOR 0x10de

nt_driver_calls nt_cu;

static struct {
    void *library;
    int version;
    bool saw_card; /* though perhaps one that cannot be used */
    unsigned generation;
    atomic_bool was_sought, is_initialized;
    atomic_int fatal; /* a CUresult */
    char problem[1024];
} driver;

#define SET_PROBLEM(...) snprintf(driver.problem, sizeof driver.problem, __VA_ARGS__)

static const char *describe(int result) {
    const char *text = NULL;
    nt_cu.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

/* Returns the name of a call that is missing, or NULL. */
static const char *bind_calls(void) {
    const char *missing = NULL;
#define BIND(name, parameters)                                                \
    nt_cu.name = (int(*) parameters)nt_library_symbol(driver.library, #name); \
    missing = nt_cu.name ? missing : #name;
    NT_DRIVER_CALLS(BIND)
#undef BIND
    nt_cu.cuFuncGetParamInfo = (int (*)(void *, size_t, size_t *, size_t *))nt_library_symbol(
        driver.library, "cuFuncGetParamInfo");
    return missing;
}

static bool open_library(void) {
    const char *chosen = nt_env("NOVATORCH_DRIVER");
    const char *usual = NT_ON_WINDOWS ? "nvcuda.dll" : "libcuda.so.1";
    driver.library = nt_library_open(chosen ? chosen : usual);
    if (!driver.library) {
        driver.saw_card = chosen != NULL;
        SET_PROBLEM(
            "NVIDIA's driver was not found (%s); install the driver, version 525 or newer%s",
            nt_library_problem(), NT_ON_WINDOWS ? "" : ", and start a container with `--gpus all`");
        return false;
    }
    int (*get_version)(int *) =
        (int (*)(int *))nt_library_symbol(driver.library, "cuDriverGetVersion");
    if (get_version) get_version(&driver.version);
    const char *missing = bind_calls();
    if (driver.version != 0 && driver.version < NT_OLDEST_CUDA) {
        driver.saw_card = true;
        SET_PROBLEM("NVIDIA's driver is too old: it runs CUDA %d.%d; install version 525 or newer",
                    driver.version / 1000, driver.version % 1000 / 10);
    } else if (missing) {
        SET_PROBLEM("NVIDIA's driver lacks %s; install version 525 or newer", missing);
    }
    return !driver.problem[0];
}

static void start(void) {
    driver.generation = nt_fork_generation();
    driver.was_sought = true;
    if (nt_is_dry_run()) {
        nt_cu = nt_dry_driver_calls();
        driver.version = NT_DRY_DRIVER_VERSION;
    } else if (!open_library()) {
        return;
    }
    const int result = nt_cu.cuInit(0);
    driver.is_initialized = result == NT_CU_SUCCESS;
    driver.saw_card = result != NT_CU_NO_DEVICE && result != NT_CU_STUB_LIBRARY;
    if (result == NT_CU_NO_DEVICE)
        SET_PROBLEM("NVIDIA's driver sees no GPU; check that CUDA_VISIBLE_DEVICES does not hide it "
                    "and that `nvidia-smi` lists it");
    else if (result == NT_CU_STUB_LIBRARY)
        SET_PROBLEM("the libcuda that was found is the toolkit's stub; install NVIDIA's driver, "
                    "and take the `stubs` folder off LD_LIBRARY_PATH");
    else if (result != NT_CU_SUCCESS)
        SET_PROBLEM("NVIDIA's driver did not start: %s (error %d); check that `nvidia-smi` works, "
                    "and reboot if the driver was just updated",
                    describe(result), result);
}

bool nt_driver_was_sought(void) { return driver.was_sought; }

bool nt_cuda_is_initialized(void) { return driver.is_initialized; }

const char *nt_driver_problem(void) {
    static nt_once once;
    nt_run_once(&once, start);
    if (driver.problem[0]) return driver.problem;
    if (driver.generation == nt_fork_generation()) return NULL;
    return "the GPU cannot be used in a forked child, because its parent had started CUDA; use the "
           "'spawn' start method, or keep the child to CPU tensors";
}

/* The usual ways to ask for no GPU. A number that names none is more likely a mistake. */
static bool cards_are_hidden(void) {
    const char *visible = nt_env("CUDA_VISIBLE_DEVICES");
    return visible ? visible[0] == '-' : getenv("CUDA_VISIBLE_DEVICES") != NULL; /* or empty */
}

bool nt_driver_lacks_card(void) {
    return nt_driver_problem() && !driver.saw_card &&
           (cards_are_hidden() || !nt_host_has_card(NVIDIA_PCI_VENDOR));
}

int nt_driver_version(void) {
    nt_driver_problem();
    return driver.version;
}

nt_symbol nt_driver_symbol(const char *name) {
    if (nt_driver_problem()) return NULL;
    return nt_is_dry_run() ? nt_dry_driver_symbol(name) : nt_library_symbol(driver.library, name);
}

/* Those after which, by the driver's documentation, the process must be started anew. */
static bool is_fatal(int result) {
    switch (result) {
    case NT_CU_CONTAINED:
    case NT_CU_ILLEGAL_ADDRESS:
    case NT_CU_LAUNCH_TIMEOUT:
    case NT_CU_ASSERT:
    case NT_CU_TENSOR_MEMORY_LEAK:
    case NT_CU_MPS_CLIENT_TERMINATED:
    case NT_CU_EXTERNAL_DEVICE: return true;
    default: return result >= NT_CU_HARDWARE_STACK_ERROR && result <= NT_CU_LAUNCH_FAILED;
    }
}

bool nt_driver_is_sound(void) {
    const int fatal = atomic_load_explicit(&driver.fatal, memory_order_relaxed);
    return !fatal || nt_driver_fail(fatal, "an earlier call");
}

bool nt_driver_fail(int result, const char *what) {
    const bool poisons = is_fatal(result);
    if (poisons) driver.fatal = result;
    nt_fail(result == NT_CU_OUT_OF_MEMORY ? NT_ERROR_MEMORY : NT_ERROR_DEVICE,
            "%s: CUDA error %d: %s%s", what, result, describe(result),
            poisons ? "; a kernel failed, perhaps an earlier one, and this process can no longer "
                      "use the GPU. CUDA_LAUNCH_BLOCKING=1 shows which"
                    : "");
    return false;
}
