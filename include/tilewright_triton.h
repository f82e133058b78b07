/* The builder's actions for Triton. They take the operands of tilewright_builder.h, type them by Triton's rules, and
 * end by giving text IR, for tw_kernel_create. One builder serves one kernel, in one language.
 *
 * A value is a scalar or a tile, of numbers or of pointers, and never changes. It goes in as a TW_OPERAND_TILE or as a
 * literal, and comes back as [handle, dtype, whether of pointers, shape, the integer that it is or none].
 *
 * The kernel
 *     scalar     name, dtype, its number among the arguments, a divisor, whether it is not negative -> value
 *     pointer    name, dtype, its number, whether its memory needs 64-bit indices, that memory's size,
 *                how far into it the pointer is -> value
 *     grid       three extents -> the three program ids
 *     prefer     stages of a loop that multiplies, stages of any other, whether to look for regions, whether to turn
 *                tiles with short rows. None of this changes a result
 *     finish     name, threads
 *                -> [text IR, for each parameter [its argument's number, "value", "address" or "anywhere", dtype]]
 * Values
 *     full       shape, a, dtype or none         arange     start, stop
 *     unary      operator, a                     binary     operator, a, b
 *     select     condition, a, b                 cast       a, dtype, whether to a pointer, whether of the bits
 *     broadcast  a, shape                        reshape    a, shape
 *     permute    a, axes                         take       a, an index for each axis
 *     insert     a, part, starts, strides        dot        a, b, c
 *     reduce     combine, a, axis                scan       combine, a, axis, reverse
 *     name       a, name
 * Effects
 *     load       pointer, mask, other            store      pointer, a, mask
 *     atomic     combine, pointer, a, expected or none, mask, whether it orders other accesses -> the old value
 *     assert     condition, message              print      a format as text IR has it, values
 *     meet       "all", "kind" or "pair"
 * Branches
 *     if         condition                       else
 *     merge      the values of one side, those of the other -> values. Ends the branch
 * Loops. The body is made twice: a trial shows how it changes the values that it carries.
 *     for        start, stop, step, stages or none, unroll, whether for the Vector cores -> index
 *     while      (its first carried value is the condition)
 *     enter      first values -> stand-ins       again      next values -> values. Discards the trial
 *     leave      next values -> last values. Ends the loop */
#ifndef TILEWRIGHT_TRITON_H
#define TILEWRIGHT_TRITON_H

#include "tilewright_builder.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As tw_build. */
bool tw_build_triton(tw_builder *builder, const char *action, const char *file, int line, const tw_operand *operands,
                     int count, tw_operand *result, tw_diagnostic *error);

#ifdef __cplusplus
}
#endif

#endif
