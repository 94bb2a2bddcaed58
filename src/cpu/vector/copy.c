/* This file is built also for int64. */
/* Strided and transposing copies. */
#include "cpu/vector/real.h"

#define FEW_COLUMNS 4

static NT_ALWAYS_INLINE void copy_row(char *to, int64_t to_step, const char *from,
                                      int64_t from_step, int64_t count, int64_t bytes) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t value = 0;
        memcpy(&value, from + i * from_step * bytes, (size_t)bytes);
        memcpy(to + i * to_step * bytes, &value, (size_t)bytes);
    }
}

/* Constant steps and counts let the compiler vectorise or unroll a row. */
static NT_ALWAYS_INLINE void copy_elements(nt_tile to, nt_tile from, int64_t rows, int64_t columns,
                                           int64_t bytes) {
    for (int64_t row = 0; row < rows; row++) {
        char *target = (char *)to.data + row * to.down * bytes;
        const char *source = (const char *)from.data + row * from.down * bytes;
        if (columns <= FEW_COLUMNS || to.across != 1) {
            copy_row(target, to.across, source, from.across, columns, bytes);
        } else if (from.across == 1) {
            memmove(target, source, (size_t)(columns * bytes));
        } else if (from.across == 0) {
            uint64_t value;
            memcpy(&value, source, (size_t)bytes);
            copy_row(target, 1, (const char *)&value, 0, columns, bytes);
        } else if (from.across == -1) {
            copy_row(target, 1, source, -1, columns, bytes);
        } else if (from.across == 2) {
            copy_row(target, 1, source, 2, columns, bytes);
        } else {
            copy_row(target, 1, source, from.across, columns, bytes);
        }
    }
}

static NT_ALWAYS_INLINE void copy_rows(nt_tile to, nt_tile from, int64_t rows, int64_t columns,
                                       int64_t bytes) {
    switch (columns) {
    case 2: copy_elements(to, from, rows, 2, bytes); break;
    case 3: copy_elements(to, from, rows, 3, bytes); break;
    case FEW_COLUMNS: copy_elements(to, from, rows, FEW_COLUMNS, bytes); break;
    default: copy_elements(to, from, rows, columns, bytes);
    }
}

#ifdef NT_BUILDING_FLOAT32
void NT_VARIANT(nt_cpu_copy_narrow)(nt_tile to, nt_tile from, int64_t rows, int64_t columns,
                                    size_t element_bytes) {
    if (element_bytes == 1) copy_rows(to, from, rows, columns, 1);
    else copy_rows(to, from, rows, columns, 2);
}
#endif

/* Each round of perfect shuffles moves one bit of the row number into the column number. */
static void transpose_square(real *to, int64_t to_pitch, const real *from, int64_t from_pitch) {
    real_vector lines[NT_LANES], next[NT_LANES];
    NT_UNROLLED
    for (int64_t i = 0; i < NT_LANES; i++) lines[i] = nt_load_vector(from + i * from_pitch);
    NT_UNROLLED
    for (int64_t width = 1; width < NT_LANES; width *= 2) {
        NT_UNROLLED
        for (int64_t i = 0; i < NT_LANES; i++)
            next[i] = nt_interleave(lines[i / 2], lines[(i + NT_LANES) / 2], i % 2 * NT_LANES / 2);
        NT_UNROLLED
        for (int64_t i = 0; i < NT_LANES; i++) lines[i] = next[i];
    }
    NT_UNROLLED
    for (int64_t i = 0; i < NT_LANES; i++) nt_store_vector(to + i * to_pitch, lines[i]);
}

static nt_tile corner(nt_tile tile, int64_t row, int64_t column) {
    tile.data = (real *)tile.data + row * tile.down + column * tile.across;
    return tile;
}

static nt_tile flipped(nt_tile tile) { return (nt_tile){tile.data, tile.across, tile.down}; }

static void copy_plainly(nt_tile to, nt_tile from, int64_t rows, int64_t columns) {
    copy_rows(to, from, rows, columns, sizeof(real));
}

/* For a `to` whose rows are contiguous, and a `from` whose columns are. */
static void transpose(nt_tile to, nt_tile from, int64_t rows, int64_t columns) {
    const int64_t whole_rows = rows - rows % NT_LANES, whole_columns = columns - columns % NT_LANES;
    for (int64_t j = 0; j < whole_columns; j += NT_LANES)
        for (int64_t i = 0; i < whole_rows; i += NT_LANES)
            transpose_square(corner(to, i, j).data, to.down, corner(from, i, j).data, from.across);
    if (whole_columns < columns)
        copy_plainly(corner(to, 0, whole_columns), corner(from, 0, whole_columns), whole_rows,
                     columns - whole_columns);
    if (whole_rows < rows)
        copy_plainly(corner(to, whole_rows, 0), corner(from, whole_rows, 0), rows - whole_rows,
                     columns);
}

void NT_VARIANT(nt_cpu_copy)(nt_tile to, nt_tile from, int64_t rows, int64_t columns) {
    if (to.across == 1 && from.across > 1 && from.down == 1) transpose(to, from, rows, columns);
    else if (to.across > 1 && to.down == 1 && from.across == 1)
        transpose(flipped(to), flipped(from), columns, rows);
    else copy_plainly(to, from, rows, columns);
}
