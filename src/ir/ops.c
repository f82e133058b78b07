/* The tables of operators and operations. */
#include "ir/ir.h"

const tw_operator_info tw_operators[TW_OPERATOR_COUNT] = {
    [TW_INT] = {"int", 0},
    [TW_FLOAT] = {"float", 0},
    [TW_VAR] = {"var", 0},
    [TW_LOAD] = {"load", -1},
    [TW_ADDRESS] = {"address", -1},
    [TW_PRIMITIVE] = {"primitive", -1},
    [TW_CAST] = {"cast", 1},
    [TW_BITCAST] = {"bitcast", 1},
    [TW_SELECT] = {"select", 3},
    [TW_ADD] = {"add", 2, TW_TAKES_NUMBERS, false, "+", 9},
    [TW_SUB] = {"sub", 2, TW_TAKES_NUMBERS, false, "-", 9},
    [TW_MUL] = {"mul", 2, TW_TAKES_NUMBERS, false, "*", 10},
    [TW_DIV] = {"div", 2, TW_TAKES_FLOATS, false, "/", 10},
    [TW_FLOOR_DIV] = {"floor_div", 2, TW_TAKES_INTEGERS, false, "//", 10},
    [TW_FLOOR_MOD] = {"floor_mod", 2, TW_TAKES_INTEGERS, false, "%", 10},
    [TW_TRUNC_DIV] = {"trunc_div", 2, TW_TAKES_INTEGERS},
    [TW_TRUNC_MOD] = {"trunc_mod", 2, TW_TAKES_INTEGERS},
    [TW_MIN] = {"min", 2, TW_TAKES_NUMBERS},
    [TW_MAX] = {"max", 2, TW_TAKES_NUMBERS},
    [TW_AND] = {"and", 2, TW_TAKES_BITS, false, "&", 5},
    [TW_OR] = {"or", 2, TW_TAKES_BITS, false, "|", 3},
    [TW_XOR] = {"xor", 2, TW_TAKES_BITS, false, "^", 4},
    [TW_SHIFT_LEFT] = {"shift_left", 2, TW_TAKES_INTEGERS, false, "<<", 8},
    [TW_SHIFT_RIGHT] = {"shift_right", 2, TW_TAKES_INTEGERS, false, ">>", 8},
    [TW_POW] = {"pow", 2, TW_TAKES_FLOATS},
    [TW_EQ] = {"eq", 2, TW_TAKES_ANY, true, "==", 6},
    [TW_NE] = {"ne", 2, TW_TAKES_ANY, true, "!=", 6},
    [TW_LT] = {"lt", 2, TW_TAKES_NUMBERS, true, "<", 7},
    [TW_LE] = {"le", 2, TW_TAKES_NUMBERS, true, "<=", 7},
    [TW_NOT] = {"not", 1, TW_TAKES_BITS},
    [TW_NEG] = {"neg", 1, TW_TAKES_NUMBERS},
    [TW_ABS] = {"abs", 1, TW_TAKES_NUMBERS},
    [TW_EXP] = {"exp", 1, TW_TAKES_FLOATS},
    [TW_EXP2] = {"exp2", 1, TW_TAKES_FLOATS},
    [TW_LOG] = {"log", 1, TW_TAKES_FLOATS},
    [TW_LOG2] = {"log2", 1, TW_TAKES_FLOATS},
    [TW_SQRT] = {"sqrt", 1, TW_TAKES_FLOATS},
    [TW_RSQRT] = {"rsqrt", 1, TW_TAKES_FLOATS},
    [TW_TANH] = {"tanh", 1, TW_TAKES_FLOATS},
    [TW_SIN] = {"sin", 1, TW_TAKES_FLOATS},
    [TW_COS] = {"cos", 1, TW_TAKES_FLOATS},
    [TW_ERF] = {"erf", 1, TW_TAKES_FLOATS},
    [TW_FLOOR] = {"floor", 1, TW_TAKES_FLOATS},
    [TW_CEIL] = {"ceil", 1, TW_TAKES_FLOATS},
    [TW_ROUND] = {"round", 1, TW_TAKES_FLOATS},
    [TW_TRUNC] = {"trunc", 1, TW_TAKES_FLOATS},
};

const char *const tw_space_names[] = {"global", "shared", "fragment", "local", "workspace", "ub",
                                      "l1",     "l0a",    "l0b",      "l0c",   NULL};
const char *const tw_engine_names[] = {
    "control",   "threads", "tensor",   "async_copy", "bulk_load",   "bulk_store", "cube_s",      "cube_mte2",
    "cube_mte1", "cube_m",  "cube_fix", "vector_s",   "vector_mte2", "vector_v",   "vector_mte3", NULL};
const char *const tw_role_names[] = {"main", "producer", "cube", "vector", NULL};
static const char *const combines[] = {"sum", "max", "min", "and", "or", "xor", NULL};
static const char *const atomic_combines[] = {"sum", "max", "min", "and", "or", "xor", "exchange", "compare", NULL};
static const char *const companies[] = {"all", "kind", "pair", NULL};
static const char *const roundings[] = {"none", "down", "even", "tf32", NULL};
static const char *const functions[] = {"none", "simd", "simt", NULL};
static const char *const policies[] = {"any", "rows", "columns", NULL};

const tw_op_info tw_ops[TW_OP_COUNT] = {
    [TW_ALLOC] = {"alloc", .regions = {1, 1}},
    [TW_LET] = {"let", .args = {1, 1}, .vars = {1, 1}},
    [TW_STORE] = {"store", .regions = {1, 1}, .args = {1, 1}, .modes = {TW_WRITES}},
    [TW_ATOMIC] = {"atomic", .regions = {1, 1}, .args = {1, 2}, .vars = {0, 1}, .modes = {TW_UPDATES},
                   .attributes = {{"combine", atomic_combines}, {"ordered"}}},
    [TW_FOR] = {"for", .args = {2, 2}, .vars = {1, 1}, .bodies = 1,
                .attributes = {{"stages"}, {"unroll"}, {"independent"}, {"sub_blocks"}, {"vector"}}},
    [TW_WHILE] = {"while", .args = {1, 1}, .bodies = 1, .attributes = {{"stages"}}},
    [TW_BREAK] = {"break"},
    [TW_CONTINUE] = {"continue"},
    [TW_IF] = {"if", .args = {1, 1}, .bodies = 2},
    [TW_PARALLEL] = {"parallel", .args = {1, TW_MAX_RANK}, .vars = {1, TW_MAX_RANK}, .bodies = 1, .is_tile_op = true,
                     .attributes = {{"vector"}, {"implied"}}},
    [TW_STREAM] = {"stream", .vars = {0, 1}, .bodies = 1, .attributes = {{"role", tw_role_names}}},
    [TW_FUNCTION] = {"function", .bodies = 1, .attributes = {{"threads"}, {"cycles"}}},
    [TW_COPY] = {"copy", .regions = {2, 3}, .modes = {TW_WRITES, TW_READS, TW_READS}, .is_tile_op = true,
                 .attributes = {{"vector"}, {"multicast"}}},
    [TW_FILL] = {"fill", .regions = {1, 1}, .args = {1, 1}, .modes = {TW_WRITES}, .is_tile_op = true},
    [TW_GEMM] =
        {"gemm", .regions = {3, 5}, .args = {1, 2}, .modes = {TW_UPDATES, TW_READS, TW_READS, TW_READS, TW_READS},
         .is_tile_op = true,
         .attributes = {{"transpose_a"}, {"transpose_b"}, {"policy", policies}, {"hf32", roundings}, {"scales_in_l0"}}},
    [TW_REDUCE] = {"reduce", .regions = {2, 3}, .modes = {TW_UPDATES, TW_READS, TW_WRITES}, .is_tile_op = true,
                   .attributes = {{"combine", combines}, {"axis"}, {"keep"}}},
    [TW_SCAN] = {"scan", .regions = {2, 3}, .modes = {TW_WRITES, TW_READS, TW_WRITES}, .is_tile_op = true,
                 .attributes = {{"combine", combines}, {"axis"}, [3] = {"reverse"}}},
    [TW_ASSERT] = {"assert", .args = {1, 1}, .has_text = true, .attributes = {{"assumed"}, {"implied"}}},
    [TW_PRINT] = {"print", .args = {0, 32}, .has_text = true},
    [TW_CLOCK] = {"clock", .vars = {1, 1}, .attributes = {{"period"}}},
    [TW_BARRIER] = {"barrier", .attributes = {[2] = {"fence"}}},
    [TW_SIGNAL] = {"signal", .args = {1, 1},
                   .attributes = {{"from", tw_engine_names}, {"to", tw_engine_names}, {"fence"}, {"single"}}},
    [TW_WAIT] = {"wait", .args = {2, 2},
                 .attributes = {{"from", tw_engine_names}, {"to", tw_engine_names}, [3] = {"single"}}},
    [TW_LOCK] = {"lock", .args = {1, 1}, .attributes = {{"pipe", tw_engine_names}, {"passes"}}},
    [TW_UNLOCK] = {"unlock", .args = {1, 1}, .attributes = {{"pipe", tw_engine_names}, {"passes"}}},
    [TW_MEET] = {"meet", .attributes = {{"among", companies}}},
    [TW_COMMIT] = {"commit", .attributes = {{"of", tw_engine_names}}},
    [TW_AWAIT] = {"await", .attributes = {{"of", tw_engine_names}, {"pending"}}},
    [TW_CALL] = {"call", .args = {0, -1}, .vars = {0, 1}, .has_text = true},
    [TW_EXTERN] = {"extern", .regions = {1, 1}, .args = {0, -1}, .modes = {TW_WRITES}, .has_text = true},
    [TW_SHUFFLE] = {"shuffle", .regions = {1, 1}, .args = {3, 3}, .modes = {TW_WRITES}},
    [TW_MMA] = {"mma", .regions = {3, 3}, .args = {1, 1}, .modes = {TW_UPDATES, TW_READS, TW_READS}},
};

const tw_attribute_info tw_advice_fields[] = {
    {"staged"}, {"stage"}, {"task"}, {"latency"}, {"interval"}, {"function", functions}, {"threads"}, {"labels"}};
const tw_attribute_info tw_conflict_fields[] = {{"first"}, {"second"}, {"loop"}, {"within"}, {"across"}, {"exists"}};

tw_mode tw_region_mode(const tw_stmt *stmt, int region) {
    bool clears = stmt->op == TW_GEMM && stmt->args[0]->op == TW_INT && stmt->args[0]->integer;
    bool afresh = clears || (stmt->op == TW_REDUCE && !stmt->fold.keep);
    return region == 0 && afresh ? TW_WRITES : tw_ops[stmt->op].modes[region];
}
