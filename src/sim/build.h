/* A kernel as the host compiler has built it. */
#ifndef TW_SIM_BUILD_H
#define TW_SIM_BUILD_H

#include "sim/host/abi.hpp"
#include "sim/sim.h"

struct tw_sim_kernel {
    const tw_program *program;
    void *library;
    int file;             /* the library, open but unlinked, for its line table */
    uintptr_t start, end; /* where it is loaded */
    const tw_sim_entry *entry;
    bool is_hand_written;
};

/* As tw_sim_build, and looks for quoted includes in a folder too. */
tw_sim_kernel *tw_sim_build_beside(const tw_program *program, const char *folder, tw_diagnostic *error);

/* A site is a return address, less kernel->start. Sets lines[i] to the source line of sites[i], or to 0. */
void tw_find_lines(tw_context *context, const tw_sim_kernel *kernel, const uint32_t *sites, int count, int *lines);
/* The user's position for a line of the source. */
tw_position tw_position_of_line(const tw_program *program, int line);

/* ---- ascend/text.c ---- */

/* A macro for each call that is modelled. */
const char *tw_ascend_call_macros(tw_context *context, const tw_chip *chip);
const char *tw_ascend_header(tw_context *context, const tw_chip *chip);
/* A source or header with its arrays moved to local memory, and its vector functions to the V pipe. */
const char *tw_adapt_ascend_text(tw_context *context, const char *text);

#endif
