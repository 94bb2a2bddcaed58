/* Modules, kernels and launches. An image of the stand-in compiler names a library that runs on the
 * host. One of the real NVRTC is only checked, and launching its kernels does nothing. */
#include <dlfcn.h>
#include <elf.h>
#include <link.h>

#undef NT_VERSION /* elf.h has its own */
#include "standin.h"

#define STATIC_SHARED_LIMIT (48 << 10)
#define ARGUMENT_LIMIT 4096
#define ARGUMENT_ALIGNMENT 128

typedef struct {
    int device;
    void *library; /* NULL for an image of NVRTC */
    size_t static_shared_bytes;
    size_t image_bytes;
    char image[];
} module;

typedef struct {
    const module *module;
    const standin_entry *entry;
    size_t dynamic_shared_limit;
    char name[];
} kernel;

/* Nothing is ever unloaded. This list tells a leak checker so. */
static struct kept {
    void *memory;
    struct kept *next;
} * kept;

static void *keep(size_t bytes) {
    struct kept *item = malloc(sizeof *item);
    *item = (struct kept){calloc(1, bytes), kept};
    kept = item;
    return item->memory;
}

static size_t size_of_image(const char *image) {
    if (strncmp(image, ELFMAG, SELFMAG) != 0) return strlen(image) + 1;
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    return header.e_shoff; /* the names lie before the table of sections */
}

static int find_thread_storage(struct dl_phdr_info *info, size_t info_bytes, void *context) {
    (void)info_bytes;
    module *loaded = context;
    if (strcmp(info->dlpi_name, strchr(loaded->image + strlen(IMAGE_MARK), ' ') + 1) != 0) return 0;
    for (int i = 0; i < info->dlpi_phnum; i++)
        if (info->dlpi_phdr[i].p_type == PT_TLS)
            loaded->static_shared_bytes = info->dlpi_phdr[i].p_memsz;
    return 1;
}

static int open_library(module *loaded) {
    const char *target = loaded->image + strlen(IMAGE_MARK), *refused = getenv("STANDIN_REFUSE");
    if (refused && refused[0] && strncmp(target, refused, strlen(refused)) == 0)
        return target[0] == 's' ? NT_CU_NO_BINARY_FOR_GPU : NT_CU_UNSUPPORTED_PTX_VERSION;
    loaded->library = dlopen(strchr(target, ' ') + 1, RTLD_NOW | RTLD_LOCAL);
    if (!loaded->library) return refuse(NT_CU_INVALID_IMAGE, "%s", dlerror());
    *(const standin_services **)dlsym(loaded->library, "standin") = &services;
    dl_iterate_phdr(find_thread_storage, loaded);
    return NT_CU_SUCCESS;
}

int cuModuleLoadData(void **handle, const void *image) {
    ENTER();
    const size_t bytes = size_of_image(image);
    module *loaded = keep(sizeof *loaded + bytes);
    loaded->device = current_device();
    loaded->image_bytes = bytes;
    memcpy(loaded->image, image, bytes);
    *handle = loaded;
    return strncmp(image, IMAGE_MARK, strlen(IMAGE_MARK)) == 0 ? open_library(loaded)
                                                               : NT_CU_SUCCESS;
}

static bool image_has(const module *loaded, const char *name) {
    char section[512], entry[512];
    snprintf(section, sizeof section, ".text.%s", name);
    snprintf(entry, sizeof entry, ".entry %s(", name);
    return memmem(loaded->image, loaded->image_bytes, section, strlen(section) + 1) ||
           memmem(loaded->image, loaded->image_bytes, entry, strlen(entry));
}

int cuModuleGetFunction(void **function, void *handle, const char *name) {
    ENTER();
    const module *loaded = handle;
    char symbol[512];
    snprintf(symbol, sizeof symbol, "standin_entry_%s", name);
    const standin_entry *entry = loaded->library ? dlsym(loaded->library, symbol) : NULL;
    if (loaded->library ? !entry || !dlsym(loaded->library, name) : !image_has(loaded, name))
        return NT_CU_NOT_FOUND;
    kernel *found = keep(sizeof *found + strlen(name) + 1);
    *found = (kernel){loaded, entry, STATIC_SHARED_LIMIT};
    memcpy(found->name, name, strlen(name));
    *function = found;
    return NT_CU_SUCCESS;
}

/* The static shared memory of one kernel cannot be told from that of the others in its module. */
int cuFuncGetAttribute(int *value, int attribute, void *function) {
    ENTER();
    *value = 0;
    return function && attribute == NT_CU_STATIC_SHARED_BYTES ? NT_CU_SUCCESS : NT_CU_INVALID_VALUE;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
    ENTER();
    if (attribute != NT_CU_DYNAMIC_SHARED_BYTES || (size_t)value > block_shared_bytes())
        return NT_CU_INVALID_VALUE;
    ((kernel *)function)->dynamic_shared_limit = (size_t)value;
    return NT_CU_SUCCESS;
}

EXPORTED int cuFuncGetParamInfo(void *function, size_t index, size_t *offset, size_t *bytes) {
    const standin_entry *entry = ((kernel *)function)->entry;
    if (!entry || index >= (size_t)entry->parameter_count) return NT_CU_INVALID_VALUE;
    *offset = 0;
    for (size_t i = 0; i < index; i++) *offset += entry->parameter_bytes[i];
    *bytes = entry->parameter_bytes[index];
    return NT_CU_SUCCESS;
}

typedef struct {
    work work;
    const module *module;
    launch grid;
    void *arguments[STANDIN_MAX_PARAMETERS];
    char values[];
} launch_work;

static void perform_launch(work *item) {
    launch_work *queued = (launch_work *)item;
    if (poison_of(item->device)) return;
    /* Looking a thread-local symbol up makes the loader allocate this thread's storage. */
    if (dlsym(queued->module->library, "standin_shared_anchor"))
        dlinfo(queued->module->library, RTLD_DI_TLS_DATA, &queued->grid.static_shared);
    allow_access(item->device);
    poison(item->device, run_grid(&queued->grid));
    allow_access(NO_DEVICE);
}

static int enqueue_launch(const kernel *chosen, const nt_cu_launch *shape, void **arguments) {
    const standin_entry *entry = chosen->entry;
    size_t bytes = 0;
    for (int i = 0; i < entry->parameter_count; i++) bytes += entry->parameter_bytes[i];
    if (bytes > ARGUMENT_LIMIT)
        return refuse(NT_CU_INVALID_VALUE, "%s takes %zu bytes of arguments", chosen->name, bytes);
    launch_work *queued =
        malloc(sizeof *queued + bytes + (size_t)entry->parameter_count * ARGUMENT_ALIGNMENT);
    queued->work.perform = perform_launch;
    queued->module = chosen->module;
    queued->grid = (launch){chosen->name,
                            entry,
                            queued->arguments,
                            {shape->blocks[0], shape->blocks[1], shape->blocks[2]},
                            {shape->threads[0], shape->threads[1], shape->threads[2]},
                            .static_shared_bytes = chosen->module->static_shared_bytes,
                            .dynamic_shared_bytes = shape->shared_bytes};
    char *value = queued->values;
    for (int i = 0; i < entry->parameter_count; i++) {
        value += -(uintptr_t)value % ARGUMENT_ALIGNMENT;
        queued->arguments[i] = memcpy(value, arguments[i], entry->parameter_bytes[i]);
        value += entry->parameter_bytes[i];
    }
    return enqueue(shape->stream, &queued->work);
}

static const char *flaw_of(const kernel *chosen, const nt_cu_launch *shape) {
    const unsigned *blocks = shape->blocks, *threads = shape->threads;
    const uint64_t thread_count = (uint64_t)threads[0] * threads[1] * threads[2];
    const unsigned cluster = shape->attribute_count ? shape->attributes[0].value[0] : 1;
    if (chosen->module->device != current_device()) return "it was loaded on another device";
    if (blocks[0] - 1 >= INT32_MAX || blocks[1] - 1 >= 65535 || blocks[2] - 1 >= 65535)
        return "the grid is empty or too large";
    if (thread_count == 0 || thread_count > 1024 || threads[2] > 64)
        return "the block is empty or too large";
    if (chosen->entry && thread_count > (uint64_t)chosen->entry->max_threads)
        return "the block is larger than its __launch_bounds__";
    if (shape->shared_bytes > chosen->dynamic_shared_limit) return "too much shared memory";
    if (cluster > 1 && (chosen->entry || capability() < 90)) return "there are no clusters here";
    return blocks[0] % cluster ? "the grid is no multiple of the cluster" : NULL;
}

static int start_launch(const nt_cu_launch *shape, const kernel *chosen, void **arguments,
                        void **extra) {
    const char *flaw = extra ? "`extra` is not served" : flaw_of(chosen, shape);
    if (flaw) return refuse(NT_CU_INVALID_VALUE, "cannot launch %s: %s", chosen->name, flaw);
    return chosen->entry ? enqueue_launch(chosen, shape, arguments) : NT_CU_SUCCESS;
}

int cuLaunchKernelEx(const nt_cu_launch *shape, void *function, void **arguments, void **extra) {
    enum { COOPERATIVE = 2, COOPERATIVE_LAUNCH_TOO_LARGE = 720 };
    ENTER();
    /* Only one block runs at a time here. */
    if (shape->attribute_count && shape->attributes->id == COOPERATIVE)
        return COOPERATIVE_LAUNCH_TOO_LARGE;
    return start_launch(shape, function, arguments, extra);
}

int cuLaunchKernel(void *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads_x, unsigned threads_y, unsigned threads_z,
                   unsigned shared_bytes, void *stream, void **arguments, void **extra) {
    ENTER();
    const nt_cu_launch shape = {{blocks_x, blocks_y, blocks_z},
                                {threads_x, threads_y, threads_z},
                                shared_bytes,
                                .stream = stream};
    return start_launch(&shape, function, arguments, extra);
}

/* Checks the limits that do not depend on the element's size, and describes nothing. */
EXPORTED int cuTensorMapEncodeTiled(void *map, int dtype, unsigned rank, void *base,
                                    const uint64_t *extents, const uint64_t *stride_bytes,
                                    const unsigned *box, const unsigned *steps, int interleave,
                                    int swizzle, int promotion, int fill) {
    (void)dtype, (void)interleave, (void)swizzle, (void)promotion, (void)fill;
    bool sound = (uintptr_t)map % 64 == 0 && (uintptr_t)base % 16 == 0 && rank - 1 < 5;
    for (unsigned d = 0; sound && d < rank; d++)
        sound = extents[d] - 1 <= UINT32_MAX && box[d] - 1 < 256 && steps[d] - 1 < 8 &&
                (d == 0 || (stride_bytes[d - 1] % 16 == 0 && stride_bytes[d - 1] >> 40 == 0));
    if (!sound) return refuse(NT_CU_INVALID_VALUE, "a tensor map is beyond the TMA's limits");
    memset(map, 0, 128);
    return NT_CU_SUCCESS;
}
