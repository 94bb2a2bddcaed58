#include "base/json.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/object.h"

#define MAX_NUMBER_CHARS 400 /* any double, written without an exponent, is shorter */
#define MAX_EXPONENT 100000
#define TEXT_OF(number) #number
#define LIMIT_TEXT(limit) TEXT_OF(limit)

/* The letter after a backslash, and at the same place what it stands for. */
static const char escape_letters[] = "\"\\bfnrt/";
static const char escaped_bytes[] = "\"\\\b\f\n\r\t/";

/* It works on a NUL-terminated copy of the text, and unescapes strings where they lie. */
typedef struct {
    const char *source;
    char *start, *at, *end;
    nt_json *values;
    size_t count, capacity;
} parser;

static bool refuse(const parser *p, const char *problem) {
    nt_fail(NT_ERROR_FORMAT, "%s: bad JSON at byte %zu: %s", p->source, (size_t)(p->at - p->start),
            p->at == p->end ? "the text ends too early" : problem);
    return false;
}

static void skip_space(parser *p) { p->at += strspn(p->at, " \t\r\n"); }

static bool take(parser *p, const char *word) {
    const size_t length = strlen(word);
    if (strncmp(p->at, word, length) != 0) return false;
    p->at += length;
    return true;
}

static size_t take_digits(parser *p) {
    const size_t digits = strspn(p->at, "0123456789");
    p->at += digits;
    return digits;
}

static bool take_code_unit(parser *p, uint32_t *unit) {
    if (!take(p, "\\u")) return false;
    char digits[5] = "";
    for (int i = 0; i < 4 && p->at[i]; i++) digits[i] = p->at[i];
    if (strspn(digits, "0123456789abcdefABCDEF") != 4) return false;
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    p->at += 4;
    return true;
}

static char *put_utf8(char *out, uint32_t code) {
    static const unsigned char first_marks[] = {0x00, 0xc0, 0xe0, 0xf0};
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(first_marks[following] | code >> 6 * following);
    while (following-- > 0) *out++ = (char)(0x80 | (code >> 6 * following & 0x3f));
    return out;
}

static bool parse_escape(parser *p, char **out) {
    const char *letter = p->at[1] ? strchr(escape_letters, p->at[1]) : NULL;
    if (letter) {
        *(*out)++ = escaped_bytes[letter - escape_letters];
        p->at += 2;
        return true;
    }
    uint32_t code, low;
    if (!take_code_unit(p, &code)) return refuse(p, "an unknown escape");
    if (code == 0) return refuse(p, "a string holds U+0000");
    if (code >= 0xd800 && code < 0xe000) {
        if (code >= 0xdc00 || !take_code_unit(p, &low) || low < 0xdc00 || low >= 0xe000)
            return refuse(p, "half of a surrogate pair");
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    *out = put_utf8(*out, code);
    return true;
}

static bool parse_string(parser *p, const char **string) {
    if (!take(p, "\"")) return refuse(p, "expected a string");
    char *out = p->at;
    *string = out;
    while (*p->at != '"') {
        if ((unsigned char)*p->at < ' ') return refuse(p, "a control character in a string");
        if (*p->at != '\\') *out++ = *p->at++;
        else if (!parse_escape(p, &out)) return false;
    }
    p->at++;
    *out = '\0';
    return true;
}

/* strtod expects the locale's decimal mark, so it gets the digits alone and a shifted exponent. */
static double real_from(const char *whole, size_t whole_chars, size_t fraction_digits,
                        long exponent) {
    char text[MAX_NUMBER_CHARS + 16];
    if (exponent > MAX_EXPONENT) exponent = MAX_EXPONENT;
    if (exponent < -MAX_EXPONENT) exponent = -MAX_EXPONENT;
    snprintf(text, sizeof text, "%.*s%.*se%ld", (int)whole_chars, whole, (int)fraction_digits,
             whole + whole_chars + (fraction_digits > 0), exponent - (long)fraction_digits);
    return strtod(text, NULL);
}

static bool parse_number(parser *p, nt_json *value) {
    const char *first = p->at;
    take(p, "-");
    if (!take(p, "0") && !take_digits(p)) return refuse(p, "expected a value");
    const size_t whole_chars = (size_t)(p->at - first);
    size_t fraction_digits = 0;
    if (take(p, ".")) {
        fraction_digits = take_digits(p);
        if (!fraction_digits) return refuse(p, "expected a digit");
    }
    long exponent = 0;
    if (take(p, "e") || take(p, "E")) {
        exponent = strtol(p->at, NULL, 10);
        if (!take(p, "+")) take(p, "-");
        if (!take_digits(p)) return refuse(p, "expected a digit");
    }
    if (p->at - first > MAX_NUMBER_CHARS)
        return refuse(p, "a number of over " LIMIT_TEXT(MAX_NUMBER_CHARS) " characters");
    if (p->at == first + whole_chars) {
        errno = 0;
        value->kind = NT_JSON_INTEGER;
        value->integer = strtoll(first, NULL, 10);
        if (errno != ERANGE) return true;
    }
    value->kind = NT_JSON_REAL;
    value->real = real_from(first, whole_chars, fraction_digits, exponent);
    return true;
}

static bool parse_scalar(parser *p, nt_json *value) {
    if (*p->at == '"') {
        value->kind = NT_JSON_STRING;
        return parse_string(p, &value->string);
    }
    if (take(p, "null")) return true;
    value->kind = NT_JSON_BOOLEAN;
    value->boolean = take(p, "true");
    return value->boolean || take(p, "false") || parse_number(p, value);
}

static bool parse_key(parser *p, const char **key) {
    skip_space(p);
    if (!parse_string(p, key)) return false;
    skip_space(p);
    return take(p, ":") || refuse(p, "expected ':'");
}

static bool parse_value(parser *p, const char *key, int depth);

static bool parse_items(parser *p, nt_json *container, int depth) {
    if (depth > NT_JSON_MAX_DEPTH)
        return refuse(p, "over " LIMIT_TEXT(NT_JSON_MAX_DEPTH) " levels of nesting");
    const bool is_object = *p->at++ == '{';
    const char *closing = is_object ? "}" : "]";
    container->kind = is_object ? NT_JSON_OBJECT : NT_JSON_ARRAY;
    skip_space(p);
    if (take(p, closing)) return true;
    do {
        const char *key = NULL;
        if (is_object && !parse_key(p, &key)) return false;
        if (!parse_value(p, key, depth)) return false;
        container->count++;
    } while (take(p, ","));
    return take(p, closing) || refuse(p, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
}

static bool parse_value(parser *p, const char *key, int depth) {
    if (p->count == NT_JSON_MAX_VALUES)
        return refuse(p, "over " LIMIT_TEXT(NT_JSON_MAX_VALUES) " values");
    if (!nt_reserve(&p->values, &p->capacity, p->count + 1, sizeof *p->values)) return false;
    const size_t place = p->count++;
    nt_json value = {.key = key}; /* stored last, since its items may move the array */
    skip_space(p);
    const bool is_container = *p->at == '{' || *p->at == '[';
    if (!(is_container ? parse_items(p, &value, depth + 1) : parse_scalar(p, &value))) return false;
    skip_space(p);
    value.span = (int)(p->count - place);
    p->values[place] = value;
    return true;
}

nt_json_document nt_json_parse(const char *text, size_t bytes, const char *source) {
    if (bytes > NT_JSON_MAX_BYTES)
        nt_fail(NT_ERROR_FORMAT, "%s: %zu bytes of JSON are over the limit of %d", source, bytes,
                NT_JSON_MAX_BYTES);
    char *copy = nt_failed() ? NULL : nt_allocate(bytes + 1, 1);
    if (!copy) return (nt_json_document){0};
    if (bytes) memcpy(copy, text, bytes);
    parser p = {.source = source, .start = copy, .at = copy, .end = copy + bytes};
    take(&p, "\xef\xbb\xbf");
    if (parse_value(&p, NULL, 0) && p.at != p.end) refuse(&p, "more text after the value");
    nt_json_document document = {p.values, copy};
    if (nt_failed()) nt_json_free(&document);
    return document;
}

void nt_json_free(nt_json_document *document) {
    free(document->root);
    free(document->strings);
    *document = (nt_json_document){0};
}

const nt_json *nt_json_member(const nt_json *object, const char *key) {
    if (!nt_json_is(object, NT_JSON_OBJECT)) return NULL;
    NT_JSON_EACH(member, object) {
        if (strcmp(member->key, key) == 0) return member;
    }
    return NULL;
}

void nt_json_add_string(nt_text *text, const char *string) {
    nt_text_add(text, "\"", 1);
    for (const char *at = string; *at; at++) {
        const char *special = *at == '/' ? NULL : strchr(escaped_bytes, *at);
        if (special) nt_text_printf(text, "\\%c", escape_letters[special - escaped_bytes]);
        else if ((unsigned char)*at < ' ') nt_text_printf(text, "\\u%04x", (unsigned)*at);
        else nt_text_add(text, at, 1);
    }
    nt_text_add(text, "\"", 1);
}
