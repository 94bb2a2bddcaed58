#include "cuda/runtime/libraries.h"

#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "cuda/runtime/driver.h"

#define NEWEST_MAJOR 13
#define OLDEST_MAJOR (NT_OLDEST_CUDA / 1000)

typedef struct {
    const char *name;
    int newest_major, oldest_major;
    char *path;
    int lag; /* of the version in the file's name behind the major */
} search;

enum { NAME_BYTES = 128 };

/* On Windows, NVRTC's name also has the first minor release that it stands for. */
static void write_file_name(char name[NAME_BYTES], const char *library, int major) {
    if (!NT_ON_WINDOWS) snprintf(name, NAME_BYTES, "lib%s.so.%d", library, major);
    else if (strcmp(library, "nvrtc") == 0)
        snprintf(name, NAME_BYTES, "nvrtc64_%d%d_0.dll", major, major == 11 ? 2 : 0);
    else snprintf(name, NAME_BYTES, "%s64_%d.dll", library, major);
}

static const char *const posix_folders[] = {"lib64", "lib", NULL};
static const char *const windows_folders[] = {"bin/x86_64", "bin/x64", "bin", NULL};

/* In the folders where a wheel or a toolkit at `root`/`below` may keep it. */
static void *open_below(const search *wanted, const char *root, const char *below, int major) {
    char folder[NT_PATH_BYTES], prefix[NAME_BYTES];
    write_file_name(prefix, wanted->name, major - wanted->lag);
    void *library = NULL;
    for (const char *const *last = NT_ON_WINDOWS ? windows_folders : posix_folders;
         *last && !library; last++)
        if (snprintf(folder, sizeof folder, "%s%s/%s", root, below, *last) < NT_PATH_BYTES)
            library = nt_library_open_in(folder, prefix, wanted->path);
    return library;
}

static void show_wheel(const char *wheel, void *nvidia) {
    char folder[NT_PATH_BYTES];
    for (const char *const *last = windows_folders; *last; last++)
        if (snprintf(folder, sizeof folder, "%s/%s/%s", (char *)nvidia, wheel, *last) <
                NT_PATH_BYTES &&
            nt_file_status_of(folder).is_folder)
            nt_library_folder_add(folder);
}

/* NVIDIA's DLLs ask the loader for each other by name: cuSOLVER for cuBLAS and cuSPARSE, which
 * other wheels may hold, and cuDNN for its own parts. */
static void show_wheels_to_loader(void) {
    static nt_mutex mutex;
    static int shown;
    char nvidia[NT_PATH_BYTES];
    nt_lock(&mutex);
    int count = shown;
    while (nt_package_folder(count)) count++;
    for (int i = count - 1; i >= shown; i--) /* the folder that is added last is searched first */
        if (snprintf(nvidia, sizeof nvidia, "%s/nvidia", nt_package_folder(i)) < NT_PATH_BYTES)
            nt_list_folder(nvidia, show_wheel, nvidia);
    shown = count;
    nt_unlock(&mutex);
}

/* The wheels of CUDA 13 share one folder, while older ones have one each. */
static void *open_in_wheels(const search *wanted, const char *wheel) {
    if (NT_ON_WINDOWS) show_wheels_to_loader();
    void *library = NULL;
    for (int major = wanted->newest_major; !library && major >= wanted->oldest_major; major--) {
        char below[NAME_BYTES];
        if (major >= 13) snprintf(below, sizeof below, "/nvidia/cu%d", major);
        else snprintf(below, sizeof below, "/nvidia/%s", wheel);
        for (int i = 0; !library && nt_package_folder(i); i++)
            library = open_below(wanted, nt_package_folder(i), below, major);
    }
    return library;
}

static void *open_in_toolkit(const search *wanted, const char *root) {
    void *library = NULL;
    for (int major = wanted->newest_major; root && !library && major >= wanted->oldest_major;
         major--)
        library = open_below(wanted, root, "", major);
    return library;
}

static void *open_by_loader(const search *wanted) {
    void *library = NULL;
    for (int major = wanted->newest_major; !library && major >= wanted->oldest_major; major--) {
        write_file_name(wanted->path, wanted->name, major - wanted->lag);
        library = nt_library_open(wanted->path);
    }
    return library;
}

static void *open_anywhere(const search *wanted, const char *wheel) {
    void *library = open_in_wheels(wanted, wheel);
    if (!library) library = open_in_toolkit(wanted, nt_env("CUDA_HOME"));
    if (!library)
        library = open_in_toolkit(wanted, NT_ON_WINDOWS ? nt_env("CUDA_PATH") : "/usr/local/cuda");
    if (!library) library = open_by_loader(wanted);
    if (!library) wanted->path[0] = '\0';
    return library;
}

static void *open_for_driver(const char *name, const char *wheel, char *path, int lag) {
    const int driver_major = nt_driver_version() / 1000;
    return open_anywhere(
        &(search){name, driver_major ? driver_major : NEWEST_MAJOR, OLDEST_MAJOR, path, lag},
        wheel);
}

void *nt_cuda_open_library(const char *name, const char *wheel, char path[NT_PATH_BYTES]) {
    return open_for_driver(name, wheel, path, 0);
}

void *nt_cuda_open_math_library(const char *name, char path[NT_PATH_BYTES]) {
    return open_for_driver(name, name, path, 1);
}

void *nt_cuda_open_library_version(const char *name, const char *wheel, int major,
                                   char path[NT_PATH_BYTES]) {
    return open_anywhere(&(search){name, major, major, path, 0}, wheel);
}

bool nt_cuda_vendor_allowed(void) { return nt_env_integer("NOVATORCH_VENDOR", 1) != 0; }
