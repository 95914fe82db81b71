/* What the reads that end have in common: they go through a list of tickets, which is made once. */
#pragma once

#include "learner/select/selector.h"
#include "shm/log/held.h"

typedef struct pass_place {
    uint64_t epoch;
    uint64_t offset; /* in that epoch's order */
} pass_place;

typedef struct pass {
    selector base;
    bool is_listed;
    ticket_list listed;
    pass_place staged; /* after the last batch that was staged */
    pass_place chosen; /* after the selection */
} pass;

/* List `among`, or else the steps held if there are `enough`. False if memory ran out. */
bool pass_init(pass *self, uint64_t enough);
bool pass_list_if_enough(pass *self, uint64_t enough);

/* Begin a selection, once there is a list. */
int pass_begin(pass *self, attempt *now, pxr_error *error);

int pass_commit(selector *base, receipt *out, attempt *now, pxr_error *error);
void pass_cleanup(selector *base);

bool pass_rewind(selector *base, const ticket_list *trace);
void pass_save(selector *base, state_writer *out);
int pass_load(selector *base, state_reader *in, pxr_error *error);
