/* stb_image_write is a header that holds its own implementation. */
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#ifndef __clang_analyzer__ /* not ours to lint */
#include <stb/stb_image_write.h>
#endif
