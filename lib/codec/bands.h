/* A piece that is a header, a table of where its bands start, and then the bands. */
#pragma once

#include "lib/codec/bitpack.h"
#include "lib/codec/stored.h"

#include <string.h>

typedef struct band_table {
    size_t offset; /* the bytes of the header */
    size_t bands;
} band_table;

/* Where the first band starts. It has no entry. */
static inline size_t band_table_end(band_table table)
{
    return table.offset + (table.bands - 1) * sizeof(uint32_t);
}

static inline void band_begin(uint8_t *whole, band_table table, size_t number, const uint8_t *start)
{
    uint32_t offset = (uint32_t)(start - whole);
    if (number)
        memcpy(whole + table.offset + (number - 1) * sizeof offset, &offset, sizeof offset);
}

static inline size_t band_start(piece_bytes whole, band_table table, size_t number)
{
    uint32_t offset;
    if (number == 0 || number == table.bands)
        return number ? whole.bytes : band_table_end(table);
    memcpy(&offset, whole.data + table.offset + (number - 1) * sizeof offset, sizeof offset);
    return offset;
}

/* The bytes of a band of an untrusted piece. There are none if the table is damaged. */
static inline byte_reader band_find(piece_bytes whole, band_table table, size_t number)
{
    byte_reader none = {whole.data, whole.data};
    if (band_table_end(table) > whole.bytes)
        return none;
    size_t begin = band_start(whole, table, number);
    size_t end = band_start(whole, table, number + 1);
    return begin <= end && end <= whole.bytes ? (byte_reader){whole.data + begin, whole.data + end}
                                              : none;
}
