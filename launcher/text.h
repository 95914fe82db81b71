/* Text that is safe to show, whoever chose it, and numbers for people. */
#ifndef LAUNCHER_TEXT_H
#define LAUNCHER_TEXT_H

#include <pixring.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Returned by value, so that a call can stand among printf's arguments. */
typedef struct short_text {
    char text[32];
} short_text;

typedef struct safe_text {
    char text[4096];
} safe_text;

/* Select UTF-8. Without it, escape() treats everything outside ASCII as unprintable. */
void text_init(void);

/* `text` with \xNN for each byte of a control, a direction override or invalid UTF-8. */
safe_text escape(const char *text);

void write_xml_text(FILE *file, const char *text);

short_text size_text(uint64_t bytes);  /* 1.5 GiB */
short_text count_text(double count);   /* 1,234,567 */
short_text compact_text(double count); /* 1.2M */
short_text clock_text(double seconds); /* 1:02:03 */

/* Fill `error` and return `code`. */
int set_error(pxr_error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int out_of_memory(pxr_error *error);

#endif
