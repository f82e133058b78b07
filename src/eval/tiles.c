/* Tile operations. Each gathers its operands into row-major arrays, computes a result there, and scatters it, so an
 * operand may overlap the destination. */
#include "base/integer.h"
#include "eval/state.h"

#include <math.h>

/* The uses of tw_evaluator.scratch. */
enum { RESULTS, OPERAND, SECOND_OPERAND, ACCUMULATORS };

static void *scratch(tw_evaluator *e, int use, int64_t count, size_t size) {
    tw_scratch *space = &e->scratch[use];
    if (space->size < (size_t)count * size) {
        space->size = (size_t)tw_larger(count * (int64_t)size, 2 * (int64_t)space->size);
        space->bytes = tw_allocate(e->ir->context, space->size, 1);
    }
    return space->bytes;
}

/* ---- Between regions and arrays ---- */

static void move_element(tw_dtype dtype, void *address, tw_value *value, tw_mode mode) {
    if (mode == TW_READS)
        *value = address ? tw_read_value(dtype, address) : 0;
    else if (address)
        tw_write_value(dtype, address, *value);
}

/* `indices` is that of the row's first element, and only its first `valid` elements exist. */
static void move_row(tw_evaluator *e, const tw_thread *thread, const tw_buffer *buffer, const int64_t *indices,
                     int64_t length, int64_t valid, tw_value *values, tw_mode mode) {
    int last = buffer->rank - 1;
    const tw_storage *storage = &e->storage[buffer->id];
    int64_t at[TW_MAX_RANK + 1], begin = 0, end = tw_smaller(valid, length);
    if (buffer->space == TW_GLOBAL && !buffer->unchecked) {
        begin = indices[last] < -length ? length : tw_larger(0, -indices[last]);
        end = begin < end ? tw_smaller(end, storage->shape[last] - indices[last]) : 0;
    }
    unsigned char *first = NULL;
    if (begin < end) {
        memcpy(at, indices, sizeof at);
        at[last] = indices[last] + begin;
        first = tw_locate(e, thread, buffer, at, e->here);
        at[last] += end - 1 - begin;
        tw_locate(e, thread, buffer, at, e->here);
    }
    int64_t step = storage->strides[last] * tw_bytes(buffer->dtype);
    for (int64_t i = 0; i < length; i++)
        move_element(buffer->dtype, first && i >= begin && i < end ? first + (i - begin) * step : NULL, &values[i],
                     mode);
}

static void move(tw_evaluator *e, const tw_thread *thread, const tw_region *region, tw_value *values, tw_mode mode) {
    const tw_buffer *buffer = region->buffer;
    int64_t start[TW_MAX_RANK + 1] = {0}, valid[TW_MAX_RANK], indices[TW_MAX_RANK + 1];
    for (int axis = 0; axis < tw_index_count(buffer); axis++)
        start[axis] = tw_value_of(e, thread, region->start[axis]);
    if (buffer->rank < 1) {
        move_element(buffer->dtype, tw_locate(e, thread, buffer, start, e->here), values, mode);
        return;
    }
    for (int axis = 0; axis < buffer->rank; axis++)
        valid[axis] = region->valid && region->valid[axis] ? tw_value_of(e, thread, region->valid[axis]) : INT64_MAX;

    int last = buffer->rank - 1;
    int64_t length = region->extent[last], rows = tw_region_size(region) / length;
    memcpy(indices, start, sizeof indices);
    for (int64_t row = 0; row < rows; row++) {
        bool exists = true;
        int64_t rest = row;
        for (int axis = last - 1; axis >= 0; rest /= region->extent[axis--]) {
            exists = exists && rest % region->extent[axis] < valid[axis];
            indices[axis] = tw_saturating_add(start[axis], rest % region->extent[axis]);
        }
        move_row(e, thread, buffer, indices, length, exists ? valid[last] : 0, values + row * length, mode);
        tw_count_work(e, length);
    }
}

static tw_value *gather(tw_evaluator *e, const tw_thread *thread, const tw_region *region, tw_dtype dtype,
                        tw_value *values) {
    move(e, thread, region, values, TW_READS);
    int64_t size = dtype == region->buffer->dtype ? 0 : tw_region_size(region);
    for (int64_t i = 0; i < size; i++)
        values[i] = tw_convert(dtype, region->buffer->dtype, values[i]);
    return values;
}

static tw_value *gather_aside(tw_evaluator *e, const tw_thread *thread, const tw_region *region, tw_dtype dtype) {
    return gather(e, thread, region, dtype, scratch(e, OPERAND, tw_region_size(region), sizeof(tw_value)));
}

/* ---- Products ---- */

#define DEFINE_PRODUCT(name, type)                                                                                     \
    static void name(void *c_row, const void *a_row, const void *b_matrix, tw_gemm_shape shape) {                      \
        typedef type element;                                                                                          \
        element *restrict c = c_row;                                                                                   \
        const element *restrict a = a_row, *restrict b = b_matrix;                                                     \
        for (int64_t k = 0; k < shape.k; k++)                                                                          \
            for (int64_t n = 0; n < shape.n; n++)                                                                      \
                c[n] += a[k] * b[k * shape.n + n];                                                                     \
    }
DEFINE_PRODUCT(multiply_floats, float)
DEFINE_PRODUCT(multiply_doubles, double)
DEFINE_PRODUCT(multiply_words, uint32_t)
DEFINE_PRODUCT(multiply_longs, uint64_t)

/* The operand as a packed matrix of `dtype`, with this many columns once any transposition is undone. */
static void pack(tw_evaluator *e, const tw_thread *thread, const tw_region *region, bool transposed, int64_t columns,
                 tw_dtype dtype, unsigned char *matrix) {
    const tw_value *values = gather_aside(e, thread, region, dtype);
    int64_t rows = tw_region_size(region) / columns;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            tw_write_value(dtype, matrix + (row * columns + column) * tw_bytes(dtype),
                           values[transposed ? column * rows + row : row * columns + column]);
}

static void round_to_hf32(unsigned char *floats, int64_t count, tw_hf32 how) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)tw_read_value(TW_U32, floats + 4 * i);
        if ((bits & INT32_MAX) <= 0x7f800000)
            bits = (bits + 0x7ff + (how == TW_HF32_TIES_EVEN && bits >> 12 & 1)) & ~UINT32_C(0xfff);
        tw_write_value(TW_U32, floats + 4 * i, bits);
    }
}

/* Makes numbers of one operand, in place; there is room for them. */
static void apply_scales(tw_evaluator *e, const tw_thread *thread, const tw_stmt *gemm, int side, double *matrix) {
    static const float four_bits[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    const tw_value *scales = gather_aside(e, thread, &gemm->regions[2 + side], TW_U16);
    tw_gemm_shape shape = tw_shape_of_gemm(gemm);
    int64_t per = tw_numbers_per_element(gemm), depth = per * shape.k, lines = side == 1 ? shape.m : shape.n;
    for (int64_t i = lines * depth - 1; i >= 0; i--) {
        int64_t k = side == 1 ? i % depth : i / lines, line = side == 1 ? i / depth : i % lines;
        double stored = matrix[side == 1 ? i / per : k / per * lines + line];
        int exponent = (int)(scales[k / TW_SCALED_RUN / 2 * lines + line] >> k / TW_SCALED_RUN % 2 * 8) & 255;
        matrix[i] =
            exponent == 255 ? NAN : ldexp(per > 1 ? four_bits[(int)stored >> k % 2 * 4 & 15] : stored, exponent - 127);
    }
}

static void compute_gemm(tw_evaluator *e, const tw_thread *thread, const tw_stmt *stmt, tw_value *results) {
    tw_dtype stored = stmt->regions[0].buffer->dtype;
    /* A scaled element may be out of the range of a float, and its product not. */
    bool is_wide = tw_bytes(stored) == 8 || tw_is_scaled(stmt);
    tw_dtype dtype = tw_is_scaled(stmt) ? TW_F64 : is_wide ? stored : tw_is_float(stored) ? TW_F32 : TW_I32;
    void (*multiply)(void *, const void *, const void *, tw_gemm_shape) =
        tw_is_float(dtype) ? (is_wide ? multiply_doubles : multiply_floats)
                           : (is_wide ? multiply_longs : multiply_words);
    tw_gemm_shape shape = tw_shape_of_gemm(stmt);
    int64_t bytes = tw_bytes(dtype), stored_k = shape.k;
    shape.k *= tw_numbers_per_element(stmt);

    unsigned char *a = scratch(e, SECOND_OPERAND, (shape.m + shape.n) * shape.k, (size_t)bytes);
    unsigned char *b = a + shape.m * shape.k * bytes, *c = scratch(e, ACCUMULATORS, shape.m * shape.n, (size_t)bytes);
    pack(e, thread, &stmt->regions[1], stmt->gemm.transpose_a, stored_k, dtype, a);
    pack(e, thread, &stmt->regions[2], stmt->gemm.transpose_b, shape.n, dtype, b);
    for (int side = 1; side < stmt->region_count - 2; side++)
        apply_scales(e, thread, stmt, side, (void *)(side == 1 ? a : b));
    if (stmt->gemm.hf32 && stmt->gemm.hf32 != TW_TF32 && dtype == TW_F32)
        round_to_hf32(a, (shape.m + shape.n) * shape.k, (tw_hf32)stmt->gemm.hf32);
    if (tw_value_of(e, thread, stmt->args[0]))
        memset(c, 0, (size_t)(shape.m * shape.n * bytes));
    else
        pack(e, thread, &stmt->regions[0], false, shape.n, dtype, c);
    for (int64_t row = 0; row < shape.m; row++) {
        multiply(c + row * shape.n * bytes, a + row * shape.k * bytes, b, shape);
        tw_count_work(e, shape.n * shape.k / 16);
    }
    for (int64_t i = 0; i < shape.m * shape.n; i++)
        results[i] = tw_convert(stored, dtype, tw_read_value(dtype, c + i * bytes));
}

/* ---- Reductions and scans. The source is `lines` runs of `length` values, each `step` apart. ---- */

typedef struct {
    tw_combine combine;
    tw_dtype dtype;
    int64_t lines, length, step;
} fold;

static fold fold_of(const tw_stmt *stmt) {
    const tw_region *from = &stmt->regions[1];
    fold f = {(tw_combine)stmt->fold.combine, stmt->regions[0].buffer->dtype, .length = from->extent[stmt->fold.axis]};
    f.lines = tw_region_size(from) / f.length;
    f.step = 1;
    for (int axis = stmt->fold.axis + 1; axis < from->buffer->rank; axis++)
        f.step *= from->extent[axis];
    return f;
}

static int64_t start_of_line(const fold *f, int64_t line) {
    return line / f->step * f->step * f->length + line % f->step;
}

/* The order is free, and by halves a long sum of narrow floats stays accurate. */
static tw_value combine_halves(const fold *f, const tw_value *values, int64_t count) {
    if (count == 1)
        return *values;
    return tw_combine_values(f->combine, f->dtype, combine_halves(f, values, count / 2),
                             combine_halves(f, values + count / 2 * f->step, count - count / 2));
}

static void compute_reduce(tw_evaluator *e, const tw_thread *thread, const tw_stmt *stmt, tw_value *results) {
    fold f = fold_of(stmt);
    const tw_value *values = gather_aside(e, thread, &stmt->regions[1], f.dtype);
    if (stmt->fold.keep)
        gather(e, thread, &stmt->regions[0], f.dtype, results);
    for (int64_t line = 0; line < f.lines; line++) {
        tw_value old = stmt->fold.keep ? results[line] : tw_identity_value(f.combine, f.dtype);
        tw_value total = combine_halves(&f, values + start_of_line(&f, line), f.length);
        results[line] = tw_combine_values(f.combine, f.dtype, old, total);
    }
}

static void compute_scan(tw_evaluator *e, const tw_thread *thread, const tw_stmt *stmt, tw_value *results) {
    fold f = fold_of(stmt);
    gather(e, thread, &stmt->regions[1], f.dtype, results);
    int64_t step = stmt->fold.reverse ? -f.step : f.step;
    for (int64_t line = 0; line < f.lines; line++) {
        tw_value *first = results + start_of_line(&f, line) + (stmt->fold.reverse ? (f.length - 1) * f.step : 0);
        for (int64_t i = 1; i < f.length; i++)
            first[i * step] = tw_combine_values(f.combine, f.dtype, first[(i - 1) * step], first[i * step]);
    }
}

/* ---- The rest ---- */

static void compute_copy(tw_evaluator *e, const tw_thread *thread, const tw_stmt *stmt, tw_value *results) {
    gather(e, thread, &stmt->regions[1], stmt->regions[0].buffer->dtype, results);
}

static void compute_fill(tw_evaluator *e, const tw_thread *thread, const tw_stmt *stmt, tw_value *results) {
    tw_value value = tw_value_of(e, thread, stmt->args[0]);
    for (int64_t i = tw_region_size(&stmt->regions[0]) - 1; i >= 0; i--)
        results[i] = value;
}

void tw_run_tile_op(tw_evaluator *e, tw_thread *const *threads, int count, const tw_stmt *stmt) {
    static void (*const compute[TW_OP_COUNT])(tw_evaluator *, const tw_thread *, const tw_stmt *,
                                              tw_value *) = {[TW_COPY] = compute_copy,
                                                             [TW_FILL] = compute_fill,
                                                             [TW_GEMM] = compute_gemm,
                                                             [TW_REDUCE] = compute_reduce,
                                                             [TW_SCAN] = compute_scan};
    int64_t size = tw_region_size(&stmt->regions[0]);
    tw_value *results = scratch(e, RESULTS, size * count, sizeof(tw_value));
    for (int i = 0; i < count; i++)
        compute[stmt->op](e, threads[i], stmt, results + i * size);
    for (int i = 0; i < count; i++)
        move(e, threads[i], &stmt->regions[0], results + i * size, TW_WRITES);
}
