// What comes before a user's kernel. The prelude is in a namespace, so that it takes none of the
// user's names but those of the element types.
#pragma once

namespace nt {

#include "cuda/custom/signature_args.h"
#include "cuda/device/prelude.cuh"

template <class T, class... Choices> constexpr bool one_of = (same_type<T, Choices> || ...);

template <class T> constexpr nt_type_kind kind_of() {
    if (same_type<T, bool>) return NT_TYPE_BOOL;
    if (one_of<T, char, int8_t, int16_t, int32_t, long, int64_t>) return NT_TYPE_SIGNED;
    if (one_of<T, uint8_t, uint16_t, uint32_t, unsigned long, uint64_t>) return NT_TYPE_UNSIGNED;
    if (one_of<T, float16, float, double>) return NT_TYPE_FLOAT;
    return same_type<T, bfloat16> ? NT_TYPE_BFLOAT : NT_TYPE_OTHER;
}

// Only the size of a number matters, so that of a large struct may wrap.
template <class T> constexpr nt_parameter_type plain_type(bool is_pointer, bool is_const) {
    if constexpr (same_type<T, void>) return {is_pointer, is_const, NT_TYPE_OTHER, 1, 1};
    else
        return {is_pointer, is_const, (uint8_t)kind_of<T>(), (uint8_t)sizeof(T),
                alignof(T) < 128 ? (uint8_t)alignof(T) : (uint8_t)128};
}

template <class T> struct parameter {
    static constexpr nt_parameter_type type() { return plain_type<T>(false, false); }
};
template <class T> struct parameter<T *> {
    static constexpr nt_parameter_type type() { return plain_type<T>(true, false); }
};
template <class T> struct parameter<const T *> {
    static constexpr nt_parameter_type type() { return plain_type<T>(true, true); }
};
template <class T> struct parameter<T *__restrict__> : parameter<T *> {};

template <class Kernel> struct signature_of;
template <class... Parameters> struct signature_of<void(Parameters...)> {
    static void write(nt_signature *signature) {
        const nt_parameter_type types[] = {parameter<Parameters>::type()..., {}};
        signature->count = sizeof...(Parameters);
        for (int i = 0; i < signature->count && i < NT_SIGNATURE_CAPACITY; i++)
            signature->parameters[i] = types[i];
    }
};

} // namespace nt

using nt::bfloat16, nt::float16;
using nt::int8_t, nt::int16_t, nt::int32_t, nt::int64_t;
using nt::uint8_t, nt::uint16_t, nt::uint32_t, nt::uint64_t;
