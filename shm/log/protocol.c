#include "shm/log/protocol.h"

void (*protocol_observer)(protocol_step passed);
