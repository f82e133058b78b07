/* Loads and stores by plain code. Data goes straight to memory, and the scalar unit's cache of global memory is kept
 * only to find what would go wrong. */
#include "sim/ascend/npu.h"

enum { LINE = 64, CACHE_LINES = 512 };

typedef struct tw_cache_line {
    tw_spot place;       /* no memory if it is empty */
    uint32_t loaded_at;  /* a site */
    tw_sim_access store; /* its site is 0 if the line is clean */
    uint8_t bytes[LINE];
} tw_cache_line;

static int64_t bytes_in(const tw_cache_line *line) {
    return tw_smaller(LINE, line->place.memory->size - line->place.offset);
}

/* Under a pointer that may point anywhere, the rest of a line is the host's, and may change by itself. */
static bool owns_its_lines(const tw_sim_memory *memory) { return memory->size < INT64_C(1) << 40; }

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
        tw_sim_touch touch = tw_touch_by(scalar, TW_SIM_WRITES);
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
        if (owns_its_lines(place.memory))
            memcpy(line->bytes, tw_bytes_at(line->place), (size_t)bytes_in(line));
        tw_time_scalar(scalar, npu->model->scalar_miss);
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
    if (owns_its_lines(place.memory) &&
        memcmp(line->bytes + place.offset % LINE, tw_bytes_at(place), (size_t)bytes) != 0)
        TW_PIPE_FINDING(scalar,
                        "a stale value: %s has changed since the scalar cache took its line at %s\tCall "
                        "asc_dcci_single on it first.",
                        tw_describe_place(scalar->launch, place.memory, place.offset),
                        tw_describe_site(scalar->launch, line->loaded_at));
}

tw_spot tw_find_spot(tw_pipe *pipe, int64_t address, int64_t bytes, int64_t alignment, const tw_sim_access *access) {
    tw_core *core = pipe->core;
    if (tw_is_in_kernel(pipe->launch, address))
        return (tw_spot){0};
    bool is_local = (uint64_t)address - (uintptr_t)core->base < TW_LOCAL_ADDRESSES;
    if (is_local && core->is_cube)
        TW_PIPE_FINDING(pipe, "scalar code on a Cube core cannot reach local memory\tOnly a Vector core has UB, and "
                              "L1 and L0 take only copies.");
    if ((uint64_t)address < TW_LOCAL_ADDRESSES)
        TW_PIPE_FINDING(pipe,
                        "the simulator cannot load or store through the bare address %" PRId64
                        "\tPass it through asc_get_phy_buf_addr.",
                        address);
    tw_sim_memory *ub = core->is_cube ? NULL : &core->memories[TW_UB];
    tw_sim_memory *memory = is_local ? ub : tw_find_global(pipe->launch, address, bytes, access, ub);
    tw_spot place = {memory, tw_offset_in(memory, address)};
    if (address & (tw_smaller(alignment, 8) - 1))
        tw_report_alignment(pipe->launch, memory, place.offset, alignment, access);
    return place;
}

void tw_mark_plain_access(tw_pipe *pipe, tw_spot place, int64_t bytes, tw_access_kind kind) {
    if (!place.memory->marks || !pipe->core->npu->has_data)
        return;
    uint8_t *marks = place.memory->marks + place.offset;
    if (kind == TW_SIM_WRITES)
        memset(marks, TW_DEFINED, (size_t)bytes);
    else if (tw_least_mark(marks, bytes) != TW_DEFINED && !pipe->core->is_printing)
        tw_note_undefined(pipe, place, tw_least_mark(marks, bytes), "reads it from");
}

static tw_spot start_access(tw_core *core, int64_t address, int64_t bytes, int64_t alignment, tw_access_kind kind) {
    tw_pipe *scalar = &core->pipes[PIPE_S];
    core->call.row = tw_row_of_access(kind);
    core->call.call = &tw_api_calls[core->call.row];
    core->call.site = core->runner.site;
    tw_sim_touch touch = tw_touch_by(scalar, kind);
    tw_spot place = tw_find_spot(scalar, address, bytes, alignment, &touch.access);
    if (!place.memory)
        return place;
    if (!core->npu->has_data &&
        (place.memory->space == TW_UB ? kind != TW_SIM_WRITES : kind != TW_SIM_READS || place.memory->is_written))
        tw_start_again_with_data(scalar->launch);
    tw_time_scalar(scalar, core->npu->model->scalar_access);
    return place;
}

void tw_scalar_access(tw_core *core, int operation, const int64_t *operands) {
    TW_OPERANDS(access, operands, address, bytes, alignment);
    tw_pipe *scalar = &core->pipes[PIPE_S];
    tw_access_kind kind = operation == TW_SIM_WRITE ? TW_SIM_WRITES : TW_SIM_READS;
    tw_spot place = start_access(core, access.address, access.bytes, access.alignment, kind);
    if (!place.memory)
        return;
    if (place.memory->space == TW_UB)
        tw_access_bytes(scalar, place, access.bytes, kind);
    for (int64_t done = 0, count; place.memory->space != TW_UB && done < access.bytes; done += count) {
        count = tw_smaller(access.bytes - done, LINE - (place.offset + done) % LINE);
        access_line(scalar, tw_after(place, done), count, tw_touch_by(scalar, kind));
    }
    tw_mark_plain_access(scalar, place, access.bytes, kind);
}

/* ---- Past the cache ---- */

static uint64_t update_float(tw_dtype dtype, tw_update update, uint64_t old, uint64_t given) {
    double a = tw_float_from_bits(dtype, old), b = tw_float_from_bits(dtype, given);
    if (update == TW_UPDATE_MAX || update == TW_UPDATE_MIN)
        return (update == TW_UPDATE_MAX ? b > a : b < a) ? given : old;
    return tw_float_to_bits(dtype, update == TW_UPDATE_SUB ? a - b : a + b);
}

static uint64_t updated(tw_dtype dtype, tw_update update, uint64_t old, uint64_t given, uint64_t expected) {
    if (tw_is_float(dtype) && update >= TW_UPDATE_ADD && update <= TW_UPDATE_MIN)
        return update_float(dtype, update, old, given);
    uint64_t sign = (uint64_t)tw_is_signed(dtype) << (8 * tw_bytes(dtype) - 1);
    switch (update) {
    case TW_UPDATE_CAS: return old == expected ? given : old;
    case TW_UPDATE_ADD: return old + given;
    case TW_UPDATE_SUB: return old - given;
    case TW_UPDATE_MAX: return (given ^ sign) > (old ^ sign) ? given : old;
    case TW_UPDATE_MIN: return (given ^ sign) < (old ^ sign) ? given : old;
    case TW_UPDATE_AND: return old & given;
    case TW_UPDATE_OR: return old | given;
    case TW_UPDATE_XOR: return old ^ given;
    case TW_UPDATE_INC: return old >= given ? 0 : old + 1;
    case TW_UPDATE_DEC: return !old || old > given ? given : old - 1;
    default: return given;
    }
}

int64_t tw_update_bytes(uint8_t *bytes, const int64_t *operands) {
    TW_OPERANDS(given, operands, address, dtype, update, value, expected);
    size_t size = (size_t)tw_bytes((tw_dtype)given.dtype);
    uint64_t old = 0;
    memcpy(&old, bytes, size);
    uint64_t new =
        updated((tw_dtype)given.dtype, (tw_update)given.update, old, (uint64_t)given.value, (uint64_t)given.expected);
    if (given.update != TW_UPDATE_LOAD)
        memcpy(bytes, &new, size);
    return (int64_t)old;
}

int64_t tw_direct_access(tw_core *core, const int64_t *operands) {
    TW_OPERANDS(given, operands, address, dtype, update);
    tw_pipe *scalar = &core->pipes[PIPE_S];
    int64_t size = tw_bytes((tw_dtype)given.dtype);
    tw_access_kind kind = tw_kind_of_update(given.update);
    tw_spot place = start_access(core, given.address, size, size, kind);
    if (!place.memory || place.memory->space == TW_UB)
        TW_PIPE_FINDING(scalar, "scalar code has atomics and direct accesses only for global memory");
    tw_sim_touch touch = tw_touch_by(scalar, kind);
    if (core->npu->has_data)
        tw_touch(scalar->launch, place.memory, place.offset, size, &touch);
    if (kind != TW_SIM_WRITES)
        tw_time_scalar(scalar, core->npu->model->scalar_miss);
    tw_mark_plain_access(scalar, place, size, kind);
    return tw_update_bytes(tw_bytes_at(place), operands);
}

/* ---- Emptying the cache ---- */

static void drop_line(tw_pipe *scalar) {
    tw_spot place = tw_spot_of(scalar, 0);
    tw_cache_line *line = line_for(scalar->core, place);
    if (!holds(line, place))
        return;
    if (line->store.site)
        tw_time_scalar(scalar, scalar->core->npu->model->scalar_miss);
    drop(scalar, line);
}

static void drop_lines(tw_pipe *scalar) {
    tw_time_scalar(scalar, scalar->core->npu->model->scalar_miss);
    for (int i = 0; scalar->core->cache && i < CACHE_LINES; i++)
        drop(scalar, &scalar->core->cache[i]);
}

void tw_check_cache_at_exit(tw_core *core) {
    tw_launch *launch = core->npu->launch;
    for (int i = 0; core->cache && i < CACHE_LINES; i++) {
        tw_cache_line *line = &core->cache[i];
        if (line->store.site && !core->npu->model->writes_back_at_exit)
            TW_FINDING(launch, line->store.site,
                       "the scalar store to %s at %s may never leave its core's cache\tCall asc_dcci_single on it "
                       "before the end.",
                       tw_describe_place(launch, line->place.memory, line->place.offset),
                       tw_describe_site(launch, line->store.site));
        drop(&core->pipes[PIPE_S], line);
    }
}

const tw_call_form tw_form_drop_line = {.run = drop_line, TW_FIELDS(TW_POINTER(0, "dst", ADDRESS, TW_GLOBAL, 1))};
const tw_call_form tw_form_drop_lines = {.run = drop_lines};
