/* Bindings for process groups. novatorch.distributed builds on them. */
#include "bindings.h"

#define GROUP HANDLE(0)
#define COMBINER(at) (nt_combiner) choose("distributed", "op", TEXT(at), "SUM AVG PRODUCT MIN MAX")
#define BACKEND(at) (BOOL(at) ? NT_BACKEND_NCCL : NT_BACKEND_MPI)
#define TRANSFER(begun) from_handle(begun, "Transfer")

/* `fields` has the peer, the tag, whether it is sent, and the count, of one message after another.
 */
static nt_transfer *exchange(nt_group *group, nt_tensor *received, nt_tensor *sent,
                             nt_ints fields) {
    const int count = fields.count / 4;
    nt_message *messages = nt_scope_alloc((size_t)count + 1, sizeof *messages);
    for (int i = 0; messages && i < count; i++) {
        const int64_t *field = fields.items + 4 * (size_t)i;
        messages[i] = (nt_message){(int)field[0], (int)field[1], field[2] != 0, field[3]};
    }
    return nt_exchange(group, received, sent, messages, count);
}

BINDING(
    INTERNAL,
    "_group_new(bool nccl, int rank, int size, str? address, int port, float timeout) -> object",
    "Joins a group. Zeros come from the environment.",
    from_handle(nt_group_new(&(nt_group_options){BACKEND(0), (int)INT(1), (int)INT(2), TEXT(3),
                                                 (int)INT(4), FLOAT(5)}),
                "Group"))
BINDING(INTERNAL, "_subgroup_new(Group world, int[] ranks, bool nccl, float timeout) -> object",
        "Makes a group of some ranks.",
        from_handle(nt_subgroup_new(GROUP, INTS(1), BACKEND(2), FLOAT(3)), "Group"))
ACTION(INTERNAL, "_group_leave(Group group)", "Leaves it.", nt_group_leave(GROUP))
BINDING(INTERNAL, "_group_place(Group group) -> tuple[int, ...]", "This rank, and the size.",
        from_ints(NT_INTS(nt_group_rank(GROUP), nt_group_size(GROUP))))
BINDING(INTERNAL, "_world_rank() -> int", "The rank that the launcher gave.", nt_world_rank())
BINDING(INTERNAL, "_world_size() -> int", "How many ranks the launcher started.", nt_world_size())
BINDING(INTERNAL, "_local_gpu() -> int", "The GPU that is this rank's own.", nt_local_gpu())

BINDING(INTERNAL, "_broadcast(Group group, Tensor tensor, int root) -> object", "Begins it.",
        TRANSFER(nt_broadcast(GROUP, TENSOR(1), (int)INT(2))))
BINDING(INTERNAL, "_all_reduce(Group group, Tensor tensor, str op) -> object", "Begins it.",
        TRANSFER(nt_all_reduce(GROUP, TENSOR(1), COMBINER(2))))
BINDING(INTERNAL, "_reduce(Group group, Tensor tensor, int root, str op) -> object", "Begins it.",
        TRANSFER(nt_reduce(GROUP, TENSOR(1), (int)INT(2), COMBINER(3))))
BINDING(INTERNAL, "_all_gather(Group group, Tensor gathered, Tensor part) -> object", "Begins it.",
        TRANSFER(nt_all_gather(GROUP, TENSOR(1), TENSOR(2))))
BINDING(INTERNAL, "_reduce_scatter(Group group, Tensor part, Tensor whole, str op) -> object",
        "Begins it.", TRANSFER(nt_reduce_scatter(GROUP, TENSOR(1), TENSOR(2), COMBINER(3))))
BINDING(INTERNAL,
        "_all_to_all(Group group, Tensor received, Tensor sent, int[] received_counts, int[] "
        "sent_counts) -> object",
        "Begins it.", TRANSFER(nt_all_to_all(GROUP, TENSOR(1), TENSOR(2), INTS(3), INTS(4))))
BINDING(INTERNAL, "_send(Group group, Tensor tensor, int peer, int tag) -> object", "Begins it.",
        TRANSFER(nt_send(GROUP, TENSOR(1), (int)INT(2), (int)INT(3))))
BINDING(INTERNAL, "_receive(Group group, Tensor tensor, int peer, int tag) -> object", "Begins it.",
        TRANSFER(nt_receive(GROUP, TENSOR(1), (int)INT(2), (int)INT(3))))
BINDING(INTERNAL, "_exchange(Group group, Tensor received, Tensor sent, int[] messages) -> object",
        "Begins it.", TRANSFER(exchange(GROUP, TENSOR(1), TENSOR(2), INTS(3))))
ACTION(INTERNAL, "_transfer_join(Transfer transfer)",
       "Makes its result usable, and leaves a recorded transfer in its graph.",
       nt_transfer_join(HANDLE(0)))
ACTION(INTERNAL, "_transfer_wait(Transfer transfer)", "Makes its result usable.",
       nt_transfer_wait(HANDLE(0)))
BINDING(INTERNAL, "_transfer_done(Transfer transfer) -> bool", "Whether it has finished.",
        nt_transfer_done(HANDLE(0)))

ACTION(INTERNAL, "_check_alike(Group group, Tensor[] tensors)", "Raises unless all ranks' match.",
       nt_check_alike(GROUP, TENSORS(1)))
ACTION(INTERNAL, "_broadcast_all(Group group, Tensor[] tensors, int root=0)",
       "Copies the root's values.", nt_broadcast_all(GROUP, TENSORS(1), (int)INT(2)))
BINDING(INTERNAL, "_reducer_new(Group group, Tensor[] parameters, int bucket_bytes) -> object",
        "What averages their gradients.",
        from_handle(nt_reducer_new(GROUP, TENSORS(1), (size_t)INT(2)), "Reducer"))
ACTION(INTERNAL, "_reducer_prepare(Reducer reducer, bool average)", "Notes a forward pass.",
       nt_reducer_prepare(HANDLE(0), BOOL(1)))
