/* Making the ranks' models the same. */
#include "base/map.h"
#include "dist/group.h"
#include "novatorch/novatorch.h"

#define CHUNK_BYTES (32 << 20)

enum { COUNT, ELEMENTS, DIGEST, FACTS };

void nt_check_alike(nt_group *group, nt_tensors tensors) {
    if (!nt_all_present("check_alike", tensors) || !nt_group_ok("check_alike", group) ||
        group->place.size == 1)
        return;
    int64_t own[FACTS] = {tensors.count};
    for (int i = 0; i < tensors.count; i++) {
        const nt_tensor *x = tensors.items[i];
        const nt_ints shape = nt_shape(x);
        const uint64_t seed =
            (uint64_t)own[DIGEST] * 64 + 2 * (uint64_t)nt_dtype_of(x) + nt_requires_grad(x);
        own[ELEMENTS] += nt_numel(x);
        own[DIGEST] = (int64_t)nt_hash(shape.items, (size_t)shape.count * sizeof(int64_t), seed);
    }
    const nt_scope scope = nt_scope_begin();
    /* It may be the first collective, which binds NCCL to its GPU. */
    const nt_options place = {NT_INT64, tensors.count ? nt_device_of(tensors.items[0]) : NT_CPU};
    nt_tensor *gathered = nt_empty(NT_SHAPE(group->place.size, FACTS), place);
    nt_transfer_wait(nt_all_gather(group, gathered, nt_from_data(own, NT_SHAPE(FACTS), place)));
    const int64_t *first =
        nt_data(nt_to(gathered, (nt_options){.device = NT_CPU}, NT_PRESERVE_FORMAT, false));
    for (int rank = 1; rank < group->place.size && !nt_failed(); rank++) {
        const int64_t *other = first + rank * FACTS;
        if (other[DIGEST] == first[DIGEST]) continue;
        nt_fail(
            NT_ERROR_RUNTIME,
            "the ranks' models differ: rank %d has %lld tensors with %lld values, and rank %d "
            "has %lld with %lld; build them with the same shapes, dtypes, order and requires_grad",
            nt_rank_in_world(&group->place, 0), (long long)first[COUNT], (long long)first[ELEMENTS],
            nt_rank_in_world(&group->place, rank), (long long)other[COUNT],
            (long long)other[ELEMENTS]);
    }
    nt_scope_end(scope);
}

/* Writes are untracked: a forward pass whose backward is yet to come may have saved a buffer. */
static void broadcast_together(nt_group *group, nt_tensors tensors, int root) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor **runs = nt_scope_alloc((size_t)tensors.count, sizeof(nt_tensor *));
    for (int i = 0; runs && i < tensors.count; i++)
        runs[i] = nt_reshape(nt_untracked(tensors.items[i]), NT_SHAPE(nt_numel(tensors.items[i])));
    nt_tensor *flat = runs ? nt_cat((nt_tensors){runs, tensors.count}, 0) : NULL;
    nt_transfer_wait(nt_broadcast(group, flat, root));
    int64_t offset = 0;
    for (int i = 0; root != group->place.rank && i < tensors.count; i++) {
        nt_tensor *x = tensors.items[i];
        nt_copy_(nt_untracked(x), nt_view(nt_narrow(flat, 0, offset, nt_numel(x)), nt_shape(x)),
                 false);
        offset += nt_numel(x);
    }
    nt_scope_end(scope);
}

void nt_broadcast_all(nt_group *group, nt_tensors tensors, int root) {
    if (!nt_all_present("broadcast", tensors) || !nt_group_ok("broadcast", group) ||
        group->place.size == 1)
        return;
    const nt_scope scope = nt_scope_begin();
    nt_tensor **chunk = nt_scope_alloc((size_t)tensors.count, sizeof(nt_tensor *));
    for (nt_dtype dtype = NT_BOOL; dtype < NT_DTYPE_COUNT && !nt_failed(); dtype++) {
        int count = 0;
        size_t bytes = 0;
        for (int i = 0; i < tensors.count; i++) {
            nt_tensor *x = tensors.items[i];
            if (nt_dtype_of(x) != dtype) continue;
            if (count && (bytes >= CHUNK_BYTES ||
                          !nt_same_device(nt_device_of(x), nt_device_of(chunk[0])))) {
                broadcast_together(group, (nt_tensors){chunk, count}, root);
                bytes = count = 0;
            }
            chunk[count++] = x;
            bytes += (size_t)nt_numel(x) * nt_dtype_size(dtype);
        }
        if (count) broadcast_together(group, (nt_tensors){chunk, count}, root);
    }
    nt_scope_end(scope);
}
