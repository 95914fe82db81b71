/* A contact sheet: the newest frame of each of several observations, in a grid. */
#pragma once

#include <pixring.h>

typedef struct sheet {
    int width, height;
    int channels; /* 1 or 3 */
    uint8_t *pixels;
} sheet;

/*
 * Draw `count` values of the image `field`. uint8 is shown as it is, and other types are stretched
 * from their least to their greatest finite value. The caller frees `out->pixels`.
 */
int sheet_draw(const pxr_field *field, const void *values, uint32_t count, sheet *out,
               pxr_error *error);

/* Write a JPEG or a BMP if the extension asks for one, and otherwise a PNG. */
int sheet_write(const sheet *drawn, const char *path, pxr_error *error);
