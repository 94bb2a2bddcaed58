/* Einstein summation. Each dimension gets a label, and each pair of operands becomes one batched
 * matmul. Sets of labels are bit masks. */
#include <string.h>

#include "novatorch/novatorch.h"

/* The dimensions of `...` have the labels below FIRST_LETTER, aligned at the right. So ascending
 * labels are in the order of an implicit output. */
enum { FIRST_LETTER = NT_MAX_DIMS, LETTERS = 26, LABEL_COUNT = FIRST_LETTER + 2 * LETTERS };

typedef uint64_t label_set;

typedef struct {
    nt_tensor *tensor;
    int labels[2 * NT_MAX_DIMS];
    int count;
} term;

typedef struct {
    const char *text;
    term *terms;
    int term_count;
    term output;
    int64_t sizes[LABEL_COUNT];
} equation;

static label_set only(int label) { return (label_set)1 << label; }

static label_set labels_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->count; i++) set |= only(t->labels[i]);
    return set;
}

static int position_of(const term *t, int label) {
    for (int i = 0; i < t->count; i++)
        if (t->labels[i] == label) return i;
    return -1;
}

static bool refuse(const equation *e, const char *reason) {
    return nt_fail(NT_ERROR_SHAPE, "einsum: in '%.200s', %s", e->text, reason);
}

/* Reads labels up to a comma, an arrow or the end. `*ellipsis_at` is -1 if there is no `...`. */
static bool read_letters(const equation *e, const char **cursor, term *t, int *ellipsis_at) {
    *ellipsis_at = -1;
    for (const char *at = *cursor;; at++) {
        *cursor = at;
        if (*at == '\0' || *at == ',' || strncmp(at, "->", 2) == 0) return true;
        if (*at == ' ') continue;
        if (strncmp(at, "...", 3) == 0 && *ellipsis_at < 0) {
            *ellipsis_at = t->count;
            at += 2;
            continue;
        }
        const bool upper = *at >= 'A' && *at <= 'Z', lower = *at >= 'a' && *at <= 'z';
        if (!upper && !lower)
            return refuse(e, "subscripts must be letters, with at most one '...'");
        if (t->count == NT_MAX_DIMS) return refuse(e, "a term has too many subscripts");
        t->labels[t->count++] = FIRST_LETTER + (upper ? *at - 'A' : LETTERS + *at - 'a');
    }
}

static void insert_ellipsis(term *t, int at, int width) {
    memmove(t->labels + at + width, t->labels + at, (size_t)(t->count - at) * sizeof(int));
    for (int i = 0; i < width; i++) t->labels[at + i] = FIRST_LETTER - width + i;
    t->count += width;
}

static bool read_operand(equation *e, const char **cursor, term *t) {
    int ellipsis_at;
    if (!read_letters(e, cursor, t, &ellipsis_at)) return false;
    const int width = nt_ndim(t->tensor) - t->count;
    if (width < 0 || (width > 0 && ellipsis_at < 0))
        return nt_fail(NT_ERROR_SHAPE, "einsum: in '%.200s', an operand %s has %d subscripts",
                       e->text, nt_shape_text(t->tensor).str, t->count);
    if (width > 0) insert_ellipsis(t, ellipsis_at, width);
    for (int i = 0; i < t->count; i++) {
        const int64_t size = nt_size(t->tensor, i);
        int64_t *known = &e->sizes[t->labels[i]];
        if (size != nt_size(t->tensor, position_of(t, t->labels[i])) ||
            (*known != 1 && size != 1 && size != *known))
            return nt_fail(NT_ERROR_SHAPE,
                           "einsum: in '%.200s', dimension %d of the operand %s does not match the "
                           "size %lld that its subscript has elsewhere",
                           e->text, i, nt_shape_text(t->tensor).str, (long long)*known);
        if (size != 1) *known = size;
    }
    return true;
}

static bool read_output(equation *e, const char *cursor) {
    label_set seen = 0, repeated = 0;
    for (const term *t = e->terms; t < e->terms + e->term_count; t++)
        for (int i = 0; i < t->count; i++) {
            repeated |= seen & only(t->labels[i]);
            seen |= only(t->labels[i]);
        }
    term *output = &e->output;
    int ellipsis_at = 0, width = 0;
    if (*cursor) {
        cursor += strlen("->");
        if (!read_letters(e, &cursor, output, &ellipsis_at)) return false;
        if (*cursor) return refuse(e, "only subscripts may follow '->'");
    } else {
        for (int label = FIRST_LETTER; label < LABEL_COUNT; label++) {
            if (!(seen & ~repeated & only(label))) continue;
            if (output->count == NT_MAX_DIMS)
                return refuse(e, "the result has too many dimensions");
            output->labels[output->count++] = label;
        }
    }
    for (int label = 0; label < FIRST_LETTER; label++) width += (seen & only(label)) != 0;
    if (ellipsis_at >= 0) insert_ellipsis(output, ellipsis_at, width);
    for (int i = 0; i < output->count; i++)
        if (!(seen & only(output->labels[i])) || position_of(output, output->labels[i]) != i)
            return refuse(e, "each subscript of the result must be an operand's, and occur once");
    return true;
}

static bool read_equation(equation *e, nt_tensors operands) {
    const char *cursor = e->text;
    for (int label = 0; label < LABEL_COUNT; label++) e->sizes[label] = 1;
    for (int i = 0; i < operands.count; i++) {
        e->terms[i].tensor = operands.items[i];
        if (!read_operand(e, &cursor, &e->terms[i])) return false;
        if ((*cursor == ',') != (i + 1 < operands.count))
            return refuse(e, "the number of terms is not the number of operands");
        cursor += *cursor == ',';
    }
    return read_output(e, cursor);
}

static void remove_label(term *t, int at) {
    memmove(t->labels + at, t->labels + at + 1, (size_t)(--t->count - at) * sizeof(int));
}

/* Takes the diagonal of repeated labels, and drops dimensions that broadcast. */
static void simplify(const equation *e, term *t) {
    for (int at = t->count - 1; at >= 0; at--) {
        const int first = position_of(t, t->labels[at]);
        if (first < at) t->tensor = nt_movedim(nt_diagonal(t->tensor, 0, first, at), -1, first);
        else if (nt_size(t->tensor, at) != e->sizes[t->labels[at]])
            t->tensor = nt_select(t->tensor, at, 0);
        else continue;
        remove_label(t, at);
    }
}

static void sum_all_but(term *t, label_set kept) {
    int64_t dims[NT_MAX_DIMS];
    int count = 0;
    for (int at = t->count - 1; at >= 0; at--) {
        if (kept & only(t->labels[at])) continue;
        dims[count++] = at;
        remove_label(t, at);
    }
    if (count) t->tensor = nt_sum(t->tensor, (nt_ints){dims, count}, false, NT_DTYPE_DEFAULT);
}

static void append_labels(term *to, const term *from, label_set wanted) {
    for (int i = 0; i < from->count; i++)
        if (wanted & only(from->labels[i])) to->labels[to->count++] = from->labels[i];
}

static nt_tensor *arranged_as(const term *t, const term *order) {
    int64_t dims[2 * NT_MAX_DIMS];
    for (int i = 0; i < order->count; i++) dims[i] = position_of(t, order->labels[i]);
    return nt_permute(t->tensor, (nt_ints){dims, order->count});
}

static int64_t count_of(const equation *e, label_set labels) {
    int64_t count = 1;
    for (int label = 0; label < LABEL_COUNT; label++)
        if (labels & only(label)) count *= e->sizes[label];
    return count;
}

/* t as [batch, own, summed]. Shared labels come in the order that `model` has them in. */
static nt_tensor *as_batch(const equation *e, const term *t, const term *model, label_set batch,
                           label_set summed) {
    const label_set own = labels_of(t) & ~batch & ~summed;
    term order = {0};
    append_labels(&order, model, batch);
    append_labels(&order, t, own);
    append_labels(&order, model, summed);
    return nt_reshape(arranged_as(t, &order),
                      NT_SHAPE(count_of(e, batch), count_of(e, own), count_of(e, summed)));
}

static term contract(const equation *e, term a, term b, label_set needed) {
    sum_all_but(&a, needed | labels_of(&b));
    sum_all_but(&b, needed | labels_of(&a));
    const label_set shared = labels_of(&a) & labels_of(&b);
    const label_set batch = shared & needed, summed = shared & ~needed;
    nt_tensor *left = as_batch(e, &a, &a, batch, summed);
    nt_tensor *right = nt_transpose(as_batch(e, &b, &a, batch, summed), 1, 2);
    term result = {0};
    append_labels(&result, &a, batch);
    append_labels(&result, &a, ~shared);
    append_labels(&result, &b, ~shared);
    int64_t shape[2 * NT_MAX_DIMS];
    for (int i = 0; i < result.count; i++) shape[i] = e->sizes[result.labels[i]];
    nt_tensor *product = summed ? nt_matmul(left, right) : nt_mul(left, right);
    result.tensor = nt_reshape(product, (nt_ints){shape, result.count});
    return result;
}

static double size_of(const equation *e, label_set labels) {
    double size = 1;
    for (int label = 0; label < LABEL_COUNT; label++)
        if (labels & only(label)) size *= (double)e->sizes[label];
    return size;
}

typedef struct {
    int first, second;
    label_set needed; /* by the result or by another term */
} pair;

/* Greedily, the pair whose contraction frees the most elements, and of those the cheapest. */
static pair best_pair(const equation *e) {
    label_set once = 0, twice = 0, thrice = 0; /* the labels of at least so many terms */
    for (int i = 0; i < e->term_count; i++) {
        const label_set own = labels_of(&e->terms[i]);
        thrice |= twice & own;
        twice |= once & own;
        once |= own;
    }
    pair best = {0};
    double least_growth = 0, least_work = 0;
    for (int i = 0; i < e->term_count; i++) {
        for (int j = i + 1; j < e->term_count; j++) {
            const label_set a = labels_of(&e->terms[i]), b = labels_of(&e->terms[j]);
            const label_set needed = labels_of(&e->output) | thrice | (twice & ~(a & b));
            const double growth = size_of(e, (a | b) & needed) - size_of(e, a) - size_of(e, b);
            const double work = size_of(e, a | b);
            if (best.second &&
                (growth > least_growth || (growth == least_growth && work >= least_work)))
                continue;
            best = (pair){i, j, needed};
            least_growth = growth, least_work = work;
        }
    }
    return best;
}

static nt_tensor *evaluate(equation *e) {
    term *terms = e->terms;
    for (int i = 0; i < e->term_count; i++) simplify(e, &terms[i]);
    while (e->term_count > 1 && !nt_failed()) {
        const pair next = best_pair(e);
        terms[next.first] = contract(e, terms[next.first], terms[next.second], next.needed);
        terms[next.second] = terms[--e->term_count];
    }
    if (nt_failed()) return NULL;
    sum_all_but(terms, labels_of(&e->output));
    return arranged_as(terms, &e->output);
}

nt_tensor *nt_einsum(const char *text, nt_tensors operands) {
    if (!nt_all_present("einsum", operands)) return NULL;
    if (!text || operands.count == 0)
        return nt_fail(NT_ERROR_VALUE, "einsum: pass an equation and at least one operand");
    const nt_scope scope = nt_scope_begin();
    equation e = {.text = text,
                  .terms = nt_scope_alloc((size_t)operands.count, sizeof(term)),
                  .term_count = operands.count};
    return nt_scope_end_keeping(scope,
                                e.terms && read_equation(&e, operands) ? evaluate(&e) : NULL);
}
