/* Windows takes names as UTF-16, and ours are UTF-8. For the *_windows.c files alone. */
#ifndef NT_BASE_WIDE_TEXT_H
#define NT_BASE_WIDE_TEXT_H

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/files.h"

typedef struct {
    wchar_t str[NT_PATH_BYTES];
} nt_wide;

/* Empty, and so the name of nothing, if the text is too long or is not UTF-8. */
static inline nt_wide nt_widen(const char *text) {
    nt_wide wide;
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide.str, NT_PATH_BYTES))
        wide.str[0] = L'\0';
    return wide;
}

/* The bytes written, with the NUL; 0 if they do not fit. With no room, the bytes that it needs. */
static inline int nt_utf8_of_wide(const wchar_t *wide, char *text, int room_bytes) {
    return WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, room_bytes, NULL, NULL);
}

#endif
