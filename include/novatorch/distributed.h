/* Training on several processes ("ranks"): collectives on NCCL or MPI, and averaged gradients.
 *
 * Every rank makes the same calls, in the same order, from one thread at a time. If a rank dies,
 * hangs or makes another call, each of the others prints which and ends its process with status 1.
 * This is the one case in which the library exits: a thread inside a collective cannot be freed. */
#ifndef NOVATORCH_DISTRIBUTED_H
#define NOVATORCH_DISTRIBUTED_H

#include "novatorch/tensor.h"

typedef struct nt_group nt_group;

/* Either takes tensors on any device, through a copy if it must. */
typedef enum {
    NT_BACKEND_MPI, /* moves host memory; the ranks come from `novatorch run`, mpirun or srun */
    NT_BACKEND_NCCL /* moves the memory of one GPU in each rank */
} nt_backend;

/* A member left zero comes from the launcher's environment. */
typedef struct {
    nt_backend backend;
    int rank, size;         /* both, or neither */
    const char *address;    /* of rank 0's machine, as MASTER_ADDR */
    int port;               /* as MASTER_PORT; the ranks meet on the next one */
    double timeout_seconds; /* for which a rank may keep the others waiting; by default 600 */
} nt_group_options;

/* The group of all ranks, the "world". It waits for them. A process is in one world at a time, and
 * leaves when that is released. Without a launcher, it has this process alone and opens nothing. */
NT_API nt_group *nt_group_new(const nt_group_options *options);
/* A group of some of the world's ranks, in which they count from 0 in the order of `ranks`. Every
 * rank of the world calls it alike; to one that is left out, nt_group_rank is -1 and the group is
 * of no use. A world on NCCL has only NCCL subgroups. A timeout of 0 stands for the world's. */
NT_API nt_group *nt_subgroup_new(nt_group *world, nt_ints ranks, nt_backend backend,
                                 double timeout_seconds);
/* Finishes what was started, and leaves before the group is released. It is of no use afterwards,
 * nor are its subgroups. */
NT_API void nt_group_leave(nt_group *group);
NT_API int nt_group_rank(const nt_group *group);
NT_API int nt_group_size(const nt_group *group);

/* What the launcher's environment says: this process's number in the job, the number of processes,
 * and its number among those on its machine. Without a launcher they are 0, 1 and 0. */
NT_API int nt_world_rank(void);
NT_API int nt_world_size(void);
NT_API int nt_local_rank(void);
/* The index of this rank's GPU: its local rank, or 0 if Slurm shows each task only its own. */
NT_API int nt_local_gpu(void);

typedef enum {
    NT_RANKS_SUM,
    NT_RANKS_MEAN,
    NT_RANKS_PRODUCT,
    NT_RANKS_MIN,
    NT_RANKS_MAX
} nt_combiner;

/* A collective that has begun. Leave its tensors alone until nt_transfer_wait. */
typedef struct nt_transfer nt_transfer;

/* None of these records a gradient. `gathered` and `whole` have `size` times the elements of the
 * other tensor, rank after rank. */
NT_API nt_transfer *nt_broadcast(nt_group *group, nt_tensor *x, int root);
NT_API nt_transfer *nt_all_reduce(nt_group *group, nt_tensor *x, nt_combiner how);
NT_API nt_transfer *nt_reduce(nt_group *group, nt_tensor *x, int root, nt_combiner how);
NT_API nt_transfer *nt_all_gather(nt_group *group, nt_tensor *gathered, nt_tensor *part);
NT_API nt_transfer *nt_reduce_scatter(nt_group *group, nt_tensor *part, nt_tensor *whole,
                                      nt_combiner how);

/* Each rank sends the others consecutive runs of `sent`, and gets theirs in `received`. The counts
 * are of elements, one for each rank. */
NT_API nt_transfer *nt_all_to_all(nt_group *group, nt_tensor *received, nt_tensor *sent,
                                  nt_ints received_counts, nt_ints sent_counts);

#define NT_MAX_TAG 32766

/* Messages between two ranks arrive in order. MPI matches only those with the same tag, from 0 to
 * NT_MAX_TAG, and NCCL ignores it. */
typedef struct {
    int peer, tag;
    bool is_sent;
    int64_t count; /* of elements */
} nt_message;

/* Sends and receives, which only the peers need match. The messages take consecutive runs of `sent`
 * and `received`, and none waits for another. On NCCL, a group of more than two ranks must have run
 * a collective first. */
NT_API nt_transfer *nt_exchange(nt_group *group, nt_tensor *received, nt_tensor *sent,
                                const nt_message *messages, int count);
NT_API nt_transfer *nt_send(nt_group *group, nt_tensor *x, int peer, int tag);
NT_API nt_transfer *nt_receive(nt_group *group, nt_tensor *x, int peer, int tag);

/* Makes the result usable. With NCCL the current stream waits, and not the host. Inside a compiled
 * call, a transfer and the wait for it are recorded like other ops. */
NT_API void nt_transfer_wait(nt_transfer *transfer);
/* The same, but it leaves a recorded transfer in its graph outside of a compiled call too. Use it
 * where the graph is sure to run soon, as in a backward pass, since the other ranks wait for it. */
NT_API void nt_transfer_join(nt_transfer *transfer);
NT_API bool nt_transfer_done(nt_transfer *transfer);
/* Returns when every rank has called it. */
NT_API void nt_barrier(nt_group *group);

/* Fails on every rank unless all pass tensors of the same shapes, dtypes and need of gradients. */
NT_API void nt_check_alike(nt_group *group, nt_tensors tensors);
/* Gives every rank the values of `root`, in few transfers, and waits. */
NT_API void nt_broadcast_all(nt_group *group, nt_tensors tensors, int root);

/* Averages the gradients of `parameters` over the ranks, in buckets of about `bucket_bytes` (by
 * default 25 MiB) that leave while the backward pass goes on. A rank that does not use a parameter
 * counts as zero, and one that no rank uses keeps no gradient. It stops when it is released. */
typedef struct nt_reducer nt_reducer;
NT_API nt_reducer *nt_reducer_new(nt_group *group, nt_tensors parameters, size_t bucket_bytes);
/* Call it with each forward pass. With `average`, one more backward pass averages what the
 * gradients then hold. Without, they add up on this rank alone. */
NT_API void nt_reducer_prepare(nt_reducer *reducer, bool average);

#endif
