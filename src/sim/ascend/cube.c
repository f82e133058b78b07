/* The Cube unit: loads from L1, the product, and the copy out of L0C.
 *
 * A fractal is 16 rows of 32 bytes. L0A holds rows of fractals (Zz). L0B holds B transposed, in columns of fractals
 * (Zn). L0C holds strips of 16 columns, each row by row (Nz). */
#include "sim/ascend/npu.h"
#include "sim/numbers.h"

enum { SIDE = TW_FRACTAL_SIDE, STRIP_ROW = SIDE * 4, SELF_ORDERING_FRACTALS = 10, UNIT = 512 };

static bool has_data(const tw_pipe *pipe) { return pipe->core->npu->has_data; }

/* ---- Loads ---- */

static void time_load(tw_pipe *pipe, tw_spot to, int64_t bytes) {
    tw_time_transfer(pipe, to.memory->space == TW_L0A ? TW_TO_L0A : TW_TO_L0B, bytes);
}

static void load_fractals(tw_pipe *pipe) {
    TW_OPERANDS(load, pipe->current->operands, to, from, first, count, stride, gap);
    tw_spot to = tw_spot_of(pipe, 0), from = tw_after(tw_spot_of(pipe, 1), load.first * TW_FRACTAL);
    int64_t from_pitch = load.stride * TW_FRACTAL, to_pitch = (load.gap + 1) * TW_FRACTAL;
    tw_access_rows(pipe, from, load.count, TW_FRACTAL, from_pitch, TW_SIM_READS);
    tw_access_rows(pipe, to, load.count, TW_FRACTAL, to_pitch, TW_SIM_WRITES);
    time_load(pipe, to, load.count * TW_FRACTAL);
    for (int64_t i = 0; has_data(pipe) && i < load.count; i++)
        tw_move_bytes(pipe, tw_after(to, i * to_pitch), tw_after(from, i * from_pitch), TW_FRACTAL);
}

/* A square is one fractal of 16-bit elements; two, one above the other, of 8-bit; and two side by side of 32-bit. */
static void transpose_square(uint8_t *to, const uint8_t *from, int64_t size) {
    int64_t side = size == 1 ? 2 * SIDE : SIDE;
    for (int64_t row = 0; row < side; row++) {
        for (int64_t column = 0; column < side; column++) {
            if (size == 4)
                memcpy(to + row / 8 * TW_FRACTAL + column * TW_BLOCK + row % 8 * 4,
                       from + column / 8 * TW_FRACTAL + row * TW_BLOCK + column % 8 * 4, 4);
            else if (size == 2)
                memcpy(to + column * TW_BLOCK + row * 2, from + row * TW_BLOCK + column * 2, 2);
            else
                to[column * TW_BLOCK + row] = from[row * TW_BLOCK + column];
        }
    }
}

void tw_move_square(tw_pipe *pipe, tw_spot to, int64_t apart, tw_spot from, int64_t size) {
    int64_t fractals = size == 2 ? 1 : 2;
    uint8_t data[2 * TW_FRACTAL], marks[2 * TW_FRACTAL], turned_marks[2 * TW_FRACTAL];
    bool is_defined = tw_read_marks(pipe, from, fractals * TW_FRACTAL, marks) == TW_DEFINED;
    transpose_square(data, tw_bytes_at(from), size);
    if (!is_defined)
        transpose_square(turned_marks, marks, size);
    for (int64_t i = 0; i < fractals; i++)
        tw_write_bytes(pipe, tw_after(to, i * apart), TW_FRACTAL, data + i * TW_FRACTAL,
                       (is_defined ? marks : turned_marks) + i * TW_FRACTAL);
}

static void load_squares(tw_pipe *pipe) {
    TW_OPERANDS(load, pipe->current->operands, to, from, first, count, stride, gap, descends, inner_gap);
    int64_t size = tw_bytes(pipe->current->dtype), fractals = size == 2 ? 1 : 2, square = fractals * TW_FRACTAL;
    tw_spot to = tw_spot_of(pipe, 0), from = tw_after(tw_spot_of(pipe, 1), load.first * square);
    int64_t to_pitch = (load.gap + 1) * TW_FRACTAL, apart = (load.inner_gap + 1) * TW_FRACTAL;
    tw_access_rows(pipe, from, load.count, square, load.stride * square, TW_SIM_READS);
    for (int64_t i = 0; i < fractals; i++)
        tw_access_rows(pipe, tw_after(to, i * apart), load.count, TW_FRACTAL, to_pitch, TW_SIM_WRITES);
    time_load(pipe, to, load.count * square);
    for (int64_t i = 0; has_data(pipe) && i < load.count;
         i++, to.offset += to_pitch, from.offset += load.stride * square) {
        tw_move_square(pipe, to, apart, from, size);
    }
}

/* With a 1 x 1 filter an image is a matrix in Nz, with a row for each pixel and a column for each channel. */
static void load_image(tw_pipe *pipe) {
    TW_OPERANDS(load, pipe->current->operands, to, from, columns, rows, first_column, first_row);
    const tw_modes *modes = &pipe->current->modes;
    int64_t size = tw_bytes(pipe->current->dtype), pixels = (int64_t)modes->image[0] * modes->image[1];
    if (!pixels)
        TW_PIPE_FINDING(pipe, "%s loads an image before asc_set_l13d_fmatrix has described it",
                        pipe->current->call->name);
    if (load.rows % SIDE || load.first_row % SIDE || load.columns * size % TW_BLOCK ||
        load.first_column * size % TW_BLOCK)
        TW_PIPE_FINDING(pipe, "the simulator does not model %s on part of a fractal", pipe->current->call->name);
    int64_t across = load.columns * size / TW_BLOCK, down = load.rows / SIDE, pitch = pixels * TW_BLOCK;
    tw_spot to = tw_spot_of(pipe, 0);
    tw_spot from = tw_after(tw_spot_of(pipe, 1), load.first_column * size * pixels + load.first_row * TW_BLOCK);
    tw_access_rows(pipe, from, across, down * TW_FRACTAL, pitch, TW_SIM_READS);
    tw_access_bytes(pipe, to, across * down * TW_FRACTAL, TW_SIM_WRITES);
    time_load(pipe, to, across * down * TW_FRACTAL);
    for (int64_t i = 0; has_data(pipe) && i < across * down; i++)
        tw_move_bytes(pipe, tw_after(to, i * TW_FRACTAL), tw_after(from, i % across * pitch + i / across * TW_FRACTAL),
                      TW_FRACTAL);
}

#define LOAD_POINTERS(space)                                                                                           \
    TW_POINTER(0, "dst", RESULT, space, TW_FRACTAL), TW_POINTER(1, "src", SOURCE, TW_L1, TW_BLOCK)
#define LOAD_FIELDS(space)                                                                                             \
    LOAD_POINTERS(space), TW_NUMBER(2, "start_index", 0, UINT16_MAX), TW_NUMBER(3, "repeat", 0, UINT8_MAX),            \
        TW_NUMBER(4, "src_stride", 0, UINT16_MAX), TW_NUMBER(5, "dst_gap", 0, UINT16_MAX)
#define SQUARE_FIELDS(space)                                                                                           \
    LOAD_FIELDS(space), TW_MODELLED(6, "enable_addr_decrement", 0, 0), TW_NUMBER(7, "dst_frac_gap", 0, UINT16_MAX)
const tw_call_form tw_form_l12l0a = {TW_ON_CUBE, PIPE_MTE1, load_fractals, TW_FIELDS(LOAD_FIELDS(TW_L0A))};
const tw_call_form tw_form_l12l0b = {TW_ON_CUBE, PIPE_MTE1, load_fractals, TW_FIELDS(LOAD_FIELDS(TW_L0B))};
const tw_call_form tw_form_l12l0a_trans = {TW_ON_CUBE, PIPE_MTE1, load_squares, TW_FIELDS(SQUARE_FIELDS(TW_L0A))};
const tw_call_form tw_form_l12l0b_trans = {TW_ON_CUBE, PIPE_MTE1, load_squares, TW_FIELDS(SQUARE_FIELDS(TW_L0B))};
const tw_call_form tw_form_image2l0a = {
    TW_ON_CUBE, PIPE_MTE1, load_image,
    TW_FIELDS(LOAD_POINTERS(TW_L0A), TW_NUMBER(2, "k_extension", 1, UINT16_MAX),
              TW_NUMBER(3, "m_extension", 1, UINT16_MAX), TW_NUMBER(4, "k_start_pt", 0, UINT16_MAX),
              TW_NUMBER(5, "m_start_pt", 0, UINT16_MAX), TW_MODELLED(6, "stride_w", 1, 1),
              TW_MODELLED(7, "stride_h", 1, 1), TW_MODELLED(8, "filter_w", 1, 1), TW_MODELLED(9, "filter_h", 1, 1),
              TW_MODELLED(10, "dilation_filter_w", 1, 1), TW_MODELLED(11, "dilation_filter_h", 1, 1),
              TW_MODELLED(12, "filter_size_w", 0, 0), TW_MODELLED(13, "filter_size_h", 0, 0),
              TW_MODELLED(14, "transpose", 0, 0), TW_MODELLED(15, "f_matrix_ctrl", 0, 0),
              TW_NUMBER(16, "channel_size", 1, UINT16_MAX))};

/* ---- Unit flags. A product waits until each piece of L0C is empty, a copy until it is full; mode 3 flips it ---- */

typedef struct tw_unit {
    bool is_full;
    uint32_t site; /* of the instruction that flipped it, as is the rest */
    int32_t clock;
    double start, end;
} tw_unit;

enum { UNIT_FLAG_SLOT = 6, UNIT_FLIPS = 3 };

/* The strips of L0C that the current product or copy works on. */
typedef struct {
    tw_spot place;
    int64_t count, bytes, pitch;
} strips;

static strips strips_of(tw_pipe *pipe) {
    const int64_t *operands = pipe->current->operands;
    if (pipe->kind == PIPE_M) {
        int64_t bytes = tw_round_up(operands[3], SIDE) * STRIP_ROW;
        return (strips){tw_spot_of(pipe, 0), operands[4] ? tw_ceil_quotient(operands[5], SIDE) : 0, bytes, bytes};
    }
    return (strips){tw_spot_of(pipe, 1), tw_ceil_quotient(operands[2], SIDE), operands[3] * STRIP_ROW,
                    operands[5] * STRIP_ROW};
}

typedef enum { ASK, FLIP } unit_action;

/* Returns whether all are as the pipe needs them, and leaves in *end when the other pipe is done with them. */
static bool visit_units(tw_pipe *pipe, unit_action action, double start, double *end) {
    tw_core *core = pipe->core;
    strips s = strips_of(pipe);
    int64_t count = s.place.memory->size / UNIT;
    if (!core->units)
        core->units = TW_NEW_ARRAY(&pipe->launch->context, tw_unit, count);
    int32_t *known = &pipe->knowledge[core->pipes[pipe->kind == PIPE_M ? PIPE_FIX : PIPE_M].agent];
    for (int64_t strip = 0, offset = s.place.offset; strip < s.count; strip++, offset += s.pitch) {
        int64_t last = tw_smaller(
            tw_ceil_quotient(offset + (pipe->kind == PIPE_M ? s.bytes : tw_round_up(s.bytes, 2 * UNIT)), UNIT), count);
        for (int64_t i = tw_larger(offset / UNIT, 0); i < last; i++) {
            tw_unit *unit = &core->units[i];
            if (action == FLIP) {
                *unit = (tw_unit){pipe->kind == PIPE_M, pipe->current->site, pipe->clock, start, *end};
            } else if (unit->is_full == (pipe->kind == PIPE_M)) {
                return false;
            } else {
                *known = unit->clock > *known ? unit->clock : *known;
                start = tw_later(start, unit->start);
                *end = tw_later(*end, unit->end);
            }
        }
    }
    pipe->time.next = tw_later(pipe->time.next, start);
    return true;
}

static bool has_units(tw_pipe *pipe) {
    int64_t mode = pipe->current->operands[UNIT_FLAG_SLOT];
    if (mode == 1)
        TW_PIPE_FINDING(pipe, "%s is given the reserved unit flag 1\tUse 0, 2 or 3.", pipe->current->call->name);
    pipe->time.not_before = 0;
    if (!mode || visit_units(pipe, ASK, 0, &pipe->time.not_before))
        return true;
    pipe->awaited = pipe->core->units;
    return false;
}

static void pass_units(tw_pipe *pipe) {
    tw_core *core = pipe->core;
    if (pipe->current->operands[UNIT_FLAG_SLOT] != UNIT_FLIPS)
        return;
    double handover = core->npu->costs->unit_handover, end = pipe->time.end, next = pipe->time.next;
    visit_units(pipe, FLIP, pipe->current->time + handover, &end);
    pipe->time.next = next;
    tw_wake(&core->pipes[pipe->kind == PIPE_M ? PIPE_FIX : PIPE_M], core->units);
}

void tw_check_units_at_exit(const tw_core *core) {
    tw_launch *launch = core->npu->launch;
    for (int64_t i = 0; core->units && i < core->memories[TW_L0C].size / UNIT; i++)
        if (core->units[i].is_full)
            TW_FINDING(
                launch, core->units[i].site,
                "the unit flag of %s is left set\tA copy with unit flag 3 must cover all that the product computed.",
                tw_describe_place(launch, &core->memories[TW_L0C], i * UNIT));
}

/* ---- The product ---- */

typedef struct {
    float *values;  /* of int8 too, whose products a float holds exactly */
    uint8_t *marks; /* the least of each row of A, or each column of B */
    bool is_defined;
} operand;

static void widen(const tw_instruction *instruction, float *to, const uint8_t *from, int64_t count) {
    if (instruction->dtype == TW_I8) {
        for (int64_t i = 0; i < count; i++)
            to[i] = (int8_t)from[i];
        return;
    }
    tw_widen_array(instruction->dtype, to, from, count);
    for (int64_t i = 0; instruction->dtype == TW_F32 && instruction->modes.uses_hf32 && i < count; i++) {
        uint32_t bits; /* HF32 keeps 11 bits of the fraction */
        memcpy(&bits, &to[i], sizeof bits);
        if (to[i] == to[i])
            bits = (bits + 0x7ff + (!instruction->modes.hf32_rounds_ties_down && bits >> 12 & 1)) & ~UINT32_C(0xfff);
        memcpy(&to[i], &bits, sizeof bits);
    }
}

/* Reads `groups` lots of 16 rows of k elements. A goes out row by row, and B in strips of 16 columns. */
static void unpack(tw_pipe *pipe, operand *out, tw_spot place, int64_t groups, int64_t k, int64_t group_pitch,
                   int64_t k_pitch, bool is_b) {
    int64_t size = tw_bytes(pipe->current->dtype), per_block = TW_BLOCK / size;
    memset(out->marks, TW_DEFINED, (size_t)(groups * SIDE));
    out->is_defined = true;
    for (int64_t group = 0; group < groups; group++) {
        float *values = out->values + group * SIDE * k;
        for (int64_t first = 0; first < k; first += per_block) {
            tw_spot at = tw_after(place, group * group_pitch + first / per_block * k_pitch);
            float fractal[TW_FRACTAL];
            uint8_t marks[TW_FRACTAL];
            int64_t count = tw_smaller(per_block, k - first);
            widen(pipe->current, fractal, tw_bytes_at(at), SIDE * per_block);
            for (int64_t row = 0; row < SIDE; row++)
                for (int64_t i = 0; i < count; i++)
                    values[is_b ? (first + i) * SIDE + row : row * k + first + i] = fractal[row * per_block + i];
            if (tw_read_marks(pipe, at, TW_FRACTAL, marks) == TW_DEFINED)
                continue;
            out->is_defined = false;
            for (int64_t row = 0; row < SIDE; row++)
                for (int64_t i = 0; i < count * size; i++)
                    out->marks[group * SIDE + row] =
                        (uint8_t)tw_smaller(out->marks[group * SIDE + row], marks[row * TW_BLOCK + i]);
        }
    }
}

/* With m = 1, A is a plain vector. */
static void unpack_vector(tw_pipe *pipe, operand *out, tw_spot place, int64_t k) {
    uint8_t marks[4096 * sizeof(float)];
    memset(out->values, 0, (size_t)(SIDE * k) * sizeof(float));
    widen(pipe->current, out->values, tw_bytes_at(place), k);
    memset(out->marks, tw_read_marks(pipe, place, k * tw_bytes(pipe->current->dtype), marks), SIDE);
    out->is_defined = false;
}

static void multiply_integers(uint32_t *c, const float *a, const float *b, int64_t m, int64_t k) {
    for (int64_t row = 0; row < m; row++)
        for (int64_t i = 0; i < k; i++)
            for (int64_t column = 0; column < SIDE; column++)
                c[row * SIDE + column] += (uint32_t)(int32_t)(a[row * k + i] * b[i * SIDE + column]);
}

static void multiply(tw_pipe *pipe) {
    const tw_instruction *instruction = pipe->current;
    TW_OPERANDS(product, instruction->operands, c, a, b, m, k, n, unit_flag, aligns_k, adds_bias, clears);
    if ((instruction->dtype == TW_I8) != (instruction->result_dtype == TW_I32))
        TW_PIPE_FINDING(pipe, "asc_mmad cannot sum products of %s in %s", tw_dtypes[instruction->dtype].long_name,
                        tw_dtypes[instruction->result_dtype].long_name);
    if (!product.m || !product.k || !product.n)
        return;
    tw_npu *npu = pipe->core->npu;
    int64_t size = tw_bytes(instruction->dtype), down = tw_ceil_quotient(product.m, SIDE),
            deep = tw_ceil_quotient(product.k * size, TW_BLOCK);
    int64_t a_pitch = tw_round_up(deep, size == 4 && product.aligns_k ? 2 : 1) * TW_FRACTAL;
    strips c = strips_of(pipe);
    tw_spot a = tw_spot_of(pipe, 1), b = tw_spot_of(pipe, 2);
    tw_access_rows(pipe, a, down, product.m == 1 ? product.k * size : deep * TW_FRACTAL, a_pitch, TW_SIM_READS);
    tw_access_bytes(pipe, b, deep * c.count * TW_FRACTAL, TW_SIM_READS);
    tw_access_bytes(pipe, c.place, c.count * c.bytes, TW_SIM_WRITES);
    if (down * c.count >= SELF_ORDERING_FRACTALS)
        pipe->knowledge[pipe->agent] = pipe->clock;
    bool is_hf32 = instruction->dtype == TW_F32 && instruction->modes.uses_hf32;
    int64_t cycles = down * c.count * deep * (TW_BLOCK / size) /
                     (is_hf32 ? npu->costs->hf32_k_per_cycle : npu->costs->k_per_cycle[instruction->dtype]);
    tw_occupy(pipe, (double)cycles + npu->costs->multiply_overhead, npu->costs->multiply_latency);
    pass_units(pipe);
    if (!has_data(pipe))
        return;

    int64_t rows = down * SIDE, columns = c.count * SIDE, k = product.k;
    operand left = {tw_scratch(npu, (rows + columns) * (k * 4 + 1) + c.bytes)}, right = {left.values + rows * k};
    left.marks = (uint8_t *)(right.values + columns * k);
    right.marks = left.marks + rows;
    if (product.m == 1)
        unpack_vector(pipe, &left, a, k);
    else
        unpack(pipe, &left, a, down, k, a_pitch, TW_FRACTAL, false);
    unpack(pipe, &right, b, c.count, k, TW_FRACTAL, c.count * TW_FRACTAL, true);
    for (int64_t strip = 0; strip < c.count; strip++, c.place.offset += c.pitch) {
        uint8_t *sums = tw_bytes_at(c.place), *marks = right.marks + columns;
        if (product.clears) {
            memset(sums, 0, (size_t)c.bytes);
            memset(marks, TW_DEFINED, (size_t)c.bytes);
        } else {
            tw_read_marks(pipe, c.place, c.bytes, marks);
        }
        if (instruction->dtype == TW_I8)
            multiply_integers((uint32_t *)sums, left.values, right.values + strip * SIDE * k, rows, k);
        else
            tw_multiply_matrices((float *)sums, left.values, right.values + strip * SIDE * k, rows, SIDE, k);
        bool is_whole = left.is_defined && right.is_defined && product.m == rows && (strip + 1) * SIDE <= product.n;
        for (int64_t i = 0; !is_whole && i < rows * SIDE; i++) {
            int64_t row = i / SIDE, column = strip * SIDE + i % SIDE;
            int64_t mark =
                row < product.m && column < product.n ? tw_smaller(left.marks[row], right.marks[column]) : TW_UNWRITTEN;
            memset(marks + 4 * i, (int)tw_smaller(mark, marks[4 * i]), 4);
        }
        memcpy(c.place.memory->marks + c.place.offset, marks, (size_t)c.bytes);
    }
}

const tw_call_form tw_form_mmad = {
    TW_ON_CUBE, PIPE_M, multiply,
    TW_FIELDS(TW_POINTER(0, "c_matrix", RESULT, TW_L0C, SIDE *STRIP_ROW),
              TW_POINTER(1, "a_matrix", SOURCE, TW_L0A, TW_FRACTAL),
              TW_POINTER(2, "b_matrix", SOURCE, TW_L0B, TW_FRACTAL), TW_NUMBER(3, "left_height", 0, 4095),
              TW_NUMBER(4, "n_dim", 0, 4095), TW_NUMBER(5, "right_width", 0, 4095),
              TW_NUMBER(UNIT_FLAG_SLOT, "unit_flag", 0, 3), TW_NUMBER(7, "k_direction_align", 0, 1),
              TW_MODELLED(8, "c_matrix_source", 0, 0), {"c_matrix_init_val", 9, TW_FIELD_BITS}),
    .may_start = has_units};

/* ---- Out of L0C ---- */

static void copy_row_out(tw_pipe *pipe, tw_spot to, const strips *from, int64_t row, int64_t columns,
                         bool applies_relu) {
    const tw_instruction *instruction = pipe->current;
    int64_t size = tw_bytes(instruction->result_dtype);
    uint8_t *data = tw_scratch(pipe->core->npu, 2 * columns * size), *marks = data + columns * size;
    for (int64_t first = 0; first < columns; first += SIDE) {
        tw_spot at = tw_after(from->place, first / SIDE * from->pitch + row * STRIP_ROW);
        int64_t count = tw_smaller(SIDE, columns - first);
        uint8_t wide_marks[STRIP_ROW];
        tw_read_marks(pipe, at, count * 4, wide_marks);
        for (int64_t i = 0; i < count; i++) {
            int32_t bits;
            float value;
            memcpy(&bits, tw_bytes_at(at) + 4 * i, 4);
            memcpy(&value, &bits, 4);
            if (applies_relu && (instruction->dtype == TW_I32 ? bits < 0 : value < 0))
                value = (float)(bits = 0);
            if (size == 4) {
                memcpy(data + (first + i) * 4, &bits, 4);
                memset(marks + (first + i) * 4, wide_marks[4 * i], 4);
            } else {
                memcpy(data + (first + i) * 2,
                       &(uint16_t){(uint16_t)tw_narrow_result(&instruction->modes, instruction->result_dtype, value)},
                       2);
                memset(marks + (first + i) * 2, wide_marks[4 * i], 2);
            }
        }
    }
    tw_store_global(pipe, to, columns * size, data, marks);
}

static void copy_out(tw_pipe *pipe) {
    const tw_instruction *instruction = pipe->current;
    TW_OPERANDS(copy, instruction->operands, to, from, columns, rows, pitch, strip_rows, unit_flag, mode, applies_relu);
    tw_dtype result = copy.mode == F322F16 ? TW_F16 : copy.mode == F322BF16 ? TW_BF16 : instruction->dtype;
    if (result != instruction->result_dtype ||
        (copy.mode != NoQuant && (instruction->dtype != TW_F32 || result == TW_F32)))
        TW_PIPE_FINDING(pipe,
                        "the simulator does not model asc_copy_l0c2gm from %s to %s with quant_pre = %" PRId64
                        "\tUse NoQuant, F322F16 or F322BF16, as the types need.",
                        tw_dtypes[instruction->dtype].long_name, tw_dtypes[instruction->result_dtype].long_name,
                        copy.mode);
    const uint16_t *matrices = instruction->modes.matrices;
    if (!matrices[0])
        TW_PIPE_FINDING(pipe,
                        "asc_copy_l0c2gm converts to ND before asc_set_l0c_copy_params has said how many matrices");
    int64_t size = tw_bytes(result);
    strips from = strips_of(pipe);
    tw_spot to = tw_spot_of(pipe, 0);
    for (int i = 0; i < matrices[0];
         i++, from.place.offset += (int64_t)matrices[1] * SIDE * STRIP_ROW, to.offset += matrices[2] * size) {
        tw_access_rows(pipe, from.place, from.count, from.bytes, from.pitch, TW_SIM_READS);
        tw_store_rows(pipe, to, copy.rows, copy.columns * size, copy.pitch * size);
        for (int64_t row = 0; has_data(pipe) && row < copy.rows; row++)
            copy_row_out(pipe, tw_after(to, row * copy.pitch * size), &from, row, copy.columns, copy.applies_relu);
    }
    tw_time_transfer(pipe, TW_L0C_TO_GM, matrices[0] * copy.rows * tw_round_up(copy.columns * size, TW_BLOCK));
    pass_units(pipe);
}

const tw_call_form tw_form_l0c2gm = {
    TW_ON_CUBE,
    PIPE_FIX,
    copy_out,
    TW_FIELDS(TW_POINTER(0, "dst", RESULT, TW_GLOBAL, 0), TW_POINTER(1, "src", SOURCE, TW_L0C, STRIP_ROW),
              TW_NUMBER(2, "n_size", 1, 4095), TW_NUMBER(3, "m_size", 1, 8192),
              TW_NUMBER(4, "dst_stride_dst_d", 1, UINT32_MAX), TW_NUMBER(5, "src_stride", 0, UINT16_MAX),
              TW_NUMBER(UNIT_FLAG_SLOT, "unit_flag_mode", 0, 3), {"quant_pre", 7, TW_FIELD_BITS},
              TW_MODELLED(8, "relu_pre", 0, 1), TW_MODELLED(9, "channel_split", 0, 0),
              TW_MODELLED(10, "nz2nd_en", 1, 1)),
    .reaches_global = true,
    .may_start = has_units};
