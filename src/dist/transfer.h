/* The life of a transfer. Two ops stand for it, one that begins it and one that awaits it, and a
 * compiled graph records both. Each also updates the group's `turn`, a token that no kernel
 * touches, so that no rewrite drops a transfer or changes their order. */
#ifndef NT_DIST_TRANSFER_H
#define NT_DIST_TRANSFER_H

#include "dist/group.h"

struct nt_transfer {
    nt_object object;
    nt_group *group; /* NULL once the group has let go of it, or if there is nothing to move */
    nt_collective collective;
    const char *name; /* a literal */
    char text[NT_COLLECTIVE_TEXT_BYTES];
    bool involves_all;

    nt_tensor *sent, *received; /* as the transport has them; NULL once finished */
    nt_tensor *result;          /* the caller's tensor; NULL if this rank gets nothing */
    int divisor;

    nt_stream *stream; /* the caller's when it began, under NCCL */
    nt_event *event;   /* NCCL's */
    nt_transfer *next;
};

/* It belongs to the current scope, and has its own copy of the messages. */
nt_transfer *nt_transfer_new(const char *name, nt_collective collective);
/* Begins a transfer whose tensors and text are set. The group holds it until it has ended. */
void nt_transfer_begin(nt_transfer *transfer, nt_group *group);

#endif
