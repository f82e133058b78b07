/* A core's memories, and the marks beside them. */
#include "sim/ascend/npu.h"

enum { MOVE_BYTES = 4096 };

static const struct {
    const char *name, *qualifier;
    int alignment; /* of an array */
} locals[TW_MEMORY_COUNT] = {
    [TW_UB] = {"UB", "ubuf", 32},
    [TW_L1] = {"L1", "cbuf", 512},
    [TW_L0A] = {"L0A", "ca", 512},
    [TW_L0B] = {"L0B", "cb", 512},
    [TW_L0C] = {"L0C", "cc", 1024},
    [TW_BIAS_TABLE] = {"the bias table"},
    [TW_FIXPIPE_BUFFER] = {"the Fixpipe buffer", "fbuf", 128},
    [TW_SCALES_A] = {"the scales of L0A"},
    [TW_SCALES_B] = {"the scales of L0B"},
};

void tw_make_memories(tw_core *core) {
    tw_launch *launch = core->npu->launch;
    for (int space = 0; space < TW_MEMORY_COUNT; space++) {
        int64_t size = core->npu->model->kilobytes[space] * INT64_C(1024);
        if (!size || (space != TW_UB) != core->is_cube)
            continue;
        uint8_t *bytes = tw_map_pages(launch, INT64_C(2) * TW_LOCAL_ADDRESSES);
        core->memories[space] =
            (tw_sim_memory){locals[space].name, (tw_space)space, bytes, size, .marks = bytes + TW_LOCAL_ADDRESSES};
        core->base = bytes;
    }
    uint8_t *bits = TW_NEW_ARRAY(&launch->context, uint8_t, 2 * TW_MAX_LANES);
    core->memories[TW_LOCAL] =
        (tw_sim_memory){"the compare register", TW_LOCAL, bits, TW_MAX_LANES, .marks = bits + TW_MAX_LANES};
}

void tw_reset_memories(tw_core *core) {
    for (tw_sim_memory *memory = core->memories; memory < core->memories + TW_MEMORY_COUNT; memory++) {
        if (!memory->used)
            continue;
        memset(memory->marks, TW_UNWRITTEN, (size_t)memory->used);
        tw_forget(core->npu->launch, memory, 0, memory->used);
        memory->used = 0;
    }
}

int64_t tw_local_array(tw_core *core, uint32_t site, const char *qualifier, int64_t bytes, const char *name) {
    tw_npu *npu = core->npu;
    tw_launch *launch = npu->launch;
    int i = 0;
    while (i < npu->array_sites.count && npu->array_sites.items[i] != site)
        i++;
    if (i == npu->array_sites.count) {
        int space = TW_UB;
        while (space < TW_FIXPIPE_BUFFER &&
               (!locals[space].qualifier || strcmp(locals[space].qualifier, qualifier) != 0))
            space++;
        int64_t address = tw_round_up(npu->array_ends[space], locals[space].alignment),
                size = npu->model->kilobytes[space] * INT64_C(1024);
        if (bytes > size - address)
            TW_FINDING(launch, site,
                       "out of bounds: %s would end at byte %" PRId64 " of %s, which has %" PRId64 " bytes", name,
                       address + bytes, locals[space].name, size);
        npu->array_ends[space] = address + bytes;
        TW_PUSH(&launch->context, npu->array_sites, site);
        TW_PUSH(&launch->context, launch->arrays, (tw_placement){name, (tw_space)space, address, bytes});
    }
    return (int64_t)(uintptr_t)core->base + launch->arrays.items[i].address;
}

/* A plain offset that was cast to a pointer will do too. */
int64_t tw_local_offset(const tw_core *core, int64_t address) {
    return (uint64_t)address < TW_LOCAL_ADDRESSES ? address : (int64_t)((uint64_t)address - (uintptr_t)core->base);
}

tw_sim_memory *tw_partner_memory(tw_pipe *pipe, int64_t sub_block) {
    const tw_core *core = pipe->core;
    if (!core->npu->cubes || sub_block >= core->npu->vectors)
        TW_PIPE_FINDING(pipe, "%s reaches for a core that this kernel lacks\tDeclare it __mix__(1, 2).",
                        pipe->current->call->name);
    return core->is_cube ? &core->group->cores[1 + sub_block].memories[TW_UB] : &core->group->cores->memories[TW_L1];
}

void *tw_scratch(tw_npu *npu, int64_t bytes) {
    if (bytes > npu->scratch.capacity) {
        npu->scratch.capacity = (int)(2 * bytes);
        npu->scratch.items = tw_map_pages(npu->launch, npu->scratch.capacity);
    }
    return npu->scratch.items;
}

/* ---- Accesses by instructions ---- */

tw_sim_touch tw_touch_by(const tw_pipe *pipe, tw_access_kind kind) {
    bool is_scalar = pipe->kind == PIPE_S;
    const tw_instruction *instruction = pipe->current;
    return (tw_sim_touch){{instruction->site, pipe->clock + is_scalar, pipe->core->group->block, (uint16_t)pipe->agent,
                           (uint16_t)instruction->row, kind},
                          pipe->knowledge,
                          .may_write_too = pipe->kind == PIPE_V,
                          .ordered_from = is_scalar ? 1 : pipe->clock};
}

tw_spot tw_local_spot(const tw_launch *launch, tw_sim_memory *memory, int64_t offset) {
    for (int i = 0; i < launch->arrays.count; i++) {
        const tw_placement *array = &launch->arrays.items[i];
        if (array->space == memory->space && offset >= array->address && offset < array->address + array->bytes)
            return (tw_spot){memory, offset, i + 1};
    }
    return (tw_spot){memory, offset};
}

/* An array owns the padding after it. One that is alone in its memory has no neighbour to harm, which one of the
 * vendor's examples relies on. */
static void check_array(tw_pipe *pipe, tw_spot place, int64_t end) {
    const tw_placement *array = &pipe->launch->arrays.items[place.array - 1];
    if (array->bytes < pipe->core->npu->array_ends[array->space] &&
        end > tw_round_up(array->address + array->bytes, locals[array->space].alignment))
        TW_PIPE_FINDING(pipe,
                        "out of bounds: %s goes on to byte %" PRId64 " of %s, which has %" PRId64
                        " bytes\tCheck the index, the length and the strides.",
                        tw_name_of_row(pipe->current->row), end - array->address - 1, array->name, array->bytes);
}

tw_spot tw_spot_of(tw_pipe *pipe, int slot) {
    const tw_instruction *instruction = pipe->current;
    const tw_field *field = instruction->call->form->fields;
    while (field->slot != slot)
        field++;
    int64_t address = instruction->operands[slot];
    tw_sim_access access = tw_touch_by(pipe, slot ? TW_SIM_READS : TW_SIM_WRITES).access;
    tw_spot place;
    if (field->space == TW_GLOBAL) {
        tw_sim_memory *memory = tw_find_global(pipe->launch, address, 0, &access, NULL);
        place = (tw_spot){memory, tw_offset_in(memory, address)};
    } else {
        tw_sim_memory *own = &pipe->core->memories[field->space];
        place = tw_local_spot(pipe->launch, own->size ? own : tw_partner_memory(pipe, 0),
                              tw_local_offset(pipe->core, address));
        if (place.offset < -TW_LOCAL_ADDRESSES || place.offset > TW_LOCAL_ADDRESSES)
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
    tw_sim_touch touch = tw_touch_by(pipe, kind);
    int64_t end = place.offset + (rows - 1) * pitch + bytes;
    if (place.offset < 0 || end > memory->size)
        tw_report_bounds(pipe->launch, memory, place.offset, end - place.offset, &touch.access);
    if (place.array)
        check_array(pipe, place, end);
    bool is_global = tw_is_global(memory), has_data = pipe->core->npu->has_data;
    if (is_global)
        tw_count_traffic(pipe, memory, place.offset, rows, bytes, pitch, kind != TW_SIM_READS);
    else if (has_data)
        memory->used = tw_larger(memory->used, end);
    touch.may_repeat = touch.remembers_both =
        memory->space == TW_GLOBAL && kind == TW_SIM_WRITES && pipe->kind != PIPE_S;
    memory->is_written |= kind != TW_SIM_READS;
    for (int64_t row = 0; has_data && row < rows; row++)
        tw_touch(pipe->launch, memory, place.offset + row * pitch, bytes, &touch);
    tw_sim_spend(pipe->launch, has_data ? rows * bytes : rows, touch.access.site);
}

/* ---- Marks ---- */

uint8_t tw_least_mark(const uint8_t *marks, int64_t count) {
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
    uint8_t least = tw_least_mark(marks, bytes);
    if (least != TW_UNWRITTEN)
        return least;
    uint8_t origin = origin_of(pipe, tw_after(place, (uint8_t *)memchr(marks, TW_UNWRITTEN, (size_t)bytes) - marks));
    for (int64_t i = 0; i < bytes; i++)
        marks[i] = marks[i] ? marks[i] : origin;
    return tw_least_mark(marks, bytes);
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
    } else if (tw_least_mark(marks, bytes) != TW_DEFINED) {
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
