#include "cuda/runtime/libraries.h"

#include <stdio.h>

#include "cuda/runtime/driver.h"

#define NEWEST_MAJOR 13
#define OLDEST_MAJOR (NT_OLDEST_CUDA / 1000)

typedef struct {
    const char *name;
    int newest_major, oldest_major;
    char *path;
} search;

static void *open_below(const search *wanted, const char *root, const char *below, int major) {
    char folder[NT_PATH_BYTES], prefix[128];
    if (snprintf(folder, sizeof folder, "%s/%s", root, below) >= NT_PATH_BYTES) return NULL;
    snprintf(prefix, sizeof prefix, "lib%s.so.%d", wanted->name, major);
    return nt_library_open_in(folder, prefix, wanted->path);
}

/* The wheels of CUDA 13 share one folder, while older ones have one each. */
static void *open_in_wheels(const search *wanted, const char *wheel) {
    void *library = NULL;
    for (int major = wanted->newest_major; !library && major >= wanted->oldest_major; major--) {
        char below[128];
        if (major >= 13) snprintf(below, sizeof below, "nvidia/cu%d/lib", major);
        else snprintf(below, sizeof below, "nvidia/%s/lib", wheel);
        for (int i = 0; !library && nt_package_folder(i); i++)
            library = open_below(wanted, nt_package_folder(i), below, major);
    }
    return library;
}

static void *open_in_toolkit(const search *wanted, const char *root) {
    void *library = NULL;
    for (int major = wanted->newest_major; root && !library && major >= wanted->oldest_major;
         major--) {
        library = open_below(wanted, root, "lib64", major);
        if (!library) library = open_below(wanted, root, "lib", major);
    }
    return library;
}

static void *open_by_loader(const search *wanted) {
    void *library = NULL;
    for (int major = wanted->newest_major; !library && major >= wanted->oldest_major; major--) {
        snprintf(wanted->path, NT_PATH_BYTES, "lib%s.so.%d", wanted->name, major);
        library = nt_library_open(wanted->path);
    }
    return library;
}

static void *open_anywhere(const search *wanted, const char *wheel) {
    void *library = open_in_wheels(wanted, wheel);
    if (!library) library = open_in_toolkit(wanted, nt_env("CUDA_HOME"));
    if (!library) library = open_in_toolkit(wanted, "/usr/local/cuda");
    if (!library) library = open_by_loader(wanted);
    if (!library) wanted->path[0] = '\0';
    return library;
}

void *nt_cuda_open_library(const char *name, const char *wheel, char path[NT_PATH_BYTES]) {
    const int driver_major = nt_driver_version() / 1000;
    return open_anywhere(
        &(search){name, driver_major ? driver_major : NEWEST_MAJOR, OLDEST_MAJOR, path}, wheel);
}

void *nt_cuda_open_library_version(const char *name, const char *wheel, int major,
                                   char path[NT_PATH_BYTES]) {
    return open_anywhere(&(search){name, major, major, path}, wheel);
}

bool nt_cuda_vendor_allowed(void) { return nt_env_integer("NOVATORCH_VENDOR", 1) != 0; }
