/* Any bytes as a command line, one argument a line, and each argument as every kind of value. */
#include "launcher/base/text.h"
#include "launcher/commands/options.h"
#include "tests/fuzz/harness.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_ARGUMENTS 24

static bool accepted(int status, const pxr_error *error)
{
    require(status == 0 || (status == -EINVAL && error->message[0]),
            "text is accepted, or refused with a message", error);
    return status == 0;
}

static void parse_quantities(const char *text)
{
    pxr_error error = {0};
    uint64_t number;
    uint64_t again;
    char written[32];
    if (accepted(pxr_parse_size(text, &number, &error), &error) && number <= PXR_MAX_MEMORY)
        require(!pxr_parse_size(pxr_format_size(number, written), &again, &error) &&
                    llabs((long long)(again - number)) <= (long long)number / 20 + 1,
                "a size that is written reads back within its rounding", &error);
    if (accepted(pxr_parse_count(text, &number, &error), &error)) {
        snprintf(written, sizeof written, "%" PRIu64, number);
        require(!pxr_parse_count(written, &again, &error) && again == number,
                "a count reads back exactly", &error);
    }
}

static void parse_values(const char *text)
{
    pxr_error error = {0};
    count_list list;
    double seconds;
    int32_t device;
    if (accepted(parse_count_list(text, PXR_MAX_STREAMS, &list, &error), &error)) {
        require(list.length >= 1 && list.length <= MAX_LIST, "a list has a length", NULL);
        for (uint32_t i = 0; i < list.length; i++)
            require(list.items[i] - 1 < PXR_MAX_STREAMS, "a list is within its bounds", NULL);
    }
    if (accepted(parse_seconds(text, &seconds, &error), &error))
        require(isfinite(seconds) && seconds >= 0, "a time is finite", NULL);
    if (accepted(parse_device(text, &device, &error), &error))
        require(device >= DEVICE_AUTO, "a device has a number", NULL);
    long_text shown = escape(text);
    require(!strpbrk(shown.text, "\a\b\r\x1b\x7f"), "escaped text has no controls", NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *words[MOST_ARGUMENTS + 1] = {strdup("pixring")};
    int count = 1;
    for (size_t start = 0; start < size && count < MOST_ARGUMENTS; count++) {
        const uint8_t *end = memchr(data + start, '\n', size - start);
        size_t length = end ? (size_t)(end - data) - start : size - start;
        words[count] = strndup((const char *)data + start, length);
        parse_quantities(words[count]);
        parse_values(words[count]);
        start += length + 1;
    }
    options parsed;
    pxr_error error = {0};
    accepted(options_parse(count, words, &parsed, &error), &error);
    for (int i = 0; i < count; i++)
        free(words[i]);
    return 0;
}
