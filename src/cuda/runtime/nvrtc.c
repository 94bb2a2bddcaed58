#include "cuda/runtime/nvrtc.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "base/map.h"
#include "base/object.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/libraries.h"
#include "novatorch/cuda.h"

#define RETRIES 3
#define FIRST_PAUSE_SECONDS 0.05
#define MAX_CAPABILITIES 64
#define MAX_OPTIONS 32

static struct {
    NT_NVRTC_CALLS(NT_CALL_MEMBER)
    const char *(*nvrtcGetErrorString)(int result);
    int version;
    int capabilities[MAX_CAPABILITIES];
    char path[NT_PATH_BYTES], problem[NT_MESSAGE_BYTES];
} nvrtc;

static _Thread_local struct {
    int code;
    char *log;
} last_failure;

#define SET_PROBLEM(...) snprintf(nvrtc.problem, sizeof nvrtc.problem, __VA_ARGS__)

static const char *extra_for_driver(void) {
    return nt_driver_version() >= 13000 ? "cuda13" : "cuda12";
}

static void *open_library(void) {
    const char *chosen = nt_env("NOVATORCH_NVRTC");
    if (chosen && strcmp(chosen, "0") == 0) {
        SET_PROBLEM("NOVATORCH_NVRTC=0 turns the kernel compiler off; unset it");
        return NULL;
    }
    if (chosen) snprintf(nvrtc.path, sizeof nvrtc.path, "%s", chosen);
    void *library =
        chosen ? nt_library_open(chosen) : nt_cuda_open_library("nvrtc", "cuda_nvrtc", nvrtc.path);
    if (!library && chosen)
        SET_PROBLEM("NOVATORCH_NVRTC names no library (%s); mend or unset it",
                    nt_library_problem());
    else if (!library)
        SET_PROBLEM("no NVRTC (NVIDIA's kernel compiler) that suits this driver is in Python's "
                    "packages, CUDA_HOME, /usr/local/cuda or the loader's path; run `pip install "
                    "\"novatorch[%s]\"`, or point CUDA_HOME at a CUDA toolkit",
                    extra_for_driver());
    return library;
}

static bool bind_calls(void *library) {
    bool complete = true;
#define BIND(name, parameters)                                         \
    nvrtc.name = (int(*) parameters)nt_library_symbol(library, #name); \
    complete &= nvrtc.name != NULL;
    NT_NVRTC_CALLS(BIND)
#undef BIND
    nvrtc.nvrtcGetErrorString =
        (const char *(*)(int))nt_library_symbol(library, "nvrtcGetErrorString");
    return complete && nvrtc.nvrtcGetErrorString;
}

/* NVRTC asks the loader for this library by name, which a wheel's folder does not answer to. One
 * that is already open does. */
static void open_builtins(int major, int minor) {
    const char *slash = strrchr(nvrtc.path, '/');
    if (!slash) return;
    char path[NT_PATH_BYTES + 64];
    snprintf(path, sizeof path,
             NT_ON_WINDOWS ? "%.*s/nvrtc-builtins64_%d%d.dll" : "%.*s/libnvrtc-builtins.so.%d.%d",
             (int)(slash - nvrtc.path), nvrtc.path, major, minor);
    nt_library_open(path);
}

static void start(void) {
    void *library = open_library();
    if (!library) return;
    int major = 0, minor = 0, count = 0;
    if (bind_calls(library)) nvrtc.nvrtcVersion(&major, &minor);
    const int version = 1000 * major + 10 * minor;
    if (version < NT_OLDEST_CUDA) {
        SET_PROBLEM("%.1000s is not NVRTC 11.8 or newer; run `pip install \"novatorch[%s]\"`",
                    nvrtc.path, extra_for_driver());
        return;
    }
    open_builtins(major, minor);
    nvrtc.nvrtcGetNumSupportedArchs(&count);
    if (count <= MAX_CAPABILITIES) nvrtc.nvrtcGetSupportedArchs(nvrtc.capabilities);
    nvrtc.version = version;
}

const char *nt_nvrtc_problem(void) {
    static nt_once once;
    nt_run_once(&once, start);
    return nvrtc.version ? NULL : nvrtc.problem;
}

int nt_nvrtc_version(void) { return nt_nvrtc_problem() ? 0 : nvrtc.version; }

const char *nt_nvrtc_path(void) { return nt_nvrtc_problem() ? "" : nvrtc.path; }

bool nt_nvrtc_supports(int sm) {
    if (nt_nvrtc_problem()) return false;
    for (int i = 0; i < MAX_CAPABILITIES; i++)
        if (nvrtc.capabilities[i] == sm) return true;
    return false;
}

typedef struct {
    const char *items[MAX_OPTIONS];
    int count;
    char architecture[48], users[NT_PATH_BYTES];
} option_list;

static void list_options(option_list *options, const nt_target *target) {
    snprintf(options->architecture, sizeof options->architecture, "-arch=%s", target->name);
    options->count = 0;
    options->items[options->count++] = options->architecture;
    options->items[options->count++] = "-std=c++17";
    options->items[options->count++] = "-default-device";
    options->items[options->count++] = "-DNDEBUG"; /* a call to assert would serialise wgmma */
    if (target->has_wgmma) options->items[options->count++] = "-DNT_HAS_WGMMA";

    const char *users = nt_env("NOVATORCH_NVRTC_OPTIONS");
    snprintf(options->users, sizeof options->users, "%s", users ? users : "");
    char *word = options->users + strspn(options->users, " ");
    while (*word && options->count < MAX_OPTIONS) {
        options->items[options->count++] = word;
        word += strcspn(word, " ");
        while (*word == ' ') *word++ = '\0';
    }
}

static void absorb(nt_digest *digest, const char *text) {
    for (int i = 0; i < NT_COUNT_OF(digest->words); i++)
        digest->words[i] = nt_hash(text, strlen(text) + 1, digest->words[i]);
}

nt_digest nt_nvrtc_digest(const nt_source *source, const nt_target *target) {
    option_list options;
    list_options(&options, target);
    nt_digest digest = {{1, 2}};
    absorb(&digest, source->text);
    for (int i = 0; i < source->include_count; i++) absorb(&digest, source->include_texts[i]);
    for (int i = 0; i < options.count; i++) absorb(&digest, options.items[i]);
    return digest;
}

typedef struct {
    int result;
    nt_image image, log;
} outcome;

static int fetch(nt_image *output, void *program, int (*get_size)(void *, size_t *),
                 int (*get)(void *, char *)) {
    const int result = get_size(program, &output->bytes);
    if (result != NT_NVRTC_SUCCESS) return result;
    output->data = calloc(output->bytes + 1, 1);
    return output->data ? get(program, output->data) : NT_NVRTC_OUT_OF_MEMORY;
}

static outcome compile_once(const nt_source *source, const nt_target *target) {
    outcome made = {0};
    void *program = NULL;
    made.result = nvrtc.nvrtcCreateProgram(&program, source->text, "kernel", source->include_count,
                                           source->include_texts, source->include_names);
    if (made.result != NT_NVRTC_SUCCESS) return made;
    option_list options;
    list_options(&options, target);
    made.result = nvrtc.nvrtcCompileProgram(program, options.count, options.items);
    fetch(&made.log, program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
    if (made.result == NT_NVRTC_SUCCESS)
        made.result =
            target->is_ptx
                ? fetch(&made.image, program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
                : fetch(&made.image, program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN);
    nvrtc.nvrtcDestroyProgram(&program);
    return made;
}

static bool is_transient(int result) {
    return result == NT_NVRTC_OUT_OF_MEMORY || result == NT_NVRTC_PROGRAM_CREATION_FAILURE ||
           result == NT_NVRTC_INTERNAL_ERROR;
}

static outcome compile_patiently(const nt_source *source, const nt_target *target) {
    outcome made = compile_once(source, target);
    for (int retry = 0; retry < RETRIES && is_transient(made.result); retry++) {
        free(made.image.data);
        free(made.log.data);
        nt_sleep(FIRST_PAUSE_SECONDS * (1 << retry));
        made = compile_once(source, target);
    }
    return made;
}

static void forget_failure(void) {
    free(last_failure.log);
    last_failure.log = NULL;
}

nt_image nt_nvrtc_compile(const nt_source *source, const nt_target *target) {
    const double started = nt_seconds();
    const outcome made = compile_patiently(source, target);
    const char *log = made.log.data ? made.log.data : "";
    if (nt_env_integer("NOVATORCH_LOG_COMPILES", 0))
        fprintf(stderr, "novatorch: compiled %s for %s in %.2f s\n%s", source->label, target->name,
                nt_seconds() - started, log);
    if (made.result == NT_NVRTC_SUCCESS) {
        free(made.log.data);
        return made.image;
    }
    nt_fail(NT_ERROR_COMPILE, "compiling %s for %s failed with %s\n%s", source->label, target->name,
            nvrtc.nvrtcGetErrorString(made.result), log);
    free(made.image.data);
    forget_failure();
    last_failure.code = made.result;
    last_failure.log = made.log.data;
    nt_at_thread_exit(forget_failure);
    return (nt_image){0};
}

int nt_compile_error_code(void) { return last_failure.code; }

const char *nt_compile_log(void) { return last_failure.log ? last_failure.log : ""; }
