/* Bindings for random numbers and their generators. */
#include "bindings.h"

#define GENERATOR "Generator? generator=None"

/* The end of the range in which random_() draws by default: where the dtype's integers end. */
static int64_t integer_limit(nt_dtype dtype) {
    switch (dtype) {
    case NT_BOOL: return 2;
    case NT_INT8: return INT8_MAX + 1;
    case NT_UINT8: return UINT8_MAX + 1;
    case NT_INT16: return INT16_MAX + 1;
    case NT_UINT16: return UINT16_MAX + 1;
    case NT_INT32: return INT32_MAX + 1LL;
    case NT_UINT32: return UINT32_MAX + 1LL;
    case NT_BFLOAT16: return (1 << 8) + 1;
    case NT_FLOAT16: return (1 << 11) + 1;
    case NT_FLOAT32: return (1 << 24) + 1;
    case NT_FLOAT64: return (1LL << 53) + 1;
    default: return INT64_MAX;
    }
}

static nt_tensor *normal(nt_tensor *mean, nt_tensor *std, nt_generator *generator) {
    const nt_tensors both = NT_LIST(mean, std);
    const nt_device device = nt_device_of(nt_ndim(mean) >= nt_ndim(std) ? mean : std);
    nt_tensor *noise =
        nt_randn(nt_broadcast_shape(both), (nt_options){nt_result_type(both), device}, generator);
    return nt_detach(nt_add_scaled(mean, noise, std));
}

static nt_tensor *bernoulli(nt_tensor *like, nt_tensor *probability, nt_generator *generator) {
    return nt_bernoulli_(nt_empty_like(like, NT_DEFAULTS, NT_CONTIGUOUS_FORMAT),
                         nt_detach(probability), generator);
}

/* Uniform values for a quantile function to turn into x's. 16 bits would cut off its tails. */
static nt_tensor *shares_for(nt_tensor *x, nt_generator *generator) {
    const nt_dtype dtype = nt_dtype_of(x) == NT_FLOAT64 ? NT_FLOAT64 : NT_FLOAT32;
    return nt_rand(nt_shape(x), (nt_options){dtype, nt_device_of(x)}, generator);
}

static nt_tensor *cauchy(nt_tensor *x, double median, double sigma, nt_generator *generator) {
    if (!(sigma > 0) || !nt_dtype_is_float(nt_dtype_of(x)))
        return nt_fail(NT_ERROR_RUNTIME,
                       "cauchy_: got %s and sigma %g; pass floats, and a positive sigma",
                       nt_dtype_name(nt_dtype_of(x)), sigma);
    return nt_copy_(
        x,
        nt_evaluate("median + sigma * tan(3.141592653589793 * (u - 0.5))", "u median sigma",
                    NT_LIST(shares_for(x, generator), nt_number(median), nt_number(sigma))),
        false);
}

static nt_tensor *geometric(nt_tensor *x, double p, nt_generator *generator) {
    if (!(p > 0 && p < 1))
        return nt_fail(NT_ERROR_RUNTIME, "geometric_: got p %g; pass one between 0 and 1", p);
    return nt_copy_(x,
                    nt_evaluate("floor(log1p(-u) / log1p(-p)) + 1", "u p",
                                NT_LIST(shares_for(x, generator), nt_number(p))),
                    false);
}

BINDING(FUNCTION, "rand(int... size, " GENERATOR ", " FACTORY_KEYWORDS ") -> Tensor",
        "Uniform values from 0 up to 1.", FACTORY(2, nt_rand(INTS(0), OPTIONS(2), HANDLE(1))))
BINDING(FUNCTION, "randn(int... size, " GENERATOR ", " FACTORY_KEYWORDS ") -> Tensor",
        "Standard normal values.", FACTORY(2, nt_randn(INTS(0), OPTIONS(2), HANDLE(1))))
BINDING(FUNCTION,
        "randint(int low, int high, int[] size, *, " GENERATOR ", " FACTORY_KEYWORDS ") -> Tensor",
        "Uniform integers from `low`, by default 0, up to but not including `high`.",
        FACTORY(4, nt_randint(INT(0), INT(1), INTS(2), OPTIONS(4), HANDLE(3))))
BINDING(FUNCTION, "randint(int high, int[] size, *, " GENERATOR ", " FACTORY_KEYWORDS ") -> Tensor",
        "", FACTORY(3, nt_randint(0, INT(0), INTS(1), OPTIONS(3), HANDLE(2))))
BINDING(FUNCTION, "randperm(int n, *, " GENERATOR ", " FACTORY_KEYWORDS ") -> Tensor",
        "The integers below n, in a random order.",
        FACTORY(2, nt_randperm(INT(0), OPTIONS(2), HANDLE(1))))
BINDING(FUNCTION, "rand_like(Tensor input, *, " GENERATOR ", " LIKE_KEYWORDS ") -> Tensor",
        "rand(), shaped like `input`.", FACTORY(2, nt_uniform_(EMPTY_LIKE(2), 0, 1, HANDLE(1))))
BINDING(FUNCTION, "randn_like(Tensor input, *, " GENERATOR ", " LIKE_KEYWORDS ") -> Tensor",
        "randn(), shaped like `input`.", FACTORY(2, nt_normal_(EMPTY_LIKE(2), 0, 1, HANDLE(1))))
BINDING(FUNCTION,
        "randint_like(Tensor input, int low, int high, *, " GENERATOR ", " LIKE_KEYWORDS
        ") -> Tensor",
        "randint(), shaped like `input`.",
        FACTORY(4, nt_random_(EMPTY_LIKE(4), INT(1), INT(2), HANDLE(3))))
BINDING(FUNCTION,
        "randint_like(Tensor input, int high, *, " GENERATOR ", " LIKE_KEYWORDS ") -> Tensor", "",
        FACTORY(3, nt_random_(EMPTY_LIKE(3), 0, INT(1), HANDLE(2))))
BINDING(FUNCTION,
        "normal(float mean, float std, int[] size, *, " GENERATOR ", " FACTORY_KEYWORDS
        ") -> Tensor",
        "Normal values with that mean and standard deviation, which may be tensors.",
        FACTORY(4, nt_normal_(nt_empty(INTS(2), OPTIONS(4)), FLOAT(0), FLOAT(1), HANDLE(3))))
BINDING(FUNCTION, "normal(Operand mean=0.0, Operand std=1.0, *, " GENERATOR ") -> Tensor", "",
        normal(TENSOR(0), TENSOR(1), HANDLE(2)))
BINDING(FUNCTION | METHOD, "bernoulli(Tensor input, float? p=None, *, " GENERATOR ") -> Tensor",
        "1 with the probability that `input` holds, or with `p`, and otherwise 0.",
        bernoulli(TENSOR(0), GIVEN(1) ? nt_number(FLOAT(1)) : TENSOR(0), HANDLE(2)))
BINDING(FUNCTION | METHOD,
        "multinomial(Tensor input, int num_samples, bool replacement=False, *, " GENERATOR
        ") -> Tensor",
        "Class numbers, drawn in proportion to each row of weights.",
        nt_multinomial(TENSOR(0), INT(1), BOOL(2), HANDLE(3)))
BINDING(INTERNAL, "_draw_gamma(Tensor shapes, " GENERATOR ") -> Tensor",
        "A gamma draw of rate 1 for each shape.", nt_standard_gamma(TENSOR(0), HANDLE(1)))
BINDING(INTERNAL, "_draw_poisson(Tensor rates, " GENERATOR ") -> Tensor",
        "A Poisson count for each rate.", nt_poisson(TENSOR(0), HANDLE(1)))
BINDING(INTERNAL, "_draw_binomial(Tensor trials, Tensor chances, " GENERATOR ") -> Tensor",
        "How many of the trials succeed.", nt_binomial(TENSOR(0), TENSOR(1), HANDLE(2)))

BINDING(METHOD, "uniform_(Tensor input, float low=0.0, float to=1.0, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with uniform values.",
        nt_uniform_(TENSOR(0), FLOAT(1), FLOAT(2), HANDLE(3)))
BINDING(METHOD, "normal_(Tensor input, float mean=0.0, float std=1.0, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with normal values.",
        nt_normal_(TENSOR(0), FLOAT(1), FLOAT(2), HANDLE(3)))
BINDING(METHOD, "exponential_(Tensor input, float lambd=1.0, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with exponential values of that rate.",
        nt_exponential_(TENSOR(0), FLOAT(1), HANDLE(2)))
BINDING(METHOD,
        "log_normal_(Tensor input, float mean=1.0, float std=2.0, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with values whose logarithm is normal.",
        nt_exp_(nt_normal_(TENSOR(0), FLOAT(1), FLOAT(2), HANDLE(3))))
BINDING(METHOD,
        "cauchy_(Tensor input, float median=0.0, float sigma=1.0, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with Cauchy values.", cauchy(TENSOR(0), FLOAT(1), FLOAT(2), HANDLE(3)))
BINDING(METHOD, "geometric_(Tensor input, float p, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with the number of trials up to the first success.",
        geometric(TENSOR(0), FLOAT(1), HANDLE(2)))
BINDING(METHOD, "bernoulli_(Tensor input, Operand p=0.5, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with 1 with probability p, and otherwise with 0.",
        nt_bernoulli_(TENSOR(0), TENSOR(1), HANDLE(2)))
BINDING(METHOD, "random_(Tensor input, int? to=None, *, " GENERATOR ") -> Tensor",
        "Fills the tensor with uniform integers below `to`, by default as many as the dtype holds.",
        nt_random_(TENSOR(0), 0, GIVEN(1) ? INT(1) : integer_limit(nt_dtype_of(TENSOR(0))),
                   HANDLE(2)))
BINDING(METHOD, "random_(Tensor input, int low, int? to, *, " GENERATOR ") -> Tensor", "",
        nt_random_(TENSOR(0), INT(1), GIVEN(2) ? INT(2) : integer_limit(nt_dtype_of(TENSOR(0))),
                   HANDLE(3)))

static PyObject *save_generator(nt_generator *generator) {
    char bytes[NT_GENERATOR_BYTES];
    return PyBytes_FromStringAndSize(bytes, (Py_ssize_t)nt_generator_save(generator, bytes));
}

static PyObject *load_generator(nt_generator *generator, PyObject *state) {
    char *bytes;
    Py_ssize_t count;
    if (PyBytes_AsStringAndSize(state, &bytes, &count) < 0) return NULL;
    nt_generator_load(generator, bytes, (size_t)count);
    return Py_NewRef(Py_None);
}

/* Seeds cross as int64, with the same bits. */
BINDING(INTERNAL, "_generator_new(int seed) -> object", "A generator's handle.",
        from_handle(nt_generator_new((uint64_t)INT(0)), "Generator"))
BINDING(INTERNAL, "_default_generator(device device) -> object",
        "The handle of a device's generator.",
        from_handle(nt_default_generator(DEVICE(0)), "Generator"))
BINDING(INTERNAL, "_generator_save(Generator generator) -> bytes",
        "The whole state, which starts with the seed.", save_generator(HANDLE(0)))
BINDING(INTERNAL, "_generator_load(Generator generator, object state) -> None",
        "Restores a saved state.", load_generator(HANDLE(0), OBJECT(1)))
ACTION(INTERNAL, "_generator_seed(Generator generator, int seed, bool twister)",
       "Starts the stream afresh.",
       BOOL(2) ? nt_generator_seed_twister(HANDLE(0), (uint64_t)INT(1))
               : nt_generator_set_state(HANDLE(0), (nt_random_state){(uint64_t)INT(1), 0}))
ACTION(INTERNAL, "_manual_seed(int seed)", "Seeds the generator of every device.",
       nt_manual_seed((uint64_t)INT(0)))
