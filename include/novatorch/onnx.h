/* Models from ONNX files. Their nodes run as ordinary ops inside a compiled call, so shapes may
 * change from run to run, gradients flow, and autocast applies. Threads may share a model. */
#ifndef NOVATORCH_ONNX_H
#define NOVATORCH_ONNX_H

#include "novatorch/io.h"

#define NT_ONNX_NEWEST_OPSET 29
#define NT_ONNX_MAX_BYTES 2147483647 /* of the file itself, which is protobuf's limit */
#define NT_ONNX_MAX_NODES 1000000    /* with its functions inlined */
#define NT_ONNX_MAX_VALUES 4000000
#define NT_ONNX_MAX_NESTING 32 /* of subgraphs and functions */

typedef struct nt_onnx nt_onnx;

/* Reads a model, and puts its weights on `device`. External data must lie in the model's folder or
 * below it. A file that is damaged or past a limit is NT_ERROR_FORMAT. One that needs an operator,
 * an attribute or a dtype that novatorch lacks is NT_ERROR_UNSUPPORTED, which names it. */
NT_API nt_onnx *nt_onnx_load(const char *path, nt_device device);
/* The same for a file's contents, which it does not keep. They cannot have external data. */
NT_API nt_onnx *nt_onnx_parse(const void *data, size_t bytes, nt_device device);

/* An input or an output, as the file declares it. */
typedef struct {
    const char *name;
    nt_dtype dtype; /* NT_DTYPE_DEFAULT if it is not declared */
    bool has_shape;
    nt_ints shape;                 /* -1 for a size that may vary */
    const char *const *size_names; /* for each size its name, such as "batch", or "" */
} nt_onnx_port;

typedef struct {
    const nt_onnx_port *items;
    int count;
} nt_onnx_ports;

/* These four are borrowed from the model. */
NT_API nt_onnx_ports nt_onnx_inputs(const nt_onnx *model);
NT_API nt_onnx_ports nt_onnx_outputs(const nt_onnx *model);
/* The weights, for an optimizer. They are the file's float initializers, but for scalars, a batch
 * norm's statistics and the settings of operators. */
NT_API nt_tensors nt_onnx_parameters(const nt_onnx *model);
/* The parameters and then the other constants on the device, under their names in the file. */
NT_API nt_named_tensors nt_onnx_state(const nt_onnx *model);

/* Takes a tensor for each input, of the declared dtype and sizes, from any device. Returns the
 * outputs, contiguous and on the model's device. Unless you train, turn gradients off first. */
NT_API nt_tensors nt_onnx_run(const nt_onnx *model, nt_tensors inputs);
/* The same on any device, with other tensors in place of those of nt_onnx_state. */
NT_API nt_tensors nt_onnx_run_with(const nt_onnx *model, nt_tensors inputs, nt_tensors state,
                                   nt_device device);

#endif
