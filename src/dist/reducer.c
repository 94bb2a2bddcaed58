/* Averages gradients over the ranks while the backward pass runs.
 *
 * Buckets take the parameters from the last to the first, which is about the order in which their
 * gradients come. They leave strictly in turn, so ranks that use different parameters stay in step;
 * those still incomplete leave when the pass ends. After its gradients, a bucket has one value for
 * each parameter, which tells whether any rank had a gradient for it. */
#include <stdlib.h>

#include "dist/group.h"
#include "ops/ops.h"

#define DEFAULT_BUCKET_BYTES (25 << 20)
#define ALIGNMENT 16 /* elements; kernels are fastest on aligned tensors */

typedef struct {
    int first, count; /* of the slots */
    int64_t elements;
    int arrived;
    nt_tensor *flat;
    nt_transfer *transfer;
} bucket;

typedef struct {
    nt_reducer *reducer;
    nt_tensor *parameter;
    nt_hook_handle *hook;
    bucket *bucket;
    int64_t offset;
    bool arrived;
} slot;

struct nt_reducer {
    nt_object object;
    nt_group *group;
    int passes_to_average;
    bool in_pass;
    int slot_count, bucket_count, sent_count;
    slot *slots;
    bucket *buckets;
};

/* The slot's part of its bucket, laid out as a gradient of its parameter is. */
static nt_tensor *part_of(const slot *s) {
    nt_layout layout;
    nt_layout_like(&layout, "grad", &s->parameter->layout, nt_dtype_of(s->parameter),
                   NT_PRESERVE_FORMAT);
    return nt_untracked(nt_as_strided(s->bucket->flat, nt_layout_shape(&layout),
                                      (nt_ints){layout.strides, layout.ndim}, s->offset));
}

static void send_bucket(nt_reducer *r, bucket *b) {
    const nt_scope scope = nt_scope_begin();
    const slot *slots = r->slots + b->first;
    /* It is new each time, because the last one's parts are gradients that the program may hold. */
    b->flat =
        nt_retain(nt_zeros(NT_SHAPE(b->elements + b->count), nt_options_of(slots->parameter)));
    nt_tensor *uses = nt_fill_(nt_narrow(b->flat, 0, b->elements, b->count), 1);
    for (int i = 0; i < b->count; i++) {
        nt_tensor *gradient = nt_grad(slots[i].parameter);
        if (gradient) nt_copy_(part_of(&slots[i]), nt_detach(gradient), false);
        else nt_fill_(nt_select(uses, 0, i), 0);
    }
    b->transfer = nt_retain(nt_all_reduce(r->group, b->flat, NT_RANKS_MEAN));
    nt_scope_end(scope);
}

/* Only a rank that lacks a gradient reads the bucket's last values, and so waits for the device. */
static void take_averages(const nt_reducer *r, const bucket *b) {
    const nt_scope scope = nt_scope_begin();
    nt_transfer_join(b->transfer);
    for (int i = 0; i < b->count && !nt_failed(); i++) {
        const slot *s = &r->slots[b->first + i];
        nt_tensor *own = nt_grad(s->parameter);
        if (own && !nt_is_sparse(own)) nt_set_data(own, part_of(s));
        else if (own || nt_item(nt_select(b->flat, 0, b->elements + i)) > 0)
            nt_set_grad(s->parameter, part_of(s));
    }
    nt_scope_end(scope);
}

static nt_tensor *finish_pass(void *context, nt_tensor *unused) {
    nt_reducer *r = context;
    while (r->sent_count < r->bucket_count) send_bucket(r, &r->buckets[r->sent_count++]);
    for (int i = 0; i < r->bucket_count; i++) take_averages(r, &r->buckets[i]);
    return unused;
}

/* It also runs after a pass that failed. */
static void forget_pass(void *context) {
    nt_reducer *r = context;
    for (bucket *b = r->buckets; b < r->buckets + r->bucket_count; b++) {
        nt_release(b->flat);
        nt_release(b->transfer);
        *b = (bucket){.first = b->first, .count = b->count, .elements = b->elements};
    }
    for (int i = 0; i < r->slot_count; i++) r->slots[i].arrived = false;
    r->sent_count = 0;
    r->in_pass = false;
    nt_release(r);
}

static nt_tensor *gradient_arrived(void *context, nt_tensor *parameter) {
    slot *s = context;
    nt_reducer *r = s->reducer;
    if (!r->in_pass) {
        if (r->passes_to_average == 0) return NULL;
        r->passes_to_average--;
        r->in_pass = true;
        nt_after_backward((nt_hook){finish_pass, forget_pass, nt_retain(r)});
    }
    if (s->bucket->flat)
        return nt_fail(NT_ERROR_RUNTIME,
                       "DistributedDataParallel: a parameter %s got a second gradient after its "
                       "first was sent; with checkpoint, pass use_reentrant=False",
                       nt_shape_text(parameter).str);
    s->bucket->arrived += !s->arrived;
    s->arrived = true;
    while (r->sent_count < r->bucket_count &&
           r->buckets[r->sent_count].arrived == r->buckets[r->sent_count].count)
        send_bucket(r, &r->buckets[r->sent_count++]);
    if (r->group->backend == NT_BACKEND_MPI) nt_group_progress(r->group, false);
    return NULL;
}

static void destroy(void *object) {
    nt_reducer *r = object;
    for (int i = 0; i < r->slot_count; i++) {
        nt_remove_hook(r->slots[i].hook);
        nt_release(r->slots[i].hook);
        nt_release(r->slots[i].parameter);
    }
    nt_release(r->group);
    free(r->slots);
    free(r->buckets);
    free(r);
}

static bool fits(const nt_reducer *r, const bucket *b, const nt_tensor *x, size_t bucket_bytes) {
    const nt_tensor *first = r->slots[b->first].parameter;
    return nt_dtype_of(x) == nt_dtype_of(first) &&
           nt_same_device(nt_device_of(x), nt_device_of(first)) &&
           (size_t)(b->elements + nt_numel(x)) * nt_dtype_size(nt_dtype_of(x)) <= bucket_bytes;
}

static void add_parameter(nt_reducer *r, nt_tensor *x, size_t bucket_bytes) {
    for (int i = 0; i < r->slot_count; i++)
        if (r->slots[i].parameter == x) return; /* tied */
    if (r->bucket_count == 0 || !fits(r, &r->buckets[r->bucket_count - 1], x, bucket_bytes))
        r->buckets[r->bucket_count++].first = r->slot_count;
    bucket *b = &r->buckets[r->bucket_count - 1];
    slot *s = &r->slots[r->slot_count++];
    *s = (slot){r, nt_retain(x), NULL, b, b->elements, false};
    s->hook = nt_retain(nt_register_post_accumulate_hook(x, (nt_hook){gradient_arrived, NULL, s}));
    b->elements += nt_round_up(nt_numel(x), ALIGNMENT);
    b->count++;
}

nt_reducer *nt_reducer_new(nt_group *group, nt_tensors parameters, size_t bucket_bytes) {
    nt_check_alike(group, parameters);
    const nt_scope scope = nt_scope_begin();
    nt_reducer *r = nt_failed() ? NULL : nt_scope_adopt(nt_object_new(sizeof *r, destroy));
    if (r) {
        r->group = nt_retain(group);
        r->slots = nt_allocate((size_t)parameters.count + 1, sizeof *r->slots);
        r->buckets = nt_allocate((size_t)parameters.count + 1, sizeof *r->buckets);
    }
    for (int i = parameters.count - 1; i >= 0 && !nt_failed() && group->place.size > 1; i--)
        if (nt_requires_grad(parameters.items[i]))
            add_parameter(r, parameters.items[i],
                          bucket_bytes ? bucket_bytes : DEFAULT_BUCKET_BYTES);
    return nt_scope_end_keeping(scope, r);
}

void nt_reducer_prepare(nt_reducer *reducer, bool average) {
    if (!reducer) return;
    reducer->passes_to_average =
        average ? (int)nt_min64(reducer->passes_to_average + 1, INT16_MAX) : 0;
}
