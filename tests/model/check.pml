/* What every model shares. A d_step is one indivisible access. */
#define NONE 255

#define FREE 0
#define CLAIMED 1
#define OPEN 2
#define SEALED 3

hidden byte i, holds;

/* Spin prints the failed expression, so each property is a variable with its name. */
#define CHECK(property, condition) property = (condition); assert(property)
