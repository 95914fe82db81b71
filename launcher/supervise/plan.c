#include "launcher/supervise/plan.h"

#include "launcher/base/system.h"
#include "launcher/game/collector.h"
#include "launcher/supervise/keeper.h"

#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TITLE_BYTES 56
#define LEARNER_GRACE_SECONDS 30.0
#define COLLECTOR_GRACE_SECONDS 2.0

const char *plan_source(const session_plan *plan)
{
    if (plan->command)
        return plan->command[0];
    return plan->env ? plan->env : "built-in game";
}

long_text plan_title(const session_plan *plan)
{
    if (!plan->command)
        return format_text("%s", plan_source(plan));
    long_text title = {""};
    for (size_t i = 0; plan->command[i]; i++) {
        const char *word = plan->command[i];
        word = word[0] == '/' ? strrchr(word, '/') + 1 : word;
        if (i && strlen(title.text) + strlen(word) >= TITLE_BYTES)
            return format_text("%s ...", title.text);
        title = format_text("%s%s%s", title.text, i ? " " : "", word);
    }
    return title;
}

uint32_t plan_streams(const session_plan *plan)
{
    return plan->collectors * (uint32_t)(plan->envs ? plan->envs : 1);
}

double plan_grace(const session_plan *plan, bool for_learner)
{
    double usual = for_learner ? LEARNER_GRACE_SECONDS : COLLECTOR_GRACE_SECONDS;
    return plan->grace > 0 ? plan->grace : usual;
}

char *plan_python(void)
{
    char *chosen = getenv("PIXRING_PYTHON");
    if (chosen && *chosen)
        return chosen;
    static char beside[PATH_MAX + 16];
    char self[PATH_MAX] = "";
    bool located = readlink(SELF_PATH, self, sizeof self - 1) > 0;
    snprintf(beside, sizeof beside, "%s/python3", dirname(self));
    return located && access(beside, X_OK) == 0 ? beside : "python3";
}

char *const *plan_collector_command(const session_plan *plan)
{
    static char *game[] = {SELF_PATH, GAME_WORD, NULL};
    static char *env[] = {"PYTHON", "-m", "pixring._collect", "GYM_ID", NULL};
    if (!plan->env)
        return plan->command ? plan->command : game;
    env[0] = plan_python();
    env[3] = (char *)plan->env;
    return env;
}

/* What was not asked for is removed, so that a value inherited from an outer run cannot apply. */
void plan_export(const session_plan *plan, const char *ring_name)
{
    set_variable("PIXRING_NAME", ring_name);
    set_variable("PIXRING_WORKERS", format_text("%u", plan->collectors).text);
    set_variable("PIXRING_ENVS", format_text("%u", plan_streams(plan) / plan->collectors).text);
    set_variable("PIXRING_POLICY", plan->policy ? "server" : NULL);
    set_variable("PIXRING_SUPERVISED", "1");
    set_variable("PIXRING_MEMORY",
                 plan->memory ? format_text("%" PRIu64, plan->memory).text : NULL);
    set_variable("PIXRING_CAPACITY",
                 plan->capacity ? format_text("%" PRIu64, plan->capacity).text : NULL);
    set_variable("PIXRING_CODEC", plan->has_codec ? pxr_codec_name(plan->codec) : NULL);
    set_variable("PIXRING_MAX_ERROR",
                 plan->has_max_error ? format_text("%" PRIu64, plan->max_error).text : NULL);
    set_variable("PIXRING_QUALITY",
                 plan->quality ? format_text("%" PRIu64, plan->quality).text : NULL);
    /* Behind a pipe, Python would hold its output back. */
    if (!getenv("PYTHONUNBUFFERED"))
        set_variable("PYTHONUNBUFFERED", "1");
}
