/* Copies out of L0C, which may scale, narrow and lay out the sums anew, and on the 950 share them between two cores. */
#include "sim/ascend/npu.h"

#include <math.h>

enum { SIDE = TW_FRACTAL_SIDE, SCALE_BYTES = 8, SCALE_ADDRESS_UNIT = 128, SPLITS_ROWS = 1, SPLITS_COLUMNS = 2 };

#define COPY_OPERANDS(name, pipe)                                                                                      \
    TW_OPERANDS(name, (pipe)->current->operands, to, from, columns, rows, pitch, strip_rows, unit_flag, mode,          \
                applies_relu, splits_channels, to_rows, to_columns, dual, sub_block)

typedef struct {
    QuantMode_t mode; /* if it scales, the mode before it does so by columns */
    tw_dtype from, to;
    bool scales;
} conversion;

static const conversion conversions[] = {
    {NoQuant, TW_F32, TW_F32},
    {NoQuant, TW_I32, TW_I32},
    {F322F16, TW_F32, TW_F16},
    {F322BF16, TW_F32, TW_BF16},
    {REQ8, TW_I32, TW_I8, true},
    {DEQF16, TW_I32, TW_F16, true},
    {QS322BF16_PRE, TW_I32, TW_BF16, true},
    {QF322B8_PRE, TW_F32, TW_I8, true},
    {QF322FP8_PRE, TW_F32, TW_F8E4M3, true},
    {QF322F16_PRE, TW_F32, TW_F16, true},
    {QF322BF16_PRE, TW_F32, TW_BF16, true},
    {QF322F32_PRE, TW_F32, TW_F32, true},
};

typedef struct {
    tw_pipe *pipe;
    const conversion *conversion;
    int64_t size;
    tw_spot scales; /* no memory unless each column has its own */
    /* In bytes: element (r, c) goes r row pitches and c / run run pitches on, with `run` columns side by side. */
    int64_t row_pitch, run, run_pitch;
} plan;

static const conversion *find_conversion(tw_pipe *pipe, int64_t mode) {
    const tw_instruction *instruction = pipe->current;
    bool may_scale = pipe->core->npu->model->api == TW_API_950;
    int result = instruction->types[0] == TW_U8 ? TW_I8 : instruction->types[0];
    for (const conversion *c = conversions; c < conversions + TW_COUNT(conversions); c++)
        if ((c->mode == mode || (c->scales && c->mode - 1 == mode)) && c->from == instruction->dtype &&
            ((int)c->to == result || result == TW_SIM_OTHER) && (may_scale || !c->scales))
            return c;
    TW_PIPE_FINDING(pipe,
                    "the simulator does not model %s from %s to %s with quant_pre = %" PRId64
                    "\tUse NoQuant, F322F16 or F322BF16, as the types need.",
                    instruction->call->name, tw_type_name(instruction->types[1]), tw_type_name(instruction->types[0]),
                    mode);
}

/* A scale is a float that has only its top 19 bits. For 8 bits, an offset at bit 37 and a sign at bit 46 follow. */
static uint32_t scaled(const plan *p, float value, uint64_t word) {
    value *= tw_widen_float(TW_F32, (uint32_t)word & ~UINT32_C(0x1fff));
    if (p->conversion->to != TW_I8)
        return tw_narrow_result(&p->pipe->current->modes, p->conversion->to, value);
    int64_t offset = (int64_t)(word << 18) >> 55, least = word >> 46 & 1 ? INT8_MIN : 0;
    int64_t whole = (int64_t)nearbyintf(fminf(fmaxf(value, -256), 255)) + offset;
    return (uint32_t)tw_smaller(tw_larger(whole, least), least + UINT8_MAX);
}

static void convert_row(const plan *p, const tw_strips *from, int64_t row, int64_t left, int64_t columns, uint8_t *data,
                        uint8_t *marks) {
    const tw_instruction *instruction = p->pipe->current;
    COPY_OPERANDS(copy, p->pipe);
    for (int64_t first = 0; first < columns; first += SIDE) {
        tw_spot at = tw_after(from->place, (left + first) / SIDE * from->pitch + row * TW_STRIP_ROW);
        int64_t count = tw_smaller(SIDE, columns - first);
        uint8_t wide_marks[TW_STRIP_ROW], scale_marks[SCALE_BYTES];
        tw_read_marks(p->pipe, at, count * 4, wide_marks);
        for (int64_t i = 0; i < count; i++) {
            uint32_t bits;
            float value;
            uint8_t mark = wide_marks[4 * i];
            memcpy(&bits, tw_bytes_at(at) + 4 * i, 4);
            memcpy(&value, &bits, 4);
            value = instruction->dtype == TW_I32 ? (float)(int32_t)bits : value;
            if (copy.applies_relu && value < 0)
                value = (float)(bits = 0);
            uint64_t word = (uint64_t)instruction->modes.words[TW_QUANT_SCALE];
            if (p->scales.memory) {
                tw_spot scale = tw_after(p->scales, (left + first + i) * SCALE_BYTES);
                memcpy(&word, tw_bytes_at(scale), sizeof word);
                mark = (uint8_t)tw_smaller(mark, tw_read_marks(p->pipe, scale, SCALE_BYTES, scale_marks));
            }
            if (p->conversion->scales)
                bits = scaled(p, value, word);
            else if (p->size == 2)
                bits = tw_narrow_result(&instruction->modes, p->conversion->to, value);
            /* What these write beyond the element, the next overwrites. */
            memcpy(data + (first + i) * p->size, &bits, 4);
            memset(marks + (first + i) * p->size, mark, 4);
        }
    }
}

typedef struct {
    int64_t top, left, rows, columns;
} rectangle;

static void copy_rectangle(const plan *p, tw_spot to, const tw_strips *from, rectangle r) {
    tw_pipe *pipe = p->pipe;
    bool is_dense = p->run < r.columns && p->row_pitch == p->run * p->size;
    int64_t run = tw_smaller(p->run, r.columns), runs = tw_ceil_quotient(r.columns, run);
    if (is_dense)
        tw_store_rows(pipe, to, runs, r.rows * p->row_pitch, p->run_pitch);
    else
        tw_store_rows(pipe, to, r.rows, r.columns * p->size, p->row_pitch);
    for (int64_t row = 0; pipe->core->npu->has_data && row < r.rows; row++) {
        int64_t bytes = r.columns * p->size + 4;
        uint8_t *data = tw_scratch(pipe->core->npu, 2 * bytes), *marks = data + bytes;
        convert_row(p, from, r.top + row, r.left, r.columns, data, marks);
        for (int64_t i = 0, done = 0; i < runs; i++, done += run * p->size)
            tw_store_bytes(pipe, tw_after(to, row * p->row_pitch + i * p->run_pitch),
                           tw_smaller(run, r.columns - i * run) * p->size, data + done, marks + done);
    }
}

static plan make_plan(tw_pipe *pipe) {
    const tw_instruction *instruction = pipe->current;
    COPY_OPERANDS(copy, pipe);
    plan p = {pipe, find_conversion(pipe, copy.mode)};
    p.size = tw_bytes(p.conversion->to);
    if (p.conversion->mode != copy.mode) {
        uint64_t address = (uint64_t)instruction->modes.words[TW_QUANT_ADDRESS] * SCALE_ADDRESS_UNIT;
        p.scales = (tw_spot){&pipe->core->memories[TW_FIXPIPE_BUFFER], tw_local_offset(pipe->core, (int64_t)address)};
        tw_access_bytes(pipe, p.scales, copy.columns * SCALE_BYTES, TW_SIM_READS);
    }
    if ((copy.to_rows || copy.to_columns) && !instruction->modes.matrices[0])
        TW_PIPE_FINDING(pipe, "%s converts to ND before %s has said how many matrices", instruction->call->name,
                        instruction->call->form == &tw_form_l0c2gm ? "asc_set_l0c_copy_params"
                                                                   : "asc_set_l0c2gm_nz2nd");
    if (copy.to_columns && (copy.to_rows || (uint64_t)instruction->modes.words[TW_CHANNEL_STRIDE] >> 48 != 1))
        TW_PIPE_FINDING(pipe,
                        "the simulator models nz2dn_en only alone, and after asc_set_l0c2gm_channel_para(1ull << 48)");
    if (copy.dual && (copy.mode != NoQuant || copy.applies_relu || copy.to_columns || copy.splits_channels))
        TW_PIPE_FINDING(pipe, "%s cannot convert, or apply ReLU to, what it shares between two cores",
                        instruction->call->name);
    if ((copy.dual == SPLITS_ROWS && copy.rows % 2) ||
        (copy.dual == SPLITS_COLUMNS && copy.columns % (INT64_C(2) * SIDE)))
        TW_PIPE_FINDING(pipe,
                        "%s cannot halve %" PRId64 " by %" PRId64 "\tRows must be even, or columns a multiple of 32.",
                        instruction->call->name, copy.rows, copy.columns);
    p.run = copy.to_rows                          ? copy.columns
            : copy.to_columns                     ? 1
            : copy.splits_channels && p.size == 4 ? SIDE / 2
                                                  : tw_larger(SIDE, TW_BLOCK / p.size);
    p.row_pitch = (copy.to_rows ? copy.pitch : p.run) * p.size;
    p.run_pitch = copy.pitch * p.size;
    if (!copy.to_rows && copy.columns % p.run)
        TW_PIPE_FINDING(pipe,
                        "%s leaves %" PRId64 " columns in fractals of %" PRId64 "\tRound n_size up, or set nz2nd_en.",
                        instruction->call->name, copy.columns, p.run);
    if (!instruction->call->form->reaches_global && p.run_pitch % TW_BLOCK)
        TW_PIPE_FINDING(
            pipe, "misaligned: %s has a stride of %" PRId64 " bytes in local memory\tIt must be a multiple of 32.",
            instruction->call->name, p.run_pitch);
    return p;
}

static void copy_out(tw_pipe *pipe) {
    const tw_instruction *instruction = pipe->current;
    COPY_OPERANDS(copy, pipe);
    plan p = make_plan(pipe);
    const uint32_t *matrices = instruction->modes.matrices;
    int64_t count = copy.to_rows || copy.to_columns ? matrices[0] : 1;
    tw_strips from = tw_strips_of(pipe);
    tw_spot to = tw_spot_of(pipe, 0);
    rectangle r = {0, 0, copy.rows >> (copy.dual == SPLITS_ROWS), copy.columns >> (copy.dual == SPLITS_COLUMNS)};
    for (int64_t i = 0; i < count;
         i++, from.place.offset += (int64_t)matrices[1] * TW_STRIP_ROW, to.offset += matrices[2] * p.size) {
        tw_access_rows(pipe, from.place, from.count, from.bytes, from.pitch, TW_SIM_READS);
        for (int64_t half = 0; half <= (copy.dual != 0); half++) {
            if (to.memory->space == TW_UB)
                to.memory = tw_partner_memory(pipe, copy.dual ? half : copy.sub_block);
            copy_rectangle(
                &p, to, &from,
                (rectangle){half * (copy.rows - r.rows), half * (copy.columns - r.columns), r.rows, r.columns});
        }
    }
    tw_time_transfer(pipe, instruction->call->form->reaches_global ? TW_L0C_TO_GM : TW_L0C_TO_LOCAL,
                     count * r.rows * tw_round_up(r.columns * p.size, TW_BLOCK));
    tw_pass_units(pipe);
}

#define COPY(space, ...)                                                                                               \
    {                                                                                                                  \
        TW_ON_CUBE, PIPE_FIX, copy_out,                                                                                \
            TW_FIELDS(TW_POINTER(0, "dst", RESULT, space, (space) == TW_GLOBAL ? 0 : TW_BLOCK),                        \
                      TW_POINTER(1, "src", SOURCE, TW_L0C, TW_STRIP_ROW), TW_NUMBER(2, "n_size", 1, 4095),             \
                      TW_NUMBER(3, "m_size", 1, 8192), TW_NUMBER(4, "dst_stride", 1, UINT32_MAX),                      \
                      TW_NUMBER(5, "src_stride", 0, UINT16_MAX), __VA_ARGS__),                                         \
            .reaches_global = (space) == TW_GLOBAL, .may_start = tw_has_units                                          \
    }
#define CONVERSION                                                                                                     \
    TW_NUMBER(TW_UNIT_FLAG_SLOT, "unit_flag_mode", 0, 3), TW_NUMBER(7, "quant_pre", 0, 63),                            \
        TW_MODELLED(8, "relu_pre", 0, 1)
#define LAYOUT TW_NUMBER(9, "split_en", 0, 1), TW_NUMBER(10, "nz2nd_en", 0, 1)
#define TO_COLUMNS TW_NUMBER(11, "nz2dn_en", 0, 1)
#define DUAL TW_NUMBER(12, "dual_dst_ctl", 0, SPLITS_COLUMNS)
#define SUB_BLOCK TW_NUMBER(13, "sub_blockid", 0, 1)
#define LONG_FORM                                                                                                      \
    TW_ZERO("clip_relu_pre"), CONVERSION, LAYOUT, TW_ZERO("quant_post"), TW_ZERO("relu_post"),                         \
        TW_ZERO("clip_relu_post"), TW_ZERO("eltwise_op"), TW_ZERO("eltwise_antq_en"), TW_ZERO("c0_pad_en"),            \
        TW_ZERO("broadcast_en"), TO_COLUMNS
#define SHORT_FORM CONVERSION, LAYOUT, TO_COLUMNS, TW_ZERO("clip_relu_pre")

const tw_call_form tw_form_l0c2gm =
    COPY(TW_GLOBAL, CONVERSION, TW_MODELLED(9, "channel_split", 0, 0), TW_MODELLED(10, "nz2nd_en", 1, 1));
const tw_call_form tw_form_l0c2gm_950 = COPY(TW_GLOBAL, TW_CACHE_POLICY, LONG_FORM);
const tw_call_form tw_form_l0c2gm_short = COPY(TW_GLOBAL, TW_CACHE_POLICY, SHORT_FORM);
const tw_call_form tw_form_l0c2ub = COPY(TW_UB, DUAL, SUB_BLOCK, LONG_FORM);
const tw_call_form tw_form_l0c2ub_short = COPY(TW_UB, SUB_BLOCK, DUAL, SHORT_FORM);
const tw_call_form tw_form_l0c2l1 = COPY(TW_L1, TW_CACHE_POLICY, LONG_FORM);
