/* Naming and choosing devices, and the process-wide flags. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "tensor/tensor.h"

const nt_gpu_backend *nt_gpu;

static const char *const type_names[NT_DEVICE_TYPE_COUNT] = {"default", "cpu", "cuda", "meta"};
static _Thread_local nt_device default_device = {NT_DEVICE_CPU, 0};
static _Thread_local int current_gpu;

nt_label nt_device_text(nt_device device) {
    nt_label label;
    const char *name = (unsigned)device.type < NT_DEVICE_TYPE_COUNT ? type_names[device.type] : "?";
    if (device.type == NT_DEVICE_CUDA && device.index >= 0)
        snprintf(label.str, sizeof label.str, "%s:%d", name, device.index);
    else snprintf(label.str, sizeof label.str, "%s", name);
    return label;
}

nt_device nt_device_parse(const char *text) {
    if (!text) text = "";
    const size_t length = strcspn(text, ":");
    const char *digits = text[length] ? text + length + 1 : NULL;
    const size_t digit_count = digits ? strspn(digits, "0123456789") : 0;
    const bool index_ok = !digits || (digit_count > 0 && digit_count < 5 && !digits[digit_count]);
    for (nt_device_type type = NT_DEVICE_CPU; index_ok && type < NT_DEVICE_TYPE_COUNT; type++) {
        if (strlen(type_names[type]) != length || memcmp(text, type_names[type], length) != 0)
            continue;
        if (type != NT_DEVICE_CUDA) return (nt_device){type, 0};
        return NT_CUDA(digits ? (int)strtol(digits, NULL, 10) : -1);
    }
    nt_fail(NT_ERROR_RUNTIME, "device: got '%.100s'; pass 'cpu', 'cuda', 'cuda:N' or 'meta'", text);
    return NT_CPU;
}

static nt_device spelled_out(nt_device device) {
    if (device.type == NT_DEVICE_DEFAULT) device = default_device;
    if (device.type != NT_DEVICE_CUDA) device.index = 0;
    else if (device.index < 0) device.index = current_gpu;
    return device;
}

bool nt_same_device(nt_device a, nt_device b) {
    a = spelled_out(a), b = spelled_out(b);
    return a.type == b.type && a.index == b.index;
}

nt_device nt_device_resolve(nt_device device) {
    nt_startup();
    device = spelled_out(device);
    if ((unsigned)device.type >= NT_DEVICE_TYPE_COUNT)
        nt_fail(NT_ERROR_VALUE, "device: %d is not a type of device", (int)device.type);
    else if (device.type != NT_DEVICE_CUDA) return device;
    else if (device.index >= NT_MAX_GPUS)
        nt_fail(NT_ERROR_DEVICE, "device: got cuda:%d; a process can use %d GPUs at most",
                device.index, NT_MAX_GPUS);
    else if (!nt_failed() && nt_gpu->open(device.index)) return device;
    return NT_CPU; /* a harmless stand-in: the thread has an error */
}

nt_device nt_default_device(void) { return default_device; }

void nt_set_default_device(nt_device device) {
    if (device.type != NT_DEVICE_DEFAULT) default_device = device;
}

int nt_cuda_device_count(void) {
    nt_startup();
    const int count = nt_gpu->count();
    return count < NT_MAX_GPUS ? count : NT_MAX_GPUS;
}

nt_device nt_best_device(void) { return nt_cuda_device_count() ? NT_CUDA(current_gpu) : NT_CPU; }

int nt_cuda_current_device(void) { return current_gpu; }

void nt_cuda_set_device(int index) {
    /* A known GPU needs no check, so that the old one can be restored after an error. */
    if (index >= 0 && index < nt_cuda_device_count()) current_gpu = index;
    else nt_device_resolve(NT_CUDA(index));
}

nt_device_properties nt_device_describe(nt_device device) {
    nt_device_properties properties = {.name = "CPU"};
    device = nt_device_resolve(device);
    if (device.type == NT_DEVICE_CUDA) {
        nt_gpu->describe(device.index, &properties);
    } else {
        size_t available;
        nt_host_memory(&available, &properties.total_bytes);
        properties.processors = nt_usable_cores();
    }
    return properties;
}

void nt_synchronize(nt_device device) {
    nt_finish_recorded("the host waited for the device");
    device = nt_device_resolve(device);
    if (device.type == NT_DEVICE_CUDA) nt_gpu->synchronize(device.index);
}

void nt_memory_info(nt_device device, size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = *total_bytes = 0;
    device = nt_device_resolve(device);
    if (device.type == NT_DEVICE_CUDA) nt_gpu->memory_info(device.index, free_bytes, total_bytes);
    else if (!nt_failed()) nt_host_memory(free_bytes, total_bytes);
}

static atomic_bool flags[NT_FLAG_COUNT] = {[NT_FLAG_CONV_TF32] = true, [NT_FLAG_CUDNN] = true};

bool nt_flag_get(nt_flag flag) {
    if ((unsigned)flag >= NT_FLAG_COUNT || !flags[flag]) return false;
    const bool is_tf32 = flag == NT_FLAG_MATMUL_TF32 || flag == NT_FLAG_CONV_TF32;
    return !is_tf32 || nt_env_integer("NOVATORCH_NO_TF32", 0) == 0;
}

void nt_flag_set(nt_flag flag, bool on) {
    nt_finish_recorded("a flag was set");
    if ((unsigned)flag < NT_FLAG_COUNT) flags[flag] = on;
}

bool nt_cuda_can_access_peer(int index, int peer) {
    index = nt_device_resolve(NT_CUDA(index)).index;
    peer = nt_device_resolve(NT_CUDA(peer)).index;
    return !nt_failed() && index != peer && nt_gpu->can_access_peer(index, peer);
}
