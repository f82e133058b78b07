/* From registers to registers. A lane that the mask leaves out becomes zero. */
#include "sim/ascend/registers.h"

#include <float.h>
#include <math.h>

enum { BYTES = TW_VECTOR_BYTES };

static int64_t lanes_of(const tw_step *step) { return BYTES / step->size; }

static void put(tw_lanes *lanes, int64_t at, int64_t size, uint64_t bits, uint8_t mark) {
    for (int64_t i = 0; i < size; i++) {
        lanes->bytes[at + i] = (uint8_t)(bits >> 8 * i);
        lanes->marks[at + i] = mark;
    }
}

static void fill(tw_lanes *lanes, int64_t size, uint64_t bits, uint8_t mark) {
    uint64_t lane = UINT64_MAX >> (64 - 8 * size), word = (bits & lane) * (UINT64_MAX / lane);
    for (int64_t at = 0; at < BYTES; at += 8)
        memcpy(lanes->bytes + at, &word, 8);
    memset(lanes->marks, lanes->least_mark = mark, BYTES);
}

static tw_dtype unsigned_of(int64_t size) { return (tw_dtype)(TW_U8 + tw_log2(size)); }

/* Masks a result whose lanes each come from that lane of every source. */
static void finish_lanes(tw_step *step, int result, int64_t size, const tw_byte_set *chosen) {
    tw_keep_chosen(step, &step->results[result], chosen, size);
    for (int i = 0; i < TW_COUNT(step->sources); i++)
        tw_depend(step, result, step->sources[i], size, size, chosen);
    tw_depend(step, result, step->mask, size, size, &tw_every_byte);
}

/* ---- Lane by lane ---- */

static void flush_subnormals(tw_dtype dtype, tw_lanes *lanes) {
    int64_t size = tw_bytes(dtype);
    for (uint8_t *end = lanes->bytes + size; end <= lanes->bytes + BYTES; end += size) {
        if (dtype == TW_F16 ? end[-1] & 0x7c : end[-1] & 0x7f || end[-2] & 0x80)
            continue;
        memset(end - size, 0, (size_t)size - 1);
        end[-1] &= 0x80;
    }
}

/* A signed element keeps its sign, unless the distance is more than its width. */
static void restore_signs(const tw_step *step, tw_lanes *to, const tw_lanes *a, const tw_lanes *distances) {
    for (int64_t at = 0, top = step->size - 1; at < BYTES; at += step->size)
        if (tw_integer_at(unsigned_of(step->size), distances->bytes + at) <= 8 * step->size)
            to->bytes[at + top] = (uint8_t)((to->bytes[at + top] & 0x7f) | (a->bytes[at + top] & 0x80));
}

void tw_step_lanewise(tw_step *step) {
    tw_instruction *instruction = &step->functions->call;
    int code = instruction->call->code;
    tw_lanes *to = step->results, flushed[2], scalar;
    const tw_lanes *a = &step->sources[0]->lanes, *b = step->sources[1] ? &step->sources[1]->lanes : &scalar;
    if (!step->sources[1])
        fill(&scalar, step->size, (uint64_t)step->numbers[0], TW_DEFINED);
    if (step->sources[2])
        *to = step->sources[2]->lanes;
    if (code == TW_DO_AND || code == TW_DO_OR || code == TW_DO_XOR || code == TW_DO_NOT)
        instruction->dtype = instruction->result_dtype = unsigned_of(step->size);
    if (code == TW_DO_CAST)
        instruction->rounding = (tw_rounding)instruction->call->variant;
    bool flushes =
        tw_is_float(instruction->dtype) && tw_register_calls[instruction->row - tw_api_call_count].cost == TW_COST_SLOW;
    for (int i = 0; flushes && i < 2; i++) {
        flushed[i] = *(i ? b : a);
        flush_subnormals(instruction->dtype, &flushed[i]);
    }
    tw_compute(instruction, lanes_of(step), to, flushes ? flushed : a, flushes ? flushed + 1 : b);
    if (flushes)
        flush_subnormals(instruction->dtype, to);
    if (code == TW_DO_SHIFT_LEFT && tw_is_signed(instruction->dtype))
        restore_signs(step, to, a, b);
    for (int64_t lane = lanes_of(step); code >= TW_DO_LT && lane--;) {
        uint8_t holds = to->bytes[lane], mark = to->marks[lane];
        put(to, lane * step->size, step->size, holds, mark);
    }
    tw_byte_set chosen = tw_chosen_bytes(step, step->size, 0);
    finish_lanes(step, 0, step->size, &chosen);
}

void tw_step_exp_of_halves(tw_step *step) {
    int64_t part = step->instruction->call->variant;
    float x[2][BYTES / 2];
    for (int i = 0; i < 2; i++)
        tw_widen_array(TW_F16, x[i], step->sources[i]->lanes.bytes, BYTES / 2);
    for (int64_t lane = part; lane < BYTES / 2; lane += 2) {
        float value = expf(x[0][lane] - x[1][lane]);
        put(step->results, lane / 2 * 4, 4, tw_narrow_float(TW_F32, value < FLT_MIN ? 0 : value),
            (uint8_t)tw_smaller(tw_lane_mark(&step->sources[0]->lanes, lane, 2),
                                tw_lane_mark(&step->sources[1]->lanes, lane, 2)));
    }
    tw_byte_set chosen = tw_chosen_bytes(step, 4, 2 * part);
    finish_lanes(step, 0, 4, &chosen);
}

/* A copy under a mask chooses between its source and what the result held. */
void tw_step_select(tw_step *step) {
    const tw_register *other = step->sources[step->sources[1] ? 1 : 2];
    tw_byte_set chosen = tw_chosen_bytes(step, step->size, 0), rest;
    for (int64_t i = 0; i < BYTES; i++) {
        const tw_lanes *from = &(tw_has_byte(&chosen, i) ? step->sources[0] : other)->lanes;
        step->results->bytes[i] = from->bytes[i];
        step->results->marks[i] = from->marks[i];
    }
    for (int i = 0; i < TW_COUNT(rest.words); i++)
        rest.words[i] = ~chosen.words[i];
    tw_keep_chosen(step, step->results, &tw_every_byte, step->size);
    tw_depend(step, 0, step->sources[0], step->size, step->size, &chosen);
    tw_depend(step, 0, other, step->size, step->size, &rest);
    tw_depend(step, 0, step->mask, step->size, step->size, &tw_every_byte);
}

static uint8_t least_of_sources(const tw_step *step, int64_t lane) {
    uint8_t mark = (uint8_t)tw_smaller(tw_lane_mark(&step->sources[0]->lanes, lane, 4),
                                       tw_lane_mark(&step->sources[1]->lanes, lane, 4));
    return step->sources[2] ? (uint8_t)tw_smaller(mark, step->sources[2]->lanes.marks[4 * lane]) : mark;
}

/* A difference is a sum with the complement, so a carry of 1 means that nothing is borrowed. */
void tw_step_carry(tw_step *step) {
    bool subtracts = step->instruction->call->code == TW_DO_SUB;
    for (int64_t at = 0; at < BYTES; at += 4) {
        int64_t a = tw_integer_at(TW_U32, step->sources[0]->lanes.bytes + at),
                b = tw_integer_at(TW_U32, step->sources[1]->lanes.bytes + at);
        uint64_t sum = (uint64_t)(a + (subtracts ? UINT32_MAX - b : b) +
                                  (step->sources[2] ? step->sources[2]->lanes.bytes[at] : subtracts));
        put(&step->results[0], at, 4, sum >> 32, least_of_sources(step, at / 4));
        put(&step->results[1], at, 4, sum, least_of_sources(step, at / 4));
    }
    tw_byte_set chosen = tw_chosen_bytes(step, 4, 0);
    for (int i = 0; i < 2; i++)
        finish_lanes(step, i, 4, &chosen);
}

void tw_step_multiply_long(tw_step *step) {
    tw_dtype dtype = step->instruction->dtype;
    tw_byte_set chosen = tw_chosen_bytes(step, 4, 0);
    for (int i = 0; i < 2; i++) {
        for (int64_t at = 0; at < BYTES; at += 4) {
            uint64_t product = (uint64_t)tw_integer_at(dtype, step->sources[0]->lanes.bytes + at) *
                               (uint64_t)tw_integer_at(dtype, step->sources[1]->lanes.bytes + at);
            put(&step->results[i], at, 4, product >> 32 * i, least_of_sources(step, at / 4));
        }
        finish_lanes(step, i, 4, &chosen);
    }
}

/* ---- Casts. A lane is as wide as the wider type, or as two of it if the other has 4 bits ---- */

static int64_t cast_width(int from, int to) {
    return tw_larger(tw_bytes(tw_stored_as(from)), tw_bytes(tw_stored_as(to))) *
           (tw_is_nibble(from) || tw_is_nibble(to) ? 2 : 1);
}

int tw_cast_parts(const tw_api_call *call) {
    int from = tw_log2(call->types), to = tw_log2(call->results);
    return (int)(cast_width(from, to) / tw_smaller(tw_bytes(tw_stored_as(from)), tw_bytes(tw_stored_as(to))));
}

static uint64_t narrow_to_nibble(int type, double value, tw_rounding rounding) {
    int below = 0, sign = signbit(value) ? 8 : 0;
    if (isnan(value))
        return 0;
    while (below < 7 && tw_widen_nibble(type, below + 1) <= fabs(value))
        below++;
    double low = tw_widen_nibble(type, below), high = tw_widen_nibble(type, below + 1);
    double steps = below == 7 ? 7 : below + (fabs(value) - low) / (high - low);
    return (uint64_t)(sign | (int)fabs(tw_round_to_integer(copysign(steps, value), rounding)));
}

static uint64_t narrow_float(const tw_step *step, double value, bool saturates) {
    tw_dtype to = step->instruction->result_dtype;
    if (tw_is_nibble(step->result_type))
        return narrow_to_nibble(step->result_type, value, step->instruction->rounding);
    if (tw_bytes(to) == 1) {
        bool overflows = to == TW_F8E4M3 ? fabs(value) > 464 : fabs(value) >= 61440; /* halfway to the next number */
        if (saturates && isnan(value) && !tw_has_control(&step->instruction->modes, TW_KEEPS_FP8_NAN))
            return 0;
        return tw_float_to_bits(to, value) + (overflows && !saturates);
    }
    uint32_t bits = tw_round_to_float(to, value, step->instruction->rounding);
    float rounded = tw_widen_float(to, bits);
    return !saturates || to == TW_F32 || isfinite(rounded) ? bits : isnan(rounded) ? 0 : bits - 1;
}

static uint64_t narrow_integer(const tw_step *step, int64_t value, bool saturates) {
    tw_dtype to = step->instruction->result_dtype;
    bool is_nibble = step->result_type == TW_SIM_I4;
    return (uint64_t)(saturates ? tw_smaller(tw_larger(value, is_nibble ? -8 : tw_integer_min(to)),
                                             is_nibble ? 7 : tw_integer_max(to))
                                : value);
}

/* A double that rounds to a float as the integer would. */
static double sticky(int64_t value) {
    int64_t low = value & 0x7ff;
    return value > -(INT64_C(1) << 52) && value < INT64_C(1) << 52 ? (double)value
                                                                   : (double)((value - low) | (low ? 0x800 : 0));
}

static uint64_t convert(const tw_step *step, const uint8_t *from, int nibble) {
    const tw_modes *modes = &step->instruction->modes;
    tw_dtype dtype = step->instruction->dtype;
    bool gives_float = tw_is_float(step->instruction->result_dtype) || TW_FP4 >> step->result_type & 1;
    bool saturates = tw_has_control(modes, TW_OVERRIDES_CASTS)
                         ? !tw_has_control(modes, gives_float ? TW_KEEPS_INFINITY : TW_CASTS_WRAP)
                         : step->saturates;
    if (step->type == TW_SIM_I4 || (!tw_is_nibble(step->type) && !tw_is_float(dtype))) {
        int64_t value = step->type == TW_SIM_I4 ? ((*from >> 4 * nibble & 15) ^ 8) - 8 : tw_integer_at(dtype, from);
        if (gives_float)
            return narrow_float(step, sticky(value), saturates);
        return narrow_integer(step, value, saturates && tw_bytes(step->instruction->result_dtype) < step->size);
    }
    double value = tw_is_nibble(step->type)
                       ? tw_widen_nibble(step->type, *from >> 4 * nibble)
                       : tw_widen_float(dtype, (uint32_t)tw_integer_at(unsigned_of(step->size), from));
    if (gives_float)
        return narrow_float(step, value, saturates);
    double whole = isnan(value) ? 0 : tw_round_to_integer(value, step->instruction->rounding);
    if (fabs(whole) < 0x1p63)
        return narrow_integer(step, (int64_t)whole, saturates);
    return saturates || isinf(whole) ? narrow_integer(step, whole < 0 ? INT64_MIN : INT64_MAX, true) : 0;
}

/* The mask goes by the source's elements. */
void tw_step_cast(tw_step *step) {
    int64_t width = cast_width(step->type, step->result_type), size = step->size,
            result_size = tw_bytes(step->instruction->result_dtype);
    int64_t from = size < result_size ? step->part * size : 0, to = size > result_size ? step->part * result_size : 0;
    bool from_nibbles = tw_is_nibble(step->type), to_nibbles = tw_is_nibble(step->result_type);
    const tw_lanes *source = &step->sources[0]->lanes;
    tw_lanes *result = step->results;
    tw_byte_set used = {0};
    fill(result, 1, 0, TW_DEFINED);
    for (int64_t lane = 0; lane < BYTES; lane += width) {
        for (int i = 0; i <= (from_nibbles || to_nibbles); i++) {
            int64_t at = lane + from + (from_nibbles ? 0 : i * size),
                    place = lane + to + (to_nibbles ? 0 : i * result_size);
            uint8_t mark = (uint8_t)tw_smaller(step->mask->lanes.marks[at], result->marks[place]);
            uint64_t bits = 0;
            if (tw_has_byte(&step->mask->bits, at)) {
                bits = convert(step, source->bytes + at, i);
                mark = (uint8_t)tw_smaller(mark, tw_lane_mark(source, at / size, size));
                used.words[at / 64] |= ((UINT64_C(1) << size) - 1) << at % 64;
            }
            put(result, place, result_size, to_nibbles ? result->bytes[place] | (bits & 15) << 4 * i : bits, mark);
        }
    }
    tw_depend(step, 0, step->sources[0], width, width, &used);
    tw_depend(step, 0, step->mask, width, width, &tw_every_byte);
}

/* ---- Across lanes ---- */

static uint64_t fold_integers(const tw_step *step, const uint8_t *from, const bool *is_active, int64_t count,
                              uint32_t *index) {
    tw_dtype dtype = step->instruction->dtype;
    int code = step->instruction->call->code;
    int64_t result = code == TW_DO_ADD ? 0 : code == TW_DO_MAX ? tw_integer_min(dtype) : tw_integer_max(dtype);
    for (int64_t i = count; i--;) {
        int64_t value = tw_integer_at(dtype, from + i * step->size);
        if (is_active[i] && code == TW_DO_ADD) {
            result += value;
        } else if (is_active[i] && (code == TW_DO_MAX ? value >= result : value <= result)) {
            result = value;
            *index = (uint32_t)i;
        }
    }
    return (uint64_t)result;
}

void tw_step_reduce(tw_step *step) {
    const tw_instruction *instruction = step->instruction;
    int shape = instruction->call->variant, code = instruction->call->code;
    int64_t size = step->size, result_size = tw_bytes(instruction->result_dtype);
    int64_t width = shape == TW_EACH_PAIR ? 2 * size : shape == TW_EACH_BLOCK ? TW_BLOCK : BYTES, count = width / size;
    const tw_lanes *source = &step->sources[0]->lanes;
    tw_byte_set chosen = tw_chosen_bytes(step, size, 0);
    fill(step->results, 1, 0, TW_DEFINED);
    for (int64_t first = 0; first < BYTES; first += width) {
        bool is_active[BYTES];
        uint8_t mark = TW_DEFINED;
        for (int64_t i = 0, at = first; i < count; i++, at += size) {
            is_active[i] = tw_has_byte(&chosen, at);
            mark = (uint8_t)tw_smaller(tw_smaller(mark, step->mask->lanes.marks[at]),
                                       is_active[i] ? tw_lane_mark(source, at / size, size) : TW_DEFINED);
        }
        uint32_t index = 0;
        uint64_t bits = !tw_is_float(instruction->dtype)
                            ? fold_integers(step, source->bytes + first, is_active, count, &index)
                        : code == TW_DO_ADD || memchr(is_active, true, (size_t)count)
                            ? tw_fold(instruction, source->bytes + first, is_active, count, &index)
                            : tw_narrow_float(instruction->dtype, code == TW_DO_MAX ? -INFINITY : INFINITY);
        put(step->results, first / width * result_size, result_size, bits, mark);
        if (width == BYTES && code != TW_DO_ADD)
            put(step->results, size, size, index, mark);
    }
    int64_t to_width = width == BYTES && code != TW_DO_ADD ? 2 * size : result_size;
    tw_depend(step, 0, step->sources[0], width, to_width, &chosen);
    tw_depend(step, 0, step->mask, width, to_width, &tw_every_byte);
}

/* For a result whose every lane may come from any that is used. */
static void depend_on_all(tw_step *step, const tw_byte_set *used) {
    tw_depend(step, 0, step->sources[0], BYTES, BYTES, used);
    tw_depend(step, 0, step->mask, BYTES, BYTES, &tw_every_byte);
}

void tw_step_rearrange(tw_step *step) {
    int64_t size = step->type == TW_BOOL ? step->instruction->call->variant : step->size;
    uint8_t bytes[2 * BYTES], marks[2 * BYTES];
    tw_join_sources(step, bytes, marks);
    for (int i = 0; i <= (step->sources[1] != NULL); i++) {
        tw_pattern pattern = (tw_pattern)(step->instruction->call->code + i);
        const tw_byte_map *map = tw_map_of(step, pattern, size);
        tw_lanes *to = &step->results[i];
        tw_apply_map(map, to, bytes, marks);
        bool extends_sign =
            (pattern == TW_WIDENED || pattern == TW_UPPER_WIDENED) && tw_is_signed(step->instruction->dtype);
        for (int64_t at = size; extends_sign && at < BYTES; at += 2 * size)
            put(to, at, size, to->bytes[at - 1] & 0x80 ? UINT64_MAX : 0, to->marks[at - 1]);
        for (int source = 0; source < 2; source++)
            tw_depend_through(step, i, step->sources[source], map, source * BYTES);
    }
}

void tw_step_pick_lanes(tw_step *step) {
    const tw_lanes *source = &step->sources[0]->lanes, *indices = &step->sources[1]->lanes;
    int64_t size = step->size;
    tw_byte_set used = {0};
    for (int64_t at = 0; at < BYTES; at += size) {
        int64_t lane = tw_integer_at(unsigned_of(size), indices->bytes + at) % lanes_of(step);
        put(step->results, at, size, (uint64_t)tw_integer_at(unsigned_of(size), source->bytes + lane * size),
            (uint8_t)tw_smaller(tw_lane_mark(source, lane, size), tw_lane_mark(indices, at / size, size)));
        used.words[lane * size / 64] |= ((UINT64_C(1) << size) - 1) << lane * size % 64;
    }
    depend_on_all(step, &used);
    tw_depend(step, 0, step->sources[1], size, size, &tw_every_byte);
}

void tw_step_squeeze(tw_step *step) {
    const tw_lanes *source = &step->sources[0]->lanes;
    tw_byte_set chosen = tw_chosen_bytes(step, step->size, 0);
    int64_t kept = 0;
    uint8_t doubt = TW_DEFINED; /* about where the later lanes go */
    fill(step->results, 1, 0, TW_DEFINED);
    for (int64_t at = 0; at < BYTES; at++) {
        doubt = (uint8_t)tw_smaller(doubt, step->mask->lanes.marks[at - at % step->size]);
        if (tw_has_byte(&chosen, at))
            put(step->results, kept++, 1, source->bytes[at], (uint8_t)tw_smaller(doubt, source->marks[at]));
    }
    depend_on_all(step, &chosen);
    if (step->instruction->call->variant)
        step->pipe->core->squeezed += step->pipe->core->last_squeezed = kept;
}

void tw_step_clear_squeezed(tw_step *step) { step->pipe->core->squeezed = step->pipe->core->last_squeezed = 0; }

void tw_step_unsqueeze(tw_step *step) {
    uint64_t count = 0;
    uint8_t mark = TW_DEFINED;
    for (int64_t at = 0; at < BYTES; at += step->size) {
        put(step->results, at, step->size, count, mark);
        count += step->mask->lanes.bytes[at];
        mark = (uint8_t)tw_smaller(mark, step->mask->lanes.marks[at]);
    }
    depend_on_all(step, &tw_every_byte);
}

void tw_step_histogram(tw_step *step) {
    const tw_api_call *call = step->instruction->call;
    const tw_lanes *source = &step->sources[0]->lanes, *old = &step->sources[2]->lanes;
    int64_t counts[UINT8_MAX + 1] = {0};
    uint8_t mark = step->mask->lanes.least_mark;
    for (int64_t i = 0; i < BYTES; i++) {
        counts[source->bytes[i]] += step->mask->lanes.bytes[i];
        mark = step->mask->lanes.bytes[i] ? (uint8_t)tw_smaller(mark, source->marks[i]) : mark;
    }
    for (int64_t i = 1; call->code && i <= UINT8_MAX; i++)
        counts[i] += counts[i - 1];
    for (int64_t lane = 0; lane < BYTES / 2; lane++)
        put(step->results, 2 * lane, 2,
            (uint64_t)(tw_integer_at(TW_U16, old->bytes + 2 * lane) + counts[call->variant * BYTES / 2 + lane]),
            (uint8_t)tw_smaller(mark, tw_lane_mark(old, lane, 2)));
    depend_on_all(step, &step->mask->bits);
    tw_depend(step, 0, step->sources[2], 2, 2, &tw_every_byte);
}

/* ---- From nothing, or nearly ---- */

void tw_step_duplicate(tw_step *step) {
    const tw_register *source = step->sources[0];
    int64_t size = step->size, at = step->instruction->call->variant ? BYTES - size : 0;
    tw_byte_set chosen = tw_chosen_bytes(step, size, 0), used = {0};
    if (source)
        fill(step->results, size, (uint64_t)tw_integer_at(unsigned_of(size), source->lanes.bytes + at),
             tw_lane_mark(&source->lanes, at / size, size));
    else
        fill(step->results, size, (uint64_t)step->numbers[0], TW_DEFINED);
    used.words[at / 64] = ((UINT64_C(1) << size) - 1) << at % 64;
    tw_keep_chosen(step, step->results, &chosen, size);
    tw_depend(step, 0, source, BYTES, BYTES, &used);
    tw_depend(step, 0, step->mask, size, size, &tw_every_byte);
}

void tw_step_count_up(tw_step *step) {
    tw_dtype dtype = step->instruction->dtype;
    for (int64_t lane = 0; lane < lanes_of(step); lane++) {
        int64_t i = step->instruction->call->variant ? lanes_of(step) - 1 - lane : lane;
        uint64_t bits = tw_is_float(dtype)
                            ? tw_narrow_float(dtype, tw_widen_float(dtype, (uint32_t)step->numbers[0]) + (float)i)
                            : (uint64_t)step->numbers[0] + (uint64_t)i;
        put(step->results, lane * step->size, step->size, bits, TW_DEFINED);
    }
}

/* The first number is the size of a lane. */
static void choose_lanes(tw_step *step, int64_t count, int64_t stride) {
    if (!tw_step_has_data(step))
        return;
    fill(step->results, 1, 0, TW_DEFINED);
    for (int64_t at = 0; at < tw_smaller(count * step->numbers[0], BYTES); at += stride * step->numbers[0])
        step->results->bytes[at] = 1;
}

void tw_step_pattern_mask(tw_step *step) {
    int64_t lanes = BYTES / step->numbers[0], pattern = step->numbers[1];
    switch (pattern) {
    case PAT_ALL: choose_lanes(step, lanes, 1); break;
    case PAT_M3: choose_lanes(step, lanes, 3); break;
    case PAT_M4: choose_lanes(step, lanes, 4); break;
    case PAT_H: choose_lanes(step, lanes / 2, 1); break;
    case PAT_Q: choose_lanes(step, lanes / 4, 1); break;
    default:
        choose_lanes(step,
                     pattern < 0 || pattern > PAT_VL128 ? 0
                     : pattern <= PAT_VL4               ? pattern
                                                        : INT64_C(2) << (pattern - PAT_VL3),
                     1);
    }
}

void tw_step_count_mask(tw_step *step) {
    choose_lanes(step, step->numbers[1], 1);
    step->answer = tw_larger(step->numbers[1] - BYTES / step->numbers[0], 0);
}

void tw_step_mask_of_bits(tw_step *step) {
    const tw_lanes *source = &step->sources[0]->lanes;
    int64_t part = step->numbers[0];
    if (part < 0 || part >= 8 * step->size)
        TW_PIPE_FINDING(step->pipe, "asc_copy is given part = %" PRId64 "\tThe register has %" PRId64 " parts.", part,
                        8 * step->size);
    tw_byte_set used = {0};
    for (int64_t i = 0; i < BYTES; i++) {
        int64_t bit = part * lanes_of(step) + i / step->size;
        put(step->results, i, 1, source->bytes[bit / 8] >> bit % 8 & 1, source->marks[bit / 8]);
        tw_add_byte(&used, bit / 8);
    }
    depend_on_all(step, &used);
}
