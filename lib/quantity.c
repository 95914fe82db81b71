/* Sizes and counts, as people type and read them. */
#include "lib/error.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MAX_TEXT 64
#define MAX_DIGITS 24

__extension__ typedef unsigned __int128 wide;

#define AMBIGUOUS_COMMA "a comma may be a decimal mark or a separator; use a point for decimals"
#define AMBIGUOUS_POINT "a point may be a decimal mark or a separator; leave it out"

/* digits * 10^exponent, then a unit. Exact, so that no size is off by a rounding. */
typedef struct quantity {
    wide digits;
    int exponent;
    /* Much of the world writes a thousand as 1.000, and one and a half as 1,500. */
    bool point_may_separate;
    bool comma_may_be_decimal;
    char unit[MAX_TEXT + 1];
} quantity;

static size_t digit_run(const char *text)
{
    return strspn(text, "0123456789");
}

/* Bytes of white space at `text`, counting the no-break spaces that documents put in numbers. */
static size_t space_at(const char *text)
{
    if (*text && strchr(" \t\r\n", *text))
        return 1;
    if (strncmp(text, "\xc2\xa0", 2) == 0)
        return 2;
    return strncmp(text, "\xe2\x80\xaf", 3) == 0 ? 3 : 0;
}

static const char *skip_space(const char *text)
{
    while (space_at(text))
        text += space_at(text);
    return text;
}

/* Bytes of digit separator at `text`. Only an underscore may stand before any group. */
static size_t separator_at(const char *text)
{
    if (*text == '_')
        return isdigit((unsigned char)text[1]) != 0;
    size_t length = *text == ',' || *text == '\'' ? 1 : space_at(text);
    return length && digit_run(text + length) == 3 ? length : 0;
}

static const char *scan_exponent(const char *at, quantity *out)
{
    if (*at != 'e' && *at != 'E')
        return at;
    const char *digits = at + 1 + (at[1] == '+' || at[1] == '-');
    size_t count = digit_run(digits);
    if (count == 0 || count > 3)
        return at;
    out->exponent += (int)strtol(at + 1, NULL, 10);
    return digits + count;
}

/* Returns NULL, or what is wrong with the text. */
static const char *scan(const char *text, quantity *out)
{
    if (strnlen(text, MAX_TEXT + 1) > MAX_TEXT)
        return "it is too long";
    const char *at = skip_space(text);
    if (*at == '-')
        return "it is negative";
    at += *at == '+';
    /* Only these can start a number that is written in groups of three. */
    bool leads_groups = *at != '0' && digit_run(at) <= 3;
    int count = 0;
    int commas = 0;
    for (; isdigit((unsigned char)*at) || (count && separator_at(at)); at++, count++) {
        commas += *at == ',';
        at += separator_at(at);
        out->digits = out->digits * 10 + (wide)(*at - '0');
    }
    out->comma_may_be_decimal = commas == 1 && *at != '.';
    if (*at == '.') {
        out->point_may_separate = leads_groups && count >= 1 && count <= 3 &&
                                  digit_run(at + 1) == 3 && at[4] != 'e' && at[4] != 'E';
        for (at++; isdigit((unsigned char)*at); at++, count++, out->exponent--)
            out->digits = out->digits * 10 + (wide)(*at - '0');
    }
    if (count == 0)
        return "it does not start with a number";
    if (count > MAX_DIGITS)
        return "it has too many digits";
    if (*at == ',' || (commas && !leads_groups) ||
        (out->comma_may_be_decimal && (*at == 'e' || *at == 'E')))
        return AMBIGUOUS_COMMA;
    if (*at == '.')
        return AMBIGUOUS_POINT;
    at = skip_space(scan_exponent(at, out));
    size_t length = 0;
    for (; *at && !space_at(at); at++)
        out->unit[length++] = *at;
    return *skip_space(at) ? "there is text after it" : NULL;
}

static const char *evaluate(const quantity *number, uint64_t scale, bool round_down,
                            uint64_t *result)
{
    wide value = number->digits * scale;
    for (int i = 0; i < number->exponent && value <= INT64_MAX; i++)
        value *= 10;
    for (int i = 0; i > number->exponent; i--) {
        if (value % 10 && !round_down)
            return "it is not a whole number";
        value /= 10;
    }
    if (value > INT64_MAX)
        return "it is too large";
    *result = (uint64_t)value;
    return NULL;
}

/* The power of `base` that a prefix among `letters` stands for, or 0. */
static uint64_t prefix_scale(char prefix, const char *letters, uint64_t base)
{
    uint64_t scale = base;
    for (; *letters; letters++, scale *= base) {
        if ((prefix | ('a' - 'A')) == *letters)
            return scale;
    }
    return 0;
}

static uint64_t size_scale(const char *unit)
{
    if (!*unit || !strcasecmp(unit, "b") || !strcasecmp(unit, "byte") || !strcasecmp(unit, "bytes"))
        return 1;
    if (!strcasecmp(unit + 1, "b"))
        return prefix_scale(*unit, "kmgt", 1000);
    if (!unit[1] || !strcasecmp(unit + 1, "i") || !strcasecmp(unit + 1, "ib"))
        return prefix_scale(*unit, "kmgt", 1024);
    return 0;
}

static uint64_t count_scale(const char *unit)
{
    if (!*unit)
        return 1;
    return unit[1] ? 0 : prefix_scale(*unit, "kmg", 1000);
}

static const char *parse(const char *text, uint64_t (*scale_of)(const char *), bool round_down,
                         uint64_t *result)
{
    quantity number = {0};
    const char *problem = scan(text, &number);
    if (problem)
        return problem;
    uint64_t scale = scale_of(number.unit);
    if (scale == 0)
        return "its unit is unknown";
    /* A fraction makes sense only of a larger unit. */
    if (scale > 1 && number.comma_may_be_decimal)
        return AMBIGUOUS_COMMA;
    if (scale == 1 && number.point_may_separate)
        return AMBIGUOUS_POINT;
    return evaluate(&number, scale, round_down && scale > 1, result);
}

int pxr_parse_size(const char *text, uint64_t *bytes, pxr_error *error)
{
    const char *problem = parse(text, size_scale, true, bytes);
    if (problem)
        return fail(error, -EINVAL,
                    "\"%.64s\" is not a size: %s. Write it like 2GiB, 500 MB, 1.5g or 1e9.", text,
                    problem);
    return 0;
}

int pxr_parse_count(const char *text, uint64_t *count, pxr_error *error)
{
    const char *problem = parse(text, count_scale, false, count);
    if (problem)
        return fail(error, -EINVAL,
                    "\"%.64s\" is not a count: %s. Write it like 1000000, 1_000_000, 1e6 or 1M.",
                    text, problem);
    return 0;
}

const char *pxr_format_size(uint64_t bytes, char text[16])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = 0;
    while (bytes >> (10 * unit) >= 1024)
        unit++;
    /* Integers, because %f follows the locale and the text must parse again. */
    unsigned tenths = (unsigned)((((wide)bytes * 20 >> (10 * unit)) + 1) / 2) % 16384;
    if (unit == 0 || (tenths >= 100 && tenths % 10 == 0))
        snprintf(text, 16, "%u %s", tenths / 10, units[unit]);
    else
        snprintf(text, 16, "%u.%u %s", tenths / 10, tenths % 10, units[unit]);
    return text;
}
