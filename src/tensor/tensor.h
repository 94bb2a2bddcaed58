/* The inside of a tensor and of its storage. */
#ifndef NT_TENSOR_TENSOR_H
#define NT_TENSOR_TENSOR_H

#include "base/compiler.h"
#include "novatorch/transforms.h"
#include "tensor/allocator.h"
#include "tensor/layout.h"

typedef struct {
    nt_object object;
    nt_saved_error error;
} nt_failure;

#define NT_MAX_LEVELS 8 /* of vmap, and of forward mode */

typedef struct {
    nt_level level;
    int64_t stride_bytes;
} nt_sample_axis;

/* Where the samples of a mapped storage lie. ops/batching/levels.h explains them. */
typedef struct {
    nt_object object;
    struct nt_storage *memory; /* it starts with the first sample */
    int count;
    nt_sample_axis axes[NT_MAX_LEVELS];
} nt_samples;

/* The id of the newest level of vmap in any thread. While it is 0, no storage is mapped. */
extern _Atomic uint64_t nt_latest_level;

typedef struct nt_storage {
    nt_object object;
    char *data; /* NULL if there are no bytes, or on the meta device */
    size_t bytes;
    nt_device device;
    bool pinned;
    bool exposed;                 /* its address is known outside, so it can change unseen */
    bool copy_is_unawaited;       /* see nt_finish_blocking_copy */
    _Atomic uint64_t writes;      /* every write by an op, whichever tensor it went through */
    _Atomic(nt_block *) block;    /* another thread may attach it, by running this one's graph */
    void (*release)(void *owner); /* for memory that is not ours */
    void *owner;
    struct nt_storage *former; /* its memory before a move, which someone outside may still use */
    struct nt_sparse_parts *sparse; /* if set, these are the values, and there is no `data` */
    const char *why_read_only;      /* unless NULL, an op that would write fails with this */
    int seals;                      /* see nt_seal */
    /* The same values in another dtype, for whoever keeps one here. A later write outdates it. */
    nt_tensor *cached_cast;
    uint64_t writes_when_cast;
    nt_samples *samples;   /* under vmap, in place of `data`; `bytes` is then one sample's */
    uint64_t birth;        /* nt_latest_level when it was made */
    nt_max_align small[1]; /* the bytes of a host number */

    /* While one of these is set, `data` cannot be used before nt_storage_settle. */
    bool deferred;                          /* it gets its memory when that is first needed */
    _Atomic(struct nt_recorded *) recorded; /* the recorded ops that touch it and have yet to run */
    nt_failure *failure;                    /* why the ops that were to write it did not */
    int recorded_index;
    atomic_bool has_recorded_write;
    bool is_recorded_result; /* it is the new result of one of those ops */
} nt_storage;

/* Whether this thread is in a compiled call or has recorded ops. New storages are then deferred. */
extern _Thread_local bool nt_recording;
/* Filled at start-up. Runs the list that touches the storage, or with NULL, that of this thread. */
extern void (*nt_run_recorded)(nt_storage *storage, const char *reason);

/* Makes `data` real and current, for reading or for writing. It may fail. */
void nt_storage_settle(nt_storage *storage, bool to_write, const char *reason);
/* Gives a deferred storage this block. */
void nt_storage_attach(nt_storage *storage, nt_block *block);
/* For a wait, an event or a change of setting, which must come after all earlier ops. */
void nt_finish_recorded(const char *reason);

/* Autograd's count of writes, shared by a base, its views and `detach`. */
typedef struct {
    nt_object object;
    _Atomic uint64_t count;
} nt_version_counter;

/* A node can fill it without keeping the tensor alive. */
typedef struct {
    nt_object object;
    nt_tensor *grad;
} nt_grad_cell;

/* Why an in-place op on a view cannot be differentiated. Views of it inherit the reason. */
typedef enum {
    NT_VIEW_IS_PLAIN,
    NT_VIEW_IS_PIECE,       /* see nt_guard_pieces */
    NT_VIEW_IS_UNRECORDED,  /* it was made while gradients were off, and has no `base` */
    NT_VIEW_HIDES_GRADIENT, /* the same, of a tensor that requires a gradient */
} nt_view_kind;

struct nt_tensor {
    nt_object object;
    nt_storage *storage;
    nt_version_counter *version;
    nt_layout layout;
    bool is_number;

    /* What follows is autograd's. This room only releases it. */
    bool requires_grad;
    nt_view_kind view_kind;
    struct nt_node *node; /* which made it, as its output `output_index`; NULL for a leaf */
    int output_index;
    nt_tensor *base;   /* of a view: the tensor at the root of the chain of views */
    uint64_t rewrites; /* how often an in-place op replaced its history; of a view, its base's
                        * count when `node` was last right */
    nt_grad_cell *grad;
    struct nt_hook_handle *hooks;     /* of a leaf */
    struct nt_hook_handle *retainer;  /* the hook on `node` that fills `grad` */
    _Atomic(nt_tensor *) saved_alias; /* what the nodes that save it as an input keep */
    _Atomic(struct nt_duals *) duals; /* its tangents, and its views' */

    void *wrapper;
    void (*take_over)(void *wrapper);
};

/* A storage with no memory yet. The reference is the caller's. */
nt_storage *nt_storage_new(nt_device device, size_t bytes);
/* These give the new tensor to the current scope. `device` is resolved. */
nt_tensor *nt_tensor_new(const nt_layout *layout, nt_device device);
/* Another layout over x's storage, with x's version counter and no history. */
nt_tensor *nt_tensor_alias(const nt_tensor *x, const nt_layout *layout);
/* Gives x a version counter of its own. */
void nt_tensor_restart_version(nt_tensor *x);

/* The dtype and device that `options` stand for, given the dtype to use by default. */
nt_options nt_options_resolve(nt_options options, nt_dtype fallback);

/* Where x starts, if memory that only we know were at 0: that is aligned, and may be yet to come.
 * For checks of alignment and overlap. */
static inline uintptr_t nt_address_of(const nt_tensor *x) {
    const uintptr_t base = x->storage->exposed ? (uintptr_t)x->storage->data : 0;
    return base + (size_t)x->layout.offset * nt_dtype_size(x->layout.dtype);
}

/* False, with the error set, if the storage is read-only. */
bool nt_storage_may_change(const nt_storage *storage);

bool nt_refuse_reading_samples(void); /* sets the error, and is false */

/* Settles x's storage. NULL if it has no memory, or after an error. */
void *nt_first_element(const nt_tensor *x, bool to_write, const char *reason);

/* Whether only one tensor refers to the storage. */
static inline bool nt_storage_is_unshared(const nt_storage *storage) {
    return storage->object.references == (storage->recorded ? 2 : 1);
}

/* Whether each byte of the storage belongs to x, provided that x's elements are distinct. */
static inline bool nt_fills_storage(const nt_tensor *x) {
    return (size_t)nt_layout_count(&x->layout) * nt_dtype_size(x->layout.dtype) ==
           x->storage->bytes;
}

static inline nt_operand_rank nt_rank_of(const nt_tensor *x) {
    return x->is_number ? NT_RANK_NUMBER : x->layout.ndim ? NT_RANK_TENSOR : NT_RANK_ZERO_DIM;
}

/* A 0-d CPU tensor may stand beside tensors of any device. */
static inline bool nt_is_host_scalar(const nt_tensor *x) {
    return x->layout.ndim == 0 && x->storage->device.type == NT_DEVICE_CPU;
}

/* Whether an in-place op on its base has outdated this view's history. */
static inline bool nt_view_is_stale(const nt_tensor *x) {
    return x->base && x->base->rewrites != x->rewrites && x->base->storage == x->storage;
}

static inline bool nt_needs_grad(const nt_tensor *x) {
    return x && (nt_view_is_stale(x) ? x->base->requires_grad : x->requires_grad);
}

#endif
