#include "cuda/fft/cufft.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/object.h"
#include "base/system.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/libraries.h"

/* The values of cufft.h that we use. */
enum { R2C = 0x2a, C2C = 0x29, D2Z = 0x6a, Z2Z = 0x69, FORWARD = -1, INVERSE = 1 };
enum { MOST_PLANS = 64 }; /* of a GPU, where each holds memory; then the table starts afresh */

/* Each returns 0 for success. */
#define CALLS(X)                                                                                  \
    X(Create, (int *plan))                                                                        \
    X(Destroy, (int plan))                                                                        \
    X(SetAutoAllocation, (int plan, int allocates))                                               \
    X(MakePlanMany64,                                                                             \
      (int plan, int rank, long long *lengths, long long *in_shape, long long in_stride,          \
       long long in_distance, long long *out_shape, long long out_stride, long long out_distance, \
       int type, long long batch, size_t *workspace_bytes))                                       \
    X(SetWorkArea, (int plan, void *workspace))                                                   \
    X(SetStream, (int plan, void *stream))                                                        \
    X(XtExec, (int plan, void *in, void *out, int direction))

#define MEMBER(name, parameters) int(*name) parameters;
static struct { CALLS(MEMBER) } cufft;

typedef struct {
    int handle;
    bool exists, is_usable;
    size_t workspace_bytes;
} plan;

static bool is_loaded;
static nt_mutex lock; /* held through a call, since the stream is set in the plan */
static nt_map plans[NT_MAX_GPUS];

static void open_library(void) {
    char path[NT_PATH_BYTES];
    void *library = nt_cuda_open_math_library("cufft", path);
    is_loaded = library != NULL;
#define FIND(name, parameters) \
    is_loaded =                \
        is_loaded && (cufft.name = (int(*) parameters)nt_library_symbol(library, "cufft" #name));
    CALLS(FIND)
}

bool nt_cufft_load(void) {
    static nt_once once;
    if (once.done) return is_loaded;
    nt_blocking_begin();
    nt_run_once(&once, open_library);
    nt_blocking_end();
    return is_loaded;
}

bool nt_cufft_takes(const nt_call *call) {
    const nt_fft_attrs *attrs = call->attrs;
    const nt_array *in = call->in, *out = call->out;
    const bool is_real = in->dtype != out->dtype;
    return nt_cuda_vendor_allowed() && nt_kind_of(out->dtype) == NT_KIND_COMPLEX &&
           !attrs->doubles && !(is_real && attrs->inverse) && attrs->length > 1 &&
           in->shape[2] == 1 && in->shape[1] == attrs->length &&
           out->shape[1] == (is_real ? attrs->length / 2 + 1 : attrs->length) &&
           (uintptr_t)in->data % nt_dtype_size(out->dtype) == 0;
}

static void forget(void *value) {
    plan *entry = value;
    if (entry->exists) cufft.Destroy(entry->handle);
    free(entry);
}

static plan *plan_for(const nt_call *call) {
    const nt_dtype dtype = call->in->dtype;
    const int type = dtype == NT_FLOAT32     ? R2C
                     : dtype == NT_FLOAT64   ? D2Z
                     : dtype == NT_COMPLEX64 ? C2C
                                             : Z2Z;
    long long key[] = {call->in->shape[1], call->in->shape[0], type};
    nt_map *known = &plans[call->device.index];
    plan *entry = nt_map_get(known, key, sizeof key);
    if (entry) return entry;
    if (known->count >= MOST_PLANS) nt_map_clear(known, forget);
    entry = nt_allocate(1, sizeof *entry);
    if (!entry) return NULL;
    entry->exists = !cufft.Create(&entry->handle);
    entry->is_usable = entry->exists && !cufft.SetAutoAllocation(entry->handle, 0) &&
                       !cufft.MakePlanMany64(entry->handle, 1, key, NULL, 1, 0, NULL, 1, 0, type,
                                             key[1], &entry->workspace_bytes);
    if (nt_map_put(known, key, sizeof key, entry)) return entry;
    forget(entry);
    return NULL;
}

bool nt_cufft_run(const nt_call *call, size_t workspace_bytes) {
    if (nt_failed() || !nt_cufft_load() || !nt_cuda_flush(call)) return false;
    const int direction = ((const nt_fft_attrs *)call->attrs)->inverse ? INVERSE : FORWARD;
    nt_lock(&lock);
    const plan *entry = plan_for(call);
    const bool is_done =
        entry && entry->is_usable && entry->workspace_bytes <= workspace_bytes &&
        (!entry->workspace_bytes || !cufft.SetWorkArea(entry->handle, call->workspace)) &&
        !cufft.SetStream(entry->handle, call->stream->handle) &&
        !cufft.XtExec(entry->handle, call->in->data, call->out->data, direction);
    nt_unlock(&lock);
    return is_done;
}
