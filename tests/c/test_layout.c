/* The layout algebra, against a table that is filled in digit by digit. */
#include "random.h"

#include "analysis/layout.h"

enum { RANK = 2 };

typedef struct {
    int64_t coordinates[RANK], places[2];
    bool is_first;
} point;

/* The point whose digits, in the order given, spell `number`. */
static point point_of(const tw_layout *layout, int64_t number) {
    point p = {.is_first = true};
    for (const tw_digit *digit = layout->digits; digit < layout->digits + layout->count; digit++) {
        int64_t value = number % digit->radix;
        number /= digit->radix;
        p.places[digit->place] += value * digit->stride;
        if (digit->axis == TW_REPLICA)
            p.is_first &= value == 0;
        else
            p.coordinates[digit->axis] += value * digit->weight;
    }
    return p;
}

/* Weights grow in one random order of the digits, and strides in another. */
static tw_layout random_layout(tw_ir *ir, bool has_threads) {
    tw_layout pushed = {0}, layout = {0};
    for (int count = between(0, 5); count > 0; count--) {
        int axis = between(has_threads ? TW_REPLICA : 0, RANK - 1);
        tw_layout_push(ir, &pushed, axis, ONE_OF(int, 1, 2, 2, 3, 4, 5, 8),
                       axis == TW_REPLICA || (has_threads && one_in(2)) ? TW_IN_THREAD : TW_IN_OFFSET);
    }
    while (pushed.count) {
        tw_digit *chosen = &pushed.digits[between(0, pushed.count - 1)];
        chosen->stride = tw_layout_size(&layout, chosen->place);
        tw_layout_add(ir, &layout, *chosen);
        *chosen = pushed.digits[--pushed.count];
    }
    return layout;
}

static tw_expr *new_index(tw_ir *ir, int64_t extent) { return tw_use(ir, tw_new_index(ir, "i", extent)); }

static void check_fragment(void *unused) {
    (void)unused;
    tw_ir *ir = tw_new_ir(&context, "k");
    tw_layout given = random_layout(ir, true);
    const tw_layout *layout = tw_layout_finish(ir, &given);
    int64_t threads = tw_layout_size(layout, TW_IN_THREAD), slots = tw_layout_size(layout, TW_IN_OFFSET), shape[RANK];
    CHECK(tw_layout_equal(layout, tw_layout_finish(ir, layout)));
    CHECK(threads * slots ==
          tw_layout_span(&given, 0) * tw_layout_span(&given, 1) * tw_layout_span(&given, TW_REPLICA));

    tw_expr *thread = new_index(ir, threads), *slot = new_index(ir, slots), *element[RANK];
    tw_layout_element(ir, layout, RANK, thread, slot, element);
    for (int axis = 0; axis < RANK; axis++)
        shape[axis] = between(1, (int)tw_layout_span(layout, axis));
    tw_expr *valid = tw_layout_is_valid(ir, RANK, shape, element),
            *first = tw_layout_is_first_replica(ir, layout, thread);
    /* A slot must be known without the thread, or the fragment could not stay in registers. */
    tw_expr *back = tw_layout_offset(ir, layout, element);
    check_at(__FILE__, __LINE__, !tw_mentions(back, thread->var), "a slot of its own", tw_print_expr(ir, back));

    for (int64_t number = 0, before = failures; number < threads * slots && failures == before; number++) {
        point p = point_of(&given, number);
        CHECK(value_of(element[0], p.places) == p.coordinates[0] && value_of(element[1], p.places) == p.coordinates[1]);
        CHECK(value_of(valid, p.places) == (p.coordinates[0] < shape[0] && p.coordinates[1] < shape[1]));
        CHECK(value_of(first, p.places) == p.is_first);
        CHECK(value_of(back, p.places) == p.places[TW_IN_OFFSET]);
    }
}

static void check_memory(void *unused) {
    (void)unused;
    tw_ir *ir = tw_new_ir(&context, "k");
    tw_layout given = random_layout(ir, false);
    int bits = given.swizzle.bits = between(0, 3), base = given.swizzle.base = between(0, 3);
    int shift = given.swizzle.shift = between(bits, 4);
    int64_t shape[RANK] = {tw_layout_span(&given, 0), tw_layout_span(&given, 1)};
    tw_buffer *buffer = tw_new_buffer(ir, "tile", TW_SHARED, TW_F16, RANK, shape);
    buffer->layout = tw_layout_finish(ir, &given);
    buffer->versions = between(1, 3);
    buffer->alignment = 128;
    tw_expr *indices[] = {new_index(ir, shape[0]), new_index(ir, shape[1]), new_index(ir, buffer->versions)};
    tw_expr *offset = tw_buffer_offset(ir, buffer, indices);
    for (int64_t number = 0, before = failures; number < shape[0] * shape[1] && failures == before; number++) {
        point p = point_of(&given, number);
        int64_t plain = p.places[TW_IN_OFFSET], version = number % buffer->versions;
        int64_t wanted =
            (plain ^ (plain >> shift & ((1 << bits) - 1) << base)) + version * tw_version_bytes(buffer) / 2;
        CHECK(value_of(offset, (tw_value[]){p.coordinates[0], p.coordinates[1], version}) == wanted);
    }
}

static void check_global_offsets(void *unused) {
    (void)unused;
    tw_ir *ir =
        kernel_of("size n; tensor small: f32[1024, 1024]; tensor large: f32[65536, 65536]; tensor any: f32[n, n]");
    tw_expr *last[] = {new_index(ir, 65536), new_index(ir, 65536)};
    const tw_value values[] = {65536, 65535, 65535};
    CHECK(tw_buffer_offset(ir, ir->parameters.items[1].buffer, last)->dtype == TW_I32);
    for (int i = 2; i < 4; i++)
        CHECK(value_of(tw_buffer_offset(ir, ir->parameters.items[i].buffer, last), values) == UINT32_MAX);
}

int main(void) {
    for_seeds(rounds(500), check_fragment);
    for_seeds(rounds(500), check_memory);
    for_seeds(1, check_global_offsets);
    return failures != 0;
}
