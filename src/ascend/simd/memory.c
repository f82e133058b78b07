/* Loads and stores. How an element's offset moves with the lane picks the instruction: not at all, by one, by one
 * within blocks that lie evenly apart, by two, or in any other way, which takes a register of indices. */
#include "ascend/select.h"
#include "ascend/simd/coder.h"
#include "base/integer.h"

enum {
    MOST_OVERRUN =
        4096, /* bytes past its tile at which an access with no active lane may start; UB has that to spare */
    MOST_SHORT_INDEX = 65535
};

typedef enum { SINGLE, ALIGNED, UNALIGNED, IN_BLOCKS, IN_PAIRS, SCATTERED } pattern;

typedef struct {
    pattern pattern;
    tw_buffer *buffer;
    tw_dtype dtype;                         /* as it lies in memory */
    tw_expr *offset, *start, *blocks_apart; /* within the version */
    tw_expr *version;
} place;

tw_expr *tw_offset_of(tw_ir *ir, const tw_buffer *buffer, tw_expr *const *indices) {
    tw_buffer version = *buffer;
    version.versions = 1;
    tw_expr *offset = tw_buffer_offset(ir, &version, indices);
    return offset->reads_memory ? offset : tw_simplify(ir, offset);
}

bool tw_stride_of(tw_ir *ir, tw_expr *offset, const tw_var *var, int64_t *stride) {
    return !offset->reads_memory && tw_linear_in(ir, offset, var, stride);
}

static tw_expr *at_lane(const tw_coder *c, tw_expr *offset, int64_t lane) {
    return tw_simplify(c->ir, tw_substitute(c->ir, offset, c->lane, tw_index(c->ir, lane)));
}

static bool is_in_blocks(const tw_coder *c, place *p) {
    tw_ir *ir = c->ir;
    int64_t block = tw_per_block(p->dtype);
    tw_expr *lane = tw_use(ir, c->lane), *apart = tw_simplify(ir, tw_sub(ir, at_lane(c, p->offset, block), p->start));
    if (apart->op != TW_INT || apart->integer <= 0 || apart->integer % block)
        return false;
    p->blocks_apart = tw_index(ir, apart->integer / block);
    tw_expr *within = tw_add(ir, tw_mul(ir, tw_over(ir, lane, block), apart), tw_modulo(ir, lane, block));
    return tw_prove_equal(ir, p->offset, tw_add(ir, p->start, within));
}

static place place_of(tw_coder *c, tw_buffer *buffer, tw_expr *const *indices, const tw_vector *stored) {
    tw_ir *ir = c->ir;
    bool is_store = stored;
    place p = {SCATTERED, buffer, buffer->dtype == TW_BOOL ? TW_U8 : buffer->dtype, tw_offset_of(ir, buffer, indices)};
    p.version = buffer->versions > 1 ? indices[buffer->rank] : NULL;
    if (stored && tw_bytes(stored->dtype) > tw_bytes(p.dtype)) {
        p.offset = tw_simplify(ir, tw_over(ir, p.offset, tw_bytes(stored->dtype) / tw_bytes(p.dtype)));
        p.dtype = stored->dtype;
    }
    if (buffer->space != TW_UB && buffer->space != TW_FRAGMENT)
        tw_refuse(c, buffer->space == TW_LOCAL ? "it uses a local array" : "it reaches a tensor element by element");
    if (c->reason || p.offset->reads_memory)
        return p;
    p.start = at_lane(c, p.offset, 0);
    bool is_always = tw_is_constant(c->condition, true), is_aligned = tw_divisor(p.start) % tw_per_block(p.dtype) == 0;
    tw_interval starts = tw_bounds(p.start);
    int64_t limit = (tw_version_bytes(buffer) + MOST_OVERRUN) / tw_bytes(p.dtype), stride;
    if (!tw_is_scalar(c, p.start) || (!is_always && (starts.min < 0 || starts.max >= limit)))
        return p;
    bool is_linear = tw_stride_of(ir, p.offset, c->lane, &stride), is_masked = is_store && !is_always;
    if (is_linear && stride == 0 && !is_masked)
        p.pattern = SINGLE;
    else if (is_linear && (stride == 1 || c->lane->max == 0))
        p.pattern = is_aligned ? ALIGNED : is_masked ? SCATTERED : UNALIGNED;
    else if (is_linear && stride == 2 && !is_store && tw_bytes(p.dtype) == c->slot &&
             (is_aligned || tw_divisor(tw_simplify(ir, tw_plus(ir, p.start, -1))) % tw_per_block(p.dtype) == 0))
        p.pattern = IN_PAIRS;
    else if (is_aligned && is_always && is_in_blocks(c, &p))
        p.pattern = IN_BLOCKS;
    return p;
}

/* A function takes each tile as a flat array, in each type that it needs. */
static tw_expr *pointer_to(tw_coder *c, const place *p, tw_dtype dtype) {
    tw_ir *ir = c->ir;
    tw_buffer *view = NULL;
    TW_EACH (known, c->views)
        view = known->tile == p->buffer && known->view->dtype == dtype ? known->view : view;
    int64_t bytes = tw_version_bytes(p->buffer), length = bytes * p->buffer->versions / tw_bytes(dtype);
    if (!view) {
        view = tw_new_buffer(ir, p->buffer->name, TW_UB, dtype, 1, &length);
        view->address = p->buffer->address;
        tw_emit(&c->ahead, tw_alloc(ir, view));
        TW_PUSH(ir->context, c->views, (tw_flat_view){p->buffer, view});
    }
    tw_expr *offset = tw_simplify(ir, tw_over(ir, p->start, tw_bytes(dtype) / tw_bytes(p->dtype)));
    if (p->version)
        offset = tw_add(ir, tw_times(ir, p->version, bytes / tw_bytes(dtype)), offset);
    return tw_address(ir, view, (tw_expr *[]){tw_passed_scalar(c, offset)});
}

/* Parts the offset into a scalar on a block boundary, which goes to `start`, and the rest, which it returns. */
static tw_expr *split_offset(tw_coder *c, place *p) {
    tw_ir *ir = c->ir;
    p->start = tw_index(ir, 0);
    if (p->offset->reads_memory)
        return p->offset;
    tw_affine all = tw_affine_of(ir, p->offset), start = {0}, rest = {.constant = all.constant};
    TW_EACH (term, all.terms) {
        bool is_aligned = tw_divisor(term->atom) * term->factor % tw_per_block(p->dtype) == 0;
        tw_add_term(ir, is_aligned && tw_is_scalar(c, term->atom) ? &start : &rest, term->atom, term->factor);
    }
    if (tw_affine_bounds(&rest).min < 0 || tw_affine_bounds(&start).min < 0)
        return p->offset;
    p->start = tw_affine_expr(ir, &start, TW_I32);
    return tw_affine_expr(ir, &rest, TW_I32);
}

/* Some narrow elements go by 16-bit indices, which in a wide slot are every other one, as are the active lanes. */
static tw_vector indices_of(tw_coder *c, place *p, bool are_short) {
    tw_expr *index = split_offset(c, p);
    if (are_short && tw_bounds(index).max > MOST_SHORT_INDEX &&
        tw_version_bytes(p->buffer) / tw_bytes(p->dtype) > MOST_SHORT_INDEX)
        tw_refuse(c, "it picks narrow elements from a large tile");
    return tw_viewed_as(tw_vector_of(c, index), are_short ? TW_U16 : TW_U32);
}

/* ---- Order within an iteration ---- */

tw_stmt *tw_memory_barrier(tw_ir *ir) { return tw_call(ir, "asc_mem_bar", TW_ARGS(tw_symbol(ir, TW_I32, "VV_ALL"))); }

static uint64_t bit_of(int touch) { return touch < 64 ? UINT64_C(1) << touch : 0; }

/* Registers order a store after the loads that its value comes from. Anything else takes a barrier. */
static uint64_t touch(tw_coder *c, const place *p, const tw_vector *stored) {
    for (int i = 0; i < c->touches.count; i++) {
        const tw_touch *earlier = &c->touches.items[i];
        bool is_ordered = !earlier->is_store && (!stored || stored->loads & bit_of(i));
        if (earlier->buffer != p->buffer || is_ordered ||
            (!p->offset->reads_memory && !earlier->offset->reads_memory &&
             tw_prove(c->ir, tw_binary(c->ir, TW_NE, earlier->offset, p->offset))))
            continue;
        tw_emit(&c->levels[c->depth].code, tw_memory_barrier(c->ir));
        TW_EACH (ordered, c->touches)
            ordered->buffer = NULL;
    }
    TW_PUSH(c->ir->context, c->touches, (tw_touch){p->buffer, p->offset, stored != NULL});
    return bit_of(c->touches.count - 1);
}

static bool is_written(const tw_coder *c, const tw_buffer *buffer) {
    TW_EACH (access, c->accesses)
        if (access->region.buffer == buffer && access->mode & TW_WRITES)
            return true;
    return false;
}

/* ---- Loads ---- */

static tw_vector spread(tw_coder *c, tw_vector packed) {
    tw_vector value = packed;
    for (int bytes = tw_bytes(packed.dtype); bytes < c->slot; bytes *= 2)
        value = tw_instruction(c, tw_unsigned_of(2 * bytes), "asc_unpack_lower",
                               TW_VECTORS(tw_viewed_as(value, tw_unsigned_of(bytes))), NULL, NULL);
    return tw_viewed_as(value, packed.dtype);
}

static tw_vector gather(tw_coder *c, place *p, int level) {
    bool is_bytes = tw_bytes(p->dtype) == 1;
    tw_vector indices = indices_of(c, p, is_bytes), active = tw_active_lanes(c);
    level = (int)tw_larger(tw_larger(level, tw_level_of(c, p->start)), tw_larger(indices.level, active.level));
    tw_vector value = tw_new_vector(c, is_bytes ? TW_U16 : p->dtype, level);
    value.is_partial = true;
    TW_INSTRUCT(c, level, "asc_gather", tw_operand_of(c, value), pointer_to(c, p, is_bytes ? TW_U8 : p->dtype),
                tw_operand_of(c, indices), tw_operand_of(c, active));
    return tw_viewed_as(value, p->dtype);
}

/* One load gives the even elements and the odd ones, so the other half is kept for whoever wants it. */
static tw_vector load_pairs(tw_coder *c, place *p, int level) {
    tw_ir *ir = c->ir;
    int parity = tw_divisor(p->start) % 2 != 0;
    p->start = tw_simplify(ir, tw_plus(ir, p->start, -parity));
    tw_region whole = tw_whole(ir, p->buffer);
    tw_expr *keys[2];
    for (int i = 0; i < 2; i++)
        keys[i] =
            tw_primitive(ir, p->dtype, i ? "odd" : "even", TW_ARGS(tw_load(ir, p->buffer, whole.start), p->start));
    TW_EACH (known, c->known)
        if (tw_same(known->expr, keys[parity]))
            return known->value;
    level = (int)tw_larger(level, tw_level_of(c, p->start));
    tw_vector halves[2] = {tw_new_vector(c, p->dtype, level), tw_new_vector(c, p->dtype, level)};
    TW_INSTRUCT(c, level, "asc_loadalign_deintlv", tw_operand_of(c, halves[0]), tw_operand_of(c, halves[1]),
                pointer_to(c, p, p->dtype));
    TW_PUSH(ir->context, c->known, (tw_known_vector){keys[!parity], halves[!parity]});
    return halves[parity];
}

static tw_vector load(tw_coder *c, place *p, int level) {
    if (p->pattern == SCATTERED)
        return gather(c, p, level);
    if (p->pattern == IN_PAIRS)
        return load_pairs(c, p, level);
    int bytes = tw_bytes(p->dtype), ratio = c->slot / bytes;
    tw_vector value = tw_new_vector(c, p->dtype, (int)tw_larger(level, tw_level_of(c, p->start)));
    value.reg->name = p->buffer->name;
    tw_expr *reg = tw_operand_of(c, value), *from = pointer_to(c, p, p->dtype);
    const char *name = p->pattern == SINGLE      ? "asc_loadalign_brc_elem"
                       : p->pattern == UNALIGNED ? "asc_load"
                       : ratio == 4              ? "asc_loadalign_unpack4"
                       : ratio == 2              ? "asc_loadalign_unpack"
                                                 : "asc_loadalign";
    if (p->pattern == IN_BLOCKS)
        TW_INSTRUCT(c, value.level, "asc_loadalign", reg, from, p->blocks_apart, tw_index(c->ir, 0),
                    tw_operand_of(c, tw_first_lanes(c, bytes, c->lane->max + 1)));
    else
        TW_INSTRUCT(c, value.level, name, reg, from);
    value.is_partial = p->pattern == IN_BLOCKS;
    return p->pattern == UNALIGNED || p->pattern == IN_BLOCKS ? spread(c, value) : value;
}

tw_vector tw_load_vector(tw_coder *c, const tw_expr *expr) {
    place p = place_of(c, expr->buffer, expr->args, NULL);
    tw_vector held;
    if (c->reason)
        return tw_new_vector(c, expr->dtype, 0);
    if (p.buffer->space == TW_FRAGMENT && tw_read_held(c, p.buffer, p.offset, &held))
        return held;
    bool may_change = is_written(c, p.buffer);
    uint64_t bit = may_change ? touch(c, &p, NULL) : 0;
    tw_vector value = load(c, &p, may_change ? c->depth : TW_IN_BLOCK);
    value.loads |= bit;
    if (expr->dtype != TW_BOOL)
        return value;
    return tw_vector_of(c, tw_cast(c->ir, TW_BOOL, tw_name_of(c, value)));
}

/* ---- Stores ---- */

static tw_vector pack(tw_coder *c, tw_vector value) {
    tw_vector packed = value;
    for (int bytes = c->slot; bytes > tw_bytes(value.dtype); bytes /= 2)
        packed = tw_instruction(c, tw_unsigned_of(bytes / 2), "asc_pack",
                                TW_VECTORS(tw_viewed_as(packed, tw_unsigned_of(bytes))), NULL, NULL);
    return tw_viewed_as(packed, value.dtype);
}

static void scatter(tw_coder *c, place *p, tw_vector value) {
    tw_vector indices = indices_of(c, p, tw_bytes(p->dtype) < 4), active = tw_active_lanes(c);
    value.dtype = tw_unsigned_of(tw_bytes(p->dtype));
    TW_INSTRUCT(c, c->depth, "asc_scatter", pointer_to(c, p, value.dtype), tw_operand_of(c, value),
                tw_operand_of(c, indices), tw_operand_of(c, active));
}

void tw_store_vector(tw_coder *c, const tw_region *element, tw_vector value) {
    tw_ir *ir = c->ir;
    place p = place_of(c, element->buffer, element->start, &value);
    if (c->reason || (p.buffer->space == TW_FRAGMENT && tw_write_held(c, p.buffer, p.offset, value)))
        return;
    if (value.dtype == TW_BOOL)
        value = tw_vector_of(c, tw_cast(ir, TW_U8, tw_name_of(c, value)));
    if (!tw_is_constant(c->condition, true))
        value.loads |= tw_active_lanes(c).loads;
    touch(c, &p, &value);
    int bytes = tw_bytes(p.dtype), ratio = c->slot / bytes;
    if (p.pattern == SCATTERED) {
        scatter(c, &p, value);
    } else if (p.pattern == SINGLE) {
        TW_INSTRUCT(c, c->depth, "asc_storealign_1st", pointer_to(c, &p, p.dtype), tw_operand_of(c, value));
    } else if (p.pattern == ALIGNED) {
        /* A packing store has the type of the slot. */
        value.dtype = ratio > 1 ? tw_unsigned_of(c->slot) : value.dtype;
        tw_vector active = tw_active_lanes(c);
        TW_INSTRUCT(c, c->depth,
                    ratio == 4   ? "asc_storealign_pack_quarter"
                    : ratio == 2 ? "asc_storealign_pack"
                                 : "asc_storealign",
                    pointer_to(c, &p, value.dtype), tw_operand_of(c, value), tw_operand_of(c, active));
    } else {
        tw_expr *packed = tw_operand_of(c, pack(c, value)), *count = tw_index(ir, c->lane->max + 1);
        tw_expr *to = pointer_to(c, &p, p.dtype);
        if (p.pattern == UNALIGNED)
            TW_INSTRUCT(c, c->depth, "asc_store", to, packed, count);
        else
            TW_INSTRUCT(c, c->depth, "asc_storealign", to, packed, p.blocks_apart, tw_index(ir, 0),
                        tw_operand_of(c, tw_first_lanes(c, bytes, count->integer)));
    }
    tw_forget_loads(c, p.buffer);
}
