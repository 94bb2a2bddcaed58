/* Ops that address memory through tensors of indices. A kernel skips an element whose index is out
 * of range (a read gives zero) and reports the index under the call's name. */
#ifndef NT_DISPATCH_ATTRS_INDEXING_H
#define NT_DISPATCH_ATTRS_INDEXING_H

#include "dispatch/both/combining.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(index);
NT_DECLARE_OP(index_put);
NT_DECLARE_OP(flip);
NT_DECLARE_OP(embedding);
NT_DECLARE_OP(embedding_backward);

/* One map serves subscripts, gather, scatter and index_select. It takes a position p of the picked
 * values to the element of the indexed array at
 *     sum over d of p[d] * strides[walks[d]]  +  sum over k of index_k[p] * strides[indexes[k]].
 * The indices are int64, with the rank of the picked values, to whose shape they broadcast.
 *
 * nt_op_index      in: array, indices...          out: picked values (contiguous)
 * nt_op_index_put  in: array, values, indices...  out: the array itself, changed in place
 * The array and the values have one dtype and any strides; values are already expanded. Among
 * repeated indices any one wins, unless they are combined. Sums of 16-bit floats are made in
 * float32 and rounded once, and those of bool are `or`. The later ways of combining take only
 * float32, float64 and int64. Under NT_FLAG_DETERMINISTIC the positions count in row-major order.
 * nt_op_index, and nt_op_index_put with NT_COMBINE_REPLACE, only move bytes. */
typedef struct {
    int index_count;
    int8_t walks[NT_MAX_DIMS]; /* -1: this dimension of the picked values walks none of the array */
    int8_t indexes[NT_MAX_DIMS];
    bool wrap; /* a negative index counts from the end; otherwise it is out of range */
    nt_combine combine;
} nt_index_attrs;

/* Lays out the table that a call of nt_op_index_put needs in its workspace, and returns its size.
 * That is 0 unless it adds 16-bit floats. */
size_t nt_prepare_sum_table(const nt_call *call, nt_sum_table *table);

/* nt_op_flip  in: x, of any real dtype and strides  out: contiguous
 * Only the CPU has a kernel. A GPU gathers through reversed indices as fast as it copies. */
typedef struct {
    uint32_t dims; /* a bit for each one that is reversed */
} nt_flip_attrs;

/* nt_op_embedding           in: weight [rows, width], ids [count]    out: [count, width]
 * nt_op_embedding_backward  in: gradient [count, width], ids [count] out: [rows, width], all of it
 * All are contiguous; ids are int64 and the rest one float dtype. The backward kernel sums in the
 * compute dtype, repeats bit for bit under NT_FLAG_DETERMINISTIC, and skips bad ids in silence. */
typedef struct {
    int64_t padding_index; /* its row gets zeros; -1 for none */
} nt_embedding_attrs;

#endif
