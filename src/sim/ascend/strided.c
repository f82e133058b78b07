/* The 950's copies. Those that reach global memory take strides from start to start, and outer loops from the core's
 * state. The others take gaps, and may reach a memory of another core. */
#include "sim/ascend/npu.h"

enum { MAX_BURSTS = 4095, MAX_BURST_BYTES = 2097151, AXES = 5, MAX_EXTENT = (1 << 20) - 1 };

/* ---- To and from global memory ---- */

#define STRIDED_OPERANDS(name, pipe)                                                                                   \
    TW_OPERANDS(name, (pipe)->current->operands, to, from, count, bytes, from_stride, to_stride, left, right, has_value)

static void move_in_loops(tw_pipe *pipe, tw_bursts b) {
    bool stores = pipe->kind == PIPE_MTE3;
    const int64_t *words = pipe->current->modes.words + (stores                ? TW_LOOPS_TO_GM
                                                         : pipe->core->is_cube ? TW_LOOPS_TO_L1
                                                                               : TW_LOOPS_TO_UB);
    TW_OPERANDS(loops, words, inner, outer, inner_from, inner_to, outer_from, outer_to);
    if (!b.count || !b.bytes)
        return;
    tw_spot to = tw_spot_of(pipe, 0), from = tw_spot_of(pipe, 1);
    int64_t local_pitch = stores ? b.from_pitch : b.to_pitch, bytes = 0;
    bool is_compact = local_pitch == b.left + b.bytes + b.right;
    if ((b.count > 1 && !is_compact && local_pitch % TW_BLOCK) ||
        (loops.inner > 1 && (stores ? loops.inner_from : loops.inner_to) % TW_BLOCK) ||
        (loops.outer > 1 && (stores ? loops.outer_from : loops.outer_to) % TW_BLOCK))
        TW_PIPE_FINDING(pipe,
                        "misaligned: %s has a stride in local memory that is no multiple of 32 bytes\tOnly bursts that "
                        "follow each other directly may do without.",
                        pipe->current->call->name);
    if (!stores && (b.count == 1 || !is_compact))
        b.right = tw_round_up(b.left + b.bytes + b.right, TW_BLOCK) - b.left - b.bytes;
    int64_t end = b.count * b.to_pitch,
            rest = !stores && b.count > 1 && is_compact ? tw_round_up(end, TW_BLOCK) - end : 0;
    for (int64_t i = 0; i < loops.outer; i++) {
        for (int64_t j = 0; j < loops.inner; j++) {
            tw_spot at = tw_after(to, i * loops.outer_to + j * loops.inner_to);
            bytes += tw_move_bursts(pipe, at, tw_after(from, i * loops.outer_from + j * loops.inner_from), b);
            tw_access_bytes(pipe, tw_after(at, end), rest, TW_SIM_WRITES);
            if (rest && pipe->core->npu->has_data)
                memset(at.memory->marks + at.offset + end, TW_UNWRITTEN, (size_t)rest);
        }
    }
    tw_time_transfer(pipe, stores ? TW_UB_TO_GM : pipe->core->is_cube ? TW_GM_TO_L1 : TW_GM_TO_UB, bytes);
}

static void copy_bytes(tw_pipe *pipe) {
    STRIDED_OPERANDS(copy, pipe);
    tw_bursts b = tw_padded_bursts(pipe, copy.count, copy.bytes, copy.left, copy.right);
    if (b.bytes % tw_bytes(pipe->current->dtype))
        TW_PIPE_FINDING(pipe, "misaligned: a burst of %s splits an element\tIts length is in bytes.",
                        pipe->current->call->name);
    b.to_pitch = copy.to_stride;
    b.from_pitch = copy.from_stride;
    b.padding = copy.has_value ? TW_PADS_WITH_VALUE : b.left || b.right ? TW_PADS_WITH_FIRST : TW_PADS_WITH_ANYTHING;
    move_in_loops(pipe, b);
}

static void copy_blocks_to_l1(tw_pipe *pipe) {
    STRIDED_OPERANDS(copy, pipe);
    move_in_loops(
        pipe, (tw_bursts){copy.count, copy.bytes * TW_BLOCK, copy.to_stride * TW_BLOCK, copy.from_stride * TW_BLOCK});
}

#define LOAD(kind, source_kind, space)                                                                                 \
    TW_POINTER(0, "dst", kind, space, TW_BLOCK), TW_POINTER(1, "src", source_kind, TW_GLOBAL, 0)
#define STORE(kind, source_kind)                                                                                       \
    TW_POINTER(0, "dst", kind, TW_GLOBAL, 0), TW_POINTER(1, "src", source_kind, TW_UB, TW_BLOCK)
#define BURSTS(most) TW_NUMBER(2, "n_burst", 0, MAX_BURSTS), TW_NUMBER(3, "len_burst", 0, most)
#define FROM_STRIDE(most) TW_NUMBER(4, "src_stride", 0, most)
#define TO_STRIDE(most) TW_NUMBER(5, "dst_stride", 0, most)
#define PADDING                                                                                                        \
    TW_NUMBER(6, "left_padding_num", 0, TW_BLOCK), TW_NUMBER(7, "right_padding_num", 0, TW_BLOCK),                     \
        TW_NUMBER(8, "enable_constant_pad", 0, 1)
const tw_call_form tw_form_gm2ub_950 = {
    TW_ON_VECTOR,
    PIPE_MTE2,
    copy_bytes,
    TW_FIELDS(LOAD(ADDRESS, ADDRESS, TW_UB), BURSTS(UINT16_MAX), FROM_STRIDE(UINT16_MAX), TO_STRIDE(UINT16_MAX)),
    2,
    true};
const tw_call_form tw_form_ub2gm_950 = {
    TW_ON_VECTOR,
    PIPE_MTE3,
    copy_bytes,
    TW_FIELDS(STORE(ADDRESS, ADDRESS), BURSTS(UINT16_MAX), TO_STRIDE(UINT16_MAX), FROM_STRIDE(UINT16_MAX)),
    2,
    true};
const tw_call_form tw_form_gm2ub_align_950 = {TW_ON_VECTOR,
                                              PIPE_MTE2,
                                              copy_bytes,
                                              TW_FIELDS(LOAD(RESULT, SOURCE, TW_UB), BURSTS(MAX_BURST_BYTES), PADDING,
                                                        TW_CACHE_POLICY, FROM_STRIDE(TW_LONG_STRIDE),
                                                        TO_STRIDE(MAX_BURST_BYTES)),
                                              2,
                                              true};
const tw_call_form tw_form_ub2gm_align_950 = {TW_ON_VECTOR,
                                              PIPE_MTE3,
                                              copy_bytes,
                                              TW_FIELDS(STORE(RESULT, SOURCE), BURSTS(MAX_BURST_BYTES), TW_CACHE_POLICY,
                                                        TO_STRIDE(TW_LONG_STRIDE), FROM_STRIDE(MAX_BURST_BYTES)),
                                              2,
                                              true};
const tw_call_form tw_form_gm2l1_align = {TW_ON_CUBE,
                                          PIPE_MTE2,
                                          copy_bytes,
                                          TW_FIELDS(LOAD(RESULT, SOURCE, TW_L1), BURSTS(MAX_BURST_BYTES), PADDING,
                                                    TW_CACHE_POLICY, FROM_STRIDE(TW_LONG_STRIDE),
                                                    TO_STRIDE(MAX_BURST_BYTES)),
                                          0,
                                          true};
const tw_call_form tw_form_gm2l1_950 = {TW_ON_CUBE,
                                        PIPE_MTE2,
                                        copy_blocks_to_l1,
                                        TW_FIELDS(LOAD(ADDRESS, ADDRESS, TW_L1), BURSTS(UINT16_MAX),
                                                  TW_ZERO("pad_func_mode"), FROM_STRIDE(TW_LONG_STRIDE),
                                                  TO_STRIDE(UINT16_MAX)),
                                        0,
                                        true};

static void copy_to_fractals(tw_pipe *pipe) {
    TW_OPERANDS(copy, pipe->current->operands, to, from, pitch, rows, columns, from_stride);
    const uint16_t *nz = pipe->current->modes.nz;
    if (!nz[1] && !nz[2])
        TW_PIPE_FINDING(pipe, "%s comes before asc_set_gm2l1_nz_para has given its strides", pipe->current->call->name);
    int64_t block = TW_BLOCK;
    tw_time_transfer(pipe, TW_GM_TO_L1,
                     tw_move_to_fractals(pipe, (tw_to_fractals){nz[0], copy.rows, copy.columns, copy.from_stride,
                                                                copy.pitch, nz[2] * block, nz[1] * block, nz[3] * block,
                                                                pipe->current->call->variant}));
}

const tw_call_form tw_form_nd2nz_950 = {
    TW_ON_CUBE,
    PIPE_MTE2,
    copy_to_fractals,
    TW_FIELDS(LOAD(RESULT, SOURCE, TW_L1), TW_NUMBER(2, "loop1_src_stride", 0, TW_LONG_STRIDE), TW_CACHE_POLICY,
              TW_NUMBER(3, "n_value", 0, UINT16_MAX), TW_NUMBER(4, "d_value", 0, MAX_BURST_BYTES),
              TW_NUMBER(5, "loop4_src_stride", 0, TW_LONG_STRIDE), TW_ZERO("smallc0_en")),
    0,
    true};

/* ---- Five axes, element by element ---- */

typedef struct {
    int64_t extent, left, right, to_stride, from_stride; /* the strides in bytes */
} axis;

/* `is_padding`: an outer axis is outside the source. Returns the elements written. */
static int64_t copy_axis(tw_pipe *pipe, const axis *axes, int at, tw_spot to, tw_spot from, bool is_padding) {
    const tw_instruction *instruction = pipe->current;
    int64_t size = tw_bytes(instruction->dtype), count = 0;
    const axis *a = &axes[at];
    bool has_value = instruction->operands[9];
    if (at == 0) {
        tw_access_rows(pipe, to, a->left + a->extent + a->right, size, a->to_stride, TW_SIM_WRITES);
        if (!(is_padding && has_value))
            tw_access_rows(pipe, from, a->extent, size, a->from_stride, TW_SIM_READS);
        if (!pipe->core->npu->has_data)
            return a->left + a->extent + a->right;
    }
    for (int64_t i = -a->left; i < a->extent + a->right; i++, to.offset += a->to_stride) {
        int64_t nearest = tw_smaller(tw_larger(i, 0), a->extent - 1);
        tw_spot source = tw_after(from, nearest * a->from_stride);
        bool pads = is_padding || nearest != i;
        count += at ? copy_axis(pipe, axes, at - 1, to, source, pads) : 1;
        if (!at && pads && has_value)
            tw_write_bytes(pipe, to, size, &instruction->modes.words[TW_NDIM_PAD_VALUE],
                           (const uint8_t[]){TW_DEFINED, TW_DEFINED, TW_DEFINED, TW_DEFINED});
        else if (!at)
            tw_move_bytes(pipe, to, source, size);
    }
    return count;
}

static void copy_axes(tw_pipe *pipe) {
    const tw_instruction *instruction = pipe->current;
    const int64_t *words = instruction->modes.words, size = tw_bytes(instruction->dtype);
    axis axes[AXES];
    for (int i = 0; i < AXES; i++) {
        int64_t padding =
            i ? words[TW_NDIM_PADDING] >> 16 * (i - 1) : instruction->operands[7] | instruction->operands[8] << 8;
        axes[i] = (axis){instruction->operands[2 + i], padding & UINT8_MAX, padding >> 8 & UINT8_MAX,
                         words[TW_NDIM_STRIDES + 2 * i] * size, words[TW_NDIM_STRIDES + 2 * i + 1] * size};
    }
    tw_spot to = tw_spot_of(pipe, 0);
    int64_t count = copy_axis(pipe, axes, AXES - 1, to, tw_spot_of(pipe, 1), false);
    bool is_dense = axes->to_stride == size && axes->from_stride == size;
    tw_time_transfer(pipe, TW_GM_TO_UB, count * (is_dense ? size : TW_BLOCK));
}

#define EXTENT(i) TW_NUMBER(2 + (i), "loop" #i "_size", 1, MAX_EXTENT)
const tw_call_form tw_form_ndim = {
    TW_ON_VECTOR,
    PIPE_MTE2,
    copy_axes,
    TW_FIELDS(TW_POINTER(0, "dst", RESULT, TW_UB, 0), TW_POINTER(1, "src", SOURCE, TW_GLOBAL, 0), EXTENT(0), EXTENT(1),
              EXTENT(2), EXTENT(3), EXTENT(4), TW_NUMBER(7, "loop0_lp_count", 0, UINT8_MAX),
              TW_NUMBER(8, "loop0_rp_count", 0, UINT8_MAX), TW_NUMBER(9, "padding_mode", 0, 1), TW_CACHE_POLICY),
    0,
    true};

/* ---- Between local memories ---- */

static void move_blocks(tw_pipe *pipe, tw_spot to, tw_route_kind route, int64_t unit) {
    TW_OPERANDS(copy, pipe->current->operands, to, from, count, length, from_gap, to_gap);
    tw_bursts b = {copy.count, copy.length * unit, (copy.length + copy.to_gap) * unit,
                   copy.length * unit + copy.from_gap * TW_BLOCK};
    if (pipe->current->is_short)
        b = (tw_bursts){1, pipe->current->operands[TW_SHORT_SLOT]};
    if (b.bytes % unit)
        TW_PIPE_FINDING(pipe, "misaligned: %s moves whole blocks of %" PRId64 " bytes, not %" PRId64,
                        pipe->current->call->name, unit, b.bytes);
    tw_time_transfer(pipe, route, tw_move_bursts(pipe, to, tw_spot_of(pipe, 1), b));
}

static void copy_to_l1(tw_pipe *pipe) { move_blocks(pipe, tw_spot_of(pipe, 0), TW_BETWEEN_UB_AND_L1, TW_BLOCK); }

static void copy_to_ub(tw_pipe *pipe) {
    tw_spot to = {tw_partner_memory(pipe, pipe->current->operands[6]), tw_spot_of(pipe, 0).offset};
    move_blocks(pipe, to, TW_BETWEEN_UB_AND_L1, TW_BLOCK);
}

static void copy_scales(tw_pipe *pipe) { move_blocks(pipe, tw_spot_of(pipe, 0), TW_TO_TABLE, INT64_C(2) * TW_BLOCK); }

/* The table holds 32 bits for each column, so a bias of 16 bits must be converted on the way. */
static void copy_bias(tw_pipe *pipe) {
    TW_OPERANDS(copy, pipe->current->operands, to, from, count, blocks, from_gap, to_gap, converts);
    tw_spot to = {&pipe->core->memories[TW_BIAS_TABLE], copy.to};
    tw_dtype dtype = tw_stored_as(pipe->current->types[1]);
    if (!copy.converts && tw_bytes(dtype) != 2) {
        move_blocks(pipe, to, TW_TO_TABLE, TW_BLOCK);
        return;
    }
    if ((dtype != TW_F16 && dtype != TW_BF16) || !copy.converts)
        TW_PIPE_FINDING(
            pipe,
            "the simulator models asc_copy_l12bt with conv_control for half and bfloat16, and without it for 32 bits");
    tw_spot from = tw_spot_of(pipe, 1);
    tw_time_transfer(pipe, TW_TO_TABLE, 2 * copy.count * copy.blocks * TW_BLOCK);
    for (int64_t i = 0; i < copy.count * copy.blocks; i++) {
        tw_spot source = tw_after(from, (i + i / copy.blocks * copy.from_gap) * TW_BLOCK),
                at = tw_after(to, (2 * i + i / copy.blocks * copy.to_gap) * TW_BLOCK);
        float values[TW_FRACTAL_SIDE];
        uint8_t marks[TW_BLOCK], wide_marks[sizeof values];
        tw_access_bytes(pipe, source, TW_BLOCK, TW_SIM_READS);
        tw_access_bytes(pipe, at, sizeof values, TW_SIM_WRITES);
        tw_widen_array(dtype, values, tw_bytes_at(source), TW_FRACTAL_SIDE);
        tw_read_marks(pipe, source, TW_BLOCK, marks);
        for (size_t byte = 0; byte < sizeof values; byte++)
            wide_marks[byte] = marks[byte / 2];
        tw_write_bytes(pipe, at, sizeof values, values, wide_marks);
    }
}

#define BETWEEN(to, alignment, from)                                                                                   \
    TW_POINTER(0, "dst", ADDRESS, to, alignment), TW_POINTER(1, "src", ADDRESS, from, TW_BLOCK)
#define GAPS BURSTS(UINT16_MAX), TW_NUMBER(4, "src_gap", 0, UINT16_MAX), TW_NUMBER(5, "dst_gap", 0, UINT16_MAX)
const tw_call_form tw_form_ub2l1 = {TW_ON_VECTOR, PIPE_MTE3, copy_to_l1,
                                    TW_FIELDS(BETWEEN(TW_L1, TW_BLOCK, TW_UB), GAPS), 2};
const tw_call_form tw_form_l12ub = {
    TW_ON_CUBE, PIPE_MTE1, copy_to_ub,
    TW_FIELDS(BETWEEN(TW_UB, TW_BLOCK, TW_L1), TW_NUMBER(6, "sub_blockid", 0, 1), GAPS)};
const tw_call_form tw_form_l12fb = {TW_ON_CUBE, PIPE_FIX, copy_scales,
                                    TW_FIELDS(BETWEEN(TW_FIXPIPE_BUFFER, 128, TW_L1), GAPS), 2};
const tw_call_form tw_form_l12bt = {TW_ON_CUBE, PIPE_MTE1, copy_bias,
                                    TW_FIELDS(TW_NUMBER(0, "dst", 0, UINT16_MAX),
                                              TW_POINTER(1, "src", ADDRESS, TW_L1, TW_BLOCK),
                                              TW_NUMBER(6, "conv_control", 0, 1), GAPS),
                                    2};
