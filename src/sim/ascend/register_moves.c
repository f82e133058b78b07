/* Between registers and UB. These run even when only timing, for their alignment, their time and their pointers. */
#include "sim/ascend/registers.h"

enum { BYTES = TW_VECTOR_BYTES, HALF = BYTES / 2, BLOCKS = BYTES / TW_BLOCK, MASK_BYTES = BYTES / 8, MAX_BANKS = 16 };

/* ---- Maps ---- */

static int64_t source_of(tw_pattern pattern, int64_t size, int64_t i) {
    int64_t lane = i / size, within = i % size, narrow = tw_larger(size / 2, 1);
    switch (pattern) {
    case TW_FIRST_EVERYWHERE: return within;
    case TW_BLOCK_EVERYWHERE: return i % TW_BLOCK;
    case TW_EACH_TO_A_BLOCK: return i / TW_BLOCK * size + within;
    case TW_EACH_TWICE: return lane / 2 * size + within;
    case TW_EVENS: return 2 * lane * size + within;
    case TW_ODDS: return (2 * lane + 1) * size + within;
    case TW_WIDENED: return lane % 2 ? -1 : lane / 2 * size + within;
    case TW_UPPER_WIDENED: return lane % 2 ? -1 : HALF + lane / 2 * size + within;
    case TW_WIDENED_TWICE: return i % 4 ? -1 : i / 4;
    case TW_NARROWED: return i < HALF ? i / narrow * size + i % narrow : -1;
    case TW_NARROWED_TO_UPPER: return i < HALF ? -1 : (i - HALF) / narrow * size + i % narrow;
    case TW_NARROWED_TWICE: return i < BYTES / 4 ? 4 * i : -1;
    case TW_LOWER_INTERLEAVED: return lane % 2 * BYTES + lane / 2 * size + within;
    case TW_UPPER_INTERLEAVED: return lane % 2 * BYTES + HALF + lane / 2 * size + within;
    default: return i;
    }
}

const tw_byte_map *tw_map_of(const tw_step *step, tw_pattern pattern, int64_t size) {
    tw_byte_map **map = &step->functions->maps[pattern][size];
    if (*map)
        return *map;
    *map = TW_NEW(&step->pipe->launch->context, tw_byte_map);
    for (int64_t i = 0; i < BYTES; i++) {
        (*map)->from[i] = (int16_t)source_of(pattern, size, i);
        (*map)->extent = (int)tw_larger((*map)->extent, (*map)->from[i] + 1);
    }
    return *map;
}

void tw_apply_map(const tw_byte_map *map, tw_lanes *to, const uint8_t *bytes, const uint8_t *marks) {
    for (int i = 0; i < BYTES; i++) {
        to->bytes[i] = map->from[i] < 0 ? 0 : bytes[map->from[i]];
        to->marks[i] = map->from[i] < 0 ? TW_DEFINED : marks[map->from[i]];
    }
}

/* ---- Places ---- */

static tw_access_kind kind_of(const tw_step *step) {
    return tw_register_calls[step->instruction->row - tw_api_call_count].signature[0] == 'p' ? TW_SIM_WRITES
                                                                                             : TW_SIM_READS;
}

/* Only its start need be inside UB: the bytes that follow UB are the chip's too, and can be read. */
static void check_place(const tw_step *step, tw_spot place, int64_t alignment) {
    if (place.offset >= 0 && place.offset < place.memory->size && !(place.offset & (alignment - 1)))
        return;
    tw_sim_touch touch = tw_touch_by(step->pipe, kind_of(step));
    if (place.offset < 0 || place.offset >= place.memory->size)
        tw_report_bounds(step->pipe->launch, place.memory, place.offset, alignment, &touch.access);
    tw_report_alignment(step->pipe->launch, place.memory, place.offset, alignment, &touch.access);
}

/* Returns whether there is data to move. */
static bool start(tw_step *step, int64_t alignment) {
    step->answer = step->offset;
    check_place(step, step->place, alignment);
    return tw_step_has_data(step);
}

static void read_bytes(tw_step *step, tw_spot from, int64_t first, int64_t bytes) {
    memcpy(step->results->bytes + first, tw_bytes_at(from), (size_t)bytes);
    tw_read_marks(step->pipe, from, bytes, step->results->marks + first);
    tw_note_access(step, (tw_function_access){TW_VECTOR_LOADS, from.offset, bytes, tw_node_of(step, 0), first});
}

static void write_bytes(tw_step *step, tw_spot to, const tw_lanes *lanes, int64_t first, int64_t bytes) {
    if (to.offset < 0 || to.offset + bytes > to.memory->size)
        tw_access_bytes(step->pipe, to, bytes, TW_SIM_WRITES);
    tw_write_bytes(step->pipe, to, bytes, lanes->bytes + first, lanes->marks + first);
    tw_note_access(step, (tw_function_access){TW_VECTOR_STORES, to.offset, bytes});
}

/* Writes the chosen bytes from `first` to `end`, the first of which would go to `to`. */
static void write_chosen(tw_step *step, tw_spot to, const tw_lanes *lanes, const tw_byte_set *chosen, int64_t first,
                         int64_t end) {
    for (int64_t i = first, last; i < end; i = last + 1) {
        for (last = tw_is_full(chosen) ? end : i; last < end && tw_has_byte(chosen, last);)
            last++;
        if (last > i)
            write_bytes(step, tw_after(to, i - first), lanes, i, last - i);
    }
}

/* Every bit of a store's mask decides something. */
static void use_mask(tw_step *step, int64_t size) {
    tw_use_bytes(step->functions, step->mask, &tw_every_byte);
    for (int64_t i = 0; step->mask && step->mask->lanes.least_mark != TW_DEFINED && i < BYTES; i += size)
        if (step->mask->lanes.marks[i] != TW_DEFINED)
            tw_note_undefined(step->pipe, step->place, step->mask->lanes.marks[i], "has it in the mask for");
}

/* ---- Whole registers ---- */

void tw_step_load(tw_step *step) {
    tw_pattern pattern = (tw_pattern)step->instruction->call->code;
    bool is_pair = step->instruction->call->variant;
    const tw_byte_map *map = tw_map_of(step, pattern, step->size);
    if (!start(step, tw_smaller(map->extent, TW_BLOCK)))
        return;
    if (pattern == TW_AS_IS) {
        read_bytes(step, step->place, 0, BYTES);
        return;
    }
    for (int i = 0; i <= is_pair; i++) {
        uint8_t marks[2 * BYTES];
        map = i ? tw_map_of(step, TW_ODDS, step->size) : map;
        tw_read_marks(step->pipe, step->place, map->extent, marks);
        tw_apply_map(map, &step->results[i], tw_bytes_at(step->place), marks);
        tw_note_access(
            step, (tw_function_access){TW_VECTOR_LOADS, step->place.offset, map->extent, tw_node_of(step, i), 0, map});
    }
}

void tw_step_store(tw_step *step) {
    tw_pattern pattern = (tw_pattern)step->instruction->call->code;
    if (!start(step, TW_BLOCK))
        return;
    tw_byte_set chosen = tw_chosen_bytes(step, step->size, 0);
    const tw_lanes *source = &step->sources[0]->lanes;
    use_mask(step, step->size);
    if (pattern == TW_AS_IS) {
        tw_use_bytes(step->functions, step->sources[0], &chosen);
        write_chosen(step, step->place, source, &chosen, 0, BYTES);
        return;
    }
    const tw_byte_map *map = tw_map_of(step, pattern, step->size);
    tw_byte_set used = {0}, written = {0};
    for (int i = 0; i < HALF; i++) {
        if (map->from[i] >= 0 && tw_has_byte(&chosen, map->from[i])) {
            tw_add_byte(&used, map->from[i]);
            tw_add_byte(&written, i);
        }
    }
    tw_apply_map(map, step->results, source->bytes, source->marks);
    tw_use_bytes(step->functions, step->sources[0], &used);
    write_chosen(step, step->place, step->results, &written, 0, HALF);
}

static void store_prefix(tw_step *step, int64_t bytes) {
    tw_byte_set used = {0};
    for (int64_t at = 0; at < bytes; at += 64)
        used.words[at / 64] = UINT64_MAX >> (64 - tw_smaller(bytes - at, 64));
    tw_use_bytes(step->functions, step->sources[0], &used);
    write_bytes(step, step->place, &step->sources[0]->lanes, 0, bytes);
}

void tw_step_store_first(tw_step *step) {
    if (start(step, step->size))
        store_prefix(step, step->size);
}

void tw_join_sources(const tw_step *step, uint8_t *bytes, uint8_t *marks) {
    for (int64_t i = 0; i < 2 && step->sources[i]; i++) {
        memcpy(bytes + i * BYTES, step->sources[i]->lanes.bytes, BYTES);
        memcpy(marks + i * BYTES, step->sources[i]->lanes.marks, BYTES);
    }
}

void tw_step_store_interleaved(tw_step *step) {
    step->slots *= 2;
    if (!start(step, TW_BLOCK))
        return;
    uint8_t bytes[2 * BYTES], marks[2 * BYTES];
    tw_join_sources(step, bytes, marks);
    for (int64_t i = 0; i < 2; i++) {
        tw_use_bytes(step->functions, step->sources[i], &tw_every_byte);
        tw_apply_map(tw_map_of(step, i ? TW_UPPER_INTERLEAVED : TW_LOWER_INTERLEAVED, step->size), step->results, bytes,
                     marks);
        write_bytes(step, tw_after(step->place, i * BYTES), step->results, 0, BYTES);
    }
}

/* ---- Blocks at a stride ---- */

/* A bank serves one block in a cycle, and of a group's two banks only one can be written. */
static bool start_blocks(tw_step *step, bool writes) {
    int64_t banks = step->pipe->core->npu->model->bank_groups * (writes ? 1 : 2), uses[MAX_BANKS] = {0};
    for (int i = 0; i < 2; i++)
        if (step->numbers[i] < 0 || step->numbers[i] > UINT16_MAX)
            TW_PIPE_FINDING(step->pipe, "%s is given the stride %" PRId64 "\tThe field holds 0 to 65535.",
                            step->instruction->call->name, step->numbers[i]);
    step->offset = step->numbers[1] * TW_BLOCK;
    step->place.offset += step->moves_pointer ? 0 : step->offset;
    for (int64_t block = 0; step->numbers[0] && block < BLOCKS; block++)
        step->slots = tw_larger(step->slots, ++uses[block * step->numbers[0] % banks]);
    return start(step, TW_BLOCK);
}

static bool has_block(const tw_byte_set *chosen, int64_t block) {
    return (uint32_t)(chosen->words[block / 2] >> block % 2 * TW_BLOCK);
}

static void clear_result(tw_step *step) {
    memset(step->results->bytes, 0, BYTES);
    memset(step->results->marks, TW_DEFINED, BYTES);
}

void tw_step_load_blocks(tw_step *step) {
    if (!start_blocks(step, false))
        return;
    tw_byte_set chosen = tw_chosen_bytes(step, step->size, 0);
    use_mask(step, step->size);
    clear_result(step);
    for (int64_t block = 0; block < BLOCKS; block++) {
        tw_spot from = tw_after(step->place, block * step->numbers[0] * TW_BLOCK);
        if (!has_block(&chosen, block))
            continue;
        check_place(step, from, TW_BLOCK);
        read_bytes(step, from, block * TW_BLOCK, TW_BLOCK);
    }
}

void tw_step_store_blocks(tw_step *step) {
    if (!start_blocks(step, true))
        return;
    tw_byte_set chosen = tw_chosen_bytes(step, step->size, 0);
    use_mask(step, step->size);
    tw_use_bytes(step->functions, step->sources[0], &chosen);
    for (int64_t block = 0; block < BLOCKS; block++)
        write_chosen(step, tw_after(step->place, block * step->numbers[0] * TW_BLOCK), &step->sources[0]->lanes,
                     &chosen, block * TW_BLOCK, (block + 1) * TW_BLOCK);
}

/* ---- By indices ---- */

/* Where a lane's index points. It must have been written. */
static tw_spot indexed_place(tw_step *step, const tw_register *indices, int64_t lane, int64_t unit, int64_t alignment) {
    uint8_t mark = tw_lane_mark(&indices->lanes, lane, step->index_size);
    if (mark != TW_DEFINED) {
        tw_note_undefined(step->pipe, step->place, mark, "takes it as an index into");
        return step->place;
    }
    tw_spot place = tw_after(step->place, unit * tw_integer_at(step->index_size == 2 ? TW_U16 : TW_U32,
                                                               indices->lanes.bytes + lane * step->index_size));
    check_place(step, place, alignment);
    return place;
}

static bool start_indexed(tw_step *step, const tw_register *indices, tw_byte_set *chosen) {
    if (step->index_size < tw_larger(step->size, 2) || step->index_size > 4)
        TW_PIPE_FINDING(step->pipe,
                        "%s is given indices of %" PRId64
                        " bits\tUse 16 for elements of 8 or 16 bits, and 32 for those of 32.",
                        step->instruction->call->name, 8 * step->index_size);
    if (!start(step, TW_BLOCK))
        return false;
    *chosen = tw_chosen_bytes(step, step->index_size, 0);
    use_mask(step, step->index_size);
    tw_use_bytes(step->functions, indices, chosen);
    return true;
}

/* An element that is narrower than its index takes the low part of that one's lane. */
void tw_step_gather(tw_step *step) {
    tw_byte_set chosen;
    if (!start_indexed(step, step->sources[0], &chosen))
        return;
    clear_result(step);
    for (int64_t at = 0; at < BYTES; at += step->index_size)
        if (tw_has_byte(&chosen, at))
            read_bytes(step, indexed_place(step, step->sources[0], at / step->index_size, step->size, step->size), at,
                       step->size);
}

void tw_step_scatter(tw_step *step) {
    tw_byte_set chosen, used = {0};
    if (!start_indexed(step, step->sources[1], &chosen))
        return;
    int64_t offsets[HALF], count = 0;
    for (int64_t at = 0; at < BYTES; at += step->index_size) {
        if (!tw_has_byte(&chosen, at))
            continue;
        tw_spot to = indexed_place(step, step->sources[1], at / step->index_size, step->size, step->size);
        for (int64_t i = 0; i < count; i++)
            if (offsets[i] == to.offset &&
                memcmp(tw_bytes_at(to), step->sources[0]->lanes.bytes + at, (size_t)step->size) != 0)
                TW_POSTPONED_FINDING(step->pipe, "race on %s: two lanes of asc_scatter write it\tIndices must differ.",
                                     tw_describe_place(step->pipe->launch, to.memory, to.offset));
        offsets[count++] = to.offset;
        write_bytes(step, to, &step->sources[0]->lanes, at, step->size);
        for (int64_t i = 0; i < step->size; i++)
            tw_add_byte(&used, at + i);
    }
    tw_use_bytes(step->functions, step->sources[0], &used);
}

void tw_step_gather_blocks(tw_step *step) {
    if (step->index_size != 4)
        TW_PIPE_FINDING(step->pipe, "asc_gather_datablock takes indices of 32 bits");
    if (!start(step, TW_BLOCK))
        return;
    tw_byte_set chosen = tw_chosen_bytes(step, step->size, 0);
    use_mask(step, step->size);
    tw_use_bytes(step->functions, step->sources[0], &(tw_byte_set){{UINT32_MAX}});
    clear_result(step);
    for (int64_t block = 0; block < BLOCKS; block++)
        if (has_block(&chosen, block))
            read_bytes(step, indexed_place(step, step->sources[0], block, 1, TW_BLOCK), block * TW_BLOCK, TW_BLOCK);
}

/* ---- Masks, which are bits in memory ---- */

void tw_step_load_mask(tw_step *step) {
    const tw_byte_map *map = tw_map_of(step, (tw_pattern)step->instruction->call->code, 1);
    int64_t bytes = tw_ceil_quotient(map->extent, 8);
    if (!start(step, tw_smaller(bytes, TW_BLOCK)))
        return;
    uint8_t marks[2 * MASK_BYTES];
    tw_read_marks(step->pipe, step->place, bytes, marks);
    for (int i = 0; i < BYTES; i++) {
        step->results->bytes[i] = tw_bytes_at(step->place)[map->from[i] / 8] >> map->from[i] % 8 & 1;
        step->results->marks[i] = marks[map->from[i] / 8];
    }
    tw_note_access(step, (tw_function_access){TW_VECTOR_LOADS, step->place.offset, bytes});
}

void tw_step_store_mask(tw_step *step) {
    int64_t stride = step->instruction->call->code == TW_NARROWED ? 2 : 1, bytes = MASK_BYTES / stride;
    if (!start(step, bytes))
        return;
    const tw_lanes *source = &step->sources[0]->lanes;
    clear_result(step);
    for (int64_t i = 0; i < 8 * bytes; i++) {
        step->results->bytes[i / 8] |= (uint8_t)(source->bytes[i * stride] << i % 8);
        step->results->marks[i / 8] = (uint8_t)tw_smaller(step->results->marks[i / 8], source->marks[i * stride]);
    }
    tw_use_bytes(step->functions, step->sources[0], &tw_every_byte);
    write_bytes(step, step->place, step->results, 0, bytes);
}

/* ---- At any address. A register of their own carries the part of a block that is left over ---- */

void tw_step_prime_load(tw_step *step) {
    start(step, step->size);
    step->state->made_by = step->number;
    step->state->position = step->place.offset;
}

void tw_step_load_unaligned(tw_step *step) {
    tw_register *state = step->state;
    if (state && step->place.offset % TW_BLOCK &&
        (!state->made_by || state->position / TW_BLOCK != step->place.offset / TW_BLOCK))
        TW_PIPE_FINDING(
            step->pipe,
            "%s does not go on from where its register was left\tCall asc_loadunalign_pre with this address first.",
            step->instruction->call->name);
    if (state) {
        state->made_by = step->number;
        state->position = step->place.offset + (step->moves_pointer ? step->offset : BYTES);
    }
    if (start(step, step->size))
        read_bytes(step, step->place, 0, BYTES);
}

static bool is_open(const tw_register *state) { return state && state->made_by && state->position % TW_BLOCK; }

void tw_step_store_unaligned(tw_step *step) {
    tw_core *core = step->pipe->core;
    tw_register *state = step->state;
    int64_t bytes = step->instruction->call->variant ? step->numbers[0] * step->size : BYTES;
    bool follows_squeeze = state && !step->instruction->call->variant;
    if (follows_squeeze) {
        if (!tw_step_has_data(step))
            tw_start_again_with_data(step->pipe->launch);
        bytes = core->last_squeezed;
        step->place.offset += core->squeezed - bytes;
    }
    if (bytes < 0 || bytes > BYTES)
        TW_PIPE_FINDING(step->pipe, "%s is given count = %" PRId64 "\tA register holds %" PRId64 ".",
                        step->instruction->call->name, step->numbers[0], BYTES / step->size);
    if (is_open(state) && state->position != step->place.offset)
        TW_PIPE_FINDING(step->pipe,
                        "%s does not go on from where its register was left\tCall asc_storeunalign_post first.",
                        step->instruction->call->name);
    if (state) {
        step->functions->open_stores -= is_open(state);
        state->made_by = step->number;
        state->position = step->place.offset + bytes;
        step->functions->open_stores += is_open(state);
        step->functions->open_store_site = step->instruction->site;
    }
    step->offset = follows_squeeze ? 0 : bytes;
    if (start(step, step->size))
        store_prefix(step, bytes);
}

void tw_step_finish_store(tw_step *step) {
    step->answer = step->offset;
    step->functions->open_stores -= is_open(step->state);
    step->state->made_by = 0;
}
