/* Reading JSON (RFC 8259) into a tree, and writing its strings. */
#ifndef NT_BASE_JSON_H
#define NT_BASE_JSON_H

#include "base/text.h"

#define NT_JSON_MAX_BYTES 100000000 /* the limit of a safetensors header */
#define NT_JSON_MAX_VALUES 4000000
#define NT_JSON_MAX_DEPTH 64

typedef enum {
    NT_JSON_NULL,
    NT_JSON_BOOLEAN,
    NT_JSON_INTEGER, /* a number with no fraction or exponent that fits int64_t */
    NT_JSON_REAL,
    NT_JSON_STRING,
    NT_JSON_ARRAY,
    NT_JSON_OBJECT
} nt_json_kind;

/* Values lie in one array in the order of the text, so that a container's items follow it. */
typedef struct {
    nt_json_kind kind;
    int count;       /* of a container's items */
    int span;        /* this value and all inside it */
    const char *key; /* of a member of an object */
    union {
        bool boolean;
        int64_t integer;
        double real;
        const char *string;
    };
} nt_json;

#define NT_JSON_EACH(item, container)                                                   \
    for (const nt_json *item = (container) + 1; item < (container) + (container)->span; \
         item += item->span)

typedef struct {
    nt_json *root;
    char *strings;
} nt_json_document;

/* `text` needs no NUL, and may start with a byte order mark. Bytes above 127 pass unchecked, and a
 * string cannot hold U+0000. A mistake, or text past a limit, is NT_ERROR_FORMAT, which names
 * `source` and the byte; the document is then empty. */
nt_json_document nt_json_parse(const char *text, size_t bytes, const char *source);
void nt_json_free(nt_json_document *document);

/* The first member of that name. NULL if there is none, or if `object` is NULL or no object. */
const nt_json *nt_json_member(const nt_json *object, const char *key);

static inline bool nt_json_is(const nt_json *value, nt_json_kind kind) {
    return value && value->kind == kind;
}

/* Appends `string` in quotes, escaped. */
void nt_json_add_string(nt_text *text, const char *string);

#endif
