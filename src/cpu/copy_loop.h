/* The loops of a strided copy, to be inlined for each size of element. */
#ifndef NT_CPU_COPY_LOOP_H
#define NT_CPU_COPY_LOOP_H

#include <string.h>

#include "base/compiler.h"
#include "cpu/convert.h"

static NT_ALWAYS_INLINE void nt_copy_elements(nt_tile to, nt_tile from, int64_t rows,
                                              int64_t columns, int64_t bytes) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = (char *)to.data + row * to.down * bytes;
        const char *source = (const char *)from.data + row * from.down * bytes;
        if (to.across == 1 && from.across == 1 && columns > 4) { /* worth a call */
            memmove(target, source, (size_t)(columns * bytes));
        } else if (to.across == 1 && from.across == 0) {
            uint64_t value = 0;
            memcpy(&value, source, (size_t)bytes);
            for (int64_t i = 0; i < columns; i++) memcpy(target + i * bytes, &value, (size_t)bytes);
        } else {
            for (int64_t i = 0; i < columns; i++)
                memmove(target + i * to.across * bytes, source + i * from.across * bytes,
                        (size_t)bytes);
        }
    }
}

#endif
