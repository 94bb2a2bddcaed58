/* Devices, contexts, and the failures that a test orders. */
#include <pthread.h>
#include <stdarg.h>

#include "standin.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int poisons[DEVICE_COUNT]; /* a context is the address of one of these */
static _Thread_local int *current_context;

long setting(const char *variable, long usual) {
    const char *text = getenv(variable);
    return text && text[0] ? strtol(text, NULL, 10) : usual;
}

int capability(void) { return (int)setting("STANDIN_CAPABILITY", 80); }

size_t block_shared_bytes(void) {
    const int sm = capability();
    return (size_t)1024 * (sm < 80 ? 64 : sm == 80 ? 163 : sm == 90 || sm == 100 ? 227 : 99);
}

int current_device(void) { return current_context ? (int)(current_context - poisons) : NO_DEVICE; }

/* The count starts again whenever the variable changes. */
int injected_failure(const char *call) {
    static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;
    static char last_order[128];
    static long failures;
    const char *order = getenv("STANDIN_FAIL");
    const size_t length = strlen(call);
    if (!order || strncmp(order, call, length) != 0 || order[length] != '=') return 0;
    char *end = NULL;
    const int result = (int)strtol(order + length + 1, &end, 10);
    pthread_mutex_lock(&counting);
    if (strcmp(order, last_order) != 0) failures = 0;
    snprintf(last_order, sizeof last_order, "%s", order);
    const bool fails = *end != 'x' || failures++ < strtol(end + 1, NULL, 10);
    pthread_mutex_unlock(&counting);
    return fails ? result : 0;
}

int refuse(int result, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("stand-in driver: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return result;
}

void poison(int device, int result) { poisons[device] = result; }

int poison_of(int device) { return poisons[device]; }

int enter(const char *call) {
    pthread_mutex_lock(&lock);
    if (!current_context) return refuse(NT_CU_INVALID_CONTEXT, "%s has no context", call);
    return *current_context ? *current_context : injected_failure(call);
}

void leave(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

EXPORTED int cuDriverGetVersion(int *version) {
    *version = (int)setting("STANDIN_DRIVER_VERSION", 13000);
    return NT_CU_SUCCESS;
}

int cuInit(unsigned flags) {
    if (flags) return NT_CU_INVALID_VALUE;
    return setting("STANDIN_DEVICES", DEVICE_COUNT) ? injected_failure(__func__) : NT_CU_NO_DEVICE;
}

int cuGetErrorString(int result, const char **text) {
    switch (result) {
    case NT_CU_INVALID_VALUE: *text = "invalid argument"; break;
    case NT_CU_OUT_OF_MEMORY: *text = "out of memory"; break;
    case NT_CU_INVALID_HANDLE: *text = "invalid resource handle"; break;
    case NT_CU_ILLEGAL_ADDRESS: *text = "an illegal memory access was encountered"; break;
    case NT_CU_MISALIGNED_ADDRESS: *text = "misaligned address"; break;
    case NT_CU_LAUNCH_FAILED: *text = "unspecified launch failure"; break;
    default: *text = NULL; return NT_CU_INVALID_VALUE;
    }
    return NT_CU_SUCCESS;
}

int cuDeviceGetCount(int *count) {
    const long wanted = setting("STANDIN_DEVICES", DEVICE_COUNT);
    *count = wanted < DEVICE_COUNT ? (int)wanted : DEVICE_COUNT;
    return NT_CU_SUCCESS;
}

int cuDeviceGet(int *device, int index) {
    *device = index;
    return index >= 0 && index < DEVICE_COUNT ? NT_CU_SUCCESS : NT_CU_INVALID_VALUE;
}

int cuDeviceGetName(char *name, int bytes, int device) {
    snprintf(name, (size_t)bytes, "Stand-in GPU %d", device);
    return NT_CU_SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    (void)device;
    switch (attribute) {
    case NT_CU_PROCESSORS: *value = (int)setting("STANDIN_PROCESSORS", 4); break;
    case NT_CU_CLOCK_KHZ:
    case NT_CU_MEMORY_CLOCK_KHZ: *value = 1000000; break;
    case NT_CU_MEMORY_BUS_BITS: *value = 64; break;
    case NT_CU_L2_BYTES: *value = 4 << 20; break;
    case NT_CU_MAJOR: *value = capability() / 10; break;
    case NT_CU_MINOR: *value = capability() % 10; break;
    case NT_CU_BLOCK_SHARED_BYTES: *value = (int)block_shared_bytes(); break;
    default: return refuse(NT_CU_INVALID_VALUE, "device attribute %d is not served", attribute);
    }
    return NT_CU_SUCCESS;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &poisons[device];
    return injected_failure(__func__);
}

int cuDeviceCanAccessPeer(int *can, int device, int peer) {
    *can = device != peer && setting("STANDIN_PEERS", 1);
    return NT_CU_SUCCESS;
}

int cuCtxEnablePeerAccess(void *peer_context, unsigned flags) {
    ENTER();
    static bool is_enabled[DEVICE_COUNT];
    if (flags || peer_context == current_context || !setting("STANDIN_PEERS", 1))
        return refuse(NT_CU_INVALID_VALUE, "that context cannot be a peer");
    if (is_enabled[current_device()]) return NT_CU_PEER_ACCESS_ALREADY_ENABLED;
    is_enabled[current_device()] = true;
    return NT_CU_SUCCESS;
}

int cuCtxGetCurrent(void **context) {
    *context = current_context;
    return NT_CU_SUCCESS;
}

int cuCtxSetCurrent(void *context) {
    current_context = context;
    return NT_CU_SUCCESS;
}
