/* Copies in bursts, ND to Nz, and fills. Each checks and times its accesses first, then moves the data. */
#include "sim/ascend/npu.h"

enum { MAX_BURSTS = 4095, MAX_BURST_BYTES = 2097151 };

static bool has_data(const tw_pipe *pipe) { return pipe->core->npu->has_data; }

static bool is_atomic(const tw_pipe *pipe, tw_spot to) {
    return pipe->current->modes.atomic && tw_is_global(to.memory);
}

void tw_store_rows(tw_pipe *pipe, tw_spot to, int64_t rows, int64_t bytes, int64_t pitch) {
    tw_access_rows(pipe, to, rows, bytes, pitch, is_atomic(pipe, to) ? TW_SIM_UPDATES : TW_SIM_WRITES);
}

void tw_store_bytes(tw_pipe *pipe, tw_spot to, int64_t bytes, const uint8_t *data, const uint8_t *marks) {
    const tw_modes *modes = &pipe->current->modes;
    if (!is_atomic(pipe, to)) {
        tw_write_bytes(pipe, to, bytes, data, marks);
        return;
    }
    tw_dtype dtype = (tw_dtype)modes->atomic_dtype;
    int64_t size = tw_bytes(dtype);
    if (bytes % size || to.offset % size)
        TW_PIPE_FINDING(pipe, "misaligned: %s splits an element of %s, the type of its atomic mode",
                        pipe->current->call->name, tw_dtypes[dtype].long_name);
    tw_api_call update = {.code = modes->atomic};
    tw_instruction instruction = {&update, .dtype = dtype, .result_dtype = dtype, .modes = *modes};
    for (int64_t done = 0; done < bytes; done += TW_VECTOR_BYTES) {
        int64_t count = tw_smaller(bytes - done, TW_VECTOR_BYTES);
        tw_lanes old, added = {.least_mark = TW_UNWRITTEN}, result;
        memcpy(old.bytes, tw_bytes_at(to) + done, (size_t)count);
        old.least_mark = tw_read_marks(pipe, tw_after(to, done), count, old.marks);
        memcpy(added.bytes, data + done, (size_t)count);
        memcpy(added.marks, marks + done, (size_t)count);
        tw_compute(&instruction, count / size, &result, &old, &added);
        tw_write_bytes(pipe, tw_after(to, done), count, result.bytes, result.marks);
    }
}

/* Repeats the low `period` bytes of a pattern. */
static void fill_bytes(tw_spot to, int64_t bytes, uint32_t pattern, int64_t period, uint8_t mark) {
    for (int64_t i = 0; i < bytes; i++)
        tw_bytes_at(to)[i] = (uint8_t)(pattern >> 8 * (i & (period - 1)));
    memset(to.memory->marks + to.offset, mark, (size_t)bytes);
}

/* ---- Bursts ---- */

int64_t tw_move_bursts(tw_pipe *pipe, tw_spot to, tw_spot from, tw_bursts b) {
    const tw_instruction *instruction = pipe->current;
    bool stores = tw_is_global(to.memory);
    tw_access_rows(pipe, from, b.count, b.bytes, b.from_pitch, TW_SIM_READS);
    if (b.count > 1 && b.to_pitch < b.left + b.bytes + b.right && has_data(pipe))
        TW_PIPE_FINDING(
            pipe, "operands overlap: the bursts of %s are written over each other\tThe stride is from start to start.",
            instruction->call->name);
    if (stores)
        tw_store_rows(pipe, to, b.count, b.bytes, b.to_pitch);
    else
        tw_access_rows(pipe, to, b.count, b.left + b.bytes + b.right, b.to_pitch, TW_SIM_WRITES);

    int64_t size = tw_bytes(instruction->dtype);
    uint32_t pattern = instruction->modes.pad_value;
    uint8_t pad_mark = b.padding == TW_PADS_WITH_VALUE && instruction->modes.has_pad_value ? TW_DEFINED : TW_UNWRITTEN;
    for (int64_t i = 0; has_data(pipe) && b.bytes && i < b.count;
         i++, to.offset += b.to_pitch, from.offset += b.from_pitch) {
        if (stores) {
            uint8_t *marks = tw_scratch(pipe->core->npu, b.bytes);
            tw_read_marks(pipe, from, b.bytes, marks);
            tw_store_bytes(pipe, to, b.bytes, tw_bytes_at(from), marks);
            continue;
        }
        tw_move_bytes(pipe, tw_after(to, b.left), from, b.bytes);
        if (b.padding == TW_PADS_WITH_FIRST) {
            memcpy(&pattern, tw_bytes_at(to) + b.left, (size_t)size);
            pad_mark = to.memory->marks[to.offset + b.left];
        }
        fill_bytes(to, b.left, pattern, size, pad_mark);
        fill_bytes(tw_after(to, b.left + b.bytes), b.right, pattern, size, pad_mark);
    }
    return b.count * tw_round_up(b.bytes, TW_BLOCK);
}

static void move_bursts(tw_pipe *pipe, tw_bursts b) {
    if (!b.count || !b.bytes)
        return;
    tw_route_kind route = pipe->kind == PIPE_MTE3 ? TW_UB_TO_GM
                          : pipe->kind == PIPE_V  ? TW_WITHIN_UB
                          : pipe->core->is_cube   ? TW_GM_TO_L1
                                                  : TW_GM_TO_UB;
    if (pipe->kind == PIPE_V && pipe->core->npu->model->vector_is_ordered)
        pipe->knowledge[pipe->agent] = pipe->clock;
    tw_spot to = tw_spot_of(pipe, 0);
    tw_time_transfer(pipe, route, tw_move_bursts(pipe, to, tw_spot_of(pipe, 1), b));
}

static void copy_blocks(tw_pipe *pipe) {
    TW_OPERANDS(copy, pipe->current->operands, to, from, count, blocks, from_gap, to_gap);
    if (pipe->current->is_short) {
        int64_t size = pipe->current->operands[TW_SHORT_SLOT];
        if (size % TW_BLOCK)
            TW_PIPE_FINDING(pipe,
                            "misaligned: %s would drop the last %" PRId64 " of its %" PRId64
                            " bytes\tIt moves whole blocks of 32 bytes. The _align forms move any size.",
                            pipe->current->call->name, size % TW_BLOCK, size);
        copy.count = 1;
        copy.blocks = size / TW_BLOCK;
    }
    move_bursts(pipe, (tw_bursts){copy.count, copy.blocks * TW_BLOCK, (copy.blocks + copy.to_gap) * TW_BLOCK,
                                  (copy.blocks + copy.from_gap) * TW_BLOCK});
}

tw_bursts tw_padded_bursts(tw_pipe *pipe, int64_t count, int64_t bytes, int64_t left, int64_t right) {
    int64_t size = tw_bytes(pipe->current->dtype);
    tw_bursts b = {count, bytes, .left = left * size, .right = right * size};
    if (pipe->current->is_short) {
        b.count = 1;
        b.bytes = pipe->current->operands[TW_SHORT_SLOT];
    }
    if (b.left > TW_BLOCK || b.right > TW_BLOCK)
        TW_PIPE_FINDING(pipe, "%s is given %" PRId64 " bytes of padding\tEach side holds at most 32.",
                        pipe->current->call->name, tw_larger(b.left, b.right));
    return b;
}

/* Gaps are in bytes on the side of global memory, and in blocks on that of UB. */
static void copy_bytes(tw_pipe *pipe) {
    TW_OPERANDS(copy, pipe->current->operands, to, from, count, bytes, left, right, from_gap, to_gap);
    tw_bursts b = tw_padded_bursts(pipe, copy.count, copy.bytes, copy.left, copy.right);
    int64_t padded = tw_round_up(b.left + b.bytes + b.right, TW_BLOCK);
    if (pipe->kind == PIPE_MTE3)
        move_bursts(pipe, (tw_bursts){b.count, b.bytes, b.bytes + copy.to_gap, padded + copy.from_gap * TW_BLOCK});
    else
        move_bursts(pipe, (tw_bursts){b.count, b.bytes, padded + copy.to_gap * TW_BLOCK, b.bytes + copy.from_gap,
                                      b.left, padded - b.left - b.bytes,
                                      b.left || b.right ? TW_PADS_WITH_VALUE : TW_PADS_WITH_ANYTHING});
}

#define BLOCK_COPY(core, pipe, to, from)                                                                               \
    {                                                                                                                  \
        core, pipe, copy_blocks,                                                                                       \
            TW_FIELDS(TW_POINTER(0, "dst", ADDRESS, to, (to) == TW_GLOBAL ? 1 : TW_BLOCK),                             \
                      TW_POINTER(1, "src", ADDRESS, from, (from) == TW_GLOBAL ? 1 : TW_BLOCK),                         \
                      TW_NUMBER(2, "n_burst", 0, MAX_BURSTS), TW_NUMBER(3, "len_burst", 0, UINT16_MAX),                \
                      TW_NUMBER(4, "src_gap", 0, UINT16_MAX), TW_NUMBER(5, "dst_gap", 0, UINT16_MAX)),                 \
            2, (pipe) != PIPE_V                                                                                        \
    }
const tw_call_form tw_form_gm2ub = BLOCK_COPY(TW_ON_VECTOR, PIPE_MTE2, TW_UB, TW_GLOBAL);
const tw_call_form tw_form_ub2gm = BLOCK_COPY(TW_ON_VECTOR, PIPE_MTE3, TW_GLOBAL, TW_UB);
const tw_call_form tw_form_ub2ub = BLOCK_COPY(TW_ON_VECTOR, PIPE_V, TW_UB, TW_UB);
const tw_call_form tw_form_gm2l1 = BLOCK_COPY(TW_ON_CUBE, PIPE_MTE2, TW_L1, TW_GLOBAL);

#define BYTE_COPY(pipe, to, from, padding, most)                                                                       \
    {                                                                                                                  \
        TW_ON_VECTOR, pipe, copy_bytes,                                                                                \
            TW_FIELDS(TW_POINTER(0, "dst", RESULT, to, (to) == TW_UB ? TW_BLOCK : 0),                                  \
                      TW_POINTER(1, "src", SOURCE, from, (from) == TW_UB ? TW_BLOCK : 0),                              \
                      TW_NUMBER(2, "n_burst", 1, MAX_BURSTS), TW_NUMBER(3, "len_burst", 1, MAX_BURST_BYTES),           \
                      padding(4, "left_padding_num", 0, most), padding(5, "right_padding_num", 0, most),               \
                      TW_NUMBER(6, "src_gap", 0, UINT32_MAX), TW_NUMBER(7, "dst_gap", 0, UINT32_MAX)),                 \
            2, true                                                                                                    \
    }
const tw_call_form tw_form_gm2ub_align = BYTE_COPY(PIPE_MTE2, TW_UB, TW_GLOBAL, TW_NUMBER, TW_BLOCK);
const tw_call_form tw_form_ub2gm_align = BYTE_COPY(PIPE_MTE3, TW_GLOBAL, TW_UB, TW_MODELLED, 0);

/* ---- ND to Nz: each block of a row goes to a column of its own, and zeros complete the last ---- */

static void read_row(tw_pipe *pipe, const tw_to_fractals *copy, tw_spot from, int64_t row, uint8_t *data,
                     uint8_t *marks) {
    int64_t size = tw_bytes(pipe->current->dtype);
    if (!copy->is_transposed) {
        memcpy(data, tw_bytes_at(from) + row * copy->pitch, (size_t)(copy->columns * size));
        tw_read_marks(pipe, tw_after(from, row * copy->pitch), copy->columns * size, marks);
        return;
    }
    memset(marks, TW_DEFINED, (size_t)(copy->columns * size));
    for (int64_t column = 0; column < copy->columns; column++) {
        tw_spot at = tw_after(from, column * copy->pitch + row * size);
        for (int64_t i = 0; i < size; i++)
            data[column * size + i] = tw_bytes_at(at)[i];
        if (from.memory->marks)
            tw_read_marks(pipe, at, size, marks + column * size);
    }
}

int64_t tw_move_to_fractals(tw_pipe *pipe, tw_to_fractals copy) {
    if (!copy.matrices || !copy.rows || !copy.columns)
        return 0;
    int64_t size = tw_bytes(pipe->current->dtype), blocks = tw_ceil_quotient(copy.columns * size, TW_BLOCK);
    tw_spot to = tw_spot_of(pipe, 0), from = tw_spot_of(pipe, 1);
    for (int64_t i = 0; i < copy.matrices; i++, to.offset += copy.to_stride, from.offset += copy.from_stride) {
        tw_access_rows(pipe, from, copy.is_transposed ? copy.columns : copy.rows,
                       (copy.is_transposed ? copy.rows : copy.columns) * size, copy.pitch, TW_SIM_READS);
        bool is_dense = copy.row_stride == TW_BLOCK;
        for (int64_t row = 0; row < (is_dense ? 1 : copy.rows); row++)
            tw_access_rows(pipe, tw_after(to, row * copy.row_stride), blocks, (is_dense ? copy.rows : 1) * TW_BLOCK,
                           copy.column_stride, TW_SIM_WRITES);
        for (int64_t row = 0; has_data(pipe) && row < copy.rows; row++) {
            uint8_t *data = tw_scratch(pipe->core->npu, 2 * blocks * TW_BLOCK), *marks = data + blocks * TW_BLOCK;
            memset(marks - TW_BLOCK, 0, TW_BLOCK);
            memset(marks + (blocks - 1) * TW_BLOCK, TW_DEFINED, TW_BLOCK);
            read_row(pipe, &copy, from, row, data, marks);
            for (int64_t block = 0; block < blocks; block++) {
                int64_t offset = to.offset + block * copy.column_stride + row * copy.row_stride;
                memcpy(to.memory->bytes + offset, data + block * TW_BLOCK, TW_BLOCK);
                memcpy(to.memory->marks + offset, marks + block * TW_BLOCK, TW_BLOCK);
            }
        }
    }
    return copy.matrices * copy.rows * blocks * TW_BLOCK;
}

static void copy_to_fractals(tw_pipe *pipe) {
    TW_OPERANDS(copy, pipe->current->operands, to, from, matrices, rows, columns, from_stride, pitch, column_stride,
                row_stride, to_stride);
    int64_t size = tw_bytes(pipe->current->dtype);
    tw_time_transfer(
        pipe, TW_GM_TO_L1,
        tw_move_to_fractals(pipe, (tw_to_fractals){copy.matrices, copy.rows, copy.columns, copy.from_stride * size,
                                                   copy.pitch * size, copy.column_stride * TW_BLOCK,
                                                   copy.row_stride * TW_BLOCK, copy.to_stride * size}));
}

const tw_call_form tw_form_nd2nz = {
    TW_ON_CUBE, PIPE_MTE2, copy_to_fractals,
    TW_FIELDS(TW_POINTER(0, "dst", RESULT, TW_L1, TW_BLOCK), TW_POINTER(1, "src", SOURCE, TW_GLOBAL, 0),
              TW_NUMBER(2, "nd_num", 0, 4095), TW_NUMBER(3, "n_value", 0, 16384),
              TW_NUMBER(4, "d_value", 0, UINT16_MAX), TW_NUMBER(5, "src_nd_matrix_stride", 0, UINT16_MAX),
              TW_NUMBER(6, "src_d_value", 1, UINT16_MAX), TW_NUMBER(7, "dst_nz_c0_stride", 1, 16384),
              TW_NUMBER(8, "dst_nz_n_stride", 1, 16384), TW_NUMBER(9, "dst_nz_matrix_stride", 0, UINT16_MAX)),
    .reaches_global = true};

/* ---- Fills ---- */

static void fill(tw_pipe *pipe) {
    TW_OPERANDS(runs, pipe->current->operands, to, pattern, count, length, gap);
    tw_spot to = tw_spot_of(pipe, 0);
    tw_space space = to.memory->space;
    int64_t unit = space == TW_L1 ? TW_BLOCK : TW_FRACTAL, bytes = runs.length * unit, pitch = bytes + runs.gap * unit;
    tw_access_rows(pipe, to, runs.count, bytes, pitch, TW_SIM_WRITES);
    tw_time_transfer(pipe, space == TW_L0B ? TW_TO_L0B : TW_TO_L0A, runs.count * bytes);
    for (int64_t i = 0; has_data(pipe) && bytes && i < runs.count; i++)
        fill_bytes(tw_after(to, i * pitch), bytes, (uint32_t)runs.pattern, 4, TW_DEFINED);
}

#define FILL(pipe, space, alignment)                                                                                   \
    {                                                                                                                  \
        TW_ON_CUBE, pipe, fill,                                                                                        \
            TW_FIELDS(TW_POINTER(0, "dst", RESULT, space, alignment), {"value", 1, TW_FIELD_BITS},                     \
                      TW_NUMBER(2, "repeat", 0, INT16_MAX), TW_NUMBER(3, "blk_num", 0, INT16_MAX),                     \
                      TW_NUMBER(4, "dst_gap", 0, INT16_MAX))                                                           \
    }
const tw_call_form tw_form_fill_l1 = FILL(PIPE_MTE2, TW_L1, TW_BLOCK);
const tw_call_form tw_form_fill_l0a = FILL(PIPE_MTE1, TW_L0A, TW_FRACTAL);
const tw_call_form tw_form_fill_l0b = FILL(PIPE_MTE1, TW_L0B, TW_FRACTAL);
