/* The pointwise generator's layouts, multi-tensor launches and random draws, against the CPU. */
#include "base/compiler.h"
#include "both_devices.h"

static nt_options of(nt_dtype dtype) { return (nt_options){.dtype = dtype}; }

static nt_tensor *bfloats(nt_ints shape) { return normals(shape, NT_BFLOAT16); }

static void flat_runs_of_any_length(void) {
    const int64_t lengths[] = {1, 7, 8, 9, 2048, 2049, 10007};
    for (int i = 0; i < NT_COUNT_OF(lengths); i++) {
        nt_tensor *x = bfloats(NT_SHAPE(lengths[i]));
        SAME(nt_add(x, x), 0);
        SAME(nt_add_(x, bfloats(NT_SHAPE(lengths[i]))), 0);
    }
    nt_tensor *x = normals(NT_SHAPE(1001), NT_FLOAT32);
    SAME(nt_cast(x, NT_BFLOAT16), 0);
    SAME(nt_gt(x, nt_number(0.25)), 0);
    SAME(nt_mul(x, nt_select(x, 0, 3)), 0);
}

static void strided_and_broadcast_operands(void) {
    nt_tensor *packed = bfloats(NT_SHAPE(3, 50, 3, 4, 16));
    nt_tensor *keys = nt_permute(nt_select(packed, 2, 1), NT_INTS(0, 2, 1, 3));
    SAME(nt_add(keys, bfloats(NT_SHAPE(16))), 0);
    SAME(nt_add(keys, bfloats(NT_SHAPE(4, 1, 1))), 0);
    SAME(nt_contiguous(keys), 0);
    nt_tensor *odd = nt_slice(packed, -1, 1, 16, 2), *flat = nt_flatten(packed, 0, -1);
    SAME(nt_add(odd, odd), 0);
    SAME(nt_add(nt_narrow(flat, 0, 1, 3000), nt_narrow(flat, 0, 0, 3000)), 0);
    SAME(nt_add(bfloats(NT_SHAPE(33, 65)), bfloats(NT_SHAPE(65))), 0);

    nt_tensor *target = bfloats(NT_SHAPE(40, 64));
    nt_add_(nt_narrow(target, 1, 8, 24), bfloats(NT_SHAPE(40, 24)));
    nt_add_(nt_narrow(target, 1, 33, 5), bfloats(NT_SHAPE(40, 5)));
    SAME(target, 0);

    nt_tensor *deep = bfloats(NT_SHAPE(2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3));
    SAME(nt_contiguous(nt_permute(deep, NT_INTS(11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0))), 0);
}

static void transposed_operands(void) {
    const int64_t shapes[][3] = {
        {1, 136, 264}, {3, 264, 16}, {2, 67, 131}, {1, 300, 9}, {2, 24, 196}};
    for (int i = 0; i < NT_COUNT_OF(shapes); i++)
        SAME(nt_contiguous(nt_transpose(bfloats((nt_ints){shapes[i], 3}), 1, 2)), 0);
    nt_tensor *x = normals(NT_SHAPE(5, 140, 3, 72), NT_FLOAT32);
    SAME(nt_add(normals(NT_SHAPE(5, 72, 3, 140), NT_FLOAT32), nt_transpose(x, 1, 3)), 0);
}

static void copies_keep_the_bits_of_nan(void) {
    nt_tensor *bits = integers(0x7f80, 0x8000, NT_SHAPE(100), NT_INT16);
    SAME(nt_view_dtype(nt_clone(nt_view_dtype(bits, NT_BFLOAT16), NT_PRESERVE_FORMAT), NT_INT16),
         0);
}

/* Each operand is one of these values, in every combination. */
static nt_tensors all_pairs(nt_tensor *values, nt_dtype dtype) {
    const int64_t count = nt_numel(values);
    nt_tensor **pair = nt_scope_alloc(2, sizeof(nt_tensor *));
    pair[0] = on_default_device(nt_repeat_interleave(values, count, 0), dtype);
    pair[1] = on_default_device(nt_repeat(values, NT_INTS(count)), dtype);
    return (nt_tensors){pair, 2};
}

#define ON_CPU(TYPE, DTYPE, ...)                                         \
    nt_from_data((const TYPE[]){__VA_ARGS__},                            \
                 NT_SHAPE(sizeof((TYPE[]){__VA_ARGS__}) / sizeof(TYPE)), \
                 (nt_options){DTYPE, NT_CPU})

static void division_and_powers_at_their_edges(void) {
    const nt_tensors whole =
        all_pairs(ON_CPU(int64_t, NT_INT64, -7, -2, -1, 0, 1, 2, 3, 7), NT_INT64);
    SAME(nt_evaluate("floor_divide(a, b) + 16 * trunc_divide(a, b) + 256 * remainder(a, b) + "
                     "4096 * fmod(a, b) + 65536 * pow(a, b)",
                     "a b", whole),
         0);
    SAME(nt_evaluate("bitwise_left_shift(a, b) + 1024 * bitwise_right_shift(a, b)", "a b", whole),
         0);
    const nt_tensors real =
        all_pairs(ON_CPU(float, NT_FLOAT32, -INFINITY, -7.5F, -1, 0, 0.1F, 1, 2, 3, INFINITY, NAN),
                  NT_FLOAT32);
    SAME(nt_floor_divide(real.items[0], real.items[1]), 0);
    SAME(nt_remainder(real.items[0], real.items[1]), 1e-6);
    SAME(nt_pow(real.items[0], real.items[1]), 1e-6);
}

/* The coarse functions must hold in the tails too, so their logarithms are compared. */
static void coarse_functions_round_like_exact_ones(void) {
    nt_tensor *x =
        on_default_device(nt_linspace(-12, 12, 999, (nt_options){NT_FLOAT32, NT_CPU}), NT_BFLOAT16);
    nt_tensor *special = on_default_device(
        ON_CPU(float, NT_FLOAT32, -INFINITY, -1e30F, -50, -14, 0, 1e30F, INFINITY, NAN),
        NT_BFLOAT16);
    nt_tensor *(*const functions[])(nt_tensor *) = {nt_ndtr, nt_sigmoid, nt_exp};
    for (int i = 0; i < NT_COUNT_OF(functions); i++) {
        SAME(nt_log(nt_cast(on_host(functions[i](x)), NT_FLOAT64)), 0x1p-7);
        SAME(functions[i](special), 1e-20);
    }
}

enum { GROUPS = 140, SHORT_PITCH = 16, LONG_PITCH = 20016 };

/* More tensors than one launch takes; some are empty, ragged, misaligned or several blocks long.
 * They are parts of `whole`, with gaps that nothing may touch. */
static nt_tensors many_tensors(nt_tensor **whole) {
    *whole = normals(NT_SHAPE(GROUPS * SHORT_PITCH + 2 * LONG_PITCH), NT_FLOAT32);
    nt_tensor **items = nt_scope_alloc(GROUPS, sizeof(nt_tensor *));
    int64_t start = 0;
    for (int i = 0; i < GROUPS; i++) {
        const bool is_long = i % 70 == 5;
        items[i] = nt_narrow(*whole, 0, start + (i % 20 == 15), is_long ? 20001 : i % 11);
        start += is_long ? LONG_PITCH : SHORT_PITCH;
    }
    return (nt_tensors){items, GROUPS};
}

static void many_tensors_at_once(void) {
    nt_tensor *p, *m, *g;
    nt_tensors lists[3];
    lists[0] = many_tensors(&p);
    lists[1] = many_tensors(&m);
    lists[2] = many_tensors(&g);
    nt_foreach_update("m = lerp(m, g * scale, rate); p = p - m", "rate scale p m g",
                      NT_LIST(nt_number(0.1), normals(NT_NO_INTS, NT_FLOAT32)), lists, 3);
    SAME(p, 1e-6);
    SAME(m, 1e-6);
    SAME(nt_foreach_norm(lists[2], 2), 1e-5);
    SAME(nt_foreach_norm(lists[2], 1.5), 1e-5);
    nt_copy_(nt_narrow(lists[2].items[5], 0, 9000, 1), ON_CPU(float, NT_FLOAT32, NAN), false);
    SAME(nt_foreach_norm(lists[2], INFINITY), 0);
}

static void sequences_depend_on_position_alone(void) {
    SAME(nt_arange(-5, 3000, 3, NT_DEFAULTS), 0);
    SAME(nt_arange_float(0.5, 30, 0.1, NT_DEFAULTS), 1e-7);
    nt_tensor *x = bfloats(NT_SHAPE(4100));
    nt_generator_set_state(nt_default_generator(nt_default_device()), (nt_random_state){2, 5});
    SAME(nt_rand(NT_SHAPE(3001), of(NT_BFLOAT16), NULL), 0);
    SAME(nt_randn(NT_SHAPE(1203), of(NT_FLOAT32), NULL), 1e-5);
    SAME(nt_randn(NT_SHAPE(601), of(NT_FLOAT64), NULL), 1e-12);
    SAME(nt_randint(-9, 1000, NT_SHAPE(601), NT_DEFAULTS, NULL), 0);
    SAME(nt_dropout(x, 0.5, true), 0);
    SAME(nt_dropout(nt_narrow(x, 0, 1, 99), 0.75, true), 0);
}

int main(void) {
    skip_without_gpu();
    RUN_ON_BOTH(flat_runs_of_any_length);
    RUN_ON_BOTH(strided_and_broadcast_operands);
    RUN_ON_BOTH(transposed_operands);
    RUN_ON_BOTH(copies_keep_the_bits_of_nan);
    RUN_ON_BOTH(division_and_powers_at_their_edges);
    RUN_ON_BOTH(coarse_functions_round_like_exact_ones);
    RUN_ON_BOTH(many_tensors_at_once);
    RUN_ON_BOTH(sequences_depend_on_position_alone);
    return finish();
}
