/* Indexed reads and writes, for the ops of dispatch/attrs/indexing.h. */
#ifndef NT_CUDA_INDEX_INDEX_H
#define NT_CUDA_INDEX_INDEX_H

#include "cuda/index/index_args.h"
#include "cuda/runtime/launch.h"
#include "dispatch/attrs/indexing.h"

/* The operands of the map that nt_index_attrs describes. */
typedef struct {
    nt_index_attrs attrs;
    const nt_array *array, *values, *indices;
    bool silent;     /* bad indices are not reported */
    int64_t skipped; /* an index that is passed over, or -1 */
} nt_index_map;

/* `action` is NT_INDEX_READ, NT_INDEX_WRITE or NT_INDEX_COMBINE. The last takes a call of
 * nt_op_index_put, whose workspace is as nt_prepare_sum_table asks. */
void nt_cuda_index_visit(const nt_call *call, const nt_index_map *map, int action);

/* A write in row-major order, which uses the call's workspace. */
void nt_cuda_index_put_ordered(const nt_call *call, const nt_index_map *map);
size_t nt_cuda_index_ordered_bytes(const nt_call *call, const nt_index_map *map);

#endif
