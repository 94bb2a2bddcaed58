/* Bindings for the packed weights and MXFP8 of novatorch.quant. */
#include "bindings.h"

#define PACKED "str format, int columns, Tensor codes, Tensor scales"
#define PACKED_AT(at)                                                                \
    (&(nt_packed){nt_packed_format_named(TEXT(at)), INT((at) + 1), TENSOR((at) + 2), \
                  TENSOR((at) + 3)})

static PyObject *from_packed(nt_packed packed) {
    return from_tensors(NT_LIST(packed.codes, packed.scales));
}

static PyObject *from_mxfp8(nt_mxfp8 packed) {
    return from_tensors(NT_LIST(packed.values, packed.scales));
}

BINDING(INTERNAL, "_packed_format(str name) -> str", "The format's own name.",
        nt_packed_format_name(nt_packed_format_named(TEXT(0))))
BINDING(INTERNAL, "_pack(Tensor input, str format, int group_size) -> tuple[Tensor, Tensor]",
        "Codes and scales.",
        from_packed(nt_pack(TENSOR(0), nt_packed_format_named(TEXT(1)), INT(2))))
BINDING(INTERNAL, "_pack_scaled(Tensor input, str format, Tensor scales) -> tuple[Tensor, Tensor]",
        "Codes and scales.",
        from_packed(nt_pack_scaled(TENSOR(0), nt_packed_format_named(TEXT(1)), TENSOR(2))))
BINDING(INTERNAL, "_unpack(" PACKED ", dtype? dtype) -> Tensor", "Codes times scales.",
        nt_unpack(PACKED_AT(0), DTYPE(4)))
ACTION(INTERNAL, "_protect_unpacked(Tensor weight)", "Makes a write to it an error.",
       nt_make_read_only(
           TENSOR(0),
           "this is an unpacked copy of a quantized layer's weight, and this write would "
           "not reach the layer; call quant.dequantize first"))
BINDING(INTERNAL, "_packed_linear(Tensor input, " PACKED ", Tensor? bias) -> Tensor",
        "input @ weight.T + bias.", nt_packed_linear(TENSOR(0), PACKED_AT(1), TENSOR(5)))
BINDING(INTERNAL, "_pack_mxfp8(Tensor input, dtype dtype) -> tuple[Tensor, Tensor]",
        "Values and scales.", from_mxfp8(nt_pack_mxfp8(TENSOR(0), DTYPE(1))))
BINDING(INTERNAL, "_unpack_mxfp8(Tensor values, Tensor scales, dtype dtype) -> Tensor",
        "Values times scales.", nt_unpack_mxfp8((nt_mxfp8){TENSOR(0), TENSOR(1)}, DTYPE(2)))
BINDING(INTERNAL,
        "_mxfp8_linear(Tensor values, Tensor scales, Tensor weight_values, Tensor weight_scales, "
        "Tensor? bias, dtype dtype) -> Tensor",
        "input @ weight.T + bias.",
        nt_mxfp8_linear((nt_mxfp8){TENSOR(0), TENSOR(1)}, (nt_mxfp8){TENSOR(2), TENSOR(3)},
                        TENSOR(4), DTYPE(5)))
