/* What the reader and the writer know of the format: a little-endian length of 8 bytes, a JSON
 * header of that length, and the tensors' row-major little-endian values, with no gaps. */
#ifndef NT_IO_SAFETENSORS_H
#define NT_IO_SAFETENSORS_H

#include "novatorch/io.h"

#define NT_SAFETENSORS_LENGTH_BYTES 8
#define NT_SAFETENSORS_METADATA_KEY "__metadata__"

/* In the order in which the reference library lays them out: wide ones first, so all
 * are aligned. */
static const struct {
    nt_dtype dtype;
    const char *code;
} nt_safetensors_dtypes[] = {
    {NT_UINT64, "U64"},          {NT_INT64, "I64"},     {NT_FLOAT64, "F64"},
    {NT_COMPLEX64, "C64"},       {NT_FLOAT32, "F32"},   {NT_UINT32, "U32"},
    {NT_INT32, "I32"},           {NT_BFLOAT16, "BF16"}, {NT_FLOAT16, "F16"},
    {NT_UINT16, "U16"},          {NT_INT16, "I16"},     {NT_FLOAT8_E4M3FN, "F8_E4M3"},
    {NT_FLOAT8_E5M2, "F8_E5M2"}, {NT_INT8, "I8"},       {NT_UINT8, "U8"},
    {NT_BOOL, "BOOL"},
};

#endif
