/* A core's memories, the marks beside them, and the scalar unit's cache of global memory. */
#include "sim/ascend/npu.h"

enum { LOCAL_ADDRESSES = 1 << 20, LINE = 64, CACHE_LINES = 512, MOVE_BYTES = 4096 };

static bool has_memory(const tw_core *core, int space) { return space >= TW_UB && (space != TW_UB) == core->is_cube; }

void tw_make_memories(tw_core *core) {
    tw_launch *launch = core->npu->launch;
    for (int space = 0; space < TW_SPACE_COUNT; space++) {
        if (!has_memory(core, space))
            continue;
        const tw_memory *info = &launch->program->chip->memories[space];
        uint8_t *bytes = tw_map_pages(launch, INT64_C(2) * LOCAL_ADDRESSES);
        /* The compiler keeps out of the few bytes that are reserved at the end, but the vendor's own kernels use them.
         */
        core->memories[space] = (tw_sim_memory){info->name, (tw_space)space, bytes, tw_round_up(info->capacity, 1024),
                                                .marks = bytes + LOCAL_ADDRESSES};
        core->base = bytes;
    }
    uint8_t *bits = TW_NEW_ARRAY(&launch->context, uint8_t, 2 * TW_MAX_LANES);
    core->memories[TW_LOCAL] =
        (tw_sim_memory){"the compare register", TW_LOCAL, bits, TW_MAX_LANES, .marks = bits + TW_MAX_LANES};
}

void tw_reset_memories(tw_core *core) {

    for (int space = 0; space < TW_SPACE_COUNT; space++) {
        if (!core->used[space])
            continue;
        memset(core->memories[space].marks, TW_UNWRITTEN, (size_t)core->used[space]);
        tw_forget(core->npu->launch, &core->memories[space], 0, core->used[space]);
        core->used[space] = 0;
    }
}

int64_t tw_local_array(tw_core *core, const char *qualifier, int64_t bytes, const char *name) {
    static const char *const qualifiers[TW_SPACE_COUNT] = {
        [TW_UB] = "ubuf", [TW_L1] = "cbuf", [TW_L0A] = "ca", [TW_L0B] = "cb", [TW_L0C] = "cc"};
    tw_npu *npu = core->npu;
    tw_launch *launch = npu->launch;
    int i = 0;
    while (i < npu->array_sites.count && npu->array_sites.items[i] != core->runner.site)
        i++;
    if (i == npu->array_sites.count) {
        int space = TW_UB;
        while (space < TW_L0C && strcmp(qualifiers[space], qualifier) != 0)
            space++;
        const tw_memory *info = &launch->program->chip->memories[space];
        int64_t address = tw_round_up(npu->array_ends[space], info->alignment);
        if (bytes > info->capacity - address)
            TW_FINDING(launch, core->runner.site,
                       "out of bounds: %s would end at byte %" PRId64 " of %s, which has %" PRId64 " bytes", name,
                       address + bytes, info->name, info->capacity);
        npu->array_ends[space] = address + bytes;
        TW_PUSH(&launch->context, npu->array_sites, core->runner.site);
        TW_PUSH(&launch->context, launch->arrays, (tw_placement){name, (tw_space)space, address, bytes});
    }
    return (int64_t)(uintptr_t)core->base + launch->arrays.items[i].address;
}

void *tw_scratch(tw_npu *npu, int64_t bytes) {
    if (bytes > npu->scratch.capacity) {
        npu->scratch.capacity = (int)(2 * bytes);
        npu->scratch.items = tw_map_pages(npu->launch, npu->scratch.capacity);
    }
    return npu->scratch.items;
}

/* ---- Accesses by instructions ---- */

static tw_sim_touch touch_by(const tw_pipe *pipe, tw_access_kind kind) {
    bool is_scalar = pipe->kind == PIPE_S;
    const tw_instruction *instruction = pipe->current;
    return (tw_sim_touch){{instruction->site, pipe->clock + is_scalar, pipe->core->group->block, (uint16_t)pipe->agent,
                           (uint8_t)(instruction->call - tw_api_calls), (uint8_t)kind},
                          pipe->knowledge,
                          .may_write_too = pipe->kind == PIPE_V,
                          .ordered_from = is_scalar ? 1 : pipe->clock};
}

tw_spot tw_spot_of(tw_pipe *pipe, int slot) {
    const tw_instruction *instruction = pipe->current;
    const tw_field *field = instruction->call->form->fields;
    while (field->slot != slot)
        field++;
    int64_t address = instruction->operands[slot];
    tw_sim_access access = touch_by(pipe, slot ? TW_SIM_READS : TW_SIM_WRITES).access;
    tw_spot place;
    if (field->space == TW_GLOBAL) {
        place.memory = tw_find_global(pipe->launch, address, 1, &access, NULL);
        place.offset = tw_offset_in(place.memory, address);
    } else {
        /* A plain offset that was cast to a pointer will do too. */
        place = (tw_spot){
            &pipe->core->memories[field->space],
            (uint64_t)address < LOCAL_ADDRESSES ? address : (int64_t)((uint64_t)address - (uintptr_t)pipe->core->base)};
        if (place.offset < -LOCAL_ADDRESSES || place.offset > LOCAL_ADDRESSES)
            TW_PIPE_FINDING(pipe, "out of bounds: %s of %s does not point into %s", field->name,
                            instruction->call->name, place.memory->name);
    }
    int64_t alignment = field->alignment
                            ? field->alignment
                            : tw_bytes(field->kind == TW_FIELD_RESULT ? instruction->result_dtype : instruction->dtype);
    if ((place.offset + (int64_t)(uintptr_t)place.memory->bytes) & (alignment - 1))
        tw_report_alignment(pipe->launch, place.memory, place.offset, alignment, &access);
    return place;
}

void tw_access_rows(tw_pipe *pipe, tw_spot place, int64_t rows, int64_t bytes, int64_t pitch, tw_access_kind kind) {
    if (!rows || !bytes)
        return;
    if (pitch == bytes) {
        bytes *= rows;
        rows = 1;
    }
    tw_sim_memory *memory = place.memory;
    tw_sim_touch touch = touch_by(pipe, kind);
    int64_t end = place.offset + (rows - 1) * pitch + bytes;
    if (place.offset < 0 || end > memory->size)
        tw_report_bounds(pipe->launch, memory, place.offset, end - place.offset, &touch.access);
    bool is_global = memory->space == TW_GLOBAL || memory->space == TW_WORKSPACE, has_data = pipe->core->npu->has_data;
    if (is_global)
        tw_count_traffic(pipe, memory, place.offset, rows, bytes, pitch, kind != TW_SIM_READS);
    else if (has_data)
        pipe->core->used[memory->space] = tw_larger(pipe->core->used[memory->space], end);
    memory->is_written |= kind != TW_SIM_READS;
    for (int64_t row = 0; has_data && row < rows; row++)
        tw_touch(pipe->launch, memory, place.offset + row * pitch, bytes, &touch);
    tw_sim_spend(pipe->launch, has_data ? rows * bytes : rows, touch.access.site);
}

/* ---- Marks ---- */

static uint8_t least_of(const uint8_t *marks, int64_t count) {
    uint64_t all = UINT64_MAX;
    int64_t i = 0;
    for (uint64_t word; i + 8 <= count; i += 8) {
        memcpy(&word, marks + i, sizeof word);
        all &= word;
    }
    uint8_t least = TW_DEFINED;
    for (i = all == UINT64_MAX ? i : 0; i < count; i++)
        least = marks[i] < least ? marks[i] : least;
    return least;
}

static uint8_t origin_of(tw_pipe *pipe, tw_spot place) {
    tw_npu *npu = pipe->core->npu;
    for (int i = 1; i <= npu->origin_count; i++)
        if (npu->origins[i].site == pipe->current->site && npu->origins[i].place.memory->space == place.memory->space)
            return (uint8_t)i;
    if (npu->origin_count == TW_DEFINED - 2)
        return TW_DEFINED - 1;
    npu->origins[++npu->origin_count] = (tw_origin){pipe->current->site, pipe->current->call->name, place};
    return (uint8_t)npu->origin_count;
}

uint8_t tw_read_marks(tw_pipe *pipe, tw_spot place, int64_t bytes, uint8_t *marks) {
    if (!place.memory->marks) {
        memset(marks, TW_DEFINED, (size_t)bytes);
        return TW_DEFINED;
    }
    memcpy(marks, place.memory->marks + place.offset, (size_t)bytes);
    uint8_t least = least_of(marks, bytes);
    if (least != TW_UNWRITTEN)
        return least;
    uint8_t origin = origin_of(pipe, tw_after(place, (uint8_t *)memchr(marks, TW_UNWRITTEN, (size_t)bytes) - marks));
    for (int64_t i = 0; i < bytes; i++)
        marks[i] = marks[i] ? marks[i] : origin;
    return least_of(marks, bytes);
}

static const char *describe_origin(tw_launch *launch, const tw_origin *origin) {
    if (!origin->site)
        return "";
    return tw_format(&launch->context, "\n  it comes from %s at %s, which read %s before anything wrote it",
                     origin->call, tw_describe_site(launch, origin->site),
                     tw_describe_place(launch, origin->place.memory, origin->place.offset));
}

void tw_note_undefined(tw_pipe *pipe, tw_spot place, uint8_t mark, const char *use) {
    tw_launch *launch = pipe->launch;
    TW_POSTPONED_FINDING(pipe,
                         "a value that was never written: %s at %s %s %s%s\tWrite or clear the buffer first, and check "
                         "lengths, strides and masks.",
                         pipe->current->call->name, tw_describe_site(launch, pipe->current->site), use,
                         tw_describe_place(launch, place.memory, place.offset),
                         describe_origin(launch, &pipe->core->npu->origins[mark]));
}

void tw_write_bytes(tw_pipe *pipe, tw_spot place, int64_t bytes, const void *data, const uint8_t *marks) {
    if (place.memory->marks) {
        memcpy(place.memory->marks + place.offset, marks, (size_t)bytes);
    } else if (least_of(marks, bytes) != TW_DEFINED) {
        int64_t i = 0;
        while (marks[i] == TW_DEFINED)
            i++;
        tw_note_undefined(pipe, tw_after(place, i), marks[i], "stores it in");
    }
    memmove(tw_bytes_at(place), data, (size_t)bytes);
}

void tw_move_bytes(tw_pipe *pipe, tw_spot to, tw_spot from, int64_t bytes) {
    uint8_t marks[MOVE_BYTES];
    for (int64_t done = 0; done < bytes; done += MOVE_BYTES) {
        int64_t count = tw_smaller(bytes - done, MOVE_BYTES);
        tw_read_marks(pipe, tw_after(from, done), count, marks);
        tw_write_bytes(pipe, tw_after(to, done), count, tw_bytes_at(from) + done, marks);
    }
}

/* ---- Scalar accesses. Data goes straight to memory, and the cache is kept only to find what would go wrong ---- */

typedef struct tw_cache_line {
    tw_spot place;       /* no memory if it is empty */
    uint32_t loaded_at;  /* a site */
    tw_sim_access store; /* its site is 0 if the line is clean */
    uint8_t bytes[LINE];
} tw_cache_line;

static int64_t bytes_in(const tw_cache_line *line) {
    return tw_smaller(LINE, line->place.memory->size - line->place.offset);
}

static tw_cache_line *line_for(tw_core *core, tw_spot place) {
    if (!core->cache)
        core->cache = TW_NEW_ARRAY(&core->npu->launch->context, tw_cache_line, CACHE_LINES);
    return &core->cache[(place.memory->device_address + place.offset) / LINE % CACHE_LINES];
}

static bool holds(const tw_cache_line *line, tw_spot place) {
    return line->place.memory == place.memory && line->place.offset == place.offset / LINE * LINE;
}

static void drop(tw_pipe *scalar, tw_cache_line *line) {
    if (line->store.site) {
        tw_sim_touch touch = touch_by(scalar, TW_SIM_WRITES);
        line->store.clock = touch.access.clock;
        touch.access = line->store;
        tw_touch(scalar->launch, line->place.memory, line->place.offset, bytes_in(line), &touch);
    }
    *line = (tw_cache_line){0};
}

static void access_line(tw_pipe *scalar, tw_spot place, int64_t bytes, tw_sim_touch touch) {
    tw_npu *npu = scalar->core->npu;
    tw_cache_line *line = line_for(scalar->core, place);
    if (!holds(line, place)) {
        drop(scalar, line);
        *line = (tw_cache_line){{place.memory, place.offset / LINE * LINE}, touch.access.site};
        memcpy(line->bytes, tw_bytes_at(line->place), (size_t)bytes_in(line));
        tw_time_scalar(scalar, npu->costs->scalar_miss);
    }
    if (!npu->has_data || line->store.site)
        return;
    if (touch.access.kind == TW_SIM_WRITES) {
        touch.access.clock = TW_NEVER;
        line->store = touch.access;
        place = line->place;
        bytes = bytes_in(line);
    }
    tw_touch(scalar->launch, place.memory, place.offset, bytes, &touch);
    if (memcmp(line->bytes + place.offset % LINE, tw_bytes_at(place), (size_t)bytes) != 0)
        TW_PIPE_FINDING(scalar,
                        "a stale value: %s has changed since the scalar cache took its line at %s\tCall "
                        "asc_dcci_single on it first.",
                        tw_describe_place(scalar->launch, place.memory, place.offset),
                        tw_describe_site(scalar->launch, line->loaded_at));
}

void tw_scalar_access(tw_core *core, int operation, const int64_t *operands) {
    TW_OPERANDS(access, operands, address, bytes, alignment);
    tw_pipe *scalar = &core->pipes[PIPE_S];
    tw_launch *launch = scalar->launch;
    if (tw_is_in_kernel(launch, access.address))
        return;
    core->call.call = &tw_api_calls[operation];
    core->call.site = core->runner.site;
    bool writes = operation == TW_SIM_WRITE;
    tw_sim_touch touch = touch_by(scalar, writes ? TW_SIM_WRITES : TW_SIM_READS);
    bool is_local = (uint64_t)access.address - (uintptr_t)core->base < LOCAL_ADDRESSES;
    if (is_local && core->is_cube)
        TW_PIPE_FINDING(scalar, "scalar code on a Cube core cannot reach local memory\tOnly a Vector core has UB, and "
                                "L1 and L0 take only copies.");
    tw_sim_memory *ub = core->is_cube ? NULL : &core->memories[TW_UB];
    tw_sim_memory *memory = is_local ? ub : tw_find_global(launch, access.address, access.bytes, &touch.access, ub);
    tw_spot place = {memory, tw_offset_in(memory, access.address)};
    if (access.address & (tw_smaller(access.alignment, 8) - 1))
        tw_report_alignment(launch, memory, place.offset, access.alignment, &touch.access);
    if (!core->npu->has_data && (is_local ? !writes : writes || memory->is_written))
        tw_start_again_with_data(launch);
    tw_time_scalar(scalar, core->npu->costs->scalar_access);
    if (is_local)
        tw_access_bytes(scalar, place, access.bytes, touch.access.kind);
    for (int64_t done = 0, count; !is_local && done < access.bytes; done += count) {
        count = tw_smaller(access.bytes - done, LINE - (place.offset + done) % LINE);
        access_line(scalar, tw_after(place, done), count, touch);
    }
    if (!memory->marks || !core->npu->has_data)
        return;
    if (writes)
        memset(memory->marks + place.offset, TW_DEFINED, (size_t)access.bytes);
    else if (least_of(memory->marks + place.offset, access.bytes) != TW_DEFINED)
        tw_note_undefined(scalar, place, least_of(memory->marks + place.offset, access.bytes), "reads it from");
}

static void drop_line(tw_pipe *scalar) {
    tw_spot place = tw_spot_of(scalar, 0);
    tw_cache_line *line = line_for(scalar->core, place);
    if (!holds(line, place))
        return;
    if (line->store.site)
        tw_time_scalar(scalar, scalar->core->npu->costs->scalar_miss);
    drop(scalar, line);
}

static void drop_lines(tw_pipe *scalar) {
    tw_time_scalar(scalar, scalar->core->npu->costs->scalar_miss);
    for (int i = 0; scalar->core->cache && i < CACHE_LINES; i++)
        drop(scalar, &scalar->core->cache[i]);
}

void tw_check_cache_at_exit(tw_core *core) {
    tw_launch *launch = core->npu->launch;
    for (int i = 0; core->cache && i < CACHE_LINES; i++) {
        tw_cache_line *line = &core->cache[i];
        if (line->store.site)
            TW_FINDING(launch, line->store.site,
                       "the scalar store to %s at %s may never leave its core's cache\tCall asc_dcci_single on it "
                       "before the end.",
                       tw_describe_place(launch, line->place.memory, line->place.offset),
                       tw_describe_site(launch, line->store.site));
        *line = (tw_cache_line){0};
    }
}

const tw_call_form tw_form_drop_line = {.run = drop_line, TW_FIELDS(TW_POINTER(0, "dst", ADDRESS, TW_GLOBAL, 1))};
const tw_call_form tw_form_drop_lines = {.run = drop_lines};
