#include "launcher/commands/values.h"

#include "launcher/base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"
#define DIGITS "0123456789"
#define MAX_SECONDS 1e9

int parse_from(const char *text, uint64_t least, uint64_t most, uint64_t *count, pxr_error *error)
{
    int code = pxr_parse_count(text, count, error);
    if (code == 0 && (*count < least || *count > most))
        return set_error(error, -EINVAL,
                         "%" PRIu64 " is out of range. Give a number from %" PRIu64 " to %" PRIu64
                         ".",
                         *count, least, most);
    return code;
}

int parse_bounded(const char *text, uint64_t most, uint64_t *count, pxr_error *error)
{
    return parse_from(text, 1, most, count, error);
}

int parse_size(const char *text, uint64_t most, uint64_t *bytes, pxr_error *error)
{
    int code = pxr_parse_size(text, bytes, error);
    if (code == 0 && (*bytes == 0 || *bytes > most))
        return set_error(error, -EINVAL, "%s is out of range. Give a size above 0 and up to %s.",
                         size_text(*bytes).text, size_text(most).text);
    return code;
}

static int refuse_list(const char *text, const char *problem, pxr_error *error)
{
    return set_error(error, -EINVAL, "\"%.64s\" is not a list: %s. Write it like 1,2,4,8.", text,
                     problem);
}

int parse_count_list(const char *text, uint32_t most, count_list *list, pxr_error *error)
{
    list->length = 0;
    const char *at = text + strspn(text, SPACES);
    while (*at) {
        char item[64];
        size_t length = strcspn(at, "," SPACES);
        if (length == 0)
            return refuse_list(text, "a number is missing before a comma", error);
        if (length >= sizeof item)
            return refuse_list(text, "an item is too long", error);
        if (list->length == MAX_LIST)
            return set_error(error, -EINVAL, "a list has at most %d items. Split it.", MAX_LIST);
        snprintf(item, sizeof item, "%.*s", (int)length, at);
        if (list->length && item[0] == '0' && strspn(item, DIGITS) == 3)
            return refuse_list(text, "it is ambiguous whether it separates items or thousands",
                               error);
        if (strstr(item, "..") || strpbrk(item + 1, "-:"))
            return refuse_list(text, "a range is ambiguous between counting and doubling", error);
        uint64_t count = 0;
        int code = parse_bounded(item, most, &count, error);
        if (code)
            return code;
        list->items[list->length++] = (uint32_t)count;
        at += length + strspn(at + length, SPACES);
        if (*at == ',')
            at += 1 + strspn(at + 1, SPACES);
    }
    return list->length ? 0 : refuse_list(text, "it is empty", error);
}

/* Of the unit at `*at`, which is moved past it. 0 if it is unknown. */
static double take_unit(const char **at)
{
    static const struct {
        const char *names[5];
        double seconds;
    } units[] = {{{"ms"}, 1e-3},
                 {{"s", "sec", "secs", "second", "seconds"}, 1},
                 {{"m", "min", "mins", "minute", "minutes"}, 60},
                 {{"h", "hr", "hrs", "hour", "hours"}, 3600},
                 {{"d", "day", "days"}, 86400}};
    const char *start = *at;
    size_t length = strcspn(start, DIGITS SPACES);
    *at += length;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        for (size_t n = 0; n < COUNT_OF(units[i].names) && units[i].names[n]; n++) {
            const char *name = units[i].names[n];
            if (strlen(name) == length && strncasecmp(start, name, length) == 0)
                return units[i].seconds;
        }
    }
    return 0;
}

/* The number at `*at`, which is moved past it and any spaces, or NAN. */
static double take_number(const char **at)
{
    /* Copying only these characters keeps strtod from reading hexadecimal, "inf" or "nan". */
    char number[64] = "";
    size_t used = 0;
    for (; **at && strchr(DIGITS "._eE+-", **at) && used + 1 < sizeof number; ++*at) {
        if (**at != '_')
            number[used++] = **at;
    }
    *at += strspn(*at, SPACES);
    char *end = NULL;
    double value = strtod(number, &end);
    return used && !*end && value >= 0 ? value : NAN;
}

/* "90", "5 min" or "1h30m", whose units must fall. NAN if it is none of these. */
static double read_units(const char *at)
{
    double total = 0;
    for (double last_unit = INFINITY; *at; at += strspn(at, SPACES)) {
        double number = take_number(&at);
        double unit = *at ? take_unit(&at) : isinf(last_unit);
        if (isnan(number) || unit == 0 || unit >= last_unit)
            return NAN;
        total += number * unit;
        last_unit = unit;
    }
    return total;
}

/* "01:30:00", or "2-12:00:00" with days, as schedulers write it. NAN if it is neither. */
static double read_clock(const char *at)
{
    double hours = 0;
    size_t length = strspn(at, DIGITS);
    if (length && at[length] == '-') {
        hours = 24 * strtod(at, NULL);
        at += length + 1;
    }
    length = strspn(at, DIGITS);
    if (!length)
        return NAN;
    double total = hours + strtod(at, NULL);
    at += length;
    for (int part = 0; part < 2; part++, at += 3) {
        if (*at != ':' || strspn(at + 1, DIGITS) != 2 || at[1] > '5')
            return NAN;
        total = 60 * total + 10 * (at[1] - '0') + (at[2] - '0');
    }
    return at[strspn(at, SPACES)] ? NAN : total;
}

int parse_seconds(const char *text, double *seconds, pxr_error *error)
{
    const char *start = text + strspn(text, SPACES);
    const char *colon = strchr(start, ':');
    *seconds = colon ? read_clock(start) : read_units(start);
    if (*seconds > 0 && *seconds <= MAX_SECONDS)
        return 0;
    const char *problem = " above 0 and up to 1e9 seconds";
    if (strchr(start, ','))
        problem = ": a comma may be a decimal mark or a separator";
    else if (colon && !strchr(colon + 1, ':'))
        problem = ": one colon may come after hours or after minutes";
    return set_error(error, -EINVAL,
                     "\"%.64s\" is not a time%s. Write it like 10, 1.5, 5m, 2h or 01:30:00.", text,
                     problem);
}

int parse_choice(const char *text, const char *(*name_of)(uint32_t), uint32_t *choice,
                 pxr_error *error)
{
    long_text known = {""};
    for (uint32_t i = 0; name_of(i); i++) {
        if (strcasecmp(text, name_of(i)) == 0) {
            *choice = i;
            return 0;
        }
        const char *joint = name_of(i + 1) ? ", " : " or ";
        known = format_text("%s%s%s", known.text, i ? joint : "", name_of(i));
    }
    return set_error(error, -EINVAL, "\"%.64s\" is unknown. Choose %s.", text, known.text);
}

int parse_device(const char *text, int32_t *device, pxr_error *error)
{
    size_t digits = strncasecmp(text, "cuda:", 5) == 0 ? strspn(text + 5, DIGITS) : 0;
    if (strcasecmp(text, "auto") == 0)
        *device = DEVICE_AUTO;
    else if (strcasecmp(text, "cpu") == 0)
        *device = PXR_HOST;
    else if (strcasecmp(text, "cuda") == 0)
        *device = 0;
    else if (digits >= 1 && digits <= 4 && !text[5 + digits])
        *device = (int32_t)strtol(text + 5, NULL, 10);
    else
        return set_error(error, -EINVAL, "\"%.64s\" is unknown. Choose auto, cpu, cuda or cuda:N.",
                         text);
    return 0;
}
