#include "launcher/display/report.h"

#include "launcher/display/console.h"

#include <math.h>

json_t *report_text(const char *text)
{
    if (!text)
        return json_null();
    json_t *exact = json_string(text);
    return exact ? exact : json_string(escape(text).text);
}

json_t *report_real(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *report_object(const report_entry *entries, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, entries[i].key, entries[i].value);
    return object;
}

void report_print(json_t *value)
{
    fflush(console_out());
    json_dumpf(value, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    putchar('\n');
    fflush(stdout);
    json_decref(value);
}
