/* The JSON files of a checkpoint. */
#ifndef NT_LLM_CONFIG_H
#define NT_LLM_CONFIG_H

#include "base/files.h"
#include "base/json.h"
#include "novatorch/nn.h"

typedef struct {
    char str[NT_PATH_BYTES];
} nt_path;

nt_path nt_path_in(const char *folder, const char *name);
/* Empty after a failure. */
nt_json_document nt_read_json(const char *path);
/* The decoder that the folder's config.json describes. */
nt_decoder_config nt_read_llm_config(const char *folder);

#endif
