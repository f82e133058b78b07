/* Words for findings. Nothing here runs until a launch has failed. */
#include "base/text.h"
#include "sim/launch.h"

#include <inttypes.h>

static int line_of_site(tw_launch *launch, uint32_t site) {
    int line = 0;
    tw_find_lines(&launch->context, launch->kernel, &site, site != 0, &line);
    return line;
}

tw_position tw_position_of_site(tw_launch *launch, uint32_t site) {
    return tw_position_of_line(launch->program, line_of_site(launch, site));
}

const char *tw_describe_site(tw_launch *launch, uint32_t site) {
    int line = line_of_site(launch, site);
    tw_position position = tw_position_of_line(launch->program, line);
    if (!line)
        return "an unknown line (addr2line, from binutils, finds lines)";
    if (!position.file)
        return tw_format(&launch->context, "line %d of the device source", line);
    const char *slash = strrchr(position.file, '/');
    const char *users = tw_format(&launch->context, "%s:%d", slash ? slash + 1 : position.file, position.line);
    return position.line == line ? users
                                 : tw_format(&launch->context, "%s (line %d of the device source)", users, line);
}

static void add_names(tw_text *names, const tw_placement *placements, int count, tw_space space, int64_t address) {
    for (int i = 0; i < count; i++)
        if (placements[i].space == space && address >= placements[i].address &&
            address < placements[i].address + placements[i].bytes)
            tw_appendf(names, "%s%s", names->length ? " or " : "", placements[i].name);
}

const char *tw_describe_place(tw_launch *launch, const tw_sim_memory *memory, int64_t offset) {
    int64_t address = memory->space == TW_WORKSPACE && launch->program->workspace_bytes
                          ? offset % launch->program->workspace_bytes
                          : offset;
    tw_text names = {.context = &launch->context};
    add_names(&names, launch->program->placements.items, launch->program->placements.count, memory->space, address);
    add_names(&names, launch->arrays.items, launch->arrays.count, memory->space, address);
    const char *byte = tw_format(&launch->context, "byte %" PRId64 " of %s", offset, memory->name);
    return names.length ? tw_format(&launch->context, "%s (%s)", tw_string(&names), byte) : byte;
}

static const char *verb(const tw_sim_access *access) {
    return access->kind == TW_SIM_READS ? "reads" : access->kind == TW_SIM_UPDATES ? "atomically updates" : "writes";
}

static const char *who(tw_launch *launch, const tw_sim_access *access) {
    return launch->target->describe(launch, access);
}

void tw_report_race(tw_launch *launch, const tw_sim_memory *memory, int64_t offset, const tw_sim_access *first,
                    const tw_sim_access *second, bool lacks_fence) {
    if (launch->target->comes_first && launch->target->comes_first(launch, second, first)) {
        const tw_sim_access *later = first;
        first = second;
        second = later;
    }
    TW_FINDING(launch, second->site, "race on %s: nothing orders these two\n  %s %s it at %s\n  %s %s it at %s\t%s",
               tw_describe_place(launch, memory, offset), who(launch, first), verb(first),
               tw_describe_site(launch, first->site), who(launch, second), verb(second),
               tw_describe_site(launch, second->site), launch->target->remedy(launch, first, second, lacks_fence));
}

void tw_report_bounds(tw_launch *launch, const tw_sim_memory *memory, int64_t offset, int64_t bytes,
                      const tw_sim_access *access) {
    if (!memory)
        TW_FINDING(launch, access->site, "out of bounds: %s %s global memory, but the launch has no tensors",
                   who(launch, access), verb(access));
    const char *length = bytes ? tw_format(&launch->context, "%" PRId64 " bytes ", bytes) : "";
    TW_FINDING(launch, access->site,
               "out of bounds: %s %s %sfrom %s, which has %" PRId64 " bytes, at %s\tCheck the index, the "
               "length and the strides.",
               who(launch, access), verb(access), length, tw_describe_place(launch, memory, offset), memory->size,
               tw_describe_site(launch, access->site));
}

void tw_report_alignment(tw_launch *launch, const tw_sim_memory *memory, int64_t offset, int64_t alignment,
                         const tw_sim_access *access) {
    TW_FINDING(launch, access->site, "misaligned: %s %s %s at %s\tThe address must be a multiple of %" PRId64 " bytes.",
               who(launch, access), verb(access), tw_describe_place(launch, memory, offset),
               tw_describe_site(launch, access->site), alignment);
}
