// A libcuda.so.1 for the real cuda.bindings to call, so that its own passing of arguments is tested without a card.
// An image is the path of a library that was built with host.h.
#include <dlfcn.h>

#include <string>
#include <vector>

enum Status { SUCCESS = 0, INVALID_VALUE = 1, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

static int primary;
static thread_local std::vector<void*> contexts;

static bool in_context() { return !contexts.empty() && contexts.back() == &primary; }

extern "C" {

Status cuInit(unsigned flags) { return flags ? INVALID_VALUE : SUCCESS; }

Status cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }

Status cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }

Status cuDevicePrimaryCtxRetain(void** context, int device) {
    return *context = &primary, device ? INVALID_VALUE : SUCCESS;
}

Status cuCtxPushCurrent(void* context) { return contexts.push_back(context), SUCCESS; }

Status cuCtxPopCurrent(void** context) { return *context = contexts.back(), contexts.pop_back(), SUCCESS; }

Status cuModuleLoadData(void** module, const char* image) {
    if (!in_context()) return INVALID_CONTEXT;
    return (*module = dlopen(image, RTLD_NOW)) ? SUCCESS : INVALID_IMAGE;
}

Status cuModuleGetFunction(void** function, void* module, const char* name) {
    return (*function = dlsym(module, (std::string("launch_") + name).c_str())) ? SUCCESS : NOT_FOUND;
}

Status cuLaunchKernel(void (*function)(const unsigned*, void**), unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                      void** arguments, void** extra) {
    if (!in_context()) return INVALID_CONTEXT;
    if (!grid_x || shared_bytes || stream != reinterpret_cast<void*>(STREAM) || extra) return INVALID_VALUE;
    const unsigned shape[] = {grid_x, grid_y, grid_z, block_x, block_y, block_z};
    return function(shape, arguments), SUCCESS;
}

Status cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int*) {
    return *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name), SUCCESS;
}
}
