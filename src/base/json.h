/* Writing JSON. Each call adds one member of the open object, or with a NULL key one item of the open array. */
#ifndef TW_BASE_JSON_H
#define TW_BASE_JSON_H

#include "base/text.h"

/* Starts a value with this text: a bracket that the caller will close, or a literal. */
void tw_json_open(tw_text *json, const char *key, const char *text);
void tw_json_string(tw_text *json, const char *key, const char *value);
void tw_json_integer(tw_text *json, const char *key, int64_t value);
/* Not negative. To six places. */
void tw_json_real(tw_text *json, const char *key, double value);

#endif
