#include "cuda/custom/custom.h"

#include <string.h>

#include "cuda/runtime/function.h"
#include "dispatch/attrs/custom.h"

#define REPORTER "nt_report_signature"

/* The compiler, not a parser of ours, says what the parameters are: a second kernel reports them.
 */
void nt_custom_text(nt_text *text, const char *source, const char *name) {
    nt_text_printf(text, "#include \"cuda/custom/custom.cuh\"\n#line 1 \"%s.cu\"\n%s\n\n", name,
                   source);
    nt_text_printf(text,
                   "#line 1 \"the name of the kernel\"\n"
                   "using nt_kernel_type = decltype(%s);\n"
                   "extern \"C\" __global__ void " REPORTER "(nt::nt_signature *signature) {\n"
                   "    nt::signature_of<nt_kernel_type>::write(signature);\n}\n",
                   name);
}

bool nt_custom_signature(nt_device device, const char *text, const char *name,
                         nt_signature *signature) {
    nt_cuda_standalone(device.index, text, name);
    const nt_cuda_function *reporter = nt_cuda_standalone(device.index, text, REPORTER);
    void *pinned = reporter ? nt_gpu->allocate_pinned(device.index, sizeof *signature) : NULL;
    if (!pinned) return nt_fail(NT_ERROR_MEMORY, "%s: no pinned host memory is left", name);
    const nt_stream *stream = nt_current_stream(device);
    memset(pinned, 0, sizeof *signature);
    nt_function_launch(name, reporter, (nt_cuda_grid){0}, stream, &(void *){&pinned});
    nt_gpu->stream_synchronize(stream);
    memcpy(signature, pinned, sizeof *signature);
    nt_gpu->release_pinned(device.index, pinned);
    return !nt_failed();
}

static void run_custom(const nt_call *call) {
    const nt_custom_attrs *attrs = call->attrs;
    const nt_cuda_function *function =
        nt_cuda_standalone(call->device.index, attrs->text, attrs->entry);
    if (!function || !nt_cuda_flush(call)) return;
    void *addresses[NT_MAX_KERNEL_PARAMETERS];
    for (int i = 0; i < attrs->argument_count; i++) {
        const nt_custom_argument *argument = &attrs->arguments[i];
        const nt_array *operands = argument->passing == NT_PASS_INPUT ? call->in : call->out;
        addresses[i] = argument->passing == NT_PASS_VALUE
                           ? (void *)&argument->value
                           : (void *)&operands[argument->operand].data;
    }
    nt_cuda_grid grid = {.shared_bytes = attrs->shape.shared_bytes};
    memcpy(grid.blocks, attrs->shape.blocks, sizeof grid.blocks);
    memcpy(grid.threads, attrs->shape.threads, sizeof grid.threads);
    nt_function_launch(call->name, function, grid, call->stream, addresses);
}

const nt_kernel nt_cuda_custom = {.run = run_custom};
