/* The Cube unit's product, and the unit flags that hand it on.
 *
 * A fractal is 16 rows of 32 bytes. L0A holds rows of fractals (Zz) on the A2, and columns (Nz) on the 950. L0B holds
 * B transposed, in columns of fractals (Zn). L0C holds strips of 16 columns, each row by row (Nz). */
#include "sim/ascend/npu.h"
#include "sim/numbers.h"

#include <math.h>

enum {
    SIDE = TW_FRACTAL_SIDE,
    STRIP_ROW = TW_STRIP_ROW,
    UNIT = 512,
    SCALED_RUN = 32 /* elements that share a scale */
};

static bool has_data(const tw_pipe *pipe) { return pipe->core->npu->has_data; }

/* ---- Unit flags. A product waits until each piece of L0C is empty, a copy until it is full; mode 3 flips it ---- */

typedef struct tw_unit {
    bool is_full;
    uint32_t site; /* of the instruction that flipped it, as is the rest */
    int32_t clock;
    double start, end;
} tw_unit;

enum { UNIT_FLIPS = 3 };

tw_strips tw_strips_of(tw_pipe *pipe) {
    const int64_t *operands = pipe->current->operands;
    if (pipe->kind == PIPE_M) {
        int64_t bytes = tw_round_up(operands[3], SIDE) * STRIP_ROW;
        return (tw_strips){tw_spot_of(pipe, 0), operands[4] ? tw_ceil_quotient(operands[5], SIDE) : 0, bytes, bytes};
    }
    return (tw_strips){tw_spot_of(pipe, 1), tw_ceil_quotient(operands[2], SIDE), operands[3] * STRIP_ROW,
                       operands[5] * STRIP_ROW};
}

typedef enum { ASK, FLIP } unit_action;

/* Returns whether all are as the pipe needs them, and leaves in *end when the other pipe is done with them. */
static bool visit_units(tw_pipe *pipe, unit_action action, double start, double *end) {
    tw_core *core = pipe->core;
    tw_strips s = tw_strips_of(pipe);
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

bool tw_has_units(tw_pipe *pipe) {
    int64_t mode = pipe->current->operands[TW_UNIT_FLAG_SLOT];
    if (mode == 1)
        TW_PIPE_FINDING(pipe, "%s is given the reserved unit flag 1\tUse 0, 2 or 3.", pipe->current->call->name);
    pipe->time.not_before = 0;
    if (!mode || visit_units(pipe, ASK, 0, &pipe->time.not_before))
        return true;
    pipe->awaited = pipe->core->units;
    return false;
}

void tw_pass_units(tw_pipe *pipe) {
    tw_core *core = pipe->core;
    if (pipe->current->operands[TW_UNIT_FLAG_SLOT] != UNIT_FLIPS)
        return;
    double handover = core->npu->model->unit_handover, end = pipe->time.end, next = pipe->time.next;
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
    int type;
    tw_spot place, scales;                /* the second has no memory if there are none */
    int64_t groups, group_pitch, k_pitch; /* lots of 16 rows, and the bytes between fractals */
    float *values;                        /* of int8 too, whose products a float holds exactly */
    float *factors;                       /* the scales of each row of A, or each column of B */
    uint8_t *marks;                       /* the least of each row of A, or each column of B */
    bool is_defined;
} operand;

static int64_t per_block(int type) { return tw_is_nibble(type) ? 2 * TW_BLOCK : TW_BLOCK / tw_bytes((tw_dtype)type); }

static void widen(const tw_modes *modes, int type, float *to, const uint8_t *from, int64_t count) {
    if (tw_is_nibble(type) || type == TW_I8) {
        for (int64_t i = 0; i < count; i++)
            to[i] = type == TW_I8 ? (float)(int8_t)from[i] : tw_widen_nibble(type, from[i / 2] >> i % 2 * 4);
        return;
    }
    tw_widen_array((tw_dtype)type, to, from, count);
    for (int64_t i = 0; type == TW_F32 && modes->uses_hf32 && i < count; i++) {
        uint32_t bits; /* HF32 keeps 11 bits of the fraction */
        memcpy(&bits, &to[i], sizeof bits);
        bool tie_goes_up = modes->hf32_rounds_ties_up || (!modes->hf32_rounds_ties_down && bits >> 12 & 1);
        if (to[i] == to[i])
            bits = (bits + 0x7ff + tie_goes_up) & ~UINT32_C(0xfff);
        memcpy(&to[i], &bits, sizeof bits);
    }
}

static int64_t scale_bytes(int64_t k) { return tw_ceil_quotient(k, INT64_C(2) * SCALED_RUN) * TW_BLOCK; }

static void unpack_scales(tw_pipe *pipe, operand *out, int64_t k) {
    float *factor = out->factors;
    for (int64_t row = 0; row < out->groups * SIDE; row++) {
        for (int64_t run = 0; run * SCALED_RUN < k; run++) {
            tw_spot at =
                tw_after(out->scales, row / SIDE * scale_bytes(k) + run / 2 * TW_BLOCK + row % SIDE * 2 + run % 2);
            uint8_t mark, exponent = *tw_bytes_at(at);
            out->is_defined &= tw_read_marks(pipe, at, 1, &mark) == TW_DEFINED;
            out->marks[row] = (uint8_t)tw_smaller(out->marks[row], mark);
            *factor++ = exponent == UINT8_MAX ? NAN : ldexpf(1, exponent - INT8_MAX);
        }
    }
}

/* Reads rows of k elements. A goes out row by row, and B in strips of 16 columns. */
static void unpack(tw_pipe *pipe, operand *out, int64_t k, bool is_b) {
    int64_t width = per_block(out->type);
    memset(out->marks, TW_DEFINED, (size_t)(out->groups * SIDE));
    out->is_defined = true;
    for (int64_t group = 0; group < out->groups; group++) {
        float *values = out->values + group * SIDE * k;
        for (int64_t first = 0; first < k; first += width) {
            tw_spot at = tw_after(out->place, group * out->group_pitch + first / width * out->k_pitch);
            float fractal[2 * TW_FRACTAL];
            uint8_t marks[TW_FRACTAL];
            int64_t count = tw_smaller(width, k - first);
            widen(&pipe->current->modes, out->type, fractal, tw_bytes_at(at), SIDE * width);
            for (int64_t row = 0; row < SIDE; row++)
                for (int64_t i = 0; i < count; i++)
                    values[is_b ? (first + i) * SIDE + row : row * k + first + i] = fractal[row * width + i];
            if (tw_read_marks(pipe, at, TW_FRACTAL, marks) == TW_DEFINED)
                continue;
            out->is_defined = false;
            for (int64_t row = 0; row < SIDE; row++)
                out->marks[group * SIDE + row] = (uint8_t)tw_smaller(
                    out->marks[group * SIDE + row],
                    tw_least_mark(marks + row * TW_BLOCK, tw_ceil_quotient(count * TW_BLOCK, width)));
        }
    }
    if (out->scales.memory)
        unpack_scales(pipe, out, k);
}

/* With m = 1, A may be a plain vector. */
static void unpack_vector(tw_pipe *pipe, operand *out, int64_t k) {
    uint8_t marks[4096 * sizeof(float)];
    memset(out->values, 0, (size_t)(SIDE * k) * sizeof(float));
    widen(&pipe->current->modes, out->type, out->values, tw_bytes_at(out->place), k);
    memset(out->marks, tw_read_marks(pipe, out->place, k * tw_bytes(pipe->current->dtype), marks), SIDE);
    out->is_defined = false;
}

static void multiply_integers(uint32_t *c, const float *a, const float *b, int64_t m, int64_t k) {
    for (int64_t row = 0; row < m; row++)
        for (int64_t i = 0; i < k; i++)
            for (int64_t column = 0; column < SIDE; column++)
                c[row * SIDE + column] += (uint32_t)(int32_t)(a[row * k + i] * b[i * SIDE + column]);
}

/* A run's sum takes both its scales at once, so one that is huge may cancel one that is tiny. */
static void multiply_scaled(float *c, const operand *a, const operand *b, int64_t strip, int64_t k) {
    int64_t runs = tw_ceil_quotient(k, SCALED_RUN);
    const float *columns = b->values + strip * SIDE * k, *factors = b->factors + strip * SIDE * runs;
    for (int64_t row = 0; row < a->groups * SIDE; row++) {
        for (int64_t run = 0; run < runs; run++) {
            float sums[SIDE] = {0};
            for (int64_t i = run * SCALED_RUN; i < tw_smaller(k, (run + 1) * SCALED_RUN); i++)
                for (int column = 0; column < SIDE; column++)
                    sums[column] += a->values[row * k + i] * columns[i * SIDE + column];
            for (int column = 0; column < SIDE; column++)
                c[row * SIDE + column] +=
                    (float)((double)sums[column] * a->factors[row * runs + run] * factors[column * runs + run]);
        }
    }
}

#define PRODUCT_OPERANDS(name, pipe)                                                                                   \
    TW_OPERANDS(name, (pipe)->current->operands, c, a, b, m, k, n, unit_flag, aligns_k, adds_bias, clears,             \
                keeps_fractals)

static void check_types(tw_pipe *pipe) {
    const tw_instruction *instruction = pipe->current;
    unsigned both = 1U << instruction->types[1] | 1U << instruction->types[2];
    if ((instruction->dtype == TW_I8) != (instruction->result_dtype == TW_I32) ||
        (instruction->types[1] != instruction->types[2] && both != TW_FP8 && both != TW_FP4))
        TW_PIPE_FINDING(pipe, "%s cannot sum products of %s and %s in %s", instruction->call->name,
                        tw_type_name(instruction->types[1]), tw_type_name(instruction->types[2]),
                        tw_type_name(instruction->types[0]));
}

/* What a strip's sums start from. A bias starts at the start of its table. */
static void start_strip(tw_pipe *pipe, const tw_strips *c, int64_t strip, uint8_t *marks) {
    PRODUCT_OPERANDS(product, pipe);
    tw_spot place = tw_after(c->place, strip * c->pitch),
            bias = {&pipe->core->memories[TW_BIAS_TABLE], strip * STRIP_ROW};
    if (product.clears) {
        memset(tw_bytes_at(place), 0, (size_t)c->bytes);
        memset(marks, TW_DEFINED, (size_t)c->bytes);
    } else if (product.adds_bias) {
        for (int64_t at = 0; at < c->bytes; at += STRIP_ROW) {
            memcpy(tw_bytes_at(place) + at, tw_bytes_at(bias), STRIP_ROW);
            tw_read_marks(pipe, bias, STRIP_ROW, marks + at);
        }
    } else {
        tw_read_marks(pipe, place, c->bytes, marks);
    }
}

static void compute(tw_pipe *pipe, const tw_strips *c, operand *left, operand *right, bool is_vector) {
    PRODUCT_OPERANDS(product, pipe);
    int64_t rows = left->groups * SIDE, columns = c->count * SIDE, k = product.k;
    int64_t runs = left->scales.memory ? tw_ceil_quotient(k, SCALED_RUN) : 0;
    left->values = tw_scratch(pipe->core->npu, (rows + columns) * ((k + runs) * 4 + 1) + c->bytes);
    right->values = left->values + rows * k;
    left->factors = right->values + columns * k;
    right->factors = left->factors + rows * runs;
    left->marks = (uint8_t *)(right->factors + columns * runs);
    right->marks = left->marks + rows;
    if (is_vector)
        unpack_vector(pipe, left, k);
    else
        unpack(pipe, left, k, false);
    unpack(pipe, right, k, true);
    for (int64_t strip = 0; strip < c->count; strip++) {
        tw_spot place = tw_after(c->place, strip * c->pitch);
        uint8_t *sums = tw_bytes_at(place), *marks = right->marks + columns;
        start_strip(pipe, c, strip, marks);
        if (left->type == TW_I8)
            multiply_integers((uint32_t *)sums, left->values, right->values + strip * SIDE * k, rows, k);
        else if (runs)
            multiply_scaled((float *)sums, left, right, strip, k);
        else
            tw_multiply_matrices((float *)sums, left->values, right->values + strip * SIDE * k, rows, SIDE, k);
        bool is_whole = left->is_defined && right->is_defined && product.m == rows && (strip + 1) * SIDE <= product.n;
        for (int64_t i = 0; !is_whole && i < rows * SIDE; i++) {
            int64_t row = i / SIDE, column = strip * SIDE + i % SIDE;
            int64_t mark = row < product.m && column < product.n ? tw_smaller(left->marks[row], right->marks[column])
                                                                 : TW_UNWRITTEN;
            memset(marks + 4 * i, (int)tw_smaller(mark, marks[4 * i]), 4);
        }
        memcpy(place.memory->marks + place.offset, marks, (size_t)c->bytes);
    }
}

static void multiply(tw_pipe *pipe) {
    const tw_instruction *instruction = pipe->current;
    PRODUCT_OPERANDS(product, pipe);
    check_types(pipe);
    if (!product.m || !product.k || !product.n)
        return;
    tw_core *core = pipe->core;
    const tw_model *model = core->npu->model;
    tw_strips c = tw_strips_of(pipe);
    operand left = {instruction->types[1], tw_spot_of(pipe, 1), .groups = tw_ceil_quotient(product.m, SIDE)};
    operand right = {instruction->types[2], tw_spot_of(pipe, 2), {0}, c.count, TW_FRACTAL, c.count * TW_FRACTAL};
    int64_t deep = tw_ceil_quotient(product.k, per_block(left.type));
    left.k_pitch = (model->a_is_in_columns ? left.groups : 1) * TW_FRACTAL;
    left.group_pitch =
        (model->a_is_in_columns ? 1 : tw_round_up(deep, left.type == TW_F32 && product.aligns_k ? 2 : 1)) * TW_FRACTAL;
    bool is_vector = product.m == 1 && !product.keeps_fractals, is_scaled = instruction->call->variant;
    if (is_scaled && is_vector)
        TW_PIPE_FINDING(pipe, "the simulator does not model %s on a plain vector\tSet disable_gemv.",
                        instruction->call->name);
    if (is_vector)
        tw_access_bytes(pipe, left.place, product.k * tw_bytes(instruction->dtype), TW_SIM_READS);
    else
        tw_access_rows(pipe, left.place, left.groups, deep * TW_FRACTAL,
                       model->a_is_in_columns ? deep * TW_FRACTAL : left.group_pitch, TW_SIM_READS);
    tw_access_bytes(pipe, right.place, deep * c.count * TW_FRACTAL, TW_SIM_READS);
    if (is_scaled) {
        left.scales = (tw_spot){&core->memories[TW_SCALES_A], left.place.offset / 16};
        right.scales = (tw_spot){&core->memories[TW_SCALES_B], right.place.offset / 16};
        tw_access_bytes(pipe, left.scales, left.groups * scale_bytes(product.k), TW_SIM_READS);
        tw_access_bytes(pipe, right.scales, right.groups * scale_bytes(product.k), TW_SIM_READS);
    }
    if (product.adds_bias && !product.clears)
        tw_access_bytes(pipe, (tw_spot){&core->memories[TW_BIAS_TABLE]}, c.count * STRIP_ROW, TW_SIM_READS);
    tw_access_bytes(pipe, c.place, c.count * c.bytes, TW_SIM_WRITES);
    if (left.groups * c.count >= model->self_ordering_fractals)
        pipe->knowledge[pipe->agent] = pipe->clock;
    bool is_hf32 = left.type == TW_F32 && instruction->modes.uses_hf32;
    int64_t cycles = left.groups * c.count * deep * per_block(left.type) /
                     (is_hf32 ? model->hf32_k_per_cycle : model->k_per_cycle[left.type]);
    tw_occupy(pipe, (double)cycles + model->multiply_overhead, model->multiply_latency);
    tw_pass_units(pipe);
    if (has_data(pipe))
        compute(pipe, &c, &left, &right, is_vector);
}

#define PRODUCT(...)                                                                                                   \
    {                                                                                                                  \
        TW_ON_CUBE, PIPE_M, multiply,                                                                                  \
            TW_FIELDS(TW_POINTER(0, "c_matrix", RESULT, TW_L0C, SIDE *STRIP_ROW),                                      \
                      TW_POINTER(1, "a_matrix", SOURCE, TW_L0A, TW_FRACTAL),                                           \
                      TW_POINTER(2, "b_matrix", ADDRESS, TW_L0B, TW_FRACTAL), TW_NUMBER(3, "left_height", 0, 4095),    \
                      TW_NUMBER(4, "n_dim", 0, 4095), TW_NUMBER(5, "right_width", 0, 4095),                            \
                      TW_NUMBER(TW_UNIT_FLAG_SLOT, "unit_flag", 0, 3), __VA_ARGS__,                                    \
                      {"c_matrix_init_val", 9, TW_FIELD_BITS}),                                                        \
            .may_start = tw_has_units                                                                                  \
    }
const tw_call_form tw_form_mmad =
    PRODUCT(TW_NUMBER(7, "k_direction_align", 0, 1), TW_MODELLED(8, "c_matrix_source", 0, 0));
const tw_call_form tw_form_mmad_950 =
    PRODUCT(TW_NUMBER(10, "disable_gemv", 0, 1), TW_NUMBER(8, "c_matrix_source", 0, 1));
