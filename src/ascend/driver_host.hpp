// The host half of a kernel's library, which bisheng compiles together with the kernel. Every call to ACL is made
// here, against the vendor's own header, so the driver needs to know none of its types or constants. TW_LAUNCH is the
// triple-chevron call. Each function returns null, or why it failed.
#include "acl/acl.h"

#include <cstdint>
#include <cstdio>
#include <cstring>

// Becomes whatever type the kernel's parameter has.
struct tw_word {
    uint64_t bits;
    template <class T> operator T() const {
        T value;
        std::memcpy(&value, &bits, sizeof value);
        return value;
    }
};

static const char *tw_failure(const char *call, aclError code) {
    static thread_local char text[2048];
    const char *detail = aclGetRecentErrMsg();
    std::snprintf(text, sizeof text, "%s returned %d. %s", call, static_cast<int>(code), detail ? detail : "");
    return text;
}

#define TW_ACL(call, ...)                                                                                              \
    if (aclError code = call(__VA_ARGS__))                                                                             \
    return tw_failure(#call, code)

// Makes a device current for a scope.
struct tw_device_scope {
    int32_t previous = -1, wanted;
    aclError code = ACL_SUCCESS;
    explicit tw_device_scope(int32_t device) : wanted(device) {
        if (aclrtGetDevice(&previous) != ACL_SUCCESS) {
            previous = -1;
            aclrtGetLastError(ACL_RT_THREAD_LEVEL); // A thread with no device yet is no fault of the launch.
        }
        if (previous != wanted)
            code = aclrtSetDevice(wanted);
    }
    ~tw_device_scope() {
        if (previous >= 0 && previous != wanted)
            aclrtSetDevice(previous);
    }
};

#define TW_ON(device)                                                                                                  \
    tw_device_scope scope(device);                                                                                     \
    if (scope.code != ACL_SUCCESS)                                                                                     \
    return tw_failure("aclrtSetDevice", scope.code)

extern "C" const char *tw_host_count_cores(int32_t device, int64_t *cubes, int64_t *vectors) {
    TW_ACL(aclrtGetDeviceInfo, static_cast<uint32_t>(device), ACL_DEV_ATTR_AICORE_CORE_NUM, cubes);
    TW_ACL(aclrtGetDeviceInfo, static_cast<uint32_t>(device), ACL_DEV_ATTR_VECTOR_CORE_NUM, vectors);
    return nullptr;
}

extern "C" const char *tw_host_sync_address(int32_t device, void **address) {
    TW_ON(device);
    TW_ACL(aclrtGetHardwareSyncAddr, address);
    return nullptr;
}

// Null unless the stream is being captured.
extern "C" const char *tw_host_capturing_graph(int32_t device, aclrtStream stream, aclmdlRI *graph) {
    TW_ON(device);
    aclmdlRICaptureStatus status = ACL_MODEL_RI_CAPTURE_STATUS_NONE;
    TW_ACL(aclmdlRICaptureGetInfo, stream, &status, graph);
    if (status != ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE)
        *graph = nullptr;
    return nullptr;
}

// For a scope, allows the calls that would spoil a capture.
struct tw_relaxed_scope {
    aclmdlRICaptureMode mode = ACL_MODEL_RI_CAPTURE_MODE_RELAXED;
    tw_relaxed_scope() { aclmdlRICaptureThreadExchangeMode(&mode); }
    ~tw_relaxed_scope() { aclmdlRICaptureThreadExchangeMode(&mode); }
};

extern "C" const char *tw_host_allocate(int32_t device, size_t bytes, void **address) {
    TW_ON(device);
    tw_relaxed_scope relaxed;
    TW_ACL(aclrtMalloc, address, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
    return nullptr;
}

// The stream that used the memory may be gone by now, so this waits for the whole device.
extern "C" const char *tw_host_free(int32_t device, void *address) {
    TW_ON(device);
    TW_ACL(aclrtSynchronizeDevice);
    TW_ACL(aclrtFree, address);
    return nullptr;
}

extern "C" const char *tw_host_launch(int32_t device, uint32_t blocks, aclrtStream stream, const tw_word *words) {
    TW_ON(device);
    TW_LAUNCH;
    TW_ACL(aclrtGetLastError, ACL_RT_THREAD_LEVEL);
    return nullptr;
}
