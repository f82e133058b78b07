/* An operand in L0 keeps the orientation that it has in L1, and the product keeps its transpose flags. Only the layout
 * says that blocks run along K; where they did not in L1, the load between the two will transpose. */
#include "analysis/access.h"
#include "ascend/cube_moves.h"
#include "ascend/passes.h"
#include "base/integer.h"
#include "base/text.h"

enum {
    MAX_DEPTH = 4095, /* of one asc_mmad */
    SHORT_ROW_BYTES = 128
};

static tw_buffer *declare_operand(tw_ir *ir, const tw_chip *chip, const char *name, tw_space space, tw_dtype dtype,
                                  int64_t side, int64_t depth, int k_axis) {
    int64_t shape[2] = {side, side};
    shape[k_axis] = depth;
    tw_buffer *buffer =
        tw_declare(ir, tw_format(ir->context, "%s_%s", name, tw_space_names[space]), space, dtype, 2, shape);
    tw_lay_out_fractals(ir, buffer, k_axis,
                        space == TW_L0A && chip->architecture != TW_ARCH_3510 ? k_axis : 1 - k_axis);
    return buffer;
}

typedef struct {
    const tw_chip *chip;
    int least_steps;
    int products;
} cutter;

/* Every product gets a share of L0 to itself, unless that makes its steps so short that their start-up shows. */
static int64_t choose_depth(const cutter *c, tw_gemm_shape shape, tw_dtype dtype, int64_t square) {
    const tw_memory *memories = c->chip->memories;
    int64_t room = tw_smaller(memories[TW_L0A].capacity / shape.m, memories[TW_L0B].capacity / shape.n) / 2;
    room = tw_smaller(room, tw_larger(room / c->products, SHORT_ROW_BYTES));
    int64_t most = tw_smaller(room / tw_bytes(dtype), dtype == TW_U8 ? MAX_DEPTH / 2 : MAX_DEPTH);
    int64_t depth = tw_larger(tw_smaller(shape.k / c->least_steps, most) / square * square, square);
    while (shape.k % depth)
        depth -= square;
    return depth;
}

static tw_stmt *cut_product(tw_ir *ir, const cutter *c, tw_stmt *gemm) {
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    tw_dtype dtype = gemm->regions[1].buffer->dtype;
    int64_t unit = tw_is_scaled(gemm) ? 2 * TW_SCALED_RUN / tw_numbers_per_element(gemm) : tw_square(dtype);
    int64_t depth = choose_depth(c, shape, dtype, unit), steps = shape.k / depth;
    tw_var *index = tw_new_index(ir, "k_step", steps);
    tw_expr *step = steps > 1 ? tw_use(ir, index) : tw_index(ir, 0);
    tw_block block = {0};
    for (int i = 1; i < 3; i++) {
        tw_region from = gemm->regions[i];
        tw_buffer *source = from.buffer;
        tw_space space = i == 1 ? TW_L0A : TW_L0B;
        int k_axis = i == 1 ? !gemm->gemm.transpose_a : gemm->gemm.transpose_b, last = source->rank - 1;
        tw_slice_region(ir, &from, last - 1 + k_axis, tw_times(ir, step, depth), depth);
        tw_buffer *operand =
            declare_operand(ir, c->chip, source->name, space, source->dtype, i == 1 ? shape.m : shape.n, depth, k_axis);
        tw_emit(&block, tw_on(tw_route_engine(c->chip, TW_L1, space), tw_copy(ir, tw_whole(ir, operand), from)));
        gemm->regions[i] = tw_whole(ir, operand);
        if (tw_is_scaled(gemm)) {
            tw_region *scales = &block.last->regions[block.last->region_count++];
            *scales = gemm->regions[2 + i];
            tw_slice_region(ir, scales, 0, tw_times(ir, step, depth / unit), depth / unit);
        }
    }
    gemm->gemm.scales_in_l0 = tw_is_scaled(gemm);
    gemm->region_count = 3;
    gemm->args[0] = tw_and(ir, gemm->args[0], tw_equals(ir, step, 0));
    tw_emit(&block, gemm);
    /* Even a single step is a loop, so that its operands get versions whatever the author asked of the loops outside.
     */
    tw_stmt *loop = tw_for(ir, index, tw_index(ir, 0), tw_index(ir, steps), block.first);
    loop->loop.stages = 2;
    return loop;
}

/* Nothing writes L0C but a product, so a clear that could not be folded is a product of zeros. */
static tw_stmt *multiply_zeros(tw_ir *ir, const tw_chip *chip, const tw_stmt *fill) {
    tw_buffer *sums = fill->regions[0].buffer;
    tw_dtype dtype = sums->dtype == TW_I32 ? TW_I8 : TW_F16;
    tw_stmt *gemm = tw_on(TW_CUBE_M, tw_new_stmt(ir, TW_GEMM, 3, 1, 0));
    gemm->regions[0] = tw_whole(ir, sums);
    gemm->args[0] = tw_bool(ir, true);
    gemm->gemm.transpose_b = true;
    tw_block block = {0};
    for (int i = 1; i < 3; i++) {
        tw_space space = i == 1 ? TW_L0A : TW_L0B;
        tw_buffer *zeros =
            declare_operand(ir, chip, "zeros", space, dtype, tw_extent(sums, i - 1), tw_square(dtype), 1);
        /* The 950 fills only L1. */
        tw_buffer *filled = zeros;
        if (chip->architecture == TW_ARCH_3510)
            filled = declare_operand(ir, chip, "zeros", TW_L1, dtype, tw_extent(sums, i - 1), tw_square(dtype), 1);
        tw_emit(&block, tw_on(filled == zeros ? TW_CUBE_MTE1 : TW_CUBE_MTE2,
                              tw_fill(ir, tw_whole(ir, filled), tw_constant(ir, dtype, 0))));
        if (filled != zeros)
            tw_emit(&block, tw_on(TW_CUBE_MTE1, tw_copy(ir, tw_whole(ir, zeros), tw_whole(ir, filled))));
        gemm->regions[i] = tw_whole(ir, zeros);
    }
    tw_emit(&block, gemm);
    return block.first;
}

static tw_stmt *cut(tw_ir *ir, tw_stmt *stmt, void *c) {
    if (stmt->op == TW_GEMM && stmt->regions[1].buffer->space == TW_L1)
        return cut_product(ir, c, stmt);
    return stmt->op == TW_FILL && stmt->engine == TW_CUBE_M ? multiply_zeros(ir, ((cutter *)c)->chip, stmt) : stmt;
}

static bool count_product(tw_stmt *stmt, void *c) {
    ((cutter *)c)->products += stmt->op == TW_GEMM;
    return true;
}

/* A square of 32-bit elements is two fractals side by side, which a transposing load wants as neighbours. */
static bool lay_out_source(tw_stmt *stmt, void *ir) {
    tw_move move;
    if (stmt->engine == TW_CUBE_MTE1 && tw_as_move(ir, stmt, &move) && tw_bytes(move.to.buffer->dtype) == 4 &&
        tw_turns_fractals(&move))
        tw_lay_out_fractals(ir, move.from.buffer, move.from.buffer->rank - 1, move.from.buffer->rank - 1);
    return true;
}

void tw_cut_products(tw_compilation *compilation) {
    cutter c = {compilation->chip, (int)tw_larger(compilation->options.steering.cube_pieces, 1)};
    tw_walk(compilation->ir->body, count_product, &c);
    tw_expand(compilation->ir, &compilation->ir->body, cut, &c);
    if (compilation->chip->architecture != TW_ARCH_3510)
        tw_walk(compilation->ir->body, lay_out_source, compilation->ir);
}

/* ---- Strips of a result ---- */

typedef struct {
    const int *uses;
    int64_t room; /* for one strip */
} stripper;

static void cut_into_strips(tw_ir *ir, const stripper *s, tw_stmt **link) {
    tw_stmt *gemm = *link, **after = &gemm->next;
    tw_buffer *sums = gemm->regions[0].buffer;
    while (*after && (*after)->op == TW_ALLOC)
        after = &(*after)->next;
    tw_stmt *copy = *after;
    int64_t rows = tw_extent(sums, 0), columns = tw_extent(sums, sums->rank - 1),
            square = tw_square(gemm->regions[2].buffer->dtype);
    int64_t least = TW_LINE_BYTES / tw_bytes(sums->dtype);
    int64_t width = tw_larger(s->room / rows / tw_bytes(sums->dtype) / square * square, least);
    while (width && columns % width)
        width -= square;
    if (!copy || copy->op != TW_COPY || copy->regions[1].buffer != sums || !tw_is_whole(&copy->regions[1]) ||
        !tw_is_whole(&gemm->regions[0]) || s->uses[sums->id] != 2 || sums->rank != 2 || width < least ||
        width >= columns)
        return;
    ir->here = gemm->position;
    tw_buffer *strip = tw_declare(ir, sums->name, TW_L0C, sums->dtype, 2, (int64_t[]){rows, width});
    tw_lay_out_fractals(ir, strip, 1, 0);
    tw_var *index = tw_new_index(ir, "strip", columns / width);
    tw_expr *first = tw_times(ir, tw_use(ir, index), width);
    int axes[2];
    tw_matrix_axes(&copy->regions[0], axes);
    tw_slice_region(ir, &copy->regions[0], axes[1], first, width);
    tw_slice_region(ir, &gemm->regions[2], gemm->regions[2].buffer->rank - 1 - gemm->gemm.transpose_b, first, width);
    if (tw_is_scaled(gemm))
        tw_slice_region(ir, &gemm->regions[4], 1, first, width);
    gemm->regions[0] = tw_whole(ir, strip);
    copy->regions[1] = tw_whole(ir, strip);
    tw_stmt *loop = tw_for(ir, index, tw_index(ir, 0), tw_index(ir, columns / width), gemm);
    loop->loop.stages = 2;
    tw_replace(after, loop);
    *link = gemm->next;
    gemm->next = copy;
    copy->next = NULL;
}

static void strip_in(tw_ir *ir, const stripper *s, tw_stmt **link) {
    for (; *link; link = &(*link)->next) {
        tw_stmt *stmt = *link;
        if (stmt->op == TW_GEMM && tw_is_constant(stmt->args[0], true) && stmt->regions[1].buffer->space == TW_L1)
            cut_into_strips(ir, s, link);
        strip_in(ir, s, &stmt->body);
        strip_in(ir, s, &stmt->otherwise);
    }
}

void tw_cut_results(tw_compilation *compilation) {
    tw_ir *ir = compilation->ir;
    stripper s = {tw_count_accesses(ir, ir->body)};
    int64_t capacity = compilation->chip->memories[TW_L0C].capacity, bytes = 0, count = 0;
    TW_EACH (buffer, ir->buffers)
        if ((*buffer)->space == TW_L0C && s.uses[(*buffer)->id]) {
            bytes += tw_version_bytes(*buffer);
            count++;
        }
    /* Two tiles overlap with each other, and one needs two versions. */
    if (bytes * (count == 1 ? 2 : 1) <= capacity)
        return;
    s.room = capacity / count / 2;
    TW_EACH_STMT (kernel, ir->body)
        strip_in(ir, &s, &kernel->body);
}
