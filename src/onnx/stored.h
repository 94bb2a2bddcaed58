/* ONNX's TensorProto: its dtypes, and values that lie in the model's file or beside it. */
#ifndef NT_ONNX_STORED_H
#define NT_ONNX_STORED_H

#include "base/map.h"
#include "onnx/model.h"

/* The dtype for one of ONNX's numbers. One that novatorch lacks is an error that names it. */
nt_dtype nt_onnx_dtype(int64_t code);

typedef struct {
    const char *model_path; /* NULL if the model is in no file */
    nt_map mapped;          /* the files of external data, by their real paths */
} nt_onnx_files;

/* A read-only view of a whole file, which lasts until the current scope ends. */
nt_span nt_onnx_map_file(const char *path);
/* The result belongs to the current scope, as do the files that it maps. */
const nt_onnx_stored *nt_onnx_read_tensor(nt_span proto, nt_onnx_files *files);
nt_tensor *nt_onnx_tensor(const nt_onnx_stored *stored, nt_device device);

static inline int64_t nt_onnx_count(const nt_onnx_stored *stored) {
    return (int64_t)(stored->data.bytes / nt_dtype_size(stored->dtype));
}

#endif
