/* Finds the fastest of several ways to do one op by timing them, and keeps the answer on disk. */
#ifndef NT_CUDA_RUNTIME_AUTOTUNE_H
#define NT_CUDA_RUNTIME_AUTOTUNE_H

#include "cuda/runtime/launch.h"

#define NT_MAX_RIVALS 8

typedef struct {
    const char *name;
    bool (*load)(void); /* only for a library: loads it, and tells whether it is there */
} nt_rival;

typedef struct {
    const nt_call *call;
    /* Contests with equal bytes here and the same rivals share a winner on one kind of card. */
    const void *key;
    size_t key_bytes;
    nt_rival rivals[NT_MAX_RIVALS]; /* the first is the favourite, and wins unless clearly beaten */
    int count;
    double clocks; /* roughly what one run takes */
    /* Does the whole op. False, with no error, if that rival turns out not to do it. */
    bool (*run)(const void *context, int rival);
    const void *context;
} nt_contest;

/* The index of the winner. Unless that is on disk, it runs each rival many times, and waits. */
int nt_contest_winner(const nt_contest *contest);

#endif
