/* See select.h. The count of bytes read is an upper bound from the loops' trips, so a doubt keeps a tensor cached. */
#include "analysis/index.h"
#include "ascend/select.h"
#include "base/integer.h"

/* TW_INFINITE unless its shape is constant. */
static int64_t bytes_of(const tw_buffer *tensor) {
    int64_t bytes = tw_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        bytes = tw_saturating_multiply(bytes,
                                       tensor->shape[axis]->op == TW_INT ? tensor->shape[axis]->integer : TW_INFINITE);
    return bytes;
}

static void count_reads(tw_ir *ir, const tw_stmt *block, int64_t runs, int cores, int64_t *bytes) {
    for (const tw_stmt *stmt = block; stmt; stmt = stmt->next) {
        const tw_region *from = &stmt->regions[1];
        int64_t trips = stmt->op == TW_WHILE                                      ? TW_INFINITE
                        : stmt->op == TW_STREAM && stmt->stream.role == TW_VECTOR ? cores
                                                                                  : 1;
        if (stmt->op == TW_FOR)
            trips =
                tw_bounds(tw_depends_on(stmt->args[1], ir->block_count) ? ir->grid[0].extent : tw_trip_count(ir, stmt))
                    .max;
        if (stmt->op == TW_COPY)
            bytes[from->buffer->id] =
                tw_saturating_add(bytes[from->buffer->id],
                                  tw_saturating_multiply(runs, tw_region_size(from) * tw_bytes(from->buffer->dtype)));
        count_reads(ir, stmt->body, tw_saturating_multiply(runs, trips), cores, bytes);
        count_reads(ir, stmt->otherwise, runs, cores, bytes);
    }
}

const bool *tw_find_streamed(tw_ir *ir, const tw_chip *chip, const tw_mode *modes, int vector_cores) {
    bool *is_streamed = TW_NEW_ARRAY(ir->context, bool, ir->buffers.count);
    int64_t *read = TW_NEW_ARRAY(ir->context, int64_t, ir->buffers.count), all = 0;
    count_reads(ir, ir->body, 1, vector_cores, read);
    TW_EACH (parameter, ir->parameters)
        if (parameter->buffer && !tw_is_infinite(bytes_of(parameter->buffer)))
            all = tw_saturating_add(all, bytes_of(parameter->buffer));
    TW_EACH (parameter, ir->parameters) {
        const tw_buffer *tensor = parameter->buffer;
        if (tensor && chip->bypassable_l2 && all > chip->bypassable_l2 && !tw_is_infinite(bytes_of(tensor)))
            is_streamed[tensor->id] = modes[tensor->id] == TW_READS && read[tensor->id] / 3 * 2 < bytes_of(tensor);
    }
    return is_streamed;
}
