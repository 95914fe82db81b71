#include "lib/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *pxr_version(void)
{
    return PXR_VERSION;
}

void message_format(char *text, size_t capacity, const char *format, va_list arguments)
{
    char raw[sizeof(pxr_error)];
    vsnprintf(raw, sizeof raw, format, arguments);
    size_t used = 0;
    for (const unsigned char *at = (unsigned char *)raw; *at && used + 5 <= capacity; at++) {
        if (*at < ' ' || *at == 0x7f)
            used += (size_t)snprintf(text + used, 5, "\\x%02x", *at);
        else
            text[used++] = (char)*at;
    }
    text[used] = '\0';
}

void error_format(pxr_error *error, int code, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    error->code = code;
    message_format(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

static const char *remedy_for(int number)
{
    switch (number) {
    case EACCES:
    case EPERM:
        return " Check its owner and permissions: rings and snapshots are private to one user.";
    case EMFILE:
        return " Close some files, or raise the limit with ulimit -n.";
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return " Free some space there, or choose another place.";
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
        return " Check the path.";
    default:
        return "";
    }
}

int fail_errno(pxr_error *error, const char *format, ...)
{
    int number = errno ? errno : EIO;
    char what[sizeof error->message];
    char reason[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    return fail(error, -number, "%s: %s.%s", what, strerror_r(number, reason, sizeof reason),
                remedy_for(number));
}
