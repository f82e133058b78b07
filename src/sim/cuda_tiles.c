/* The instructions that move or multiply whole tiles: TMA, ldmatrix, stmatrix, mma.sync and wgmma. */
#include "base/integer.h"
#include "sim/cuda.h"
#include "sim/numbers.h"

#include <inttypes.h>

enum { CHUNK = 16, MAX_BOX = 256, MAX_MAP_RANK = 5, MAX_N = 256, DEPTH_BYTES = 32, WORD = 4 };

/* A swizzle mixes the number of a 128-byte line into the number of a 16-byte chunk within `width` bytes. */
static int64_t swizzled(const tw_cuda_block *block, int64_t offset, int64_t width) {
    return (int64_t)(uintptr_t)block->shared.bytes +
           (width ? offset ^ (offset >> 7 & (width / CHUNK - 1)) << 4 : offset);
}

/* ---- TMA ---- */

void tw_check_tensor_map(tw_launch *launch, int argument) {
    const tw_sim_argument *tensor = &launch->arguments[argument];
    const tw_entry_argument *map = &launch->program->arguments.items[argument];
    int64_t element = tw_bytes(tensor->dtype);
    int last = tensor->rank - 1;
    bool is_valid = last >= 0 && last < MAX_MAP_RANK && (uintptr_t)tensor->data % CHUNK == 0 &&
                    (tensor->strides[last] == 1 || tensor->shape[last] == 1) && map->box[last] * element % CHUNK == 0 &&
                    (!map->swizzle_bytes || map->box[last] * element <= map->swizzle_bytes);
    for (int axis = 0; is_valid && axis <= last; axis++)
        is_valid = map->box[axis] >= 1 && map->box[axis] <= MAX_BOX &&
                   (axis == last || tensor->shape[axis] == 1 || tensor->strides[axis] * element % CHUNK == 0);
    if (!is_valid)
        TW_FINDING(launch, 0,
                   "TMA cannot describe %s\tIts address, its strides and its box's rows must be multiples of 16 bytes, "
                   "a row must fit the swizzle, and a box is at most 256 long on each of at most 5 axes.",
                   tensor->name);
}

typedef struct {
    tw_gpu *gpu;
    tw_cuda_block *block;
    bool loads, adds;
    tw_dtype dtype;
    tw_sim_touch shared, global;
    int64_t swizzle, row_bytes;
} box_copy;

static void add_elements(tw_dtype dtype, uint8_t *to, const uint8_t *from, int64_t bytes) {
    for (size_t size = (size_t)tw_bytes(dtype), i = 0; i < (size_t)bytes; i += size) {
        uint64_t a = 0, b = 0;
        memcpy(&a, to + i, size);
        memcpy(&b, from + i, size);
        a = tw_is_float(dtype) ? tw_float_to_bits(dtype, tw_float_from_bits(dtype, a) + tw_float_from_bits(dtype, b))
                               : a + b;
        memcpy(to + i, &a, size);
    }
}

/* Bytes `start` to `end` of the row lie inside the tensor, and its byte 0 would be at `address`. */
static void copy_row(const box_copy *copy, int64_t offset, int64_t address, int64_t start, int64_t end) {
    tw_launch *launch = copy->gpu->launch;
    uint8_t row[MAX_BOX * sizeof(double)];
    memset(row, 0, (size_t)copy->row_bytes);
    if (start < end) {
        tw_sim_memory *memory = tw_find_global(launch, address + start, end - start, &copy->global.access, NULL);
        tw_touch(launch, memory, tw_offset_in(memory, address + start), end - start, &copy->global);
        memcpy(row + start, tw_host_pointer(address + start), (size_t)(end - start));
    }
    for (int64_t byte = 0; byte < copy->row_bytes; byte += CHUNK) {
        uint8_t *chunk = tw_touch_shared(copy->gpu, copy->block, swizzled(copy->block, offset + byte, copy->swizzle),
                                         CHUNK, CHUNK, &copy->shared);
        memcpy(copy->loads ? chunk : row + byte, copy->loads ? row + byte : chunk, CHUNK);
    }
    if (copy->adds && start < end)
        add_elements(copy->dtype, tw_host_pointer(address + start), row + start, end - start);
    else if (!copy->loads && start < end)
        memcpy(tw_host_pointer(address + start), row + start, (size_t)(end - start));
    if (launch->has_suspect)
        tw_settle(launch);
}

static void copy_box(tw_cuda_thread *thread, tw_cuda_block *block) {
    TW_OPERANDS(bulk, thread->operands, tile, argument, event, adds, rank, at[MAX_MAP_RANK]);
    tw_gpu *gpu = thread->gpu;
    const tw_sim_argument *tensor = &gpu->launch->arguments[bulk.argument];
    const tw_entry_argument *map = &gpu->launch->program->arguments.items[bulk.argument];
    int last = tensor->rank - 1;
    int64_t element = tw_bytes(tensor->dtype), offset = tw_offset_in(&thread->block->shared, bulk.tile), rows = 1;
    bool loads = thread->operation == TW_CUDA_BULK_LOAD, adds = !loads && bulk.adds;
    box_copy copy = {gpu,
                     block,
                     loads,
                     adds,
                     tensor->dtype,
                     tw_queued_touch(thread, TW_CUDA_STORES, TW_SIM_READS),
                     tw_queued_touch(thread, TW_CUDA_STORES, adds ? TW_SIM_UPDATES : TW_SIM_WRITES),
                     map->swizzle_bytes,
                     map->box[last] * element};
    bool is_negative = false;
    for (int axis = 0; axis <= last; axis++) {
        rows *= axis < last ? map->box[axis] : 1;
        is_negative |= bulk.at[axis] < 0;
    }
    if (bulk.rank != tensor->rank || bulk.at[0] * element % CHUNK || (is_negative && !copy.loads))
        TW_FINDING(gpu->launch, thread->runner.site,
                   "TMA cannot copy this box of %s, whose rows start at element %" PRId64 "\tGive one coordinate for "
                   "each axis, start rows at a multiple of 16 bytes, and store at no negative coordinate.",
                   tensor->name, bulk.at[0]);

    tw_mbarrier *event = copy.loads ? tw_find_mbarrier(thread, block, bulk.event) : NULL;
    if (event) {
        copy.global = copy.shared;
        copy.global.access.agent = (uint16_t)(gpu->first_event_agent + (event - gpu->events));
        copy.global.access.clock = event->phase + 1;
        copy.shared = (tw_sim_touch){copy.global.access, thread->knowledge};
        copy.shared.access.kind = TW_SIM_WRITES;
        event->last_load = copy.shared.access;
    } else {
        copy.global.access.clock = TW_NEVER; /* an await covers only the reads */
        copy.global.may_repeat = !adds;
        thread->last_store = copy.shared.access;
    }
    if (offset % 128)
        tw_report_alignment(gpu->launch, &block->shared, offset, 128, &copy.shared.access);

    for (int64_t row = 0; row < rows; row++) {
        int64_t index = bulk.at[0], rest = row;
        bool is_inside = true;
        for (int axis = last - 1; axis >= 0; rest /= map->box[axis--]) {
            int64_t coordinate = bulk.at[last - axis] + rest % map->box[axis];
            is_inside &= coordinate >= 0 && coordinate < tensor->shape[axis];
            index += is_inside ? coordinate * tensor->strides[axis] : 0;
        }
        int64_t end = is_inside ? tw_smaller(map->box[last], tensor->shape[last] - bulk.at[0]) : 0;
        copy_row(&copy, offset + row * copy.row_bytes, (int64_t)(uintptr_t)tensor->data + index * element,
                 tw_larger(-bulk.at[0], 0) * element, end * element);
    }
    tw_sim_spend(gpu->launch, rows * copy.row_bytes, thread->runner.site);
    if (event) {
        event->pending_bytes -= rows * copy.row_bytes;
        tw_advance_mbarrier(gpu, event);
    }
}

void tw_bulk_copy(tw_cuda_thread *thread) {
    bool is_multicast = thread->operation == TW_CUDA_BULK_LOAD && thread->operands[3];
    for (tw_cuda_block *block = thread->gpu->blocks; block < thread->gpu->blocks + thread->gpu->block_count; block++)
        if (is_multicast || block == thread->block)
            copy_box(thread, block);
}

/* ---- Registers that wgmma is using ---- */

static bool is_in_flight(const tw_cuda_thread *thread, const tw_register_range *range) {
    return range->use.clock > thread->knowledge[2 * (size_t)range->use.agent];
}

void tw_touch_registers(tw_cuda_thread *thread, int64_t address, int64_t bytes, tw_access_kind kind) {
    for (tw_register_range *range = thread->ranges; thread->range_count && range < thread->ranges + thread->range_count;
         range++) {
        if (address >= range->end || address + bytes <= range->start ||
            (kind == TW_SIM_READS && range->use.kind == TW_SIM_READS))
            continue;
        if (is_in_flight(thread, range))
            TW_FINDING(
                thread->gpu->launch, thread->runner.site,
                "race on registers: thread %d %s them at %s while wgmma at %s may still be using them\tA wait for "
                "the product's group (tw_wgmma_await) is missing.",
                thread->index, kind == TW_SIM_READS ? "reads" : "writes",
                tw_describe_site(thread->gpu->launch, thread->runner.site),
                tw_describe_site(thread->gpu->launch, range->use.site));
        range->touched_at = thread->runner.site;
    }
}

void tw_begin_wgmma(tw_cuda_thread *thread) {
    thread->has_begun_products = true;
    for (int i = 0; i < thread->range_count; i++)
        thread->ranges[i].touched_at = 0;
}

static void lend_registers(tw_cuda_thread *thread, int64_t start, int64_t bytes, tw_access_kind kind) {
    tw_launch *launch = thread->gpu->launch;
    tw_sim_thread *watcher = thread->runner.thread;
    if (!thread->ranges)
        thread->ranges = TW_NEW_ARRAY(&launch->context, tw_register_range, TW_MAX_OPERAND_RANGES);
    int i = 0;
    while (i < thread->range_count && thread->ranges[i].start != start)
        i++;
    if (!thread->has_begun_products || (i < thread->range_count && thread->ranges[i].touched_at))
        TW_FINDING(
            launch, thread->runner.site,
            "race on registers: wgmma uses registers that thread %d has used since its last wgmma fence\tA fence "
            "(tw_wgmma_begin) is missing before the product.",
            thread->index);
    if (i == TW_MAX_OPERAND_RANGES)
        return;
    thread->ranges[i] =
        (tw_register_range){start, start + bytes, tw_queued_touch(thread, TW_CUDA_PRODUCTS, kind).access};
    thread->range_count += i == thread->range_count;
    watcher->watch_start =
        watcher->watch_end ? (uintptr_t)tw_smaller((int64_t)watcher->watch_start, start) : (uintptr_t)start;
    watcher->watch_end = (uintptr_t)tw_larger((int64_t)watcher->watch_end, start + bytes);
}

/* ---- Fragments. Lane l has elements 2 (l % 4) and the next of row l / 4, in each 8 x 8 matrix ---- */

void tw_move_matrices(tw_cuda_thread *lanes) {
    TW_OPERANDS(move, lanes->operands, registers, row, count, transposes);
    bool loads = lanes->operation == TW_CUDA_LOAD_MATRICES;
    uint16_t *rows[TW_WARP];
    for (int lane = 0; lane < 8 * move.count; lane++) {
        tw_sim_touch touch = tw_thread_touch(&lanes[lane], loads ? TW_SIM_READS : TW_SIM_WRITES);
        rows[lane] =
            (uint16_t *)tw_touch_shared(lanes->gpu, lanes->block, lanes[lane].operands[1], CHUNK, CHUNK, &touch);
    }
    for (int lane = 0; lane < TW_WARP; lane++) {
        tw_touch_registers(&lanes[lane], lanes[lane].operands[0], 4 * move.count, loads ? TW_SIM_WRITES : TW_SIM_READS);
        uint16_t *registers = tw_host_pointer(lanes[lane].operands[0]);
        for (int i = 0; i < 2 * move.count; i++) {
            int row = lane / 4, column = lane % 4 * 2 + i % 2;
            uint16_t *element = move.transposes ? &rows[i / 2 * 8 + column][row] : &rows[i / 2 * 8 + row][column];
            *(loads ? &registers[i] : element) = loads ? *element : registers[i];
        }
    }
}

/* Moves a warp's 16 x n accumulator, which is operand 0, to or from a row-major matrix. */
static void exchange_accumulator(tw_cuda_thread *lanes, uint32_t *matrix, int64_t n, bool to_matrix) {
    for (int64_t lane = 0; lane < TW_WARP; lane++) {
        uint32_t *registers = tw_host_pointer(lanes[lane].operands[0]);
        for (int64_t i = 0; i < n / 2; i += 2) {
            uint32_t *pair = &matrix[(lane / 4 + i % 4 * 4) * n + i / 4 * 8 + lane % 4 * 2];
            memcpy(to_matrix ? pair : &registers[i], to_matrix ? &registers[i] : pair, 2 * sizeof *pair);
        }
    }
}

/* A warp's left operand of 16 rows, which is operand 1. */
static void gather_left(const tw_cuda_thread *lanes, uint8_t *matrix) {
    for (int64_t lane = 0; lane < TW_WARP; lane++)
        for (int64_t i = 0; i < 4; i++)
            memcpy(&matrix[(lane / 4 + i % 2 * 8) * DEPTH_BYTES + i / 2 * CHUNK + lane % 4 * WORD],
                   (const uint8_t *)tw_host_pointer(lanes[lane].operands[1]) + WORD * i, WORD);
}

/* Tensor cores ignore the low 13 bits of a float. */
static void read_numbers(tw_dtype dtype, float *to, const void *from, int64_t count) {
    if (tw_is_narrow_float(dtype))
        tw_widen_array(dtype, to, from, count);
    for (int64_t i = 0; i < count && dtype == TW_F32; i++)
        memcpy(&to[i], &(uint32_t){((const uint32_t *)from)[i] & ~UINT32_C(0x1fff)}, sizeof *to);
    for (int64_t i = 0; i < count && tw_is_integer(dtype); i++)
        to[i] = (float)tw_wrap_integer(dtype, ((const uint8_t *)from)[i]);
}

/* Of a right operand that is given column by column. */
static void read_right(tw_dtype dtype, float *to, const void *from, int64_t n) {
    int64_t depth = DEPTH_BYTES / tw_bytes(dtype);
    float columns[DEPTH_BYTES * MAX_N];
    read_numbers(dtype, columns, from, n * depth);
    for (int64_t column = 0; column < n; column++)
        for (int64_t k = 0; k < depth; k++)
            to[k * n + column] = columns[column * depth + k];
}

/* One warp's part. A float holds any sum of 32 products of bytes exactly. */
static void multiply(tw_cuda_thread *lanes, tw_dtype dtype, const uint8_t *a, const float *right, int64_t n,
                     bool keeps) {
    int64_t depth = DEPTH_BYTES / tw_bytes(dtype);
    float left[16 * DEPTH_BYTES], c[16 * MAX_N];
    uint32_t sums[16 * MAX_N];
    read_numbers(dtype, left, a, 16 * depth);
    void *total = tw_is_float(dtype) ? (void *)c : sums;
    memset(c, 0, (size_t)n * 16 * sizeof *c);
    if (keeps)
        exchange_accumulator(lanes, total, n, true);
    tw_multiply_matrices(c, left, right, 16, n, depth);
    for (int64_t i = 0; i < 16 * n && total == sums; i++)
        sums[i] = (keeps ? sums[i] : 0) + (uint32_t)(int32_t)c[i];
    exchange_accumulator(lanes, total, n, false);
}

void tw_mma(tw_cuda_thread *lanes) {
    TW_OPERANDS(product, lanes->operands, c, a, b, a_type, b_type);
    _Alignas(WORD) uint8_t a[16 * DEPTH_BYTES], b[8 * DEPTH_BYTES];
    float right[8 * DEPTH_BYTES];
    gather_left(lanes, a);
    for (int64_t lane = 0; lane < TW_WARP; lane++)
        for (int64_t i = 0; i < 2; i++)
            memcpy(&b[lane / 4 * DEPTH_BYTES + i * CHUNK + lane % 4 * WORD],
                   (const uint8_t *)tw_host_pointer(lanes[lane].operands[2]) + WORD * i, WORD);
    read_right((tw_dtype)product.b_type, right, b, 8);
    multiply(lanes, (tw_dtype)product.a_type, a, right, 8, true);
}

/* Reads the `count` rows of 32 bytes that a descriptor names. Only 16-bit elements can run along M or N. */
static void read_operand(tw_cuda_thread *thread, const tw_sim_touch *touch, uint64_t descriptor, bool runs_along_mn,
                         int64_t count, uint16_t *matrix) {
    enum { K = DEPTH_BYTES / 2 };
    int64_t start = (int64_t)(descriptor & 0x3fff) * CHUNK, leading = (int64_t)(descriptor >> 16 & 0x3fff) * CHUNK;
    int64_t stride = (int64_t)(descriptor >> 32 & 0x3fff) * CHUNK,
            width = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0;
    for (int64_t i = 0; i < count; i += runs_along_mn ? 8 : 1) {
        for (int64_t k = 0; k < K; k += runs_along_mn ? 1 : 8) {
            int64_t offset;
            if (!runs_along_mn)
                offset = i / 8 * stride + (width ? i % 8 * width + 2 * k : i % 8 * CHUNK + k / 8 * leading);
            else if (width)
                offset = 2 * i / width * leading + 2 * i % width + k / 8 * stride + k % 8 * width;
            else
                offset = i / 8 * stride + k / 8 * leading + k % 8 * CHUNK;
            const uint16_t *chunk = (uint16_t *)tw_touch_shared(
                thread->gpu, thread->block, swizzled(thread->block, start + offset, width), CHUNK, CHUNK, touch);
            for (int64_t j = 0; j < 8; j++)
                matrix[i * K + k + j * (runs_along_mn ? K : 1)] = chunk[j];
        }
    }
}

void tw_wgmma(tw_cuda_thread *threads) {
    TW_OPERANDS(product, threads->operands, c, a, b, a_type, b_type, n, a_in_registers, a_is_mn, b_is_mn, keeps);
    tw_gpu *gpu = threads->gpu;
    for (tw_cuda_thread *thread = threads; thread < threads + TW_WARP_GROUP; thread++) {
        if (thread->operands[2] != product.b || thread->operands[5] != product.n ||
            (!product.a_in_registers && thread->operands[1] != product.a))
            TW_FINDING(gpu->launch, thread->runner.site, "threads %d and %d give wgmma different descriptors or shapes",
                       threads->index, thread->index);
        lend_registers(thread, thread->operands[0], 2 * product.n, TW_SIM_WRITES);
        if (product.a_in_registers)
            lend_registers(thread, thread->operands[1], CHUNK, TW_SIM_READS);
    }
    /* Any warp may be the first to read, so the product knows only what all four do. */
    tw_sim_touch touch = tw_queued_touch(threads, TW_CUDA_PRODUCTS, TW_SIM_READS);
    touch.knowledge = gpu->scratch;
    int count = 2 * gpu->launch->agent_count;
    memcpy(gpu->scratch, threads->knowledge, (size_t)count * sizeof *gpu->scratch);
    for (int first = TW_WARP; first < TW_WARP_GROUP; first += TW_WARP)
        for (int i = 0; i < count; i++)
            gpu->scratch[i] =
                gpu->scratch[i] < threads[first].knowledge[i] ? gpu->scratch[i] : threads[first].knowledge[i];

    _Alignas(WORD) uint16_t a[64 * DEPTH_BYTES / 2], b[MAX_N * DEPTH_BYTES / 2];
    float right[MAX_N * DEPTH_BYTES];
    if (!product.a_in_registers)
        read_operand(threads, &touch, (uint64_t)product.a, product.a_is_mn, 64, a);
    read_operand(threads, &touch, (uint64_t)product.b, product.b_is_mn, product.n, b);
    read_right((tw_dtype)product.b_type, right, b, product.n);
    for (int64_t warp = 0; warp < 4; warp++) {
        uint8_t *rows = (uint8_t *)a + warp * 16 * DEPTH_BYTES;
        if (product.a_in_registers)
            gather_left(threads + warp * TW_WARP, rows);
        multiply(threads + warp * TW_WARP, (tw_dtype)product.a_type, rows, right, product.n, product.keeps);
    }
}
