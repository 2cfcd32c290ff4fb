// A libhsa-runtime64.so.1 for tests, on AMD's headers. hip.cpp has the same under its HIP.
#include "hsa_runtimes.h"

namespace {

// HSA has no current device. This is the one that does the command in hand.
int &current_device() {
    static thread_local int device;
    return device;
}

bool in_made_context() {
    return false;
}

} // namespace
