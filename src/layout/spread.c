#include "layout/spread.h"

#include "base/integer.h"

void tw_make_spread(tw_layout *layout) {
    tw_layout_merge(layout);
    tw_layout merged = *layout;
    layout->count = 0;
    TW_EACH_DIGIT (whole, &merged) {
        tw_digit rest = *whole;
        for (int64_t prime = 2; rest.place == TW_IN_THREAD && rest.radix > 1;) {
            if (rest.radix % prime) {
                prime++;
                continue;
            }
            layout->digits[layout->count++] = (tw_digit){rest.axis, TW_IN_THREAD, prime, rest.weight, rest.stride};
            rest.radix /= prime;
            rest.weight *= prime;
            rest.stride *= prime;
        }
    }
}

/* The thread digit of least weight from `weight` up; NULL if there is none. */
static const tw_digit *next_on_axis(const tw_layout *spread, int axis, int64_t weight) {
    const tw_digit *next = NULL;
    TW_EACH_DIGIT (digit, spread)
        if (digit->axis == axis && digit->weight >= weight && (!next || digit->weight < next->weight))
            next = digit;
    return next;
}

enum { HALF_ROWS = 8 };

/* Tensor cores take a lane's neighbouring columns, then the two halves of 16 rows, then other columns and other rows.
 */
static int turn_in_product(const tw_digit *digit) {
    return digit->axis ? (digit->weight == 1 ? 0 : 2) : digit->weight <= HALF_ROWS ? 1 : 3;
}

static bool comes_first(const tw_digit *a, const tw_digit *b, bool is_accumulator) {
    int gap = is_accumulator ? turn_in_product(a) - turn_in_product(b) : b->axis - a->axis;
    return gap ? gap < 0 : a->weight < b->weight;
}

/* An instruction takes the two halves of one tile's 16 rows from neighbouring registers, and the next tile's later. */
static void part_tile_rows(tw_ir *ir, tw_layout *slots) {
    for (tw_digit *digit = slots->digits; digit < slots->digits + slots->count; digit++)
        if (digit->axis == 0 && digit->weight == HALF_ROWS && digit->radix % 2 == 0) {
            tw_layout_add(ir, slots, (tw_digit){0, TW_IN_OFFSET, digit->radix / 2, 2 * digit->weight});
            digit->radix = 2;
        }
}

bool tw_add_slots(tw_ir *ir, tw_layout *spread, int rank, const int64_t *shape, bool is_accumulator) {
    tw_layout slots = {0};
    int chained = 0;
    for (int axis = 0; axis < rank; axis++) {
        int64_t weight = 1;
        for (const tw_digit *digit; (digit = next_on_axis(spread, axis, weight)); chained++) {
            if (digit->weight % weight)
                return false;
            tw_layout_add(ir, &slots, (tw_digit){axis, TW_IN_OFFSET, digit->weight / weight, weight});
            weight = digit->weight * digit->radix;
        }
        tw_layout_add(ir, &slots, (tw_digit){axis, TW_IN_OFFSET, tw_ceil_quotient(shape[axis], weight), weight});
    }
    TW_EACH_DIGIT (digit, spread)
        chained += digit->axis == TW_REPLICA;
    if (chained != spread->count)
        return false;
    tw_layout_merge(spread);
    if (is_accumulator)
        part_tile_rows(ir, &slots);
    TW_EACH_DIGIT (slot, &slots) {
        tw_digit placed = *slot;
        placed.stride = 1;
        TW_EACH_DIGIT (other, &slots)
            if (comes_first(other, slot, is_accumulator))
                placed.stride = tw_saturating_multiply(placed.stride, other->radix);
        tw_layout_add(ir, spread, placed);
    }
    tw_layout_merge(spread);
    return true;
}

typedef enum { APART, INSIDE, ACROSS } overlap;

/* Of a digit with the part of its axis from `weight`, for `radix` steps or, if that is 0, without end. */
static overlap overlap_of(const tw_digit *digit, int64_t weight, int64_t radix) {
    if (weight % (digit->weight * digit->radix) == 0 || (radix && digit->weight % (weight * radix) == 0))
        return APART;
    return digit->weight % weight == 0 && radix % (digit->weight / weight * digit->radix) == 0 ? INSIDE : ACROSS;
}

static bool project_digit(tw_digit *digit, const tw_subscripts *subscripts) {
    const tw_subscript_term *found = NULL;
    TW_EACH (term, subscripts->terms) {
        overlap how = term->loop_axis == digit->axis ? overlap_of(digit, term->weight, term->radix) : APART;
        if (how == APART)
            continue;
        if (how == ACROSS || found || term->modulus % (digit->weight / term->weight * digit->radix))
            return false;
        found = term;
    }
    if (subscripts->tangled >> digit->axis & 1)
        return false;
    digit->axis = found ? found->axis : TW_REPLICA;
    digit->weight = found ? digit->weight / found->weight * found->factor : 1;
    return true;
}

bool tw_project(const tw_layout *loop, const tw_subscripts *subscripts, tw_layout *fragment, bool *is_shared) {
    *fragment = *loop;
    for (tw_digit *digit = fragment->digits; digit < fragment->digits + fragment->count; digit++) {
        if (digit->axis == TW_REPLICA)
            continue;
        if (!project_digit(digit, subscripts))
            return false;
        *is_shared |= digit->axis == TW_REPLICA;
    }
    return true;
}

bool tw_lift(const tw_layout *fragment, const tw_subscripts *subscripts, tw_layout *loop) {
    *loop = *fragment;
    for (tw_digit *digit = loop->digits; digit < loop->digits + loop->count; digit++) {
        if (digit->axis == TW_REPLICA)
            continue;
        const tw_subscript_term *found = NULL;
        TW_EACH (term, subscripts->terms)
            if (term->axis == digit->axis && digit->weight % term->factor == 0 &&
                (!found || term->factor > found->factor))
                found = term;
        if (!found)
            return false;
        digit->axis = found->loop_axis;
        digit->weight = digit->weight / found->factor * found->weight;
    }
    return true;
}

/* The digit of `spread` that covers the same coordinates, if one does. False if one only overlaps it. */
static bool find_twin(const tw_layout *spread, const tw_digit *digit, const tw_digit **twin) {
    *twin = NULL;
    TW_EACH_DIGIT (other, spread) {
        overlap how = other->axis == digit->axis ? overlap_of(digit, other->weight, other->radix) : APART;
        if (how == ACROSS)
            return false;
        if (how == INSIDE)
            *twin = other;
    }
    return true;
}

bool tw_plan_exchange(const tw_layout *from, const tw_layout *to, tw_exchange *exchange) {
    *exchange = (tw_exchange){0};
    int64_t threads = tw_layout_size(from, TW_IN_THREAD);
    const tw_digit *twin;
    TW_EACH_DIGIT (digit, from) {
        if (digit->axis == TW_REPLICA)
            continue;
        if (!find_twin(to, digit, &twin))
            return false;
        bool moves = !twin || twin->stride != digit->stride;
        if (moves && !tw_is_lane_bit(digit))
            return false;
        exchange->shuffles |= moves;
    }
    TW_EACH_DIGIT (digit, to) {
        if (digit->axis == TW_REPLICA)
            continue;
        if (!find_twin(from, digit, &twin))
            return false;
        if (!twin)
            exchange->picked.digits[exchange->picked.count++] = *digit;
    }
    return tw_layout_size(to, TW_IN_THREAD) <= threads && (!exchange->shuffles || threads % TW_WARP == 0);
}
