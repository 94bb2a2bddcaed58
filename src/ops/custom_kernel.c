/* Users' own GPU kernels: each argument is checked against the type of its parameter. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/map.h"
#include "base/system.h"
#include "cuda/custom/custom.h"
#include "dispatch/apply.h"
#include "dispatch/attrs/custom.h"

#define MAX_NAME_LENGTH 200

_Static_assert(NT_SIGNATURE_CAPACITY == NT_MAX_KERNEL_PARAMETERS, "one limit on parameters");

/* One for each text. It is never destroyed, as its module is never unloaded. */
struct nt_custom_kernel {
    nt_object object;
    char *text, name[MAX_NAME_LENGTH + 1];
    atomic_bool has_signature;
    nt_signature signature;
};

static nt_mutex lock;
static nt_map kernels; /* by text */

const nt_op nt_op_custom = {.name = "custom kernel",
                            .inputs = "inputs...",
                            .outputs = "outputs...",
                            .attrs_bytes = sizeof(nt_custom_attrs),
                            .has_effects = true,
                            .takes_float8 = true,
                            NT_CUDA_KERNEL(custom)};

static bool is_identifier(const char *name) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_') length++;
    return length > 0 && length <= MAX_NAME_LENGTH && !name[length] &&
           !isdigit((unsigned char)name[0]);
}

/* Takes the text. */
static nt_custom_kernel *kernel_of(nt_text *text, const char *name) {
    nt_lock(&lock);
    nt_custom_kernel *kernel = nt_map_get(&kernels, text->str, text->length);
    if (!kernel && (kernel = nt_object_new(sizeof *kernel, free))) {
        memcpy(kernel->name, name, strlen(name) + 1);
        if (nt_map_put(&kernels, text->str, text->length, kernel)) {
            kernel->text = text->str;
            *text = (nt_text){0};
        } else {
            free(kernel);
            kernel = NULL;
        }
    }
    nt_unlock(&lock);
    nt_text_free(text);
    return kernel;
}

static bool is_number_type(nt_parameter_type type) {
    return type.kind != NT_TYPE_OTHER && type.kind != NT_TYPE_BFLOAT &&
           (type.kind != NT_TYPE_FLOAT || type.bytes >= sizeof(float));
}

static bool learn_signature(nt_custom_kernel *kernel, nt_device device) {
    nt_signature signature;
    if (!nt_custom_signature(device, kernel->text, kernel->name, &signature)) return false;
    if (signature.count > NT_MAX_KERNEL_PARAMETERS)
        return nt_fail(NT_ERROR_VALUE, "%s: it has %d parameters; a kernel may have %d",
                       kernel->name, signature.count, NT_MAX_KERNEL_PARAMETERS);
    for (int i = 0; i < signature.count; i++)
        if (!signature.parameters[i].is_pointer && !is_number_type(signature.parameters[i]))
            return nt_fail(NT_ERROR_TYPE,
                           "%s: parameter %d cannot be passed; make it a pointer, a bool, an "
                           "integer, a float or a double",
                           kernel->name, i + 1);
    nt_lock(&lock);
    if (!kernel->has_signature) kernel->signature = signature;
    kernel->has_signature = true;
    nt_unlock(&lock);
    return true;
}

nt_custom_kernel *nt_compile_kernel(const char *source, const char *name) {
    if (!source || !name || !is_identifier(name))
        return nt_fail(NT_ERROR_VALUE,
                       "compile_kernel: got the name '%.64s'; pass a source, and the plain name of "
                       "an extern \"C\" __global__ function in it",
                       name ? name : "");
    const nt_device device = nt_device_resolve(NT_CUDA(-1));
    nt_text text = {0};
    nt_custom_text(&text, source, name);
    nt_custom_kernel *kernel = nt_failed() ? NULL : kernel_of(&text, name);
    nt_text_free(&text);
    if (!kernel || (!kernel->has_signature && !learn_signature(kernel, device))) return NULL;
    return nt_scope_hold(kernel);
}

/* NT_DTYPE_DEFAULT for void, float4 and the like, which may look at any tensor. */
static nt_dtype dtype_pointed_to(nt_parameter_type type) {
    static const nt_dtype by_kind_and_bytes[][9] = {
        [NT_TYPE_BOOL] = {[1] = NT_BOOL},
        [NT_TYPE_SIGNED] = {[1] = NT_INT8, [2] = NT_INT16, [4] = NT_INT32, [8] = NT_INT64},
        [NT_TYPE_UNSIGNED] = {[1] = NT_UINT8, [2] = NT_UINT16, [4] = NT_UINT32, [8] = NT_UINT64},
        [NT_TYPE_FLOAT] = {[2] = NT_FLOAT16, [4] = NT_FLOAT32, [8] = NT_FLOAT64},
        [NT_TYPE_BFLOAT] = {[2] = NT_BFLOAT16},
    };
    return type.kind == NT_TYPE_OTHER ? NT_DTYPE_DEFAULT : by_kind_and_bytes[type.kind][type.bytes];
}

/* In these two, `place` counts arguments from 1. */
static bool pointer_ok(const char *name, int place, nt_parameter_type type, const nt_tensor *x) {
    const nt_dtype wanted = dtype_pointed_to(type);
    if (x->is_number)
        return nt_fail(NT_ERROR_TYPE, "%s: argument %d is a number; pass a tensor for a pointer",
                       name, place);
    if (nt_device_of(x).type != NT_DEVICE_CUDA)
        return nt_fail(NT_ERROR_RUNTIME, "%s: argument %d is on %s; move it to the GPU", name,
                       place, nt_device_text(nt_device_of(x)).str);
    /* CUDA's 64-bit atomics are unsigned, so such a pointer may also look at int64. */
    const bool is_counter = wanted == NT_UINT64 && nt_dtype_of(x) == NT_INT64;
    if (wanted != NT_DTYPE_DEFAULT && wanted != nt_dtype_of(x) && !is_counter)
        return nt_fail(NT_ERROR_TYPE, "%s: argument %d has dtype %s, but the kernel takes %s", name,
                       place, nt_dtype_name(nt_dtype_of(x)), nt_dtype_name(wanted));
    if (!nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT))
        return nt_fail(NT_ERROR_VALUE, "%s: argument %d is not contiguous; call contiguous() on it",
                       name, place);
    if (type.alignment && nt_address_of(x) % type.alignment != 0)
        return nt_fail(NT_ERROR_VALUE, "%s: argument %d is not aligned to %d bytes; clone it", name,
                       place, type.alignment);
    return true;
}

static bool integer_fits(int64_t value, nt_parameter_type type) {
    if (type.kind == NT_TYPE_BOOL) return value == 0 || value == 1;
    if (type.kind == NT_TYPE_UNSIGNED && value < 0) return false;
    const int bits = 8 * type.bytes - (type.kind == NT_TYPE_SIGNED);
    return bits >= 63 || (value >= -((int64_t)1 << bits) && value < (int64_t)1 << bits);
}

static bool pass_number(const char *name, int place, nt_parameter_type type, nt_tensor *x,
                        nt_custom_argument *argument) {
    if (!x || !nt_is_host_scalar(x))
        return nt_fail(NT_ERROR_TYPE, "%s: argument %d is %s; pass a number", name, place,
                       x ? "a tensor" : "missing");
    if (type.kind == NT_TYPE_FLOAT) {
        if (type.bytes == sizeof(float)) argument->value.real_4 = (float)nt_item(x);
        else argument->value.real_8 = nt_item(x);
        return !nt_failed();
    }
    if (nt_dtype_is_float(nt_dtype_of(x)))
        return nt_fail(NT_ERROR_TYPE, "%s: argument %d is %g; pass an integer", name, place,
                       nt_item(x));
    const int64_t value = nt_item_integer(x);
    if (!integer_fits(value, type))
        return nt_fail(NT_ERROR_VALUE, "%s: argument %d is %lld, which its type cannot hold", name,
                       place, (long long)value);
    if (type.bytes == 1) argument->value.of_1 = (uint8_t)value;
    else if (type.bytes == 2) argument->value.of_2 = (uint16_t)value;
    else if (type.bytes == 4) argument->value.of_4 = (uint32_t)value;
    else argument->value.of_8 = (uint64_t)value;
    return !nt_failed();
}

void nt_launch_kernel(const nt_custom_kernel *kernel, nt_launch_shape shape, nt_tensors arguments) {
    if (!kernel) nt_fail(NT_ERROR_VALUE, "launch_kernel: got NULL for the kernel");
    else if (arguments.count != kernel->signature.count)
        nt_fail(NT_ERROR_TYPE, "%s: it takes %d arguments, but got %d", kernel->name,
                kernel->signature.count, arguments.count);
    if (!kernel || nt_failed()) return;
    nt_custom_attrs attrs = {kernel->text, kernel->name, shape, .argument_count = arguments.count};
    nt_tensor *read[NT_MAX_KERNEL_PARAMETERS], *written[NT_MAX_KERNEL_PARAMETERS];
    nt_invocation call = {&nt_op_custom, kernel->name, &attrs, .in = {read, 0}, .out = written};
    for (int i = 0; i < arguments.count; i++) {
        const nt_parameter_type type = kernel->signature.parameters[i];
        nt_custom_argument *argument = &attrs.arguments[i];
        nt_tensor *x = arguments.items[i];
        if (!type.is_pointer && !pass_number(kernel->name, i + 1, type, x, argument)) return;
        if (!type.is_pointer || !x) continue;
        if (!pointer_ok(kernel->name, i + 1, type, x)) return;
        argument->passing = type.is_const ? NT_PASS_INPUT : NT_PASS_OUTPUT;
        argument->operand = type.is_const ? call.in.count++ : call.out_count++;
        (type.is_const ? read : written)[argument->operand] = x;
    }
    if (call.in.count + call.out_count == 0) call.device = nt_device_resolve(NT_CUDA(-1));
    nt_apply(call);
}
