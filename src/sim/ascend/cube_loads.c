/* Loads from L1 into L0A and L0B. cube.c describes their layouts. */
#include "sim/ascend/npu.h"

enum { SIDE = TW_FRACTAL_SIDE, MOST_FRACTALS = 4 /* of a square */ };

static bool has_data(const tw_pipe *pipe) { return pipe->core->npu->has_data; }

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

/* A square is one fractal of 16-bit elements; two of 8-bit, or four of 4-bit, one above the other; and two of 32-bit
 * side by side. */
static int64_t fractals_in_square(int64_t bits) { return bits == 16 ? 1 : bits == 4 ? 4 : 2; }

static void transpose_square(uint8_t *to, const uint8_t *from, int64_t bits) {
    int64_t side = bits == 32 ? SIDE : 8 * TW_BLOCK / bits;
    for (int64_t row = 0; row < side; row++) {
        for (int64_t column = 0; column < side; column++) {
            if (bits == 32) {
                memcpy(to + row / 8 * TW_FRACTAL + column * TW_BLOCK + row % 8 * 4,
                       from + column / 8 * TW_FRACTAL + row * TW_BLOCK + column % 8 * 4, 4);
            } else if (bits == 16) {
                memcpy(to + column * TW_BLOCK + row * 2, from + row * TW_BLOCK + column * 2, 2);
            } else if (bits == 8) {
                to[column * TW_BLOCK + row] = from[row * TW_BLOCK + column];
            } else {
                uint8_t *pair = &to[column * TW_BLOCK + row / 2],
                        nibble = from[row * TW_BLOCK + column / 2] >> column % 2 * 4 & 15;
                *pair = row % 2 ? (uint8_t)(*pair | nibble << 4) : nibble;
            }
        }
    }
}

void tw_move_square(tw_pipe *pipe, tw_spot to, int64_t to_apart, tw_spot from, int64_t from_apart, int64_t bits) {
    uint8_t data[2][MOST_FRACTALS * TW_FRACTAL], marks[2][MOST_FRACTALS * TW_FRACTAL], least = TW_DEFINED;
    for (int64_t i = 0; i < fractals_in_square(bits); i++, from.offset += from_apart) {
        memcpy(data[0] + i * TW_FRACTAL, tw_bytes_at(from), TW_FRACTAL);
        least = (uint8_t)tw_smaller(least, tw_read_marks(pipe, from, TW_FRACTAL, marks[0] + i * TW_FRACTAL));
    }
    transpose_square(data[1], data[0], bits);
    if (least != TW_DEFINED && bits >= 8)
        transpose_square(marks[1], marks[0], bits);
    for (int64_t i = 0; least != TW_DEFINED && bits < 8 && i < (int64_t)sizeof marks[1]; i++) {
        const uint8_t *upper = &marks[0][i % TW_BLOCK * 2 * TW_BLOCK + i / TW_BLOCK / 2];
        marks[1][i] = (uint8_t)tw_smaller(upper[0], upper[TW_BLOCK]);
    }
    for (int64_t i = 0; i < fractals_in_square(bits); i++, to.offset += to_apart)
        tw_write_bytes(pipe, to, TW_FRACTAL, data[1] + i * TW_FRACTAL, marks[least != TW_DEFINED] + i * TW_FRACTAL);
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
        tw_move_square(pipe, to, apart, from, TW_FRACTAL, 8 * size);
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

/* ---- The 950 ---- */

static int64_t bits_of(const tw_instruction *instruction) {
    return tw_is_nibble(instruction->types[1]) ? 4 : 8 * tw_bytes(instruction->dtype);
}

/* A rectangle of fractals, from Nz to Nz. The strides are between columns of fractals. */
static void load_rectangle(tw_pipe *pipe) {
    TW_OPERANDS(load, pipe->current->operands, to, from, top, left, down, across, from_stride, to_stride);
    int64_t from_pitch = load.from_stride * TW_FRACTAL, to_pitch = load.to_stride * TW_FRACTAL,
            bits = bits_of(pipe->current);
    tw_spot to = tw_spot_of(pipe, 0),
            from = tw_after(tw_spot_of(pipe, 1), load.top * TW_FRACTAL + load.left * from_pitch);
    tw_access_rows(pipe, from, load.across, load.down * TW_FRACTAL, from_pitch, TW_SIM_READS);
    time_load(pipe, to, load.down * load.across * TW_FRACTAL);
    if (!pipe->current->call->variant) {
        tw_access_rows(pipe, to, load.across, load.down * TW_FRACTAL, to_pitch, TW_SIM_WRITES);
        for (int64_t i = 0; has_data(pipe) && i < load.across; i++)
            tw_move_bytes(pipe, tw_after(to, i * to_pitch), tw_after(from, i * from_pitch), load.down * TW_FRACTAL);
        return;
    }
    int64_t wide = bits == 32 ? 2 : 1, tall = fractals_in_square(bits) / wide;
    if (load.down % tall || load.across % wide)
        TW_PIPE_FINDING(pipe,
                        "%s is given part of a square\tFor this type, m_step is a multiple of %" PRId64
                        " and k_step of %" PRId64 ".",
                        pipe->current->call->name, tall, wide);
    int64_t rows = load.down / tall, columns = load.across / wide;
    tw_access_rows(pipe, to, rows * wide, columns * tall * TW_FRACTAL, to_pitch, TW_SIM_WRITES);
    for (int64_t row = 0; has_data(pipe) && row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            tw_move_square(pipe, tw_after(to, row * wide * to_pitch + column * tall * TW_FRACTAL),
                           wide > 1 ? to_pitch : TW_FRACTAL,
                           tw_after(from, column * wide * from_pitch + row * tall * TW_FRACTAL),
                           wide > 1 ? from_pitch : TW_FRACTAL, bits);
}

static void load_spaced_squares(tw_pipe *pipe) {
    TW_OPERANDS(load, pipe->current->operands, to, from, first, count, stride, gap, to_inner_gap, from_inner_gap);
    int64_t bits = bits_of(pipe->current), fractals = fractals_in_square(bits);
    if (bits == 32)
        TW_PIPE_FINDING(pipe, "the simulator does not model %s on 32-bit types\tUse asc_copy_l12l0b_transpose.",
                        pipe->current->call->name);
    tw_spot to = tw_spot_of(pipe, 0), from = tw_after(tw_spot_of(pipe, 1), load.first * TW_FRACTAL);
    int64_t to_apart = (load.to_inner_gap + 1) * TW_FRACTAL, from_apart = (load.from_inner_gap + 1) * TW_FRACTAL;
    tw_time_transfer(pipe, TW_TO_L0B_BY_SQUARES, load.count * fractals * TW_FRACTAL);
    for (int64_t i = 0; i < load.count;
         i++, to.offset += (load.gap + 1) * TW_FRACTAL, from.offset += load.stride * TW_FRACTAL) {
        tw_access_rows(pipe, from, fractals, TW_FRACTAL, from_apart, TW_SIM_READS);
        tw_access_rows(pipe, to, fractals, TW_FRACTAL, to_apart, TW_SIM_WRITES);
        if (has_data(pipe))
            tw_move_square(pipe, to, to_apart, from, from_apart, bits);
    }
}

/* A block of scales is a pair for each of 16 rows. Those of an operand lie at a sixteenth of its address. */
static void load_scales(tw_pipe *pipe) {
    TW_OPERANDS(load, pipe->current->operands, to, from, top, left, down, across, from_stride, to_stride);
    int space = pipe->current->call->form == &tw_form_scales_a ? TW_SCALES_A : TW_SCALES_B;
    tw_spot to = {&pipe->core->memories[space], tw_local_offset(pipe->core, load.to * 16) / 16};
    tw_spot from = tw_after(tw_spot_of(pipe, 1), (load.top * load.from_stride + load.left) * TW_BLOCK);
    tw_time_transfer(pipe, TW_TO_TABLE,
                     tw_move_bursts(pipe, to, from,
                                    (tw_bursts){load.down, load.across * TW_BLOCK, load.to_stride * TW_BLOCK,
                                                load.from_stride * TW_BLOCK}));
}

#define RECTANGLE_FIELDS(rows, columns)                                                                                \
    TW_NUMBER(2, rows "_start_position", 0, UINT16_MAX), TW_NUMBER(3, columns "_start_position", 0, UINT16_MAX),       \
        TW_NUMBER(4, rows "_step", 0, UINT8_MAX), TW_NUMBER(5, columns "_step", 0, UINT8_MAX),                         \
        TW_MODELLED(6, "src_stride", 0, INT16_MAX), TW_NUMBER(7, "dst_stride", 0, UINT16_MAX)
#define SCALE_FIELDS                                                                                                   \
    TW_FIELDS(TW_NUMBER(0, "dst", 0, INT64_MAX / 16), TW_POINTER(1, "src", SOURCE, TW_L1, TW_BLOCK),                   \
              RECTANGLE_FIELDS("x", "y"))
const tw_call_form tw_form_l12l0a_950 = {TW_ON_CUBE, PIPE_MTE1, load_rectangle,
                                         TW_FIELDS(LOAD_POINTERS(TW_L0A), RECTANGLE_FIELDS("m", "k"))};
const tw_call_form tw_form_l12l0b_950 = {TW_ON_CUBE, PIPE_MTE1, load_rectangle,
                                         TW_FIELDS(LOAD_POINTERS(TW_L0B), RECTANGLE_FIELDS("m", "k"))};
const tw_call_form tw_form_l12l0b_trans_950 = {TW_ON_CUBE, PIPE_MTE1, load_spaced_squares,
                                               TW_FIELDS(LOAD_FIELDS(TW_L0B),
                                                         TW_NUMBER(6, "dst_frac_gap", 0, UINT16_MAX),
                                                         TW_NUMBER(7, "src_frac_gap", 0, UINT16_MAX))};
const tw_call_form tw_form_scales_a = {TW_ON_CUBE, PIPE_MTE1, load_scales, SCALE_FIELDS};
const tw_call_form tw_form_scales_b = {TW_ON_CUBE, PIPE_MTE1, load_scales, SCALE_FIELDS};
