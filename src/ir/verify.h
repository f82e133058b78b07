/* The rules that IR keeps at every stage of lowering: arities, types, scopes, ranks, shapes and nesting. */
#ifndef TW_IR_VERIFY_H
#define TW_IR_VERIFY_H

#include "ir/ir.h"

/* Fails at the position of the first statement that breaks one. */
void tw_verify(tw_ir *ir);

#endif
