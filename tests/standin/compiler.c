/* NVRTC's calls, over the host's C++ compiler. A source is preprocessed, given an entry for each
 * kernel, and built into a library that is named after the resulting text. So it is built once for
 * all checkouts, whatever happens to its comments or to defines that it does not use. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/compiler.h"
#include "standin.h"

#define PATH_BYTES 4096
#define GLOBAL "__global__"
#define BOUNDS "__launch_bounds__"
#define BUILD_FLAGS                                                                             \
    "-O1", "-std=c++17", "-w", "-pipe", "-shared", "-fPIC", "-nostdlib", "-fvisibility=hidden", \
        "-fno-exceptions", "-fno-rtti", "-fno-gnu-unique", "-fno-strict-aliasing", "-fwrapv",   \
        "-fsigned-char", "-fno-math-errno", "-fsanitize=alignment",                             \
        "-fsanitize-undefined-trap-on-error"

static const int capabilities[] = {75, 80, 86, 89, 90, 100, 120};

typedef struct {
    char folder[PATH_BYTES], image[2 * PATH_BYTES];
    char *log;
} program;

typedef struct {
    char str[2 * PATH_BYTES];
} path;

static path path_in(const char *folder, const char *name) {
    path joined;
    snprintf(joined.str, sizeof joined.str, "%.4096s/%s", folder, name);
    return joined;
}

static bool write_file(path name, const char *text) {
    for (char *slash = strchr(name.str + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(name.str, 0700);
        *slash = '/';
    }
    FILE *file = fopen(name.str, "w");
    if (!file) return false;
    const bool written = fputs(text, file) >= 0;
    return fclose(file) == 0 && written;
}

static char *read_file(path name) {
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(name.str, "r");
    const bool has_text = file && getdelim(&text, &capacity, '\0', file) > 0;
    if (file) fclose(file);
    if (has_text) return text;
    free(text);
    return strdup("");
}

/* Runs the compiler in the program's folder. `arguments` has room for its name first. */
static bool run_compiler(program *source, const char **arguments) {
    arguments[0] = "g++";
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, source->folder);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "log", O_WRONLY | O_CREAT, 0600);
    pid_t child;
    int status = -1;
    if (posix_spawnp(&child, arguments[0], &actions, NULL, (char **)arguments, environ) == 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    posix_spawn_file_actions_destroy(&actions);
    if (status != 0) source->log = read_file(path_in(source->folder, "log"));
    return status == 0;
}

static char *past_parentheses(char *text) {
    text = strchrnul(text, '(');
    for (int depth = 0; *text; text++)
        if ((depth += (*text == '(') - (*text == ')')) == 0) return text + 1;
    return text;
}

static bool is_template(const char *text, const char *declaration) {
    while (declaration > text && isspace((unsigned char)declaration[-1])) declaration--;
    return declaration > text && declaration[-1] == '>';
}

/* Takes __launch_bounds__ out of the head of the kernel at `head`, and writes its entry. */
static void write_entry(FILE *entries, char *head) {
    char limits[1024] = "", *name_end = strchrnul(head, '(');
    char *bounds = strstr(head, BOUNDS);
    if (bounds && bounds < name_end) {
        char *end = past_parentheses(bounds);
        snprintf(limits, sizeof limits, ", %.*s", (int)(end - name_end - 2), name_end + 1);
        memset(bounds, ' ', (size_t)(end - bounds));
        name_end = strchrnul(end, '(');
    }
    while (isspace((unsigned char)name_end[-1])) name_end--;
    const char *name = name_end;
    while (isalnum((unsigned char)name[-1]) || name[-1] == '_') name--;
    const int length = (int)(name_end - name);
    if (entries)
        fprintf(entries,
                "extern \"C\" __attribute__((visibility(\"default\"))) const standin_entry "
                "standin_entry_%.*s = standin_entry_of<%.*s>(%.*s%s);\n",
                length, name, length, name, length, name, limits);
}

/* Free the result. */
static char *with_entries(char *text) {
    char *result = NULL, *appendix = NULL;
    size_t bytes = 0;
    FILE *entries = open_memstream(&appendix, &bytes), *whole = open_memstream(&result, &bytes);
    const char *copied = text;
    for (char *head = strstr(text, GLOBAL); head; head = strstr(head + 1, GLOBAL)) {
        write_entry(is_template(text, head) ? NULL : entries, head);
        fprintf(whole, "%.*s__attribute__((visibility(\"default\")))", (int)(head - copied),
                copied);
        copied = head + strlen(GLOBAL);
    }
    fclose(entries);
    fprintf(whole, "%s%s", copied, appendix);
    fclose(whole);
    free(appendix);
    return result;
}

/* FNV-1a */
static uint64_t hash(uint64_t state, const char *text) {
    for (; *text; text++) state = (state ^ (unsigned char)*text) * 0x100000001b3U;
    return state;
}

static bool build(program *source, const char *text, const char *target) {
    const char *command[] = {NULL,  BUILD_FLAGS, "whole.ii", "-o", "whole.so",
                             "-lm", "-lc",       "-lgcc",    NULL};
    uint64_t digest = hash(0xcbf29ce484222325U, text);
    for (int i = 1; command[i]; i++) digest = hash(digest, command[i]);
    char name[64];
    snprintf(name, sizeof name, "%016llx.so", (unsigned long long)digest);
    const path library = path_in(getenv("STANDIN_CACHE"), name);
    snprintf(source->image, sizeof source->image, IMAGE_MARK "%s %.4000s", target, library.str);
    return access(library.str, R_OK) == 0 ||
           (write_file(path_in(source->folder, "whole.ii"), text) &&
            run_compiler(source, command) &&
            rename(path_in(source->folder, "whole.so").str, library.str) == 0);
}

int nvrtcVersion(int *major, int *minor) {
    const int version = (int)setting("STANDIN_NVRTC_VERSION", 13000);
    *major = version / 1000;
    *minor = version % 1000 / 10;
    return NT_NVRTC_SUCCESS;
}

/* Blackwell came with 12.8. */
int nvrtcGetNumSupportedArchs(int *count) {
    *count = NT_COUNT_OF(capabilities) - (setting("STANDIN_NVRTC_VERSION", 13000) < 12080 ? 2 : 0);
    return NT_NVRTC_SUCCESS;
}

int nvrtcGetSupportedArchs(int *supported) {
    int count;
    nvrtcGetNumSupportedArchs(&count);
    memcpy(supported, capabilities, (size_t)count * sizeof *supported);
    return NT_NVRTC_SUCCESS;
}

EXPORTED const char *nvrtcGetErrorString(int result) {
    return result == NT_NVRTC_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "another NVRTC error";
}

int nvrtcCreateProgram(void **handle, const char *text, const char *name, int count,
                       const char *const *include_texts, const char *const *include_names) {
    (void)name;
    program *source = calloc(1, sizeof *source);
    snprintf(source->folder, sizeof source->folder, "%s/build-XXXXXX", getenv("STANDIN_CACHE"));
    bool written = mkdtemp(source->folder) && write_file(path_in(source->folder, "main.cu"), text);
    const path includes = path_in(source->folder, "include");
    for (int i = 0; written && i < count; i++)
        written = write_file(path_in(includes.str, include_names[i]), include_texts[i]);
    *handle = source;
    if (written) return NT_NVRTC_SUCCESS;
    nvrtcDestroyProgram(handle);
    return NT_NVRTC_PROGRAM_CREATION_FAILURE;
}

static int remove_file(const char *name, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(name);
}

int nvrtcDestroyProgram(void **handle) {
    program *source = *handle;
    nftw(source->folder, remove_file, 8, FTW_DEPTH | FTW_PHYS);
    free(source->log);
    free(source);
    *handle = NULL;
    return NT_NVRTC_SUCCESS;
}

static void wait_while_held(void) {
    const char *file = getenv("STANDIN_HOLD_COMPILES");
    while (file && access(file, F_OK) == 0) usleep(5000);
}

int nvrtcCompileProgram(void *handle, int count, const char *const *options) {
    program *source = handle;
    wait_while_held();
    const int injected = injected_failure(__func__);
    if (injected) return injected;
    if (count < 1 || strncmp(options[0], "-arch=", 6) != 0) return NT_NVRTC_INVALID_OPTION;
    const char *target = options[0] + strlen("-arch=");
    char architecture[64];
    snprintf(architecture, sizeof architecture, "-D__CUDA_ARCH__=%ld0",
             strtol(strchr(target, '_') + 1, NULL, 10));
    /* The stand-in's headers come first, and so replace those that hold PTX. */
    const char *command[64] = {NULL,        "-E",         "-P",           "-std=c++17",
                               "-nostdinc", architecture, "-I",           getenv("STANDIN_HEADERS"),
                               "-Iinclude", "-include",   "builtins.cuh", "-xc++",
                               "main.cu",   "-o",         "main.ii"};
    int used = 1;
    while (command[used]) used++;
    for (int i = 0; i < count && used + 1 < NT_COUNT_OF(command); i++)
        if (strncmp(options[i], "-D", 2) == 0) command[used++] = options[i];
    if (!run_compiler(source, command)) return NT_NVRTC_COMPILATION;

    char *preprocessed = read_file(path_in(source->folder, "main.ii"));
    char *text = with_entries(preprocessed);
    const bool built = build(source, text, target);
    free(text);
    free(preprocessed);
    return built ? NT_NVRTC_SUCCESS : NT_NVRTC_COMPILATION;
}

static const char *log_of(const program *source) { return source->log ? source->log : ""; }

int nvrtcGetProgramLogSize(void *handle, size_t *bytes) {
    *bytes = strlen(log_of(handle)) + 1;
    return NT_NVRTC_SUCCESS;
}

int nvrtcGetProgramLog(void *handle, char *log) {
    memcpy(log, log_of(handle), strlen(log_of(handle)) + 1);
    return NT_NVRTC_SUCCESS;
}

int nvrtcGetCUBINSize(void *handle, size_t *bytes) {
    *bytes = strlen(((program *)handle)->image) + 1;
    return NT_NVRTC_SUCCESS;
}

int nvrtcGetCUBIN(void *handle, char *image) {
    memcpy(image, ((program *)handle)->image, strlen(((program *)handle)->image) + 1);
    return NT_NVRTC_SUCCESS;
}

int nvrtcGetPTXSize(void *handle, size_t *bytes) { return nvrtcGetCUBINSize(handle, bytes); }

int nvrtcGetPTX(void *handle, char *image) { return nvrtcGetCUBIN(handle, image); }
