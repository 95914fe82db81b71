#include "launcher/base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

long_text format_text(const char *format, ...)
{
    long_text out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

static bool is_harmless(wchar_t c)
{
    bool reorders = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
    return iswprint((wint_t)c) && !reorders;
}

long_text escape(const char *text)
{
    long_text out = {0};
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

long_text clock_text(double seconds)
{
    unsigned whole = (unsigned)seconds;
    return format_text("%u:%02u:%02u", whole / 3600, whole / 60 % 60, whole % 60);
}

short_text bar_text(double share)
{
    short_text out = {"[....................]"};
    for (size_t i = 0, width = strlen(out.text) - 2; i < width && i + 0.5 < share * width; i++)
        out.text[1 + i] = '#';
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
