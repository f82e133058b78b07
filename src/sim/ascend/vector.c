/* Which bytes a vector instruction touches. It runs in repeats of 8 blocks of its widest operand. Block j of repeat i
 * is i repeat strides and j block strides from an operand's start, and the mask chooses lanes within each repeat. */
#include "sim/ascend/npu.h"

enum { REPEAT_BYTES = 256, BLOCKS = 8, OPERANDS = 3, MAX_BANK_GROUPS = 16, SAMPLED_REPEATS = 4 };

typedef struct {
    tw_spot place;                             /* no memory if the call has no such operand */
    int64_t size, block_stride, repeat_stride; /* all in bytes */
} operand;

typedef struct {
    int64_t first, count;
} lane_run;

typedef struct {
    tw_pipe *pipe;
    const tw_instruction *instruction;
    operand operands[OPERANDS];
    int64_t lanes, repeats;
    int64_t total; /* of lanes, if the mask counts */
    int run_count;
    lane_run runs[TW_MAX_LANES / 2];
} plan;

static bool has_data(const plan *p) { return p->pipe->core->npu->has_data; }

/* An overload that takes a count puts that in the mask, and leaves it there. */
static pipe_t route_masked(tw_pipe *scalar) {
    tw_instruction *instruction = scalar->current;
    tw_modes *modes = &scalar->core->modes;
    if (instruction->is_short) {
        instruction->modes.control |= UINT64_C(1) << TW_MASK_COUNTS;
        instruction->modes.mask[0] = (uint64_t)instruction->operands[TW_SHORT_SLOT];
        modes->control &= ~(UINT64_C(1) << TW_MASK_COUNTS);
        modes->has_mask = false;
        modes->mask_lost_at = instruction->site;
    } else if (!modes->has_mask && modes->mask_lost_at) {
        TW_PIPE_FINDING(
            scalar,
            "%s uses the mask, which the call at %s has overwritten with its count\tCall asc_set_vector_mask again.",
            instruction->call->name, tw_describe_site(scalar->launch, modes->mask_lost_at));
    } else if (!modes->has_mask) {
        TW_PIPE_FINDING(scalar, "%s uses the mask that an earlier kernel left\tCall asc_init first.",
                        instruction->call->name);
    }
    return PIPE_V;
}

static void find_runs(plan *p, const uint64_t *mask) {
    uint64_t words[2] = {mask[0], p->lanes > 64 ? mask[1] : 0};
    if (words[0] == UINT64_MAX && (p->lanes <= 64 || words[1] == UINT64_MAX)) {
        p->runs[p->run_count++] = (lane_run){0, p->lanes};
        return;
    }
    for (int64_t lane = 0; lane < p->lanes; lane++) {
        if (!(words[lane / 64] >> lane % 64 & 1))
            continue;
        if (!lane || !(words[(lane - 1) / 64] >> (lane - 1) % 64 & 1))
            p->runs[p->run_count++] = (lane_run){lane, 0};
        p->runs[p->run_count - 1].count++;
    }
    if (!p->run_count)
        TW_PIPE_FINDING(p->pipe, "%s runs under a mask that chooses no lane", p->instruction->call->name);
}

static void make_plan(plan *p, tw_pipe *pipe, bool is_masked) {
    const tw_instruction *instruction = pipe->current;
    const int64_t *given = instruction->operands;
    p->pipe = pipe;
    p->instruction = instruction;
    p->lanes = REPEAT_BYTES / tw_larger(tw_bytes(instruction->dtype), tw_bytes(instruction->result_dtype));
    memset(p->operands, 0, sizeof p->operands);
    for (const tw_field *field = instruction->call->form->fields; field->name; field++) {
        int i = field->slot;
        if (i >= OPERANDS)
            continue;
        int64_t size = tw_bytes(i == TW_V_TO ? instruction->result_dtype : instruction->dtype);
        p->operands[i] = (operand){tw_spot_of(pipe, i), size, given[TW_V_BLOCK_STRIDES + i] * TW_BLOCK,
                                   given[TW_V_REPEAT_STRIDES + i] * TW_BLOCK};
        if (instruction->is_short)
            p->operands[i] = (operand){p->operands[i].place, size, TW_BLOCK, p->lanes * size};
    }
    bool counts = is_masked && tw_has_control(&instruction->modes, TW_MASK_COUNTS);
    p->total = counts ? (uint32_t)instruction->modes.mask[0] : given[TW_V_REPEATS] * p->lanes;
    p->repeats = tw_ceil_quotient(p->total, p->lanes);
    p->run_count = 0;
    find_runs(p, is_masked && !counts ? instruction->modes.mask : (const uint64_t[]){UINT64_MAX, UINT64_MAX});
}

/* ---- The pieces of an operand ---- */

typedef struct {
    int run;
    int64_t byte, bytes; /* within the repeat's lanes, as if they were dense */
    tw_spot place;
} piece;

/* `at` starts zeroed. */
static bool next_piece(const plan *p, const operand *o, int64_t repeat, piece *at) {
    for (at->byte += at->bytes; at->run < p->run_count; at->run++) {
        const lane_run *run = &p->runs[at->run];
        int64_t end = tw_smaller(run->first + run->count, p->total - repeat * p->lanes) * o->size;
        at->byte = tw_larger(at->byte, run->first * o->size);
        if (at->byte >= end)
            continue;
        int64_t block = at->byte / TW_BLOCK;
        at->bytes = (o->block_stride == TW_BLOCK ? end : tw_smaller(end, (block + 1) * TW_BLOCK)) - at->byte;
        at->place = tw_after(o->place, repeat * o->repeat_stride + block * o->block_stride + at->byte % TW_BLOCK);
        return true;
    }
    return false;
}

/* Joins accesses that follow or repeat each other. */
typedef struct {
    tw_pipe *pipe;
    tw_access_kind kind;
    tw_spot place;
    int64_t bytes;
} span;

static void flush(const span *s) { tw_access_bytes(s->pipe, s->place, s->bytes, s->kind); }

static void extend(span *s, tw_spot place, int64_t bytes) {
    if (s->bytes && place.offset >= s->place.offset && place.offset <= s->place.offset + s->bytes) {
        s->bytes = tw_larger(s->bytes, place.offset + bytes - s->place.offset);
        return;
    }
    flush(s);
    s->place = place;
    s->bytes = bytes;
}

static void access_operand(const plan *p, int i) {
    const operand *o = &p->operands[i];
    span s = {p->pipe, i == TW_V_TO ? TW_SIM_WRITES : TW_SIM_READS};
    for (int64_t repeat = 0; o->place.memory && repeat < p->repeats; repeat++)
        for (piece at = {0}; next_piece(p, o, repeat, &at);)
            extend(&s, at.place, at.bytes);
    flush(&s);
}

/* Lanes that the mask leaves out keep what they had. */
static void load(const plan *p, int i, int64_t repeat, tw_lanes *lanes) {
    if (!p->operands[i].place.memory)
        return;
    lanes->least_mark = TW_DEFINED;
    for (piece at = {0}; next_piece(p, &p->operands[i], repeat, &at);) {
        memcpy(lanes->bytes + at.byte, tw_bytes_at(at.place), (size_t)at.bytes);
        lanes->least_mark =
            (uint8_t)tw_smaller(lanes->least_mark, tw_read_marks(p->pipe, at.place, at.bytes, lanes->marks + at.byte));
    }
}

static void store(const plan *p, int64_t repeat, const tw_lanes *lanes) {
    for (piece at = {0}; next_piece(p, &p->operands[TW_V_TO], repeat, &at);)
        tw_write_bytes(p->pipe, at.place, at.bytes, lanes->bytes + at.byte, lanes->marks + at.byte);
}

static void find_active(const plan *p, int64_t repeat, bool *is_active) {
    memset(is_active, false, TW_MAX_LANES);
    for (piece at = {0}; next_piece(p, &(operand){.size = 1, TW_BLOCK}, repeat, &at);)
        memset(is_active + at.byte, true, (size_t)at.bytes);
}

/* ---- Operands that overlap ---- */

static int64_t end_of(const plan *p, const operand *o) {
    return o->place.offset + (p->repeats - 1) * o->repeat_stride + (BLOCKS - 1) * o->block_stride + TW_BLOCK;
}

static bool may_accumulate(const plan *p, int i) {
    int code = p->instruction->call->code;
    return i == TW_V_B && code >= TW_DO_ADD && code <= TW_DO_MIN && p->instruction->dtype != TW_I16 &&
           (!p->operands[i].repeat_stride || !p->operands[TW_V_TO].repeat_stride);
}

/* Within a repeat, a source and the result coincide or are apart. No repeat reads what an earlier one wrote. */
static void check_overlap(const plan *p, int i) {
    const operand *to = &p->operands[TW_V_TO], *from = &p->operands[i];
    if (!from->place.memory || from->place.offset >= end_of(p, to) || to->place.offset >= end_of(p, from))
        return;
    bool coincide = to->place.offset == from->place.offset && to->size == from->size &&
                    to->block_stride == from->block_stride && to->repeat_stride == from->repeat_stride;
    if (coincide && to->block_stride == TW_BLOCK && to->repeat_stride >= REPEAT_BYTES)
        return;
    int64_t first = to->place.offset / TW_BLOCK,
            count = tw_smaller(end_of(p, to), to->place.memory->size) / TW_BLOCK - first + 1;
    int64_t *writers =
        tw_scratch(p->pipe->core->npu, count * (int64_t)sizeof *writers); /* from 1, in blocks as if dense */
    memset(writers, 0, (size_t)count * sizeof *writers);
    for (int64_t repeat = 0; repeat < p->repeats; repeat++) {
        for (piece at = {0}; next_piece(p, to, repeat, &at);)
            for (int64_t byte = -(at.byte % TW_BLOCK); byte < at.bytes; byte += TW_BLOCK)
                if (!writers[(at.place.offset + byte) / TW_BLOCK - first])
                    writers[(at.place.offset + byte) / TW_BLOCK - first] =
                        1 + repeat * BLOCKS + (at.byte + byte) / TW_BLOCK;
        for (piece at = {0}; next_piece(p, from, repeat, &at);) {
            for (int64_t byte = -(at.byte % TW_BLOCK); byte < at.bytes; byte += TW_BLOCK) {
                int64_t block = (at.place.offset + byte) / TW_BLOCK - first,
                        writer = block >= 0 && block < count ? writers[block] - 1 : -1;
                bool is_earlier = writer / BLOCKS < repeat;
                if (writer >= 0 &&
                    (is_earlier ? !may_accumulate(p, i)
                                : to->size == from->size && writer % BLOCKS != (at.byte + byte) / TW_BLOCK))
                    TW_PIPE_FINDING(
                        p->pipe,
                        "operands overlap: %s reads %s, which %s writes\tWithin a repeat, a source and the result must "
                        "coincide or be apart, and no repeat may read what an earlier one wrote.",
                        p->instruction->call->name,
                        tw_describe_place(p->pipe->launch, from->place.memory, at.place.offset + byte),
                        is_earlier ? "an earlier repeat" : "another lane");
            }
        }
    }
}

/* ---- Time ---- */

/* A group of banks serves one read and one write in a cycle, and not both from one bank. */
static int64_t bank_cycles(const plan *p, int64_t repeat) {
    const tw_model *model = p->pipe->core->npu->model;
    int uses[2][MAX_BANK_GROUPS] = {0}, banks[2][MAX_BANK_GROUPS] = {0}, cycles = 1;
    for (int i = 0; i < OPERANDS; i++) {
        const operand *o = &p->operands[i];
        int64_t blocks = !o->place.memory ? 0 : o->block_stride ? p->lanes * o->size / TW_BLOCK : 1;
        for (int64_t block = 0; block < blocks; block++) {
            uint64_t offset = (uint64_t)(o->place.offset + repeat * o->repeat_stride + block * o->block_stride);
            uint64_t group = offset / TW_BLOCK & (uint64_t)(model->bank_groups - 1);
            uses[i == TW_V_TO][group]++;
            banks[i == TW_V_TO][group] |= 1 << (offset >> tw_log2(model->bank_span) & 15);
        }
    }
    for (int group = 0; group < model->bank_groups; group++) {
        int reads = uses[0][group], writes = uses[1][group];
        cycles = (int)tw_larger(cycles, banks[0][group] & banks[1][group] ? reads + writes : tw_larger(reads, writes));
    }
    return cycles;
}

static void spend_time(const plan *p, double least_per_repeat) {
    int64_t samples = tw_smaller(p->repeats, SAMPLED_REPEATS);
    double cycles = 0;
    for (int64_t repeat = 0; repeat < samples; repeat++)
        cycles += tw_later((double)bank_cycles(p, repeat), least_per_repeat);
    tw_time_vector(p->pipe, samples ? cycles * (double)p->repeats / (double)samples : 0);
}

/* ---- Lane by lane ---- */

static tw_spot compare_register(tw_pipe *pipe, tw_access_kind kind) {
    tw_spot place = {&pipe->core->memories[TW_LOCAL], 0};
    tw_access_bytes(pipe, place, TW_MAX_LANES, kind);
    return place;
}

/* Gives every lane the call's scalar, which is 0 if it has none. */
static void start_lanes(const plan *p, tw_lanes *lanes) {
    int64_t size = tw_bytes(p->instruction->dtype);
    uint32_t bits = (uint32_t)p->instruction->operands[TW_V_SCALAR];
    for (int64_t i = 0; i < REPEAT_BYTES; i += 4)
        memcpy(lanes->bytes + i, &(uint32_t){size == 2 ? (bits & UINT16_MAX) * 0x10001 : bits}, 4);
    memset(lanes->marks, TW_DEFINED, sizeof lanes->marks);
    lanes->least_mark = TW_DEFINED;
}

static void select_lanes(const plan *p, tw_lanes *to, const tw_lanes *a, const tw_lanes *b) {
    tw_spot bits = {&p->pipe->core->memories[TW_LOCAL], 0};
    int64_t size = p->operands[TW_V_TO].size;
    uint8_t marks[TW_MAX_LANES];
    tw_read_marks(p->pipe, bits, p->lanes, marks);
    for (int64_t i = 0; i < p->lanes * size; i++) {
        int64_t lane = i >> size / 2;
        const tw_lanes *chosen = tw_bytes_at(bits)[lane] ? a : b;
        to->bytes[i] = chosen->bytes[i];
        to->marks[i] = (uint8_t)tw_smaller(chosen->marks[i], marks[lane]);
    }
}

static void compute_repeats(const plan *p) {
    int code = p->instruction->call->code;
    tw_lanes to = {0}, a, b;
    start_lanes(p, &a);
    start_lanes(p, &b);
    for (int64_t repeat = 0; repeat < p->repeats; repeat++) {
        load(p, TW_V_A, repeat, &a);
        load(p, TW_V_B, repeat, &b);
        if (tw_reads_result(code))
            load(p, TW_V_TO, repeat, &to);
        if (code == TW_DO_SELECT)
            select_lanes(p, &to, &a, &b);
        else
            tw_compute(p->instruction, p->lanes, &to, &a, &b);
        store(p, repeat, &to);
    }
}

static void elementwise(tw_pipe *pipe) {
    plan p;
    make_plan(&p, pipe, true);
    int code = p.instruction->call->code;
    int64_t distance = p.instruction->operands[TW_V_SCALAR];
    if ((code == TW_DO_SHIFT_LEFT || code == TW_DO_SHIFT_RIGHT) &&
        (distance < 0 || distance > 8 * p.operands[TW_V_TO].size))
        TW_PIPE_FINDING(pipe, "%s shifts by %" PRId64 "\tThe distance is from 0 to the width of the type.",
                        p.instruction->call->name, distance);
    bool is_slow = code == TW_DO_DIV || code == TW_DO_EXP || code == TW_DO_LOG || code == TW_DO_SQRT;
    spend_time(&p, is_slow ? (double)p.lanes / pipe->core->npu->model->slow_lanes_per_cycle : 1);
    if (!has_data(&p) || !p.repeats)
        return;
    if (code == TW_DO_SELECT)
        compare_register(pipe, TW_SIM_READS);
    for (int i = OPERANDS - 1; i >= 0; i--)
        access_operand(&p, i);
    check_overlap(&p, TW_V_A);
    check_overlap(&p, TW_V_B);
    compute_repeats(&p);
}

/* ---- Comparisons ---- */

static void write_bits(tw_pipe *pipe, tw_spot to, int64_t count, const uint8_t *lanes, const uint8_t *marks) {
    tw_access_bytes(pipe, to, count / 8, TW_SIM_WRITES);
    for (int64_t byte = 0; byte < count / 8; byte++) {
        uint8_t bits = 0, mark = TW_DEFINED;
        for (int bit = 0; bit < 8; bit++) {
            bits |= (uint8_t)(lanes[8 * byte + bit] << bit);
            mark = (uint8_t)tw_smaller(mark, marks[8 * byte + bit]);
        }
        tw_write_bytes(pipe, tw_after(to, byte), 1, &bits, &mark);
    }
}

/* Into the register it is one repeat under the mask. Into memory it ignores the mask, and packs its bits. */
static void compare(tw_pipe *pipe) {
    plan p;
    bool is_kept = pipe->current->call->form == &tw_form_compare;
    if (is_kept)
        pipe->current->operands[TW_V_REPEATS] = 1;
    make_plan(&p, pipe, is_kept);
    p.repeats = is_kept ? tw_smaller(p.repeats, 1) : p.repeats;
    tw_spot to = p.operands[TW_V_TO].place;
    p.operands[TW_V_TO].place.memory = NULL;
    spend_time(&p, 1);
    if (!has_data(&p))
        return;
    access_operand(&p, TW_V_A);
    access_operand(&p, TW_V_B);
    if (is_kept)
        p.operands[TW_V_TO] = (operand){compare_register(pipe, TW_SIM_WRITES), 1, TW_BLOCK};
    tw_lanes bits, a, b;
    start_lanes(&p, &a);
    start_lanes(&p, &b);
    for (int64_t repeat = 0; repeat < p.repeats; repeat++) {
        load(&p, TW_V_A, repeat, &a);
        load(&p, TW_V_B, repeat, &b);
        tw_compute(p.instruction, p.lanes, &bits, &a, &b);
        if (is_kept)
            store(&p, 0, &bits);
        else
            write_bits(pipe, tw_after(to, repeat * p.lanes / 8), p.lanes, bits.bytes, bits.marks);
    }
}

static void set_bits(tw_pipe *pipe) {
    tw_spot from = tw_spot_of(pipe, TW_V_A), to = compare_register(pipe, TW_SIM_WRITES);
    tw_time_vector(pipe, 1);
    tw_access_bytes(pipe, from, TW_MAX_LANES / 8, TW_SIM_READS);
    uint8_t marks[TW_MAX_LANES / 8];
    tw_read_marks(pipe, from, sizeof marks, marks);
    for (int64_t lane = 0; lane < TW_MAX_LANES; lane++)
        tw_write_bytes(pipe, tw_after(to, lane), 1, &(uint8_t){tw_bytes_at(from)[lane / 8] >> lane % 8 & 1},
                       &marks[lane / 8]);
}

static void get_bits(tw_pipe *pipe) {
    tw_spot from = compare_register(pipe, TW_SIM_READS);
    tw_time_vector(pipe, 1);
    write_bits(pipe, tw_spot_of(pipe, TW_V_TO), TW_MAX_LANES, tw_bytes_at(from), from.memory->marks);
}

/* ---- Across lanes ---- */

static void reduce(tw_pipe *pipe) {
    plan p;
    make_plan(&p, pipe, true);
    tw_fold_shape shape = (tw_fold_shape)p.instruction->call->variant;
    int64_t size = tw_bytes(p.instruction->dtype), width = shape == TW_EACH_PAIR    ? 2
                                                           : shape == TW_EACH_BLOCK ? p.lanes / BLOCKS
                                                                                    : p.lanes;
    int64_t result = shape == TW_ONLY_INDEX ? 4 : shape == TW_VALUE_INDEX || shape == TW_INDEX_VALUE ? 2 * size : size;
    int64_t stride =
        p.lanes / width * result * (p.instruction->is_short ? 1 : p.instruction->operands[TW_V_REPEAT_STRIDES]);
    tw_spot to = p.operands[TW_V_TO].place;
    if (to.offset % (p.lanes / width * result < TW_BLOCK ? p.lanes / width * result : TW_BLOCK))
        TW_PIPE_FINDING(pipe, "misaligned: %s writes %s\tThe address must be a multiple of one repeat's result.",
                        p.instruction->call->name, tw_describe_place(pipe->launch, to.memory, to.offset));
    p.operands[TW_V_TO].place.memory = NULL;
    spend_time(&p, width == p.lanes ? pipe->core->npu->model->reduce_cycles : 1);
    if (!has_data(&p))
        return;
    access_operand(&p, TW_V_A);
    tw_lanes from;
    start_lanes(&p, &from);
    for (int64_t repeat = 0; repeat < p.repeats; repeat++) {
        bool is_active[TW_MAX_LANES];
        find_active(&p, repeat, is_active);
        load(&p, TW_V_A, repeat, &from);
        for (int64_t first = 0; first < p.lanes; first += width) {
            if (!memchr(is_active + first, true, (size_t)width))
                continue;
            uint32_t index = 0;
            uint64_t value = tw_fold(p.instruction, from.bytes + first * size, is_active + first, width, &index);
            uint64_t bits = shape == TW_ONLY_INDEX    ? index
                            : shape == TW_INDEX_VALUE ? index | value << 8 * size
                                                      : value | (uint64_t)index << 8 * size;
            uint8_t mark = TW_DEFINED, marks[sizeof bits];
            for (int64_t lane = first; from.least_mark != TW_DEFINED && lane < first + width; lane++)
                mark = is_active[lane] ? (uint8_t)tw_smaller(mark, tw_lane_mark(&from, lane, size)) : mark;
            tw_spot at = tw_after(to, repeat * stride + first / width * result);
            tw_access_bytes(pipe, at, result, TW_SIM_WRITES);
            tw_write_bytes(pipe, at, result, &bits, memset(marks, mark, sizeof marks));
        }
    }
}

static void gather(tw_pipe *pipe) {
    plan p;
    make_plan(&p, pipe, true);
    tw_spot base = p.operands[TW_V_A].place;
    int64_t size = p.operands[TW_V_TO].size;
    p.operands[TW_V_TO].block_stride = TW_BLOCK;
    p.operands[TW_V_B] = (operand){p.operands[TW_V_B].place, 4, TW_BLOCK, 4 * p.lanes};
    tw_time_vector(pipe, (double)(p.repeats * p.lanes) / pipe->core->npu->model->gather_lanes_per_cycle);
    if (!has_data(&p))
        return;
    access_operand(&p, TW_V_B);
    access_operand(&p, TW_V_TO);
    for (int64_t repeat = 0; repeat < p.repeats; repeat++) {
        tw_lanes to;
        bool is_active[TW_MAX_LANES];
        find_active(&p, repeat, is_active);
        for (int64_t lane = 0; lane < p.lanes; lane++) {
            if (!is_active[lane])
                continue;
            tw_spot at = tw_after(p.operands[TW_V_B].place, 4 * (repeat * p.lanes + lane));
            uint8_t marks[4], mark = tw_read_marks(pipe, at, sizeof marks, marks);
            if (mark != TW_DEFINED) {
                tw_note_undefined(pipe, at, mark, "takes an offset from");
                return;
            }
            uint32_t offset;
            memcpy(&offset, tw_bytes_at(at), 4);
            if (offset % size)
                TW_PIPE_FINDING(pipe,
                                "misaligned: asc_gather is given the offset %" PRIu32
                                "\tOffsets are in bytes, and multiples of the element's size.",
                                offset);
            tw_access_bytes(pipe, tw_after(base, offset), size, TW_SIM_READS);
            memcpy(to.bytes + lane * size, tw_bytes_at(base) + offset, (size_t)size);
            tw_read_marks(pipe, tw_after(base, offset), size, to.marks + lane * size);
        }
        store(&p, repeat, &to);
    }
}

/* Each of 8 elements fills a block. */
static void broadcast(tw_pipe *pipe) {
    plan p;
    make_plan(&p, pipe, false);
    tw_spot from = p.operands[TW_V_A].place;
    int64_t size = p.operands[TW_V_A].size;
    p.operands[TW_V_A].place.memory = NULL;
    spend_time(&p, 1);
    if (!has_data(&p))
        return;
    tw_access_bytes(pipe, from, p.repeats * BLOCKS * size, TW_SIM_READS);
    access_operand(&p, TW_V_TO);
    for (int64_t repeat = 0; repeat < p.repeats; repeat++, from.offset += BLOCKS * size) {
        tw_lanes to;
        uint8_t marks[TW_BLOCK];
        tw_read_marks(pipe, from, BLOCKS * size, marks);
        for (int64_t i = 0; i < REPEAT_BYTES; i++) {
            int64_t byte = i / TW_BLOCK * size + (i & (size - 1));
            to.bytes[i] = tw_bytes_at(from)[byte];
            to.marks[i] = marks[byte];
        }
        store(&p, repeat, &to);
    }
}

static void transpose(tw_pipe *pipe) {
    tw_spot to = tw_spot_of(pipe, TW_V_TO), from = tw_spot_of(pipe, TW_V_A);
    tw_time_vector(pipe, TW_FRACTAL_SIDE);
    tw_access_bytes(pipe, from, TW_FRACTAL, TW_SIM_READS);
    tw_access_bytes(pipe, to, TW_FRACTAL, TW_SIM_WRITES);
    if (pipe->core->npu->has_data)
        tw_move_square(pipe, to, 0, from, 0, 16);
}

/* ---- Forms ---- */

#define RESULT TW_POINTER(TW_V_TO, "dst", RESULT, TW_UB, TW_BLOCK)
#define SOURCE(i, name) TW_POINTER(i, name, SOURCE, TW_UB, TW_BLOCK)
#define SCALAR                                                                                                         \
    { "value", TW_V_SCALAR, TW_FIELD_SCALAR }
#define REPEATS TW_NUMBER(TW_V_REPEATS, "repeat", 0, UINT8_MAX)
#define BLOCK_STRIDE(i, name, most) TW_NUMBER(TW_V_BLOCK_STRIDES + (i), name "_block_stride", 0, most)
#define REPEAT_STRIDE(i, name, most) TW_NUMBER(TW_V_REPEAT_STRIDES + (i), name "_repeat_stride", 0, most)
#define TWO_SOURCES                                                                                                    \
    SOURCE(TW_V_A, "src0"), SOURCE(TW_V_B, "src1"), REPEATS, BLOCK_STRIDE(TW_V_TO, "dst", UINT8_MAX),                  \
        BLOCK_STRIDE(TW_V_A, "src0", UINT8_MAX), BLOCK_STRIDE(TW_V_B, "src1", UINT8_MAX),                              \
        REPEAT_STRIDE(TW_V_TO, "dst", UINT8_MAX), REPEAT_STRIDE(TW_V_A, "src0", UINT8_MAX),                            \
        REPEAT_STRIDE(TW_V_B, "src1", UINT8_MAX)
#define UNARY_STRIDES                                                                                                  \
    REPEATS, BLOCK_STRIDE(TW_V_TO, "dst", UINT16_MAX), BLOCK_STRIDE(TW_V_A, "src", UINT16_MAX),                        \
        REPEAT_STRIDE(TW_V_TO, "dst", UINT16_MAX), REPEAT_STRIDE(TW_V_A, "src", UINT16_MAX)
#define UNMASKED(run, ...)                                                                                             \
    { TW_ON_VECTOR, PIPE_V, run, TW_FIELDS(__VA_ARGS__) }
#define MASKED(run, short_count, ...)                                                                                  \
    { TW_ON_VECTOR, PIPE_V, run, TW_FIELDS(__VA_ARGS__), short_count, .route = route_masked }

const tw_call_form tw_form_binary = MASKED(elementwise, 3, RESULT, TWO_SOURCES);
const tw_call_form tw_form_unary = MASKED(elementwise, 2, RESULT, SOURCE(TW_V_A, "src"), UNARY_STRIDES);
const tw_call_form tw_form_with_scalar = MASKED(elementwise, 3, RESULT, SOURCE(TW_V_A, "src"), SCALAR, UNARY_STRIDES);
const tw_call_form tw_form_duplicate =
    MASKED(elementwise, 2, RESULT, SCALAR, REPEATS, BLOCK_STRIDE(TW_V_TO, "dst", UINT16_MAX),
           REPEAT_STRIDE(TW_V_TO, "dst", UINT16_MAX));
const tw_call_form tw_form_compare = MASKED(compare, 0, TWO_SOURCES);
const tw_call_form tw_form_compare_to_bits = UNMASKED(compare, RESULT, TWO_SOURCES);
const tw_call_form tw_form_compare_scalar = UNMASKED(compare, RESULT, SOURCE(TW_V_A, "src"), SCALAR, UNARY_STRIDES);
const tw_call_form tw_form_set_bits = UNMASKED(set_bits, TW_POINTER(TW_V_A, "sel_mask", ADDRESS, TW_UB, TW_BLOCK));
const tw_call_form tw_form_get_bits = UNMASKED(get_bits, TW_POINTER(TW_V_TO, "dst", ADDRESS, TW_UB, TW_BLOCK));
const tw_call_form tw_form_reduce =
    MASKED(reduce, 2, TW_POINTER(TW_V_TO, "dst", RESULT, TW_UB, 0), SOURCE(TW_V_A, "src"), REPEATS,
           REPEAT_STRIDE(TW_V_TO, "dst", UINT16_MAX), BLOCK_STRIDE(TW_V_A, "src", UINT16_MAX),
           REPEAT_STRIDE(TW_V_A, "src", UINT16_MAX));
const tw_call_form tw_form_gather =
    MASKED(gather, 3, RESULT, SOURCE(TW_V_A, "src"), TW_POINTER(TW_V_B, "src_offset", ADDRESS, TW_UB, TW_BLOCK),
           REPEAT_STRIDE(TW_V_TO, "dst", UINT16_MAX), REPEATS);
const tw_call_form tw_form_brcb =
    UNMASKED(broadcast, RESULT, SOURCE(TW_V_A, "src"), BLOCK_STRIDE(TW_V_TO, "dst", UINT16_MAX),
             REPEAT_STRIDE(TW_V_TO, "dst", UINT16_MAX), REPEATS);
const tw_call_form tw_form_transpose = UNMASKED(transpose, RESULT, SOURCE(TW_V_A, "src"));
