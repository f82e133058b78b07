// A stand-in for the few ACL calls that a launch makes. Each appends a line to the file that $ACL_CALLS names.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <utility>

using aclError = int;
using aclrtStream = void *;
constexpr aclError ACL_SUCCESS = 0;
enum aclrtDevAttr { ACL_DEV_ATTR_AICORE_CORE_NUM, ACL_DEV_ATTR_VECTOR_CORE_NUM };
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST };
enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL };
using aclmdlRI = void *;
enum aclmdlRICaptureStatus { ACL_MODEL_RI_CAPTURE_STATUS_NONE, ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE };
enum aclmdlRICaptureMode { ACL_MODEL_RI_CAPTURE_MODE_GLOBAL, ACL_MODEL_RI_CAPTURE_MODE_RELAXED };

static aclmdlRICaptureMode capture_mode;
static int32_t current_device = 5;
static uintptr_t allocations;
static aclError last_error;

template <class... Values> aclError record(const char *format, Values... values) {
    FILE *file = std::fopen(std::getenv("ACL_CALLS"), "a");
    std::fprintf(file, format, values..., current_device);
    return std::fclose(file);
}

inline void record_launch(uint32_t blocks, int, aclrtStream stream) {
    record("launch %u in %p on %d\n", blocks, stream);
}

inline const char *aclGetRecentErrMsg() { return "The stand-in refused."; }
inline aclError aclrtGetLastError(aclrtLastErrLevel) { return last_error; }
inline aclError aclrtGetDevice(int32_t *device) { return *device = current_device, ACL_SUCCESS; }
inline aclError aclrtSetDevice(int32_t device) { return current_device = device, record("set %d\n"); }
inline aclError aclrtSynchronizeDevice() { return record("synchronise %d\n"); }
inline aclError aclrtFree(void *address) { return record("free %p on %d\n", address); }

inline aclError aclrtGetDeviceInfo(uint32_t, aclrtDevAttr attribute, int64_t *value) {
    return *value = attribute == ACL_DEV_ATTR_VECTOR_CORE_NUM ? 40 : 20, ACL_SUCCESS;
}

inline aclError aclrtGetHardwareSyncAddr(void **address) {
    return *address = reinterpret_cast<void *>(0xff75), record("sync address of %d\n");
}

// Every stream is being captured while $ACL_CAPTURING is set.
inline aclError aclmdlRICaptureGetInfo(aclrtStream, aclmdlRICaptureStatus *status, aclmdlRI *graph) {
    *status = std::getenv("ACL_CAPTURING") ? ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE : ACL_MODEL_RI_CAPTURE_STATUS_NONE;
    return *graph = &capture_mode, ACL_SUCCESS;
}

inline aclError aclmdlRICaptureThreadExchangeMode(aclmdlRICaptureMode *mode) {
    return std::swap(*mode, capture_mode), ACL_SUCCESS;
}

inline aclError aclrtMalloc(void **address, size_t bytes, aclrtMemMallocPolicy) {
    if (std::getenv("ACL_CAPTURING") && capture_mode != ACL_MODEL_RI_CAPTURE_MODE_RELAXED)
        return 1;
    return *address = reinterpret_cast<void *>(allocations += 0x1000), record("allocate %zu on %d\n", bytes);
}
