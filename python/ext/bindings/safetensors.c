/* Bindings for novatorch.safetensors. */
#include "bindings.h"

static void save(const argument *arguments) {
    const nt_tensors tensors = TENSORS(2);
    const int pairs = (int)INT(5);
    const char *path = path_of(OBJECT(0));
    const nt_named_tensors named = {texts_of(OBJECT(1), tensors.count), tensors.items,
                                    tensors.count};
    nt_save(path, named,
            (nt_metadata){texts_of(OBJECT(3), pairs), texts_of(OBJECT(4), pairs), pairs});
}

static PyObject *open_file(PyObject *path) {
    const char *text = path_of(path);
    return text ? from_handle(nt_safetensors_open(text), "Safetensors") : NULL;
}

static PyObject *list_names(const nt_safetensors *file) {
    const int count = nt_safetensors_count(file);
    const char **names = nt_scope_alloc((size_t)count + 1, sizeof *names);
    for (int i = 0; names && i < count; i++) names[i] = nt_safetensors_at(file, i)->name;
    return from_texts(names, count);
}

static PyObject *list_metadata(const nt_safetensors *file) {
    const nt_metadata metadata = nt_safetensors_metadata(file);
    PyObject *keys = from_texts(metadata.keys, metadata.count);
    return keys ? Py_BuildValue("NN", keys, from_texts(metadata.values, metadata.count)) : NULL;
}

ACTION(INTERNAL,
       "safetensors_save(object path, object names, Tensor[] tensors, object keys, object values, "
       "int pairs)",
       "Writes a file atomically. `names`, `keys` and `values` are lists of strings.",
       save(arguments))
BINDING(INTERNAL, "safetensors_open(object path) -> Any", "Maps a file and checks its header.",
        open_file(OBJECT(0)))
BINDING(INTERNAL, "safetensors_names(Safetensors file) -> list[str]",
        "The names of the tensors, sorted.", list_names(HANDLE(0)))
BINDING(INTERNAL, "safetensors_metadata(Safetensors file) -> tuple[list[str], list[str]]",
        "The keys and the values of the metadata.", list_metadata(HANDLE(0)))
BINDING(INTERNAL, "safetensors_read(Safetensors file, str name, device device) -> Tensor",
        "A copy of one tensor.", nt_safetensors_read(HANDLE(0), TEXT(1), DEVICE(2)))
