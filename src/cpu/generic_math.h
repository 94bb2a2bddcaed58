/* The overloads for float that code shared with CUDA relies on. <tgmath.h> would give them, but it
 * needs C's complex types, which Microsoft's library lacks. */
#ifndef NT_CPU_GENERIC_MATH_H
#define NT_CPU_GENERIC_MATH_H

#include <math.h>

#define NT_FOR_TYPE(x, of_float, otherwise) _Generic((x), float : (of_float), default : (otherwise))
#define NT_UNARY(name, x) NT_FOR_TYPE(x, name##f, name)(x)
#define NT_BINARY(name, a, b) NT_FOR_TYPE(a, NT_FOR_TYPE(b, name##f, name), name)(a, b)

#define fabs(x) NT_UNARY(fabs, x)
#define floor(x) NT_UNARY(floor, x)
#define rint(x) NT_UNARY(rint, x)
#define sqrt(x) NT_UNARY(sqrt, x)
#define copysign(a, b) NT_BINARY(copysign, a, b)
#define fmax(a, b) NT_BINARY(fmax, a, b)
#define fmod(a, b) NT_BINARY(fmod, a, b)
#define hypot(a, b) NT_BINARY(hypot, a, b)

#endif
