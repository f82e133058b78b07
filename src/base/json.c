#include "base/json.h"

#include <inttypes.h>
#include <math.h>

void tw_json_open(tw_text *json, const char *key, const char *text) {
    bool is_first = !json->length || json->bytes[json->length - 1] == '{' || json->bytes[json->length - 1] == '[';
    tw_append(json, is_first ? "" : ", ");
    if (key) {
        tw_append_quoted(json, key);
        tw_append(json, ": ");
    }
    tw_append(json, text);
}

void tw_json_string(tw_text *json, const char *key, const char *value) {
    tw_json_open(json, key, "");
    tw_append_quoted(json, value);
}

void tw_json_integer(tw_text *json, const char *key, int64_t value) {
    tw_json_open(json, key, "");
    tw_appendf(json, "%" PRId64, value);
}

/* As two integers, since printf's decimal point depends on the locale. */
void tw_json_real(tw_text *json, const char *key, double value) {
    long long millionths = llround(fmin(value, 1e12) * 1e6);
    tw_json_open(json, key, "");
    tw_appendf(json, "%lld.%06lld", millionths / 1000000, millionths % 1000000);
}
