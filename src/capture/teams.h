/* Kernels whose threads split into teams, each with a program of its own, which mbarriers join. Such a kernel is right
 * under every schedule that its barriers allow, so one of those is chosen here, and what leaves capture is an ordinary
 * sequential kernel. The compiler then finds its own overlap.
 *
 *     if t < 128 { for k { wait full; gemm; arrive empty } }          for k { copy; gemm }
 *     else       { for k { wait empty; copy; arrive full } }    =>
 *
 * In between, a team's branch is a stream whose `role` is the team's number, an arrival is a signal, and the id of a
 * signal or wait is the barrier's number. */
#ifndef TW_CAPTURE_TEAMS_H
#define TW_CAPTURE_TEAMS_H

#include "capture/builder.h"
#include "capture/rehearsal.h"

enum { TW_TEAM_WORDS = 16 };

typedef struct {
    uint64_t members[TW_TEAM_WORDS]; /* a bit for each thread */
    tw_expr *condition;              /* holds in just those; it may use the lets around the team's stream */
} tw_team;

/* The first is the whole block. */
typedef TW_LIST(tw_team) tw_teams;

int tw_team_size(const tw_team *team);
bool tw_teams_overlap(const tw_team *a, const tw_team *b);

/* The statement, made to act only where the condition holds. What it declares stays in scope (threads.c). */
tw_stmt *tw_only_if(tw_ir *ir, tw_expr *condition, tw_stmt *stmt);
/* Whether the block can leave the loop around it by a break or a continue (interleave.c). */
bool tw_jumps(const tw_stmt *block);
/* Replaces the streams, signals and waits by one order of their statements (interleave.c). */
void tw_interleave_teams(tw_builder *builder, const tw_teams *teams);

#endif
