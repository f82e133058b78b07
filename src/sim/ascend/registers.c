/* One step of a SIMD function: its arguments, its time, and its results. */
#include "sim/ascend/registers.h"

_Static_assert(sizeof(tw_register) == TW_REGISTER_WORDS * sizeof(int64_t), "a kernel holds a register as words");

enum {
    MASK_TYPE = TW_ASCEND_REGISTER | TW_SIM_BOOL,
    STATE_TYPE = TW_ASCEND_REGISTER | TW_SIM_OTHER,
    TYPE_BITS = TW_ASCEND_REGISTER - 1
};

const tw_byte_set tw_every_byte = {{UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}};

/* ---- Masks ---- */

tw_byte_set tw_chosen_bytes(const tw_step *step, int64_t size, int64_t shift) {
    if (!step->mask)
        return tw_every_byte;
    uint64_t lane = (UINT64_C(1) << size) - 1, firsts = UINT64_MAX / lane;
    tw_byte_set chosen;
    for (int i = 0; i < TW_COUNT(chosen.words); i++)
        chosen.words[i] = (step->mask->bits.words[i] >> shift & firsts) * lane;
    return chosen;
}

void tw_keep_chosen(const tw_step *step, tw_lanes *result, const tw_byte_set *chosen, int64_t size) {
    for (int64_t i = 0; !tw_is_full(chosen) && i < TW_VECTOR_BYTES; i++) {
        if (!tw_has_byte(chosen, i)) {
            result->bytes[i] = 0;
            result->marks[i] = TW_DEFINED;
        }
    }
    for (int64_t i = 0; step->mask && step->mask->lanes.least_mark != TW_DEFINED && i < TW_VECTOR_BYTES; i++)
        result->marks[i] = (uint8_t)tw_smaller(result->marks[i], step->mask->lanes.marks[i - i % size]);
}

/* ---- Time. Steps run out of order, so each starts when its sources are ready and its unit has had the time for all
 * the steps before it ---- */

double tw_time_step(tw_pipe *pipe, tw_register_cost cost, int64_t slots, tw_traffic traffic, double ready) {
    tw_functions *functions = pipe->core->npu->functions;
    __typeof__(&functions->time) time = &functions->time;
    int unit = cost < TW_COST_STORE ? 0 : cost < TW_COST_MOVE ? 1 : 2;
    double *oldest = &time->ends[functions->steps % TW_WINDOW], ports = unit == 1 ? 1 : 2;
    time->floor = tw_later(time->floor, *oldest);
    double first = tw_later(time->unit_free[unit],
                            tw_later(time->floor, traffic < TW_TRAFFIC_COUNT ? time->not_before[traffic] : 0));
    time->unit_free[unit] = first + (double)slots / ports;
    *oldest =
        tw_later(first, ready) + (double)tw_larger(slots - 1, 0) + pipe->core->npu->model->register_latencies[cost];
    time->end = tw_later(time->end, *oldest);
    if (traffic < TW_TRAFFIC_COUNT)
        time->done[traffic] = tw_later(time->done[traffic], *oldest);
    return *oldest;
}

static tw_register_cost cost_of(const tw_step *step, tw_register_cost cost) {
    bool is_integer = tw_is_integer(tw_stored_as(step->type)),
         is_integer_result = tw_is_integer(tw_stored_as(step->result_type));
    if (step->instruction->call->code == TW_DO_CAST && step->instruction->call->roundings)
        return is_integer != is_integer_result ? TW_COST_INTEGER : TW_COST_ADD;
    return is_integer && (cost == TW_COST_ADD || cost == TW_COST_MULTIPLY) ? TW_COST_INTEGER : cost;
}

static int64_t slots_of(const tw_step *step, tw_register_cost cost) {
    const tw_model *model = step->pipe->core->npu->model;
    int64_t lanes = TW_VECTOR_BYTES / tw_larger(step->size, tw_bytes(tw_stored_as(step->result_type)));
    if (cost == TW_COST_SLOW)
        return lanes / (int64_t)model->slow_lanes_per_cycle;
    if (cost == TW_COST_GATHER || cost == TW_COST_SCATTER)
        return lanes / (int64_t)model->gather_lanes_per_cycle * (cost == TW_COST_GATHER ? 2 : 1);
    return model->register_slots[cost];
}

/* ---- Arguments ---- */

static bool fits(char letter, int type) {
    switch (letter) {
    case 'p': return type & TW_ASCEND_POINTER;
    case 'u': return type == STATE_TYPE;
    case 'D':
    case 'M':
    case 'm': return type == MASK_TYPE;
    case 'o': return type < TW_ASCEND_REGISTER;
    case 's':
    case 'i': return type < TW_SIM_ADDRESS_REGISTER;
    default: return (type & ~TYPE_BITS) == TW_ASCEND_REGISTER && type != MASK_TYPE && type != STATE_TYPE;
    }
}

/* The call's type is that of its sources, or else of what it points at, or else of its result. */
static bool matches(tw_step *step, const tw_register_call *row, const uint8_t *types, int64_t count) {
    unsigned sources = 0, pointers = 0, results = 0;
    int64_t i = 0;
    for (const char *letter = row->signature; *letter; letter++) {
        if (i == count || !fits(*letter, types[i])) {
            if (*letter != 'o')
                return false;
            continue;
        }
        unsigned type = 1U << (types[i++] & TYPE_BITS);
        sources |= *letter == 'v' ? type : 0;
        pointers |= *letter == 'p' ? type : 0;
        results |= *letter == 'd' || *letter == 'x' ? type : 0;
    }
    const tw_api_call *call = &row->call;
    unsigned own = call->types == TW_SET(BOOL) ? call->types : sources | pointers | (call->results ? 0 : results);
    if (i != count || !tw_is_power_of_two(own) || !(own & call->types) || (call->results && !(results & call->results)))
        return false;
    step->type = tw_log2(own);
    step->result_type = results ? tw_log2(results) : step->type;
    return true;
}

static _Noreturn void refuse(const tw_step *step, const char *name, const uint8_t *types, int64_t count) {
    tw_text text = {.context = &step->pipe->launch->context};
    for (int64_t i = 0; i < count; i++) {
        const char *type = tw_type_name(types[i] & TYPE_BITS);
        tw_appendf(&text, "%s%s%s", i ? ", " : "",
                   types[i] & TW_ASCEND_POINTER    ? "a pointer to "
                   : types[i] & TW_ASCEND_REGISTER ? "a register of "
                                                   : "",
                   type);
    }
    TW_PIPE_FINDING(step->pipe, "the simulator does not model %s with (%s)\tCheck that the 950 has this overload.",
                    name, tw_string(&text));
}

static const tw_register_call *find_overload(tw_step *step, int first, const uint8_t *types, int64_t count) {
    const char *name = tw_register_calls[first].call.name;
    for (int i = first; i == first || (i < tw_register_call_count && !strcmp(tw_register_calls[i].call.name, name));
         i++)
        if (matches(step, &tw_register_calls[i], types, count))
            return &tw_register_calls[i];
    refuse(step, name, types, count);
}

static void follow(tw_history *history, const tw_history *other) {
    for (int i = 0; i < TW_COUNT(history->steps); i++)
        history->steps[i] = tw_larger(history->steps[i], other->steps[i]);
}

typedef struct {
    tw_register *results[2], *stored;
    bool is_mask[2];
    int count;
    double ready;
} outputs;

static const tw_register *read_register(tw_step *step, outputs *out, const tw_register *given) {
    if (!given->made_by)
        return &step->functions->never_set;
    out->ready = tw_later(out->ready, given->ready);
    follow(&step->after, &given->after);
    return given;
}

static void sort_arguments(tw_step *step, outputs *out, const char *letter, const uint8_t *types, const int64_t *values,
                           int64_t count) {
    int sources = 0, numbers = 0;
    for (int64_t i = 0; i < count; i++, letter++) {
        letter += !fits(*letter, types[i]);
        tw_register *given = tw_host_pointer(values[i]);
        switch (*letter) {
        case 'x': step->sources[2] = read_register(step, out, given); /* fall through */
        case 'd':
        case 'D':
            out->is_mask[out->count] = *letter == 'D';
            out->results[out->count++] = given;
            break;
        case 'n': step->index_size = tw_bytes(tw_stored_as(types[i] & TYPE_BITS)); /* fall through */
        case 'v':
        case 'M':
            out->stored = out->stored || !given->made_by ? out->stored : given;
            step->sources[sources++] = read_register(step, out, given);
            break;
        case 'm': step->mask = read_register(step, out, given); break;
        case 'u': step->state = given; break;
        case 'p':
            step->place = (tw_spot){&step->pipe->core->memories[TW_UB], tw_local_offset(step->pipe->core, values[i])};
            break;
        case 'o':
            step->offset = types[i] == TW_SIM_ADDRESS_REGISTER
                               ? values[i]
                               : tw_convert_scalar(TW_I64, types[i], values[i]) * step->size;
            step->place.offset += step->moves_pointer ? 0 : step->offset;
            break;
        default:
            step->numbers[numbers++] =
                tw_convert_scalar(*letter == 's' ? tw_stored_as(step->type) : TW_I64, types[i], values[i]);
        }
    }
}

/* ---- The step ---- */

static void set_result(const tw_step *step, const outputs *out, int i, double ready) {
    tw_register *result = out->results[i];
    result->stored_by = result->made_by ? result->stored_by : 0;
    result->made_by = step->number;
    result->after = step->after;
    result->ready = ready;
    result->node = step->nodes[i];
    if (!tw_step_has_data(step))
        return;
    result->lanes = step->results[i];
    result->lanes.least_mark = tw_least_mark(result->lanes.marks, TW_VECTOR_BYTES);
    if (!out->is_mask[i])
        return;
    result->bits = (tw_byte_set){0};
    for (int64_t at = 0; at < TW_VECTOR_BYTES; at += 8) {
        uint64_t eight;
        memcpy(&eight, result->lanes.bytes + at, 8);
        eight &= 0x0101010101010101;
        memcpy(result->lanes.bytes + at, &eight, 8);
        result->bits.words[at / 64] |= eight * 0x0102040810204080 >> 56 << at % 64;
    }
}

int64_t tw_take_step(tw_pipe *pipe, const int64_t *operands) {
    TW_OPERANDS(given, operands, number, count, types);
    const uint8_t *types = tw_host_pointer(given.types);
    tw_functions *functions = pipe->core->npu->functions;
    tw_instruction *instruction = &functions->call;
    tw_step step;
    memset(&step, 0, offsetof(tw_step, results));
    step.functions = functions;
    step.pipe = pipe;
    step.instruction = instruction;
    step.number = ++functions->steps;
    step.nodes[0] = step.nodes[1] = 0;
    const tw_register_call *row = find_overload(&step, tw_row_of(given.number), types, given.count);
    instruction->call = &row->call;
    instruction->row = tw_api_call_count + (int)(row - tw_register_calls);
    instruction->rounding = tw_rounding_of(given.number);
    instruction->dtype = tw_stored_as(step.type);
    instruction->result_dtype = tw_stored_as(step.result_type);
    step.size = tw_bytes(instruction->dtype);
    step.part = (int)(given.number >> TW_PART_SHIFT & 3);
    step.saturates = given.number & TW_SATURATES;
    step.moves_pointer = given.number & TW_MOVES_POINTER;
    outputs out = {0};
    sort_arguments(&step, &out, row->signature, types, operands + 3, given.count);

    tw_register_cost cost = cost_of(&step, row->cost);
    tw_traffic traffic = cost == TW_COST_FREE || cost >= TW_COST_MOVE ? TW_TRAFFIC_COUNT
                         : cost < TW_COST_STORE                       ? TW_VECTOR_LOADS
                                                                      : TW_VECTOR_STORES;
    step.slots = slots_of(&step, cost) * (out.count == 2 && !out.is_mask[0] ? 2 : 1);
    if (traffic < TW_TRAFFIC_COUNT) {
        follow(&step.after, &functions->known[traffic]);
        /* Accesses through one register stay in order. */
        const tw_register *same = traffic == TW_VECTOR_LOADS ? out.results[0] : out.stored;
        if (same && same->made_by)
            follow(&step.after, &(tw_history){{[TW_VECTOR_STORES] = same->stored_by}});
    }
    if (tw_step_has_data(&step) || cost < TW_COST_MOVE)
        row->run(&step);
    if (traffic == TW_VECTOR_LOADS)
        step.after.steps[TW_VECTOR_LOADS] = step.number;
    if (traffic == TW_VECTOR_STORES && out.stored)
        out.stored->stored_by = step.number;
    double ready = cost == TW_COST_FREE ? 0 : tw_time_step(pipe, cost, step.slots, traffic, out.ready);
    for (int i = 0; i < tw_smaller(out.count, TW_COUNT(out.results)); i++)
        set_result(&step, &out, i, ready);
    return step.answer;
}
