#include "report.h"

#include "console.h"

json_t *report_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *exact = json_string(text);
    return exact ? exact : json_string(escape(text).text);
}

void report_put_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, report_text(text));
}

void report_put_count(json_t *object, const char *key, int64_t count)
{
    json_object_set_new(object, key, json_integer(count));
}

void report_put_real(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, json_real(value));
}

void report_put_flag(json_t *object, const char *key, bool flag)
{
    json_object_set_new(object, key, json_boolean(flag));
}

void report_print(json_t *value)
{
    fflush(console_out());
    json_dumpf(value, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    putchar('\n');
    fflush(stdout);
    json_decref(value);
}
