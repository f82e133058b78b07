/* What a warp does together. In a product, lane l holds 4-byte words along K, of row l / 4: of a, words l % 4 and l % 4
 * + 4, each also for the row 8 below; of b, those two words of column l / 4. Of c it holds columns 2 (l % 4) and the
 * next, in both rows. */
#include "eval/state.h"

enum { LANES = 32, MOST_THREADS = 1024 };

static void *element(tw_evaluator *e, const tw_thread *thread, const tw_region *first, int64_t offset) {
    int64_t index = tw_value_of(e, thread, first->start[0]) + offset;
    return tw_locate(e, thread, first->buffer, &index, e->here);
}

static double number_at(tw_evaluator *e, const tw_thread *thread, const tw_region *first, int64_t offset) {
    tw_dtype dtype = first->buffer->dtype;
    tw_value value = tw_read_value(dtype, element(e, thread, first, offset));
    return tw_is_float(dtype) ? tw_value_as_real(dtype, value) : (double)value;
}

static void multiply(tw_evaluator *e, const tw_thread *const *warp, int lane, const tw_stmt *stmt) {
    const tw_region *c = &stmt->regions[0], *a = &stmt->regions[1], *b = &stmt->regions[2];
    int per_word = 4 / tw_bytes(a->buffer->dtype);
    tw_dtype dtype = c->buffer->dtype;
    for (int slot = 0; slot < 4; slot++) {
        double sum = number_at(e, warp[lane], c, slot);
        for (int k = 0; k < 8 * per_word; k++) {
            int word = k / per_word, column = lane % 4 * 2 + slot % 2;
            sum += number_at(e, warp[lane / 4 * 4 + word % 4], a, (word / 4 * 2 + slot / 2) * per_word + k % per_word) *
                   number_at(e, warp[column * 4 + word % 4], b, word / 4 * per_word + k % per_word);
        }
        tw_write_value(dtype, element(e, warp[lane], c, slot),
                       tw_is_float(dtype) ? tw_real_as_value(dtype, sum) : (tw_value)sum);
    }
}

void tw_run_mma(tw_evaluator *e, tw_thread *const *threads, int count, const tw_stmt *stmt) {
    const tw_thread *by_number[MOST_THREADS] = {0};
    for (int i = 0; i < count && threads[i]->number < MOST_THREADS; i++)
        by_number[threads[i]->number] = threads[i];
    for (int i = 0; i < count; i++) {
        int lane = threads[i]->number % LANES, first = threads[i]->number - lane;
        for (int other = first; other < first + LANES; other++)
            if (other >= MOST_THREADS || !by_number[other])
                TW_EVAL_FAIL(e, e->here, "only part of a warp reaches this product");
        multiply(e, by_number + first, lane, stmt);
    }
}

/* A lane that does not take part gives ones, as memory that was never written does. */
void tw_run_shuffle(tw_evaluator *e, tw_thread *const *threads, int count, const tw_stmt *stmt) {
    tw_buffer *to = stmt->regions[0].buffer;
    tw_value given[MOST_THREADS];
    for (int i = 0; i < MOST_THREADS; i++)
        given[i] = tw_read_value(to->dtype, &(int64_t){to->dtype == TW_BOOL ? 1 : -1});
    for (int i = 0; i < count; i++)
        given[threads[i]->number % MOST_THREADS] = tw_value_of(e, threads[i], stmt->args[0]);
    for (int i = 0; i < count; i++) {
        int64_t lane = tw_value_of(e, threads[i], stmt->args[1]) & (LANES - 1);
        tw_value value = given[(threads[i]->number % MOST_THREADS & -LANES) + lane];
        tw_write_value(to->dtype, tw_locate(e, threads[i], to, NULL, e->here), value);
    }
}
