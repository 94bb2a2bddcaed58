/* What each system's *_posix.c or *_windows.c gives the portable files of this folder. Nothing here
 * sets the thread's error; after a failure, errno says why. */
#ifndef NT_BASE_PLATFORM_H
#define NT_BASE_PLATFORM_H

#include "base/files.h"

void nt_yield(void);
/* Arranges for nt_thread_is_ending to be called when this thread ends. */
void nt_watch_this_thread(void);
void nt_thread_is_ending(void *unused);

/* An empty file gives NULL, with errno 0. */
void *nt_map_open_file(FILE *file, size_t *bytes);
bool nt_follow_links(const char *path, char target[NT_PATH_BYTES]);
bool nt_flush_to_disk(FILE *file);
bool nt_replace_file(const char *from, const char *to); /* in one step */
bool nt_make_folder(const char *path);
bool nt_is_path_separator(char c);

#endif
