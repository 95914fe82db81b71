#include "text.h"

#include <errno.h>
#include <locale.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

void text_init(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
}

static bool is_harmless(wchar_t c)
{
    bool reorders = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
    return iswprint((wint_t)c) && !reorders;
}

safe_text escape(const char *text)
{
    safe_text out = {0};
    size_t used = 0;
    size_t left = strlen(text);
    while (left && used + 8 < sizeof out.text) {
        wchar_t c = 0;
        mbstate_t state = {0};
        size_t length = mbrtowc(&c, text, left, &state);
        if (length <= left && is_harmless(c)) {
            memcpy(out.text + used, text, length);
            used += length;
        } else {
            length = 1;
            used += (size_t)snprintf(out.text + used, 5, "\\x%02x", (unsigned char)*text);
        }
        text += length;
        left -= length;
    }
    return out;
}

void write_xml_text(FILE *file, const char *text)
{
    safe_text safe = escape(text);
    for (const char *at = safe.text; *at; at++) {
        if (strchr("<>&\"'", *at))
            fprintf(file, "&#%d;", *at);
        else
            fputc(*at, file);
    }
}

short_text size_text(uint64_t bytes)
{
    short_text out;
    pxr_format_size(bytes, out.text);
    return out;
}

short_text count_text(double count)
{
    char digits[22];
    snprintf(digits, sizeof digits, "%.0f", count);
    short_text out = {0};
    char *at = out.text;
    for (size_t i = 0, length = strlen(digits); i < length; i++) {
        if (i && (length - i) % 3 == 0)
            *at++ = ',';
        *at++ = digits[i];
    }
    return out;
}

short_text compact_text(double count)
{
    static const char *const units[] = {"", "k", "M", "G"};
    size_t unit = 0;
    for (; count >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
        count /= 1000;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.3g%s", count, units[unit]);
    return out;
}

short_text clock_text(double seconds)
{
    unsigned whole = (unsigned)seconds;
    short_text out;
    snprintf(out.text, sizeof out.text, "%u:%02u:%02u", whole / 3600, whole / 60 % 60, whole % 60);
    return out;
}

int set_error(pxr_error *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error->code = code;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return code;
}

int out_of_memory(pxr_error *error)
{
    return set_error(error, -ENOMEM, "out of memory. Stop other programs, and try again.");
}
