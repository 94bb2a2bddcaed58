/* Text to expression nodes, by precedence climbing. Nothing of the text reaches a
 * kernel's source. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "expr/builder.h"

enum { MAX_TEXT_BYTES = 16384, MAX_DEPTH = 64, MAX_WORD_BYTES = 64 };

typedef struct {
    nt_builder *builder;
    nt_names *names;
    const char *text, *at;
    int depth;
} parser;

/* Longer spellings come first. Unary operators bind between `*` and `**`. */
static const struct {
    const char *spelling;
    int precedence;
    nt_primitive primitive;
} operators[] = {
    {"||", 1, NT_PRIMITIVE_logical_or},
    {"&&", 2, NT_PRIMITIVE_logical_and},
    {"==", 6, NT_PRIMITIVE_eq},
    {"!=", 6, NT_PRIMITIVE_ne},
    {"<=", 7, NT_PRIMITIVE_le},
    {">=", 7, NT_PRIMITIVE_ge},
    {"<<", 8, NT_PRIMITIVE_bitwise_left_shift},
    {">>", 8, NT_PRIMITIVE_bitwise_right_shift},
    {"//", 10, NT_PRIMITIVE_floor_divide},
    {"**", 12, NT_PRIMITIVE_pow},
    {"|", 3, NT_PRIMITIVE_bitwise_or},
    {"^", 4, NT_PRIMITIVE_bitwise_xor},
    {"&", 5, NT_PRIMITIVE_bitwise_and},
    {"<", 7, NT_PRIMITIVE_lt},
    {">", 7, NT_PRIMITIVE_gt},
    {"+", 9, NT_PRIMITIVE_add},
    {"-", 9, NT_PRIMITIVE_sub},
    {"*", 10, NT_PRIMITIVE_mul},
    {"/", 10, NT_PRIMITIVE_div},
    {"%", 10, NT_PRIMITIVE_remainder},
};
enum { UNARY_PRECEDENCE = 11 };

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static size_t word_length(const char *at) {
    size_t length = 0;
    while (at[length] == '_' || ((at[length] | 32) >= 'a' && (at[length] | 32) <= 'z') ||
           (length > 0 && is_digit(at[length])))
        length++;
    return length;
}

/* Shows the text around the place, with a caret under it. */
static int fail_at(const parser *p, const char *place, const char *problem) {
    enum { CONTEXT = 40 };
    const int column = (int)(place - p->text), before = column < CONTEXT ? column : CONTEXT;
    char excerpt[2 * CONTEXT + 1];
    snprintf(excerpt, sizeof excerpt, "%s", place - before);
    for (char *c = excerpt; *c; c++)
        if (*c < ' ' || *c > '~') *c = (unsigned char)*c < ' ' ? ' ' : '?';
    nt_fail(NT_ERROR_VALUE, "%s: %s at column %d\n    %s\n    %*s^", p->builder->op, problem,
            column + 1, excerpt, before, "");
    return 0;
}

static char peek(parser *p) {
    p->at += strspn(p->at, " \t\r\n");
    return *p->at;
}

static bool accept(parser *p, char c) {
    if (peek(p) != c || nt_failed()) return false;
    p->at++;
    return true;
}

static void expect(parser *p, char c, const char *problem) {
    if (!accept(p, c)) fail_at(p, p->at, problem);
}

static int find_name(const nt_names *names, const char *text, size_t length) {
    for (int i = 0; i < names->count; i++)
        if (names->items[i].length == length && memcmp(names->items[i].text, text, length) == 0)
            return i;
    return -1;
}

/* strtod would look for the locale's decimal point, so it gets the digits without one. */
static int parse_number(parser *p) {
    const char *start = p->at;
    char digits[MAX_WORD_BYTES + 24];
    int count = 0;
    long exponent = 0;
    bool is_real = false;
    for (; is_digit(*p->at) || (*p->at == '.' && !is_real); p->at++) {
        if (count == MAX_WORD_BYTES) return fail_at(p, start, "the number has too many digits");
        if (*p->at == '.') is_real = true;
        else digits[count++] = *p->at, exponent -= is_real;
    }
    if ((*p->at | 32) == 'e' && is_digit(p->at[1 + (p->at[1] == '-' || p->at[1] == '+')])) {
        char *end;
        exponent += (long)nt_max64(nt_min64(strtol(p->at + 1, &end, 10), 9999), -9999);
        p->at = end;
        is_real = true;
    }
    if (!count || word_length(p->at) || *p->at == '.')
        return fail_at(p, start, "this is not a number");
    snprintf(digits + count, sizeof digits - (size_t)count, "e%ld", exponent);
    const double value = strtod(digits, NULL);
    if (is_real || value >= 0x1p63) return nt_builder_real(p->builder, value);
    return nt_builder_integer(p->builder, strtoll(digits, NULL, 10));
}

static int parse_choice(parser *p);

/* The dtype that a function of this name converts to, if it is one of those. */
static nt_dtype cast_named(const char *name) {
    for (nt_dtype dtype = NT_BOOL; dtype <= NT_FLOAT64; dtype++)
        if (strcmp(name, nt_dtype_name(dtype)) == 0) return dtype;
    return NT_DTYPE_DEFAULT;
}

static int parse_call(parser *p, const char *start, const char *name) {
    const bool is_literal = strcmp(name, "K") == 0;
    const nt_dtype cast = cast_named(name);
    const nt_primitive primitive =
        is_literal || cast ? NT_PRIMITIVE_identity : nt_primitive_named(name);
    char problem[2 * MAX_WORD_BYTES];
    if (primitive == NT_PRIMITIVE_COUNT) {
        snprintf(problem, sizeof problem, "there is no function '%s'", name);
        return fail_at(p, start, problem);
    }
    int arguments[NT_SLOT_Y] = {0}, count = 0;
    if (peek(p) != ')') {
        do {
            const int node = parse_choice(p);
            if (count < NT_SLOT_Y) arguments[count] = node;
            count++;
        } while (accept(p, ','));
    }
    expect(p, ')', "expected ',' or ')'");
    if (count != nt_primitives[primitive].arity) {
        snprintf(problem, sizeof problem, "%s takes %d argument%s, but has %d", name,
                 nt_primitives[primitive].arity, nt_primitives[primitive].arity == 1 ? "" : "s",
                 count);
        return fail_at(p, start, problem);
    }
    if (cast && !nt_failed()) return nt_builder_cast(p->builder, arguments[0], cast);
    return is_literal ? arguments[0] : nt_builder_call(p->builder, primitive, arguments);
}

static int parse_word(parser *p, size_t length) {
    const char *start = p->at;
    char word[MAX_WORD_BYTES], problem[2 * MAX_WORD_BYTES];
    snprintf(word, sizeof word, "%.*s", (int)length, start);
    p->at += length;
    if (accept(p, '(')) return parse_call(p, start, word);
    const int found = find_name(p->names, start, length);
    if (found >= 0) return p->names->items[found].node;
    if (strcmp(word, "inf") == 0) return nt_builder_real(p->builder, (double)INFINITY);
    if (strcmp(word, "nan") == 0) return nt_builder_real(p->builder, (double)NAN);
    if (strcmp(word, "pi") == 0) return nt_builder_real(p->builder, 3.141592653589793);
    snprintf(problem, sizeof problem, "no operand is named '%s'", word);
    return fail_at(p, start, problem);
}

static int negate(nt_builder *builder, int node) {
    const nt_expr_node *operand = &builder->nodes[node];
    if (operand->kind != NT_NODE_CONSTANT) return nt_builder_call(builder, NT_PRIMITIVE_neg, &node);
    return operand->dtype == NT_FLOAT64 ? nt_builder_real(builder, -operand->value.real)
                                        : nt_builder_integer(builder, -operand->value.integer);
}

static int parse_binary(parser *p, int least_precedence);

static int parse_operand(parser *p) {
    if (accept(p, '+')) return parse_binary(p, UNARY_PRECEDENCE);
    if (accept(p, '-')) return negate(p->builder, parse_binary(p, UNARY_PRECEDENCE));
    if (accept(p, '!') || accept(p, '~')) {
        const nt_primitive primitive =
            p->at[-1] == '!' ? NT_PRIMITIVE_logical_not : NT_PRIMITIVE_bitwise_not;
        return nt_builder_call(p->builder, primitive, (int[]){parse_binary(p, UNARY_PRECEDENCE)});
    }
    if (accept(p, '(')) {
        const int node = parse_choice(p);
        expect(p, ')', "expected ')'");
        return node;
    }
    if (is_digit(*p->at) || *p->at == '.') return parse_number(p);
    const size_t length = word_length(p->at);
    return length ? parse_word(p, length) : fail_at(p, p->at, "expected a name, a number or '('");
}

static int next_operator(parser *p) {
    peek(p);
    for (int i = 0; i < NT_COUNT_OF(operators); i++)
        if (strncmp(p->at, operators[i].spelling, strlen(operators[i].spelling)) == 0) return i;
    return -1;
}

static int parse_binary(parser *p, int least_precedence) {
    if (p->depth > MAX_DEPTH) fail_at(p, p->at, "the expression is nested too deeply");
    if (nt_failed()) return 0;
    p->depth++;
    int left = parse_operand(p);
    for (int i; !nt_failed() && (i = next_operator(p)) >= 0;) {
        if (operators[i].precedence < least_precedence) break;
        p->at += strlen(operators[i].spelling);
        const bool from_right = operators[i].primitive == NT_PRIMITIVE_pow;
        const int right = parse_binary(p, operators[i].precedence + !from_right);
        left = nt_builder_call(p->builder, operators[i].primitive, (int[]){left, right});
    }
    p->depth--;
    return left;
}

static int parse_choice(parser *p) {
    int arguments[3] = {parse_binary(p, 0)};
    if (!accept(p, '?')) return arguments[0];
    p->depth++;
    arguments[1] = parse_choice(p);
    expect(p, ':', "expected ':'");
    arguments[2] = parse_choice(p);
    p->depth--;
    return nt_builder_call(p->builder, NT_PRIMITIVE_where, arguments);
}

static parser start_parser(nt_builder *builder, const char *text, nt_names *names) {
    if (!text) text = "";
    size_t length = 0;
    while (text[length] && length <= MAX_TEXT_BYTES) length++;
    if (length > MAX_TEXT_BYTES)
        nt_fail(NT_ERROR_VALUE, "%s: the expression has over %d characters", builder->op,
                MAX_TEXT_BYTES);
    return (parser){builder, names, text, text, 0};
}

int nt_parse_formula(nt_builder *builder, const char *text, nt_names *names) {
    parser p = start_parser(builder, text, names);
    const int node = parse_choice(&p);
    return peek(&p) ? fail_at(&p, p.at, "expected an operator") : node;
}

static bool bind_name(nt_names *names, const char *text, size_t length, int node) {
    int index = find_name(names, text, length);
    if (index < 0 && names->count == NT_MAX_NAMES) return false;
    if (index < 0) index = names->count++;
    names->items[index].text = text;
    names->items[index].length = length;
    names->items[index].node = node;
    return true;
}

void nt_parse_assignments(nt_builder *builder, const char *text, nt_names *names) {
    parser p = start_parser(builder, text, names);
    while (!nt_failed() && peek(&p)) {
        const char *name = p.at;
        const size_t length = word_length(name);
        if (!length) fail_at(&p, name, "expected a name to assign to");
        p.at += length;
        expect(&p, '=', "expected '='");
        if (!bind_name(names, name, length, parse_choice(&p)))
            fail_at(&p, name, "there are too many names");
        if (peek(&p)) expect(&p, ';', "expected an operator or ';'");
    }
}

bool nt_names_init(nt_names *names, const char *op, const char *text, int expected) {
    names->count = 0;
    if (expected > NT_EXPR_MAX_INPUTS)
        return nt_fail(NT_ERROR_VALUE, "%s: got %d operands; an expression has %d at most", op,
                       expected, NT_EXPR_MAX_INPUTS);
    const char *at = text ? text : "";
    while (*(at += strspn(at, " ")) && names->count < expected) {
        const size_t length = strcspn(at, " ");
        if (length != word_length(at) || find_name(names, at, length) >= 0)
            return nt_fail(NT_ERROR_VALUE,
                           "%s: got the name '%.*s'; names are distinct, and made of ASCII "
                           "letters, digits and '_'",
                           op, (int)nt_min64((int64_t)length, MAX_WORD_BYTES), at);
        bind_name(names, at, length, names->count);
        at += length;
    }
    return (!*at && names->count == expected) ||
           nt_fail(NT_ERROR_VALUE, "%s: pass one name for each of the %d operands", op, expected);
}
