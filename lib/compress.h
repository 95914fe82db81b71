#include "lib/codec/zstd.h"
#define EXTENT_COMPRESSED (1U << 31)
