/* What the stand-in driver and a kernel compiled for the host know of each other. C and C++. */
#ifndef STANDIN_SERVICES_H
#define STANDIN_SERVICES_H

#define STANDIN_LANES 32
#define STANDIN_MAX_PARAMETERS 64

typedef struct {
    unsigned x, y, z;
} standin_index;

/* Gets each lane's record, or a null pointer for a lane that takes no part. */
typedef void (*standin_combine)(void *const records[STANDIN_LANES]);

typedef enum { STANDIN_FLOAT16, STANDIN_BFLOAT16, STANDIN_TF32 } standin_operands;

typedef struct {
    standin_index thread, block, threads, blocks;
    unsigned lane;
    char *dynamic_shared;

    /* Waits for the whole block. Returns how many threads passed a true `vote`. */
    int (*barrier)(int vote);
    /* Waits for the lanes of `mask`, and has `combine` run once over their records. */
    void (*meet)(unsigned mask, void *record, standin_combine combine);
    void (*trap)(void);

    unsigned (*shared_address)(const void *pointer);
    void (*copy_async)(unsigned to, const void *from, int valid);
    void (*copy_commit)(void);
    void (*copy_wait)(int pending);
    void (*load_matrices)(unsigned *fragments, unsigned row_address, int transpose);
    void (*mma)(float *c, const unsigned *a, unsigned b0, unsigned b1, standin_operands operands);

    float (*widen_float16)(unsigned short bits);
    unsigned short (*narrow_float16)(float value);
} standin_services;

/* A module exports one of these for each kernel, as standin_entry_NAME. */
typedef struct {
    void (*run)(void *const *arguments);
    int max_threads;
    int parameter_count;
    unsigned parameter_bytes[STANDIN_MAX_PARAMETERS];
} standin_entry;

#endif
