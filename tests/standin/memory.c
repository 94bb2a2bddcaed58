/* Device and pinned memory, and copies. Where the processor has protection keys, the host's code
 * cannot touch device memory, nor a kernel that of another device. */
#include <sys/mman.h>
#include <unistd.h>

#include "standin.h"

#define PINNED DEVICE_COUNT /* as an owner */
#define ALIGNMENT 256
/* Spoiling more would make the system back huge allocations that a test never touches. */
#define SPOILED_BYTES ((size_t)32 << 20)

typedef struct allocation {
    char *memory, *mapping;
    size_t bytes, mapped_bytes;
    int owner;
    struct allocation *next;
} allocation;

static allocation *allocations;
static size_t used_bytes[DEVICE_COUNT + 1];
static int keys[DEVICE_COUNT]; /* -1 without protection keys */

__attribute__((constructor)) static void make_keys(void) {
    for (int device = 0; device < DEVICE_COUNT; device++)
        keys[device] = pkey_alloc(0, PKEY_DISABLE_ACCESS);
}

void allow_access(int device) {
    for (int owner = 0; owner < DEVICE_COUNT; owner++)
        if (keys[owner] >= 0)
            pkey_set(keys[owner],
                     device == owner || device == ALL_DEVICES ? 0 : PKEY_DISABLE_ACCESS);
}

static size_t total_bytes(void) { return (size_t)setting("STANDIN_MEMORY_MB", 4096) << 20; }

static size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

/* It ends against a page that nothing may touch, and another lies before it. */
static int allocate(void **memory, size_t bytes, int owner) {
    if (bytes == 0) return NT_CU_INVALID_VALUE;
    if (bytes > total_bytes() - used_bytes[owner]) return NT_CU_OUT_OF_MEMORY;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = round_up(bytes, page);
    char *mapping = mmap(NULL, usable + 2 * page, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return NT_CU_OUT_OF_MEMORY;
    mprotect(mapping + page, usable, PROT_READ | PROT_WRITE);
    *memory = mapping + page + usable - round_up(bytes, ALIGNMENT);
    memset(*memory, GARBAGE, bytes < SPOILED_BYTES ? bytes : SPOILED_BYTES);
    if (owner != PINNED && keys[owner] >= 0)
        pkey_mprotect(mapping + page, usable, PROT_READ | PROT_WRITE, keys[owner]);

    allocation *made = malloc(sizeof *made);
    *made = (allocation){*memory, mapping, bytes, usable + 2 * page, owner, allocations};
    allocations = made;
    used_bytes[owner] += bytes;
    return NT_CU_SUCCESS;
}

static int release(void *memory, int owner) {
    finish_device(current_device());
    for (allocation **link = &allocations; *link; link = &(*link)->next) {
        allocation *found = *link;
        if (found->memory != memory || found->owner != owner) continue;
        *link = found->next;
        used_bytes[owner] -= found->bytes;
        munmap(found->mapping, found->mapped_bytes);
        free(found);
        return NT_CU_SUCCESS;
    }
    return refuse(NT_CU_INVALID_VALUE, "freeing %p, which was not allocated so", memory);
}

/* NO_DEVICE for pageable memory, or a range that leaves its allocation. */
static int owner_of(const void *memory, size_t bytes) {
    for (const allocation *item = allocations; item; item = item->next) {
        const size_t offset = (uintptr_t)memory - (uintptr_t)item->memory;
        if (offset < item->bytes && bytes <= item->bytes - offset) return item->owner;
    }
    return NO_DEVICE;
}

bool is_device_memory(const void *memory, size_t bytes) {
    const int owner = owner_of(memory, bytes);
    return owner != NO_DEVICE && owner != PINNED;
}

int cuPointerGetAttribute(void *value, int attribute, const void *address) {
    if (attribute != NT_CU_POINTER_DEVICE || !is_device_memory(address, 1))
        return NT_CU_INVALID_VALUE;
    *(int *)value = owner_of(address, 1);
    return NT_CU_SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    (void)device;
    *bytes = total_bytes();
    return NT_CU_SUCCESS;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    ENTER();
    *total = total_bytes();
    *free_bytes = *total - used_bytes[current_device()];
    return NT_CU_SUCCESS;
}

int cuMemAlloc_v2(void **memory, size_t bytes) {
    ENTER();
    return allocate(memory, bytes, current_device());
}

int cuMemFree_v2(void *memory) {
    ENTER();
    return release(memory, current_device());
}

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) {
    ENTER();
    return flags == NT_CU_HOST_PORTABLE_AND_MAPPED ? allocate(memory, bytes, PINNED)
                                                   : NT_CU_INVALID_VALUE;
}

int cuMemFreeHost(void *memory) {
    ENTER();
    return release(memory, PINNED);
}

typedef struct {
    work work;
    void *to;
    const void *from; /* NULL: fill with `value` */
    int value;
    size_t bytes;
    char staged[];
} transfer;

static void perform_transfer(work *item) {
    const transfer *copy = (transfer *)item;
    allow_access(ALL_DEVICES);
    if (copy->from) memmove(copy->to, copy->from, copy->bytes);
    else memset(copy->to, copy->value, copy->bytes);
    allow_access(NO_DEVICE);
}

static int start_transfer(void *to, const void *from, int value, size_t bytes, void *stream) {
    const bool is_staged = from && owner_of(from, bytes) == NO_DEVICE;
    transfer *copy = malloc(sizeof *copy + (is_staged ? bytes : 0));
    *copy = (transfer){{.perform = perform_transfer}, to, from, value, bytes};
    if (is_staged) copy->from = memcpy(copy->staged, from, bytes);
    const int result = enqueue(stream, &copy->work);
    return result || owner_of(to, bytes) != NO_DEVICE ? result : finish_stream(stream);
}

static int start_copy(void *to, bool to_device, const void *from, bool from_device, size_t bytes,
                      void *stream) {
    if (is_device_memory(to, bytes) == to_device && is_device_memory(from, bytes) == from_device)
        return start_transfer(to, from, 0, bytes, stream);
    return refuse(NT_CU_INVALID_VALUE, "a copy of %zu bytes has the wrong direction or range",
                  bytes);
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    ENTER();
    return start_copy(to, true, from, false, bytes, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    ENTER();
    return start_copy(to, false, from, true, bytes, stream);
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    ENTER();
    return start_copy(to, true, from, true, bytes, stream);
}

int cuMemsetD8Async(void *memory, unsigned char value, size_t bytes, void *stream) {
    ENTER();
    if (is_device_memory(memory, bytes)) return start_transfer(memory, NULL, value, bytes, stream);
    return refuse(NT_CU_INVALID_VALUE, "a fill of %zu bytes leaves device memory", bytes);
}
