/* The part of files.h that finds optional libraries in the folders of Python packages. */
#include <stdio.h>
#include <string.h>

#include "base/files.h"
#include "base/object.h"
#include "base/system.h"
#include "novatorch/device.h"

static struct {
    nt_mutex mutex;
    char **items;
    size_t count, capacity;
} folders;

void nt_add_package_folder(const char *folder) {
    if (nt_failed() || !folder) return;
    nt_lock(&folders.mutex);
    bool known = false;
    for (size_t i = 0; i < folders.count; i++) known |= strcmp(folders.items[i], folder) == 0;
    if (!known &&
        nt_reserve(&folders.items, &folders.capacity, folders.count + 1, sizeof(char *))) {
        folders.items[folders.count] = nt_copy_string(folder);
        folders.count += folders.items[folders.count] != NULL;
    }
    nt_unlock(&folders.mutex);
}

const char *nt_package_folder(int index) {
    nt_lock(&folders.mutex);
    const char *folder = (size_t)index < folders.count ? folders.items[index] : NULL;
    nt_unlock(&folders.mutex);
    return folder;
}

enum { NAME_BYTES = 256 };

typedef struct {
    const char *prefix;
    char below[NAME_BYTES]; /* the last name tried; empty at first */
    char best[NAME_BYTES];
} name_search;

static void consider(const char *name, void *context) {
    name_search *search = context;
    if (strncmp(name, search->prefix, strlen(search->prefix)) == 0 &&
        strcmp(name, search->best) > 0 && (!search->below[0] || strcmp(name, search->below) < 0))
        snprintf(search->best, sizeof search->best, "%s", name);
}

void *nt_library_open_in(const char *folder, const char *prefix, char path[NT_PATH_BYTES]) {
    name_search search = {.prefix = prefix};
    while (nt_list_folder(folder, consider, &search) && search.best[0]) {
        if (snprintf(path, NT_PATH_BYTES, "%s/%s", folder, search.best) < NT_PATH_BYTES) {
            void *library = nt_library_open(path);
            if (library) return library;
        }
        memcpy(search.below, search.best, sizeof search.below);
        search.best[0] = '\0';
    }
    return NULL;
}
