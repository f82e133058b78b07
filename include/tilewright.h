/* Tilewright's public C API: compile a kernel from text IR, and launch it on a device or on a simulator.
 *
 * Nothing here exits or aborts. A call that fails returns NULL or false and fills in the caller's diagnostic. */
#ifndef TILEWRIGHT_H
#define TILEWRIGHT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TW_MAX_RANK = 8 };

typedef enum {
    TW_BOOL,
    TW_I8,
    TW_I16,
    TW_I32,
    TW_I64,
    TW_U8,
    TW_U16,
    TW_U32,
    TW_U64,
    TW_F8E4M3,
    TW_F8E5M2,
    TW_F16,
    TW_BF16,
    TW_F32,
    TW_F64,
    TW_DTYPE_COUNT
} tw_dtype;

typedef enum {
    TW_ERROR_KERNEL,      /* the kernel is not valid, or the chip cannot run it */
    TW_ERROR_ARGUMENT,    /* a launch argument does not fit its parameter */
    TW_ERROR_ENVIRONMENT, /* a driver, library or compiler is missing or failed */
    TW_ERROR_LAUNCH,      /* the kernel failed while running, or the simulator found a fault */
    TW_ERROR_INTERNAL     /* a fault of ours */
} tw_error_kind;

typedef struct {
    tw_error_kind kind;
    int line; /* 0 when no line of the user's is to blame */
    char file[1024];
    char cause[4096];
    char remedy[512]; /* may be empty */
} tw_diagnostic;

#ifdef __cplusplus
}
#endif

#endif
