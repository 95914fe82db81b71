/* What `run` and `bench` say of a session that has ended. */
#pragma once

#include "launcher/supervise/session.h"

void summary_print(const session_plan *plan, const session_result *result);
json_t *summary_to_json(const session_plan *plan, const session_result *result);
