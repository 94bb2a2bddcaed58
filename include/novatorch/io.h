/* Tensors in files, in the safetensors format. Paths and names are UTF-8. */
#ifndef NOVATORCH_IO_H
#define NOVATORCH_IO_H

#include "novatorch/tensor.h"

/* A borrowed list of tensors, each with a name: what Python calls a state dict. */
typedef struct {
    const char *const *names;
    nt_tensor *const *items;
    int count;
} nt_named_tensors;

/* A borrowed list of pairs of strings. */
typedef struct {
    const char *const *keys, *const *values;
    int count;
} nt_metadata;

#define NT_NO_METADATA ((nt_metadata){NULL, NULL, 0})

/* Writes tensors of any device and layout; two that share memory are each written in full. The old
 * file stays whole until the new one is on the disk, and after an error nothing is written. */
NT_API void nt_save(const char *path, nt_named_tensors tensors, nt_metadata metadata);
/* Copies into each tensor the file's one of that name, which must have its shape; the dtype may
 * differ. If one is missing or does not fit, none is changed. The file may hold more. */
NT_API void nt_load_into(const char *path, nt_named_tensors tensors);

typedef struct nt_safetensors nt_safetensors;

typedef struct {
    const char *name;
    nt_dtype dtype;         /* NT_DTYPE_DEFAULT for one that novatorch lacks */
    const char *dtype_code; /* as in the file, such as "BF16" */
    nt_ints shape;
} nt_stored_tensor;

/* Maps the file and checks its header, of at most 100 MB, against it. A file that is cut, damaged
 * or of another kind is NT_ERROR_FORMAT. What the functions below return is borrowed from it. */
NT_API nt_safetensors *nt_safetensors_open(const char *path);
NT_API nt_metadata nt_safetensors_metadata(const nt_safetensors *file);
NT_API int nt_safetensors_count(const nt_safetensors *file);
/* In the order of their names; NULL past the last. */
NT_API const nt_stored_tensor *nt_safetensors_at(const nt_safetensors *file, int index);
/* NULL, with no error, if the file has none of that name. */
NT_API const nt_stored_tensor *nt_safetensors_find(const nt_safetensors *file, const char *name);
/* A new tensor with a copy of the values. */
NT_API nt_tensor *nt_safetensors_read(const nt_safetensors *file, const char *name,
                                      nt_device device);

#endif
