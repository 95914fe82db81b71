#include "lib/util.h"

#include <string.h>

bool array_grow(void *array, size_t *capacity, size_t count, size_t item_bytes)
{
    void *items;
    memcpy(&items, array, sizeof items);
    size_t grown = max_u64(max_u64(count, 2 * *capacity), 16);
    items = reallocarray(items, grown, item_bytes);
    if (!items)
        return false;
    memcpy(array, &items, sizeof items);
    *capacity = grown;
    return true;
}
