/* NVIDIA's run-time compiler, opened at first use. */
#ifndef NT_CUDA_RUNTIME_NVRTC_H
#define NT_CUDA_RUNTIME_NVRTC_H

#include "cuda/runtime/sources.h"
#include "cuda/runtime/target.h"

/* nvrtcResult */
enum {
    NT_NVRTC_SUCCESS = 0,
    NT_NVRTC_OUT_OF_MEMORY = 1,
    NT_NVRTC_PROGRAM_CREATION_FAILURE = 2,
    NT_NVRTC_INVALID_INPUT = 3,
    NT_NVRTC_INVALID_OPTION = 5,
    NT_NVRTC_COMPILATION = 6,
    NT_NVRTC_INTERNAL_ERROR = 11
};

#define NT_NVRTC_CALLS(X)                                                                       \
    X(nvrtcVersion, (int *major, int *minor))                                                   \
    X(nvrtcGetNumSupportedArchs, (int *count))                                                  \
    X(nvrtcGetSupportedArchs, (int *capabilities))                                              \
    X(nvrtcCreateProgram, (void **program, const char *text, const char *name, int count,       \
                           const char *const *include_texts, const char *const *include_names)) \
    X(nvrtcDestroyProgram, (void **program))                                                    \
    X(nvrtcCompileProgram, (void *program, int count, const char *const *options))              \
    X(nvrtcGetProgramLogSize, (void *program, size_t *bytes))                                   \
    X(nvrtcGetProgramLog, (void *program, char *log))                                           \
    X(nvrtcGetCUBINSize, (void *program, size_t *bytes))                                        \
    X(nvrtcGetCUBIN, (void *program, char *image))                                              \
    X(nvrtcGetPTXSize, (void *program, size_t *bytes))                                          \
    X(nvrtcGetPTX, (void *program, char *image))

/* NULL if NVRTC can be used; otherwise cause and cure. None of these four sets an error. */
const char *nt_nvrtc_problem(void);
int nt_nvrtc_version(void); /* 1000 * major + 10 * minor; 0 without NVRTC */
const char *nt_nvrtc_path(void);
bool nt_nvrtc_supports(int sm);

/* A cubin, or PTX with its NUL. Free `data`, which is NULL if there is no image. */
typedef struct {
    char *data;
    size_t bytes;
} nt_image;

/* A hash of all that decides the image, but for NVRTC's version. It needs no NVRTC. */
typedef struct {
    uint64_t words[2];
} nt_digest;

nt_digest nt_nvrtc_digest(const nt_source *source, const nt_target *target);

/* Retries a failure that is not the source's fault. A lasting one is NT_ERROR_COMPILE. */
nt_image nt_nvrtc_compile(const nt_source *source, const nt_target *target);

#endif
