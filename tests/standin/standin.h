/* What the parts of the stand-in driver share. One lock covers all of them but the compiler. */
#ifndef STANDIN_H
#define STANDIN_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/nvrtc.h"
#include "device/services.h"

#define EXPORTED __attribute__((visibility("default")))
/* Through these the compiler holds each definition to the prototype that the runtime calls. */
#define DECLARE_CALL(name, parameters) EXPORTED int name parameters;
NT_DRIVER_CALLS(DECLARE_CALL)
NT_NVRTC_CALLS(DECLARE_CALL)

#define DEVICE_COUNT 2
/* What fresh memory holds: a NaN in every float format. */
#define GARBAGE 0xff
/* An image of the stand-in compiler is this, the target's name, a space and a library's path. */
#define IMAGE_MARK "standin "

/* ---- devices.c ---- */

long setting(const char *variable, long usual);
int capability(void);
size_t block_shared_bytes(void);
int current_device(void); /* -1 if the thread has none */
/* The result that STANDIN_FAIL orders for this call, or 0. */
int injected_failure(const char *call);
/* Prints why, and returns `result`. */
int refuse(int result, const char *format, ...) NT_PRINTF(2);
/* From now on every call on this device fails, as after a fault on a GPU. */
void poison(int device, int result);
int poison_of(int device);

int enter(const char *call);
void leave(const int *unused);
/* Opens a call that needs a sound context, and holds the lock until it returns. */
#define ENTER()                                                          \
    __attribute__((cleanup(leave))) const int refusal = enter(__func__); \
    if (refusal) return refusal

/* ---- memory.c ---- */

#define NO_DEVICE (-1)
#define ALL_DEVICES DEVICE_COUNT
/* Lets this thread touch the memory of one device, of all or of none. */
void allow_access(int device);
bool is_device_memory(const void *memory, size_t bytes);

/* ---- streams.c ---- */

/* Work waits in its stream until something depends on it, so that a missing wait shows. */
typedef struct work {
    void (*perform)(struct work *work);
    struct work *next;
    int device;
} work;

/* Takes malloc'd work, and frees it once it is done. Returns a CUresult. */
int enqueue(void *stream, work *item);
int finish_stream(void *stream);
void finish_device(int device);

/* ---- blocks.c ---- */

typedef struct {
    const char *name;
    const standin_entry *entry;
    void *const *arguments;
    standin_index blocks, threads;
    char *static_shared;
    size_t static_shared_bytes, dynamic_shared_bytes;
} launch;

extern standin_services services;

/* Returns a CUresult. */
int run_grid(const launch *grid);
/* For a kernel's thread: ends the launch. */
_Noreturn void fault(int result, const char *why);
/* The 16 aligned bytes at a shared-memory address; a fault if they are not there. */
char *shared_chunk(unsigned address);

/* ---- matrices.c ---- */

void load_matrices(unsigned *fragments, unsigned row_address, int transpose);
void mma(float *c, const unsigned *a, unsigned b0, unsigned b1, standin_operands operands);

#endif
