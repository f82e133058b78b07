/* Every call on registers that is modelled. registers.h explains the signatures. */
#include "sim/ascend/registers.h"

enum {
    FLOATS = TW_FLOATS,
    REALS = FLOATS | TW_SET(BF16),
    INTEGERS = TW_OCTETS | TW_SHORTS | TW_WORDS,
    SIGNED = FLOATS | TW_SET(I8) | TW_SET(I16) | TW_SET(I32),
    WIDE = TW_WIDE & ~TW_SET(BF16),
    NUMBERS = INTEGERS | REALS,
    NARROW = TW_BYTES | TW_SHORTS | TW_SET(F16) | TW_SET(BF16),
    FOUR_BYTES = TW_WORDS | TW_SET(F32),
    ANY = TW_WIDE | TW_BYTES,
    ALL = ANY | TW_LONGS,
    MASK = TW_SET(BOOL),
    ROUNDED = TW_ROUNDED,
    PLAIN = TW_NO_SUFFIX,
    SAT = TW_MAY_SATURATE,
};

/* clang-format off */
#define ROW(name, signature, run, cost, ...) {{"asc_" name, NULL, __VA_ARGS__}, signature, run, TW_COST_##cost}
#define LANEWISE(name, signature, cost, code, types) ROW(name, signature, tw_step_lanewise, cost, TW_DO_##code, types)
#define ARITHMETIC(name, cost, code, types, with_scalar) \
    LANEWISE(name, "dvvm", cost, code, types), LANEWISE(name "_scalar", "dvsm", cost, code, with_scalar)
#define COMPARISON(name, code) \
    LANEWISE(name, "Dvvm", MOVE, code, NUMBERS), LANEWISE(name "_scalar", "Dvsm", MOVE, code, NUMBERS)
#define LOGIC(name, code, types) LANEWISE(name, "dvvm", MOVE, code, types), LANEWISE(name, "DMMm", MOVE, code, MASK)
#define SHIFT(name, code) LANEWISE(name, "dvnm", MOVE, code, INTEGERS), LANEWISE(name "_scalar", "dvim", MOVE, code, INTEGERS)
#define ROUND(name, rounding) ROW(name, "dvm", tw_step_lanewise, INTEGER, TW_DO_CAST, REALS, 0, rounding)
#define REDUCE(name, cost, code, results) \
    ROW("reduce_" name, "dvm", tw_step_reduce, cost, code, WIDE, results, TW_VALUE_INDEX), \
    ROW("reduce_" name "_datablock", "dvm", tw_step_reduce, cost, code, WIDE, results, TW_EACH_BLOCK)
#define REARRANGE(name, pattern, types, results) \
    ROW(name, "dv", tw_step_rearrange, MOVE, pattern, types, results), ROW(name, "DM", tw_step_rearrange, MOVE, pattern, MASK, 0, (types) & TW_OCTETS ? 1 : 2)
#define SHUFFLE(name, pattern) ROW(name, "ddvv", tw_step_rearrange, MOVE, pattern, ANY), \
    ROW(name "_b8", "DDMM", tw_step_rearrange, MOVE, pattern, MASK, 0, 1), \
    ROW(name "_b16", "DDMM", tw_step_rearrange, MOVE, pattern, MASK, 0, 2), \
    ROW(name "_b32", "DDMM", tw_step_rearrange, MOVE, pattern, MASK, 0, 4)
#define HISTOGRAM(name, is_cumulative) \
    ROW(name "_histogram_bin0", "xvm", tw_step_histogram, SQUEEZE, is_cumulative, TW_SET(U8), TW_SET(U16), 0), \
    ROW(name "_histogram_bin1", "xvm", tw_step_histogram, SQUEEZE, is_cumulative, TW_SET(U8), TW_SET(U16), 1)
#define CAST(name, from, to, suffixes) ROW(name, "dvm", tw_step_cast, MOVE, TW_DO_CAST, TW_SET(from), TW_SET(to), 0, suffixes)
#define BOTH(rows, name, ...) rows(name, __VA_ARGS__), rows(name "_postupdate", __VA_ARGS__)
#define LOAD(name, pattern, types) ROW(name, "dpo", tw_step_load, LOAD, pattern, types)
#define LOAD_OR_MASK(name, pattern, types) LOAD(name, pattern, types), ROW(name, "Dpo", tw_step_load_mask, LOAD, pattern, MASK)
#define PLAIN_LOAD(name, types) LOAD_OR_MASK(name, TW_AS_IS, types), ROW(name, "dpiim", tw_step_load_blocks, LOAD, 0, ANY)
#define STORE(name, pattern, types) ROW(name, "pvom", tw_step_store, STORE, pattern, types)
#define STORE_OR_MASK(name, pattern, types) STORE(name, pattern, types), ROW(name, "pMo", tw_step_store_mask, STORE, pattern, MASK)
#define PLAIN_STORE(name, types) STORE_OR_MASK(name, TW_AS_IS, types), ROW(name, "pviim", tw_step_store_blocks, STORE, 0, ANY)
/* clang-format on */

/* Overloads of one name follow each other. */
const tw_register_call tw_register_calls[] = {
    ARITHMETIC("mul", MULTIPLY, MUL, TW_WIDE, WIDE),
    ARITHMETIC("max", MOVE, MAX, NUMBERS, NUMBERS),
    ARITHMETIC("min", MOVE, MIN, NUMBERS, INTEGERS | FLOATS),
    LANEWISE("add", "dvvm", ADD, ADD, NUMBERS),
    ROW("add", "Ddvvm", tw_step_carry, ADD, TW_DO_ADD, TW_WORDS),
    LANEWISE("add_scalar", "dvsm", ADD, ADD, NUMBERS),
    LANEWISE("sub", "dvvm", ADD, SUB, NUMBERS),
    ROW("sub", "Ddvvm", tw_step_carry, ADD, TW_DO_SUB, TW_WORDS),
    ROW("addc", "DdvvMm", tw_step_carry, ADD, TW_DO_ADD, TW_WORDS),
    ROW("subc", "DdvvMm", tw_step_carry, ADD, TW_DO_SUB, TW_WORDS),
    ROW("mull", "ddvvm", tw_step_multiply_long, MULTIPLY, TW_DO_MUL, TW_WORDS),
    LANEWISE("div", "dvvm", SLOW, DIV, WIDE),
    LANEWISE("abs", "dvm", ADD, ABS, SIGNED),
    LANEWISE("neg", "dvm", ADD, NEG, SIGNED),
    LANEWISE("relu", "dvm", MOVE, RELU, FLOATS | TW_SET(I32)),
    LANEWISE("leakyrelu", "dvsm", MULTIPLY, LEAKY_RELU, FLOATS),
    LANEWISE("prelu", "dvvm", MULTIPLY, LEAKY_RELU, FLOATS),
    LANEWISE("abs_sub", "dvvm", ADD, ABS_SUB, FLOATS),
    LANEWISE("axpy", "xvsm", MULTIPLY, AXPY, FLOATS),
    LANEWISE("madd", "xvvm", MULTIPLY, MUL_ADD, FLOATS),
    LANEWISE("exp", "dvm", SLOW, EXP, FLOATS),
    LANEWISE("ln", "dvm", SLOW, LOG, FLOATS),
    LANEWISE("sqrt", "dvm", SLOW, SQRT, FLOATS),
    LANEWISE("exp_sub", "dvvm", SLOW, EXP_SUB, TW_SET(F32)),
    ROW("exp_sub", "dvvm", tw_step_exp_of_halves, SLOW, TW_DO_EXP_SUB, TW_SET(F16), TW_SET(F32), 0),
    ROW("exp_sub_v2", "dvvm", tw_step_exp_of_halves, SLOW, TW_DO_EXP_SUB, TW_SET(F16), TW_SET(F32), 1),
    ROUND("rint", TW_TO_EVEN),
    ROUND("round", TW_TO_AWAY),
    ROUND("floor", TW_TO_FLOOR),
    ROUND("ceil", TW_TO_CEILING),
    ROUND("trunc", TW_TO_ZERO),

    LOGIC("and", AND, NUMBERS | TW_FP8),
    LOGIC("or", OR, INTEGERS | FLOATS),
    LOGIC("xor", XOR, INTEGERS),
    LANEWISE("not", "dvm", MOVE, NOT, INTEGERS | FLOATS),
    LANEWISE("not", "DMm", MOVE, NOT, MASK),
    SHIFT("shiftleft", SHIFT_LEFT),
    SHIFT("shiftright", SHIFT_RIGHT),
    COMPARISON("lt", LT),
    COMPARISON("le", LE),
    COMPARISON("gt", GT),
    COMPARISON("ge", GE),
    COMPARISON("eq", EQ),
    COMPARISON("ne", NE),
    ROW("select", "dvvm", tw_step_select, MOVE, 0, ANY),
    ROW("select", "DMMm", tw_step_select, MOVE, 0, MASK),
    ROW("copy", "xvm", tw_step_select, MOVE, 0, NUMBERS),
    LANEWISE("copy", "DMm", MOVE, COPY, MASK),
    LANEWISE("copy", "DM", MOVE, COPY, MASK),
    ROW("copy", "Dvi", tw_step_mask_of_bits, MOVE, 0, TW_SET(U16) | TW_SET(U32)),

    REDUCE("sum", SUM, TW_DO_ADD, WIDE),
    REDUCE("max", EXTREME, TW_DO_MAX, 0),
    REDUCE("min", EXTREME, TW_DO_MIN, 0),
    ROW("pair_reduce_sum", "dvm", tw_step_reduce, ADD, TW_DO_ADD, FLOATS, 0, TW_EACH_PAIR),
    HISTOGRAM("frequency", false),
    HISTOGRAM("cumulative", true),

    ROW("duplicate_scalar", "dsm", tw_step_duplicate, MOVE, 0, ANY),
    ROW("duplicate_scalar", "ds", tw_step_duplicate, MOVE, 0, ANY),
    ROW("duplicate", "dvm", tw_step_duplicate, MOVE, 0, ANY),
    ROW("duplicate_highest", "dvm", tw_step_duplicate, MOVE, 0, ANY, 0, true),
    ROW("arange", "ds", tw_step_count_up, ADD, 0, SIGNED),
    ROW("arange_descend", "ds", tw_step_count_up, ADD, 0, SIGNED, 0, true),
    SHUFFLE("intlv", TW_LOWER_INTERLEAVED),
    SHUFFLE("deintlv", TW_EVENS),
    REARRANGE("pack", TW_NARROWED, TW_SHORTS | TW_WORDS, TW_SET(U8) | TW_SET(U16)),
    REARRANGE("pack_to_low", TW_NARROWED, TW_SHORTS | TW_WORDS, TW_SET(U8) | TW_SET(U16)),
    REARRANGE("pack_v2", TW_NARROWED_TO_UPPER, TW_SHORTS | TW_WORDS, TW_SET(U8) | TW_SET(U16)),
    REARRANGE("pack_to_high", TW_NARROWED_TO_UPPER, TW_SHORTS | TW_WORDS, TW_SET(U8) | TW_SET(U16)),
    REARRANGE("unpack_lower", TW_WIDENED, TW_OCTETS | TW_SHORTS, TW_SHORTS | TW_WORDS),
    REARRANGE("unpack_upper", TW_UPPER_WIDENED, TW_OCTETS | TW_SHORTS, TW_SHORTS | TW_WORDS),
    ROW("squeeze", "dvm", tw_step_squeeze, SQUEEZE, 0, ANY),
    ROW("squeeze_with_status", "dvm", tw_step_squeeze, SQUEEZE, 0, ANY, 0, true),
    ROW("unsqueeze", "dm", tw_step_unsqueeze, SQUEEZE, 0, INTEGERS),
    ROW("clear_ar_spr", "", tw_step_clear_squeezed, FREE, 0, MASK),
    {{"tw_pattern_mask", .types = MASK}, "Dii", tw_step_pattern_mask, TW_COST_FREE},
    {{"tw_count_mask", .types = MASK}, "Dii", tw_step_count_mask, TW_COST_FREE},
    ROW("mem_bar", "i", tw_order_memory, FREE, 0, MASK),

    BOTH(PLAIN_LOAD, "loadalign", ALL),
    BOTH(LOAD_OR_MASK, "loadalign_upsample", TW_EACH_TWICE, NARROW),
    BOTH(LOAD_OR_MASK, "loadalign_downsample", TW_EVENS, NARROW),
    BOTH(LOAD, "loadalign_brc", TW_FIRST_EVERYWHERE, ANY),
    BOTH(LOAD, "loadalign_brc_elem", TW_FIRST_EVERYWHERE, ANY),
    BOTH(LOAD, "loadalign_brc_datablock", TW_BLOCK_EVERYWHERE, ANY),
    BOTH(LOAD, "loadalign_brc_elem2datablock", TW_EACH_TO_A_BLOCK, TW_WIDE),
    BOTH(LOAD, "loadalign_unpack", TW_WIDENED, ANY),
    BOTH(LOAD, "loadalign_unpack4", TW_WIDENED_TWICE, TW_BYTES),
    BOTH(ROW, "loadalign_deintlv", "ddpo", tw_step_load, LOAD, TW_EVENS, ANY, 0, true),
    ROW("load", "dp", tw_step_load_unaligned, UNALIGNED_LOAD, 0, ALL),
    ROW("loadunalign_pre", "upo", tw_step_prime_load, LOAD, 0, ALL),
    ROW("loadunalign", "dup", tw_step_load_unaligned, LOAD, 0, ALL),
    ROW("loadunalign_postupdate", "dupo", tw_step_load_unaligned, LOAD, 0, ALL),
    ROW("gather", "dpnm", tw_step_gather, GATHER, 0, ANY, ANY),
    ROW("gather", "dvn", tw_step_pick_lanes, SQUEEZE, 0, ANY),
    ROW("gather_datablock", "dpnm", tw_step_gather_blocks, UNALIGNED_LOAD, 0, ALL),
    ROW("gather_datablock", "dpn", tw_step_gather_blocks, UNALIGNED_LOAD, 0, ALL),

    BOTH(PLAIN_STORE, "storealign", ANY),
    BOTH(STORE_OR_MASK, "storealign_pack", TW_NARROWED, TW_WIDE | TW_LONGS),
    BOTH(STORE, "storealign_pack_quarter", TW_NARROWED_TWICE, FOUR_BYTES),
    BOTH(ROW, "storealign_1st", "pvo", tw_step_store_first, STORE, 0, ANY),
    ROW("storealign_intlv", "pvvo", tw_step_store_interleaved, STORE, 0, ANY),
    ROW("store", "pv", tw_step_store_unaligned, UNALIGNED_STORE, 0, ALL),
    ROW("store", "pvi", tw_step_store_unaligned, UNALIGNED_STORE, 0, ALL, 0, true),
    ROW("storeunalign", "puvi", tw_step_store_unaligned, STORE, 0, ALL, 0, true),
    ROW("storeunalign_postupdate", "puvi", tw_step_store_unaligned, STORE, 0, ALL, 0, true),
    ROW("storeunalign_postupdate", "puv", tw_step_store_unaligned, STORE, 0, ALL),
    BOTH(ROW, "storeunalign_post", "puo", tw_step_finish_store, STORE, 0, ALL),
    ROW("scatter", "pvnm", tw_step_scatter, SCATTER, 0, ANY),

    CAST("float2half", F32, F16, ROUNDED | 1 << TW_TO_ODD | SAT),
    CAST("float2bfloat16", F32, BF16, ROUNDED | SAT),
    CAST("float2e4m3", F32, F8E4M3, 1 << TW_TO_EVEN | SAT),
    CAST("float2e5m2", F32, F8E5M2, 1 << TW_TO_EVEN | SAT),
    CAST("float2int16", F32, I16, ROUNDED | SAT),
    CAST("float2int32", F32, I32, ROUNDED | SAT),
    CAST("float2int64", F32, I64, ROUNDED | SAT),
    CAST("half2float", F16, F32, PLAIN),
    CAST("half2bfloat16", F16, BF16, ROUNDED),
    CAST("half2int4x2", F16, I4, ROUNDED | SAT),
    CAST("half2int8", F16, I8, ROUNDED | SAT),
    CAST("half2uint8", F16, U8, ROUNDED | SAT),
    CAST("half2int16", F16, I16, ROUNDED | SAT),
    CAST("half2int32", F16, I32, ROUNDED),
    CAST("bfloat162float", BF16, F32, PLAIN),
    CAST("bfloat162half", BF16, F16, ROUNDED | SAT),
    CAST("bfloat162e2m1x2", BF16, F4E2M1, ROUNDED),
    CAST("bfloat162e1m2x2", BF16, F4E1M2, ROUNDED),
    CAST("bfloat162int32", BF16, I32, ROUNDED | SAT),
    CAST("e4m32float", F8E4M3, F32, PLAIN),
    CAST("e5m22float", F8E5M2, F32, PLAIN),
    CAST("e2m1x22bfloat16", F4E2M1, BF16, PLAIN),
    CAST("e1m2x22bfloat16", F4E1M2, BF16, PLAIN),
    CAST("int4x22half", I4, F16, PLAIN),
    CAST("int4x22bfloat16", I4, BF16, PLAIN),
    CAST("int4x22int16", I4, I16, PLAIN),
    CAST("int82half", I8, F16, PLAIN),
    CAST("int82int16", I8, I16, PLAIN),
    CAST("int82int32", I8, I32, PLAIN),
    CAST("uint82half", U8, F16, PLAIN),
    CAST("uint82uint16", U8, U16, PLAIN),
    CAST("uint82uint32", U8, U32, PLAIN),
    CAST("int162half", I16, F16, ROUNDED),
    CAST("int162float", I16, F32, PLAIN),
    CAST("int162uint8", I16, U8, PLAIN | SAT),
    CAST("int162int32", I16, I32, PLAIN),
    CAST("int162uint32", I16, U32, PLAIN),
    CAST("uint162uint8", U16, U8, PLAIN | SAT),
    CAST("uint162uint32", U16, U32, PLAIN),
    CAST("int322float", I32, F32, ROUNDED),
    CAST("int322uint8", I32, U8, PLAIN | SAT),
    CAST("int322int16", I32, I16, PLAIN | SAT),
    CAST("int322uint16", I32, U16, PLAIN | SAT),
    CAST("int322int64", I32, I64, PLAIN),
    CAST("uint322uint8", U32, U8, PLAIN | SAT),
    CAST("uint322int16", U32, I16, PLAIN | SAT),
    CAST("uint322uint16", U32, U16, PLAIN | SAT),
    CAST("int642float", I64, F32, ROUNDED),
    CAST("int642int32", I64, I32, PLAIN | SAT),
};
const int tw_register_call_count = TW_COUNT(tw_register_calls);
