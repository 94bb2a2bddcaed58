/* Bindings for forward mode and vmap. */
#include "bindings.h"

static bool any_has_tangent(nt_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (nt_has_tangent(tensors.items[i])) return true;
    return false;
}

static uint32_t dual_levels(void) {
    const uint32_t levels = nt_set_dual_levels(0);
    nt_set_dual_levels(levels);
    return levels;
}

BINDING(INTERNAL, "_dual_level_begin() -> int", "Opens a level of forward mode.",
        nt_dual_level_begin())
ACTION(INTERNAL, "_dual_level_end()", "Ends the newest one.", nt_dual_level_end())
BINDING(INTERNAL, "_make_dual(Tensor input, Tensor tangent, int level) -> Tensor",
        "A view with that tangent.", nt_make_dual(TENSOR(0), TENSOR(1), (int)INT(2)))
BINDING(INTERNAL, "_tangent_of(Tensor input, int level) -> Tensor | None", "Its tangent, if any.",
        nt_tangent_of(TENSOR(0), (int)INT(1)))
BINDING(INTERNAL, "_primal_of(Tensor input, int level) -> Tensor", "A view without that tangent.",
        nt_primal_of(TENSOR(0), (int)INT(1)))
BINDING(INTERNAL, "_has_tangent(Tensor?[] tensors) -> bool",
        "Whether any has one in a level that is on.", any_has_tangent(TENSORS(0)))
BINDING(INTERNAL, "_dual_levels() -> int", "A bit for each level that is on.",
        (int64_t)dual_levels())
BINDING(INTERNAL, "_set_dual_levels(int levels) -> int",
        "Turns levels on and off, by their bits, and returns the old ones.",
        (int64_t)nt_set_dual_levels((uint32_t)INT(0)))
BINDING(INTERNAL, "_set_tangent_recording(int setting) -> int",
        "Sets whether tangents get a history, and returns the old setting.",
        (int)nt_set_tangent_recording((nt_tangent_recording)INT(0)))
BINDING(INTERNAL, "_without_history(Tensor input) -> Tensor", "detach() that keeps the tangents.",
        nt_without_history(TENSOR(0)))

#define LEVEL(at) ((nt_level){(uint64_t)INT(at), INT((at) + 1)})

static PyObject *from_level(nt_level level) {
    return Py_BuildValue("KL", (unsigned long long)level.id, (long long)level.size);
}

BINDING(INTERNAL, "_vmap_begin(int size, str randomness) -> tuple[int, int]",
        "Opens a level of vmap, and returns its id and its size.",
        from_level(nt_vmap_begin(INT(0), (nt_randomness)choose("vmap", "randomness", TEXT(1),
                                                               "error same different"))))
ACTION(INTERNAL, "_vmap_end()", "Ends the newest one.", nt_vmap_end())
BINDING(INTERNAL, "_vmap_in(Tensor input, int level, int size, int dim) -> Tensor",
        "A mapped tensor, whose samples lie along `dim`.", nt_vmap_in(TENSOR(0), LEVEL(1), INT(3)))
BINDING(INTERNAL, "_vmap_out(Tensor input, int level, int size, int dim) -> Tensor",
        "The samples of a mapped tensor along `dim`.", nt_vmap_out(TENSOR(0), LEVEL(1), INT(3)))
BINDING(INTERNAL, "_newest_level(Tensor input) -> tuple[int, int]",
        "The newest level that it is mapped in, or zeros.", from_level(nt_newest_level(TENSOR(0))))
BINDING(INTERNAL, "_all_samples(Tensor input) -> Tensor",
        "Its values, with a leading dimension for each level of vmap.", nt_all_samples(TENSOR(0)))
